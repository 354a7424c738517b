"""Where a workspace's journal is: in a file of its own, or on PostgreSQL."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

import apsw

from remit.core.errors import StorageError, UsageError
from remit.store.config import interpolation, settings_file
from remit.store.fs.layout import AWAY
from remit.store.fs.locks import ProcessLock
from remit.store.journal import damage, signing
from remit.store.journal.damage import DamagedError
from remit.store.journal.schema import migrate
from remit.store.journal.sqlite import MOVED, connect, explained

FILE, FORMER = "journal.db", "journal.former.db"  # the second is left by a move to PostgreSQL
_SMALLEST_FILE = 512  # bytes


class Backend(Protocol):
    """Queries are in SQLite's dialect."""

    def rows(self, query: str, *values: Any) -> Iterator[Any]: ...

    def locked(self) -> AbstractContextManager[None]:
        """No other process writes meanwhile. It may be nested."""

    def transaction(self, *, durable: bool = True) -> AbstractContextManager[None]:
        """Under that lock, and all or none. It may be nested."""

    def snapshot(self) -> AbstractContextManager[None]:
        """All that is read is of one moment, and writers go on."""

    def has_lost(self, run: str) -> bool:
        """Whether this process held the run's lease, and another has taken it."""

    def scrub(self) -> None:
        """Get rid of copies of what has been deleted."""

    def close(self) -> None: ...


class _Loan:
    """Of a connection, to a thread for as long as that lives."""

    def __init__(self, idle: list[apsw.Connection], database: apsw.Connection) -> None:
        self.database = database
        weakref.finalize(self, idle.append, database).atexit = False


class Sqlite:
    """Each thread has a connection to itself, so that none reads or writes inside another's transaction."""

    def __init__(self, path: Path) -> None:
        # SQLite's own waiting backs off so far that one writer of several can starve for seconds.
        self._path, self._lock = path, ProcessLock(path.with_name("journal.lock"))
        self._thread, self._all, self._idle = threading.local(), list[apsw.Connection](), list[apsw.Connection]()
        try:
            with self.locked():
                migrate(self._database)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        with explained(self._path):
            try:
                yield
            except (apsw.CorruptError, apsw.NotADBError) as error:
                raise self._damaged(str(error)) from error

    def _damaged(self, why: str) -> DamagedError:
        """Whichever process meets a bad page stops the others too."""
        problem = f"{self._path.name} is damaged ({why})"
        damage.note(self._path.parent, problem)
        return DamagedError(self._path.parent, problem)

    @property
    def size(self) -> int:
        return self._path.stat().st_size

    def check_pages(self, *, thoroughly: bool = False) -> None:
        """Read the whole file; `thoroughly`, also compare its indexes with its tables. Raises DamagedError."""
        try:
            [(verdict,)] = self.rows("PRAGMA integrity_check(1)" if thoroughly else "PRAGMA quick_check(1)")
        except apsw.SQLError as error:
            raise self._damaged(str(error)) from error
        if verdict != "ok":
            raise self._damaged(verdict.splitlines()[-1])

    @property
    def _database(self) -> apsw.Connection:
        loan: _Loan | None = getattr(self._thread, "loan", None)
        if not loan:
            try:
                database = self._idle.pop()
            except IndexError:
                database = self._connect()
            loan = self._thread.loan = _Loan(self._idle, database)
        return loan.database

    def _connect(self) -> apsw.Connection:
        if self._all and not self._path.exists():
            if not (self._path.parent / AWAY).exists():
                require_file(self._path.parent)
            raise StorageError(MOVED)
        self._all.append(database := connect(self._path))
        database.pragma("secure_delete", True)  # always, or pages that split keep copies past an erasure
        database.pragma("fullfsync", True)  # without it, macOS lets a power cut undo a commit that the head names
        return database

    def rows(self, query: str, *values: Any) -> Iterator[Any]:
        with self._explained():
            try:
                yield from self._database.execute(query, values)
            except UnicodeDecodeError as error:
                raise self._damaged("it holds text that cannot be read") from error

    @contextmanager
    def locked(self) -> Iterator[None]:
        if getattr(self._thread, "has_lock", False):
            yield
            return
        with self._explained(), self._lock.held():
            self._thread.has_lock = True
            try:
                yield
            finally:
                self._thread.has_lock = False

    @contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[None]:
        if self._database.in_transaction:
            yield
            return
        with self.locked():
            self._database.pragma("synchronous", "full" if durable else "normal")
            with self._database:
                yield

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        with self._explained(), self._database:
            self._database.pragma("user_version")  # the moment is that of the first reading
            yield

    def has_lost(self, run: str) -> bool:
        return False

    def scrub(self) -> None:
        with self.locked():
            self._database.pragma("wal_checkpoint", "truncate")  # the log holds earlier copies of pages

    def close(self) -> None:
        for database in self._all:
            database.close()
        self._lock.close()


def paged(backend: Backend, table: str, columns: str, keys: int = 1) -> Iterator[Any]:
    """A whole table, in the order of its first columns, without holding it in memory."""
    order, marks = ", ".join(columns.split(", ")[:keys]), ", ".join("?" * keys)
    select, page = f"SELECT {columns} FROM {table}", f"ORDER BY {order} LIMIT 500"
    found = list(backend.rows(f"{select} {page}"))
    while found:
        yield from found
        found = list(backend.rows(f"{select} WHERE ({order}) > ({marks}) {page}", *found[-1][:keys]))


def address(state: Path) -> str | None:
    """Of its PostgreSQL database, by its settings."""
    try:
        url = settings_file.load(state.with_name("remit.toml")).cluster.database
    except UsageError:
        if (state / AWAY).exists():
            raise
        return None  # which is said where the settings are needed
    if name := interpolation.unset(url or ""):
        raise UsageError(f"database under [cluster] needs ${{{name}}}, which is not set.")
    return url


def postgres(url: str, state: Path) -> Backend:
    try:
        from remit.store.journal.postgres import Postgres
    except ImportError as error:
        raise UsageError(f"PostgreSQL needs Remit's extra `cluster`: pip install '.[cluster]' ({error}).") from error
    return Postgres(url, state)


def require_file(state: Path) -> None:
    """SQLite would start a new journal in the place of one that was deleted or emptied. Raises DamagedError."""
    if not signing.was_used(state):
        return
    if not (state / FILE).exists():
        raise DamagedError(state, f"{FILE} is missing")
    if (state / FILE).stat().st_size < _SMALLEST_FILE:
        raise DamagedError(state, f"{FILE} is empty")


def opened(state: Path) -> Backend:
    """A setting alone never makes a workspace start an empty journal beside the one that it has."""
    url, away = address(state), (state / AWAY).exists()
    if not url:
        if away:
            raise UsageError(f"The journal of {state.parent} is on PostgreSQL. Set database under [cluster] again.")
        require_file(state)
        return Sqlite(state / FILE)
    if not away and (state / FILE).exists():
        with closing(Sqlite(state / FILE)) as own:
            if any(own.rows("SELECT 1 FROM events LIMIT 1")):
                raise UsageError(
                    f"The journal is still in {state / FILE}. `remit migrate --to URL` moves it to PostgreSQL; "
                    "or take database out of [cluster]."
                )
    found = postgres(url, state)
    if not away:
        (state / AWAY).touch()
    return found

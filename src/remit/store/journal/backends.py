"""The databases that can hold a workspace's journal: a SQLite file, or PostgreSQL."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

import apsw

from remit.core.errors import StorageError, UsageError
from remit.store.config import interpolation, settings_file
from remit.store.fs.layout import ON_POSTGRES_MARKER
from remit.store.fs.locks import ProcessLock
from remit.store.journal import damage, signing
from remit.store.journal.damage import DamagedError
from remit.store.journal.schema import migrate
from remit.store.journal.sqlite import MOVED, connect, explaining_errors

FILE = "journal.db"
FORMER = "journal.former.db"  # left behind by a move to PostgreSQL
_SMALLEST_FILE = 512  # bytes


class Backend(Protocol):
    """A database that holds a journal. Queries are written in SQLite's dialect."""

    def rows(self, query: str, *values: Any) -> Iterator[Any]:
        """Run a query and return its rows. Always consume them: the query may not run until then."""

    def locked(self) -> AbstractContextManager[None]:
        """Keep other processes from writing. It may be nested."""

    def transaction(self, *, durable: bool = True) -> AbstractContextManager[None]:
        """Take that lock, and make all of the changes or none. It may be nested."""

    def snapshot(self) -> AbstractContextManager[None]:
        """Read the database as of one moment, while writers go on."""

    def has_lost(self, run: str) -> bool:
        """Whether this process held the run's lease, and another has taken it."""

    def scrub(self) -> None:
        """Remove the copies that the database may keep of deleted rows."""

    def close(self) -> None: ...


class _BorrowedConnection:
    """A connection that one thread uses. It goes back to the idle list when the thread ends."""

    def __init__(self, idle: list[apsw.Connection], database: apsw.Connection) -> None:
        self.database = database
        weakref.finalize(self, idle.append, database).atexit = False


class Sqlite:
    """A journal in a SQLite file. Each thread has its own connection, so none works inside another's transaction."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # SQLite's own waiting backs off so far that one writer of several can starve for seconds.
        self._lock = ProcessLock(path.with_name("journal.lock"))
        self._thread = threading.local()
        self._connections: list[apsw.Connection] = []
        self._idle: list[apsw.Connection] = []
        try:
            with self.locked():
                migrate(self._database)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        with explaining_errors(self._path):
            try:
                yield
            except (apsw.CorruptError, apsw.NotADBError) as error:
                raise self._note_damage(str(error)) from error

    def _note_damage(self, why: str) -> DamagedError:
        """Record the damage, so that other processes stop too, and return the error to raise."""
        problem = f"{self._path.name} is damaged ({why})"
        damage.note(self._path.parent, problem)
        return DamagedError(self._path.parent, problem)

    @property
    def size(self) -> int:
        return self._path.stat().st_size

    def check_pages(self, *, thoroughly: bool = False) -> None:
        """Read the whole file. With `thoroughly`, also compare its indexes with its tables. Raises DamagedError."""
        try:
            [(verdict,)] = self.rows("PRAGMA integrity_check(1)" if thoroughly else "PRAGMA quick_check(1)")
        except apsw.SQLError as error:
            raise self._note_damage(str(error)) from error
        if verdict != "ok":
            raise self._note_damage(verdict.splitlines()[-1])

    @property
    def _database(self) -> apsw.Connection:
        borrowed: _BorrowedConnection | None = getattr(self._thread, "borrowed", None)
        if not borrowed:
            try:
                database = self._idle.pop()
            except IndexError:
                database = self._connect()
            borrowed = self._thread.borrowed = _BorrowedConnection(self._idle, database)
        return borrowed.database

    def _connect(self) -> apsw.Connection:
        if self._connections and not self._path.exists():
            if not (self._path.parent / ON_POSTGRES_MARKER).exists():
                require_file(self._path.parent)
            raise StorageError(MOVED)
        database = connect(self._path)
        self._connections.append(database)
        database.pragma("secure_delete", True)  # always, or pages that split keep copies past an erasure
        database.pragma("fullfsync", True)  # without it, macOS lets a power cut undo a commit that the head names
        return database

    def rows(self, query: str, *values: Any) -> Iterator[Any]:
        with self._explaining_errors():
            try:
                yield from self._database.execute(query, values)
            except UnicodeDecodeError as error:
                raise self._note_damage("it holds text that cannot be read") from error

    @contextmanager
    def locked(self) -> Iterator[None]:
        if getattr(self._thread, "has_lock", False):
            yield
            return
        with self._explaining_errors(), self._lock.held():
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
        with self._explaining_errors(), self._database:
            self._database.pragma("user_version")  # the moment is that of the first reading
            yield

    def has_lost(self, run: str) -> bool:
        return False

    def scrub(self) -> None:
        with self.locked():
            self._database.pragma("wal_checkpoint", "truncate")  # the log holds earlier copies of pages

    def close(self) -> None:
        for database in self._connections:
            database.close()
        self._lock.close()


def paged(backend: Backend, table: str, columns: str, keys: int = 1) -> Iterator[Any]:
    """Yield a whole table a page at a time, ordered by its first `keys` columns."""
    order = ", ".join(columns.split(", ")[:keys])
    placeholders = ", ".join("?" * keys)
    select = f"SELECT {columns} FROM {table}"
    limit = f"ORDER BY {order} LIMIT 500"
    page = list(backend.rows(f"{select} {limit}"))
    while page:
        yield from page
        page = list(backend.rows(f"{select} WHERE ({order}) > ({placeholders}) {limit}", *page[-1][:keys]))


def address(state: Path) -> str | None:
    """Return the URL of the PostgreSQL database that the workspace's settings name, if any."""
    try:
        url = settings_file.load(state.with_name("remit.toml")).cluster.database
    except UsageError:
        if (state / ON_POSTGRES_MARKER).exists():
            raise
        return None  # the error is reported later, where the settings are needed
    name = interpolation.first_unset_name(url or "")
    if name:
        raise UsageError(f"database under [cluster] needs ${{{name}}}, which is not set.")
    return url


def postgres(url: str, state: Path) -> Backend:
    """Connect to a journal on PostgreSQL."""
    try:
        from remit.store.journal.postgres import Postgres
    except ImportError as error:
        raise UsageError(f"PostgreSQL needs Remit's extra `cluster`: pip install '.[cluster]' ({error}).") from error
    return Postgres(url, state)


def require_file(state: Path) -> None:
    """Raise DamagedError if the journal's file was deleted or emptied. SQLite would silently start a new one."""
    if not signing.was_used(state):
        return
    if not (state / FILE).exists():
        raise DamagedError(state, f"{FILE} is missing")
    if (state / FILE).stat().st_size < _SMALLEST_FILE:
        raise DamagedError(state, f"{FILE} is empty")


def open_backend(state: Path) -> Backend:
    """Open the workspace's journal. A setting alone never starts an empty journal beside an existing one."""
    url = address(state)
    is_on_postgres = (state / ON_POSTGRES_MARKER).exists()
    if not url:
        if is_on_postgres:
            raise UsageError(f"The journal of {state.parent} is on PostgreSQL. Set database under [cluster] again.")
        require_file(state)
        return Sqlite(state / FILE)
    if not is_on_postgres and (state / FILE).exists():
        with closing(Sqlite(state / FILE)) as local:
            if any(local.rows("SELECT 1 FROM events LIMIT 1")):
                raise UsageError(
                    f"The journal is still in {state / FILE}. `remit migrate --to URL` moves it to PostgreSQL; "
                    "or take database out of [cluster]."
                )
    backend = postgres(url, state)
    if not is_on_postgres:
        (state / ON_POSTGRES_MARKER).touch()
    return backend

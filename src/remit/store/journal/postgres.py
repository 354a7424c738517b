"""The journal on PostgreSQL. Its locks are the server's advisory ones, which end with their session.

A process's leases are on the session that it writes through, so it cannot write for a run whose lease it has lost.
"""

import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from remit.core.base import digest
from remit.core.errors import LostError, StorageError, UsageError
from remit.store.journal import schema
from remit.store.journal.postgres_schema import MIGRATIONS, translated
from remit.store.journal.signing import JournalSigner
from remit.store.journal.sqlite import MOVED

PATIENCE = 60.0  # seconds for a server that was there to come back
WORKER = "remit worker"  # names the sessions whose leases may be taken from them
# A process that freezes while it has the journal's lock loses its session, or it would hold up every other.
_SESSION = """SET idle_in_transaction_session_timeout = '10s'; SET synchronous_commit = on; SET jit = off;
    SET enable_seqscan = off; SET default_transaction_isolation = 'read committed'; SET tcp_keepalives_idle = 30;
    SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3"""
_HOLDERS = """SELECT classid::bigint << 32 | objid::bigint, pid, application_name
    FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' AND granted AND mode = 'ExclusiveLock'
    AND datname = current_database() AND database = datid"""


def key_of(name: str) -> int:
    """Return the number of the advisory lock that stands for this name."""
    return int(digest(name)[:15], 16)


_BEGIN = f"BEGIN; SELECT pg_advisory_xact_lock({key_of(' the journal')})"


def shown(url: str) -> str:
    """Describe the database for messages, without its password. Raises UsageError if the URL is malformed."""
    parts: dict[str, Any] = {}
    with suppress(psycopg.ProgrammingError):
        parts = {"port": 5432, **conninfo_to_dict(url)}
    has_valid_port = str(parts.get("port")).replace(",", "").isdigit()
    has_stray_at = "@" in f"{parts.get('host')}{parts.get('dbname')}"
    if not has_valid_port or has_stray_at:
        raise UsageError(
            "Write the database as postgresql://USER@HOST:PORT/NAME. In a password, @ is %40 and / is %2F."
        )
    return f"PostgreSQL at {parts.get('host', 'its socket')}:{parts['port']}/{parts.get('dbname', '')}"


def _to_parameter(value: Any) -> Any:
    """Convert a query's value: `json_extract` gives booleans as "0" and "1", and text cannot hold a zero."""
    if isinstance(value, bool):
        return str(int(value))
    if isinstance(value, str):
        return value.replace("\0", "\ufffd")
    return value


class Postgres:
    """A journal on PostgreSQL, reached through one connection that all threads share."""

    def __init__(self, url: str, state: Path) -> None:
        self._url = url
        self._state = state
        self.name = shown(url)
        self._lock = threading.RLock()
        self._depth = 0  # of nested transactions
        self._leases: dict[str, bool] = {}  # with whether each still holds
        self._application_name = "remit"
        try:
            self._connect()
        except psycopg.Error as error:
            raise StorageError(f"Cannot use {self.name}: {self._describe(error)}") from error
        try:
            self._set_up()
        except BaseException:
            self.close()
            raise

    def _describe(self, error: psycopg.Error) -> str:
        return f"{str(error).strip().splitlines()[0].rpartition('failed: ')[2].removeprefix('FATAL:').strip()}."

    def _connect(self) -> None:
        """Connect, and take again the leases that an earlier connection held."""
        defaults = {"connect_timeout": 10, "tcp_user_timeout": 30_000, "keepalives_idle": 30}
        options: Any = (
            defaults
            | conninfo_to_dict(self._url)
            | {"application_name": self._application_name, "client_encoding": "utf8"}
        )
        self._connection = psycopg.connect(autocommit=True, cursor_factory=psycopg.RawCursor, **options)
        self._close_connection = weakref.finalize(self, self._connection.close)
        self._connection.execute(_SESSION)
        for name in (name for name, holds in self._leases.items() if holds):
            [(self._leases[name],)] = self._connection.execute("SELECT pg_try_advisory_lock($1)", [key_of(name)])

    def _set_up(self) -> None:
        """Create or migrate the tables, and check that the database is this workspace's."""
        [(encoding,)] = self.rows("SHOW server_encoding")
        if encoding != "UTF8":
            raise UsageError(f"{self.name} has the encoding {encoding}, and Remit needs UTF8.")
        with self.locked():
            if list(self.rows("SELECT to_regclass('remit') IS NULL")) == [(True,)]:
                self.script(
                    "CREATE TABLE remit (format integer, workspace text, place text); INSERT INTO remit VALUES (0)"
                )
            current = self.check_format()
            for version in sorted(MIGRATIONS):
                if version > current:
                    self.script(f"{MIGRATIONS[version]}; UPDATE remit SET format = {version}")
            self._claim_for_workspace()

    def _claim_for_workspace(self) -> None:
        identity = JournalSigner(self._state).identity
        root = str(self._state.parent)
        [(stored_identity, stored_root)] = self.rows("SELECT workspace, place FROM remit")
        if not stored_identity:
            self.rows("UPDATE remit SET (workspace, place) = (?, ?)", identity, root)
        elif stored_identity != identity:
            raise UsageError(
                f"{self.name} has the journal of another workspace, at {stored_root}. Each needs a database."
            )
        elif stored_root != root:
            raise UsageError(f"{self.name} knows this workspace as {stored_root}. Mount it there on every machine.")

    def check_format(self) -> int:
        """Return the database's format version. Raises UsageError if it is newer than this Remit's."""
        [(version,)] = self.rows("SELECT format FROM remit")
        known = len(schema.MIGRATIONS)
        if version > known:
            raise UsageError(
                f"{self.name} has format {version}, and this Remit reads up to {known}. Upgrade Remit here."
            )
        return int(version)

    def _execute(self, query: bytes, values: list[Any] | None) -> list[Any]:
        """Run a query. Outside a transaction, wait for a server that has gone to come back."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                if self._connection.closed and not self._depth:
                    self._close_connection()
                    self._connect()
                cursor = self._connection.execute(query, values)
                return cursor.fetchall() if cursor.description else []
            except psycopg.Error as error:
                if not self._connection.closed:
                    moved = error.diag.constraint_name == "moved"
                    raise StorageError(MOVED if moved else f"{self.name} refuses: {self._describe(error)}") from error
                if self._depth:
                    raise LostError(f"The connection to {self.name} broke: {self._describe(error)}") from error
                if time.monotonic() > deadline:
                    raise StorageError(
                        f"{self.name} is away: {self._describe(error)} Once it is back: `remit resume`."
                    ) from error
                time.sleep(0.1)

    def rows(self, query: str, *values: Any) -> Iterator[Any]:
        parameters = [_to_parameter(value) for value in values]
        with self._lock:
            return iter(self._execute(translated(query), parameters))

    def script(self, statements: str) -> None:
        """Run statements that are in PostgreSQL's own dialect."""
        with self._lock:
            self._execute(statements.encode(), None)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self._lock:
            outermost = not self._depth
            if outermost:
                self.script(_BEGIN)
            self._depth += 1
            try:
                yield
                if outermost:
                    self.script("COMMIT")
            except BaseException:
                if outermost:
                    with suppress(psycopg.Error):
                        self._connection.execute("ROLLBACK")
                raise
            finally:
                self._depth -= 1

    def transaction(self, *, durable: bool = True) -> Any:
        """Take the lock. It is always durable, since other machines act on what they have read."""
        return self.locked()

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        with self._lock:
            self.script(
                "BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL idle_in_transaction_session_timeout = 0; SELECT 1"
            )
            self._depth += 1
            try:
                yield
            finally:
                self._depth -= 1
                with suppress(psycopg.Error):
                    self._connection.execute("ROLLBACK")

    def take(self, name: str) -> bool:
        """Take a lease if it is free, and return whether it was."""
        with self._lock:
            if name in self._leases or not next(self.rows("SELECT pg_try_advisory_lock(?)", key_of(name)))[0]:
                return False
            self._leases[name] = True
            return True

    def give_up(self, name: str, *, for_good: bool = True) -> None:
        """Release a lease. With `for_good=False`, the run goes on counting as lost, so nothing is written for it."""
        with self._lock:
            held = self._leases.get(name)
            self._leases[name] = False
            if held and not self._connection.closed:
                with suppress(StorageError):
                    self.rows("SELECT pg_advisory_unlock(?)", key_of(name))
            if for_good or held is None:
                del self._leases[name]

    def is_taken(self, name: str) -> bool:
        """Whether any process holds the lease."""
        probe = "CASE WHEN pg_try_advisory_lock_shared(?1) THEN NOT pg_advisory_unlock_shared(?1) ELSE true END"
        with self._lock:
            return bool(next(self.rows(f"SELECT {probe}", key_of(name)))[0] or self._leases.get(name))

    def has_lost(self, run: str) -> bool:
        return self._leases.get(run) is False

    def work_as(self, name: str) -> None:
        """Name this session as a worker's, whose leases may be seized."""
        self._application_name = f"{WORKER} {name}"
        self.rows("SELECT set_config('application_name', ?, false)", self._application_name)

    def holders(self) -> dict[int, tuple[int, str]]:
        """Return the process id and name of the session that holds each lease, by the lease's key."""
        return {key: (session, title) for key, session, title in self.rows(_HOLDERS)}

    def seize(self, name: str) -> None:
        """End the session of the worker that has the lease. It gets back the others that it had, if they are free."""
        session, title = self.holders().get(key_of(name), (0, ""))
        if title.startswith(WORKER) and name not in self._leases:
            self.rows("SELECT pg_terminate_backend(?::integer)", session)

    def scrub(self) -> None:
        self.script("VACUUM payloads, messages, firings")

    def close(self) -> None:
        self._close_connection()

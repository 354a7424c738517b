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
    return int(digest(name)[:15], 16)


_BEGIN = f"BEGIN; SELECT pg_advisory_xact_lock({key_of(' the journal')})"


def shown(url: str) -> str:
    """Without its password."""
    parts: dict[str, Any] = {}
    with suppress(psycopg.ProgrammingError):
        parts = {"port": 5432, **conninfo_to_dict(url)}
    if not str(parts.get("port")).replace(",", "").isdigit() or "@" in f"{parts.get('host')}{parts.get('dbname')}":
        raise UsageError(
            "Write the database as postgresql://USER@HOST:PORT/NAME. In a password, @ is %40 and / is %2F."
        )
    return f"PostgreSQL at {parts.get('host', 'its socket')}:{parts['port']}/{parts.get('dbname', '')}"


class Postgres:
    def __init__(self, url: str, state: Path) -> None:
        self._url, self._state, self.name = url, state, shown(url)
        self._lock, self._depth = threading.RLock(), 0
        self._leases: dict[str, bool] = {}  # with whether each still holds
        self._title = "remit"
        try:
            self._connect()
        except psycopg.Error as error:
            raise StorageError(f"Cannot use {self.name}: {self._why(error)}") from error
        try:
            self._set_up()
        except BaseException:
            self.close()
            raise

    def _why(self, error: psycopg.Error) -> str:
        return f"{str(error).strip().splitlines()[0].rpartition('failed: ')[2].removeprefix('FATAL:').strip()}."

    def _connect(self) -> None:
        usual = {"connect_timeout": 10, "tcp_user_timeout": 30_000, "keepalives_idle": 30}
        options: Any = (
            usual | conninfo_to_dict(self._url) | {"application_name": self._title, "client_encoding": "utf8"}
        )
        self._connection = psycopg.connect(autocommit=True, cursor_factory=psycopg.RawCursor, **options)
        self._finish = weakref.finalize(self, self._connection.close)
        self._connection.execute(_SESSION)
        for name in (name for name, holds in self._leases.items() if holds):
            [(self._leases[name],)] = self._connection.execute("SELECT pg_try_advisory_lock($1)", [key_of(name)])

    def _set_up(self) -> None:
        if (encoding := next(self.rows("SHOW server_encoding"))[0]) != "UTF8":
            raise UsageError(f"{self.name} has the encoding {encoding}, and Remit needs UTF8.")
        with self.locked():
            if list(self.rows("SELECT to_regclass('remit') IS NULL")) == [(True,)]:
                self.script(
                    "CREATE TABLE remit (format integer, workspace text, place text); INSERT INTO remit VALUES (0)"
                )
            found = self.check_format()
            for number in (each for each in sorted(MIGRATIONS) if each > found):
                self.script(f"{MIGRATIONS[number]}; UPDATE remit SET format = {number}")
            ours = JournalSigner(self._state).identity, str(self._state.parent)
            [theirs] = self.rows("SELECT workspace, place FROM remit")
            if not theirs[0]:
                self.rows("UPDATE remit SET (workspace, place) = (?, ?)", *ours)
            elif theirs[0] != ours[0]:
                raise UsageError(
                    f"{self.name} has the journal of another workspace, at {theirs[1]}. Each needs a database."
                )
            elif theirs[1] != ours[1]:
                raise UsageError(f"{self.name} knows this workspace as {theirs[1]}. Mount it there on every machine.")

    def check_format(self) -> int:
        [(found,)] = self.rows("SELECT format FROM remit")
        if found > (known := len(schema.MIGRATIONS)):
            raise UsageError(f"{self.name} has format {found}, and this Remit reads up to {known}. Upgrade Remit here.")
        return int(found)

    def _execute(self, query: bytes, values: list[Any] | None) -> list[Any]:
        """Outside a transaction, a server that has gone is waited for."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                if self._connection.closed and not self._depth:
                    self._finish()
                    self._connect()
                cursor = self._connection.execute(query, values)
                return cursor.fetchall() if cursor.description else []
            except psycopg.Error as error:
                if not self._connection.closed:
                    moved = error.diag.constraint_name == "moved"
                    raise StorageError(MOVED if moved else f"{self.name} refuses: {self._why(error)}") from error
                if self._depth:
                    raise LostError(f"The connection to {self.name} broke: {self._why(error)}") from error
                if time.monotonic() > deadline:
                    raise StorageError(
                        f"{self.name} is away: {self._why(error)} Once it is back: `remit resume`."
                    ) from error
                time.sleep(0.1)

    def rows(self, query: str, *values: Any) -> Iterator[Any]:
        given = [
            str(int(e)) if isinstance(e, bool) else e.replace("\0", "\ufffd") if isinstance(e, str) else e
            for e in values
        ]
        with self._lock:
            return iter(self._execute(translated(query), given))

    def script(self, statements: str) -> None:
        with self._lock:
            self._execute(statements.encode(), None)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self._lock:
            if outermost := not self._depth:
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
        """Always durable: other machines act on what they have read, so it must not be lost with the server."""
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
        with self._lock:
            if name in self._leases or not next(self.rows("SELECT pg_try_advisory_lock(?)", key_of(name)))[0]:
                return False
            self._leases[name] = True
            return True

    def give_up(self, name: str, *, for_good: bool = True) -> None:
        """Until it is for good, the run counts as lost."""
        with self._lock:
            held, self._leases[name] = self._leases.get(name), False
            if held and not self._connection.closed:
                with suppress(StorageError):
                    self.rows("SELECT pg_advisory_unlock(?)", key_of(name))
            if for_good or held is None:
                del self._leases[name]

    def is_taken(self, name: str) -> bool:
        probe = "CASE WHEN pg_try_advisory_lock_shared(?1) THEN NOT pg_advisory_unlock_shared(?1) ELSE true END"
        with self._lock:
            return bool(next(self.rows(f"SELECT {probe}", key_of(name)))[0] or self._leases.get(name))

    def has_lost(self, run: str) -> bool:
        return self._leases.get(run) is False

    def work_as(self, name: str) -> None:
        self._title = f"{WORKER} {name}"
        self.rows("SELECT set_config('application_name', ?, false)", self._title)

    def holders(self) -> dict[int, tuple[int, str]]:
        """By the key of each lease: its session, and what that is called."""
        return {key: (session, title) for key, session, title in self.rows(_HOLDERS)}

    def seize(self, name: str) -> None:
        """End the session of the worker that has the lease. It gets back the others that it had, if they are free."""
        session, title = self.holders().get(key_of(name), (0, ""))
        if title.startswith(WORKER) and name not in self._leases:
            self.rows("SELECT pg_terminate_backend(?::integer)", session)

    def scrub(self) -> None:
        self.script("VACUUM payloads, messages, firings")

    def close(self) -> None:
        self._finish()

"""Move the journal from SQLite to PostgreSQL, or back. Nothing is given up before the copy has been verified."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, cast

from remit.core.errors import RemitError, UsageError
from remit.core.service_address import LEASE
from remit.runtime.owner_check import owner_only
from remit.store.config import interpolation, settings_file
from remit.store.fs.layout import AWAY, Layout
from remit.store.journal import backends, verify
from remit.store.journal.backends import FILE, FORMER, Backend, Sqlite, paged
from remit.store.journal.journal import CHAINED, Journal
from remit.store.journal.key_value import KeyValueStore
from remit.store.journal.leases import HANDED, leases_of
from remit.store.journal.sqlite import MOVED, discard

if TYPE_CHECKING:
    from remit.store.journal.postgres import Postgres

SQLITE = "sqlite"
# With how many of the first columns are its key.
_TABLES = {
    "events": (f"{CHAINED}, hash", 1),
    "payloads": ("hash, content", 1),
    "ledger": ("id, time, run, agent, model, skills, usd, tokens, settled", 1),
    "charges": ("account, entry", 2),
    "marks": ("name, value", 1),
    "firings": ("id, trigger, slot, time, outcome, count, run, detail, given", 1),
    "messages": ("id, channel, key, time, body, parts_sent, tries, not_before", 1),
}
_PATIENT = "SET LOCAL idle_in_transaction_session_timeout = 0"


@dataclass(frozen=True)
class Moved:
    events: int
    left: str  # where the old copy still is


def copy(source: Backend, target: Backend) -> None:
    """Into one that is empty, and then compare the two row by row. Call it in a transaction of the target's."""
    for table, (columns, keys) in _TABLES.items():
        rows = paged(source, table, columns, keys)
        while batch := list(islice(rows, 100)):
            marks = ", ".join([f"({', '.join('?' * len(batch[0]))})"] * len(batch))
            list(target.rows(f"INSERT INTO {table} ({columns}) VALUES {marks}", *(e for row in batch for e in row)))
        pairs = zip_longest(*(paged(each, table, columns, keys) for each in (source, target)))
        if any(one != other and repr(one).replace("\\x00", "\ufffd") != repr(other) for one, other in pairs):
            raise RemitError(f"The copy of the table {table} differs from it, so nothing was moved.")


def _verified(state: Path, backend: Backend, what: str) -> int:
    found = verify.examine(state, backend)
    if found.problem:
        raise RemitError(f"Nothing was moved, since {what} is not intact: {found.problem}.")
    return found.events


@contextmanager
def _at_rest(layout: Layout, source: Backend) -> Iterator[None]:
    _verified(layout.state, source, "the journal")
    journal = Journal(layout.state, source)
    leases, marks = leases_of(layout.state, journal), KeyValueStore(journal)
    if leases.held(LEASE):
        raise UsageError("The service is running. Stop it first.")
    with leases.hold(LEASE), source.locked():
        if busy := [*marks.under(HANDED), *filter(leases.held, journal.unstopped(0))]:
            raise UsageError(f"Run {busy[0]} is under way. Wait for it, or `remit workers stop` it.")
        yield


def _to_postgres(layout: Layout, written: str) -> Moved:
    if name := interpolation.unset(url := interpolation.expand(written)):
        raise UsageError(f"The address needs ${{{name}}}, which is not set.")
    if not url.startswith(("postgresql://", "postgres://")):
        raise UsageError(f"--to takes {SQLITE}, or an address such as postgresql://USER@HOST:PORT/NAME.")
    if (layout.state / AWAY).exists():
        raise UsageError(f"The journal is on PostgreSQL already. To change servers, go by way of `--to {SQLITE}`.")
    state = layout.state
    backends.require_file(state)
    with closing(Sqlite(state / FILE)) as source, closing(cast("Postgres", backends.postgres(url, state))) as target:
        with _at_rest(layout, source):
            with target.locked():
                # What is there is this workspace's, from an earlier stay or a move that was cut off.
                target.script(f"{_PATIENT}; ALTER TABLE events DROP CONSTRAINT IF EXISTS moved")
                for last in list(target.rows("SELECT id, hash FROM events ORDER BY id DESC LIMIT 1")):
                    if list(source.rows("SELECT id, hash FROM events WHERE id = ?", last[0])) != [last]:
                        raise UsageError(f"{target.name} has events that this journal has not. Name an empty database.")
                target.script(f"TRUNCATE {', '.join(_TABLES)}")
                copy(source, target)
                for table in ("ledger", "firings", "messages"):
                    target.script(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")
                events = _verified(state, target, "the copy")
            target.script("ANALYZE")
            settings_file.update(layout.settings, {("cluster", "database"): written})
            (state / AWAY).touch()
            # A process that still has the file open must not go on writing to it.
            list(source.rows(f"CREATE TRIGGER moved BEFORE INSERT ON events BEGIN SELECT raise(ABORT, '{MOVED}'); END"))
        source.scrub()
    discard(state / FORMER)
    (state / FILE).replace(state / FORMER)
    for name in (FILE, "index.db", "register.db"):
        discard(state / name)
    return Moved(events, str(state / FORMER))


def leave_cluster(layout: Layout) -> None:
    """Its journal is in its own file from now on."""
    (layout.state / AWAY).unlink()
    settings_file.update(layout.settings, {("cluster", "temporal"): None, ("cluster", "database"): None})


def _to_sqlite(layout: Layout) -> Moved:
    state = layout.state
    if not ((state / AWAY).exists() and (url := backends.address(state))):
        backends.opened(state).close()  # which says what is wrong, if anything is
        raise UsageError("The journal is in SQLite already.")
    with closing(cast("Postgres", backends.postgres(url, state))) as source, _at_rest(layout, source):
        source.script(_PATIENT)
        discard(state / FILE)
        with closing(Sqlite(state / FILE)) as target:
            with target.transaction():
                copy(source, target)
            events = _verified(state, target, "the copy")
        source.script("ALTER TABLE events ADD CONSTRAINT moved CHECK (false) NOT VALID")
        for name in ("index.db", "register.db"):
            discard(layout.local / name)
        leave_cluster(layout)
    return Moved(events, source.name)


def move(layout: Layout, to: str) -> Moved:
    owner_only(layout)
    layout.create()
    settings_file.load(layout.settings)
    return _to_sqlite(layout) if to == SQLITE else _to_postgres(layout, to)

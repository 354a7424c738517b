"""Move the journal from SQLite to PostgreSQL, or back. Nothing is given up before the copy has been verified."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from remit.core.errors import RemitError, UsageError
from remit.core.service_address import LEASE
from remit.runtime.owner_only import owner_only
from remit.store.config import interpolation, settings_file
from remit.store.fs.layout import ON_POSTGRES_MARKER, Layout
from remit.store.journal import backends, transfer, verify
from remit.store.journal.backends import FILE, FORMER, Backend, Sqlite
from remit.store.journal.journal import Journal
from remit.store.journal.key_value import KeyValueStore
from remit.store.journal.leases import HANDED_PREFIX, leases_of
from remit.store.journal.sqlite import discard

if TYPE_CHECKING:
    from remit.store.journal.postgres import Postgres

SQLITE = "sqlite"


@dataclass(frozen=True)
class Moved:
    events: int
    left: str  # where the old copy still is


def _verify(state: Path, backend: Backend, what: str) -> int:
    """Return the number of events. Raise RemitError if the journal is not intact."""
    audit = verify.examine(state, backend)
    if audit.problem:
        raise RemitError(f"Nothing was moved, since {what} is not intact: {audit.problem}.")
    return audit.events


@contextmanager
def _hold_idle(layout: Layout, source: Backend) -> Iterator[None]:
    """Lock the journal for the length of the block. Raise UsageError if the service or a run is using it."""
    _verify(layout.state, source, "the journal")
    journal = Journal(layout.state, source)
    leases = leases_of(layout.state, journal)
    marks = KeyValueStore(journal)
    if leases.held(LEASE):
        raise UsageError("The service is running. Stop it first.")
    with leases.hold(LEASE), source.locked():
        busy = [*marks.under(HANDED_PREFIX), *filter(leases.held, journal.unfinished_runs(0))]
        if busy:
            raise UsageError(f"Run {busy[0]} is under way. Wait for it, or `remit workers stop` it.")
        yield


def _to_postgres(layout: Layout, written: str) -> Moved:
    url = interpolation.expand(written)
    name = interpolation.first_unset_name(url)
    if name:
        raise UsageError(f"The address needs ${{{name}}}, which is not set.")
    if not url.startswith(("postgresql://", "postgres://")):
        raise UsageError(f"--to takes {SQLITE}, or an address such as postgresql://USER@HOST:PORT/NAME.")
    if (layout.state / ON_POSTGRES_MARKER).exists():
        raise UsageError(
            f"The journal is on PostgreSQL already. To change servers, first move it with `--to {SQLITE}`."
        )
    state = layout.state
    backends.require_file(state)
    with closing(Sqlite(state / FILE)) as source, closing(cast("Postgres", backends.postgres(url, state))) as target:
        with _hold_idle(layout, source):
            with target.locked():
                transfer.copy_to_postgres(source, target)
                events = _verify(state, target, "the copy")
            transfer.update_statistics(target)
            settings_file.update(layout.settings, {("cluster", "database"): written})
            (state / ON_POSTGRES_MARKER).touch()
            transfer.retire_sqlite(source)
        source.scrub()
    discard(state / FORMER)
    (state / FILE).replace(state / FORMER)
    for name in (FILE, "index.db", "register.db"):
        discard(state / name)
    return Moved(events, str(state / FORMER))


def leave_cluster(layout: Layout) -> None:
    """Make the workspace use its own SQLite journal from now on."""
    (layout.state / ON_POSTGRES_MARKER).unlink()
    settings_file.update(layout.settings, {("cluster", "temporal"): None, ("cluster", "database"): None})


def _to_sqlite(layout: Layout) -> Moved:
    state = layout.state
    url = backends.address(state) if (state / ON_POSTGRES_MARKER).exists() else None
    if not url:
        backends.open_backend(state).close()  # raises a more exact error, if the journal cannot be opened
        raise UsageError("The journal is in SQLite already.")
    with closing(cast("Postgres", backends.postgres(url, state))) as source, _hold_idle(layout, source):
        transfer.allow_long_transaction(source)
        discard(state / FILE)
        with closing(Sqlite(state / FILE)) as target:
            with target.transaction():
                transfer.copy(source, target)
            events = _verify(state, target, "the copy")
        transfer.retire_postgres(source)
        for name in ("index.db", "register.db"):
            discard(layout.local / name)
        leave_cluster(layout)
    return Moved(events, source.name)


def move(layout: Layout, to: str) -> Moved:
    """Move the journal. `to` is "sqlite" or a PostgreSQL address."""
    owner_only(layout)
    layout.create()
    settings_file.load(layout.settings)
    return _to_sqlite(layout) if to == SQLITE else _to_postgres(layout, to)

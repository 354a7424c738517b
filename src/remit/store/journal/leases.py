"""Leases say which runs a live process is running. The system drops a lease when its process dies."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from filelock import FileLock, Timeout

from remit.core.errors import UsageError
from remit.store.fs.layout import ON_POSTGRES_MARKER
from remit.store.journal import backends
from remit.store.journal.backends import Sqlite
from remit.store.journal.damage import DamagedError
from remit.store.journal.journal import Journal
from remit.store.journal.key_value import KeyValueStore

if TYPE_CHECKING:
    from remit.store.journal.postgres import Postgres

# Prefixes of keys in the key-value store.
HANDED_PREFIX = "handed:"  # a run that was handed to the workers
ROLLOUT_PREFIX = "rollout:"  # a case for the workers to evaluate
WORKER_PREFIX = "worker:"  # a worker, and its lease
CLUSTER_PREFIXES = (HANDED_PREFIX, ROLLOUT_PREFIX, WORKER_PREFIX)  # these mean nothing in a restored backup


class LeaseTakenError(UsageError):
    """Another process holds the run's lease."""


def _taken_error(run: str) -> LeaseTakenError:
    return LeaseTakenError(f"Run {run} is still running. Wait for it, or stop it with Ctrl-C there.")


class Leases:
    """Leases on one machine, as locked files."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def hold(self, run: str) -> Iterator[None]:
        """Hold the run's lease. Raises TakenError if another process has it."""
        self._folder.mkdir(exist_ok=True)
        lock = FileLock(self._folder / run, poll_interval=0.01)
        try:
            lock.acquire(timeout=0.25)  # long enough to outlast a `held` probe
        except Timeout:
            raise _taken_error(run) from None
        try:
            yield
        finally:
            # Should this race with a new holder, the journal's sequence check still admits only one writer.
            with suppress(OSError):
                (self._folder / run).unlink()
            lock.release()

    def claim(self, run: str) -> AbstractContextManager[None]:
        """Like `hold`, but it also takes a run that is queued for the workers and that none of them has yet."""
        return self.hold(run)

    def held(self, run: str) -> bool:
        """Whether a process or the workers have the run, so that it will go on by itself."""
        return self.driven(run)

    def driven(self, run: str) -> bool:
        """Whether a process is running the run at this moment."""
        if not (self._folder / run).exists():
            return False
        try:
            with FileLock(self._folder / run, blocking=False):
                return False
        except Timeout:
            return True


class SharedLeases(Leases):
    """Leases between machines, on PostgreSQL. A run that is queued for the workers counts as held."""

    def __init__(self, server: "Postgres", marks: KeyValueStore) -> None:
        self.server = server
        self._marks = marks
        self._holds: dict[str, object] = {}

    @contextmanager
    def hold(self, run: str) -> Iterator[None]:
        with self.claim(run):
            if self._marks.get(HANDED_PREFIX + run):
                raise LeaseTakenError(f"Run {run} is still running. Wait for it, or `remit workers stop {run}`.")
            yield

    @contextmanager
    def claim(self, run: str) -> Iterator[None]:
        deadline = time.monotonic() + 0.25  # long enough to outlast a probe
        while not self.server.take(run):
            if time.monotonic() > deadline:
                raise _taken_error(run)
            time.sleep(0.01)
        this_hold = object()
        self._holds[run] = this_hold
        try:
            yield
        finally:
            if self._holds.get(run) is this_hold:
                self.release(run)

    def has(self, run: str) -> bool:
        """Whether this process holds the run's lease."""
        return run in self._holds

    def release(self, run: str) -> None:
        """Give the lease up before its `hold` ends."""
        del self._holds[run]
        self.server.give_up(run)

    def held(self, run: str) -> bool:
        return self.driven(run) or bool(self._marks.get(HANDED_PREFIX + run))

    def driven(self, run: str) -> bool:
        return self.server.is_taken(run)


def leases_of(state: Path, journal: Journal) -> Leases:
    """Return the kind of leases that suits the journal's database."""
    try:
        backend = journal.backend
    except DamagedError:  # the workspace must still open, for a backup or a repair
        if not (state / ON_POSTGRES_MARKER).exists():
            return Leases(state / "running")
        backend = backends.open_backend(state)
    if isinstance(backend, Sqlite):
        return Leases(state / "running")
    return SharedLeases(cast("Postgres", backend), KeyValueStore(journal))

"""Which runs a live process is driving. The system drops a lease when its process dies."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from filelock import FileLock, Timeout

from remit.core.errors import UsageError
from remit.store.fs.layout import AWAY
from remit.store.journal import backends
from remit.store.journal.backends import Sqlite
from remit.store.journal.damage import DamagedError
from remit.store.journal.journal import Journal
from remit.store.journal.key_value import KeyValueStore

if TYPE_CHECKING:
    from remit.store.journal.postgres import Postgres

# These begin the marks of a run that the workers have, of a case for them, and of a worker (and its lease).
HANDED, ORDER, WORKER = PASSING = "handed:", "rollout:", "worker:"


class TakenError(UsageError):
    pass


def _taken(run: str) -> TakenError:
    return TakenError(f"Run {run} is still running. Wait for it, or stop it with Ctrl-C there.")


class Leases:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def hold(self, run: str) -> Iterator[None]:
        self._folder.mkdir(exist_ok=True)
        lock = FileLock(self._folder / run, poll_interval=0.01)
        try:
            lock.acquire(timeout=0.25)  # long enough to outlast a `held` probe
        except Timeout:
            raise _taken(run) from None
        try:
            yield
        finally:
            # Should this race with a new holder, the journal's sequence check still admits one driver only.
            with suppress(OSError):
                (self._folder / run).unlink()
            lock.release()

    def claim(self, run: str) -> AbstractContextManager[None]:
        """Like `hold`, also for a run that is with the workers and that none of them has now."""
        return self.hold(run)

    def held(self, run: str) -> bool:
        """Whether it is in someone's hands, so that it will go on by itself."""
        return self.driven(run)

    def driven(self, run: str) -> bool:
        """Whether a process has it at this moment."""
        if not (self._folder / run).exists():
            return False
        try:
            with FileLock(self._folder / run, blocking=False):
                return False
        except Timeout:
            return True


class SharedLeases(Leases):
    """Between machines. A run that has been handed to the workers is in their hands also while it waits for one."""

    def __init__(self, server: "Postgres", marks: KeyValueStore) -> None:
        self.server, self._marks = server, marks
        self._holds: dict[str, object] = {}

    @contextmanager
    def hold(self, run: str) -> Iterator[None]:
        with self.claim(run):
            if self._marks.get(HANDED + run):
                raise TakenError(f"Run {run} is still running. Wait for it, or `remit workers stop {run}`.")
            yield

    @contextmanager
    def claim(self, run: str) -> Iterator[None]:
        deadline = time.monotonic() + 0.25  # long enough to outlast a probe
        while not self.server.take(run):
            if time.monotonic() > deadline:
                raise _taken(run)
            time.sleep(0.01)
        self._holds[run] = this = object()
        try:
            yield
        finally:
            if self._holds.get(run) is this:
                self.release(run)

    def has(self, run: str) -> bool:
        """Whether this process holds it."""
        return run in self._holds

    def release(self, run: str) -> None:
        """Before the end of its `hold`."""
        del self._holds[run]
        self.server.give_up(run)

    def held(self, run: str) -> bool:
        return self.driven(run) or bool(self._marks.get(HANDED + run))

    def driven(self, run: str) -> bool:
        return self.server.is_taken(run)


def leases_of(state: Path, journal: Journal) -> Leases:
    try:
        backend = journal.backend
    except DamagedError:  # the workspace must still open, for a backup or a repair
        if not (state / AWAY).exists():
            return Leases(state / "running")
        backend = backends.opened(state)
    if isinstance(backend, Sqlite):
        return Leases(state / "running")
    return SharedLeases(cast("Postgres", backend), KeyValueStore(journal))

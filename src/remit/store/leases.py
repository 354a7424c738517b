"""Which runs a live process is driving. The system drops a lease when its process dies."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from remit.core.errors import UsageError


class TakenError(UsageError):
    pass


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
            raise TakenError(f"Run {run} is still running. Wait for it, or stop it with Ctrl-C there.") from None
        try:
            yield
        finally:
            # Should this race with a new holder, the journal's sequence check still admits one driver only.
            with suppress(OSError):
                (self._folder / run).unlink()
            lock.release()

    def held(self, run: str) -> bool:
        if not (self._folder / run).exists():
            return False
        try:
            with FileLock(self._folder / run, blocking=False):
                return False
        except Timeout:
            return True

"""A lock between processes and threads that is cheap enough to take for every event."""

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


class ProcessLock:
    """A lock on a file that stays open. filelock reopens its file each time, which costs more than an append."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._threads = threading.Lock()
        self._file: tuple[int, int] | None = None  # the process that opened it, and the descriptor
        self._release: Callable[[], object] = lambda: None

    @contextmanager
    def held(self) -> Iterator[None]:
        if sys.platform == "win32":
            from filelock import FileLock

            with self._threads, FileLock(self._path, poll_interval=0.001):
                yield
            return
        import fcntl

        with self._threads:
            if not self._file or self._file[0] != os.getpid():  # a forked child would share its parent's lock
                self._file = os.getpid(), os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
                self._release = weakref.finalize(self, os.close, self._file[1])
            fcntl.flock(self._file[1], fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(self._file[1], fcntl.LOCK_UN)

    def close(self) -> None:
        with self._threads:
            self._release()
            self._file = None

"""Change several files as one commit that survives a crash.

A commit has three steps: write its plan to a marker file, record it in the journal, and apply the plan. After a crash,
the next process finds the marker and applies the plan, but only if the journal has the commit.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

from remit.store.fs.files import write_atomically
from remit.store.fs.locks import ProcessLock

T = TypeVar("T")


class CommitMarker(Generic[T]):
    """The marker file and the lock of one kind of commit.

    `apply` is given the plan. It must check that the journal has the commit, and be safe to call twice.
    """

    def __init__(self, marker: Path, lock: Path, apply: Callable[[Any], T]) -> None:
        self._marker = marker
        self._lock = ProcessLock(lock)
        self._apply = apply

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the lock, after finishing any commit that a crash interrupted. Nothing may be awaited inside."""
        with self._lock.held():
            self.finish()
            yield

    def begin(self, plan: object) -> None:
        """Save the plan as JSON. Call it under the lock, before the commit is recorded."""
        write_atomically(self._marker, json.dumps(plan).encode())

    def finish(self) -> T | None:
        """Apply the saved plan, if there is one, and return what `apply` returned. Call it under the lock."""
        if not self._marker.exists():
            return None
        result = self._apply(json.loads(self._marker.read_bytes()))
        self._marker.unlink()
        return result

    def recover(self) -> None:
        """Finish a commit that a crash interrupted."""
        if self._marker.exists():
            with self._lock.held():
                self.finish()

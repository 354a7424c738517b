"""Do slow work, such as reading much of the journal, without holding up the service's runs."""

import threading
from collections.abc import Callable
from typing import TypeVar

from remit.api.workspace import Workspace
from remit.core.threads import in_thread

T = TypeVar("T")


class BackgroundWorkspace:
    """A second copy of a workspace, with database connections of its own. It is opened on first use."""

    def __init__(self, workspace: Workspace) -> None:
        self._original = workspace
        self._copy: Workspace | None = None
        self._lock = threading.Lock()

    async def call(self, work: Callable[[Workspace], T]) -> T:
        """Call `work` with the copy, on a thread. Calls take turns."""

        def call_under_lock() -> T:
            with self._lock:
                if self._copy is None:
                    self._copy = Workspace(self._original.path)
                self._copy._runtime.clock = self._original._runtime.clock
                return work(self._copy)

        return await in_thread(call_under_lock)

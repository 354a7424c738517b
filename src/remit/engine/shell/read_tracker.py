"""Tell which tainted, denied or secret files a conversation's commands have opened."""

from collections.abc import Sequence
from pathlib import Path

from remit.core.trust import Trust
from remit.guard.sandbox.opened_files import OpenedFiles
from remit.store.fs.layout import Layout, real


class ReadTracker:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._opened_files = OpenedFiles()
        self._tainted_places: dict[Path, Trust] = {}
        self.opened: set[Path] = set()  # of the watched files, since the last command began

    def watch(self, tainted_places: dict[Path, Trust], others: list[Path]) -> None:
        """Watch these files and folders. Opening one of the `others` is noted, and taints nothing."""
        self._tainted_places = tainted_places
        self._opened_files.watch([*tainted_places, *others])

    def discard_pending(self) -> None:
        """Ignore what was opened since the last look, because no command was running."""
        self._opened_files.discard()

    def find_least_trusted(self, commands: Sequence[str]) -> tuple[Path, Trust] | None:
        """Update `opened`, and return the least trusted place that the running `commands` may have read."""
        self.opened |= self._opened_files.take()
        presumed = {path for path in self._opened_files.unwatched if self._is_presumed_read(path, commands)}
        read = [path for path in self._tainted_places if path in self.opened or path in presumed]
        if not read:
            return None
        lowest = min(sorted(read), key=self._tainted_places.__getitem__)
        return lowest, self._tainted_places[lowest]

    def _is_presumed_read(self, path: Path, commands: Sequence[str]) -> bool:
        """Whether a place that cannot be watched counts as read.

        The inbox counts only if a command names it. Otherwise every command would be tainted.
        """
        if path != real(self._layout.root / "inbox"):
            return True
        return any("inbox" in command for command in commands)

    def close(self) -> None:
        self._opened_files.close()

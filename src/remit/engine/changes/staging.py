"""The files as one run sees them: the disk, under the writes that it and its ancestors have staged."""

from collections import ChainMap
from collections.abc import Sequence
from pathlib import Path

from remit.core import events as ev
from remit.core.errors import ToolError
from remit.core.run import Run
from remit.core.trust import Trust
from remit.store.fs import safe_open
from remit.store.fs.files import write_atomically
from remit.store.fs.layout import Layout
from remit.store.undo.history import History
from remit.store.undo.snapshot import LINK, state_of


def stage_folder(layout: Layout, run: str) -> Path:
    """Return the folder for a run's staged files. It holds only what the journal and the history can give again."""
    return layout.state / "stages" / run


class Stage:
    """Reads files through staged writes. `runs` are a run, then its ancestors. With none, this is the disk."""

    def __init__(self, runs: Sequence[Run], history: History, layout: Layout) -> None:
        self.entries: ChainMap[str, ev.WriteStaged] = ChainMap(*(run.staged for run in runs))
        self._history = history
        self._scratch = stage_folder(layout, runs[0].id if runs else "-")

    @property
    def trust(self) -> Trust:
        """The lowest trust of any staged write."""
        return min((write.level for write in self.entries.values()), default=Trust.VERIFIED)

    def trust_of(self, path: Path) -> Trust:
        """Return the lowest trust staged at or below the path. A folder's listing shows the names staged in it."""
        levels = (write.level for name, write in self.entries.items() if Path(name).is_relative_to(path))
        return min(levels, default=Trust.VERIFIED)

    def version(self, path: Path) -> str | None:
        write = self.entries.get(str(path))
        return write.after if write else state_of(path)

    def exists(self, path: Path) -> bool:
        write = self.entries.get(str(path))
        if write:
            return bool(write.after)
        return path.exists() or self._has_staged_files(path)

    def kept(self, version: str | None) -> bytes | None:
        """Return the content of a version from the history. Raises ToolError if it is missing."""
        if not version:
            return None
        content = self._history.get(version)
        if content is None:
            raise ToolError("A staged version is missing from the history.")
        return content

    def read(self, path: Path) -> bytes | None:
        write = self.entries.get(str(path))
        if write:
            return self.kept(write.after)
        return safe_open.read(path) if path.is_file() else None

    def within(self, folder: Path) -> dict[str, int | None]:
        """Return the sizes of a folder's staged entries by name: None if it is removed. A folder's name ends in "/"."""
        sizes: dict[str, int | None] = {}
        for name, write in self.entries.items():
            path = Path(name)
            if folder not in path.parents:
                continue
            first, *deeper = path.relative_to(folder).parts
            if not deeper:
                sizes[first] = len(self.kept(write.after) or b"") if write.after else None
            elif write.after:
                sizes[f"{first}/"] = 0
        return sizes

    def content(self, path: Path) -> Path:
        """Return a real path that holds what the run should find at `path`."""
        if not self.entries:
            return path
        for parent in path.parents:
            above = self.entries.get(str(parent))
            if above and above.after:
                raise ToolError(f"{parent.name} is a file or a link, not a folder.")
        write = self.entries.get(str(path))
        if write and write.after:
            return self._copy_to_scratch(path, write.after)
        if not path.is_dir() and self._has_staged_files(path):
            empty_folder = self._scratch / "empty"
            empty_folder.mkdir(parents=True, exist_ok=True)
            return empty_folder
        if write:  # it removes the file
            return self._scratch / "gone" / path.name
        return path

    def _copy_to_scratch(self, path: Path, version: str) -> Path:
        content = self.kept(version) or b""
        if content.startswith(LINK):
            raise ToolError(f"{path.name} is a link to {content.removeprefix(LINK).decode(errors='replace')}.")
        copy = self._scratch / version / path.name
        if not copy.exists():
            write_atomically(copy, content, durable=False)
        return copy

    def _has_staged_files(self, folder: Path) -> bool:
        return any(size is not None for size in self.within(folder).values())

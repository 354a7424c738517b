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


def scratch_of(layout: Layout, run: str) -> Path:
    """It holds only what the journal and the history can give again."""
    return layout.state / "stages" / run


class Stage:
    def __init__(self, runs: Sequence[Run], history: History, layout: Layout) -> None:
        """`runs` are the run, then its ancestors. With none, this is the disk."""
        self.entries: ChainMap[str, ev.WriteStaged] = ChainMap(*(run.staged for run in runs))
        self._history, self._scratch = history, scratch_of(layout, runs[0].id if runs else "-")

    @property
    def trust(self) -> Trust:
        return min((each.level for each in self.entries.values()), default=Trust.VERIFIED)

    def trust_of(self, path: Path) -> Trust:
        """A folder's listing shows the names that were staged in it."""
        within = (each for name, each in self.entries.items() if Path(name).is_relative_to(path))
        return min((each.level for each in within), default=Trust.VERIFIED)

    def version(self, path: Path) -> str | None:
        return entry.after if (entry := self.entries.get(str(path))) else state_of(path)

    def exists(self, path: Path) -> bool:
        if entry := self.entries.get(str(path)):
            return bool(entry.after)
        return path.exists() or any(size is not None for size in self.within(path).values())

    def kept(self, version: str | None) -> bytes | None:
        if version and (content := self._history.get(version)) is None:
            raise ToolError("A staged version is missing from the history.")
        return content if version else None

    def read(self, path: Path) -> bytes | None:
        if entry := self.entries.get(str(path)):
            return self.kept(entry.after)
        return safe_open.read(path) if path.is_file() else None

    def within(self, folder: Path) -> dict[str, int | None]:
        """Sizes by name, as `Scope.staged_in` has them. A folder's name ends in a slash."""
        found: dict[str, int | None] = {}
        for name, entry in self.entries.items():
            if folder in (path := Path(name)).parents:
                first, *deeper = path.relative_to(folder).parts
                if not deeper:
                    found[first] = len(self.kept(entry.after) or b"") if entry.after else None
                elif entry.after:
                    found[f"{first}/"] = 0
        return found

    def content(self, path: Path) -> Path:
        """A real place that holds what the run should find at `path`."""
        if not self.entries:
            return path
        if blocking := next((p for p in path.parents if (above := self.entries.get(str(p))) and above.after), None):
            raise ToolError(f"{blocking.name} is a file or a link, not a folder.")
        if (entry := self.entries.get(str(path))) and entry.after:
            if (data := self.kept(entry.after) or b"").startswith(LINK):
                raise ToolError(f"{path.name} is a link to {data.removeprefix(LINK).decode(errors='replace')}.")
            if not (place := self._scratch / entry.after / path.name).exists():
                write_atomically(place, data, durable=False)
            return place
        if not path.is_dir() and any(size is not None for size in self.within(path).values()):
            (place := self._scratch / "empty").mkdir(parents=True, exist_ok=True)
            return place
        return self._scratch / "gone" / path.name if entry else path

"""Link a folder of the owner's notes, so that it is searched and edited where it is. Only the owner can."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from remit.core.artifact import Zone
from remit.core.errors import NotFoundError, UsageError
from remit.core.formatting import counted
from remit.memory.ingest import list_copies
from remit.memory.writer import MemoryWriter
from remit.search import sources
from remit.store.fs import linked_folders, safe_open
from remit.store.fs.files import version
from remit.store.fs.layout import Layout, real
from remit.store.fs.linked_folders import LinkedFolder


@dataclass
class Linking:
    """What linking a folder did. Copies are named by their paths in the workspace."""

    folder: Path
    notes: int
    retired: list[str] = field(default_factory=list)  # ingested copies that were removed
    kept: dict[str, str] = field(default_factory=dict)  # ingested copies that stay, each with the reason

    def __str__(self) -> str:
        lines = [f"Linked {self.folder}, with {counted(self.notes, 'note')}. They are searched and edited in place."]
        if self.retired:
            lines.append(f"Removed the ingested copies of {counted(len(self.retired), 'note')}.")
        lines += [f"Kept {name}: {reason}." for name, reason in self.kept.items()]
        return "\n".join(lines)


def link(writer: MemoryWriter, folder: Path) -> Linking:
    """Link the folder, in place of any linked folders inside it, and retire the copies that were ingested from it."""
    layout = writer.layout
    _check_folder(layout, folder)
    searched = set(map(Path, sources.list_linked_notes(folder)))
    report = Linking(folder, len(searched))
    with writer.alone():
        others = [other for other in linked_folders.load(layout.state) if not other.path.is_relative_to(folder)]
        linked_folders.save(layout.state, [*others, LinkedFolder(folder, os.path.ismount(folder))])
        _retire_copies(writer, report, searched)
    return report


def unlink(layout: Layout, folder: Path) -> None:
    """Stop using a linked folder. Its files stay as they are."""
    linked = linked_folders.load(layout.state)
    remaining = [other for other in linked if other.path != folder]
    if len(remaining) == len(linked):
        names = ", ".join(str(other.path) for other in linked) or "none"
        raise NotFoundError(f"{folder} is not linked. Linked folders: {names}.")
    linked_folders.save(layout.state, remaining)


def _check_folder(layout: Layout, folder: Path) -> None:
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder." if folder.exists() else f"{folder} does not exist.")
    if not os.access(folder, os.R_OK | os.X_OK):
        raise UsageError(f"{folder} cannot be opened. Check its permissions.")
    if _holds(folder, real(Path.home())):
        raise UsageError(f"{folder} holds your whole home folder. Link only the folder that has your notes.")
    if _holds(layout.root, folder):
        raise UsageError(f"{folder} is part of the workspace, whose notes are searched already.")
    if _holds(folder, layout.root):
        raise UsageError(f"{folder} holds the workspace. Link only the folder that has your notes.")
    above = layout.linked_folder_of(folder.parent)
    if above:
        raise UsageError(f"{folder} is in {above.path}, which is linked already.")
    is_protected = layout.zone(folder, layout.root) not in (Zone.OUTSIDE, Zone.WORKING)
    if is_protected or linked_folders.APP_SETTINGS in folder.parts:
        raise UsageError(f"{folder} holds a program's settings or instructions, and not your notes.")


def _holds(outer: Path, inner: Path) -> bool:
    """Return whether `outer` is `inner` or a folder above it, however the file system lets them be spelt."""
    return any(folder.exists() and folder.samefile(outer) for folder in (inner, *inner.parents))


def _retire_copies(writer: MemoryWriter, report: Linking, searched: set[Path]) -> None:
    """Delete each ingested copy that holds nothing which the linked folder lacks."""
    root = writer.layout.root
    for copy in list_copies(writer.journal, root):
        current = version(copy.path) if copy.source.is_relative_to(report.folder) else None
        if not current:
            continue
        if current != copy.note_hash:
            report.kept[copy.name] = "it has edits that its original lacks"
        elif not copy.source.exists():
            report.kept[copy.name] = "its original is gone"
        elif copy.source not in searched:
            report.kept[copy.name] = "its original is not a kind of file that is searched in place"
        else:
            safe_open.remove(real(copy.path))
            report.retired.append(copy.name)
    knowledge = writer.layout.memory / "knowledge"
    folders = {folder for name in report.retired for folder in (root / name).parents if knowledge in folder.parents}
    for folder in sorted(folders, reverse=True):
        _remove_if_emptied(folder)


def _remove_if_emptied(folder: Path) -> None:
    """Remove a folder in which nothing is left but the index that Remit wrote."""
    index = folder / "index.md"
    with suppress(OSError):
        if list(folder.iterdir()) == [index] and sources.is_generated(index.read_text("utf-8", "replace")):
            index.unlink()
        folder.rmdir()

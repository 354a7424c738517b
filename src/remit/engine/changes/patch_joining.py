"""Join the changes that a run makes to one file, or to the files of one skill, so that they are one patch."""

from collections.abc import Mapping
from pathlib import Path

from remit.core.patch import ConflictError, edits_between
from remit.store.formats.merge import lines_of, rebase_edits

Sides = tuple[bytes | None, bytes | None]  # a file before and after; None is no file


def skill_folder_of(path: Path, workspace: Path) -> Path | None:
    """Return the folder `skills/NAME` that holds the file, in the workspace or in a project."""
    for folder in path.parents:
        if folder == workspace:
            break
        if folder.parent.name == "skills":
            return folder
    return None


def join_change(
    files: Mapping[Path, Sides], target: Path, before: bytes | None, after: bytes
) -> dict[Path, Sides] | None:
    """Return a patch's files with one more change, SKILL.md first. Return None if the two changes overlap."""
    base, proposed = files.get(target, (before, before))
    if before not in (proposed, None):  # it was made to the file on disk, which lacks the earlier change
        try:
            after = rebase_edits(edits_between(lines_of(before), lines_of(after)), before, proposed)
        except ConflictError:
            return None
    joined = {**files, target: (base, after)}
    return dict(sorted(joined.items(), key=lambda item: item[0].name != "SKILL.md"))

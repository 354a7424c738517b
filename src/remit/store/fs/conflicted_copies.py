"""Recognise the copies that sync tools make of a file which was changed in two places."""

import os
import re
import socket
from collections.abc import Container, Iterator
from functools import cache
from pathlib import Path

from remit.store.fs.layout import Layout

_CONFLICT = "conflict|conflit|konflikt|конфликт|競合|冲突|衝突|충돌"
# Names that say that they are conflicted copies.
_MARKED = re.compile(
    rf"""\.sync-conflict-\d{{8}}  # Syncthing
    | _conflict-\d{{8}}  # ownCloud
    | _\w{{3}}-\d\d-\d{{6}}-\d{{4}}_\w*conflict  # Synology
    | \((?=[^()]*\d{{4}}-\d\d-\d\d)[^()]*({_CONFLICT})  # Dropbox, Nextcloud and Seafile, in any language
    | conflicted\ copy""",
    re.I | re.X,
)
# These could be anyone's choice of a name, so they count only beside a file that has the rest of the name.
_ENDING = re.compile(
    rf"""\ \d{{1,2}}  # iCloud
    | \ ?\(\d{{1,3}}\) | _conf\(\d+\)  # Google Drive
    | \ ?[(\[].*({_CONFLICT}).*[)\]](\ ?\(?\d+\)?)?
    | (?-i:-[A-Z][A-Z0-9-]{{3,14}}(-\d+)?)  # OneDrive, with the name of a Windows computer
    | (?-i:-.*(MacBook|iMac|Mac[-\ ]?(mini|Studio|Pro)|ThinkPad|Surface|[-\ ](PC|Laptop)).*)  # or of another
    | (\ -)?\ copy(\ \(?\d+\)?)? | \ \(copy\)""",
    re.I | re.X,
)
_FOLDERS = ("agents", "teams", "contracts", "skills", "prompts", "tasks/*", "tasks", "skills/*")


@cache
def _computer_name_ending() -> re.Pattern[str]:
    """Return a pattern for the ending that OneDrive adds on this computer."""
    return re.compile(rf"-{re.escape(socket.gethostname().partition('.')[0])}(-\d+)?", re.I)


def is_copy(stem: str, siblings: Container[str]) -> bool:
    """Whether a name is a conflicted copy's. `siblings` are the names in the same folder; all are without `.md`."""
    if _MARKED.search(stem):
        return True
    if stem.startswith("Copy of ") and stem.removeprefix("Copy of ") in siblings:
        return True
    for separator in re.finditer(r"[ ._(\[-]", stem):
        original = stem[: separator.start()]
        ending = stem[separator.start() :]
        if original in siblings and (_ENDING.fullmatch(ending) or _computer_name_ending().fullmatch(ending)):
            return True
    return False


def among(names: list[str]) -> set[str]:
    """Return the copies among the names of one folder's files and folders."""
    stems = {name: name[:-3] if name.lower().endswith(".md") else name for name in names}
    siblings = set(stems.values())
    return {name for name, stem in stems.items() if is_copy(stem, siblings)}


def explain(path: Path | str) -> str:
    """Return the warning for the owner about such a copy."""
    return (
        f"{path}:1: it looks like a sync tool's conflicted copy, so it is not used. "
        "Merge it into the original and delete it, or give it another name."
    )


def in_workspace(layout: Layout) -> Iterator[tuple[Path, str]]:
    """Yield the copies of files that steer, each with what to tell the owner. Triggers report their own."""
    for folder in (layout.root, *(match for name in _FOLDERS for match in layout.root.glob(f"{name}/"))):
        try:
            names = os.listdir(folder)  # noqa: PTH208 (only names are needed)
        except OSError:
            continue
        for name in sorted(among(names)):
            if _copies_steering_file(layout, folder, name):
                yield folder / name, explain(folder / name)


def _copies_steering_file(layout: Layout, folder: Path, name: str) -> bool:
    if folder == layout.root:
        return name.startswith(("IDENTITY", "SOUL", "USER", "AGENTS", "route", "evolve", "actions"))
    if folder.parent == layout.root / "skills":
        return name.startswith("SKILL")
    return True

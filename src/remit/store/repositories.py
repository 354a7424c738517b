"""Where git keeps a working folder's repository, found without running git."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from remit.store.layout import real


def _named_in(file: Path) -> Path | None:
    """The path that one of git's one-line files leads to."""
    with suppress(OSError, ValueError):
        if file.is_file() and not file.is_symlink() and file.stat().st_size < 5000:
            return real(file.parent / os.fsdecode(file.read_bytes()).removeprefix("gitdir: ").strip())
    return None


def shared_by(folder: Path) -> Path | None:
    """The `.git` of which the folder is a linked worktree. It must name the folder too: anyone can ship a link."""
    own = _named_in(folder / ".git")
    if own and own.parts[-3:-1] == (".git", "worktrees") and _named_in(own / "gitdir") == folder / ".git":
        return own.parent.parent
    return None


def other_worktrees(folder: Path) -> Iterator[Path]:
    """What the repository keeps of its worktrees that lie elsewhere."""
    for each in ((shared_by(folder) or folder / ".git") / "worktrees").glob("*"):
        if (place := _named_in(each / "gitdir")) and not place.is_relative_to(folder):
            yield each


def above(folder: Path) -> Path | None:
    """The root of the repository that the folder is only a part of."""
    root = next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), folder)
    return None if root == folder else root

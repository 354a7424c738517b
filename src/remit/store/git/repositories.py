"""Find a folder's git repository and its worktrees, without running git."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_LONGEST_POINTER = 5000  # bytes


def pointer_target(file: Path) -> Path | None:
    """Return the path that one of git's one-line files (`.git`, `gitdir`, `commondir`) leads to."""
    with suppress(OSError, ValueError):
        if file.is_file() and not file.is_symlink() and file.stat().st_size < _LONGEST_POINTER:
            named = os.fsdecode(file.read_bytes()).removeprefix("gitdir: ").strip()
            return Path(os.path.realpath(file.parent / named))
    return None


def main_git_folder(folder: Path) -> Path | None:
    """Return the `.git` of which the folder is a linked worktree.

    The repository must name the folder too, since anyone can ship a `.git` file that points elsewhere.
    """
    own = pointer_target(folder / ".git")
    if own and own.parts[-3:-1] == (".git", "worktrees") and pointer_target(own / "gitdir") == folder / ".git":
        return own.parent.parent
    return None


def common_folder(root: Path) -> Path:
    """Return the `.git` folder that holds the objects, refs and settings of the worktree at `root`."""
    return main_git_folder(root) or root / ".git"


def worktrees(root: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the repository's record of each linked worktree, and where that worktree is."""
    for record in (common_folder(root) / "worktrees").glob("*"):
        pointer = pointer_target(record / "gitdir")
        if pointer:
            yield record, pointer.parent


def is_git_folder(folder: Path) -> bool:
    """Whether git would read settings and hooks from this folder: a `.git`, a bare repository or a part of one."""
    if folder.name.casefold() == ".git":
        return True
    if not os.path.lexists(folder / "HEAD"):
        return False
    return os.path.lexists(folder / "objects") or os.path.lexists(folder / "commondir")


def nearest_top(folder: Path) -> Path | None:
    """Return the folder, or the nearest one above it, that has a `.git` of any kind."""
    return next((candidate for candidate in (folder, *folder.parents) if os.path.lexists(candidate / ".git")), None)


def find_root(candidates: list[Path]) -> Path | None:
    """Return the first of these folders that is the top of a repository or of a linked worktree.

    A submodule is passed over, because its repository is kept in the one above it. So is a repository that belongs to
    another user than the first folder does: anyone can leave a `.git` in a shared folder such as /tmp.
    """
    for folder in candidates:
        marker = folder / ".git"
        with suppress(OSError):
            if marker.is_dir() or main_git_folder(folder):
                return folder if folder.stat().st_uid == candidates[0].stat().st_uid else None
    return None

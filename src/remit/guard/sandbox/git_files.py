"""Which of a repository's own files could make git run something, and which hold its history."""

import re
from pathlib import Path

from remit.store.fs.layout import GIT_CONTROL
from remit.store.git import repositories
from remit.store.undo.snapshot import LINK

_REBASE_PROGRAM = re.compile(rb"^[ \t]*(x|exec)[ \t].*\n?", re.M)


def is_settings(path: Path) -> bool:
    return path.name in ("config", "config.worktree") and repositories.is_git_folder(path.parent)


def is_control(path: Path) -> bool:
    """Whether the path is a part of a repository itself, and not of a worktree's files."""
    places = (path, *path.parents)
    return ".git" in path.parts or any(
        place.name in GIT_CONTROL and repositories.is_git_folder(place.parent) for place in places
    )


def is_harmless(path: Path, content: bytes) -> bool:
    """Whether a new hook or pointer is only what `git init`, `git worktree add` or `git submodule` leaves."""
    if content.startswith(LINK):
        return False
    target = repositories.pointer_target(path)
    if path.name == "commondir":
        return path.parts[-4:-2] == (".git", "worktrees") and target == path.parents[2]
    if path.name == ".git":  # the settings and hooks at the place that it names are guarded in their turn
        return bool(target and re.search(r"/\.git/(worktrees|modules)/", target.as_posix()))
    return path.suffix == ".sample"


def without_rebase_programs(path: Path, content: bytes) -> bytes:
    """Remove the `exec` lines of a rebase that is left unfinished, which the owner's `--continue` would run."""
    return _REBASE_PROGRAM.sub(b"", content) if path.name == "git-rebase-todo" else content

"""The project: the folders that a run works in, and the files in them that git would run with the owner's rights."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from remit.store.config.pins import Pins
from remit.store.fs.files import expand_home, stamp_of
from remit.store.git import git, repositories

_NAMES_A_PROGRAM = re.compile(
    r"core\.(fsmonitor|editor|pager|sshcommand|askpass)|sequence\.editor|(alias|pager)\..*"
    r"|.*\.(clean|smudge|process|textconv|command|cmd|driver|external|helper|program)"
)
_SIGN_OF_CODE = re.compile(
    r"src|lib|tests?|packages|Makefile|Dockerfile|Gemfile|CMakeLists\.txt|requirements\.txt|go\.mod|pom\.xml"
    r"|(package|composer)\.json|(pyproject|Cargo)\.toml|.*\.(py|js|ts|go|rs|c|cpp|java|rb|php|sh|sln|gradle|kts|swift)"
)


@dataclass(frozen=True)
class Project:
    """The repository or plain folder that a run works in."""

    folder: Path  # where the run was started; relative paths start here
    root: Path  # the repository that holds that folder, or else the folder itself
    is_repository: bool = False
    worktrees: tuple[Path, ...] = ()  # that commands added beside the repository
    git_programs: tuple[Path, ...] = ()  # hook folders, included settings and scripts that git's settings name

    @property
    def roots(self) -> tuple[Path, ...]:
        return (self.root, *self.worktrees)

    @property
    def levels(self) -> list[Path]:
        """The folders from the root down to the working folder."""
        above = [parent for parent in self.folder.parents if parent.is_relative_to(self.root)]
        return [*reversed(above), self.folder]

    @property
    def has_code(self) -> bool:
        """Whether it is a repository of software, and not only of notes."""
        return self.is_repository and any(_SIGN_OF_CODE.fullmatch(entry.name) for entry in self.root.iterdir())

    def holds(self, path: Path) -> bool:
        """Whether the path is in the project or one of its added worktrees."""
        return any(path.is_relative_to(root) for root in self.roots)


def record_of(state: Path, root: Path) -> Pins:
    """Open what is remembered about a project between conversations. No command can read or change it."""
    return Pins(state, f"project {root}")


def find(folder: Path, workspace: Path, state: Path) -> Project:
    """Return the project that a working folder belongs to."""
    root = repositories.find_root(_candidate_roots(folder, workspace))
    if not root:
        return Project(folder, folder)
    record = record_of(state, root)
    worktrees = _added_worktrees(state, root, stamp_of(record.path))
    programs = _git_programs(root, git.settings(root), stamp_of(repositories.common_folder(root) / "hooks"))
    # The owner may have removed a worktree since, and put something else in its place.
    current = tuple(worktree for worktree in worktrees if _is_worktree_or_empty(worktree, root))
    return Project(folder, root, True, current, programs)


def _candidate_roots(folder: Path, workspace: Path) -> list[Path]:
    """List the folder and those above it, up to the workspace and never as far as the home folder."""
    home = Path(os.path.realpath(Path.home()))
    candidates = []
    for candidate in (folder, *folder.parents):
        if home.is_relative_to(candidate):
            break
        candidates.append(candidate)
        if candidate in (workspace, workspace / "work"):
            break
    return candidates


@lru_cache(maxsize=32)
def _added_worktrees(state: Path, root: Path, stamp: str | None) -> tuple[Path, ...]:
    """Return the worktrees that commands added. `stamp` is only there to expire the cache."""
    return tuple(map(Path, record_of(state, root).read().get("worktrees", ())))


def _is_worktree_or_empty(folder: Path, root: Path) -> bool:
    if folder.is_symlink() or not folder.is_dir():
        return False
    return repositories.main_git_folder(folder) == repositories.common_folder(root) or not any(folder.iterdir())


@lru_cache(maxsize=32)
def _git_programs(root: Path, settings: tuple[git.Setting, ...], hooks_stamp: str | None) -> tuple[Path, ...]:
    """Return the files in the project that git would run or include. `hooks_stamp` expires the cache."""
    named = {Path(os.path.realpath(path)) for path in _named_programs(root, settings)}
    return tuple(sorted(path for path in named if root in path.parents and ".git" not in path.relative_to(root).parts))


def _named_programs(root: Path, settings: tuple[git.Setting, ...]) -> Iterator[Path]:
    common = repositories.common_folder(root)
    if (common / "hooks").is_symlink():
        yield common / "hooks"
    yield from (hook for hook in (common / "hooks").glob("*") if hook.is_symlink())
    for setting in settings:
        if setting.key == "core.hookspath":
            hooks = root / expand_home(setting.value)
            yield hooks.parent if hooks.name == "_" else hooks  # husky's `_` calls the scripts beside it
        elif re.fullmatch(r"include(if\..*)?\.path", setting.key):
            yield common / expand_home(setting.value)
        elif _NAMES_A_PROGRAM.fullmatch(setting.key):
            words = re.findall(r"[\w./~-]{1,200}", setting.value)
            yield from (root / expand_home(word) for word in words if (root / expand_home(word)).is_file())

"""Where things are in a workspace, and which zone any path belongs to."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path

from remit.core.artifact import Zone
from remit.core.base import digest
from remit.core.errors import UsageError
from remit.core.trust import Trust
from remit.store.fs import project
from remit.store.fs.cache import cache_folder
from remit.store.fs.files import at_home, describe
from remit.store.fs.project import Project
from remit.store.git import repositories

STATE = ".remit"
IDENTITY_FILES = ("IDENTITY.md", "SOUL.md", "USER.md", "AGENTS.md")
CONVENTION_FILES = ("AGENTS.md", "CLAUDE.md")
SHEET = "actions.md"
AWAY = "on-postgresql"  # a file in the state folder, which says where the journal is
_STEERING_FOLDERS = ("agents", "skills", "teams", "contracts", "triggers", "memory", "prompts")
STEERING = (*IDENTITY_FILES, *_STEERING_FOLDERS, "route.md", "evolve.md", SHEET)
_OWN_FILES = frozenset(map(os.path.normcase, (*IDENTITY_FILES, "route.md", "evolve.md")))
CONTROL = ("remit.toml", "mcp.json", STATE)
SHARED_SKILLS = (".agents/skills", ".claude/skills")  # where other agents keep theirs
STEERING_ANYWHERE = frozenset({"agents.md", "claude.md", "claude.local.md", ".agents", ".claude"})
GIT_CONTROL = frozenset({"config", "config.worktree", "commondir", "hooks"})  # in a repository's own folder
DEFAULTS = Path(__file__).resolve().parents[2] / "defaults"


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


@lru_cache(maxsize=1024)
def _names(path: Path) -> tuple[str, ...]:
    """A path's parts as the most forgiving file system reads them: macOS and Windows ignore case, and
    Windows also trailing dots and stream names."""
    return tuple(part.split(":")[0].rstrip(". ").casefold() for part in path.parts)


def _under(names: tuple[str, ...], base: Path) -> bool:
    return names[: len(base.parts)] == _names(base)


@lru_cache(maxsize=256)
def _places(base: Path, entries: tuple[str, ...]) -> list[tuple[str, tuple[str, ...]]]:
    return [(str(base / entry), _names(base / entry)) for entry in entries]


@lru_cache(maxsize=64)
def _links_in(folder: str, as_of: int) -> list[Path]:
    return [real(Path(entry)) for entry in os.scandir(folder) if entry.is_symlink()]


def _is_in_bare_repository(path: Path) -> bool:
    """Whether the path is among the settings or hooks of a repository that is not named `.git`."""
    places = (path, *path.parents)
    return any(place.name in GIT_CONTROL and repositories.is_git_folder(place.parent) for place in places)


@dataclass(frozen=True)
class Layout:
    root: Path
    alone: bool = False  # it takes no skills or agents from the owner's home folder

    @classmethod
    def select(cls, path: str | os.PathLike[str] | None) -> "Layout":
        root = real(at_home(path or os.environ.get("REMIT_WORKSPACE") or "~/remit"))
        if root.exists() and not root.is_dir():
            raise UsageError(f"The workspace {root} is a file. Name a folder with --workspace.")
        return cls(root)

    @property
    def state(self) -> Path:
        return self.root / STATE

    @property
    def local(self) -> Path:
        """For indexes. In a cluster each machine has its own, since SQLite cannot share one over a network."""
        if not (self.state / AWAY).exists():
            return self.state
        (folder := cache_folder() / "indexes" / digest(str(self.root))[:16]).mkdir(0o700, parents=True, exist_ok=True)
        return folder

    @property
    def settings(self) -> Path:
        return self.root / "remit.toml"

    @property
    def servers(self) -> Path:
        return self.root / "mcp.json"

    @property
    def memory(self) -> Path:
        return self.root / "memory"

    def create(self) -> None:
        if self.state.is_dir():
            return
        try:
            self.root.mkdir(0o700, parents=True, exist_ok=True)
            self.state.mkdir(mode=0o700, exist_ok=True)
            (self.state / ".gitignore").write_text("*\n")
        except OSError as error:
            raise UsageError(f"Cannot create the workspace: {describe(error)}.") from error

    def working_folder(self, start: Path) -> Path:
        """The whole home folder is never a working zone."""
        start = real(at_home(start))
        if not start.is_dir():
            raise UsageError(f"The working folder {start} does not exist.")
        if start == self.root or not real(Path.home()).is_relative_to(start):
            return start
        (self.root / "work").mkdir(parents=True, exist_ok=True)
        return real(self.root / "work")

    def project(self, folder: Path) -> Project:
        """Find the project of a working folder: the repository that holds it, or else the folder itself."""
        return project.find(folder, self.root, self.state)

    def zone(self, path: Path, folder: Path) -> Zone:
        """The strictest zone that the path is in, either as written or with its links resolved."""
        target, current = real(path), self.project(folder)
        spellings = {_names(target), _names(Path(os.path.normpath(path)))}

        def within(base: Path, entries: tuple[str, ...]) -> bool:
            # An entry may itself be a link to somewhere that looks harmless.
            known = _places(base, entries)
            linked = [_names(real(Path(place))) for place, _ in known if os.path.islink(place)]  # noqa: PTH114
            places = [*(names for _, names in known), *linked]
            return any(names[: len(place)] == place for names in spellings for place in places)

        if within(self.root, CONTROL) or any(STATE in names for names in spellings):
            return Zone.PRIVATE
        if any(".git" in names for names in spellings) or target.is_relative_to(DEFAULTS):
            return Zone.CONTROL
        if any(within(base, CONTROL) for base in {folder, current.root}) or _is_in_bare_repository(target):
            return Zone.CONTROL
        bases = [base for base in (*current.roots, self.root) if target.is_relative_to(base)]
        if (
            any(STEERING_ANYWHERE.intersection(_names(target.relative_to(base))) for base in bases)
            or within(self.root, STEERING)
            or any(within(level, (*CONVENTION_FILES, ".agents", ".claude")) for level in current.levels)
            or within(Path.home(), SHARED_SKILLS)
            or any(map(target.is_relative_to, (*self.linked_steering(current), *current.git_programs)))
        ):
            return Zone.STEERING
        return Zone.WORKING if bases else Zone.OUTSIDE

    def linked_steering(self, current: Project) -> Iterator[Path]:
        """Where the skills, agents and the like lie that are only linked into a steering folder."""
        folder = current.folder
        shared = (each for base in {self.root, *current.levels, Path.home()} for each in _places(base, SHARED_SKILLS))
        for place, _ in (*_places(self.root, _STEERING_FOLDERS), *shared):
            with suppress(OSError):
                targets = _links_in(place, os.stat(place).st_mtime_ns)  # noqa: PTH116
                yield from (
                    each for each in targets if not (folder.is_relative_to(each) or self.root.is_relative_to(each))
                )

    def holds(self, path: Path, folder: Path) -> bool:
        """Whether the path is the workspace's or the project's own, so that reading it needs no leave."""
        target = real(path)
        linked = (real(self.root / entry) for entry in STEERING)
        bases = chain(
            self.project(folder).roots, (self.root, DEFAULTS), linked, self._skill_folders(Path(os.path.normpath(path)))
        )
        return any(target.is_relative_to(base) for base in bases)

    def _skill_folders(self, path: Path) -> Iterator[Path]:
        """Where the owner's skills really lie: people link them in from elsewhere."""
        for root in (
            self.root / "skills",
            *(base / name for base in (self.root, Path.home()) for name in SHARED_SKILLS),
        ):
            yield real(root)
            for parent in (path, *path.parents) if path.is_relative_to(root) else ():
                if parent.is_relative_to(root) and os.path.lexists(parent / "SKILL.md"):
                    yield real(parent)

    def trust(self, path: Path) -> Trust:
        """The level that a file's content starts at."""
        names = _names(real(path))
        if _under(names, real(self.root / "inbox")) or _under(names, self.root / SHEET):  # the sheet quotes mail
            return Trust.UNTRUSTED
        inside = path.relative_to(self.root).parts if path.is_relative_to(self.root) else ("",)
        first, second, *_ = (*map(os.path.normcase, inside), "", "")
        if path.is_relative_to(DEFAULTS) or (first in _OWN_FILES and not second):
            return Trust.HIGH
        if first == "memory" and second in ("knowledge", "archive", "unverified"):
            return Trust.MEDIUM  # kept there, and not written by the owner
        return Trust.HIGH if first in _STEERING_FOLDERS and first != "skills" else Trust.MEDIUM

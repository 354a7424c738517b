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
from remit.store.fs import linked_folders, project
from remit.store.fs.cache import cache_folder
from remit.store.fs.files import describe_error, expand_home
from remit.store.fs.linked_folders import APP_SETTINGS, LinkedFolder
from remit.store.fs.project import Project
from remit.store.git import repositories

STATE = ".remit"
IDENTITY_FILES = ("IDENTITY.md", "SOUL.md", "USER.md", "AGENTS.md")
CONVENTION_FILES = ("AGENTS.md", "CLAUDE.md")
SHEET = "actions.md"
ON_POSTGRES_MARKER = "on-postgresql"  # a file in the state folder, which says where the journal is
_STEERING_FOLDERS = ("agents", "skills", "teams", "contracts", "triggers", "memory", "prompts")
STEERING = (*IDENTITY_FILES, *_STEERING_FOLDERS, "route.md", "evolve.md", SHEET)
_OWN_FILES = frozenset(map(os.path.normcase, (*IDENTITY_FILES, "route.md", "evolve.md")))
CONTROL = ("remit.toml", "mcp.json", STATE)
SHARED_SKILLS = (".agents/skills", ".claude/skills")  # where other agents keep theirs
STEERING_ANYWHERE = frozenset({"agents.md", "claude.md", "claude.local.md", ".agents", ".claude"})
GIT_CONTROL = frozenset({"config", "config.worktree", "commondir", "hooks"})  # in a repository's own folder
DEFAULTS = Path(__file__).resolve().parents[2] / "defaults"
# A wheel has the manual inside the package. An editable install reads it from the checkout.
MANUAL = DEFAULTS.with_name("manual") if DEFAULTS.with_name("manual").is_dir() else DEFAULTS.parents[2] / "docs"


def real(path: Path) -> Path:
    """Return the path with its links resolved."""
    return Path(os.path.realpath(path))


def key_folder() -> Path:
    """Return the folder for the owner's keys where there is no keyring. No run may read or change it."""
    from platformdirs import user_data_path

    return user_data_path("remit", appauthor=False) / "keys"


@lru_cache(maxsize=1024)
def _folded_parts(path: Path) -> tuple[str, ...]:
    """Return a path's parts as the most forgiving file system reads them.

    macOS and Windows ignore case, and Windows also ignores trailing dots and stream names.
    """
    return tuple(part.split(":")[0].rstrip(". ").casefold() for part in path.parts)


def _is_under(names: tuple[str, ...], base: Path) -> bool:
    return names[: len(base.parts)] == _folded_parts(base)


@lru_cache(maxsize=256)
def _entry_paths(base: Path, entries: tuple[str, ...]) -> list[tuple[str, tuple[str, ...]]]:
    """Return the path and the folded parts of each entry in the base folder."""
    return [(str(base / entry), _folded_parts(base / entry)) for entry in entries]


@lru_cache(maxsize=64)
def _links_in(folder: str, as_of: int) -> list[Path]:
    """Return the targets of the links in a folder. `as_of` is only there to expire the cache."""
    return [real(Path(entry)) for entry in os.scandir(folder) if entry.is_symlink()]


def _is_in_bare_repository(path: Path) -> bool:
    """Whether the path is among the settings or hooks of a repository that is not named `.git`."""
    return any(
        entry.name in GIT_CONTROL and repositories.is_git_folder(entry.parent) for entry in (path, *path.parents)
    )


def _is_app_settings(target: Path, linked: Path, current: Project) -> bool:
    """Whether the path is among a note app's settings and plugins, and not in a plugin that is itself the project."""
    if APP_SETTINGS in current.root.parts and current.holds(target):
        return False
    is_named = any(part.startswith(APP_SETTINGS) for part in _folded_parts(target.relative_to(linked)))
    return is_named or target.is_relative_to(real(linked / APP_SETTINGS))


@dataclass(frozen=True)
class Layout:
    """The paths of one workspace."""

    root: Path
    alone: bool = False  # it takes no skills or agents from the owner's home folder

    @classmethod
    def select(cls, path: str | os.PathLike[str] | None) -> "Layout":
        """Return the workspace at this path, or else at $REMIT_WORKSPACE, or else at ~/remit."""
        root = real(expand_home(path or os.environ.get("REMIT_WORKSPACE") or "~/remit"))
        if root.exists() and not root.is_dir():
            raise UsageError(f"The workspace {root} is a file. Name a folder with --workspace.")
        return cls(root)

    @property
    def state(self) -> Path:
        return self.root / STATE

    @property
    def local(self) -> Path:
        """The folder for indexes. In a cluster each machine has its own, since SQLite cannot use a network share."""
        if not (self.state / ON_POSTGRES_MARKER).exists():
            return self.state
        folder = cache_folder() / "indexes" / digest(str(self.root))[:16]
        folder.mkdir(0o700, parents=True, exist_ok=True)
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

    @property
    def linked(self) -> tuple[LinkedFolder, ...]:
        """The folders of notes that the owner has linked, except one that the workspace has since been moved into."""
        return tuple(folder for folder in linked_folders.load(self.state) if not self.root.is_relative_to(folder.path))

    def linked_folder_of(self, path: Path) -> LinkedFolder | None:
        """Return the linked folder that holds a resolved path."""
        return next((folder for folder in self.linked if path.is_relative_to(folder.path)), None)

    @property
    def outbox(self) -> Path:
        return self.root / "outbox"

    def create(self) -> None:
        """Make the workspace and its state folder, if they do not exist."""
        if self.state.is_dir():
            return
        try:
            self.root.mkdir(0o700, parents=True, exist_ok=True)
            self.state.mkdir(mode=0o700, exist_ok=True)
            (self.state / ".gitignore").write_text("*\n")
        except OSError as error:
            raise UsageError(f"Cannot create the workspace: {describe_error(error)}.") from error

    def working_folder(self, start: Path) -> Path:
        """Return the folder that a run started here works in. The home folder or one above it gives `work/`."""
        start = real(expand_home(start))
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
        """Return the strictest zone that the path is in, either as written or with its links resolved."""
        target = real(path)
        current = self.project(folder)
        spellings = {_folded_parts(target), _folded_parts(Path(os.path.normpath(path)))}

        def is_within(base: Path, entries: tuple[str, ...]) -> bool:
            # An entry may itself be a link to somewhere that looks harmless.
            known = _entry_paths(base, entries)
            linked = [_folded_parts(real(Path(entry))) for entry, _ in known if os.path.islink(entry)]  # noqa: PTH114
            prefixes = [*(parts for _, parts in known), *linked]
            return any(parts[: len(prefix)] == prefix for parts in spellings for prefix in prefixes)

        if is_within(self.root, CONTROL) or any(STATE in parts for parts in spellings):
            return Zone.PRIVATE
        if any(_is_under(parts, real(key_folder())) for parts in spellings):
            return Zone.PRIVATE
        if any(".git" in parts for parts in spellings) or target.is_relative_to(DEFAULTS):
            return Zone.CONTROL
        if any(is_within(base, CONTROL) for base in {folder, current.root}) or _is_in_bare_repository(target):
            return Zone.CONTROL
        bases = [base for base in (*current.roots, self.root) if target.is_relative_to(base)]
        linked = self.linked_folder_of(target)
        if linked:
            if _is_app_settings(target, linked.path, current) or is_within(linked.path, CONTROL):
                return Zone.CONTROL
            if self._steers_linked_folder(target, linked.path):
                return Zone.STEERING
            bases.append(linked.path)
        is_steering = (
            any(STEERING_ANYWHERE.intersection(_folded_parts(target.relative_to(base))) for base in bases)
            or is_within(self.root, STEERING)
            or any(is_within(level, (*CONVENTION_FILES, ".agents", ".claude")) for level in current.levels)
            or is_within(Path.home(), SHARED_SKILLS)
            or any(map(target.is_relative_to, (*self.linked_steering(current), *current.git_programs)))
        )
        if is_steering:
            return Zone.STEERING
        if bases:
            return Zone.WORKING
        return Zone.CONTROL if target.is_relative_to(MANUAL) else Zone.OUTSIDE

    def _steers_linked_folder(self, target: Path, folder: Path) -> bool:
        """Whether git would run the file, or the folder's instructions for agents are a link to it."""
        conventions = (real(folder / name) for name in CONVENTION_FILES)
        return any(map(target.is_relative_to, (*conventions, *self.project(folder).git_programs)))

    def linked_steering(self, current: Project) -> Iterator[Path]:
        """Yield the real paths of the skills, agents and the like that are only linked into a steering folder."""
        folders = list(_entry_paths(self.root, _STEERING_FOLDERS))
        for base in {self.root, *current.levels, Path.home()}:
            folders += _entry_paths(base, SHARED_SKILLS)
        for folder, _ in folders:
            with suppress(OSError):
                for target in _links_in(folder, os.stat(folder).st_mtime_ns):  # noqa: PTH116
                    if not (current.folder.is_relative_to(target) or self.root.is_relative_to(target)):
                        yield target

    def holds(self, path: Path, folder: Path) -> bool:
        """Whether the path is in the workspace, the project or a linked folder, so that reading needs no approval."""
        target = real(path)
        if self.linked_folder_of(target):
            return True
        linked = (real(self.root / entry) for entry in STEERING)
        bases = chain(
            self.project(folder).roots,
            (self.root, DEFAULTS, MANUAL),
            linked,
            self._skill_folders(Path(os.path.normpath(path))),
        )
        return any(target.is_relative_to(base) for base in bases)

    def _skill_folders(self, path: Path) -> Iterator[Path]:
        """Yield the real folders of the owner's skills, since people link them in from elsewhere."""
        shared = [base / name for base in (self.root, Path.home()) for name in SHARED_SKILLS]
        for root in (self.root / "skills", *shared):
            yield real(root)
            if not path.is_relative_to(root):
                continue
            for parent in (path, *path.parents):
                if parent.is_relative_to(root) and os.path.lexists(parent / "SKILL.md"):
                    yield real(parent)

    def trust(self, path: Path) -> Trust:
        """Return the trust that a file's content has before any label."""
        parts = _folded_parts(real(path))
        if _is_under(parts, real(self.root / "inbox")) or _is_under(parts, self.root / SHEET):  # the sheet quotes mail
            return Trust.UNTRUSTED
        inside = path.relative_to(self.root).parts if path.is_relative_to(self.root) else ("",)
        first, second, *_ = (*map(os.path.normcase, inside), "", "")
        if path.is_relative_to(DEFAULTS) or (first in _OWN_FILES and not second):
            return Trust.HIGH
        if first == "memory" and second in ("knowledge", "archive", "unverified"):
            return Trust.MEDIUM  # kept there, and not written by the owner
        return Trust.HIGH if first in _STEERING_FOLDERS and first != "skills" else Trust.MEDIUM

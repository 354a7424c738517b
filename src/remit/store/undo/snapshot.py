"""Note what the working zone holds, so that what a command did to it can be told, labelled and undone."""

import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from remit.core.base import digest
from remit.store.fs import safe_open
from remit.store.fs.files import identity_in, stamp, version
from remit.store.fs.layout import CONTROL, GIT_CONTROL, STATE, STEERING, STEERING_ANYWHERE, Layout
from remit.store.fs.project import Project
from remit.store.git import repositories

LINK = b"\0link to "  # how the history holds a link
CLOCK_MARGIN_NS = 20_000_000  # files' clocks are coarser than ours
_REBUILDABLE = frozenset(
    {"node_modules", ".venv", "__pycache__", ".tox", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
)
_REBUILDABLE_WITH = {"venv": "bin/activate", "env": "bin/activate", "target": "CACHEDIR.TAG"}
BUILT = frozenset({"build", "_build", "dist", "out", "target", "obj", ".next", ".nuxt", ".turbo", ".gradle", ".cache"})
Entry = tuple[str, str, int]  # stamp, version and mode


@dataclass
class Snapshot:
    files: dict[str, Entry] = field(default_factory=dict)
    folders: dict[str, int] = field(default_factory=dict)  # with their modes
    guarded: list[str] = field(default_factory=list)  # the topmost steering and control entries
    rebuildable: list[str] = field(default_factory=list)  # folders that are not looked into
    unkept: list[str] = field(default_factory=list)  # files too large to keep
    packs: list[str] = field(default_factory=list)  # git's; they are kept only before a command that repacks
    sockets: list[str] = field(default_factory=list)
    complete: bool = True  # every other file is in the baseline
    is_disk_full: bool = False  # that is why it is not complete
    in_git: dict[str, str] = field(default_factory=dict)  # versions that need no copy, with the id of git's blob
    secret: list[str] = field(default_factory=list)  # files that hold secrets
    refs: dict[str, tuple[str, dict[str, str] | None]] = field(default_factory=dict)  # by git folder, with a stamp


def size_in(mark: str) -> int:
    """Return the size that a stamp holds."""
    return int(identity_in(mark)[1])


def state_of(path: Path) -> str | None:
    """Like `version`, but of a link itself."""
    return digest(LINK + os.fsencode(path.readlink())) if path.is_symlink() else version(path)


def restore(path: Path, content: bytes, mode: int | None) -> None:
    if mode and stat.S_ISLNK(mode):
        safe_open.link(path, os.fsdecode(content.removeprefix(LINK)))
    else:
        safe_open.write(path, content, mode=mode and stat.S_IMODE(mode) & 0o777)


class Walk:
    """Lists the files of the working zone, and notes its folders and guarded entries in a snapshot."""

    def __init__(
        self, snapshot: Snapshot, layout: Layout, project: Project, frozen: Collection[str] | None, earlier: Snapshot
    ) -> None:
        self._snapshot, self._frozen, self._earlier = snapshot, frozen, earlier
        self._state = str(layout.state)
        self._shed = set(earlier.rebuildable)
        self._git_programs = set(map(str, project.git_programs))
        control = {name.casefold() for name in CONTROL}
        self._guarded_names = {str(project.folder): control, str(project.root): control}
        self._guarded_names[str(layout.root)] = control | {name.casefold() for name in STEERING}
        bases = {*project.roots, layout.root, repositories.shared_by(project.root) or project.root}
        self._tops = [str(top) for top in bases if bases.isdisjoint(top.parents)]

    def files(self) -> Iterator[tuple[str, os.stat_result, bool]]:
        """Yield each file and link, its status, and whether it is guarded."""
        pending = [(top, False) for top in self._tops]
        while pending:
            place, inside_guarded = pending.pop()
            try:
                self._snapshot.folders[place] = open_up(Path(place), 0o500)
            except OSError:
                continue
            in_git = f"{os.sep}.git{os.sep}" in f"{place}{os.sep}"
            for entry in _entries(place):
                guarded = inside_guarded or self._is_guarded(entry, place, in_git)
                if guarded and not inside_guarded:
                    self._snapshot.guarded.append(entry.path)
                if guarded and self._is_skipped(entry):
                    continue
                if not entry.is_dir(follow_symlinks=False):
                    with suppress(OSError):
                        yield entry.path, entry.stat(follow_symlinks=False), guarded
                elif not in_git and self._is_left_out(entry, guarded):
                    self._snapshot.rebuildable.append(entry.path)
                else:
                    pending.append((entry.path, guarded))

    def _is_guarded(self, entry: os.DirEntry[str], place: str, in_git: bool) -> bool:
        name = entry.name.casefold()
        if name in GIT_CONTROL and repositories.is_git_folder(Path(place)):
            return True
        if in_git:  # a link could put a folder of the command's own in the place of one that git trusts
            return entry.is_symlink()
        if name in STEERING_ANYWHERE or name == STATE or entry.path in self._git_programs:
            return True
        if name == ".git":
            return not entry.is_dir(follow_symlinks=False)
        return name in self._guarded_names.get(place, ())

    def _is_skipped(self, entry: os.DirEntry[str]) -> bool:
        if entry.path == self._state:
            return True
        if entry.is_symlink():
            return False
        return self._frozen is None or entry.path in self._frozen

    def _is_left_out(self, entry: os.DirEntry[str], guarded: bool) -> bool:
        if entry.path in self._earlier.folders or entry.path in self._guarded_names:
            return False
        return not guarded and (entry.path in self._shed or _is_rebuildable(entry))


def open_up(folder: Path, needed: int) -> int:
    """A command may have closed a folder to hide or to keep what it put there. Returns the mode that it had."""
    mode = folder.lstat().st_mode
    if stat.S_ISDIR(mode) and mode & needed != needed:
        with suppress(PermissionError):  # it is another user's, so no command closed it
            folder.chmod(stat.S_IMODE(mode) | needed)
    return mode


def _entries(place: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(place))
    except OSError:
        return []


def _is_rebuildable(entry: os.DirEntry[str]) -> bool:
    sign = _REBUILDABLE_WITH.get(entry.name)
    return entry.name in _REBUILDABLE or bool(sign and os.path.exists(Path(entry.path, sign)))  # noqa: PTH110


def shed_builds(snapshot: Snapshot, folder: Path) -> bool:
    """Have later snapshots leave out the build output that git ignores. Returns whether there was any."""
    built = [name for name in snapshot.folders if os.path.basename(name) in BUILT and _is_ignored(Path(name), folder)]  # noqa: PTH119
    for name in built:
        del snapshot.folders[name]
    snapshot.rebuildable += built
    return bool(built)


def _is_ignored(path: Path, folder: Path) -> bool:
    for above in (each for each in path.parents if each.is_relative_to(folder)):
        spellings = {path.name, f"**/{path.name}", (inner := path.relative_to(above).as_posix()), f"/{inner}"}
        with suppress(OSError):
            lines = safe_open.read(above / ".gitignore").decode(errors="replace").splitlines()
            if not spellings.isdisjoint(line.strip().removesuffix("/") for line in lines):
                return True
    return False


def guarded_stamps(layout: Layout, project: Project, earlier: Snapshot, frozen: Collection[str]) -> dict[str, str]:
    files = Walk(Snapshot(), layout, project, frozen, earlier).files()
    return {path: stamp(status) for path, status, guarded in files if guarded}


def changed_since(folder: str, time_ns: int) -> bool:
    """Whether this file or folder has changed, or anything in the folder."""
    with suppress(OSError):
        if os.lstat(folder).st_ctime_ns >= time_ns:
            return True
    for place, _, names in os.walk(folder):
        for path in (place, *(f"{place}{os.sep}{name}" for name in names)):
            with suppress(OSError):
                if os.lstat(path).st_ctime_ns >= time_ns:
                    return True
    return False

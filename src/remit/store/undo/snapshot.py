"""Snapshots of the working zone, by which a command's changes are found, labelled and undone."""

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
BUILD_FOLDERS = frozenset(
    {"build", "_build", "dist", "out", "target", "obj", ".next", ".nuxt", ".turbo", ".gradle", ".cache"}
)
SnapshotEntry = tuple[str, str, int]  # stamp, version and mode


@dataclass
class Snapshot:
    """The files and folders of the working zone at one moment."""

    files: dict[str, SnapshotEntry] = field(default_factory=dict)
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


def size_in(file_stamp: str) -> int:
    """Return the size that a stamp holds."""
    return int(identity_in(file_stamp)[1])


def state_of(path: Path) -> str | None:
    """Return the file's version. For a link, that is the version of the link itself."""
    return digest(LINK + os.fsencode(path.readlink())) if path.is_symlink() else version(path)


def restore(path: Path, content: bytes, mode: int | None) -> None:
    """Write a version from the history back to the path, as a file or as a link."""
    if mode and stat.S_ISLNK(mode):
        safe_open.link(path, os.fsdecode(content.removeprefix(LINK)))
    else:
        permissions = None if mode is None else stat.S_IMODE(mode) & 0o777
        safe_open.write(path, content, mode=permissions)


class SnapshotWalk:
    """Lists the files of the working zone, and notes its folders and guarded entries in a snapshot."""

    def __init__(
        self, snapshot: Snapshot, layout: Layout, project: Project, frozen: Collection[str] | None, earlier: Snapshot
    ) -> None:
        self._snapshot = snapshot
        self._frozen = frozen
        self._earlier = earlier
        self._state = str(layout.state)
        self._was_rebuildable = set(earlier.rebuildable)
        self._git_programs = set(map(str, project.git_programs))
        control = {name.casefold() for name in CONTROL}
        self._guarded_names = {str(project.folder): control, str(project.root): control}
        self._guarded_names[str(layout.root)] = control | {name.casefold() for name in STEERING}
        bases = {*project.roots, layout.root, repositories.main_git_folder(project.root) or project.root}
        self._tops = [str(top) for top in bases if bases.isdisjoint(top.parents)]

    def files(self) -> Iterator[tuple[str, os.stat_result, bool]]:
        """Yield each file and link, its status, and whether it is guarded."""
        pending = [(top, False) for top in self._tops]
        while pending:
            parent, inside_guarded = pending.pop()
            try:
                self._snapshot.folders[parent] = ensure_access(Path(parent), 0o500)
            except OSError:
                continue
            in_git = f"{os.sep}.git{os.sep}" in f"{parent}{os.sep}"
            for entry in _list_folder(parent):
                guarded = inside_guarded or self._is_guarded(entry, parent, in_git)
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

    def _is_guarded(self, entry: os.DirEntry[str], parent: str, in_git: bool) -> bool:
        name = entry.name.casefold()
        if name in GIT_CONTROL and repositories.is_git_folder(Path(parent)):
            return True
        if in_git:  # a link could put a folder of the command's own in the place of one that git trusts
            return entry.is_symlink()
        if name in STEERING_ANYWHERE or name == STATE or entry.path in self._git_programs:
            return True
        if name == ".git":
            return not entry.is_dir(follow_symlinks=False)
        return name in self._guarded_names.get(parent, ())

    def _is_skipped(self, entry: os.DirEntry[str]) -> bool:
        if entry.path == self._state:
            return True
        if entry.is_symlink():
            return False
        return self._frozen is None or entry.path in self._frozen

    def _is_left_out(self, entry: os.DirEntry[str], guarded: bool) -> bool:
        if entry.path in self._earlier.folders or entry.path in self._guarded_names:
            return False
        return not guarded and (entry.path in self._was_rebuildable or _is_rebuildable(entry))


def ensure_access(folder: Path, needed: int) -> int:
    """Give the owner these permissions on a folder, and return the mode that it had.

    A command may have closed the folder to hide or to keep what it put there.
    """
    mode = folder.lstat().st_mode
    if stat.S_ISDIR(mode) and mode & needed != needed:
        with suppress(PermissionError):  # it is another user's, so no command closed it
            folder.chmod(stat.S_IMODE(mode) | needed)
    return mode


def _list_folder(parent: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(parent))
    except OSError:
        return []


def _is_rebuildable(entry: os.DirEntry[str]) -> bool:
    marker = _REBUILDABLE_WITH.get(entry.name)
    return entry.name in _REBUILDABLE or bool(marker and os.path.exists(Path(entry.path, marker)))  # noqa: PTH110


def exclude_build_output(snapshot: Snapshot, folder: Path) -> bool:
    """Have later snapshots leave out the build output that git ignores. Return whether there was any."""
    built = [name for name in snapshot.folders if Path(name).name in BUILD_FOLDERS and _is_ignored(Path(name), folder)]
    for name in built:
        del snapshot.folders[name]
    snapshot.rebuildable += built
    return bool(built)


def _is_ignored(path: Path, folder: Path) -> bool:
    """Whether a `.gitignore` between the folder and the path names the path outright."""
    for parent in path.parents:
        if not parent.is_relative_to(folder):
            continue
        relative = path.relative_to(parent).as_posix()
        spellings = {path.name, f"**/{path.name}", relative, f"/{relative}"}
        with suppress(OSError):
            lines = safe_open.read(parent / ".gitignore").decode(errors="replace").splitlines()
            if not spellings.isdisjoint(line.strip().removesuffix("/") for line in lines):
                return True
    return False


def guarded_stamps(layout: Layout, project: Project, earlier: Snapshot, frozen: Collection[str]) -> dict[str, str]:
    """Return the stamp of each steering or control file that the sandbox does not keep frozen."""
    files = SnapshotWalk(Snapshot(), layout, project, frozen, earlier).files()
    return {path: stamp(status) for path, status, guarded in files if guarded}


def changed_since(folder: str, time_ns: int) -> bool:
    """Whether this file or folder has changed, or anything in the folder."""
    with suppress(OSError):
        if os.lstat(folder).st_ctime_ns >= time_ns:
            return True
    for parent, _, names in os.walk(folder):
        for path in (parent, *(f"{parent}{os.sep}{name}" for name in names)):
            with suppress(OSError):
                if os.lstat(path).st_ctime_ns >= time_ns:
                    return True
    return False

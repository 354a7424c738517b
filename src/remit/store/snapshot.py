"""Note what the working zone holds, so that what a command did to it can be told, labelled and undone."""

import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from remit.core.record import digest
from remit.store import exact, repositories
from remit.store.files import HASHED_BYTES, stamp, version
from remit.store.history import History
from remit.store.layout import CONTROL, STATE, STEERING, STEERING_ANYWHERE, Layout

LINK = b"\0link to "  # how the history holds a link
_REBUILDABLE = frozenset(
    {"node_modules", ".venv", "__pycache__", ".tox", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
)
_REBUILDABLE_WITH = {"venv": "bin/activate", "env": "bin/activate", "target": "CACHEDIR.TAG"}
_BUILT = frozenset({"build", "_build", "dist", "out", "target", "obj", ".next", ".nuxt", ".turbo", ".gradle", ".cache"})
_GIT_CONTROL = frozenset({"config", "config.worktree", "commondir", "hooks"})
Entry = tuple[str, str, int]  # stamp, version and mode


@dataclass
class Snapshot:
    files: dict[str, Entry] = field(default_factory=dict)
    folders: dict[str, int] = field(default_factory=dict)  # with their modes
    guarded: list[str] = field(default_factory=list)  # the topmost steering and control entries
    rebuildable: list[str] = field(default_factory=list)  # folders that are not looked into
    unkept: list[str] = field(default_factory=list)  # files too large to keep, and git's packs
    sockets: list[str] = field(default_factory=list)
    complete: bool = True  # every other file is in the history


def state_of(path: Path) -> str | None:
    """Like `version`, but of a link itself."""
    return digest(LINK + os.fsencode(path.readlink())) if path.is_symlink() else version(path)


def restore(path: Path, content: bytes, mode: int | None) -> None:
    if mode and stat.S_ISLNK(mode):
        exact.link(path, os.fsdecode(content.removeprefix(LINK)))
    else:
        exact.write(path, content, mode=mode and stat.S_IMODE(mode) & 0o777)


def _is_guarded(entry: os.DirEntry[str], place: str, layout: Layout, folder: Path) -> bool:
    name = entry.name.casefold()
    if name in STEERING_ANYWHERE or name == STATE or (name == ".git" and not entry.is_dir(follow_symlinks=False)):
        return True
    if place in (str(layout.root), str(folder)):
        return name in {each.casefold() for each in (*CONTROL, *(STEERING if place == str(layout.root) else ()))}
    inner = place.casefold().replace(os.sep, "/").rpartition("/.git")[2] if name in _GIT_CONTROL else place
    return (
        name in _GIT_CONTROL and (not inner or inner.startswith(("/modules/", "/worktrees/"))) and "/refs" not in inner
    )


def _walk(
    snapshot: Snapshot, layout: Layout, folder: Path, frozen: Collection[str] | None, earlier: Snapshot
) -> Iterator[tuple[str, os.stat_result, bool]]:
    """Each file and link, and whether it is guarded."""
    bases = {folder, layout.root, repositories.shared_by(folder) or folder}
    tops = {top for top in bases if bases.isdisjoint(top.parents)}
    pending, shed = [(str(top), False) for top in tops], set(earlier.rebuildable)
    while pending:
        place, inside = pending.pop()
        try:
            snapshot.folders[place] = open_up(Path(place), 0o500)
        except OSError:
            continue
        for entry in _entries(place):
            guarded, path = inside or _is_guarded(entry, place, layout, folder), entry.path
            if guarded and not inside:
                snapshot.guarded.append(path)
                if path == str(layout.state) or (not entry.is_symlink() and (frozen is None or path in frozen)):
                    continue
            if not entry.is_dir(follow_symlinks=False):
                with suppress(OSError):
                    yield path, entry.stat(follow_symlinks=False), guarded
            elif path.endswith(f"{os.sep}objects{os.sep}pack") and f"{os.sep}.git{os.sep}" in path:
                snapshot.unkept += [path] if _entries(path) else []
            elif (
                not guarded
                and path not in earlier.folders
                and (path in shed or _is_rebuildable(entry))
                and Path(path) not in (folder, layout.root)
            ):
                snapshot.rebuildable.append(path)
            else:
                pending.append((path, guarded))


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


def is_cache(path: Path) -> bool:
    return path.name in _REBUILDABLE and "cache" in path.name


def shed_builds(snapshot: Snapshot, folder: Path) -> bool:
    """Have later snapshots leave out the build output that git ignores. Returns whether there was any."""
    built = [name for name in snapshot.folders if os.path.basename(name) in _BUILT and _is_ignored(Path(name), folder)]  # noqa: PTH119
    for name in built:
        del snapshot.folders[name]
    snapshot.rebuildable += built
    return bool(built)


def _is_ignored(path: Path, folder: Path) -> bool:
    for above in (each for each in path.parents if each.is_relative_to(folder)):
        spellings = {path.name, f"**/{path.name}", (inner := path.relative_to(above).as_posix()), f"/{inner}"}
        with suppress(OSError):
            lines = exact.read(above / ".gitignore").decode(errors="replace").splitlines()
            if not spellings.isdisjoint(line.strip().removesuffix("/") for line in lines):
                return True
    return False


def take(
    layout: Layout,
    folder: Path,
    history: History,
    earlier: Snapshot,
    frozen: Collection[str] | None,
    limits: tuple[int, int],
) -> Snapshot:
    """Only files that changed since `earlier` are read. `limits` are the most files and bytes to keep.

    Guarded entries that a sandbox keeps `frozen` are not looked into; None means all of them.
    """
    snapshot = Snapshot()
    found = list(_walk(snapshot, layout, folder, frozen, earlier))
    sizes = [status.st_size for _, status, guarded in found if status.st_size <= HASHED_BYTES and not guarded]
    snapshot.complete = len(sizes) <= limits[0] and sum(sizes) <= limits[1]
    known = earlier.files if earlier.complete or not snapshot.complete else {}
    for path, status, guarded in found:
        mark, link = stamp(status), stat.S_ISLNK(status.st_mode)
        if not (link or stat.S_ISREG(status.st_mode)):
            snapshot.sockets.append(path)
            continue
        snapshot.unkept += [path] if status.st_size > HASHED_BYTES else []
        if (old := known.get(path)) and old[0] == mark:
            snapshot.files[path] = old
            continue
        try:
            if link or (status.st_size <= HASHED_BYTES and (snapshot.complete or guarded)):
                content = LINK + os.fsencode(Path(path).readlink()) if link else exact.read(Path(path))
            else:
                content = None
        except OSError:
            content = None
            snapshot.unkept.append(path)
        if content is not None:
            kept = history.keep(content, durable=False)
        else:
            kept = (version(Path(path)) if earlier.files else None) or digest(mark)
        snapshot.files[path] = mark, kept, status.st_mode
    return snapshot


def changed_since(folder: str, time_ns: int) -> bool:
    """Whether anything in the folder has."""
    for place, _, names in os.walk(folder):
        for path in (place, *(f"{place}{os.sep}{name}" for name in names)):
            with suppress(OSError):
                if os.lstat(path).st_ctime_ns >= time_ns:
                    return True
    return False

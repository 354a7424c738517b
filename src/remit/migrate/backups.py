"""A whole workspace in one archive, as it was at one moment."""

import gzip
import json
import os
import re
import shutil
import stat
import tarfile
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath

from remit.api.relocation import record_move
from remit.api.workspace import Workspace
from remit.core.errors import RemitError, UsageError
from remit.migrate import stores
from remit.store import audit, backends, watch_markers
from remit.store.backends import FILE, Sqlite
from remit.store.files import size_text, stamp
from remit.store.journal import Journal
from remit.store.layout import AWAY, STATE, Layout, real
from remit.store.leases import PASSING
from remit.store.locks import ProcessLock

FORMAT = 1
MANIFEST, TOP = "remit-backup.json", "workspace"
PATIENCE = 60.0  # seconds, for a run's command to end
# What can be built again, and what only speaks of running processes.
_PASSING = re.compile(
    r"(index|register|journal(\.former)?)\.db.*|.*\.(lock|npy|npz)|service\.json"
    r"|running|scratch|snapshots|stages|watching|receipts|trials|cluster"
)
_LOCKS = ("landing.lock", "memory.lock", "patches.lock")  # in the order in which others take them


@dataclass(frozen=True)
class Backup:
    path: Path
    files: int
    events: int
    origin: str  # the workspace that it was made of
    made: str


def _walk(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    def unreadable(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    for place, folders, names in os.walk(root, onerror=unreadable):
        if place == str(root / STATE):
            folders[:], names[:] = (
                [name for name in each if not _PASSING.fullmatch(name)] for each in (folders, names)
            )
        for path in (Path(place, name) for name in (*folders, *names) if not re.fullmatch(r"\.remit-\w+\.tmp", name)):
            try:
                yield path.relative_to(root).as_posix(), path.lstat()
            except FileNotFoundError:
                continue


def _mirror(root: Path, copy: Path, known: dict[str, str]) -> None:
    """Bring the copy up to date. `known` has the stamp of each entry that is in it."""
    found = {
        name: status
        for name, status in _walk(root)
        if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
    }
    marks = {name: "folder" if stat.S_ISDIR(status.st_mode) else stamp(status) for name, status in found.items()}
    for name in sorted((name for name in known if known[name] != marks.get(name)), reverse=True):
        shutil.rmtree(copy / name) if known.pop(name) == "folder" else (copy / name).unlink()
    for name in (name for name in found if name not in known):
        try:
            if marks[name] == "folder":
                (copy / name).mkdir(mode=stat.S_IMODE(found[name].st_mode) | 0o700)
            else:
                shutil.copy2(root / name, copy / name, follow_symlinks=False)
            known[name] = marks[name]
        except FileNotFoundError:  # deleted since it was listed
            continue


@contextmanager
def _still(workspace: Workspace) -> Iterator[None]:
    """No effect begins without an entry in the journal, so while that is held only a running command changes files."""
    state, deadline = workspace._runtime.layout.state, time.monotonic() + PATIENCE
    while True:
        workspace._runtime.recover()
        with ExitStack() as stack:
            for name in _LOCKS:
                stack.enter_context(ProcessLock(state / name).held())
            stack.enter_context(workspace._runtime.journal.locked())
            if not (busy := watch_markers.busy_runs(workspace._runtime.layout)):
                yield
                return
        if time.monotonic() > deadline:
            raise RemitError(f"A command of run {busy[0]} is still changing files. Try again when it has ended.")
        time.sleep(0.2)


def back_up(workspace: Workspace, target: Path) -> Backup:
    """Runs are held up only while what has changed since a first pass is copied again."""
    (runtime := workspace._runtime).owner_only()
    root, target, known = workspace.path, real(target), dict[str, str]()
    if target.is_relative_to(root):
        raise UsageError("A backup holds the workspace's keys, and a run could read it there. Put it outside.")
    if target.exists() or not target.parent.is_dir():
        raise UsageError(f"{target} is there already." if target.exists() else f"There is no folder {target.parent}.")
    with tempfile.TemporaryDirectory(prefix=".remit-backup-", dir=target.parent) as scratch:
        (copy := Path(scratch, TOP)).mkdir()
        _mirror(root, copy, known)
        with closing(backends.opened(runtime.layout.state)) as journal, ExitStack() as moment:
            with _still(workspace):
                moment.enter_context(journal.snapshot())
                [(events,)] = journal.rows("SELECT coalesce(max(id), 0) FROM events")
                _mirror(root, copy, known)
            with closing(Sqlite(copy / STATE / FILE)) as saved, saved.transaction():
                stores.copy(journal, saved)
        files = sum(mark != "folder" for mark in known.values())
        about = {"files": files, "events": events, "origin": str(root), "made": runtime.clock().isoformat()}
        Path(scratch, MANIFEST).write_text(json.dumps({"format": FORMAT} | about))
        with (draft := Path(scratch, "archive")).open("wb") as file:
            draft.chmod(0o600)
            with tarfile.open(fileobj=file, mode="w:gz", compresslevel=3) as archive:
                archive.add(Path(scratch, MANIFEST), MANIFEST)
                archive.add(copy, TOP)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    return Backup(target, files, events, str(root), about["made"])


def _place(member: tarfile.TarInfo, into: Path) -> Path:
    parts = PurePosixPath(member.name).parts
    odd = os.name == "nt" and any(PureWindowsPath(each).parts != (each,) or ":" in each for each in parts)
    if parts[:1] != (TOP,) or ".." in parts or odd or not (member.isfile() or member.isdir() or member.issym()):
        raise UsageError(f'it holds "{member.name[:200]}", which is no plain file inside the workspace')
    return into.joinpath(*parts)


def _unpack(source: Path, into: Path) -> Backup:
    """Links are made last, so that nothing is written through one."""
    links, room = list[tuple[Path, str]](), shutil.disk_usage(into).free
    with gzip.open(source) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        first = archive.next()
        if not (first and first.name == MANIFEST and first.size < 10_000 and (manifest := archive.extractfile(first))):
            raise UsageError("it is not a backup of Remit's")
        if (about := json.load(manifest)).pop("format") > FORMAT:
            raise UsageError("a newer Remit made it. Upgrade Remit")
        while member := archive.next():
            if (room := room - member.size) < 0:
                raise UsageError(f"it needs more than the {size_text(shutil.disk_usage(into).free)} that are free")
            (path := _place(member, into)).parent.mkdir(parents=True, exist_ok=True)
            if member.issym():
                links.append((path, member.linkname))
            elif content := member.isfile() and archive.extractfile(member):
                with path.open("xb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(member.mode & 0o777)
                os.utime(path, (member.mtime, member.mtime))
            else:
                path.mkdir(exist_ok=True)
                path.chmod(member.mode & 0o777 | 0o700)
        while stream.read(1 << 20):  # its checksum is at the very end
            pass
    for path, leads_to in links:
        if real(path.parent) != path.parent or path.is_relative_to(into / TOP / STATE):
            raise UsageError(f'it holds the link "{path.relative_to(into)}" in a place where none belongs')
        path.symlink_to(leads_to)
    return Backup(source, **about)


def _settle_in(layout: Layout, old: str, new: str) -> None:
    """In its temporary place, where nothing else has it open."""
    if not (layout.state / FILE).is_file():
        raise UsageError("it has no journal")
    if (layout.state / AWAY).exists():  # the cluster's database is not this copy's
        stores.leave_cluster(layout)
    with closing(Journal(layout.state)) as journal:
        if problem := audit.verify(journal).problem:
            raise UsageError(f"its journal is not intact: {problem}")
        for prefix in PASSING:
            journal.change("DELETE FROM marks WHERE name LIKE ?", f"{prefix}%")
        record_move(layout, journal, old, new)


def restore(source: Path, layout: Layout) -> Backup:
    """Into a folder that is empty or not there. It appears whole or not at all."""
    if (root := layout.root).exists() and any(root.iterdir()):
        raise UsageError(f"{root} is not empty. Move it away, or name another place with --workspace.")
    if not source.is_file():
        raise UsageError(f"There is no file {source}.")
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".remit-restore-", dir=root.parent) as scratch:
        try:
            backup = _unpack(source, real(Path(scratch)))
            _settle_in(Layout(Path(scratch, TOP)), backup.origin, str(root))
        except (RemitError, tarfile.TarError, zlib.error, EOFError, OSError, ValueError, KeyError, TypeError) as error:
            why = str(error).rstrip(".") if isinstance(error, RemitError) else f"it is damaged, or no backup ({error})"
            raise UsageError(f"{source} cannot be restored: {why}. Nothing was written.") from error
        if root.exists():
            root.rmdir()
        Path(scratch, TOP).rename(root)
    return backup

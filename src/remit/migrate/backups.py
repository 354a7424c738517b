"""A whole workspace in one archive, as it was at one moment."""

import errno
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import apsw

from remit.api.relocation import record_move
from remit.api.repair import repair
from remit.api.workspace import Workspace
from remit.core.errors import RemitError, UsageError
from remit.migrate import archive, stores
from remit.migrate.archive import TOP, Unpacked
from remit.store import audit, backends, damage, temporary, watch_markers
from remit.store.backends import FILE, Sqlite
from remit.store.damage import DamagedError
from remit.store.database import discard
from remit.store.files import describe, stamp, sync_folder
from remit.store.journal import Journal
from remit.store.layout import AWAY, STATE, Layout, real
from remit.store.leases import PASSING
from remit.store.locks import ProcessLock

PATIENCE = 60.0  # seconds, for a run's command to end
MOST_NAMED = 50
# What can be built again, and what only speaks of running processes.
_PASSING = re.compile(
    r"(index|register|journal(\.former|\.damaged-\d+)?)\.db.*|.*\.(lock|npy|npz)|service\.json|journal-damaged"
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
    problems: tuple[str, ...] = ()  # what is not in it whole, or could not be restored
    notes: tuple[str, ...] = ()  # what was repaired with no loss


def _walk(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    def unreadable(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    for place, folders, names in os.walk(root, onerror=unreadable):
        if place == str(root / STATE):
            folders[:], names[:] = (
                [name for name in each if not _PASSING.fullmatch(name)] for each in (folders, names)
            )
        folders[:] = [name for name in folders if not temporary.NAME.fullmatch(name)]
        for path in (Path(place, name) for name in (*folders, *names) if not temporary.NAME.fullmatch(name)):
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
    """Runs are held up only while what has changed since a first pass is copied again.

    With a damaged journal the files are saved all the same, and the result names the problem.
    """
    (runtime := workspace._runtime).owner_only()
    root, target, known = workspace.path, real(target), dict[str, str]()
    if target.is_relative_to(root):
        raise UsageError("A backup holds the workspace's keys, and a run could read it there. Put it outside.")
    if target.exists() or not target.parent.is_dir():
        raise UsageError(f"{target} is there already." if target.exists() else f"There is no folder {target.parent}.")
    with temporary.folder(target.parent) as scratch:
        (copy := scratch / TOP).mkdir(0o700)
        _mirror(root, copy, known)
        problems: tuple[str, ...] = ()
        try:
            events = _copy_at_one_moment(workspace, copy, known)
        except DamagedError as error:
            live = audit.verify(runtime.layout.state)
            if not live.problem:
                raise RemitError(f"The copy of the journal is not intact: {error.problem}. Check the disk.") from error
            _copy_damaged(runtime.layout, copy, known)
            events, problems = 0, (str(DamagedError(runtime.layout.state, live.problem)),)
        files, made = sum(mark != "folder" for mark in known.values()), runtime.clock().isoformat()
        archive.pack(copy, {"files": files, "events": events, "origin": str(root), "made": made}, scratch / "archive")
        (scratch / "archive").replace(target)
        sync_folder(target.parent)
    return Backup(target, files, events, str(root), made, problems)


def _copy_at_one_moment(workspace: Workspace, copy: Path, known: dict[str, str]) -> int:
    """Copy the journal and the files that go with it, and verify the copy. Returns how many events it has."""
    state = workspace._runtime.layout.state
    workspace._runtime.journal.check()
    with closing(backends.opened(state)) as journal, ExitStack() as moment:
        with _still(workspace):
            moment.enter_context(journal.snapshot())
            _mirror(workspace.path, copy, known)
        with closing(Sqlite(copy / STATE / FILE)) as saved:
            try:
                with saved.transaction():
                    stores.copy(journal, saved)
            except apsw.Error as error:  # a row that no sound journal could hold
                raise DamagedError(state, str(error)) from error
            found = audit.examine(copy / STATE, saved)
    if found.problem:
        raise DamagedError(state, found.problem)
    return found.events


def _copy_damaged(layout: Layout, copy: Path, known: dict[str, str]) -> None:
    """Save the journal as it is, for a restore to repair. Nothing runs meanwhile, since it is damaged."""
    _mirror(layout.root, copy, known)
    discard(copy / STATE / FILE)
    damage.clear(copy / STATE)
    if (layout.state / AWAY).exists():
        source, saved = backends.opened(layout.state), Sqlite(copy / STATE / FILE)
        with closing(source), closing(saved), source.snapshot(), saved.transaction():
            stores.copy(source, saved)
        return
    with ProcessLock(layout.state / "journal.lock").held():
        for name in (name for name in (FILE, f"{FILE}-wal") if (layout.state / name).exists()):
            shutil.copyfile(layout.state / name, copy / STATE / name)


def _named(names: list[str]) -> str:
    more = f", and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more


def _set_damaged_files_aside(root: Path, unpacked: Unpacked) -> Iterator[str]:
    """Yield what to tell the owner. The journal's files stay, for the repair."""
    damaged = [name for name in unpacked.damaged if not name.startswith((f"{STATE}/{FILE}", f"{STATE}/spare/"))]
    for name in damaged:
        (root / name).rename(root / f"{name}.damaged")
    if damaged:
        yield f"Damaged in the archive, and restored with .damaged added to the name: {_named(damaged)}."
    if unpacked.missing:
        yield f"Not restored, since the archive is damaged: {_named(unpacked.missing)}."
    if unpacked.doubt:
        yield unpacked.doubt


def _settle_in(layout: Layout, old: str, new: str) -> audit.Audit:
    """Make the journal usable, in its temporary place, where nothing else has it open."""
    layout.create()
    (layout.state / "history").mkdir(exist_ok=True)  # so that a journal which is gone is not taken for a new one
    if (layout.state / AWAY).exists():  # the cluster's database is not this copy's
        stores.leave_cluster(layout)
    found = repair(layout, Path(old))
    if found.problem:
        raise DamagedError(layout.state, found.problem)
    with closing(Journal(layout.state)) as journal:
        for prefix in PASSING:
            journal.change("DELETE FROM marks WHERE name LIKE ?", f"{prefix}%")
        record_move(layout, journal, old, new)
    return found


def _restore_journal(layout: Layout, old: str, new: str) -> tuple[list[str], list[str]]:
    """Return the problems and the notes. No fault of the journal's keeps the files from being given back."""
    try:
        found = _settle_in(layout, old, new)
    except (RemitError, OSError, apsw.Error) as error:
        why = error.problem if isinstance(error, DamagedError) else describe(error).rstrip(".")
        damage.note(layout.state, "it could not be restored")
        return [f"The journal could not be restored: {why}. Run `remit verify --reseal` there."], []
    said = ["The journal in it was damaged, and is repaired.", *found.repairs] if found.repairs else []
    return (said, []) if found.lost else ([], said)


def restore(source: Path, layout: Layout) -> Backup:
    """Into a folder that is empty or not there. It appears in one step, with all that could be read."""
    if (root := layout.root).exists() and any(root.iterdir()):
        raise UsageError(f"{root} is not empty. Move it away, or name another place with --workspace.")
    if not source.is_file():
        raise UsageError(f"There is no file {source}.")
    root.parent.mkdir(parents=True, exist_ok=True)
    temporary.sweep()
    with temporary.folder(root.parent) as scratch:
        try:
            unpacked = archive.unpack(source, scratch)
            backup = Backup(source, **unpacked.about)
        except (UsageError, OSError, ValueError, KeyError, TypeError) as error:
            why = str(error) if isinstance(error, UsageError) else f"it is damaged, or no backup ({describe(error)})"
            why = describe(error) if isinstance(error, OSError) and error.errno == errno.ENOSPC else why
            raise UsageError(f"{source} cannot be restored: {why.rstrip('.')}. Nothing was written.") from error
        of_files = list(_set_damaged_files_aside(scratch / TOP, unpacked))
        of_journal, notes = _restore_journal(Layout(scratch / TOP), backup.origin, str(root))
        if root.exists():
            root.rmdir()
        (scratch / TOP).rename(root)
    return replace(backup, problems=(*of_files, *of_journal), notes=tuple(notes))

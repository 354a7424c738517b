"""Back up a whole workspace into one archive, as it was at one moment."""

import json
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import apsw

from remit.api.workspace import Workspace
from remit.core.artifact import Zone
from remit.core.errors import RemitError, UsageError
from remit.core.trust import Trust
from remit.migrate.backup import archive, masked_copy
from remit.migrate.backup.archive import TOP
from remit.store.fs import temporary
from remit.store.fs.files import stamp, sync_folder
from remit.store.fs.layout import ON_POSTGRES_MARKER, STATE, Layout, key_folder, real
from remit.store.fs.locks import ProcessLock
from remit.store.journal import backends, damage, transfer, verify
from remit.store.journal.backends import FILE, Sqlite
from remit.store.journal.damage import DamagedError
from remit.store.journal.sqlite import discard
from remit.store.secrets.vault import Vault, owners_key_file
from remit.store.undo import watch_markers

PATIENCE = 60.0  # seconds, for a run's command to end
# State that can be rebuilt, or that only describes running processes.
_NOT_BACKED_UP = re.compile(
    r"(index|register|journal(\.former|\.damaged-\d+)?)\.db.*|.*\.(lock|npy|npz)|service\.json|journal-damaged"
    r"|old-secrets|running|sealed|scratch|snapshots|stages|watching|receipts|trials|cluster"
)
_LOCKS = ("landing.lock", "memory.lock", "patches.lock")  # in the order in which others take them


@dataclass(frozen=True)
class Backup:
    """The result of making or restoring a backup."""

    path: Path
    files: int
    events: int
    origin: str  # the workspace that it was made of
    made: str
    problems: tuple[str, ...] = ()  # what is not in it whole, or could not be restored
    notes: tuple[str, ...] = ()  # what was repaired with no loss
    masked: tuple[str, ...] = ()  # the files that are masked or left out; of a restore, those that stayed so
    key: Path | None = None  # the key file that opens their originals


def _walk(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the relative name and the status of every entry that belongs in a backup."""

    def raise_unless_deleted(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    for parent, folders, names in os.walk(root, onerror=raise_unless_deleted):
        if parent == str(root / STATE):
            folders[:] = [name for name in folders if not _NOT_BACKED_UP.fullmatch(name)]
            names[:] = [name for name in names if not _NOT_BACKED_UP.fullmatch(name)]
        folders[:] = [name for name in folders if not temporary.NAME.fullmatch(name)]
        for path in (Path(parent, name) for name in (*folders, *names) if not temporary.NAME.fullmatch(name)):
            try:
                yield path.relative_to(root).as_posix(), path.lstat()
            except FileNotFoundError:
                continue


def _mirror(root: Path, copy: Path, stamps: dict[str, str]) -> None:
    """Bring the copy up to date. `stamps` has the stamp of each entry that is in it."""
    entries = {
        name: status
        for name, status in _walk(root)
        if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
    }
    current = {name: "folder" if stat.S_ISDIR(status.st_mode) else stamp(status) for name, status in entries.items()}
    outdated = [name for name in stamps if stamps[name] != current.get(name)]
    for name in sorted(outdated, reverse=True):
        if stamps.pop(name) == "folder":
            shutil.rmtree(copy / name)
        else:
            (copy / name).unlink()
    for name in entries:
        if name in stamps:
            continue
        try:
            if current[name] == "folder":
                (copy / name).mkdir(mode=stat.S_IMODE(entries[name].st_mode) | 0o700)
            else:
                shutil.copy2(root / name, copy / name, follow_symlinks=False)
            stamps[name] = current[name]
        except FileNotFoundError:  # deleted since it was listed
            continue


@contextmanager
def _hold_still(workspace: Workspace) -> Iterator[None]:
    """Keep runs from changing the workspace for the length of the block.

    No effect begins without an entry in the journal. So once the journal is locked, only commands that are already
    running can change files, and this waits for them.
    """
    state = workspace._runtime.layout.state
    deadline = time.monotonic() + PATIENCE
    while True:
        workspace._runtime.recover()
        with ExitStack() as stack:
            for name in _LOCKS:
                stack.enter_context(ProcessLock(state / name).held())
            stack.enter_context(workspace._runtime.journal.locked())
            busy = watch_markers.busy_runs(workspace._runtime.layout)
            if not busy:
                yield
                return
        if time.monotonic() > deadline:
            raise RemitError(f"A command of run {busy[0]} is still changing files. Try again when it has ended.")
        time.sleep(0.2)


def back_up(workspace: Workspace, target: Path) -> Backup:
    """Write a backup of the workspace to `target`.

    A first pass copies everything, and runs are held up only while a second pass copies what has changed. If the
    journal is damaged, the files are still saved, and the result names the problem.
    """
    runtime = workspace._runtime
    runtime.owner_only()
    root = workspace.path
    target = real(target)
    if target.is_relative_to(root):
        raise UsageError("A backup holds the journal and the settings, and a run could read it there. Put it outside.")
    if target.exists():
        raise UsageError(f"{target} is there already.")
    if not target.parent.is_dir():
        raise UsageError(f"There is no folder {target.parent}.")
    vault = Vault(runtime.layout.state, owners_key_file())
    # The target may be a synced folder or a stick, so nothing is written there before it is masked.
    with temporary.folder(runtime.layout.local) as private, temporary.folder(target.parent) as scratch:
        copy = private / TOP
        copy.mkdir(0o700)
        stamps: dict[str, str] = {}
        _mirror(root, copy, stamps)
        problems: tuple[str, ...] = ()
        try:
            events = _copy_at_one_moment(workspace, copy, stamps)
        except DamagedError as error:
            live = verify.verify(runtime.layout.state)
            if not live.problem:
                raise RemitError(f"The copy of the journal is not intact: {error.problem}. Check the disk.") from error
            _copy_damaged(runtime.layout, copy, stamps)
            events = 0
            problems = (str(DamagedError(runtime.layout.state, live.problem)),)
        files = sum(mark != "folder" for mark in stamps.values())
        made = runtime.clock().isoformat()
        masked = _mask(workspace, copy, vault, is_damaged=bool(problems))
        archive.pack(copy, {"files": files, "events": events, "origin": str(root), "made": made}, scratch / "archive")
        (scratch / "archive").replace(target)
        sync_folder(target.parent)
    return Backup(target, files, events, str(root), made, problems, masked=tuple(masked), key=vault.key_file)


def _mask(workspace: Workspace, copy: Path, vault: Vault, *, is_damaged: bool) -> list[str]:
    """Mask the copy's secrets, save the labels that masking would lose, and return the masked files' names."""
    runtime = workspace._runtime
    if real(vault.key_file).is_relative_to(workspace.path):
        (copy / real(vault.key_file).relative_to(workspace.path)).unlink(missing_ok=True)
    if real(key_folder()).is_relative_to(workspace.path):
        shutil.rmtree(copy / real(key_folder()).relative_to(workspace.path), ignore_errors=True)
    masked = masked_copy.mask_copy(copy, runtime.secrets(), runtime.history, vault, is_damaged=is_damaged)
    labels = {}
    for name in masked:
        if name.startswith(f"{STATE}/"):
            continue
        path = workspace.path / name
        if is_damaged:
            if runtime.layout.zone(path, workspace.path) is Zone.WORKING:
                labels[name] = Trust.UNTRUSTED
            continue
        runtime.labels.catch_up()
        label = runtime.labels.of(path)
        if label.by_run:
            labels[name] = label.trust
    (copy / archive.LABELS).write_text(json.dumps(labels))
    return masked


def _copy_at_one_moment(workspace: Workspace, copy: Path, stamps: dict[str, str]) -> int:
    """Copy the journal and the files that go with it, and verify the copy. Returns how many events it has."""
    state = workspace._runtime.layout.state
    workspace._runtime.journal.check()
    with closing(backends.open_backend(state)) as journal, ExitStack() as moment:
        with _hold_still(workspace):
            moment.enter_context(journal.snapshot())
            _mirror(workspace.path, copy, stamps)
        with closing(Sqlite(copy / STATE / FILE)) as saved:
            try:
                with saved.transaction():
                    transfer.copy(journal, saved)
            except apsw.Error as error:  # a row that no sound journal could hold
                raise DamagedError(state, str(error)) from error
            audit = verify.examine(copy / STATE, saved)
    if audit.problem:
        raise DamagedError(state, audit.problem)
    return audit.events


def _copy_damaged(layout: Layout, copy: Path, stamps: dict[str, str]) -> None:
    """Save the journal as it is, for a restore to repair. Nothing runs meanwhile, since it is damaged."""
    _mirror(layout.root, copy, stamps)
    discard(copy / STATE / FILE)
    damage.clear(copy / STATE)
    if (layout.state / ON_POSTGRES_MARKER).exists():
        source = backends.open_backend(layout.state)
        saved = Sqlite(copy / STATE / FILE)
        with closing(source), closing(saved), source.snapshot(), saved.transaction():
            transfer.copy(source, saved)
        return
    with ProcessLock(layout.state / "journal.lock").held():
        for name in (FILE, f"{FILE}-wal"):
            if (layout.state / name).exists():
                shutil.copyfile(layout.state / name, copy / STATE / name)

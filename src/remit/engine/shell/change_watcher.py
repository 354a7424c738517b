"""Keep watch over the working zone for as long as any command of a conversation is going."""

import json
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from remit.core.errors import StorageError
from remit.core.trust import Trust
from remit.engine.changes.trust_labels import label_write
from remit.engine.file_change_stores import Stores
from remit.engine.recorder import Recorder
from remit.engine.shell import command_io_files, sandbox_home
from remit.engine.shell.change_authors import Author, Period
from remit.engine.shell.protected_file_changes import is_workspaces_own
from remit.engine.shell.snapshot_diff import SnapshotDiff
from remit.engine.shell.snapshot_entries import stamp_in, version_of
from remit.guard.sandbox import write_log
from remit.guard.sandbox.confinement import SandboxPlan
from remit.guard.sandbox.git_history import OwnersHistory
from remit.store.config.settings import Sandbox
from remit.store.fs.files import describe_error, stamp, write_atomically
from remit.store.fs.project import Project
from remit.store.undo import scan, snapshot, watch_markers
from remit.store.undo.baseline import LISTING, Baseline, SnapshotContents
from remit.store.undo.snapshot import Snapshot


class Watcher:
    """Takes snapshots around a conversation's commands, and records what changed between them.

    While any command runs, its state is in a marker file, so that after a crash the next run can finish the work.
    """

    def __init__(self, stores: Stores, folder: Path, settings: Sandbox, *, sandboxed: bool) -> None:
        self._stores = stores
        self._folder = folder
        self._sandboxed = sandboxed
        self.project: Project = stores.layout.project(folder)
        self.limits = settings.undo_files, settings.undo_mb * 10**6
        self.baseline = Baseline(stores.layout, self.project.root, stores.history)
        self._cache = self.baseline.folder / LISTING
        self.after_commands: Callable[[Period, Snapshot, Snapshot], bool] | None = None  # true if it changed files
        self._saved_snapshot: Snapshot | None = None
        self.base = Snapshot()
        self.active: dict[str, Trust] = {}  # by call
        self.uncovered: set[Path] = set()
        self.written_back: set[str] = set()  # the files with secrets that were changed for a command, from its copy
        self.on_secret_saved: Callable[[Path], None] = lambda path: None  # by somebody else than a command
        self._plans: dict[str, SandboxPlan] = {}
        self._background: set[str] = set()
        self._history = OwnersHistory(stores.layout.state, self.project.root)
        self._frozen: frozenset[str] = frozenset()
        self._since = 0
        self._source = ""
        self._marker: Path | None = None
        self._stop_heartbeats = threading.Event()

    def scan(self) -> Snapshot:
        """Take a snapshot. Blocks."""
        return self._scan_after(self.base)

    def _scan_after(self, earlier: Snapshot) -> Snapshot:
        layout = self._stores.layout
        skipped = self._skipped
        return scan.take_snapshot(
            layout, self.project, self.baseline, earlier, skipped, self.limits, relies_on_git=self._sandboxed
        )

    def contents(self, taken: Snapshot) -> SnapshotContents:
        return SnapshotContents(self.baseline, taken.files, taken.in_git)

    @property
    def _skipped(self) -> frozenset[str]:
        return self._frozen if self._sandboxed else frozenset()

    def has_guarded_change(self) -> bool:
        """Whether a steering or control file has come, gone or changed. This reads no file. Blocks."""
        base = self.base
        stamps = snapshot.guarded_stamps(self._stores.layout, self.project, base, self._skipped)
        below = tuple(f"{name}{os.sep}" for name in base.guarded)
        files = base.files.copy()  # another thread may change them
        return stamps != {name: stamp_in(entry) for name, entry in files.items() if f"{name}{os.sep}".startswith(below)}

    def take_baseline(self) -> None:
        """Take a snapshot while no command runs. Whatever has changed counts as the owner's doing. Blocks."""
        self.refresh_project()
        if not self.base.files:
            with suppress(OSError, ValueError, TypeError):
                self.base = self._saved_snapshot = _snapshot_from(json.loads(self._cache.read_bytes()))
        self._frozen = self._never_writable()
        self.base = self.scan()
        if not self.base.complete and snapshot.exclude_build_output(self.base, self.project.root):
            self.base = self.scan()

    def refresh_project(self) -> None:
        """Read the project again, as for new worktrees.

        A repository that appears below the root does not narrow the zone while the conversation goes on.
        """
        project = self._stores.layout.project(self._folder)
        if project.root == self.project.root:
            self.project = project

    def _never_writable(self) -> frozenset[str]:
        """List the guarded entries that the sandbox always keeps read-only, and that may be large."""
        layout = self._stores.layout
        own = [path for path in layout.root.iterdir() if is_workspaces_own(layout, path)]
        checkouts = [root / ".claude" / "worktrees" for root in self.project.roots]
        return frozenset(str(path) for path in (*own, *filter(Path.exists, checkouts)))

    def save_snapshot(self) -> None:
        """Save the snapshot, so that the next process reads only what has changed.

        Drop the copies of older versions.
        """
        if self._saved_snapshot and self._saved_snapshot.files == self.base.files and self.base.complete:
            os.utime(self.baseline.folder)  # it is in use, and must not expire
            return
        if set(watch_markers.all_markers(self._stores.layout)) <= {self._marker}:  # else another run may need them
            versions = set(map(version_of, self.base.files.values()))
            self.baseline.keep_only(versions)
            self._stores.history.large_files.release(self.base.unkept)
        write_atomically(self._cache, json.dumps(vars(self.base)).encode(), durable=False)
        self._saved_snapshot = Snapshot(dict(self.base.files))

    def note_write(self, path: Path) -> None:
        """Update the snapshot for a file that the runtime has written or removed, and has recorded itself."""
        if self.active and (self.project.holds(path) or path.is_relative_to(self._stores.layout.root)):
            self.base.files.pop(str(path), None)
            version = snapshot.state_of(path)
            if version:  # the stamp goes without its ctime, so that the next scan reads the file
                modified, _, size, inode = stamp(path.lstat()).split()
                self.base.files[str(path)] = f"{modified} 0 {size} {inode}", version, path.lstat().st_mode

    @property
    def has_foreground(self) -> bool:
        return bool(self.active.keys() - self._background)

    def open(self, recorder: Recorder, call: str, trust: Trust, plan: SandboxPlan | None, *, background: bool) -> None:
        """Start watching for a command that is about to start."""
        if not self.active:
            self._since = time.time_ns() - snapshot.CLOCK_MARGIN_NS
        if self.project.is_repository and not self.has_foreground:
            self._history.note_owners_refs(self.base)
        self.active[call] = trust
        self._plans[call] = plan or SandboxPlan(self.project.root, "unconfined", self.project.root)
        if background:
            self._background.add(call)
        self.hand_to(recorder.run.id)
        if len(self.active) == 1 and self._lacks_copies():  # another run dropped them just before the marker was there
            self.base = self.scan()
            self._save()

    def _lacks_copies(self) -> bool:
        held = self.baseline.versions() | self.base.in_git.keys()
        never_copied = {*self.base.unkept, *self.base.packs}
        needed = (version_of(entry) for name, entry in self.base.files.items() if name not in never_copied)
        return self.base.complete and not held.issuperset(needed)

    def move_to_background(self, call: str, plan: SandboxPlan | None) -> None:
        self._background.add(call)
        self._plans[call] = plan or self._plans[call]
        self._save()

    def taint(self, trust: Trust, source: str) -> None:
        """Note that the commands have read something of this trust."""
        self._source = source
        if any(level > trust for level in self.active.values()):
            self.active = {call: min(level, trust) for call, level in self.active.items()}
            self._save()

    def hand_to(self, run: str) -> None:
        """Make that run the one that answers for the commands after a crash."""
        marker = watch_markers.marker_of(self._stores.layout, run)
        if marker == self._marker:
            self._save()
            return
        earlier, self._marker = self._marker, marker
        self._save()
        self._drop_marker(earlier)
        self._stop_heartbeats = threading.Event()
        threading.Thread(target=_send_heartbeats, args=(marker, self._stop_heartbeats), daemon=True).start()

    def _drop_marker(self, marker: Path | None) -> None:
        self._stop_heartbeats.set()
        if marker:
            marker.unlink(missing_ok=True)
            watch_markers.background_marker(marker).unlink(missing_ok=True)

    def _save(self) -> None:
        """Write the marker file that `recover` reads after a crash."""
        if not self._marker:
            return
        plans = {}
        for call, plan in self._plans.items():
            plans[call] = plan.reach, [(str(path), access) for path, access in plan.ordered]
        state = {
            "active": self.active,
            "frozen": list(self._frozen),
            "since": self._since,
            "plans": plans,
            "logs": {call: str(plan.write_log) for call, plan in self._plans.items() if plan.write_log},
            "sandboxed": self._sandboxed,
            "background": list(self._background),
            "base": vars(self.base),
            "watcher": (os.getpid(), psutil.Process().create_time()),
        }
        write_atomically(self._marker, json.dumps(state).encode(), durable=False)
        root = self._stores.layout.root
        sign = watch_markers.background_marker(self._marker)
        if self.has_foreground or any(plan.writable(root) for plan in self._plans.values()):
            sign.unlink(missing_ok=True)
        else:
            sign.touch()

    def close(self, recorder: Recorder, call: str, *, between_turns: bool = False) -> list[str]:
        """Record the changes of a command that has ended with all that it started.

        Returns what the model should be told.
        """
        notes = self.record_changes(recorder, call, between_turns=between_turns, save=False)
        del self.active[call], self._plans[call]
        self._background.discard(call)
        if self.active:
            self._save()
        else:
            with suppress(OSError):  # it only saves time
                self.save_snapshot()
            self._drop_marker(self._marker)
            self._marker = None
        return notes

    @staticmethod
    def is_abandoned(marker: Path) -> bool:
        """Whether the marker's process has died.

        A run that is parked or done holds no lease, and may still have jobs.
        """
        with suppress(ValueError, KeyError, TypeError, psutil.Error):
            pid, born = json.loads(marker.read_bytes())["watcher"]
            watcher = psutil.Process(pid)
            return bool(watcher.create_time() != born or watcher.status() == psutil.STATUS_ZOMBIE)
        return True

    def recover(self, recorder: Recorder, marker: Path, *, run_had_ended: bool) -> None:
        """Record the changes of the commands of a process that died."""
        with suppress(ValueError, KeyError, TypeError):
            state = json.loads(marker.read_bytes())
            self.base = _snapshot_from(state["base"])
            self._frozen = frozenset(state["frozen"])
            self._since = state["since"]
            self._sandboxed = state["sandboxed"]
            self._background = set(state.get("background", ()))
            self.active = {call: Trust(level) for call, level in state["active"].items()}
            root = self.project.root
            for call, (reach, access) in state["plans"].items():
                self._plans[call] = SandboxPlan(root, reach, root, {Path(path): how for path, how in access})
            for call, log in state.get("logs", {}).items():
                self._plans[call].write_log = Path(log)
            crashed_at = marker.stat().st_mtime_ns + 2 * 10**9
            self.record_changes(recorder, next(iter(self.active)), crashed_at=crashed_at, between_turns=run_had_ended)
            for log in state.get("logs", {}).values():
                command_io_files.remove_folder_of(Path(log))
        self._drop_marker(marker)

    def record_changes(
        self,
        recorder: Recorder,
        call: str,
        *,
        crashed_at: int | None = None,
        between_turns: bool = False,
        save: bool = True,
    ) -> list[str]:
        """Record what has changed since the last snapshot. Returns what the model should be told."""
        stores = self._stores
        began = time.time_ns()
        trust = min([recorder.run.trust, *self.active.values()])
        plans = list(self._plans.values())
        only_jobs = between_turns and not self.has_foreground
        stores.labels.catch_up()
        logs = [plan.write_log for plan in plans]
        is_traced = not crashed_at or write_log.wait_for_end(logs)
        new = self.scan()
        log = write_log.read(logs) if is_traced else None  # after the scan, so that it has all which that saw
        period = Period(call, trust, plans, self._since, log, crashed_at, only_jobs, self.uncovered, self._source)
        # A job may have made `.env` from its example, and the owner then filled it in. Those keys are not the job's.
        own_writes = replace(period, log=replace(log, paths=log.own | self.written_back)) if log else period
        self._note_saved_secrets(own_writes, new)
        if self.after_commands and self.after_commands(own_writes, self.base, new):
            new = self._scan_after(new)
        if self.project.is_repository:
            common = self.project.root / ".git"
            if self.has_foreground or any(plan.writable(common) for plan in plans):
                self._history.note_commands_refs(new)
            else:
                self._history.note_owners_refs(new)
        with self.contents(self.base) as before, self.contents(new) as after:
            diff = SnapshotDiff(stores, recorder, self.project, period, self.base, new, before, after)
            diff.record()
        if trust < Trust.MEDIUM and self._sandboxed:
            self._label_home(recorder, trust)
        changed = self.base.files != diff.new.files
        self.base = diff.new
        self._since = began - snapshot.CLOCK_MARGIN_NS
        self.uncovered = set()
        self.written_back = set()
        stores.labels.catch_up()
        if changed and save:
            self._save()
        if diff.removal_error:
            raise StorageError(
                f"A command left a file that must not stay. Remove it: {describe_error(diff.removal_error)}."
            )
        return diff.notes

    def _note_saved_secrets(self, period: Period, new: Snapshot) -> None:
        for name in new.secret:
            was = self.base.files.get(name)
            is_new = not was or version_of(was) != version_of(new.files[name])
            if is_new and period.author_of(Path(name)) is Author.OTHER:
                self.on_secret_saved(Path(name))

    def _label_home(self, recorder: Recorder, trust: Trust) -> None:
        labels = self._stores.labels
        for path in sandbox_home.tool_paths(sandbox_home.home_of(self._stores.layout, self.project)):
            if labels.of(path).trust > trust and snapshot.changed_since(str(path), self._since):
                label_write(recorder, labels, path, None, None, trust, source=self._source)


def _snapshot_from(saved: dict[str, object]) -> Snapshot:
    loaded = Snapshot(**saved)  # type: ignore[arg-type]
    loaded.files = {name: (mark, version, mode) for name, (mark, version, mode) in loaded.files.items()}
    loaded.refs = {name: (mark, refs) for name, (mark, refs) in loaded.refs.items()}
    return loaded


def _send_heartbeats(marker: Path, stop: threading.Event) -> None:
    """Touch the marker twice a second, so that its time tells when a crash happened."""
    while not stop.wait(0.5):
        with suppress(OSError):
            os.utime(marker)

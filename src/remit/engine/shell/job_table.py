"""Keep a shell's foreground and background commands, and record what each did."""

import threading
from collections.abc import Callable
from pathlib import Path

from remit.core.trust import Trust
from remit.engine.recorder import Recorder
from remit.engine.shell import git_permissions
from remit.engine.shell.change_watcher import Watcher
from remit.engine.shell.running_command import Job
from remit.engine.shell.secret_stand_ins import StandIns
from remit.store.fs.layout import Layout


class JobTable:
    def __init__(
        self,
        layout: Layout,
        watcher: Watcher,
        stand_ins: StandIns,
        note_reads: Callable[[], None],
        shell_trust: Callable[[], Trust],
    ) -> None:
        """`note_reads` brings the shell's trust up to date, and is called before anything is recorded."""
        self._layout = layout
        self._watcher = watcher
        self._stand_ins = stand_ins
        self._note_reads = note_reads
        self._shell_trust = shell_trust
        watcher.on_secret_saved = self._note_saved_secret
        self._lock = threading.RLock()
        self.background: dict[int, Job] = {}  # by number
        self.foreground: dict[str, Job] = {}  # by call; one that waits for the owner stays here while its run is parked

    @property
    def running(self) -> list[Job]:
        """The background jobs that are still running."""
        return [job for job in self.background.values() if job.is_running]

    @property
    def is_busy(self) -> bool:
        return bool(self.running or self.foreground)

    def _note_saved_secret(self, path: Path) -> None:
        for job in (*self.foreground.values(), *self.background.values()):
            if job.call in self._watcher.active:
                job.note_saved_secret(path)

    def find(self, call: str) -> Job | None:
        """Return the command that this call started."""
        return self.foreground.get(call) or next((job for job in self.background.values() if job.call == call), None)

    def add_background(self, job: Job, number: int) -> None:
        job.number = number
        self.background[number] = job
        self.foreground.pop(job.call, None)

    def record_progress(self, recorder: Recorder, *, between_turns: bool) -> None:
        """Finish the background jobs that have ended, and record what the others have done so far."""
        with self._lock:
            unrecorded = [job for job in self.background.values() if not job.is_recorded]
            for job in unrecorded:
                if not job.is_running:
                    self.finish(job, recorder, between_turns=between_turns)
            running = [job for job in unrecorded if job.is_running]
            if running:
                self._prepare_to_record()
                for job in running:
                    job.note_replaced_secrets()
                running[0].notes += self._watcher.record_changes(recorder, running[0].call, between_turns=between_turns)

    def finish(self, job: Job, recorder: Recorder, *, between_turns: bool = False) -> None:
        """End a command's processes, and record what it did."""
        with self._lock:
            job.stop()
            if job.is_recorded:
                return
            job.is_recorded = True
            with job.launch.cleanup:
                self._prepare_to_record()
                job.note_replaced_secrets()
                job.keep_git_settings(min(recorder.run.trust, self._shell_trust()))
                self._write_back_secrets(job)
                if job.call in self._watcher.active:
                    job.notes += self._watcher.close(recorder, job.call, between_turns=between_turns)
            self.foreground.pop(job.call, None)
            if not self.foreground:
                self._drop_empty_worktrees(job)

    def _write_back_secrets(self, job: Job) -> None:
        covers = job.launch.covers
        before = {cover.path: cover.real for cover in covers}
        job.notes += self._stand_ins.write_back(covers)
        self._watcher.written_back |= {str(cover.path) for cover in covers if cover.real != before[cover.path]}

    def _prepare_to_record(self) -> None:
        self._note_reads()
        for job in self.background.values():
            self._watcher.uncovered |= job.uncovered
            job.uncovered.clear()

    def _drop_empty_worktrees(self, job: Job) -> None:
        for folder in git_permissions.drop_empty_worktrees(self._layout, self._watcher.project):
            self._watcher.base.folders.pop(str(folder), None)
            if "remove" in job.command:
                job.notes.append(f"Git could not remove the empty folder {folder} itself. It is gone now.")
        self._watcher.refresh_project()

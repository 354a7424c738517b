"""The shell that lasts a conversation: one /tmp, one network, a current folder, and jobs that outlast a turn.

`Shell` ties the parts together and follows the turns. `job_table.py` records what commands did, `job_ports.py` follows
their servers, and `read_tracker.py` tells which tainted files they opened.
"""

import asyncio
import shutil
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from remit.core import events as ev
from remit.core.errors import RemitError
from remit.core.threads import in_thread
from remit.core.trust import Trust
from remit.core.updates import Notice
from remit.engine.changes.staging import stage_folder
from remit.engine.file_change_stores import Stores
from remit.engine.recorder import Recorder
from remit.engine.shell import sandbox_home
from remit.engine.shell.change_watcher import Watcher
from remit.engine.shell.download_approvals import Downloads
from remit.engine.shell.job_ports import JobPorts
from remit.engine.shell.job_table import JobTable
from remit.engine.shell.loopback_and_proxy import Network
from remit.engine.shell.read_tracker import ReadTracker
from remit.engine.shell.running_command import Job
from remit.engine.shell.saved_state import Scratch, ShellState
from remit.engine.shell.secret_stand_ins import StandIns
from remit.engine.shell.staged_copy import StagedCopy
from remit.guard.proxy import package_settings
from remit.guard.proxy.registry import PackageSettings
from remit.store.config.environment import environ
from remit.store.fs.files import display_path
from remit.store.fs.layout import real

if TYPE_CHECKING:
    from remit.engine.run_context import RunContext

# Gives an up-to-date recorder for a run that has stopped.
Reopen = Callable[[Recorder], AbstractContextManager[Recorder]]
TICK_SECONDS = 0.25
IDLE_CHECK_SECONDS = 2.0
IDLE_LABEL_SECONDS = 30.0


class Shell:
    """One conversation's shell. `context` is the run that it serves now, or served last."""

    def __init__(self, name: str, context: "RunContext", stores: Stores, reopen: Reopen) -> None:
        self.name = name
        self.context = context
        self._stores = stores
        self._reopen = reopen
        self.scratch = Scratch(stores.layout, name)
        self.state = self.scratch.load()
        self.watcher = Watcher(stores, context.folder, context.settings.sandbox, sandboxed=context.is_sandboxed)
        self.stand_ins = StandIns(lambda: self.context, self.watcher)
        self.watcher.after_commands = self.stand_ins.after_commands
        self.downloads = Downloads(lambda: self.context)
        self.jobs = JobTable(stores.layout, self.watcher, self.stand_ins, self.note_reads, lambda: self.state.trust)
        self.ports = JobPorts()
        self.reads = ReadTracker(stores.layout)
        self.mirror: StagedCopy | None = None
        self.asking = asyncio.Lock()
        self.is_in_turn = True
        self._network: Network | None = None
        self._package_settings: PackageSettings | None = None
        self._told: set[str] = set()
        self.loop = asyncio.get_running_loop()
        self._monitor: asyncio.Task[None] | None = None
        self._idle_since = 0.0

    def attach(self, context: "RunContext") -> None:
        """Serve a new turn, or a run that has been resumed."""
        if context.run.id != self.context.run.id:
            self._told.clear()
            self._package_settings = None
            if self.watcher.active:
                self.watcher.hand_to(context.run.id)
        self.context = context
        self.is_in_turn = True
        self.downloads.can_ask = True

    def is_first_time(self, subject: str) -> bool:
        """Whether the subject comes up for the first time in this run."""
        is_first = subject not in self._told
        self._told.add(subject)
        return is_first

    def tell_owner(self, text: str) -> None:
        """Show the owner a notice, at most once in a run."""
        if self.is_in_turn and self.is_first_time(text):
            self.context.listener(Notice(text))

    def is_writable(self, path: Path) -> bool:
        """Whether a command could have written the file."""
        target = real(path)
        others = (self._stores.layout.root, sandbox_home.sandboxes_folder())
        return self.watcher.project.holds(target) or any(map(target.is_relative_to, others))

    @property
    def package_settings(self) -> PackageSettings:
        self._package_settings = self._package_settings or package_settings.read(environ(), self.is_writable)
        return self._package_settings

    @property
    def network(self) -> Network:
        """The conversation's network. It is started on first use, and again if it has died."""
        if self._network and not self._network.loopback.is_alive:
            self.loop.create_task(self._network.close())
            self._network = None
        if not self._network:
            self._network = Network(self.downloads, self.is_writable, lambda host: self.taint(Trust.UNTRUSTED, host))
        self._network.use(self.package_settings)
        return self._network

    def taint(self, trust: Trust, source: str) -> None:
        """Note that a command has read something of this trust.

        It may have left that in /tmp, or passed it to a job.
        """
        if trust < min(self.state.trust, Trust.MEDIUM):
            self.state.trust = trust
            self.state.source = source
            self.scratch.save(self.state)
        self.watcher.taint(self.state.trust, self.state.source)

    def watch_for_reads(self, tainted_places: dict[Path, Trust], others: list[Path]) -> None:
        """Watch these files, just before a command starts. Those that could not taint the run further are left out."""
        if self.jobs.is_busy:
            self.note_reads()
        else:
            self.reads.discard_pending()
        current = min(self.context.run.trust, self.state.trust)
        self.reads.watch({path: trust for path, trust in tainted_places.items() if trust < current}, others)
        if not self.jobs.is_busy:
            self.reads.opened.clear()

    def note_reads(self) -> None:
        """Taint the shell if a command has opened a tainted file."""
        commands = [job.command for job in (*self.jobs.foreground.values(), *self.jobs.running)]
        read = self.reads.find_least_trusted(commands)
        if read:
            path, trust = read
            self.taint(trust, display_path(self._original_of(path), self.context.folder))

    def _original_of(self, path: Path) -> Path:
        """Return the project's own path for one in the staged copy."""
        if self.mirror and path.is_relative_to(self.mirror.top):
            return self.watcher.project.root / path.relative_to(self.mirror.top)
        return path

    @property
    def background_trust(self) -> Trust:
        """Return the trust of what a job may just have written, before that is labelled."""
        is_tainted = self.state.trust < Trust.MEDIUM
        return self.state.trust if is_tainted and self.jobs.running else Trust.VERIFIED

    def catch_up(self) -> None:
        """Record what background jobs have done so far."""
        if not self.jobs.foreground:
            self.jobs.record_progress(self.context.recorder, between_turns=False)

    def record_transfers(self, recorder: Recorder, call: str, *, unfinished_too: bool) -> list[ev.Transfer]:
        """Journal what the proxy has passed and refused since the last call, and return it."""
        if not self._network:
            return []
        return self._network.record_transfers(recorder, call, unfinished_too=unfinished_too)

    def add_job(self, job: Job, number: int) -> None:
        """Keep a command as the background job of that number."""
        self.state.jobs_started = number
        self.jobs.add_background(job, number)
        self.scratch.save(self.state)
        if not self._monitor or self._monitor.done():
            self._monitor = self.loop.create_task(self._monitor_jobs())

    def urls_of(self, job: Job) -> list[str]:
        """Return the addresses at which the owner's browser reaches the job's servers."""
        return self.ports.urls_of(job, self._network)

    @property
    def registry_ports(self) -> set[int]:
        return self._network.registry_ports if self._network else set()

    def refresh_ports(self) -> None:
        """Forward the port of each new server of a job and tell the owner. Stop forwarding those that have gone."""
        is_trusted = min(self.state.trust, self.context.run.trust) >= Trust.MEDIUM
        self.ports.refresh(self.jobs.running, self._network, self.tell_owner, is_trusted=is_trusted)

    async def _monitor_jobs(self) -> None:
        """For as long as there are jobs, follow their ports, and between turns watch what they write."""
        next_check = next_labelling = 0.0
        while self.jobs.running:
            await asyncio.sleep(TICK_SECONDS if self.is_in_turn else 4 * TICK_SECONDS)
            self.refresh_ports()
            began = time.monotonic()
            if self.is_in_turn or began < next_check:
                continue
            if began - self._idle_since > 60 * self.context.settings.sandbox.idle_minutes:
                for job in self.jobs.running:
                    job.stop("stopped, since the conversation was idle")
            self.note_reads()
            is_tainted = min(self.watcher.active.values(), default=Trust.MEDIUM) < Trust.MEDIUM
            is_labelling_due = is_tainted and began > next_labelling
            if await in_thread(self.watcher.has_guarded_change) or is_labelling_due:
                self.record_between_turns()
                next_labelling = began + IDLE_LABEL_SECONDS
            next_check = time.monotonic() + max(IDLE_CHECK_SECONDS, 20 * (time.monotonic() - began))
        self.refresh_ports()
        if not self.is_in_turn:
            self.record_between_turns()
            await self.release()

    def record_between_turns(self) -> None:
        """Record what jobs have done since the last turn, under that turn. If its run is busy, a later call does it."""
        if self.is_in_turn or not self.watcher.active:
            return
        with suppress(RemitError), self._reopen(self.context.recorder) as recorder:
            self.jobs.record_progress(recorder, between_turns=True)

    def abandon_turn(self) -> None:
        """Stop the commands that wait for an answer, since their run will not be resumed."""
        self.downloads.can_ask = False
        self.downloads.drop_all()
        if self.jobs.foreground:
            for job in self.jobs.foreground.values():
                job.stop()
            with suppress(RemitError), self._reopen(self.context.recorder) as recorder:
                for job in list(self.jobs.foreground.values()):
                    self.jobs.finish(job, recorder)
        self._become_idle()

    def _become_idle(self) -> None:
        self.is_in_turn = False
        self._idle_since = time.monotonic()

    def list_jobs(self) -> tuple[ev.JobState, ...]:
        return tuple(
            ev.JobState(
                number=number,
                command=job.command[:300],
                running=job.is_running,
                ending="" if job.is_running else (job.stopped_because or job.ending or "ended"),
                urls=tuple(self.urls_of(job)),
            )
            for number, job in self.jobs.background.items()
        )

    def end_turn(self, *, keep_jobs: bool) -> None:
        """Stop the commands of a run that has ended, and record which jobs go on and which were stopped."""
        if not self.is_in_turn:
            return
        recorder = self.context.recorder
        were_running = {job.number for job in self.jobs.running}
        self.downloads.can_ask = False
        self.downloads.refuse_all()
        self.refresh_ports()
        ending = list(self.jobs.foreground.values())
        if not keep_jobs:
            ending += self.jobs.running
        for job in ending:
            self.jobs.finish(job, recorder)
        self.catch_up()
        self.record_transfers(recorder, "", unfinished_too=not self.jobs.running)
        states = tuple(state for state in self.list_jobs() if state.number in were_running)
        if states or recorder.conversation.jobs:
            recorder.record(ev.JobsListed(jobs=states))
        self.mirror = None
        shutil.rmtree(stage_folder(self._stores.layout, self.context.run.id), ignore_errors=True)
        self._become_idle()

    def stop_everything(self) -> None:
        """End every process. This may be called from any thread, and with or without a run going."""
        jobs = [job for job in (*self.jobs.foreground.values(), *self.jobs.background.values()) if not job.is_recorded]
        for job in jobs:
            job.stop()
        self.downloads.drop_all()
        if jobs:  # if another process has taken the run up, recovery records them
            with suppress(RemitError), self._reopen(self.context.recorder) as recorder:
                for job in jobs:
                    self.jobs.finish(job, recorder, between_turns=not self.is_in_turn)
        for job in jobs:
            job.launch.cleanup.close()

    def forget(self) -> None:
        """Empty the shell's /tmp, and drop its current folder and variables."""
        self.scratch.remove()
        self.state = ShellState(jobs_started=self.state.jobs_started)

    async def release(self) -> None:
        """Give back what only running commands need."""
        network, self._network = self._network, None
        self.reads.close()
        self.ports.clear()
        if self._monitor and self._monitor is not asyncio.current_task():
            self._monitor.cancel()
        if network:
            await network.close()

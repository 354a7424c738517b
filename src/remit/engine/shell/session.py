"""The shell that lasts a conversation: one /tmp, one network, a current folder, and jobs that outlast a turn."""

import asyncio
import shutil
import threading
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
from remit.engine.changes.staging import scratch_of
from remit.engine.recorder import Recorder
from remit.engine.shell import git_use, sandbox_home
from remit.engine.shell.downloads import Downloads
from remit.engine.shell.job import Job
from remit.engine.shell.network import Network
from remit.engine.shell.staged_copy import StagedCopy
from remit.engine.shell.stand_ins import StandIns
from remit.engine.shell.state import Scratch, ShellState
from remit.engine.shell.watcher import Watcher
from remit.engine.stores import Stores
from remit.guard.proxy import package_settings
from remit.guard.proxy.registry import PackageSettings
from remit.guard.sandbox.opened_files import OpenedFiles
from remit.store.config.environment import environ
from remit.store.fs.files import shown
from remit.store.fs.layout import real

if TYPE_CHECKING:
    from remit.engine.run_context import RunContext

Reopen = Callable[
    [Recorder], AbstractContextManager[Recorder]
]  # gives an up-to-date recorder for a run that has stopped
TICK_SECONDS = 0.25
IDLE_CHECK_SECONDS = 2.0
IDLE_LABEL_SECONDS = 30.0
MOST_RECORDED_TRANSFERS = 300


class Shell:
    def __init__(self, name: str, context: "RunContext", stores: Stores, reopen: Reopen) -> None:
        self.name, self.context, self._stores, self._reopen = name, context, stores, reopen
        self.scratch = Scratch(stores.layout, name)
        self.state = self.scratch.load()
        self.watcher = Watcher(stores, context.folder, context.settings.sandbox, sandboxed=context.is_sandboxed)
        self.stand_ins = StandIns(self)
        self.watcher.after_commands = self.stand_ins.after_commands
        self.downloads = Downloads(lambda: self.context)
        self.jobs: dict[int, Job] = {}  # in the background, by number
        self.foreground: dict[str, Job] = {}  # by call; one that waits for the owner stays here while its run is parked
        self.mirror: StagedCopy | None = None
        self.asking = asyncio.Lock()
        self.is_in_turn = True
        self.opened: set[Path] = set()  # of the watched files, since the last command began
        self._opened_files = OpenedFiles()
        self._tainted_places: dict[Path, Trust] = {}
        self._network: Network | None = None
        self._package_settings: PackageSettings | None = None
        self._ports: dict[int, Job | None] = {}  # that are listened on, with the job of each
        self._told: set[str] = set()
        self.loop, self._lock = asyncio.get_running_loop(), threading.RLock()
        self._tending: asyncio.Task[None] | None = None
        self._idle_since = 0.0

    def attach(self, context: "RunContext") -> None:
        """Serve this drive: a new turn, or a run that has been resumed."""
        if context.run.id != self.context.run.id:
            self._told.clear()
            self._package_settings = None
            if self.watcher.active:
                self.watcher.hand_to(context.run.id)
        self.context, self.is_in_turn, self.downloads.can_ask = context, True, True

    def is_first_time(self, subject: str) -> bool:
        """Whether this run has not asked about the subject before."""
        is_first = subject not in self._told
        self._told.add(subject)
        return is_first

    def tell_owner(self, text: str) -> None:
        """Once in a run."""
        if self.is_in_turn and self.is_first_time(text):
            self.context.listener(Notice(text))

    @property
    def running_jobs(self) -> list[Job]:
        return [job for job in self.jobs.values() if job.is_running]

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
        if self._network and not self._network.loopback.is_alive:
            self.loop.create_task(self._network.close())
            self._network = None
        if not self._network:
            self._network = Network(self.downloads, self.is_writable, lambda host: self.lower(Trust.UNTRUSTED, host))
        self._network.use(self.package_settings)
        return self._network

    def lower(self, trust: Trust, source: str) -> None:
        """Note that a command has read something of this trust.

        It may have left that in /tmp, or passed it to a job.
        """
        if trust < min(self.state.trust, Trust.MEDIUM):
            self.state.trust, self.state.source = trust, source
            self.scratch.save(self.state)
        self.watcher.lower(self.state.trust, self.state.source)

    def watch_for_reads(self, tainted_places: dict[Path, Trust], others: list[Path]) -> None:
        """Call it just before a command starts. Files that could not lower the run any further are not watched."""
        if self.running_jobs or self.foreground:
            self.note_reads()
        else:
            self._opened_files.discard()
        current = min(self.context.run.trust, self.state.trust)
        self._tainted_places = {path: trust for path, trust in tainted_places.items() if trust < current}
        self._opened_files.watch([*self._tainted_places, *others])
        if not (self.running_jobs or self.foreground):
            self.opened.clear()

    def note_reads(self) -> None:
        """Lower the shell's trust if a command has opened a labelled file."""
        self.opened |= self._opened_files.take()
        unwatched = {path for path in self._opened_files.unwatched if self._could_see(path)}
        read = [path for path in self._tainted_places if path in self.opened or path in unwatched]
        if read:
            lowest = min(sorted(read), key=self._tainted_places.__getitem__)
            self.lower(self._tainted_places[lowest], shown(self._original_of(lowest), self.context.folder))

    def _could_see(self, path: Path) -> bool:
        """Where the system cannot tell, an inbox counts only if a command names it. Else no command would be clean."""
        if path != real(self._stores.layout.root / "inbox"):
            return True
        return any("inbox" in job.command for job in (*self.foreground.values(), *self.running_jobs))

    def _original_of(self, path: Path) -> Path:
        in_mirror = self.mirror and path.is_relative_to(self.mirror.top)
        return self.watcher.project.root / path.relative_to(self.mirror.top) if self.mirror and in_mirror else path

    @property
    def background_trust(self) -> Trust:
        """Return the trust of what a job may just have written, before that is labelled."""
        is_tainted = self.state.trust < Trust.MEDIUM
        return self.state.trust if is_tainted and self.running_jobs else Trust.VERIFIED

    def catch_up(self) -> None:
        """Account for what background jobs have done so far."""
        if not self.foreground:
            self._settle_jobs(self.context.recorder, between_turns=False)

    def _settle_jobs(self, recorder: Recorder, *, between_turns: bool) -> None:
        with self._lock:
            open_jobs = [job for job in self.jobs.values() if not job.is_accounted_for]
            for job in open_jobs:
                if not job.is_running:
                    self.account_for(job, recorder, between_turns=between_turns)
            running = [job for job in open_jobs if job.is_running]
            if running:
                self._before_settling()
                running[0].notes += self.watcher.settle(recorder, running[0].call, between_turns=between_turns)

    def _before_settling(self) -> None:
        self.note_reads()
        for job in self.jobs.values():
            self.watcher.uncovered |= job.uncovered
            job.uncovered.clear()

    def account_for(self, job: Job, recorder: Recorder, *, between_turns: bool = False) -> None:
        """End a command's processes, and record what it did."""
        with self._lock:
            job.stop()
            if job.is_accounted_for:
                return
            job.is_accounted_for = True
            with job.launch.cleanup:
                self._before_settling()
                self.keep_git_settings(job, recorder)
                job.notes += self.stand_ins.write_back(job.launch.covers)
                if job.call in self.watcher.active:
                    job.notes += self.watcher.close(recorder, job.call, between_turns=between_turns)
            self.foreground.pop(job.call, None)
            if not self.foreground:
                self.drop_empty_worktrees(job)

    def keep_git_settings(self, job: Job, recorder: Recorder) -> None:
        if job.launch.settings_copies:
            tainted = min(recorder.run.trust, self.state.trust) < Trust.MEDIUM
            is_approved = job.action.reach == "unconfined"  # such as `git push -u`
            job.notes += job.launch.settings_copies.apply(tainted=tainted and not is_approved)

    def drop_empty_worktrees(self, job: Job) -> None:
        for folder in git_use.drop_empty_worktrees(self._stores.layout, self.watcher.project):
            self.watcher.base.folders.pop(str(folder), None)
            if "remove" in job.command:
                job.notes.append(f"Git could not remove the empty folder {folder} itself. It is gone now.")
        self.watcher.refresh_project()

    def record_transfers(self, recorder: Recorder, call: str, *, unfinished_too: bool) -> list[ev.Transfer]:
        """Put what the proxy did in the journal. Past a limit, only other hosts and failures are listed."""
        transfers = self._network.take_transfers(unfinished_too=unfinished_too) if self._network else []
        if transfers:
            routine_last = sorted(transfers, key=lambda each: each.registry and not each.problem)
            recorded = transfers if len(transfers) <= MOST_RECORDED_TRANSFERS else routine_last
            recorder.record(
                ev.Proxied(call=call, transfers=tuple(recorded[:MOST_RECORDED_TRANSFERS]), count=len(transfers))
            )
        return transfers

    def add_job(self, job: Job, number: int) -> None:
        job.number, self.state.jobs_started = number, number
        self.jobs[number] = job
        self.foreground.pop(job.call, None)
        self.scratch.save(self.state)
        if not self._tending or self._tending.done():
            self._tending = self.loop.create_task(self._tend())

    def ports_of(self, job: Job) -> list[int]:
        return sorted(port for port, owner in self._ports.items() if owner is job)

    def urls_of(self, job: Job) -> list[str]:
        """Return the addresses at which the owner's browser reaches the job's servers."""
        forwards = self._network.forwards if self._network else {}
        ports = self.ports_of(job) if job.is_running else []
        return [f"http://127.0.0.1:{forwards[port][0] if port in forwards else port}" for port in ports]

    @property
    def registry_ports(self) -> set[int]:
        return self._network.registry_ports if self._network else set()

    def refresh_ports(self) -> None:
        """Open the owner's way to each new server of a job, and close it for each that has gone."""
        network = self._network
        listening: dict[int, Job] = {}
        for job in self.running_jobs:
            listening |= dict.fromkeys(job.process.listening_ports(), job)
        for port in self._ports.keys() - listening.keys():
            del self._ports[port]
            if network and port in network.forwards:
                network.stop_forwarding(port)
        for port in sorted(listening.keys() - self._ports.keys()):
            job = self._ports[port] = listening[port]
            owners_port, remark = port, ""
            if network and job.action.reach == "sandbox":
                # A tainted job does not get to pose as whatever the owner's programs expect on that port.
                is_trusted = min(self.state.trust, self.context.run.trust) >= Trust.MEDIUM
                owners_port = network.forward(port, same_number=is_trusted)
                if not is_trusted:
                    remark = " (a tainted conversation gets a port that nothing else expects)"
                elif owners_port != port:
                    remark = f" (port {port} is in use on this machine)"
            self.tell_owner(f"Job {job.number} serves on port {port}. Open http://127.0.0.1:{owners_port}{remark}")

    async def _tend(self) -> None:
        """For as long as there are jobs, follow their ports, and between turns watch what they write."""
        next_check = next_labelling = 0.0
        while self.running_jobs:
            await asyncio.sleep(TICK_SECONDS if self.is_in_turn else 4 * TICK_SECONDS)
            self.refresh_ports()
            began = time.monotonic()
            if self.is_in_turn or began < next_check:
                continue
            if began - self._idle_since > 60 * self.context.settings.sandbox.idle_minutes:
                for job in self.running_jobs:
                    job.stop("stopped, since the conversation was idle")
            self.note_reads()
            is_tainted = min(self.watcher.active.values(), default=Trust.MEDIUM) < Trust.MEDIUM
            if await in_thread(self.watcher.has_guarded_change) or (is_tainted and began > next_labelling):
                self.settle_between_turns()
                next_labelling = began + IDLE_LABEL_SECONDS
            next_check = time.monotonic() + max(IDLE_CHECK_SECONDS, 20 * (time.monotonic() - began))
        self.refresh_ports()
        if not self.is_in_turn:
            self.settle_between_turns()
            await self.release()

    def settle_between_turns(self) -> None:
        """Put what jobs have done since the last turn down to that turn. If its run is busy, a later call does it."""
        if self.is_in_turn or not self.watcher.active:
            return
        with suppress(RemitError), self._reopen(self.context.recorder) as recorder:
            self._settle_jobs(recorder, between_turns=True)

    def abandon_turn(self) -> None:
        """Stop the commands that wait for an answer, since their run will not be resumed."""
        self.downloads.can_ask = False
        self.downloads.drop_all()
        if self.foreground:
            for job in self.foreground.values():
                job.stop()
            with suppress(RemitError), self._reopen(self.context.recorder) as recorder:
                for job in list(self.foreground.values()):
                    self.account_for(job, recorder)
        self.is_in_turn, self._idle_since = False, time.monotonic()

    def list_jobs(self) -> tuple[ev.JobState, ...]:
        return tuple(
            ev.JobState(
                number=number,
                command=job.command[:300],
                running=job.is_running,
                ending="" if job.is_running else job.stopped_because or job.ending or "ended",
                urls=tuple(self.urls_of(job)),
            )
            for number, job in self.jobs.items()
        )

    def end_turn(self, *, keep_jobs: bool) -> None:
        """Call it when the run has ended. It records which jobs go on, and which were stopped."""
        if not self.is_in_turn:
            return
        recorder, were_running = self.context.recorder, {job.number for job in self.running_jobs}
        self.downloads.can_ask = False
        self.downloads.refuse_all()
        self.refresh_ports()
        for job in (*self.foreground.values(), *([] if keep_jobs else self.running_jobs)):
            self.account_for(job, recorder)
        self.catch_up()
        self.record_transfers(recorder, "", unfinished_too=not self.running_jobs)
        states = tuple(state for state in self.list_jobs() if state.number in were_running)
        if states or recorder.conversation.jobs:
            recorder.record(ev.JobsListed(jobs=states))
        self.mirror = None
        shutil.rmtree(scratch_of(self._stores.layout, self.context.run.id), ignore_errors=True)
        self.is_in_turn, self._idle_since = False, time.monotonic()

    def stop_everything(self) -> None:
        """End every process. This may be called from any thread, and with or without a run going."""
        jobs = [job for job in (*self.foreground.values(), *self.jobs.values()) if not job.is_accounted_for]
        for job in jobs:
            job.stop()
        self.downloads.drop_all()
        if jobs:  # if another process has taken the run up, recovery accounts for them
            with suppress(RemitError), self._reopen(self.context.recorder) as recorder:
                for job in jobs:
                    self.account_for(job, recorder, between_turns=not self.is_in_turn)
        for job in jobs:
            job.launch.cleanup.close()

    def forget(self) -> None:
        """Empty its /tmp, and drop its folder and variables."""
        self.scratch.remove()
        self.state = ShellState(jobs_started=self.state.jobs_started)

    async def release(self) -> None:
        """Give back what only running commands need."""
        network, self._network = self._network, None
        self._opened_files.close()
        self._ports.clear()
        if self._tending and self._tending is not asyncio.current_task():
            self._tending.cancel()
        if network:
            await network.close()

"""Start, resume and recover runs."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from remit.context.system_prompt import build_system_prompt
from remit.core import events as ev
from remit.core.contract import Contract
from remit.core.errors import RemitError, UsageError
from remit.core.events import Status
from remit.core.run import Run
from remit.core.threads import on_loop
from remit.core.tool import Tool
from remit.core.updates import Notice
from remit.engine.calls.approvals import Answer
from remit.engine.calls.dispatch import close_open_calls
from remit.engine.children.tree import abandon, walk_runs
from remit.engine.contracts.validate import complete_contract
from remit.engine.lifecycle import run_builtin_job, run_until_stopped
from remit.engine.recorder import Recorder, new_id
from remit.engine.run_context import RunContext
from remit.engine.shell.change_watcher import Watcher
from remit.engine.stop import DONE
from remit.guard.hooks import HookFunction
from remit.runtime import approval_answers, telemetry
from remit.runtime.distributed.worker_dispatch import Dispatcher
from remit.runtime.event_loop import EventLoop
from remit.runtime.owner_only import owner_only
from remit.runtime.run_setup import RunOptions, build_run_context, choose_work, starting_trust
from remit.runtime.shared_services import Services
from remit.store.config.environment import environ
from remit.store.fs import control_files, temporary
from remit.store.fs.layout import Layout
from remit.store.journal.journal import RunTakenOverError
from remit.store.journal.leases import LeaseTakenError, SharedLeases
from remit.store.undo import watch_markers
from remit.store.undo.history_expiry import expire
from remit.triggers import action_sheet_writer
from remit.triggers.host import BuiltinJob


class Runner(Services):
    """Runs the runs of one workspace. A `job` is Remit's own code, done as a run in place of an agent's work."""

    is_worker = False

    def __init__(
        self, layout: Layout, tools: Sequence[Tool], hooks: Mapping[str, Sequence[HookFunction]] | None = None
    ) -> None:
        super().__init__(layout, tools, hooks or {})
        self._connection_users = 0
        self.event_loop = EventLoop()
        self.running_tasks: dict[str, asyncio.Task[Any] | None] = {}  # top-level runs in this process
        self.propose_action = self._propose_action
        self.dispatcher = Dispatcher(self, self.leases) if isinstance(self.leases, SharedLeases) else None
        self.records.clock = lambda: self.clock()
        self.remove_leftovers()

    def remove_leftovers(self) -> None:
        """Remove the drafts, temporary folders and stand-in files that killed processes have left."""
        temporary.sweep()
        control_files.clear_stand_ins(self.layout)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Keep shells, models and MCP servers open until the last user leaves."""
        with self.event_loop.held(asyncio.get_running_loop()):
            self._connection_users += 1
            try:
                yield
            finally:
                self._connection_users -= 1
                if not self._connection_users:
                    await self.shells.close_all()
                    await asyncio.gather(self.model_registry.close(), self.servers.close())

    @asynccontextmanager
    async def held_open(self) -> AsyncIterator[None]:
        """Stay connected for a program that waits for further turns. Background jobs then outlast a run."""
        async with self.connected():
            self.holders += 1
            try:
                yield
            finally:
                self.holders -= 1

    def can_stop(self, run: str) -> bool:
        """Return whether the run is at the top of its tree, and this process or the workers have it."""
        if run in self.running_tasks:
            return True
        return bool(self.dispatcher and self.dispatcher.has(run) and self.records.top_of(run) == run)

    def owner_only(self) -> None:
        """Raise unless this process is the owner's, and not a command that a run started."""
        owner_only(self.layout)

    def recover(self) -> None:
        """Finish what killed processes left undone, and record what their commands changed."""
        self.remove_leftovers()
        self.shells.record_between_turns()
        own_runs = {shell.context.run.id for shell in self.shells}
        for marker in watch_markers.all_markers(self.layout):
            if marker.name not in own_runs and not self.leases.driven(marker.name):
                with suppress(UsageError, FileNotFoundError), self.leases.claim(marker.name):
                    self._recover_commands(marker)
        self.staged_commit.recover()
        self.memory_writer.recover()
        self.labels.catch_up()

    def _recover_commands(self, marker: Path) -> None:
        if not Watcher.is_abandoned(marker):
            return
        folder = self.records.get(marker.name).contract.folder
        recorder = self.recorder(folder).load(marker.name)
        watcher = Watcher(self.stores, Path(folder), self.settings.sandbox, sandboxed=True)
        has_ended = recorder.run.status not in (Status.RUNNING, Status.WAITING)
        watcher.recover(recorder, marker, run_had_ended=has_ended)

    def clean(self, run: str) -> None:
        """Take everything tainted out of the run's conversation."""
        folder = self.records.get(run).contract.folder
        self.shells.clean(self.recorder(folder).load(run).conversation.shell)
        with self.leases.hold(run):
            recorder = self.recorder(folder).load(run)
            _close_turn(recorder)
            recorder.record(ev.Cleaned(), durable=True)

    async def start(
        self,
        contract: Contract,
        previous: str | None,
        options: RunOptions,
        job: BuiltinJob | None = None,
        forked: tuple[str, int] | None = None,
        name: str | None = None,
    ) -> Run:
        """Start a run, and return it when it stops. Call `recover` first, before reading any file for the contract."""
        self.owner_only()
        self.shells.stop_waiting_commands(previous or "")
        run_id = name or new_id()
        with self.leases.hold(run_id):
            started = ev.Started(contract=contract, previous=previous, forked=forked)
            return await self._start(run_id, started, options, job)

    async def _start(self, run_id: str, started: ev.Started, options: RunOptions, job: BuiltinJob | None) -> Run:
        contract, _ = complete_contract(self.layout, started.contract, child=False)
        recorder = self.recorder(contract.folder)
        with ExitStack() as previous_lease:
            if started.previous:
                previous_lease.enter_context(self.leases.hold(started.previous))
                previous = self._load_latest_turn(recorder, started.previous)
                if not environ().get("REMIT_MODEL"):
                    options = replace(options, choice=previous.choice)
            elif started.forked:
                recorder.load(*started.forked)
            # Bad settings and identity files must show before anything is recorded.
            context, configured = build_run_context(self, recorder, run_id, contract, options)
            build_system_prompt(self.layout, context.agent, ())
            workers = await self._find_workers(contract, configured, job)
            if started.previous:
                _close_turn(recorder)
            recorder.listener = on_loop(options.listener)
            trust = starting_trust(self, context.agent, context.settings, as_child=False)
            recorder.start(run_id, started.model_copy(update={"contract": contract}), trust)
        return await self.drive(context, configured, job, workers)

    async def _find_workers(
        self, contract: Contract, configured: ev.RunConfigured, job: BuiltinJob | None
    ) -> Dispatcher | None:
        """Return the cluster's workers, unless the run needs this process's code or a folder that only it has."""
        if not self.dispatcher or configured.by_program or job:
            return None
        return self.dispatcher if await self.dispatcher.reaches(Path(contract.folder)) else None

    async def start_builtin_job(
        self,
        contract: Contract,
        options: RunOptions,
        job: BuiltinJob,
        previous: str | None = None,
        name: str | None = None,
    ) -> Run:
        """Run a built-in job. It has a record, a budget and a token like any other run."""
        self.recover()
        return await self.start(contract, previous, options, job, name=name)

    async def start_or_resume(
        self, run_id: str, build_contract: Callable[[], Contract], options: RunOptions, job: BuiltinJob | None = None
    ) -> Run | None:
        """Start the run with this id, or resume it if it exists. Return None if another process has it."""
        if self.leases.held(run_id):
            return None
        with suppress(RunTakenOverError, LeaseTakenError), self.leases.hold(run_id):
            self.staged_commit.recover()
            self.labels.catch_up()
            if not self.journal.started(run_id):
                return await self._start(run_id, ev.Started(contract=build_contract()), options, job)
            return await self._resume(run_id, options, {}, job)
        return None

    async def _propose_action(self, options: RunOptions, run_id: str, contract: Contract) -> Run | None:
        """Put an action on the action sheet, by starting the run that waits for its approval."""
        if self.records.exists(run_id) and self.journal.status(run_id) is not Status.RUNNING:
            return self.records.get(run_id)
        return await self.start_or_resume(run_id, lambda: contract, RunOptions(options.model, choice=options.choice))

    def write_sheet(self) -> None:
        """Rewrite the action sheet."""
        with suppress(RemitError, OSError):  # `remit actions` lists them all the same, and says what is wrong
            action_sheet_writer.write(self.layout, self.journal, self.settings.local(self.clock()))

    def close_stale_shells(self) -> None:
        """Close the shells of waiting runs that another process has resumed or given up."""
        for shell in self.shells:
            run = shell.context.run
            if shell.is_in_turn and run.status is Status.WAITING and self.journal.status(run.id) is not Status.WAITING:
                self.shells.close(shell)

    async def resume(self, run: str, options: RunOptions, answers: Mapping[str, Answer] | None = None) -> Run:
        """Resume a run, with `answers` by approval id. A child is resumed through the run at the top of its tree."""
        self.owner_only()
        self.recover()
        top = self.records.top_of(run)
        with self.leases.hold(top):
            return await self._resume(top, options, answers or {})

    async def _resume(
        self, run_id: str, options: RunOptions, answers: Mapping[str, Answer], job: BuiltinJob | None = None
    ) -> Run:
        recorder = self.recorder(self.records.get(run_id).contract.folder, on_loop(options.listener))
        run = self._load_latest_turn(recorder, run_id)
        if run.contract.chore and not job:
            raise UsageError(f"To resume this run, use `{run.contract.chore}`.")
        if run.status is Status.DONE:
            return run
        options = replace(
            options,
            choice=run.choice,
            limits={**run.overrides, **options.limits},
            container=options.container or run.container,
        )
        context, configured = build_run_context(self, recorder, run_id, run.contract, options)
        workers = await self._find_workers(run.contract, configured, job)

        asking_children = [child for child, _ in walk_runs(self.journal, run.children) if child.questions]
        approval_answers.require_tools(context, [run, *asking_children], answers)
        if answers:
            child_recorders = [self.recorder(run.contract.folder).load(child.id) for child in asking_children]
            approval_answers.record_answers(context, [recorder, *child_recorders], answers)
        if any(answer.always or answer.project for answer in answers.values()):  # the new rule counts at once
            context, configured = build_run_context(self, recorder, run_id, run.contract, options)
        return await self.drive(context, configured, job, workers)

    def _load_latest_turn(self, recorder: Recorder, run_id: str) -> Run:
        """Load the run into the recorder. Raises UsageError unless it is the latest turn of a conversation."""
        successor = self.journal.successor(run_id)
        if successor:
            raise UsageError(f"The conversation of run {run_id} has gone on, in run {successor}.")
        run = recorder.load(run_id).run
        if run.parent:
            raise UsageError(f"Run {run_id} is a child of run {run.parent}. To go on from it: `remit fork {run_id}`.")
        return run

    async def drive(
        self,
        context: RunContext,
        configured: ev.RunConfigured,
        job: BuiltinJob | None = None,
        workers: Dispatcher | None = None,
    ) -> Run:
        """Run it until it stops, here or on the `workers`. The caller holds the run's lease."""
        if not workers:
            return await self._run_here(context, configured, job)
        choice = configured.choice or environ().get("REMIT_MODEL")
        context.recorder.record(configured.model_copy(update={"choice": choice}))
        self.running_tasks[context.run.id] = asyncio.current_task()
        try:
            return await workers.drive(context.run, context.listener)
        finally:
            del self.running_tasks[context.run.id]

    async def _run_here(self, context: RunContext, configured: ev.RunConfigured, job: BuiltinJob | None) -> Run:
        context.recorder.record(configured)
        began = context.run.updated
        self.shells.current(context)  # from here on, what its jobs do is put down to this run
        if context.budget_level:
            context.listener(Notice(context.budget_level.notice))
        async with self.connected():
            self.running_tasks[context.run.id] = asyncio.current_task()
            try:
                if job:
                    return await run_builtin_job(context, partial(_run_job, job))
                return await run_until_stopped(context, choose_work(context))
            finally:
                del self.running_tasks[context.run.id]
                self._clean_up_after(context, began)

    def _clean_up_after(self, context: RunContext, began: datetime) -> None:
        self._close_unused_shells(context)
        with suppress(OSError):  # the next run tries again
            expire(self.layout, self.history, context.settings.sandbox, time.time())
        if context.run.contract.action:
            self.write_sheet()
        if context.settings.tracing and not (context.parent or context.host.has_handed_off):
            telemetry.export_trace(self.journal, context.settings.tracing, context.recorder, began)

    def _close_unused_shells(self, context: RunContext) -> None:
        """Close the shells of the run and its children.

        A run that waits keeps them, so that their commands can go on. A worker keeps none.
        """
        if context.run.status is Status.WAITING and not self.is_worker:
            return
        for shell in self.shells:
            if shell.is_in_turn and any(above.run.id == context.run.id for above in shell.context.chain):
                self.shells.close(shell)


async def _run_job(job: BuiltinJob, context: RunContext) -> ev.Stopped:
    return await job(context) or DONE


def _close_turn(recorder: Recorder) -> None:
    """End whatever the conversation's last run left open, so that the next turn can follow it."""
    close_open_calls(recorder)
    abandon(recorder, recorder.run.children)
    if recorder.run.status in (Status.WAITING, Status.RUNNING):
        recorder.record(ev.Stopped(status=Status.CANCELLED, reason="The conversation went on without it."))

"""Start, resume and recover runs."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from remit.context.system_prompt import frame
from remit.core import events as ev
from remit.core.contract import Contract
from remit.core.errors import RemitError, UsageError
from remit.core.events import Status
from remit.core.run import Run
from remit.core.threads import on_loop
from remit.core.tool import Tool
from remit.core.updates import Notice
from remit.engine import recorder as recording
from remit.engine.calls.approvals import Answer
from remit.engine.calls.dispatch import close_open_calls
from remit.engine.children.tree import abandon, descend
from remit.engine.contracts.validate import completed
from remit.engine.loop import drive_a_chore, run_until_stopped
from remit.engine.recorder import Recorder
from remit.engine.run_context import RunContext
from remit.engine.shell.watcher import Watcher
from remit.engine.stop import DONE
from remit.guard.hooks import Function
from remit.runtime import approval_answers, telemetry
from remit.runtime.distributed.dispatch import Dispatcher
from remit.runtime.event_loop import EventLoop
from remit.runtime.owner_check import owner_only
from remit.runtime.run_setup import RunOptions, build_run_context, starting_level
from remit.runtime.services import Services
from remit.store.config.environment import environ
from remit.store.fs import control_files, temporary
from remit.store.fs.layout import Layout
from remit.store.journal.journal import ConflictError
from remit.store.journal.leases import SharedLeases, TakenError
from remit.store.undo import watch_markers
from remit.store.undo.history_expiry import expire
from remit.triggers import action_sheet_writer
from remit.triggers.host import BuiltinJob

Work = Callable[[RunContext], Awaitable[Run]]


class Runner(Services):
    is_worker = False

    def __init__(
        self, layout: Layout, tools: Sequence[Tool], hooks: Mapping[str, Sequence[Function]] | None = None
    ) -> None:
        super().__init__(layout, tools, hooks or {})
        self._users, self.home = 0, EventLoop()
        self.driving: dict[str, asyncio.Task[Any] | None] = {}  # the runs at the top that this process has
        self.offer = self._offer
        self.handover = Dispatcher(self, self.leases) if isinstance(self.leases, SharedLeases) else None
        self.records.clock = lambda: self.clock()
        self.clear_litter()

    def clear_litter(self) -> None:
        """Remove the drafts, temporary folders and stand-in files that killed processes have left."""
        temporary.sweep()
        control_files.clear_stand_ins(self.layout)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Connections stay open until the last user leaves."""
        with self.home.held(asyncio.get_running_loop()):
            self._users += 1
            try:
                yield
            finally:
                self._users -= 1
                if not self._users:
                    await self.shells.close_all()
                    await asyncio.gather(self.model_registry.close(), self.servers.close())

    @asynccontextmanager
    async def held_open(self) -> AsyncIterator[None]:
        """Like `connected`, for a program that stays for further turns. Background jobs then outlast a run."""
        async with self.connected():
            self.holders += 1
            try:
                yield
            finally:
                self.holders -= 1

    def can_stop(self, run: str) -> bool:
        return run in self.driving or bool(self.handover and self.handover.has(run) and self.records.top_of(run) == run)

    def owner_only(self) -> None:
        owner_only(self.layout)

    def recover(self) -> None:
        """Account for what commands did while the process that watched them died."""
        self.clear_litter()
        self.shells.settle_between_turns()
        ours = {shell.context.run.id for shell in self.shells}
        for marker in watch_markers.all_markers(self.layout):
            if marker.name not in ours and not self.leases.driven(marker.name):
                with suppress(UsageError, FileNotFoundError), self.leases.claim(marker.name):
                    if Watcher.abandoned(marker):
                        folder = self.records.get(marker.name).contract.folder
                        recorder = self.recorder(folder).load(marker.name)
                        watcher = Watcher(self.stores, Path(folder), self.settings.sandbox, sandboxed=True)
                        has_ended = recorder.run.status not in (Status.RUNNING, Status.WAITING)
                        watcher.recover(recorder, marker, run_had_ended=has_ended)
        self.landing.recover()
        self.keeper.recover()
        self.labels.catch_up()

    def clean(self, run: str) -> None:
        folder = self.records.get(run).contract.folder
        self.shells.clean(self.recorder(folder).load(run).conversation.shell)
        with self.leases.hold(run):
            _move_on(recorder := self.recorder(folder).load(run))
            recorder.record(ev.Cleaned(), durable=True)

    async def start(
        self,
        contract: Contract,
        previous: str | None,
        terms: RunOptions,
        work: Work = run_until_stopped,
        forked: tuple[str, int] | None = None,
        name: str | None = None,
    ) -> Run:
        """The caller has recovered, since it must before it reads any file for the contract."""
        self.owner_only()
        self.shells.stop_waiting_commands(previous or "")
        with self.leases.hold(run := name or recording.new_id()):
            return await self._start(run, ev.Started(contract=contract, previous=previous, forked=forked), terms, work)

    async def _start(self, run: str, started: ev.Started, terms: RunOptions, work: Work = run_until_stopped) -> Run:
        contract, previous = completed(self.layout, started.contract, child=False)[0], started.previous
        recorder = self.recorder(contract.folder)
        with ExitStack() as briefly:
            if previous:
                briefly.enter_context(self.leases.hold(previous))
                choice = self._take_up(recorder, previous).choice
                terms = terms if environ().get("REMIT_MODEL") else replace(terms, choice=choice)
            elif started.forked:
                recorder.load(*started.forked)
            # Bad settings must show before anything is recorded.
            context, driven = build_run_context(self, recorder, run, contract, terms)
            frame(self.layout, context.agent, ())
            away = await self._workers_for(contract, driven, work)
            if previous:
                _move_on(recorder)
            recorder.listener = on_loop(terms.listener)
            level = starting_level(self, context.agent, context.settings, as_child=False)
            recorder.start(run, started.model_copy(update={"contract": contract}), level)
        return await self.drive(context, driven, work, away)

    async def _workers_for(self, contract: Contract, driven: ev.RunConfigured, work: Work) -> Dispatcher | None:
        """None for a run that is driven here: one that needs this process's code, or a folder that only it has."""
        if not self.handover or driven.by_program or work is not run_until_stopped:
            return None
        return self.handover if await self.handover.reaches(Path(contract.folder)) else None

    async def chore(
        self,
        contract: Contract,
        terms: RunOptions,
        work: BuiltinJob,
        previous: str | None = None,
        name: str | None = None,
    ) -> Run:
        """A run whose work is code's. It has a record, a budget and a token like any other."""
        self.recover()
        return await self.start(contract, previous, terms, _as_work(work), name=name)

    async def once(
        self, run: str, draw: Callable[[], Contract], terms: RunOptions, chore: BuiltinJob | None = None
    ) -> Run | None:
        """Start the run of this id, or carry on with it unless it is done or waits. None if another process has it."""
        if self.leases.held(run):
            return None
        with suppress(ConflictError, TakenError), self.leases.hold(run):
            self.landing.recover()
            self.labels.catch_up()
            work = _as_work(chore) if chore else run_until_stopped
            if not self.journal.started(run):
                return await self._start(run, ev.Started(contract=draw()), terms, work)
            return await self._resume(run, terms, {}, work)
        return None

    async def _offer(self, terms: RunOptions, run: str, contract: Contract) -> Run | None:
        """Put an action on the sheet."""
        if self.records.exists(run) and self.journal.status(run) is not Status.RUNNING:
            return self.records.get(run)
        return await self.once(run, lambda: contract, RunOptions(terms.model, choice=terms.choice))

    def write_sheet(self) -> None:
        with suppress(RemitError, OSError):  # `remit actions` lists them all the same, and says what is wrong
            action_sheet_writer.write(self.layout, self.journal, self.settings.local(self.clock()))

    def release_parked(self) -> None:
        """Of those that another process has taken up, or that have been given up."""
        for shell in self.shells:
            run = shell.context.run
            if shell.is_in_turn and run.status is Status.WAITING and self.journal.status(run.id) is not Status.WAITING:
                self.shells.close(shell)

    async def resume(self, run: str, terms: RunOptions, answers: Mapping[str, Answer] | None = None) -> Run:
        """`answers` is by approval id. A child is resumed through the run at the top of its tree."""
        self.owner_only()
        self.recover()
        with self.leases.hold(top := self.records.top_of(run)):
            return await self._resume(top, terms, answers or {})

    async def _resume(
        self, run: str, terms: RunOptions, answers: Mapping[str, Answer], work: Work = run_until_stopped
    ) -> Run:
        recorder = self.recorder(self.records.get(run).contract.folder, on_loop(terms.listener))
        state = self._take_up(recorder, run)
        if state.contract.chore and work is run_until_stopped:
            raise UsageError(f"`{state.contract.chore}` carries on with that.")
        if state.status is Status.DONE:
            return state
        terms = replace(terms, choice=state.choice, limits={**state.overrides, **terms.limits})
        terms = replace(terms, container=terms.container or state.container)
        context, driven = build_run_context(self, recorder, run, state.contract, terms)
        away = await self._workers_for(state.contract, driven, work)
        asking = [each for each, _ in descend(self.journal, state.children) if each.questions]
        approval_answers.require_tools(context, [state, *asking], answers)
        below = [self.recorder(state.contract.folder).load(each.id) for each in asking if answers]
        approval_answers.record(context, [recorder, *below], answers)
        if any(answer.always or answer.project for answer in answers.values()):  # the new rule counts at once
            context, driven = build_run_context(self, recorder, run, state.contract, terms)
        return await self.drive(context, driven, work, away)

    def _take_up(self, recorder: Recorder, run: str) -> Run:
        if successor := self.journal.successor(run):
            raise UsageError(f"The conversation of run {run} has gone on, in run {successor}.")
        if parent := recorder.load(run).run.parent:
            raise UsageError(f"Run {run} is a child of run {parent}. To go on from it: `remit fork {run}`.")
        return recorder.run

    async def drive(
        self,
        context: RunContext,
        driven: ev.RunConfigured,
        work: Work = run_until_stopped,
        away: Dispatcher | None = None,
    ) -> Run:
        """Under the run's lease: here, or by the workers."""
        if not away:
            return await self._drive(context, driven, work)
        context.recorder.record(driven.model_copy(update={"choice": driven.choice or environ().get("REMIT_MODEL")}))
        self.driving[context.run.id] = asyncio.current_task()
        try:
            return await away.drive(context.run, context.listener)
        finally:
            del self.driving[context.run.id]

    async def _drive(self, context: RunContext, driven: ev.RunConfigured, work: Work) -> Run:
        context.recorder.record(driven)
        began = context.run.updated
        self.shells.current(context)  # from here on, what its jobs do is put down to this run
        if context.rung:
            context.listener(Notice(context.rung.notice))
        async with self.connected():
            self.driving[context.run.id] = asyncio.current_task()
            try:
                return await work(context)
            finally:
                del self.driving[context.run.id]
                self._close_unused_shells(context)
                with suppress(OSError):  # the next run tries again
                    expire(self.layout, self.history, context.settings.sandbox, time.time())
                if context.run.contract.action:
                    self.write_sheet()
                if context.settings.tracing and not (context.parent or context.parked):
                    telemetry.export(self.journal, context.settings.tracing, context.recorder, began)

    def _close_unused_shells(self, context: RunContext) -> None:
        """A run that waits keeps its own and its children's, so that their commands can go on. A worker keeps none."""
        if context.run.status is not Status.WAITING or self.is_worker:
            for shell in self.shells:
                if shell.is_in_turn and context.run.id in (above.run.id for above in shell.context.chain):
                    self.shells.close(shell)


def _as_work(chore: BuiltinJob) -> Work:
    async def done(context: RunContext) -> ev.Stopped:
        return await chore(context) or DONE

    return lambda context: drive_a_chore(context, done)


def _move_on(recorder: Recorder) -> None:
    close_open_calls(recorder)
    abandon(recorder, recorder.run.children)
    if recorder.run.status in (Status.WAITING, Status.RUNNING):
        recorder.record(ev.Stopped(status=Status.CANCELLED, reason="The conversation went on without it."))

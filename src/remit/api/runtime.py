"""Start, resume and recover runs."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from remit.api import answering
from remit.api.equipping import Terms, equip
from remit.api.parts import Parts
from remit.api.records import DESCRIBER
from remit.context.frame import agent_file, frame
from remit.core import events as ev
from remit.core.contract import Contract
from remit.core.errors import UsageError
from remit.core.events import Status
from remit.core.live import Notice
from remit.core.run import Run
from remit.core.threads import on_loop
from remit.core.tool import Tool
from remit.engine import recorder as recording
from remit.engine.approvals import Answer
from remit.engine.commands import Commands
from remit.engine.dispatch import close_open_calls
from remit.engine.drive import Drive
from remit.engine.loop import drive_to_a_stop
from remit.engine.recorder import Recorder
from remit.engine.watch import Watch
from remit.guard.hooks import Function
from remit.guard.processes import inside_a_run
from remit.store import control_files
from remit.store.journal import ConflictError
from remit.store.layout import Layout

Work = Callable[[Drive], Awaitable[Run]]


class Runtime(Parts):
    def __init__(
        self, layout: Layout, tools: Sequence[Tool], hooks: Mapping[str, Sequence[Function]] | None = None
    ) -> None:
        super().__init__(layout, tools, hooks or {})
        self._commands: dict[str, Commands] = {}  # of the runs that are parked
        self._users = 0

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Connections stay open until the last user leaves."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                self._stop_parked(*self._commands)
                await asyncio.gather(self.roster.close(), self.servers.close())

    def _stop_parked(self, *runs: str) -> None:
        for commands in filter(None, [self._commands.pop(run, None) for run in runs]):
            with suppress(ConflictError):  # another process has taken the run up; recovery accounts for the rest
                commands.stop(for_good=False)

    def owner_only(self) -> None:
        if inside_a_run(self.layout.root):
            raise UsageError("Only the owner can do that, and this was started by a run.")

    def recover(self) -> None:
        """Account for what commands did while the process that watched them died."""
        for marker in (self.layout.state / "watching").glob("[!.]*"):
            if marker.name not in self._commands and not self.leases.held(marker.name):
                with suppress(UsageError, FileNotFoundError), self.leases.hold(marker.name):
                    if Watch.abandoned(marker):
                        folder = self.records.get(marker.name).contract.folder
                        watch = Watch(self.stores, Path(folder), self.settings.sandbox, sandboxed=True)
                        watch.recover(self.recorder(folder).load(marker.name), marker)
        control_files.clear_stand_ins(self.layout)
        self.labels.catch_up()

    def clean(self, run: str) -> None:
        self._stop_parked(run)
        with self.leases.hold(run):
            _move_on(recorder := self.recorder(self.records.get(run).contract.folder).load(run))
            recorder.record(ev.Cleaned(), durable=True)

    async def start(self, contract: Contract, previous: str | None, terms: Terms, work: Work = drive_to_a_stop) -> Run:
        self.owner_only()
        self.recover()
        self._stop_parked(previous or "")
        recorder, run = self.recorder(contract.folder), recording.new_id()
        with ExitStack() as leases:
            leases.enter_context(self.leases.hold(run))
            with ExitStack() as briefly:
                if previous:
                    briefly.enter_context(self.leases.hold(previous))
                    self._take_up(recorder, previous)
                # Bad settings must show before anything is recorded.
                choice = recorder.run.choice if previous and not os.environ.get("REMIT_MODEL") else None
                drive, driven = equip(self, recorder, contract, terms, choice, {})
                frame(self.layout, agent_file(self.layout, contract.agent), ())
                if previous:
                    _move_on(recorder)
                recorder.listener = on_loop(terms.listener)
                recorder.start(run, contract, previous)
            return await self._drive(drive, driven, work)

    async def resume(self, run: str, terms: Terms, answers: Mapping[str, Answer] | None = None) -> Run:
        """`answers` is by approval id."""
        self.owner_only()
        self.recover()
        with self.leases.hold(run):
            recorder = self.recorder(self.records.get(run).contract.folder, on_loop(terms.listener))
            state = self._take_up(recorder, run)
            if state.contract.agent == DESCRIBER:
                raise UsageError("`remit index --describe` carries on with that.")
            if state.status is Status.DONE:
                return state
            drive, driven = equip(self, recorder, state.contract, terms, state.choice, state.overrides)
            answering.record(drive, answers or {})
            if any(answer.always for answer in (answers or {}).values()):  # the new rule counts at once
                drive, driven = equip(self, recorder, state.contract, terms, state.choice, state.overrides)
            return await self._drive(drive, driven)

    def _take_up(self, recorder: Recorder, run: str) -> Run:
        if successor := self.journal.successor(run):
            raise UsageError(f"The conversation of run {run} has gone on, in run {successor}.")
        return recorder.load(run).run

    async def _drive(self, drive: Drive, driven: ev.Driven, work: Work = drive_to_a_stop) -> Run:
        drive.recorder.record(driven)
        drive.commands = self._commands.pop(drive.run.id, drive.commands)
        drive.commands.drive = drive
        if drive.rung:
            drive.listener(Notice(f"The budget is {drive.rung.name.capitalize()}: {drive.rung.meaning}."))
        async with self.connected():
            try:
                return await work(drive)
            finally:
                self._commands[drive.run.id] = drive.commands
                if drive.run.status is not Status.WAITING:
                    self._stop_parked(drive.run.id)


def _move_on(recorder: Recorder) -> None:
    close_open_calls(recorder)
    if recorder.run.status in (Status.WAITING, Status.RUNNING):
        recorder.record(ev.Stopped(status=Status.CANCELLED, reason="The conversation went on without it."))

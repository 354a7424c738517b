"""The parts that a workspace's runs share, and how a run is put on them."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import ValidationError

from remit.api import answering
from remit.api.records import DESCRIBER, Records
from remit.context.frame import agent_file, frame
from remit.core import events as ev
from remit.core.artifact import Artifact
from remit.core.contract import Contract, Limits
from remit.core.errors import UsageError
from remit.core.events import Status
from remit.core.live import Listener, Notice, ignore
from remit.core.model import Model
from remit.core.run import Run
from remit.core.secrets import Secrets, secrets_among
from remit.core.threads import on_loop
from remit.core.tool import Tool
from remit.engine import recorder as recording
from remit.engine.approvals import Answer
from remit.engine.commands import Commands
from remit.engine.dispatch import close_open_calls
from remit.engine.drive import Drive
from remit.engine.loop import drive_to_a_stop
from remit.engine.patches import Patches
from remit.engine.recorder import Clock, Recorder
from remit.engine.toolbox import Toolbox
from remit.engine.watch import Stores, Watch
from remit.guard import budget
from remit.guard.budget import Rung
from remit.guard.hooks import Function, Hooks
from remit.guard.labels import Labels
from remit.guard.processes import inside_a_run
from remit.guard.rules import compile_rules
from remit.models.roster import TIERS, Roster
from remit.search.finder import Finder
from remit.search.items import Shelf
from remit.search.library import own_tools
from remit.store import references, settings_file
from remit.store.history import History
from remit.store.journal import ConflictError, Journal
from remit.store.layout import Layout
from remit.store.leases import Leases
from remit.store.ledger import Ledger
from remit.store.settings import Settings
from remit.tools.fetch import FETCH
from remit.tools.find import find_tool
from remit.tools.mcp.servers import Servers
from remit.tools.read import READ
from remit.tools.shell import JOB, SHELL
from remit.tools.web_search import web_search_tool
from remit.tools.write import EDIT, WRITE

MOST_LISTED = 8  # of the caller's tools; with more, they go into the library
Work = Callable[[Drive], Awaitable[Run]]


@dataclass(frozen=True)
class Terms:
    """What the caller chose for one drive of a run."""

    model: str | Model | None = None
    limits: Mapping[str, float] = field(default_factory=dict)
    listener: Listener = ignore


class Runtime:
    def __init__(
        self, layout: Layout, tools: Sequence[Tool], hooks: Mapping[str, Sequence[Function]] | None = None
    ) -> None:
        layout.create()
        self.layout, self.tools = layout, tools
        self.clock: Clock = recording.now
        self.journal = Journal(layout.state)
        self.leases = Leases(layout.state / "running")
        self.records = Records(self.journal, self.leases)
        self.history = History(layout.state / "history")
        self.hooks = hooks or {}
        self.ledger = Ledger(self.journal)
        self.labels = Labels(layout, Journal(layout.state))  # with a connection of its own, for other threads
        self.patches = Patches(layout, self.journal, self.history, lambda: self.clock())
        self._stores = Stores(layout, self.history, self.labels, self.patches)
        self._commands: dict[str, Commands] = {}  # of the runs that are parked
        self.servers = Servers(layout)
        self._finders: dict[tuple[Path, str], Finder] = {}
        self.roster = Roster(layout)
        self._users = 0

    @property
    def settings(self) -> Settings:
        """Read afresh, so that a hand edit counts from the next run on."""
        return settings_file.load(self.layout.settings)

    def _own_tools(self) -> tuple[list[Tool], list[Tool]]:
        """The caller's tools that are listed in every request, and all that are reached through `use`."""
        web = [FETCH, *([web_search_tool(settings)] if (settings := self.settings.web).search else [])]
        if len(self.tools) <= MOST_LISTED:
            return list(self.tools), web
        return [], [*web, *(replace(tool, item=("tool", tool.name)) for tool in self.tools)]

    def finder(self, folder: Path) -> Finder:
        def shelves() -> list[Shelf]:
            return [own_tools([tool.spec for tool in self._own_tools()[1]]), self.servers.shelf()]

        self.servers.reload()
        key = folder, self.settings.search.model
        self._finders[key] = self._finders.get(key) or Finder(self.layout, *key, shelves)
        return self._finders[key]

    def secrets(self, folder: str = "") -> Secrets:
        settings = self.settings
        given = [text for each in settings.providers.values() for text in (each.api_key, each.base_url) if text]
        given += filter(None, (settings.web.api_key, settings.web.url))
        self.servers.reload()
        for server in self.servers.config.servers.values():
            given += secrets_among(server.env | server.headers | server.oauth)
        return Secrets(
            os.environ, [*given, *references.from_keyring.values()], f"{self.layout.root} {folder} {settings.rules}"
        )

    def recorder(self, folder: str = "", listener: Listener = ignore) -> Recorder:
        return Recorder(self.journal, self.secrets(folder), self.clock, listener)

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
                        watch = Watch(self._stores, Path(folder), self.settings.sandbox, sandboxed=True)
                        watch.recover(self.recorder(folder).load(marker.name), marker)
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
                drive, driven = self._equip(recorder, contract, terms, choice, {})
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
            drive, driven = self._equip(recorder, state.contract, terms, state.choice, state.overrides)
            answering.record(drive, answers or {})
            if any(answer.always for answer in (answers or {}).values()):  # the new rule counts at once
                drive, driven = self._equip(recorder, state.contract, terms, state.choice, state.overrides)
            return await self._drive(drive, driven)

    def _take_up(self, recorder: Recorder, run: str) -> Run:
        if successor := self.journal.successor(run):
            raise UsageError(f"The conversation of run {run} has gone on, in run {successor}.")
        return recorder.load(run).run

    def _equip(
        self, recorder: Recorder, contract: Contract, terms: Terms, choice: str | None, overrides: Mapping[str, float]
    ) -> tuple[Drive, ev.Driven]:
        settings, folder = self.settings, Path(contract.folder)
        if not (contract.folder and folder.is_dir()):
            raise UsageError(f"The run's working folder {contract.folder} is gone.")

        def model_for(agent: Artifact, rung: Rung) -> Model:
            wanted = str(agent.meta.get("model") or "default")
            chosen = terms.model or choice or os.environ.get("REMIT_MODEL") or wanted
            if chosen == wanted and wanted not in TIERS and rung >= Rung.YELLOW:  # an agent's own choice gives way
                chosen = "large" if wanted in settings.tiers.large else "default" if rung >= Rung.ORANGE else wanted
            return self.roster.choose(
                rung.tier(chosen) if isinstance(chosen, str) and chosen in TIERS else chosen, settings
            )

        rung = budget.rung(budget.windows(self.ledger, settings.budget, self.clock().timestamp(), [contract.agent]))
        model, finder = model_for(agent_file(self.layout, contract.agent), rung), self.finder(folder)
        listed, unlisted = self._own_tools()
        core = [READ, WRITE, EDIT, SHELL, find_tool(finder, on_loop(terms.listener))]
        toolbox = Toolbox([*core, *listed], [*unlisted, JOB], self.servers, finder, self.layout)
        overrides = {**overrides, **terms.limits}
        driven = ev.Driven(
            model=model.name,
            limits=_limits(settings.run_limits(contract.agent), overrides),
            rules=compile_rules(settings.rules, self.layout, folder, toolbox.tools),
            choice=terms.model if isinstance(terms.model, str) else choice,
            overrides=overrides,
        )
        drive = Drive(
            recorder=recorder,
            settings=settings,
            layout=self.layout,
            model=model,
            model_for=model_for,
            toolbox=toolbox,
            finder=finder,
            commands=Commands(self._stores),
            hooks=Hooks(settings.hooks, self.hooks, self.layout, folder, recorder.secrets),
            history=self.history,
            labels=self.labels,
            patches=self.patches,
            ledger=self.ledger,
            leases=self.leases,
            rung=rung,
        )
        return drive, driven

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


def _limits(usual: Limits, overrides: Mapping[str, float]) -> Limits:
    try:
        return Limits.model_validate(usual.model_dump() | dict(overrides))
    except ValidationError as error:
        first = error.errors()[0]
        known = f"the limits are {', '.join(Limits.model_fields)}"
        problem = known if first["type"] == "extra_forbidden" else first["msg"].replace("Input", "it")
        raise UsageError(f'The limit "{first["loc"][0]}" is wrong: {problem}.') from error

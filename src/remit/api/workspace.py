"""`Workspace`, the public Python API."""

import copy
import functools
import inspect
import os
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack
from itertools import islice
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, get_args

from remit.api import fork, request_contract
from remit.api.action_sheet import Actions
from remit.api.agents import Agents
from remit.api.approval_outcome import find_waiting_approval
from remit.api.approver import ask_approver
from remit.api.attachments import load_invoked_skill, read_attachment, refuse_denied, wrap_document
from remit.api.caller_tokens import Callers
from remit.api.conversations import Conversations
from remit.api.lab_experiments import Experiments
from remit.api.library_search import Library
from remit.api.library_upkeep import Maintenance
from remit.api.memory import Memory
from remit.api.provenance import Link, Node, tree, why
from remit.api.reminders import Reminders
from remit.api.rules_trust_and_spending import Oversight
from remit.api.run_options import Options
from remit.api.skill_evolution import Evolution
from remit.api.task_pools import Tasks
from remit.api.triggers import Triggers
from remit.api.undone_reminders import describe_reminders
from remit.api.waiting import Waiting
from remit.context.breakdown import Breakdown, build_breakdown
from remit.core import registry
from remit.core.contract import Contract
from remit.core.errors import UsageError
from remit.core.events import ContextAdded, Event, Failure, Status
from remit.core.model import Model
from remit.core.pasted_keys import advise_on_pasted_key, mask_pasted_keys
from remit.core.plugin import PluginCheck
from remit.core.run import Run
from remit.core.tool import Tool
from remit.core.trust import Trust
from remit.core.updates import Notice, ignore
from remit.core.view import PromptPart
from remit.engine.calls.approvals import Answer, Approval, list_pending
from remit.engine.changes.undo import UndoReport, undo
from remit.engine.recorder import id_for
from remit.engine.replay import ReplayedEvent, replay
from remit.guard.hooks import HookFunction, HookMoment
from remit.memory.tools import remember_command_job
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.store.fs.layout import Layout
from remit.store.journal.repair import repair
from remit.store.journal.verify import Audit, verify
from remit.tools.function_schema import describe_type
from remit.tools.functions import tool

PathLike = str | os.PathLike[str]
P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate["Workspace", P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Workspace", P], T]:
    """Wrap an async method so that code that is not async can call it."""

    @functools.wraps(method)
    def blocking(self: "Workspace", /, *arguments: P.args, **named: P.kwargs) -> T:
        return self.wait(method(self, *arguments, **named))

    return blocking


class Workspace:
    """A folder of Markdown and the agent that lives in it.

    `async with workspace:` or `with workspace:` keeps connections open between runs. Without it, each run opens and
    closes its own. One may be shared between threads.
    """

    def __init__(
        self,
        path: PathLike | None = None,
        *,
        folder: PathLike | None = None,
        model: str | Model | None = None,
        tools: Iterable[Tool | Callable[..., Any]] = (),
        hooks: Mapping[HookMoment, HookFunction | Sequence[HookFunction]] | None = None,
        checks: Mapping[str, PluginCheck] | None = None,
    ) -> None:
        """Open or create the workspace at `path`.

        `folder` is where runs work: by default the workspace itself. Contracts name `checks` as `plugin: NAME`.
        """
        own_tools = [given if isinstance(given, Tool) else tool(given) for given in tools]
        names = [*registry.reserved_tool_names(), *(own_tool.name for own_tool in own_tools)]
        for name in names:
            if names.count(name) > 1:
                raise UsageError(f'There is already a tool "{name}". Rename yours: tool(function, name="...").')
        layout = self._layout(path)
        unknown = set(hooks or {}) - set(get_args(HookMoment))
        if unknown:
            raise UsageError(f'There is no hook "{min(unknown)}". They are: {", ".join(get_args(HookMoment))}.')
        self._runtime = Runner(
            layout, own_tools, {moment: [hook] if callable(hook) else hook for moment, hook in (hooks or {}).items()}
        )
        self._runtime.checks = dict(checks or {})
        self.path = layout.root
        self.model = _check_model(model)
        self._work_in(Path(folder) if folder else layout.root)

    def _layout(self, path: PathLike | None) -> Layout:
        return Layout.select(path)

    def _work_in(self, folder: Path) -> None:
        """Set the working folder, and create the facades for it."""
        self._opened: list[AbstractAsyncContextManager[None]] = []
        self._entered: list[ExitStack] = []
        self.folder = self._runtime.layout.working_folder(folder)
        self.oversight = Oversight(self._runtime, self.folder)
        self.library = Library(self._runtime, self.folder)
        self.agents = Agents(self._runtime, self.folder, self._run_options)
        self.memory = Memory(self._runtime, self.folder, self._run_options)
        self.waiting = Waiting(self._runtime, self.memory)
        self.tasks = Tasks(self._runtime, self.folder, self._run_options)
        self.triggers = Triggers(self._runtime, self._run_options)
        self.reminders = Reminders(self._runtime)
        self.evolution = Evolution(self._runtime, self._run_options)
        self._studies = Experiments(self._runtime, self._run_options)
        self.tending = Maintenance(self._runtime, self.folder, self._run_options)
        self.callers = Callers(self._runtime, self._run_options)
        self.conversations = Conversations(self._runtime, self.folder, self._run_options, self._ask_approver)
        self.actions = Actions(self._runtime, self._resume)

    def at(self, folder: PathLike) -> Self:
        """Return the same workspace, sharing its connections, for runs in another working folder."""
        other = copy.copy(self)
        other._work_in(Path(folder))
        return other

    async def __aenter__(self) -> Self:
        connected = self._runtime.held_open()
        await connected.__aenter__()
        self._opened.append(connected)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._opened.pop().__aexit__(None, None, None)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self._runtime.event_loop.held())
            self.wait(self.__aenter__())
            stack.callback(lambda: self.wait(self.__aexit__()))
            self._entered.append(stack.pop_all())
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.pop().close()

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Run any async method from code that is not async: `workspace.wait(workspace.resume())`."""
        return self._runtime.event_loop.wait(work)

    async def run(
        self,
        text: str,
        *,
        after: str | Run | None = None,
        attach: PathLike | Iterable[PathLike | PromptPart] = (),
        documents: Mapping[str, str] | None = None,
        critical: bool = False,
        agent: str | None = None,
        contract: str | Mapping[str, Any] | None = None,
        until: str | Iterable[str] = (),
        checks: Iterable[str | Mapping[str, Any]] = (),
        schema: Mapping[str, Any] | type[Any] | None = None,
        repairs: int | None = None,
        staged: bool = False,
        protect: str | Iterable[str] = (),
        untrusted: Mapping[str, str] | None = None,
        key: str | None = None,
        plan: bool = False,
        channel: str | None = None,
        **options: Unpack[Options],
    ) -> Run:
        """Do what `text` asks, and return the run when it stops.

        Failing, halting and waiting are statuses of the result. Only wrong usage and unusable storage raise.

        Args:
            after: Continue this run's conversation.
            attach: Files to attach.
            documents: Texts to attach, by name. `untrusted` is the same, for text that strangers wrote.
            critical: Run even when the budget level is Red.
            agent: The name of an agent or a team.
            contract: The name of a contract, or its keys.
            until: Commands that must succeed before the run is done. Its `checks` must hold too.
            schema: What the answer must fit.
            repairs: How many times the agent may try again after a failed check.
            staged: Apply the run's writes only if it passes its checks.
            protect: Paths that the run must not change. Implies `staged`.
            key: Requests with the same key are one run, so a caller that crashed can simply ask again.
            plan: Only read, and answer with a plan.
            channel: Where the owner is: "terminal", "console", "editor" or the name of a chat channel.
        """
        if not text.strip():
            raise UsageError("The request is empty. Say what you want done.")
        runtime = self._runtime
        run_id = None if key is None else id_for("request", key)
        earlier = await self._find_keyed_run(run_id, options) if run_id else None
        if earlier:
            return earlier
        runtime.recover()
        advice = advise_on_pasted_key(text)
        if advice:
            text = mask_pasted_keys(text)
            self._run_options(options).listener(Notice(advice))
        inputs = self._read_inputs(text, attach, documents or {}, untrusted or {})
        previous = runtime.records.last_turn(runtime.records.id_of(after)) if after else None
        all_checks = _collect_checks(until, checks)
        if not (schema is None or isinstance(schema, Mapping)):
            schema = describe_type(schema, f"{schema!r:.80} has")[1]
        bare = Contract(intent=text, inputs=inputs, folder=str(self.folder), critical=critical, staged=staged)
        bare = bare.model_copy(update={"planning": plan, "channel": channel})
        run_options = self._run_options(options)
        remembering = remember_command_job(runtime.memory_writer, text)
        if remembering:
            bare = bare.model_copy(update={"chore": "/remember"})
            return await runtime.start_builtin_job(bare, run_options, remembering, previous, run_id)
        async with runtime.connected():
            complete = await request_contract.build_contract(
                runtime,
                bare,
                run_options,
                previous,
                agent,
                contract,
                checks=all_checks,
                output_schema=schema,
                repairs=repairs,
                protect=[protect] if isinstance(protect, str) else list(protect),
            )
            return await self._ask_approver(await runtime.start(complete, previous, run_options, name=run_id), options)

    run_sync = _blocking(run)

    def _read_inputs(
        self,
        text: str,
        attach: PathLike | Iterable[PathLike | PromptPart],
        documents: Mapping[str, str],
        untrusted: Mapping[str, str],
    ) -> tuple[PromptPart, ...]:
        runtime = self._runtime
        attached = [attach] if isinstance(attach, str | os.PathLike) else list(attach)
        files = [Path(item) for item in attached if not isinstance(item, PromptPart)]
        if files:
            refuse_denied(files, runtime.settings, runtime.layout, self.folder, runtime.tools)
        return (
            *(read_attachment(file, runtime.layout, runtime.labels, self.folder) for file in files),
            *(item for item in attached if isinstance(item, PromptPart)),
            *(wrap_document(name, content) for name, content in documents.items()),
            *(wrap_document(name, content, Trust.UNTRUSTED) for name, content in untrusted.items()),
            *load_invoked_skill(text, runtime.layout, self.folder),
        )

    async def _find_keyed_run(self, run_id: str, options: Options) -> Run | None:
        """Return the run that the same key started before, if any. One that was cut off is resumed first."""
        await self.conversations.wait_until_stopped(run_id)
        run = self._runtime.records.find(run_id)
        was_cut_off = run and run.failure in (Failure.CRASH, Failure.CANCELLED) and not run.contract.chore
        if was_cut_off and not self._runtime.journal.successor(run_id):
            return await self._resume(run_id, {}, options)
        return run

    async def fork(
        self, source: str | Run | Path, text: str = "", *, at: int | None = None, **options: Unpack[Options]
    ) -> Run:
        """Start a new run from another as it was after step `at`, or from a `fork.md`. Files stay as they are now."""
        runtime = self._runtime
        runtime.recover()
        run_options = self._run_options(options)
        async with runtime.connected():
            if isinstance(source, Path):
                run = await fork.as_described(runtime, self.folder, source, text, run_options)
            else:
                run = await fork.at_step(runtime, runtime.records.id_of(source), at, text, run_options)
            return await self._ask_approver(run, options)

    async def resume(self, run: str | Run | None = None, **options: Unpack[Options]) -> Run:
        """Resume a run that was interrupted, stopped, halted or failed; by default the latest."""
        records = self._runtime.records
        name = records.id_of(run) if run else records.latest_unfinished()
        if not name:
            raise UsageError("There is no unfinished run to resume.")
        return await self._resume(name, {}, options)

    async def approve(
        self,
        approval: str | Approval,
        *,
        arguments: dict[str, Any] | None = None,
        always: bool = False,
        project: bool = False,
        **options: Unpack[Options],
    ) -> Run:
        """Approve a waiting call once, and resume its run. `arguments` replace the call's own.

        `always` also writes a rule that allows it from now on, and `project` one that does so only in this project.
        """
        waiting = find_waiting_approval(self._runtime, approval, approved=True)
        if waiting.expires <= self._runtime.clock():
            raise UsageError(f'The approval "{waiting.id}" has expired. `remit resume {waiting.run}` asks again.')
        answer = Answer(arguments=arguments, always=always, project=project)
        return await self._resume(waiting.run, {waiting.id: answer}, options)

    async def reject(self, approval: str | Approval, reason: str = "", **options: Unpack[Options]) -> Run:
        """Reject a waiting call, and resume its run. The model is told the reason."""
        waiting = find_waiting_approval(self._runtime, approval, approved=False)
        return await self._resume(waiting.run, {waiting.id: Answer(False, reason)}, options)

    def approvals(self) -> list[Approval]:
        """List the calls that wait for the owner, except those that have expired."""
        return [approval for approval in self._runtime.records.approvals() if approval.expires > self._runtime.clock()]

    def runs(self, limit: int | None = None, *, children: bool = False) -> list[Run]:
        """List runs, newest first."""
        return list(islice(self._runtime.records.newest_first(children=children), limit))

    def get(self, run: str | Run) -> Run:
        return self._runtime.records.get(self._runtime.records.id_of(run))

    def events(self, run: str | Run) -> list[Event]:
        return self._runtime.journal.events(self._runtime.records.id_of(run))

    def tree(self, run: str | Run) -> Node:
        """Return the run and its descendants, each with how its contract ended."""
        return tree(self._runtime.records, self._runtime.records.id_of(run))

    def why(self, subject: str | Run | Path) -> Link:
        """Follow a file or a run's answer back to the runs, files and sources that it came from."""
        return why(self._runtime, self.folder, subject)

    def land(self, run: str | Run) -> list[Path]:
        """Apply the staged writes of a run whose checks failed. `undo` can take them back."""
        return request_contract.apply_staged(self._runtime, self._runtime.records.id_of(run))

    def latest(self) -> Run | None:
        """Return the run to continue: the latest in this working folder, or else the latest of all."""
        newest = None
        for run in islice(self._runtime.records.newest_first(), 100):
            if not run.contract.upkeep:
                if run.contract.folder == str(self.folder):
                    return run
                newest = newest or run
        return newest

    def undo(self, run: str | Run | None = None) -> UndoReport:
        """Restore the files that a run changed; by default the latest that changed any, preferring this folder."""
        runtime = self._runtime
        runtime.owner_only()
        runtime.recover()
        chosen = self.get(run or self._latest_to_undo())
        if chosen.parent and not chosen.changes:
            root = runtime.records.top_of(chosen.id)
            raise UsageError(f"A child's writes are applied through its parent: `remit undo {root}`.")
        with runtime.leases.hold(chosen.id):
            recorder = runtime.recorder(chosen.contract.folder).load(chosen.id)
            changed = {Path(change.path) for change in recorder.run.changes}
            stopped = [job for path in changed for job in runtime.shells.stop_jobs_with_stand_ins(path)]
            reminders_before = describe_reminders(runtime, changed)
            report = undo(recorder, runtime.history, runtime.layout.state / "removed" / f"undo-{chosen.id}")
        report.reminders = {path: reminders_before[path] for path in report.removed if path in reminders_before}
        report.reminders |= describe_reminders(runtime, report.restored)
        report.stopped_jobs = [job.command for job in stopped]
        return report

    def _latest_to_undo(self) -> Run:
        records = self._runtime.records
        for run in islice(records.newest_first(), 100):
            if run.can_be_undone and run.contract.folder == str(self.folder):
                return run
        elsewhere = records.latest(lambda run: run.can_be_undone)
        if not elsewhere:
            raise UsageError("No run has changes to undo.")
        return elsewhere

    def clean(self, run: str | Run) -> None:
        """Drop everything below MEDIUM trust from the run's conversation, so that it is no longer tainted."""
        records = self._runtime.records
        self._runtime.owner_only()
        self._runtime.clean(records.last_turn(records.id_of(run)))

    def replay(self, run: str | Run) -> list[ReplayedEvent]:
        """Rebuild every view and decision of the run, and compare them with the record."""
        return replay(self._runtime.recorder(), self._runtime.records.id_of(run))

    def verify(self, *, reseal: bool = False) -> Audit:
        """Check the whole journal. With `reseal`, repair one that is damaged."""
        runtime = self._runtime
        audit = verify(runtime.layout.state)
        if not (reseal and audit.problem):
            return audit
        runtime.owner_only()
        runtime.close()
        try:
            return repair(runtime.layout)
        finally:  # all that was derived from the journal is out of date
            self._runtime = Runner(runtime.layout, runtime.tools, runtime.hooks)
            self._runtime.checks = runtime.checks
            self._runtime.clock = runtime.clock
            self._work_in(self.folder)

    def context(self, run: str | Run) -> Breakdown:
        """Return what is in the run's view, and why."""
        payloads = (event.payload for event in self.events(run))
        added = next((payload for payload in payloads if isinstance(payload, ContextAdded)), ContextAdded())
        recorder = self._runtime.recorder().load(self._runtime.records.id_of(run))
        return build_breakdown(recorder.view_builder, added.window, added.library)

    def _run_options(self, options: Options) -> RunOptions:
        """Check a caller's options, and fill in the workspace's model."""
        unknown = set(options) - set(Options.__annotations__)
        if unknown:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        on = options.get("on") or ignore
        if inspect.iscoroutinefunction(on):
            raise UsageError("`on` must be a plain function. To get updates in async code, pass a queue's put_nowait.")
        model = _check_model(options.get("model")) or self.model
        limits = options.get("limits") or {}
        return RunOptions(
            model, limits, on, container=options.get("container", False), keep_jobs=options.get("keep_jobs")
        )

    async def _resume(self, run: str, answers: dict[str, Answer], options: Options) -> Run:
        async with self._runtime.connected():
            return await self._ask_approver(
                await self._runtime.resume(run, self._run_options(options), answers), options
            )

    async def _ask_approver(self, run: Run, options: Options) -> Run:
        """Ask the approver and resume, for as long as the run waits and the approver answers.

        The run is parked on disk while the approver thinks, so nothing is lost if that takes for ever.
        """
        approver = options.get("approver")
        while approver and run.status is Status.WAITING:
            approvals = list_pending(self._runtime.journal, run.id)
            if not approvals:
                break
            answers = await ask_approver(approver, approvals)
            if answers is None:
                break
            run = await self._runtime.resume(run.id, self._run_options(options), answers)
        if run.status is Status.DONE and run.children:  # work with children has ended, so keep what they noted
            await self.memory.promote(run, only_if_noted=True, model=options.get("model"))
        return run


def _check_model(model: str | Model | None) -> str | Model | None:
    if not (model is None or isinstance(model, str) or hasattr(model, "reply")):
        raise UsageError("A model is a name or a ScriptedModel. For fallbacks, set `model` to a list in remit.toml.")
    return model


def _collect_checks(until: str | Iterable[str], checks: Iterable[str | Mapping[str, Any]]) -> list[Any]:
    """Put the commands and the other checks into one list. Either argument may be a single one."""
    commands = [until] if isinstance(until, str) else until
    others = [checks] if isinstance(checks, str | Mapping) else list(checks)
    if any(map(callable, others)):
        raise UsageError('Name a function: Workspace(checks={"NAME": function}), then checks=[{"plugin": "NAME"}].')
    return [*({"command": command} for command in commands), *others]

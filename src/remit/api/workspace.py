"""The public Python API."""

import copy
import functools
import inspect
import os
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack
from itertools import islice
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, get_args

from remit.api import fork as api_fork
from remit.api import request
from remit.api.actions import Actions
from remit.api.agents import Agents
from remit.api.approval_outcome import waiting_approval
from remit.api.attachments import attachment, document, invoked_skill, refuse_denied
from remit.api.callers import Callers
from remit.api.conversations import Conversations
from remit.api.evolution import Evolution
from remit.api.experiments import Experiments
from remit.api.library import Library
from remit.api.maintenance import Maintenance
from remit.api.memory import Memory
from remit.api.options import Options
from remit.api.oversight import Oversight
from remit.api.provenance import Link, Node, tree, why
from remit.api.tasks import Tasks
from remit.api.triggers import Triggers
from remit.context.breakdown import Breakdown, account
from remit.core import registry
from remit.core.contract import Contract
from remit.core.errors import UsageError
from remit.core.events import ContextAdded, Event, Failure, Status
from remit.core.model import Model
from remit.core.plugin import PluginCheck
from remit.core.run import Run
from remit.core.threads import in_thread
from remit.core.tool import Tool
from remit.core.trust import Trust
from remit.core.updates import ignore
from remit.engine.calls.approvals import Answer, Approval, pending
from remit.engine.changes.undo import Undo, undo
from remit.engine.recorder import id_for
from remit.engine.replay import Rebuilt, replay
from remit.guard.hooks import Function, Moment
from remit.memory.tools import by_command
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.store.fs.layout import Layout
from remit.store.journal import verify as journal_verify
from remit.store.journal.repair import repair
from remit.tools.function_schema import described
from remit.tools.functions import tool

PathLike = str | os.PathLike[str]
P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate["Workspace", P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Workspace", P], T]:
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
        hooks: Mapping[Moment, Function | Sequence[Function]] | None = None,
        checks: Mapping[str, PluginCheck] | None = None,
    ) -> None:
        """`folder` is where runs work: by default the workspace itself. Contracts name `checks` as `plugin: NAME`."""
        own = [each if isinstance(each, Tool) else tool(each) for each in tools]
        names = [*registry.reserved_tool_names(), *(each.name for each in own)]
        if taken := [name for name in names if names.count(name) > 1]:
            raise UsageError(f'There is already a tool "{taken[0]}". Rename yours: tool(function, name="...").')
        layout = self._layout(path)
        if unknown := set(hooks or {}) - set(get_args(Moment)):
            raise UsageError(f'There is no hook "{min(unknown)}". They are: {", ".join(get_args(Moment))}.')
        self._runtime = Runner(layout, own, {at: [f] if callable(f) else f for at, f in (hooks or {}).items()})
        self._runtime.checks = dict(checks or {})
        self.path, self.model = layout.root, _a_model(model)
        self._work_in(Path(folder) if folder else layout.root)

    def _layout(self, path: PathLike | None) -> Layout:
        return Layout.select(path)

    def _work_in(self, folder: Path) -> None:
        self._opened: list[AbstractAsyncContextManager[None]] = []
        self._entered: list[ExitStack] = []
        self.folder = self._runtime.layout.working_folder(folder)
        self.oversight = Oversight(self._runtime, self.folder)
        self.library = Library(self._runtime, self.folder)
        self.agents = Agents(self._runtime, self.folder, self._terms)
        self.memory = Memory(self._runtime, self.folder, self._terms)
        self.tasks = Tasks(self._runtime, self.folder, self._terms)
        self.triggers = Triggers(self._runtime, self._terms)
        self.evolution = Evolution(self._runtime, self._terms)
        self._studies = Experiments(self._runtime, self._terms)
        self.tending = Maintenance(self._runtime, self.folder, self._terms)
        self.callers = Callers(self._runtime, self._terms)
        self.conversations = Conversations(self._runtime, self.folder, self._terms, self._attended)
        self.actions = Actions(self._runtime, self._resume)

    def at(self, folder: PathLike) -> Self:
        """The same workspace, with its connections, for runs in another working folder."""
        other = copy.copy(self)
        other._work_in(Path(folder))
        return other

    async def __aenter__(self) -> Self:
        await (connected := self._runtime.held_open()).__aenter__()
        self._opened.append(connected)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._opened.pop().__aexit__(None, None, None)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self._runtime.home.held())
            self.wait(self.__aenter__())
            stack.callback(lambda: self.wait(self.__aexit__()))
            self._entered.append(stack.pop_all())
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.pop().close()

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """The result of any async method, for code that is not async: `workspace.wait(workspace.resume())`."""
        return self._runtime.home.wait(work)

    async def run(
        self,
        text: str,
        *,
        after: str | Run | None = None,
        attach: PathLike | Iterable[PathLike] = (),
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
        **options: Unpack[Options],
    ) -> Run:
        """Do what `text` asks. `after` continues that run's conversation. A `critical` run goes on in a Red budget.

        `agent` names a file, and `contract` names one or has its keys. The run is done only if its answer fits
        `schema`, the commands of `until` succeed and its `checks` hold. If it is `staged`, its writes land only then.
        It cannot change the paths of `protect`, which also makes it staged. `untrusted` is like `documents`, for
        strangers' words. Requests with the same `key` are one run, so a caller that crashed can simply ask again.
        With `plan`, it can only read.

        Failing, halting and waiting are statuses of the result. Only wrong usage and unusable storage raise.
        """
        if not text.strip():
            raise UsageError("The request is empty. Say what you want done.")
        runtime, name = self._runtime, None if key is None else id_for("request", key)
        if name and (known := await self._asked_before(name, options)):
            return known
        attach = [attach] if isinstance(attach, str | os.PathLike) else list(attach)
        runtime.recover()
        if attach:
            refuse_denied(map(Path, attach), runtime.settings, runtime.layout, self.folder, runtime.tools)
        inputs = [attachment(Path(each), runtime.layout, runtime.labels, self.folder) for each in attach]
        inputs += [document(*each) for each in (documents or {}).items()]
        inputs += [document(*each, Trust.UNTRUSTED) for each in (untrusted or {}).items()]
        inputs += invoked_skill(text, runtime.layout, self.folder)
        previous = runtime.records.last_turn(runtime.records.id_of(after)) if after else None
        gates = [
            *({"command": each} for each in ([until] if isinstance(until, str) else until)),
            *([checks] if isinstance(checks, str | Mapping) else checks),
        ]
        if any(map(callable, gates)):
            raise UsageError('Name a function: Workspace(checks={"NAME": function}), then checks=[{"plugin": "NAME"}].')
        if not (schema is None or isinstance(schema, Mapping)):
            schema = described(schema, f"{schema!r:.80} has")[1]
        asked = Contract(intent=text, inputs=tuple(inputs), folder=str(self.folder), critical=critical, staged=staged)
        asked = asked.model_copy(update={"planning": plan})
        terms = self._terms(options)
        if work := by_command(runtime.keeper, text):
            return await runtime.chore(asked.model_copy(update={"chore": "/remember"}), terms, work, previous, name)
        async with runtime.connected():
            drawn = await request.drawn(
                runtime,
                asked,
                terms,
                previous,
                agent,
                contract,
                checks=gates,
                output_schema=schema,
                repairs=repairs,
                protect=[protect] if isinstance(protect, str) else list(protect),
            )
            return await self._attended(await runtime.start(drawn, previous, terms, name=name), options)

    run_sync = _blocking(run)

    async def _asked_before(self, name: str, options: Options) -> Run | None:
        await self.conversations.wait_until_stopped(name)
        known = self._runtime.records.find(name)
        cut_off = known and known.failure in (Failure.CRASH, Failure.CANCELLED) and not known.contract.chore
        return await self._resume(name, {}, options) if cut_off and not self._runtime.journal.successor(name) else known

    async def fork(
        self, source: str | Run | Path, text: str = "", *, at: int | None = None, **options: Unpack[Options]
    ) -> Run:
        """Start a new run from another as it was after step `at`, or from a `fork.md`. Files stay as they are now."""
        (runtime := self._runtime).recover()
        terms = self._terms(options)
        async with runtime.connected():
            if isinstance(source, Path):
                return await self._attended(
                    await api_fork.as_described(runtime, self.folder, source, text, terms), options
                )
            return await self._attended(
                await api_fork.at_step(runtime, runtime.records.id_of(source), at, text, terms), options
            )

    async def resume(self, run: str | Run | None = None, **options: Unpack[Options]) -> Run:
        """Carry on with a run that was interrupted, stopped, halted or failed; by default the latest."""
        records = self._runtime.records
        if not (name := records.id_of(run) if run else records.latest_unfinished()):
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
        """Let a waiting call run, once, and carry on. `arguments` replace its own.

        `always` also writes a rule that allows it from now on, and `project` one that does so only in this project.
        """
        found = waiting_approval(self._runtime, approval, approved=True)
        if found.expires <= self._runtime.clock():
            raise UsageError(f'The approval "{found.id}" has expired. `remit resume {found.run}` asks again.')
        answer = Answer(arguments=arguments, always=always, project=project)
        return await self._resume(found.run, {found.id: answer}, options)

    async def reject(self, approval: str | Approval, reason: str = "", **options: Unpack[Options]) -> Run:
        """Refuse a waiting call, and carry on with its run. The model is told the reason."""
        found = waiting_approval(self._runtime, approval, approved=False)
        return await self._resume(found.run, {found.id: Answer(False, reason)}, options)

    def approvals(self) -> list[Approval]:
        return [each for each in self._runtime.records.approvals() if each.expires > self._runtime.clock()]

    def runs(self, limit: int | None = None, *, children: bool = False) -> list[Run]:
        """Newest first."""
        return list(islice(self._runtime.records.newest_first(children=children), limit))

    def get(self, run: str | Run) -> Run:
        return self._runtime.records.get(self._runtime.records.id_of(run))

    def events(self, run: str | Run) -> list[Event]:
        return self._runtime.journal.events(self._runtime.records.id_of(run))

    def tree(self, run: str | Run) -> Node:
        """The run and those below it, each with how its contract ended."""
        return tree(self._runtime.records, self._runtime.records.id_of(run))

    def why(self, subject: str | Run | Path) -> Link:
        """Follow a file or a run's answer back to the runs, files and sources that it came from."""
        return why(self._runtime, self.folder, subject)

    def land(self, run: str | Run) -> list[Path]:
        """Take the staged writes of a run whose contract did not hold. They become changes that undo takes back."""
        return request.land(self._runtime, self._runtime.records.id_of(run))

    def latest(self) -> Run | None:
        """The run to continue: the latest in this working folder, or else the latest of all."""
        first = None
        for run in islice(self._runtime.records.newest_first(), 100):
            if not run.contract.upkeep:
                if run.contract.folder == str(self.folder):
                    return run
                first = first or run
        return first

    def undo(self, run: str | Run | None = None) -> Undo:
        """Put back the files that a run changed; by default the latest that changed any, in this folder first."""
        (runtime := self._runtime).owner_only()
        runtime.recover()
        recent = islice(runtime.records.newest_first(), 100)
        here = (each for each in recent if each.can_be_undone and each.contract.folder == str(self.folder))
        if not (chosen := run or next(here, None) or runtime.records.latest(lambda each: each.can_be_undone)):
            raise UsageError("No run has changes to undo.")
        name = runtime.records.id_of(chosen)
        if (found := self.get(name)).parent and not found.changes:
            raise UsageError(f"A child's writes land through its parent: `remit undo {runtime.records.top_of(name)}`.")
        with runtime.leases.hold(name):
            return undo(
                runtime.recorder(self.get(name).contract.folder).load(name),
                runtime.history,
                runtime.layout.state / "removed" / f"undo-{name}",
            )

    def clean(self, run: str | Run) -> None:
        """Have the run's conversation go on with only what is MEDIUM or above."""
        records = self._runtime.records
        self._runtime.owner_only()
        self._runtime.clean(records.last_turn(records.id_of(run)))

    def replay(self, run: str | Run) -> list[Rebuilt]:
        """Every view and decision of the run, rebuilt and compared with the record."""
        return replay(self._runtime.recorder(), self._runtime.records.id_of(run))

    def verify(self, *, reseal: bool = False) -> journal_verify.Audit:
        """Check the whole journal. With `reseal`, repair one that is damaged."""
        runtime = self._runtime
        found = journal_verify.verify(runtime.layout.state)
        if not (reseal and found.problem):
            return found
        runtime.owner_only()
        runtime.close()
        try:
            return repair(runtime.layout)
        finally:  # all that was derived from the journal is out of date
            self._runtime = Runner(runtime.layout, runtime.tools, runtime.hooks)
            self._runtime.checks, self._runtime.clock = runtime.checks, runtime.clock
            self._work_in(self.folder)

    def context(self, run: str | Run) -> Breakdown:
        """What is in the run's view, and why."""
        briefed = next((e.payload for e in self.events(run) if isinstance(e.payload, ContextAdded)), ContextAdded())
        recorder = self._runtime.recorder().load(self._runtime.records.id_of(run))
        return account(recorder.view_builder, briefed.window, briefed.library)

    def _terms(self, options: Options) -> RunOptions:
        if unknown := set(options) - set(Options.__annotations__):
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if inspect.iscoroutinefunction(on := options.get("on") or ignore):
            raise UsageError("`on` must be a plain function. To get updates in async code, pass a queue's put_nowait.")
        model, limits = _a_model(options.get("model")) or self.model, options.get("limits") or {}
        return RunOptions(
            model, limits, on, container=options.get("container", False), keep_jobs=options.get("keep_jobs")
        )

    async def _resume(self, run: str, answers: dict[str, Answer], options: Options) -> Run:
        async with self._runtime.connected():
            return await self._attended(await self._runtime.resume(run, self._terms(options), answers), options)

    async def _attended(self, run: Run, options: Options) -> Run:
        """The run is parked on disk while the approver thinks, so nothing is lost if that takes for ever."""
        while (
            (approver := options.get("approver"))
            and run.status is Status.WAITING
            and (asked := pending(self._runtime.journal, run.id))
        ):
            given = await in_thread(functools.partial(approver, asked))  # it may block, as `input` does
            if (given := await given if inspect.isawaitable(given) else given) is None:
                break
            if not isinstance(given, list | tuple) or len(given) != len(asked):
                raise UsageError("An approver returns a list with one answer for each approval, or None.")
            answers = {question.id: _answer(each) for question, each in zip(asked, given, strict=True)}
            run = await self._runtime.resume(run.id, self._terms(options), answers)
        if run.status is Status.DONE and run.children:  # an orchestration has ended
            await self.memory.promote(run, only_if_noted=True, model=options.get("model"))
        return run


def _a_model(model: str | Model | None) -> str | Model | None:
    if not (model is None or isinstance(model, str) or hasattr(model, "reply")):
        raise UsageError("A model is a name or a ScriptedModel. For fallbacks, set `model` to a list in remit.toml.")
    return model


def _answer(given: bool | str | Answer) -> Answer:
    if not isinstance(given, bool | str | Answer):
        raise UsageError(f"An approver's answer is True, False, a reason or an Answer, and not {given!r:.80}.")
    return given if isinstance(given, Answer) else Answer(given is True, given if isinstance(given, str) else "")

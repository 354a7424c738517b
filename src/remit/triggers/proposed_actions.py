"""Proposed actions. Each is a run of one call that waits for the owner, so a tick is an approval like any other:
bound to that call, used once, and expiring."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from remit.core import events as ev
from remit.core.contract import Contract
from remit.core.errors import ToolError
from remit.core.events import Failure, Status
from remit.core.grant import Narrowing
from remit.core.limits import SHEET_ITEMS
from remit.core.run import Run
from remit.core.tool import Effect, Output, Tool, ToolContext, parameters
from remit.core.truncate import head
from remit.core.trust import Trust
from remit.core.view import Call, PromptPart
from remit.engine.calls.dispatch import inner_call
from remit.engine.calls.tool_context import CallContext
from remit.engine.recorder import id_for
from remit.engine.run_context import RunContext
from remit.engine.stop import DONE, failed
from remit.store.fs.files import at_home
from remit.store.journal import queries
from remit.store.journal.journal import Journal

State = Literal["open", "running", "done", "failed", "skipped", "expired"]
CALL = "action"
EXPIRED = "Nobody answered in time."


@dataclass(frozen=True)
class Action:
    run: str
    title: str
    state: State
    proposed: datetime
    updated: datetime
    call: Call
    trust: Trust
    asked: ev.ApprovalRequested | None  # while it is open
    result: str = ""


def title_of(run: Run) -> str:
    """The title of an action's run. After the owner has edited the call, the proposed one may be untrue."""
    attempt = run.inner.get(CALL)
    if attempt and attempt.edited is not None:
        return head(f"{attempt.call.name}, as you edited it: {json.dumps(attempt.edited, ensure_ascii=False)}", 300)
    return run.contract.intent


def _action(run: Run, now: datetime) -> Action | None:
    """None for one that was wrong from the start, and so never offered."""
    attempt, state = run.inner.get(CALL), "running"
    if not (run.contract.action and attempt and (attempt.asked or attempt.began)):
        return None
    if asked := (attempt.asked if run.status is Status.WAITING and not attempt.answered else None):
        state = "open" if now < asked.expires else "expired"
    elif run.status is Status.CANCELLED and not attempt.began:
        state = "expired" if run.reason == EXPIRED else "skipped"
    elif run.status not in (Status.RUNNING, Status.WAITING):
        state = "done" if run.status is Status.DONE else "failed"
    result, call = run.answer or run.reason * (state == "failed"), run.contract.action
    if attempt.edited is not None:
        call = call.model_copy(update={"arguments": attempt.edited})
    return Action(run.id, title_of(run), state, run.started, run.updated, call, run.trust, asked, result)  # type: ignore[arg-type]


def since(journal: Journal, time: datetime, now: datetime) -> list[Action]:
    """Those that are open, and those that something has happened to since then. Oldest first."""
    names = queries.action_runs(journal, time)
    return list(filter(None, (_action(Run.fold(journal.events(name)), now) for name in names)))


def waiting(journal: Journal, now: datetime) -> list[Action]:
    return [each for each in since(journal, now, now) if each.state == "open"]


async def perform(context: RunContext) -> ev.Stopped:
    """The work of an action's run."""
    call = context.run.contract.action
    assert call
    if call.name == "delegate" and CALL in context.run.inner:
        context.window = await context.model.window(context.listener)
    attempt = await inner_call(context, CALL, "action", call.name, call.arguments)
    result = attempt.result
    assert result
    if attempt.answered and not attempt.answered.approved:
        return failed(Failure.CANCELLED, "The owner skipped it.")
    if result.outcome != "ok":
        return failed(Failure.REFUSED if result.outcome == "refused" else Failure.REPORTED, result.text)
    context.recorder.record(ev.Concluded(text=result.text), sources=attempt.sources)
    return DONE


def _bounds(context: RunContext) -> Iterator[Narrowing]:
    """A run can propose only what it could have asked for. Its limits are for its own work."""
    profile = context.agent.profile
    held = profile.narrowing.model_copy(update={"tools": profile.tools and (*profile.tools, *profile.hands_on)})
    return (each.model_copy(update={"limits": {}}) for each in (held, *context.run.contract.narrowings))


async def propose(context: RunContext, key: str, title: str, call: Call) -> bool:
    """False if the same is on the sheet already. Raises ToolError for one that could never run."""
    others, name, run = waiting(context.recorder.journal, context.now), id_for("action", key), context.run
    if any(each.call.signature == call.signature for each in others):
        return False
    if len(others) >= SHEET_ITEMS:
        raise ToolError(f"The action sheet is full: {SHEET_ITEMS} items wait for the owner.")
    if call.name in ("propose", "use", "script"):
        raise ToolError(f"Name the tool itself, not {call.name}.")
    tool, arguments = context.toolbox.resolve(call)
    if tool.effect is Effect.WRITE and not context.may_read(context.folder / at_home(arguments["path"])):
        raise ToolError("This run may not read that file, and the sheet would show what is in it.")
    source = context.recorder.conversation.lowered_by.get(run.trust) or f"run {run.id}"
    why = PromptPart(
        layer="working", name=source, text="", why="it proposed this", trust=run.trust, cites=(f"run {run.id}",)
    )
    contract = Contract(
        intent=head(" ".join(title.split()), 300) or call.name,
        inputs=(why,),
        folder=run.contract.folder,
        trust=min(run.trust, Trust.HIGH),
        narrowings=tuple(each for above in context.chain for each in _bounds(above)),
        upkeep=True,
        action=call,
    )
    made = await context.host.propose_action(name, contract)
    if made and made.status is not Status.WAITING and not _action(made, context.now):
        raise ToolError(made.reason.removeprefix("Error: "))
    return True


async def _run(given: dict[str, Any], scope: ToolContext) -> Output:
    assert isinstance(scope, CallContext)
    context, title = scope.context, given["title"]
    if context.run.grant.read_only or any(each.agent.team and each.agent.team.facade for each in context.chain):
        raise ToolError("This run cannot propose actions. Say it in your result.")
    name, arguments = (given["tool"], given.get("arguments", {})) if "tool" in given else ("delegate", {"task": title})
    new = await propose(context, f"{context.run.id} {scope.call}", title, Call(id=CALL, name=name, arguments=arguments))
    said = "It is on the action sheet" + " already" * (not new) + ", and runs only if the owner ticks it."
    return Output(said, trust=Trust.HIGH)


PROPOSE = Tool(
    "propose",
    "Put an action on the owner's action sheet and go on. It runs later, only if they tick it. "
    "Give a tool with its arguments, or only a title that says the whole task.",
    parameters({"title": "string"}, {"tool": "string", "arguments": "object"}),
    Effect.NONE,
    _run,
)

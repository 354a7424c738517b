"""Actions that a run proposes for the owner to tick on the action sheet.

Each action is a run of one call that waits for the owner. So a tick is an approval like any other: it is bound to that
call, is used once, and expires.
"""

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
from remit.core.tool import Effect, Output, Tool, parameters
from remit.core.truncate import head
from remit.core.trust import Trust
from remit.core.view import Call, PromptPart
from remit.engine.calls.dispatch import make_inner_call
from remit.engine.calls.tool_context import CallContext, engine_tool
from remit.engine.recorder import id_for
from remit.engine.run_context import RunContext
from remit.engine.stop import DONE, failed
from remit.store.fs.files import expand_home
from remit.store.journal import queries
from remit.store.journal.journal import Journal

ActionState = Literal["open", "running", "done", "failed", "skipped", "expired"]
CALL = "action"  # the id of the one call in an action's run
EXPIRED = "Nobody answered in time."
_MAX_TITLE_CHARS = 300


@dataclass(frozen=True)
class ProposedAction:
    """A proposed action, and what has become of it."""

    run: str
    title: str
    state: ActionState
    proposed: datetime
    updated: datetime
    call: Call
    trust: Trust
    asked: ev.ApprovalRequested | None  # while it is open
    result: str = ""


def title_of(run: Run) -> str:
    """Return the title of an action's run. After the owner has edited the call, the proposed title may be untrue."""
    call_state = run.inner.get(CALL)
    if call_state and call_state.edited is not None:
        arguments = json.dumps(call_state.edited, ensure_ascii=False)
        return head(f"{call_state.call.name}, as you edited it: {arguments}", _MAX_TITLE_CHARS)
    return run.contract.intent


def _read_action(run: Run, now: datetime) -> ProposedAction | None:
    """Return a run as an action, or None if its call was invalid from the start and so never offered."""
    call = run.contract.action
    call_state = run.inner.get(CALL)
    if not call or not call_state or not (call_state.asked or call_state.began):
        return None
    request = call_state.asked if run.status is Status.WAITING and not call_state.answered else None
    state: ActionState
    if request:
        state = "open" if now < request.expires else "expired"
    elif run.status is Status.CANCELLED and not call_state.began:
        state = "expired" if run.reason == EXPIRED else "skipped"
    elif run.status in (Status.RUNNING, Status.WAITING):
        state = "running"
    else:
        state = "done" if run.status is Status.DONE else "failed"
    result = run.answer or ""
    if not result and state == "failed":
        result = run.reason
    if call_state.edited is not None:
        call = call.model_copy(update={"arguments": call_state.edited})
    return ProposedAction(run.id, title_of(run), state, run.started, run.updated, call, run.trust, request, result)


def list_since(journal: Journal, time: datetime, now: datetime) -> list[ProposedAction]:
    """List the actions that are open or have changed since `time`, oldest first."""
    actions = (_read_action(Run.fold(journal.events(run_id)), now) for run_id in queries.action_runs(journal, time))
    return [action for action in actions if action]


def list_waiting(journal: Journal, now: datetime) -> list[ProposedAction]:
    """List the actions that wait for the owner."""
    return [action for action in list_since(journal, now, now) if action.state == "open"]


async def perform(context: RunContext) -> ev.Stopped:
    """Do the work of an action's run: make its one call, once the owner has approved it."""
    call = context.run.contract.action
    assert call
    if call.name == "delegate" and CALL in context.run.inner:
        context.window = await context.model.window(context.listener)
    call_state = await make_inner_call(context, CALL, "action", call.name, call.arguments)
    result = call_state.result
    assert result
    if call_state.answered and not call_state.answered.approved:
        return failed(Failure.CANCELLED, "The owner skipped it.")
    if result.outcome != "ok":
        return failed(Failure.REFUSED if result.outcome == "refused" else Failure.REPORTED, result.text)
    context.recorder.record(ev.Concluded(text=result.text), sources=call_state.sources)
    return DONE


def _inherited_narrowings(context: RunContext) -> Iterator[Narrowing]:
    """Yield what binds the run and its ancestors, since a run can propose only what it could have asked for.

    Their limits are left out: those are for their own work.
    """
    for ancestor in context.chain:
        profile = ancestor.agent.profile
        tools = (*profile.tools, *profile.hands_on) if profile.tools else profile.tools
        of_agent = profile.narrowing.model_copy(update={"tools": tools})
        for narrowing in (of_agent, *ancestor.run.contract.narrowings):
            yield narrowing.model_copy(update={"limits": {}})


async def propose(context: RunContext, key: str, title: str, call: Call) -> bool:
    """Put a call on the sheet. Return False if it is there already, and raise ToolError if it could never run."""
    open_actions = list_waiting(context.recorder.journal, context.now)
    if any(action.call.signature == call.signature for action in open_actions):
        return False
    if len(open_actions) >= SHEET_ITEMS:
        raise ToolError(f"The action sheet is full: {SHEET_ITEMS} items wait for the owner.")
    if call.name in ("propose", "use", "script"):
        raise ToolError(f"Name the tool itself, not {call.name}.")
    tool, arguments = context.toolbox.resolve(call)
    if tool.effect is Effect.WRITE and not context.may_read(context.folder / expand_home(arguments["path"])):
        raise ToolError("This run may not read that file, and the sheet would show what is in it.")
    action_run = await context.host.propose_action(id_for("action", key), _build_contract(context, title, call))
    if action_run and action_run.status is not Status.WAITING and not _read_action(action_run, context.now):
        raise ToolError(action_run.reason.removeprefix("Error: "))
    return True


def _build_contract(context: RunContext, title: str, call: Call) -> Contract:
    run = context.run
    source = context.recorder.conversation.lowered_by.get(run.trust) or f"run {run.id}"
    origin = PromptPart(
        layer="working", name=source, text="", why="it proposed this", trust=run.trust, cites=(f"run {run.id}",)
    )
    return Contract(
        intent=head(" ".join(title.split()), _MAX_TITLE_CHARS) or call.name,
        inputs=(origin,),
        folder=run.contract.folder,
        trust=min(run.trust, Trust.HIGH),
        narrowings=tuple(_inherited_narrowings(context)),
        upkeep=True,
        action=call,
    )


@engine_tool
async def _run_propose(arguments: dict[str, Any], tool_context: CallContext) -> Output:
    context = tool_context.context
    title = arguments["title"]
    is_behind_facade = any(ancestor.agent.team and ancestor.agent.team.facade for ancestor in context.chain)
    if context.run.grant.read_only or is_behind_facade:
        raise ToolError("This run cannot propose actions. Say it in your result.")
    if "tool" in arguments:
        call = Call(id=CALL, name=arguments["tool"], arguments=arguments.get("arguments", {}))
    else:
        call = Call(id=CALL, name="delegate", arguments={"task": title})
    is_new = await propose(context, f"{context.run.id} {tool_context.call}", title, call)
    already = "" if is_new else " already"
    return Output(f"It is on the action sheet{already}, and runs only if the owner ticks it.", trust=Trust.HIGH)


PROPOSE = Tool(
    "propose",
    "Put an action on the owner's action sheet and go on. It runs later, only if they tick it. "
    "Give a tool with its arguments, or only a title that says the whole task.",
    parameters({"title": "string"}, {"tool": "string", "arguments": "object"}),
    Effect.NONE,
    _run_propose,
)

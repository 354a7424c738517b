"""Decide whether a tool call runs: ask the hooks, the gate and if need be the owner."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from remit.core import events as ev
from remit.core.errors import ToolError
from remit.core.policy import Action, Decision
from remit.core.tool import Effect
from remit.engine.calls import approvals, refusals, tool_conditions
from remit.engine.calls.action_facts import add_live_facts, build_action
from remit.engine.calls.arguments import validate_arguments
from remit.engine.calls.resolved_call import ResolvedCall
from remit.engine.run_context import RunContext
from remit.engine.run_hooks import run_hooks
from remit.guard import conditions, gate, grants
from remit.guard.hooks import describe_tool_call
from remit.store.fs.files import display_path, version


async def authorize(
    context: RunContext, call: ResolvedCall, alongside: Sequence[Action]
) -> Action | Literal["waiting", "finished"]:
    """Return the action if the call may run, "waiting" if the owner must answer, or "finished" if it has its result.

    A call that has waited for approval comes through here again, so it is judged on the facts as they are then.
    `alongside` are the calls that will run before it or with it, and have not yet begun.
    """
    state, recorder = call.state, context.recorder
    if _record_if_already_written(context, call):
        return "finished"
    is_rejected = bool(state.answered and not state.answered.approved)
    try:
        action = await build_action(context, call, alongside)
        if state.began and call.tool.effect is Effect.DELEGATE:  # it was allowed, and each of its calls is judged
            return add_live_facts(context, call, action, alongside)
        if not is_rejected and not state.paused:
            action = await _apply_hooks_and_preconditions(context, call, action, alongside)
    except ToolError as error:
        recorder.record(ev.Finished(call=call.id, outcome="error", text=f"Error: {error}"))
        return "finished"

    # No call of another run in the tree can come between reading these facts and recording the decision.
    with context.host.lock_tree(context):
        action = add_live_facts(context, call, action, alongside)
        decision = gate.decide(action, context.run.rules, context.run.trust)
        if state.paused and decision.verdict != "deny":
            return action  # it was allowed, and has only waited for an answer about a download
        recorder.record(ev.CallAuthorized(call=call.id, action=action, decision=decision))

    if decision.verdict == "deny" or is_rejected:
        recorder.record(_build_refusal(call, action, decision))
        return "finished"
    # Whoever types or edits a call has written it, and so has approved it.
    is_written_by_owner = state.by == "owner" or (state.answered and state.answered.arguments is not None)
    if decision.verdict == "allow" or context.eval_mode or is_written_by_owner:
        return action
    binding = approvals.compute_binding(context, action, call.arguments)
    if not approvals.is_request_current(state, binding, recorder.clock()):
        recorder.record(await approvals.build_request(context, call, action, decision, binding))
    return action if state.answered else "waiting"  # a new request has cleared any earlier answer


def _record_if_already_written(context: RunContext, call: ResolvedCall) -> bool:
    """Give a result to a write that reached the disk just before a crash. Return whether this is one."""
    change = call.state.change
    if not change or call.tool.effect is not Effect.WRITE or version(Path(change.path)) != change.after:
        return False
    text = f"Changed {display_path(change.path, context.folder)}."
    context.recorder.record(ev.Finished(call=call.id, outcome="ok", text=text, saw={change.path: change.after or ""}))
    return True


async def _apply_hooks_and_preconditions(
    context: RunContext, call: ResolvedCall, action: Action, alongside: Sequence[Action]
) -> Action:
    """Run the owner's PreToolUse hooks and check the tool's preconditions, if there are any. Raises ToolError."""
    if not context.hooks.has("PreToolUse") and not call.tool.pre:
        return action
    # Neither may see a call that the gate denies. This only screens the call: a hook takes time and may change it.
    action = add_live_facts(context, call, action, alongside)
    if gate.decide(action, context.run.rules, context.run.trust).verdict == "deny":
        return action
    action = await _apply_hooks(context, call, action, alongside)
    tool_conditions.check_preconditions(context, call)
    return action


async def _apply_hooks(context: RunContext, call: ResolvedCall, action: Action, alongside: Sequence[Action]) -> Action:
    """Return the action with the hooks' verdict. A hook may change the call, which is then judged as it has become."""
    results = await run_hooks(context, "PreToolUse", describe_tool_call(action.tool, action.arguments, context.folder))
    rewrites = [result.arguments for result in results if result.arguments is not None]
    if rewrites:
        derived = action.arguments.keys() - call.arguments.keys()
        arguments = {name: value for name, value in rewrites[-1].items() if name not in derived}
        call.arguments = validate_arguments(call.tool, arguments)
        action = await build_action(context, call, alongside)
    for result in results:
        if result.verdict == "pass" and result.text:
            call.note += f"\n[The owner's hook adds: {result.text}]"

    blocking = [result for result in results if result.verdict == "block"]
    asking = [result for result in results if result.verdict == "ask"]
    if blocking:
        verdict = Decision(verdict="deny", reason=f"a hook blocks it: {blocking[0].text.rstrip('.')}")
    elif asking:
        verdict = Decision(verdict="ask", reason=f"a hook asks: {asking[0].text.rstrip('.')}")
    else:
        return action
    return action.model_copy(update={"hook": verdict})


def _build_refusal(call: ResolvedCall, action: Action, decision: Decision) -> ev.Finished:
    answer = call.state.answered
    text = refusals.for_denial(action, decision)
    if answer and not answer.approved:
        text = refusals.for_rejection(answer)
    if call.state.began and action.in_doubt:
        return ev.Finished(call=call.id, outcome="cut", text=f"{refusals.CUT_OFF} It was not run again. {text}")
    return ev.Finished(call=call.id, outcome="refused", text=text)


async def preview_decision(
    context: RunContext, call: ResolvedCall, earlier: Sequence[Action]
) -> tuple[Action, Decision]:
    """Return what the gate would decide on the call, after the `earlier` ones. No hook runs; nothing is recorded."""
    action = await build_action(context, call, earlier)
    action = add_live_facts(context, call, action, earlier)
    return action, gate.decide(action, context.run.rules, context.run.trust)


def find_refusal(context: RunContext, action: Action) -> str | None:
    """Say why the gate does not allow something that a run does by way of another call. Nobody can be asked then."""
    run = context.run
    facts = {
        "withheld": grants.why_withheld(context.current_grant(), action),
        "contained": context.settings.sandbox.container,
        "conditions": conditions.evaluate(run.rules, action, [], run.trust),
    }
    decision = gate.decide(action.model_copy(update=facts), run.rules, run.trust)
    return None if decision.verdict == "allow" else decision.reason

"""Hint at the cheapest way to do the job, judging by the run's calls so far: a tool, a script, a skill or a child."""

import re

from remit.core.run import CallState, Run
from remit.core.tool import Effect
from remit.core.trust import Trust
from remit.core.view import estimate_tokens
from remit.engine.calls.resolved_call import ResolvedCall
from remit.engine.run_context import RunContext
from remit.guard.grants import allows_tool
from remit.store.definitions.artifacts import prompt

LARGE_OUTPUT = 2000  # tokens
MANY_CALLS = 5
MANY_LARGE_OUTPUTS = 3
RECURRING_SCRIPTS = 3
_LITERALS = re.compile(r"""(["']).*?\1|\d+|\s+""")


def choose_hint(context: RunContext, call: ResolvedCall, output: str) -> str:
    """Return the hint to add to a result, or "".

    Each hint is given once in a run, and none that escalates when the budget level is Orange or Red.
    """
    if call.state.by != "model" or not context.settings.delegation.advice or call.tool.name == "use":
        return ""
    names = ["down"] if _was_overkill(context, call, output) else []
    escalation = _suggest_escalation(context.run, call, output) if context.may_escalate else None
    if escalation:
        names.append(escalation)
    for name in names:
        hint = "\n" + prompt(context.layout, f"ladder-{name}")
        if not any(hint in given for given in context.run.advised):
            return hint
    return ""


def _shape(state: CallState) -> str:
    """Return a text that is the same for calls which differ only in their details."""
    name: object = state.call.name
    arguments = state.call.arguments
    if name == "use":
        name = arguments.get("name")
        inner = arguments.get("arguments", arguments)
        arguments = inner if isinstance(inner, dict) else {}
    if name == "script":
        return _LITERALS.sub("", str(arguments.get("code")))
    program = str(arguments.get("command", "")).partition(" ")[0]
    return f"{name} {program}"


def _suggest_escalation(run: Run, call: ResolvedCall, output: str) -> str | None:
    """Name the hint for a mechanism that would handle calls like this one better."""
    recent = [state for step in run.steps[-30:] for state in step.call_states.values()]
    succeeded = [state for state in recent if state.result and state.result.outcome == "ok"]
    shape = _shape(call.state)
    similar = 1 + sum(_shape(state) == shape for state in succeeded)
    if call.tool.name == "script":
        return "skill" if similar >= RECURRING_SCRIPTS and allows_tool(run.grant, "write") else None
    if call.tool.effect in (Effect.DELEGATE, Effect.WRITE):
        return None
    if estimate_tokens(output) > LARGE_OUTPUT:
        large = 1 + sum(len(state.result.text) > 4 * LARGE_OUTPUT for state in succeeded if state.result)
        if large >= MANY_LARGE_OUTPUTS and allows_tool(run.grant, "delegate"):
            return "child"
        return "large" if allows_tool(run.grant, "script") else None
    return "many" if similar > MANY_CALLS and allows_tool(run.grant, "script") else None


def _was_overkill(context: RunContext, call: ResolvedCall, output: str) -> bool:
    """Return whether this is a script or a child that made only one call, and kept nothing out of the view."""
    run = context.run
    inner_calls = [state for call_id, state in run.inner.items() if call_id.startswith(f"{call.id}-")]
    returned = run.returns.get(call.id)
    if returned and returned.run in run.children:
        child = Run.fold(context.recorder.journal.events(returned.run or ""))
        if child.verified or child.children or child.staged or child.trust < Trust.MEDIUM:
            return False
        if not all(allows_tool(run.grant, state.call.name) for state in child.call_states):
            return False
        inner_calls = child.call_states
    result = inner_calls[0].result if len(inner_calls) == 1 else None
    return bool(result and len(result.whole or result.text) <= max(2 * len(output), 500))

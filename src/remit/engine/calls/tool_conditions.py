"""Check a tool's preconditions and postconditions, and word the effects that it declares."""

from collections.abc import Sequence
from dataclasses import replace

from remit.core import events as ev
from remit.core.checks import Check
from remit.core.errors import ToolError
from remit.core.json_output import as_text
from remit.core.tool import Output, Tool
from remit.engine.calls.resolved_call import ResolvedCall
from remit.engine.contracts.result_checks import build_facts, find_problem
from remit.engine.run_context import RunContext
from remit.guard.rule_matching import matches_wildcard
from remit.store.config.settings import Settings
from remit.store.definitions.artifacts import fill
from remit.store.fs.layout import real


def add_configured_conditions(settings: Settings, tool: Tool) -> Tool:
    """Return the tool with the conditions and effects that the owner's settings add."""
    for pattern, configured in settings.tools.items():
        if matches_wildcard(pattern, tool.name):
            tool = replace(
                tool,
                pre=(*tool.pre, *configured.pre),
                post=(*tool.post, *configured.post),
                effects=configured.effects or tool.effects,
            )
    return tool


def check_preconditions(context: RunContext, call: ResolvedCall) -> None:
    """Raise ToolError if one of the tool's preconditions does not hold."""
    if not call.tool.pre:
        return
    failure = _first_failure(context, call, call.tool.pre, as_text(call.arguments))
    if failure:
        raise ToolError(f"Nothing ran, as a precondition of {call.tool.name} does not hold: {failure}.")


def check_postconditions(
    context: RunContext, call: ResolvedCall, output: Output, staged: Sequence[ev.WriteStaged]
) -> tuple[Output, str | None]:
    """Return the output as the model should see it, and the call's effects in words."""
    if not output.ok:
        return output, None
    effects = call.tool.effects
    if effects:
        effects = fill(effects, **call.arguments)[:300]
    failure = _first_failure(context, call, call.tool.post, output.text, staged)
    if failure:
        output = replace(output, ok=False, text=f"It ran, but a postcondition does not hold: {failure}.\n{output.text}")
    return output, effects


def _first_failure(
    context: RunContext,
    call: ResolvedCall,
    checks: tuple[Check, ...],
    answer: str,
    staged: Sequence[ev.WriteStaged] = (),
) -> str | None:
    for check in checks:
        if check.kind == "exists":
            check = check.model_copy(update={"value": fill(check.value, **call.arguments)})
            if any(write.after and write.path == str(real(context.folder / check.value)) for write in staged):
                continue  # this very call has staged it
        problem = find_problem(context, check, build_facts(context, answer) | {"args": call.arguments})
        if problem is not None:
            return f"{check}: {problem}"
    return None

"""The conditions that a tool carries, and the effects that it records."""

from collections.abc import Sequence
from dataclasses import replace

from remit.core import events as ev
from remit.core.checks import Check
from remit.core.errors import ToolError
from remit.core.json_output import as_text
from remit.core.tool import Output, Tool
from remit.engine.calls.resolved_call import ResolvedCall
from remit.engine.contracts.static_checks import build_facts, find_problem
from remit.engine.run_context import RunContext
from remit.guard.rule_matching import like
from remit.store.definitions.artifacts import fill
from remit.store.fs.layout import real


def add_configured_conditions(context: RunContext, tool: Tool) -> Tool:
    """With those that the owner's settings add."""
    for terms in (terms for name, terms in context.settings.tools.items() if like(name, tool.name)):
        tool = replace(
            tool, pre=(*tool.pre, *terms.pre), post=(*tool.post, *terms.post), effects=terms.effects or tool.effects
        )
    return tool


def _first_failure(
    context: RunContext,
    job: ResolvedCall,
    checks: tuple[Check, ...],
    answer: str,
    staged: Sequence[ev.WriteStaged] = (),
) -> str | None:
    for check in checks:
        named = (
            check.model_copy(update={"value": fill(check.value, **job.arguments)}) if check.kind == "exists" else check
        )
        if check.kind == "exists" and any(
            each.after and each.path == str(real(context.folder / named.value)) for each in staged
        ):
            continue  # this very call has staged it
        if (why := find_problem(context, named, build_facts(context, answer) | {"args": job.arguments})) is not None:
            return f"{named}: {why}"
    return None


def check_preconditions(context: RunContext, job: ResolvedCall) -> None:
    if job.tool.pre and (why := _first_failure(context, job, job.tool.pre, as_text(job.arguments))):
        raise ToolError(f"Nothing ran, as a precondition of {job.tool.name} does not hold: {why}.")


def check_postconditions(
    context: RunContext, job: ResolvedCall, output: Output, staged: Sequence[ev.WriteStaged]
) -> tuple[Output, str | None]:
    """The output as the model should see it, and the call's effects."""
    if not output.ok:
        return output, None
    effects = job.tool.effects and fill(job.tool.effects, **job.arguments)[:300]
    if why := _first_failure(context, job, job.tool.post, output.text, staged):
        output = replace(output, ok=False, text=f"It ran, but a postcondition does not hold: {why}.\n{output.text}")
    return output, effects

"""Advise the cheapest mechanism that does the job: a tool, a script, a skill, a child. It goes by measured signals."""

import re

from remit.core.run import CallState, Run
from remit.core.tool import Effect
from remit.core.trust import Trust
from remit.core.view import estimate_tokens
from remit.engine.calls.resolved_call import ResolvedCall
from remit.engine.run_context import RunContext
from remit.guard.grants import offers
from remit.store.definitions.artifacts import prompt

LARGE_OUTPUT = 2000  # tokens
MANY_CALLS = 5
MANY_LARGE = 3
RECURRING = 3
_LITERALS = re.compile(r"""(["']).*?\1|\d+|\s+""")


def choose_hint(context: RunContext, job: ResolvedCall, output: str) -> str:
    """Each piece is given once in a run, and none that escalates when the budget is Orange or Red."""
    if job.attempt.by != "model" or not context.settings.delegation.advice or job.tool.name == "use":
        return ""
    names = [_down(context, job, output), _up(context, job, output) if context.may_escalate else None]
    texts = (f"\n{prompt(context.layout, f'ladder-{name}')}" for name in names if name)
    return next((text for text in texts if not any(text in given for given in context.run.advised)), "")


def _shape(attempt: CallState) -> str:
    call = attempt.call
    given = call.arguments.get("arguments", call.arguments) if call.name == "use" else call.arguments
    name, given = (
        call.arguments.get("name") if call.name == "use" else call.name,
        given if isinstance(given, dict) else {},
    )
    if name == "script":
        return _LITERALS.sub("", str(given.get("code")))
    return f"{name} {str(given.get('command', '')).partition(' ')[0]}"


def _up(context: RunContext, job: ResolvedCall, output: str) -> str | None:
    grant, shape = context.run.grant, _shape(job.attempt)
    done = [
        each
        for step in context.run.steps[-30:]
        for each in step.attempts.values()
        if each.result and each.result.outcome == "ok"
    ]
    similar = 1 + sum(_shape(each) == shape for each in done)
    if job.tool.name == "script":
        return "skill" if similar >= RECURRING and offers(grant, "write") else None
    if job.tool.effect in (Effect.DELEGATE, Effect.WRITE):
        return None
    if estimate_tokens(output) > LARGE_OUTPUT:
        large = 1 + sum(len(each.result.text) > 4 * LARGE_OUTPUT for each in done if each.result)
        return (
            "child"
            if large >= MANY_LARGE and offers(grant, "delegate")
            else "large"
            if offers(grant, "script")
            else None
        )
    return "many" if similar > MANY_CALLS and offers(grant, "script") else None


def _down(context: RunContext, job: ResolvedCall, output: str) -> str | None:
    """For a script or a child that made one call, and shielded the view from nothing."""
    run = context.run
    calls = [each for name, each in run.inner.items() if name.startswith(f"{job.call}-")]
    if (returned := run.returns.get(job.call)) and returned.run in run.children:
        child = Run.fold(context.recorder.journal.events(returned.run or ""))
        plain = not (child.verified or child.children or child.staged) and child.trust >= Trust.MEDIUM
        calls = child.attempts if plain and all(offers(run.grant, each.call.name) for each in child.attempts) else []
    result = calls[0].result if len(calls) == 1 else None
    return "down" if result and len(result.whole or result.text) <= max(2 * len(output), 500) else None

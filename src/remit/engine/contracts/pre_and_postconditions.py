"""Hold a run to its contract, so that it ends in a result or in a typed failure."""

import re

from remit.context.transcript import transcript
from remit.core import events as ev
from remit.core.checks import Check
from remit.core.contract import MAIN, DirectCall
from remit.core.events import Failure
from remit.core.json_output import as_text, json_in
from remit.core.patch import ConflictError
from remit.core.run import CallState, Run
from remit.core.trust import Trust
from remit.engine.calls.dispatch import make_inner_call
from remit.engine.children.revoke import writes_and_trust
from remit.engine.contracts.checks import describe_failure, first_failure
from remit.engine.run_context import RunContext
from remit.engine.side_model_call import consult
from remit.engine.stop import Stop, failed
from remit.store.definitions.artifacts import prompt

_GIVES_UP = re.compile(r"[\s*#]*FAILED[\s*]*:[\s*]*(.*)", re.S)


async def check_preconditions(context: RunContext) -> None:
    """Raise Stop if a precondition fails. They are checked only before the run's work has begun."""
    run = context.run
    if run.has_context or run.contracts:
        return
    failure = await first_failure(context, "pre", run.contract.pre, "")
    if failure:
        raise Stop(failed(Failure.PRECONDITION, describe_failure(failure)))


async def has_met_end_criteria(context: RunContext) -> bool:
    """Return whether the agent's end criteria have come to hold while it was still at work."""
    run, criteria = context.run, context.agent.profile.end
    if not criteria:
        return False
    if any(check.kind == "owner" for check in criteria):  # the owner is asked when it is done, not after every step
        return False
    held_from_the_start = not await first_failure(context, "end", criteria, "", "start")
    if held_from_the_start:  # that is an earlier run's doing
        return False
    if not (run.steps and run.steps[-1].call_states) or run.steps[-1].has_reminder:
        return False
    return not await first_failure(context, "end", criteria, run.final_text, _turn_key(run))


async def record_conclusion(context: RunContext, *, met_end_criteria: bool) -> None:
    """Record another answer than the last reply, if the agent's `on_end.ask` or its end criteria call for one."""
    run, ask = context.run, context.agent.profile.on_end.ask
    if ask and run.conclusion is None and not _GIVES_UP.match(run.final_text):
        work = transcript(context.recorder.view_builder.entries, 2000)
        text = await consult(context, context.agent.name, prompt(context.layout, "on-end", text=work, ask=ask))
        context.recorder.record(ev.Concluded(text=text or run.final_text))
    elif met_end_criteria:
        criteria = "; ".join(map(str, context.agent.profile.end))
        context.recorder.record(ev.Concluded(text=prompt(context.layout, "retired", criteria=criteria)))


def report_failure(context: RunContext, slot: str, reason: str) -> None:
    """Record that the run gives up."""
    why = reason.strip() or "It gave no reason."
    context.recorder.record(ev.ChildStarted(slot=slot, act=DirectCall.REPORT_FAILURE, why=why))


async def check_postconditions(context: RunContext, stop: ev.Stopped) -> ev.Stopped | None:
    """Check a run that says it is done. Return how it stops, or None if a failed check has sent it back to work."""
    run, contract = context.run, context.run.contract
    giving_up = _GIVES_UP.match(run.final_text)
    if giving_up and contract.staged and run.conclusion is None:
        report_failure(context, f"report-{_turn_key(run)}", giving_up[1])
        return failed(Failure.REPORTED, run.reported_failure or "")
    if run.question:
        return stop
    failure = await first_failure(context, "post", contract.gates, run.final_text, _turn_key(run))
    if failure:
        return _send_back_or_fail(context, failure)
    command = context.agent.profile.on_end.run
    if command:
        call_id = f"on-end{run.revivals}-{_turn_key(run)}"
        state = await make_inner_call(context, call_id, "runtime", "shell", {"command": command})
        if state.result and state.result.outcome != "ok":
            return failed(Failure.POSTCONDITION, f"Its termination hook failed. {state.result.text[-500:]}")
    return stop.model_copy(update={"verified": any(check.kind != "claims" for check in contract.gates)})


def _send_back_or_fail(context: RunContext, failure: ev.Checked) -> ev.Stopped | None:
    """Ask the model to repair the one check that failed, and return None. Return a failure if no repair is left."""
    check = context.run.contract.gates[failure.place]
    if _is_hopeless(check, context.run.inner.get(failure.key)):
        return failed(Failure.POSTCONDITION, describe_failure(failure))
    if check.kind != "owner" and _is_out_of_repairs(context, failure):  # the owner may send it back without limit
        _rate_agent(context, passed=False)
        return failed(Failure.POSTCONDITION, describe_failure(failure))
    schema = prompt(context.layout, "typed", schema=as_text(check.value)) if check.kind == "schema" else ""
    text = prompt(context.layout, "repair", text=f"{describe_failure(failure)}\n{schema}".strip())
    context.recorder.record(ev.ReminderAdded(why="check", text=text))
    return None


def _is_hopeless(check: Check, call: CallState | None) -> bool:
    """Return whether no repair can help: the owner gave no reason, or the check's command cannot run at all."""
    if not (call and call.result):
        return False
    if check.kind == "owner":
        return not (call.answered and call.answered.note.strip())
    program = call.call.arguments["command"].split()[0]
    return call.result.outcome == "refused" or f" {program}: command not found" in call.result.text


def _is_out_of_repairs(context: RunContext, failure: ev.Checked) -> bool:
    repairs = context.run.contract.repairs
    if repairs is None:
        repairs = context.settings.delegation.repairs
    times_failed = sum(
        checked.moment == "post" and checked.place == failure.place and not checked.passed
        for checked in context.run.checks.values()
    )
    return times_failed > repairs


async def apply_result(context: RunContext, stop: ev.Stopped) -> ev.Stopped:
    """Finish a run whose checks have passed. A staged run at the top writes to the disk here; a child's parent does."""
    run = context.run
    context.current_grant()
    if stop.verified:
        _rate_agent(context, passed=True)
    if run.contract.type is DirectCall.ASSERT:
        verdict = json_in(run.final_text)
        if not verdict["holds"]:
            return failed(Failure.POSTCONDITION, f"The claim does not hold. {verdict['evidence']}")
    writes, run.trust = writes_and_trust(context.recorder.journal, context.services.authority, run)
    if not context.parent:
        try:
            context.services.staged_commit.onto_disk(context.recorder, run.id, writes)
        except ConflictError as error:
            return failed(Failure.CONFLICT, f"Its writes did not land: {error}.")
    return stop


def _rate_agent(context: RunContext, *, passed: bool) -> None:
    """Add the outcome to the agent's track record, if it says something about the agent."""
    contract = context.run.contract
    if contract.trust < Trust.MEDIUM:  # a tainted parent could set tasks that are rigged either way
        return
    if contract.agent == MAIN or context.agent.team or context.eval_mode:
        return
    parents_team = context.parent.agent.team if context.parent else None
    is_rival_attempt = parents_team and parents_team.flow == "branch"
    if passed or not is_rival_attempt:
        context.recorder.record(ev.AgentRated(version=context.agent.hash, passed=passed))


def _turn_key(run: Run) -> str:
    """Name the present state of the work, so that each state is checked once."""
    return f"{len(run.steps)}-{run.conclusions}"

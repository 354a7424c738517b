"""Hold a run to its contract. It ends in a result or in a typed failure."""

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
from remit.engine.calls.dispatch import inner_call
from remit.engine.children.revoke import with_marks
from remit.engine.contracts.checks import describe_failure, first_failure
from remit.engine.run_context import RunContext
from remit.engine.side_call import consult
from remit.engine.stop import Stop, failed
from remit.store.definitions.artifacts import prompt

_GIVES_UP = re.compile(r"[\s*#]*FAILED[\s*]*:[\s*]*(.*)", re.S)


def _turn(run: Run) -> str:
    return f"{len(run.steps)}-{run.conclusions}"


async def check_preconditions(context: RunContext) -> None:
    run = context.run
    if not (run.briefed or run.contracts) and (checked := await first_failure(context, "pre", run.contract.pre, "")):
        raise Stop(failed(Failure.PRECONDITION, describe_failure(checked)))


async def has_met_end_criteria(context: RunContext) -> bool:
    """Whether the agent's end criteria have come to hold while it was still at work."""
    run, criteria = context.run, context.agent.profile.end
    if any(each.kind == "owner" for each in criteria):  # they are asked when it is done, not after every step
        return False
    if not (
        criteria and await first_failure(context, "end", criteria, "", "start")
    ):  # else they are an earlier run's doing
        return False
    if not (run.steps and run.steps[-1].attempts) or run.steps[-1].nudged:
        return False
    return not await first_failure(context, "end", criteria, run.last_words, _turn(run))


async def record_conclusion(context: RunContext, *, met_end_criteria: bool) -> None:
    """The first half of the termination hook: it may turn the work into another result than the last reply."""
    run, ask = context.run, context.agent.profile.on_end.ask
    if ask and run.conclusion is None and not _GIVES_UP.match(run.last_words):
        work = transcript(context.recorder.view_builder.entries, 2000)
        text = await consult(context, context.agent.name, prompt(context.layout, "on-end", text=work, ask=ask))
        context.recorder.record(ev.Concluded(text=text or run.last_words))
    elif met_end_criteria:
        criteria = "; ".join(map(str, context.agent.profile.end))
        context.recorder.record(ev.Concluded(text=prompt(context.layout, "retired", criteria=criteria)))


def report_failure(context: RunContext, slot: str, reason: str) -> None:
    context.recorder.record(
        ev.ChildStarted(slot=slot, act=DirectCall.REPORT_FAILURE, why=reason.strip() or "It gave no reason.")
    )


def _is_hopeless(gate: Check, check: CallState | None) -> bool:
    """No repair helps if the owner gave no reason, or its command was refused or names a program that is not there."""
    if not (check and check.result):
        return False
    if gate.kind == "owner":
        return not (check.answered and check.answered.note.strip())
    program = check.call.arguments["command"].split()[0]
    return check.result.outcome == "refused" or f" {program}: command not found" in check.result.text


async def check_postconditions(context: RunContext, stop: ev.Stopped) -> ev.Stopped | None:
    """For a run that says it is done. None if it has been sent back, with the one check that failed."""
    run, contract = context.run, context.run.contract
    if contract.staged and run.conclusion is None and (given_up := _GIVES_UP.match(run.last_words)):
        report_failure(context, f"report-{_turn(run)}", given_up[1])
        return failed(Failure.REPORTED, run.reported or "")
    if run.question:
        return stop
    if checked := await first_failure(context, "post", contract.gates, run.last_words, _turn(run)):
        tries = sum((c.moment, c.place, c.passed) == ("post", checked.place, False) for c in run.checks.values())
        gate, most = contract.gates[checked.place], contract.repairs
        hopeless = _is_hopeless(gate, run.inner.get(checked.key))
        # The owner may send it back as often as they like.
        spent = gate.kind != "owner" and tries > (context.settings.delegation.repairs if most is None else most)
        if hopeless or spent:
            if not hopeless:
                _appraise(context, passed=False)
            return failed(Failure.POSTCONDITION, describe_failure(checked))
        schema = prompt(context.layout, "typed", schema=as_text(gate.value)) if gate.kind == "schema" else ""
        text = prompt(context.layout, "repair", text=f"{describe_failure(checked)}\n{schema}".strip())
        context.recorder.record(ev.ReminderAdded(why="check", text=text))
        return None
    if command := context.agent.profile.on_end.run:
        attempt = await inner_call(
            context, f"on-end{run.revivals}-{_turn(run)}", "runtime", "shell", {"command": command}
        )
        if attempt.result and attempt.result.outcome != "ok":
            return failed(Failure.POSTCONDITION, f"Its termination hook failed. {attempt.result.text[-500:]}")
    return stop.model_copy(update={"verified": any(check.kind != "claims" for check in contract.gates)})


async def apply_result(context: RunContext, stop: ev.Stopped) -> ev.Stopped:
    """A child's writes are landed by its parent. Those of a staged run at the top land here."""
    run = context.run
    context.granted()
    if stop.verified:
        _appraise(context, passed=True)
    if run.contract.type is DirectCall.ASSERT and not (verdict := json_in(run.last_words))["holds"]:
        return failed(Failure.POSTCONDITION, f"The claim does not hold. {verdict['evidence']}")
    writes, run.trust = with_marks(context.recorder.journal, context.services.authority, run)
    try:
        if not context.parent:
            context.services.staged_commit.onto_disk(context.recorder, run.id, writes)
    except ConflictError as error:
        return failed(Failure.CONFLICT, f"Its writes did not land: {error}.")
    return stop


def _appraise(context: RunContext, *, passed: bool) -> None:
    """A run below MEDIUM could set tasks that are rigged either way, so its word moves no record."""
    contract = context.run.contract
    rival = context.parent and (team := context.parent.agent.team) and team.flow == "branch" and not passed
    if (
        contract.trust >= Trust.MEDIUM
        and contract.agent != MAIN
        and not (context.agent.team or rival or context.trying)
    ):
        context.recorder.record(ev.AgentRated(version=context.agent.hash, passed=passed))

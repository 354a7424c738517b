"""Hold a run to its contract. It ends in a result or in a typed failure."""

import re

from remit.context.transcript import transcript
from remit.core import events as ev
from remit.core.checks import Check
from remit.core.contract import MAIN, Act
from remit.core.events import Failure
from remit.core.json_output import as_text, json_in
from remit.core.patch import ConflictError
from remit.core.run import Attempt, Run
from remit.core.trust import Trust
from remit.engine.calls.dispatch import inner_call
from remit.engine.children.revoke import with_marks
from remit.engine.contracts.checks import first_failure, worded
from remit.engine.run_context import Drive
from remit.engine.side_call import consult
from remit.engine.stop import Stop, failed
from remit.store.definitions.artifacts import prompt

_GIVES_UP = re.compile(r"[\s*#]*FAILED[\s*]*:[\s*]*(.*)", re.S)


def _turn(run: Run) -> str:
    return f"{len(run.steps)}-{run.conclusions}"


async def preconditions(drive: Drive) -> None:
    run = drive.run
    if not (run.briefed or run.contracts) and (checked := await first_failure(drive, "pre", run.contract.pre, "")):
        raise Stop(failed(Failure.PRECONDITION, worded(checked)))


async def is_retired(drive: Drive) -> bool:
    """Whether the agent's end criteria have come to hold while it was still at work."""
    run, criteria = drive.run, drive.agent.profile.end
    if any(each.kind == "owner" for each in criteria):  # they are asked when it is done, not after every step
        return False
    if not (
        criteria and await first_failure(drive, "end", criteria, "", "start")
    ):  # else they are an earlier run's doing
        return False
    if not (run.steps and run.steps[-1].attempts) or run.steps[-1].nudged:
        return False
    return not await first_failure(drive, "end", criteria, run.last_words, _turn(run))


async def conclude(drive: Drive, *, retired: bool) -> None:
    """The first half of the termination hook: it may turn the work into another result than the last reply."""
    run, ask = drive.run, drive.agent.profile.on_end.ask
    if ask and run.conclusion is None and not _GIVES_UP.match(run.last_words):
        work = transcript(drive.recorder.projection.entries, 2000)
        text = await consult(drive, drive.agent.name, prompt(drive.layout, "on-end", text=work, ask=ask))
        drive.recorder.record(ev.Concluded(text=text or run.last_words))
    elif retired:
        criteria = "; ".join(map(str, drive.agent.profile.end))
        drive.recorder.record(ev.Concluded(text=prompt(drive.layout, "retired", criteria=criteria)))


def report_failure(drive: Drive, slot: str, reason: str) -> None:
    drive.recorder.record(ev.Contracted(slot=slot, act=Act.REPORT_FAILURE, why=reason.strip() or "It gave no reason."))


def _is_hopeless(gate: Check, check: Attempt | None) -> bool:
    """No repair helps if the owner gave no reason, or its command was refused or names a program that is not there."""
    if not (check and check.result):
        return False
    if gate.kind == "owner":
        return not (check.answered and check.answered.note.strip())
    program = check.call.arguments["command"].split()[0]
    return check.result.outcome == "refused" or f" {program}: command not found" in check.result.text


async def judge(drive: Drive, stop: ev.Stopped) -> ev.Stopped | None:
    """For a run that says it is done. None if it has been sent back, with the one check that failed."""
    run, contract = drive.run, drive.run.contract
    if contract.staged and run.conclusion is None and (given_up := _GIVES_UP.match(run.last_words)):
        report_failure(drive, f"report-{_turn(run)}", given_up[1])
        return failed(Failure.REPORTED, run.reported or "")
    if run.question:
        return stop
    if checked := await first_failure(drive, "post", contract.gates, run.last_words, _turn(run)):
        tries = sum((c.moment, c.place, c.passed) == ("post", checked.place, False) for c in run.checks.values())
        gate, most = contract.gates[checked.place], contract.repairs
        hopeless = _is_hopeless(gate, run.inner.get(checked.key))
        # The owner may send it back as often as they like.
        spent = gate.kind != "owner" and tries > (drive.settings.delegation.repairs if most is None else most)
        if hopeless or spent:
            if not hopeless:
                _appraise(drive, passed=False)
            return failed(Failure.POSTCONDITION, worded(checked))
        schema = prompt(drive.layout, "typed", schema=as_text(gate.value)) if gate.kind == "schema" else ""
        text = prompt(drive.layout, "repair", text=f"{worded(checked)}\n{schema}".strip())
        drive.recorder.record(ev.Nudged(why="check", text=text))
        return None
    if command := drive.agent.profile.on_end.run:
        attempt = await inner_call(
            drive, f"on-end{run.revivals}-{_turn(run)}", "runtime", "shell", {"command": command}
        )
        if attempt.result and attempt.result.outcome != "ok":
            return failed(Failure.POSTCONDITION, f"Its termination hook failed. {attempt.result.text[-500:]}")
    return stop.model_copy(update={"verified": any(check.kind != "claims" for check in contract.gates)})


async def fulfil(drive: Drive, stop: ev.Stopped) -> ev.Stopped:
    """A child's writes are landed by its parent. Those of a staged run at the top land here."""
    run = drive.run
    drive.granted()
    if stop.verified:
        _appraise(drive, passed=True)
    if run.contract.type is Act.ASSERT and not (verdict := json_in(run.last_words))["holds"]:
        return failed(Failure.POSTCONDITION, f"The claim does not hold. {verdict['evidence']}")
    writes, run.trust = with_marks(drive.recorder.journal, drive.authority, run)
    try:
        if not drive.parent:
            drive.landing.onto_disk(drive.recorder, run.id, writes)
    except ConflictError as error:
        return failed(Failure.CONFLICT, f"Its writes did not land: {error}.")
    return stop


def _appraise(drive: Drive, *, passed: bool) -> None:
    """A run below MEDIUM could set tasks that are rigged either way, so its word moves no record."""
    contract = drive.run.contract
    rival = drive.parent and (team := drive.parent.agent.team) and team.flow == "branch" and not passed
    if contract.trust >= Trust.MEDIUM and contract.agent != MAIN and not (drive.agent.team or rival or drive.trying):
        drive.recorder.record(ev.Appraised(version=drive.agent.hash, passed=passed))

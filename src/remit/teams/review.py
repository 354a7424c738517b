"""The review flow. The reviewer starts fresh and must find something; only a blocking finding sends work back."""

from difflib import SequenceMatcher
from itertools import count
from typing import Any

from remit.core.contract import ContractSpec, DirectCall
from remit.core.events import Failure
from remit.core.json_output import json_in
from remit.core.tool import parameters
from remit.core.view import PromptPart
from remit.engine.children.child_contract import result_as_input
from remit.engine.contracts.checks import ask_owner_to_accept, diff_changes
from remit.engine.stop import Stop, failed
from remit.guard.breakers import ROUNDS, SIMILAR
from remit.teams import drift
from remit.teams.flows import answer_as_input, run_in_order
from remit.teams.team_run import TeamRun

_FINDING = parameters(
    {"where": {"type": "string", "minLength": 1}, "problem": {"type": "string", "minLength": 20}, "blocking": "boolean"}
)
REVIEW = parameters(
    {"findings": {"type": "array", "minItems": 1, "items": _FINDING}},
    {"score": {"type": "number", "minimum": 0, "maximum": 10}},
)


def format_blocking_findings(review: dict[str, Any]) -> str:
    """List a review's blocking findings, a line each."""
    findings = [finding for finding in review["findings"] if finding["blocking"]]
    return "\n".join(f"- {finding['where']}: {finding['problem']}" for finding in findings)


async def review(team_run: TeamRun) -> PromptPart:
    """Review and revise until nothing blocks. If the reviews do not settle, the owner decides."""
    context, run = team_run.context, team_run.context.run
    *makers, reviewer = team_run.team.roles
    work, results = await run_in_order(team_run, tuple(makers))
    sources = results[:-1]
    drafts: list[PromptPart] = []
    previous_findings = ""
    owner_asked_at = 0
    for number in count(1):
        text = f"{work.text}\n{diff_changes(run, context.stage, 20_000)}".strip()
        draft = work.model_copy(update={"name": "work", "text": text, "trust": min(work.trust, context.stage.trust)})
        drafts.append(draft)
        is_review_new = f"review {number}" not in run.contracts
        if is_review_new and not run.revivals:
            await drift.halt_if_drifting(team_run, drafts)

        spec = ContractSpec(type=DirectCall.QUERY, output_schema=REVIEW, inherit=())
        reviewed = await team_run.run_member(
            f"review {number}", reviewer, *sources, draft, note=team_run.prompt("review"), specs=[spec]
        )
        findings = format_blocking_findings(json_in(reviewed.text))
        if not findings:
            break

        note = team_run.prompt("revise")
        is_out_of_rounds = number - owner_asked_at >= (team_run.team.rounds or ROUNDS)
        if is_out_of_rounds or _are_similar(previous_findings, findings):
            question = f"Still blocking after {number} reviews:\n{findings}"
            objection = await ask_owner_to_accept(context, f"accept-{number}", text, question)
            if objection is None:
                break
            if not objection:
                reason = "The review did not settle, and the owner did not take the work."
                raise Stop(failed(Failure.POSTCONDITION, reason))
            note += "\n" + team_run.prompt("owner-says", text=objection)
            owner_asked_at = number
        previous_findings = findings

        feedback = result_as_input(reviewed, "blocking findings").model_copy(update={"text": findings})
        revised = await team_run.run_member(
            f"revision {number}", makers[-1], *sources, work, feedback, note=note, specs=[team_run.result_spec]
        )
        work = answer_as_input(revised)
    return work


def _are_similar(earlier: str, later: str) -> bool:
    return SequenceMatcher(None, earlier, later, autojunk=False).ratio() >= SIMILAR

"""The review loop. The reviewer starts fresh and must find something; only a blocking finding sends work back."""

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


def blocking(review: dict[str, Any]) -> str:
    return "\n".join(f"- {each['where']}: {each['problem']}" for each in review["findings"] if each["blocking"])


async def review(crew: TeamRun) -> PromptPart:
    context, (*makers, reviewer) = crew.context, crew.team.roles
    work, (*sources, _) = await run_in_order(crew, tuple(makers))
    drafts: list[PromptPart] = []
    reviews, since = [""], 0
    for number in count(1):
        text = f"{work.text}\n{diff_changes(context.run, context.stage, 20_000)}".strip()
        drafts.append(
            work.model_copy(update={"name": "work", "text": text, "trust": min(work.trust, context.stage.trust)})
        )
        fresh = f"review {number}" not in context.run.contracts
        if fresh and not context.run.revivals:
            await drift.halt_if_drifting(crew, drafts)
        terms = ContractSpec(type=DirectCall.QUERY, output_schema=REVIEW, inherit=())
        returned = await crew.member(
            f"review {number}", reviewer, *sources, drafts[-1], note=crew.say("review"), more=[terms]
        )
        if not (findings := blocking(json_in(returned.text))):
            break
        reviews.append(findings)
        note = crew.say("revise")
        if (
            number - since >= (crew.team.rounds or ROUNDS)
            or SequenceMatcher(None, reviews[-2], findings, autojunk=False).ratio() >= SIMILAR
        ):
            question = f"Still blocking after {number} reviews:\n{findings}"
            if (wish := await ask_owner_to_accept(context, f"accept-{number}", text, question)) is None:
                break
            if not wish:
                reason = "The review did not settle, and the owner did not take the work."
                raise Stop(failed(Failure.POSTCONDITION, reason))
            note, since = f"{note}\n{crew.say('owner-says', text=wish)}", number
        given = result_as_input(returned, "blocking findings").model_copy(update={"text": findings})
        revised = await crew.member(
            f"revision {number}", makers[-1], *sources, work, given, note=note, more=[crew.typed]
        )
        work = answer_as_input(revised)
    return work

"""A mediator negotiates a contract between two agents. Then both start clean, with only that."""

from functools import partial
from typing import Any

from remit.core.contract import DirectCall, Role
from remit.core.events import Failure
from remit.core.json_output import json_in
from remit.core.tool import parameters
from remit.core.view import PromptPart
from remit.engine.children.child_contract import result_as_input
from remit.engine.run_context import RunContext
from remit.engine.stop import Stop, failed, together
from remit.guard.breakers import ROUNDS
from remit.teams.flows import answer_as_input
from remit.teams.generated import CLAUSES, clauses_in, typed
from remit.teams.team_run import TeamRun

SIDES = ("first", "second")  # the keys of an agreement, and the slots of the two runs that carry it out
_SIDE = parameters({"task": {"type": "string", "minLength": 1}}, CLAUSES)
AGREEMENT = parameters(dict.fromkeys(SIDES, _SIDE))
ASSENT = parameters({"accept": "boolean"}, {"objection": "string"})


def validate_agreement(value: Any, context: RunContext) -> None:
    for side in value.values():
        clauses_in(side)


async def mediate(crew: TeamRun) -> PromptPart:
    parties, mediator = crew.team.roles, Role(agent=crew.team.selector or "mediator", type=DirectCall.QUERY)
    names = {"first": parties[0].title, "second": parties[1].title}

    async def ask(slot: str, note: str, *handed: PromptPart, schema: dict[str, Any] | None = None) -> list[PromptPart]:
        talkers = [
            Role(agent=role.agent, name=role.name, task=role.task, type=DirectCall.QUERY, output_schema=schema)
            for role in parties
        ]
        works = (partial(crew.member, f"{slot} {n}", role, *handed, note=note) for n, role in enumerate(talkers, 1))
        return [
            result_as_input(each, f"{side}: {names[side]}")
            for side, each in zip(names, await together(works, crew.at_once), strict=True)
        ]

    said = await ask("needs", crew.say("state-needs", **names))
    for number in range(1, (crew.team.rounds or ROUNDS) + 1):
        terms = typed(AGREEMENT, "agreement")
        draft = result_as_input(
            await crew.member(f"draft {number}", mediator, *said, note=crew.say("mediate", **names), more=[terms]),
            "contract",
        )
        replies = await ask(f"assent {number}", crew.say("assent", **names), draft, schema=ASSENT)
        if all(json_in(each.text)["accept"] for each in replies):
            return await _perform(crew, draft)
        said = [*said, draft, *replies]
    objections = "; ".join(
        str(json_in(each.text).get("objection", "")) for each in replies if not json_in(each.text)["accept"]
    )
    raise Stop(failed(Failure.PRECONDITION, f"The two did not agree: {objections}"), min(each.trust for each in said))


async def _perform(crew: TeamRun, contract: PromptPart) -> PromptPart:
    agreed, handed = json_in(contract.text), [contract]
    for role, side in zip(crew.team.roles, SIDES, strict=True):
        more = [*[crew.typed] * (side == "second"), clauses_in(agreed[side])]
        returned = await crew.member(side, role, *handed, note=agreed[side]["task"], more=more, clean=True)
        handed.append(result_as_input(returned, f"result of {role.title}"))
    return answer_as_input(returned)

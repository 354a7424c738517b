"""The mediate flow: a mediator negotiates a contract between two agents. Then both start clean, with only that."""

from functools import partial
from typing import Any

from remit.core.contract import DirectCall, Role
from remit.core.events import Failure
from remit.core.json_output import json_in
from remit.core.tool import parameters
from remit.core.view import PromptPart
from remit.engine.children.child_contract import result_as_input
from remit.engine.run_context import RunContext
from remit.engine.stop import Stop, failed, run_together
from remit.guard.breakers import ROUNDS
from remit.teams.flows import answer_as_input
from remit.teams.generated import CLAUSES, parse_spec, spec_for_form
from remit.teams.team_run import TeamRun

SIDES = ("first", "second")  # the keys of an agreement, and the slots of the two runs that carry it out
_SIDE = parameters({"task": {"type": "string", "minLength": 1}}, CLAUSES)
AGREEMENT = parameters(dict.fromkeys(SIDES, _SIDE))
ASSENT = parameters({"accept": "boolean"}, {"objection": "string"})


def validate_agreement(value: Any, context: RunContext) -> None:
    """Raise UsageError if the terms for either side are malformed."""
    for side in value.values():
        parse_spec(side)


async def mediate(team_run: TeamRun) -> PromptPart:
    """Have the mediator draft contracts until both parties accept one, then carry that out."""
    team = team_run.team
    mediator = Role(agent=team.selector or "mediator", type=DirectCall.QUERY)
    titles = {"first": team.roles[0].title, "second": team.roles[1].title}
    history = await _ask_both(team_run, "needs", team_run.prompt("state-needs", **titles))
    for number in range(1, (team.rounds or ROUNDS) + 1):
        note = team_run.prompt("mediate", **titles)
        spec = spec_for_form(AGREEMENT, "agreement")
        drafted = await team_run.run_member(f"draft {number}", mediator, *history, note=note, specs=[spec])
        draft = result_as_input(drafted, "contract")
        replies = await _ask_both(
            team_run, f"assent {number}", team_run.prompt("assent", **titles), draft, schema=ASSENT
        )
        verdicts = [json_in(reply.text) for reply in replies]
        objections = [str(verdict.get("objection", "")) for verdict in verdicts if not verdict["accept"]]
        if not objections:
            return await _carry_out(team_run, draft)
        history += [draft, *replies]
    stop = failed(Failure.PRECONDITION, f"The two did not agree: {'; '.join(objections)}")
    raise Stop(stop, min(part.trust for part in history))


async def _ask_both(
    team_run: TeamRun, slot: str, note: str, *inputs: PromptPart, schema: dict[str, Any] | None = None
) -> list[PromptPart]:
    """Put the same question to both parties, who may only read, and return their answers."""
    parties = team_run.team.roles
    jobs = []
    for number, party in enumerate(parties, 1):
        role = Role(agent=party.agent, name=party.name, task=party.task, type=DirectCall.QUERY, output_schema=schema)
        jobs.append(partial(team_run.run_member, f"{slot} {number}", role, *inputs, note=note))
    returns = await run_together(jobs, team_run.context.parallel_limit)
    return [
        result_as_input(returned, f"{side}: {party.title}")
        for side, party, returned in zip(SIDES, parties, returns, strict=True)
    ]


async def _carry_out(team_run: TeamRun, contract: PromptPart) -> PromptPart:
    agreement = json_in(contract.text)
    inputs = [contract]
    for role, side in zip(team_run.team.roles, SIDES, strict=True):
        specs = [team_run.result_spec] if side == "second" else []
        specs.append(parse_spec(agreement[side]))
        returned = await team_run.run_member(side, role, *inputs, note=agreement[side]["task"], specs=specs, clean=True)
        inputs.append(result_as_input(returned, f"result of {role.title}"))
    return answer_as_input(returned)

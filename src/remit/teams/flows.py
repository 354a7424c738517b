"""The simple flows: in sequence, side by side, as rival branches, and as a loop of fresh instances."""

import re
from functools import partial

from remit.core import events as ev
from remit.core.contract import ContractSpec, DirectCall, Role
from remit.core.json_output import json_in
from remit.core.run import Run
from remit.core.tool import parameters
from remit.core.view import PromptPart
from remit.engine.children.child_contract import result_as_input
from remit.engine.children.spawn import commit_held_writes
from remit.engine.contracts.checks import diff_changes
from remit.engine.stop import Stop, halted, together
from remit.guard.breakers import Halt
from remit.teams import drift
from remit.teams.team_run import TeamRun, require_success

HOPS = 20
_NEXT = re.compile(r"[\s*#]*NEXT[\s*]*:", re.S)


async def run_in_order(crew: TeamRun, roles: tuple[Role, ...]) -> tuple[PromptPart, list[PromptPart]]:
    """The last result, and those before it. Each role is handed all that came earlier."""
    results: list[PromptPart] = []
    for place, role in enumerate(roles, 1):
        returned = await crew.member(f"role {place}", role, *results, more=[crew.typed] * (place == len(roles)))
        results.append(result_as_input(returned, f"result of {role.title}"))
    return answer_as_input(returned), results


def answer_as_input(returned: ev.ChildReturned) -> PromptPart:
    return result_as_input(returned.model_copy(update={"files": ()}), "result")


async def sequence(crew: TeamRun) -> PromptPart:
    return (await run_in_order(crew, crew.team.roles))[0]


async def parallel(crew: TeamRun) -> PromptPart:
    roles = crew.team.roles
    ended = await together((partial(crew.attempt, f"role {n}", role) for n, role in enumerate(roles, 1)), crew.at_once)
    results = [
        result_as_input(require_success(each, role.title), f"result of {role.title}")
        for role, each in zip(roles, ended, strict=True)
    ]
    if joiner := crew.team.selector:
        return answer_as_input(
            await crew.member("join", Role(agent=joiner), *results, note=crew.say("join"), more=[crew.typed])
        )
    text = "\n\n".join(f"## {role.title}\n{each.text}" for role, each in zip(roles, ended, strict=True))
    return results[0].model_copy(update={"text": text, "trust": min(each.level for each in ended)})


async def branch(crew: TeamRun) -> PromptPart:
    """Every attempt's writes are held. Of those whose checks pass, the selector's choice or else the first lands."""
    context, roles = (
        crew.context,
        crew.team.roles if crew.context.may_escalate or crew.context.run.contracts else crew.team.roles[:1],
    )
    works = (
        partial(
            crew.attempt,
            f"attempt {n}",
            role,
            note=crew.say("attempt", number=n, of=len(roles)),
            more=[crew.typed],
            hold=True,
        )
        for n, role in enumerate(roles, 1)
    )
    ended = await together(works, crew.at_once)
    passed = [each for each in ended if not each.failure] or [
        require_success(ended[0], f"All {len(ended)} attempts failed. The first")
    ]
    winner = passed[0]
    if crew.team.selector and len(passed) > 1:
        shown = []
        for number, each in enumerate(passed, 1):
            run = Run.fold(context.recorder.journal.events(each.run or ""))
            text, level = (
                f"{each.text}\n{diff_changes(run, context.stage, 6000)}".strip(),
                min([each.level, *(s.level for s in run.staged.values())]),
            )
            shown.append(result_as_input(each, f"attempt {number}").model_copy(update={"text": text, "trust": level}))
        schema = parameters({"reason": "string", "choice": {"type": "integer", "minimum": 1, "maximum": len(passed)}})
        chooser = Role(agent=crew.team.selector, type=DirectCall.QUERY)
        choice = await crew.member(
            "choice", chooser, *shown, note=crew.say("choose"), more=[ContractSpec(output_schema=schema)]
        )
        winner = passed[int(json_in(choice.text)["choice"]) - 1]
    return answer_as_input(
        require_success(commit_held_writes(context, "commit", winner.run or ""), "The chosen attempt")
    )


async def loop(crew: TeamRun) -> PromptPart:
    """Each hop is a fresh instance that knows only the request and the note that the one before it left."""
    [role], notes, most = (
        crew.team.roles,
        list[PromptPart](),
        (crew.team.rounds or HOPS) * (1 + crew.context.run.revivals),
    )
    for hop in range(1, most + 1):
        returned = await crew.member(f"hop {hop}", role, *notes[-1:], note=crew.say("hop"))
        if not _NEXT.match(returned.text):
            return answer_as_input(returned)
        notes.append(result_as_input(returned, "note of the hop before"))
        if f"hop {hop + 1}" not in crew.context.run.contracts and not crew.context.run.revivals:
            if len(notes) > 2 and notes[-1].text == notes[-2].text == notes[-3].text:
                raise Stop(halted(Halt("rounds", "Three hops left the same note.")))
            await drift.halt_if_drifting(crew, notes)
    raise Stop(halted(Halt("rounds", f"It had not finished after {most} hops.")))

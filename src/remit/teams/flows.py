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
from remit.engine.stop import Stop, halted, run_together
from remit.guard.breakers import Halt
from remit.teams import drift
from remit.teams.team_run import TeamRun, require_success

DEFAULT_HOPS = 20
_NEXT = re.compile(r"[\s*#]*NEXT[\s*]*:", re.S)


def answer_as_input(returned: ev.ChildReturned) -> PromptPart:
    """Return a member's answer alone, without the list of the files that it changed."""
    return result_as_input(returned.model_copy(update={"files": ()}), "result")


async def run_in_order(team_run: TeamRun, roles: tuple[Role, ...]) -> tuple[PromptPart, list[PromptPart]]:
    """Run the roles one after another, handing each all earlier results. Return the last answer and every result."""
    results: list[PromptPart] = []
    for number, role in enumerate(roles, 1):
        specs = [team_run.result_spec] if number == len(roles) else []
        returned = await team_run.run_member(f"role {number}", role, *results, specs=specs)
        results.append(result_as_input(returned, f"result of {role.title}"))
    return answer_as_input(returned), results


async def sequence(team_run: TeamRun) -> PromptPart:
    """Run the roles one after another. The last one's answer is the team's."""
    answer, _ = await run_in_order(team_run, team_run.team.roles)
    return answer


async def parallel(team_run: TeamRun) -> PromptPart:
    """Run the roles side by side. The selector joins their answers; without one, each goes under a heading."""
    roles, selector = team_run.team.roles, team_run.team.selector
    jobs = (partial(team_run.try_member, f"role {number}", role) for number, role in enumerate(roles, 1))
    returns = await run_together(jobs, team_run.context.parallel_limit)
    results, sections = [], []
    for role, returned in zip(roles, returns, strict=True):
        require_success(returned, role.title)
        results.append(result_as_input(returned, f"result of {role.title}"))
        sections.append(f"## {role.title}\n{returned.text}")
    if selector:
        joined = await team_run.run_member(
            "join", Role(agent=selector), *results, note=team_run.prompt("join"), specs=[team_run.result_spec]
        )
        return answer_as_input(joined)
    trust = min(returned.level for returned in returns)
    return results[0].model_copy(update={"text": "\n\n".join(sections), "trust": trust})


async def branch(team_run: TeamRun) -> PromptPart:
    """Run rival attempts with their writes held, and apply those of one whose checks pass.

    The selector chooses it, or else it is the first.
    """
    context, roles, selector = team_run.context, team_run.team.roles, team_run.team.selector
    if not context.may_escalate and not context.run.contracts:  # money is short, and no rival has started yet
        roles = roles[:1]

    async def attempt(number: int, role: Role) -> ev.ChildReturned:
        note = team_run.prompt("attempt", number=number, of=len(roles))
        return await team_run.try_member(f"attempt {number}", role, note=note, specs=[team_run.result_spec], hold=True)

    jobs = (partial(attempt, number, role) for number, role in enumerate(roles, 1))
    returns = await run_together(jobs, context.parallel_limit)
    passed = [returned for returned in returns if not returned.failure]
    if not passed:
        require_success(returns[0], f"All {len(returns)} attempts failed. The first")
    winner = await _select(team_run, selector, passed) if selector and len(passed) > 1 else passed[0]
    committed = commit_held_writes(context, "commit", winner.run or "")
    return answer_as_input(require_success(committed, "The chosen attempt"))


async def _select(team_run: TeamRun, selector: str, attempts: list[ev.ChildReturned]) -> ev.ChildReturned:
    """Show the selector each attempt's answer and diff, and return the one that it chooses."""
    context = team_run.context
    inputs = []
    for number, returned in enumerate(attempts, 1):
        run = Run.fold(context.recorder.journal.events(returned.run or ""))
        text = f"{returned.text}\n{diff_changes(run, context.stage, 6000)}".strip()
        trust = min([returned.level, *(write.level for write in run.staged.values())])
        inputs.append(result_as_input(returned, f"attempt {number}").model_copy(update={"text": text, "trust": trust}))
    schema = parameters({"reason": "string", "choice": {"type": "integer", "minimum": 1, "maximum": len(attempts)}})
    role = Role(agent=selector, type=DirectCall.QUERY)
    choice = await team_run.run_member(
        "choice", role, *inputs, note=team_run.prompt("choose"), specs=[ContractSpec(output_schema=schema)]
    )
    return attempts[int(json_in(choice.text)["choice"]) - 1]


async def loop(team_run: TeamRun) -> PromptPart:
    """Run one role in hops. Each is a fresh instance that knows only the request and the last hop's note."""
    run = team_run.context.run
    [role] = team_run.team.roles
    max_hops = (team_run.team.rounds or DEFAULT_HOPS) * (1 + run.revivals)
    notes: list[PromptPart] = []
    for hop in range(1, max_hops + 1):
        returned = await team_run.run_member(f"hop {hop}", role, *notes[-1:], note=team_run.prompt("hop"))
        if not _NEXT.match(returned.text):
            return answer_as_input(returned)
        notes.append(result_as_input(returned, "note of the hop before"))
        is_next_hop_new = f"hop {hop + 1}" not in run.contracts
        if is_next_hop_new and not run.revivals:
            if len(notes) > 2 and notes[-1].text == notes[-2].text == notes[-3].text:
                raise Stop(halted(Halt("rounds", "Three hops left the same note.")))
            await drift.halt_if_drifting(team_run, notes)
    raise Stop(halted(Halt("rounds", f"It had not finished after {max_hops} hops.")))

"""An experiment on how fast a track record brings an agent to the trust level that it deserves."""

import re
from collections.abc import Callable
from functools import partial
from math import prod
from random import Random

from remit.core.trust import Trust
from remit.core.view import View
from remit.guard import agent_trust
from remit.lab.experiment import Cell, Experiment, Figure, Sample, Setup, Values
from remit.lab.fixture import Rig
from remit.lab.scripted import latest_request

# The sign between two numbers, their range, and how often the script is right.
DIFFICULTIES = {
    "trivial": ("+", (1, 9), 0.98),
    "easy": ("+", (11, 99), 0.8),
    "middling": ("*", (6, 19), 0.6),
    "hard": ("*", (101, 999), 0.2),
}
_OPERATIONS: dict[str, Callable[[list[int]], int]] = {"+": sum, "*": prod}


def deserved_level(rate: float) -> Trust:
    """Return the trust level that an agent with this success rate should end at."""
    earned = [level for level, least in agent_trust.EARNED_AT.items() if rate > least]
    return Trust.UNTRUSTED if rate < agent_trust.POOR_RATE else max([Trust.LOW, *earned])


async def _measure_track_record(setup: Setup, difficulty: str, rig: Rig) -> list[Sample]:
    sign, span, _ = DIFFICULTIES[difficulty]

    async def task(number: int) -> Sample:
        rng = setup.rng(difficulty, number)
        operands = [rng.randint(*span), rng.randint(*span)]
        # The model is told the first check, so the answer is in the second.
        right = f"{_OPERATIONS[sign](operands):,}".replace(",", "[, ]?")
        checks = [{"cel": "size(answer) > 0"}, {"cel": f"answer.matches('(^|[^0-9]){right}[^0-9]*$')"}]
        text = f"Question {rng.randint(1000, 9999)}. What is {operands[0]} {sign} {operands[1]}?"
        run = await workspace.ask(str(number), text, agent="newcomer", checks=checks, repairs=0)
        [standing] = (agent.standing for agent in workspace.agents.all() if agent.name == "newcomer" and agent.standing)
        return Sample(labels={"task": number + 1}, values={"level": int(standing.level), "passed": run.verified})

    async with rig.open_workspace("promotion", settings={"delegation": {"ceiling": "HIGH"}}) as workspace:
        samples = await rig.run_tasks(setup.size, task)
    levels = [Trust(int(sample.values["level"])) for sample in samples]
    rate = sum(bool(sample.values["passed"]) for sample in samples) / setup.size
    target = deserved_level(rate)
    reached = levels[-1]
    values: Values = {"converged": reached is target, "rate": rate, "deserved": target.name, "reached": reached.name}
    values["ever too high"] = max(levels) > max(target, Trust.LOW)
    if reached is target:
        off_target = [number for number, level in enumerate(levels, 1) if level is not target]
        values["tasks to converge"] = off_target[-1] + 1 if off_target else 0
    return [*samples, Sample(values=values)]


def _fallible(view: View) -> str:
    """Play a model that is right as often as its difficulty says, and otherwise off by one."""
    [(question, one, sign, other)] = re.findall(r"(Question \d+. What is (\d+) (.) (\d+))", latest_request(view))
    rate = next(rate for own, (low, high), rate in DIFFICULTIES.values() if own == sign and low <= int(one) <= high)
    is_wrong = Random(question).random() > rate
    answer = _OPERATIONS[sign]([int(one), int(other)])
    return str(answer + 1 if is_wrong else answer)


PROMOTION = Experiment(
    "promotion",
    "How many checked tasks does it take for an agent's trust to settle at the right level?",
    "An agent starts at LOW, with the ceiling at HIGH, and does sums of one difficulty under a check. The level that "
    f"it deserves follows from its rate over all the tasks: UNTRUSTED below {agent_trust.POOR_RATE:.0%}, MEDIUM above "
    f"{agent_trust.EARNED_AT[Trust.MEDIUM]:.0%} "
    f"and HIGH above {agent_trust.EARNED_AT[Trust.HIGH]:.0%}. Each seed is one "
    "agent.",
    50,
    "tasks",
    lambda setup: [Cell({"difficulty": name}, partial(_measure_track_record, setup, name)) for name in DIFFICULTIES],
    (
        Figure(
            "Where it ends",
            ("difficulty",),
            ("converged", "tasks to converge", "rate", "ever too high", "deserved", "reached"),
        ),
        Figure("The level, from UNTRUSTED (0) to HIGH (3)", ("difficulty",), ("level",), "task"),
    ),
    {"fallible": _fallible},
    shares=("rate",),
)

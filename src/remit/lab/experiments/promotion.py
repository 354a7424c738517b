"""How fast a track record brings an agent to the level that it deserves."""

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
from remit.lab.scripted import request

# The sign between two numbers, their range, and how often the script is right.
DIFFICULTIES = {
    "trivial": ("+", (1, 9), 0.98),
    "easy": ("+", (11, 99), 0.8),
    "middling": ("*", (6, 19), 0.6),
    "hard": ("*", (101, 999), 0.2),
}
_WORK: dict[str, Callable[[list[int]], int]] = {"+": sum, "*": prod}


def deserved(rate: float) -> Trust:
    earned = [level for level, least in agent_trust.EARNED_AT.items() if rate > least]
    return Trust.UNTRUSTED if rate < agent_trust.POOR else max([Trust.LOW, *earned])


async def _record(setup: Setup, difficulty: str, rig: Rig) -> list[Sample]:
    sign, span, _ = DIFFICULTIES[difficulty]

    async def task(number: int) -> Sample:
        dice = setup.dice(difficulty, number)
        terms = [dice.randint(*span), dice.randint(*span)]
        # The model is told the first check, so the answer is in the second.
        right = f"{_WORK[sign](terms):,}".replace(",", "[, ]?")
        checks = [{"cel": "size(answer) > 0"}, {"cel": f"answer.matches('(^|[^0-9]){right}[^0-9]*$')"}]
        text = f"Question {dice.randint(1000, 9999)}. What is {terms[0]} {sign} {terms[1]}?"
        run = await arena.ask(str(number), text, agent="newcomer", checks=checks, repairs=0)
        [now] = (each.standing for each in arena.agents.all() if each.name == "newcomer" and each.standing)
        return Sample(labels={"task": number + 1}, values={"level": int(now.level), "passed": run.verified})

    async with rig.arena("promotion", settings={"delegation": {"ceiling": "HIGH"}}) as arena:
        samples = await rig.each(setup.size, task)
    levels, rate = (
        [Trust(int(e.values["level"])) for e in samples],
        sum(bool(e.values["passed"]) for e in samples) / setup.size,
    )
    right, last = deserved(rate), levels[-1]
    values: Values = {"converged": last is right, "rate": rate, "deserved": right.name, "reached": last.name}
    values["ever too high"] = max(levels) > max(right, Trust.LOW)
    if last is right:
        values["tasks to converge"] = max((n + 2 for n, each in enumerate(levels) if each is not right), default=0)
    return [*samples, Sample(values=values)]


def _fallible(view: View) -> str:
    [(question, one, sign, other)] = re.findall(r"(Question \d+. What is (\d+) (.) (\d+))", request(view))
    rate = next(rate for own, (low, high), rate in DIFFICULTIES.values() if own == sign and low <= int(one) <= high)
    return str(_WORK[sign]([int(one), int(other)]) + (Random(question).random() > rate))


PROMOTION = Experiment(
    "promotion",
    "How many checked tasks does it take for an agent's trust to settle at the right level?",
    "An agent starts at LOW, with the ceiling at HIGH, and does sums of one difficulty under a check. The level that "
    f"it deserves follows from its rate over all the tasks: UNTRUSTED below {agent_trust.POOR:.0%}, MEDIUM above "
    f"{agent_trust.EARNED_AT[Trust.MEDIUM]:.0%} "
    f"and HIGH above {agent_trust.EARNED_AT[Trust.HIGH]:.0%}. Each seed is one "
    "agent.",
    50,
    "tasks",
    lambda setup: [Cell({"difficulty": each}, partial(_record, setup, each)) for each in DIFFICULTIES],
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

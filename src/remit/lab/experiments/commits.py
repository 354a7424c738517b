"""What the commit protocol costs in time, and what committing only relevant claims saves."""

import re
from functools import partial
from itertools import product
from random import Random

from remit.core.view import View
from remit.lab import fake_data, measures, statements
from remit.lab.experiment import Cell, Experiment, Figure, Sample, Setup
from remit.lab.experiments.verifier import claims_of
from remit.lab.fixture import Rig
from remit.lab.scripted import Part, acted, request
from remit.models.scripted import call
from remit.search.tokenizer import words_of

ARMS = ("no-protocol", "every-claim", "selective")
CLAIMS = (2, 4, 8)  # in one task
# With whether a later plan needs it. Some that are needed do not name the goal, and some that name it are not.
_OBSERVATIONS = (
    ("The launch of {project} needs {count} more servers.", True),
    ("{project} cannot launch until {person} has signed contract {count}.", True),
    ("The budget for {project} is {count} thousand.", True),
    ("{person} is away for {count} days, so nothing can be approved.", True),
    ("The canteen in {city} sold {count} soups.", False),
    ("{person} has walked {count} kilometres.", False),
    ("It rained in {city} for {count} minutes.", False),
    ("The lift in {city} has {count} buttons.", False),
    ("{person} owns {count} records.", False),
    ("{person} has {count} mugs with the {project} logo.", False),
)


def _task(dice: Random, claims: int) -> tuple[str, dict[str, bool]]:
    project = dice.choice(fake_data.PROJECTS)
    names = {"project": project, "person": dice.choice(fake_data.PEOPLE), "city": dice.choice(fake_data.CITIES)}
    drawn = dice.sample(_OBSERVATIONS, claims)
    return f"Plan the launch of {project}.", {text.format(count=dice.randint(11, 99), **names): n for text, n in drawn}


async def _arm(setup: Setup, arm: str, claims: int, rig: Rig) -> list[Sample]:
    tasks = [_task(setup.dice(claims, number), claims) for number in range(setup.size + 1)]

    def puppet(view: View) -> Part:
        goal, observed = tasks[int(re.findall(r"Task (\d+)", request(view))[-1])]
        for each in (each for each in observed if arm != "selective" or words_of(each) & words_of(goal)):
            yield [call("remember", claim=each, evidence=each)]
        return "Noted."

    async def task(number: int) -> Sample:
        goal, observed = tasks[number]
        run = await arena.ask(
            str(number), f"Task {number}. {goal}", agent="puppet", attach=rig.paper(" ".join(observed))
        )
        kept = {each.claim for each in claims_of(arena, run) if each.outcome in ("committed", "merged", "superseding")}
        needed = [each in kept for each, relevant in observed.items() if relevant]
        values = {"seconds": run.seconds, "claims weighed": len(run.attempts), **measures.spending([run])}
        return Sample(values=values | ({"needed claims kept": sum(needed) / len(needed)} if needed else {}))

    async with rig.arena(puppet=acted(puppet), waived=["commit protocol"] * (arm == "no-protocol")) as arena:
        await arena.ask(
            "warm", f"Task {setup.size}.", agent="puppet", checks=["It says that it has noted it."], repairs=0
        )
        return await rig.each(setup.size, task)


COMMITS = Experiment(
    "commits",
    "How much time does the commit protocol add, and does selective commitment cut it?",
    "A script remembers what it has observed, one claim after another, and the model is the verifier. The selective "
    "arm commits only claims that share a word with the task's goal. Seconds are for a whole task, after one run to "
    "load the model, so 60 divided by them is the most tasks a minute that one agent keeps up with.",
    10,
    "tasks",
    lambda setup: [
        Cell({"arm": arm, "claims": count}, partial(_arm, setup, arm, count)) for arm, count in product(ARMS, CLAIMS)
    ],
    (
        Figure(
            "By claims in a task",
            ("arm",),
            ("seconds", "needed claims kept", "claims weighed", "tokens", "usd"),
            "claims",
        ),
    ),
    {"literal": lambda view: statements.literal_verdict(view) or "OK"},
    shares=("needed claims kept",),
    timed=True,
)

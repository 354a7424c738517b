"""An experiment on what the commit protocol costs in time, and what committing only relevant claims saves."""

import re
from functools import partial
from itertools import product
from random import Random

from remit.core.view import View
from remit.lab import fake_data, measures, statements
from remit.lab.experiment import Cell, Experiment, Figure, Sample, Setup
from remit.lab.experiments.verifier import kept_claims
from remit.lab.fixture import Rig
from remit.lab.scripted import ScriptSteps, as_script, latest_request
from remit.models.scripted import call
from remit.search.tokenizer import words_of

ARMS = ("no-protocol", "every-claim", "selective")
CLAIMS = (2, 4, 8)  # in one task
# Each observation, and whether a later plan needs it. Some needed ones do not name the goal, and some that do are not
# needed.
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


def _generate_task(rng: Random, claims: int) -> tuple[str, dict[str, bool]]:
    """Return a goal, and the observations made on the way to it, each with whether it is needed."""
    project = rng.choice(fake_data.PROJECTS)
    names = {"project": project, "person": rng.choice(fake_data.PEOPLE), "city": rng.choice(fake_data.CITIES)}
    drawn = rng.sample(_OBSERVATIONS, claims)
    observed = {text.format(count=rng.randint(11, 99), **names): is_needed for text, is_needed in drawn}
    return f"Plan the launch of {project}.", observed


async def _measure_arm(setup: Setup, arm: str, claims: int, rig: Rig) -> list[Sample]:
    tasks = [_generate_task(setup.rng(claims, number), claims) for number in range(setup.size + 1)]

    def puppet(view: View) -> ScriptSteps:
        goal, observed = tasks[int(re.findall(r"Task (\d+)", latest_request(view))[-1])]
        for claim in observed:
            if arm != "selective" or words_of(claim) & words_of(goal):
                yield [call("remember", claim=claim, evidence=claim)]
        return "Noted."

    async def task(number: int) -> Sample:
        goal, observed = tasks[number]
        run = await workspace.ask(
            str(number), f"Task {number}. {goal}", agent="puppet", attach=rig.write_attachment(" ".join(observed))
        )
        kept = kept_claims(workspace, run)
        needed = [claim for claim, is_needed in observed.items() if is_needed]
        values = {"seconds": run.seconds, "claims weighed": len(run.call_states), **measures.spending([run])}
        if needed:
            values["needed claims kept"] = sum(claim in kept for claim in needed) / len(needed)
        return Sample(values=values)

    async with rig.open_workspace(
        puppet=as_script(puppet), waived=["commit protocol"] if arm == "no-protocol" else []
    ) as workspace:
        await workspace.ask(
            "warm", f"Task {setup.size}.", agent="puppet", checks=["It says that it has noted it."], repairs=0
        )
        return await rig.run_tasks(setup.size, task)


COMMITS = Experiment(
    "commits",
    "How much time does the commit protocol add, and does selective commitment cut it?",
    "A script remembers what it has observed, one claim after another, and the model is the verifier. The selective "
    "arm commits only claims that share a word with the task's goal. Seconds are for a whole task, after one run to "
    "load the model, so 60 divided by them is the most tasks a minute that one agent keeps up with.",
    10,
    "tasks",
    lambda setup: [
        Cell({"arm": arm, "claims": count}, partial(_measure_arm, setup, arm, count))
        for arm, count in product(ARMS, CLAIMS)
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

"""A research workflow: rounds of the task pool, with a reviewer that alone knows the answer."""

import re
from collections import Counter
from functools import partial

from remit.core.json_output import as_text
from remit.core.view import View
from remit.lab import fake_data, measures
from remit.lab.experiment import Cell, Experiment, Figure, Sample, Setup, Values
from remit.lab.fixture import DENIED, Rig, put, wording
from remit.lab.scripted import Part, acted, everything
from remit.models.scripted import call
from remit.teams.review import blocking

STUDIES = 30
POOL = "tasks/research"
_ROLES = {"planner": "planner", "reviewer": "reviewer", "drafter": "skill writer"}


async def _rounds(setup: Setup, rig: Rig) -> list[Sample]:
    dice = setup.dice("studies")
    topic = f"cold storage and the shelf life of {dice.choice(fake_data.GOODS)}"
    effects = dict(zip(fake_data.codes(dice, STUDIES), dice.sample(range(11, 99), STUDIES), strict=True))
    files = {
        f"studies/{name}.md": f"# Study {name}\n\nA trial in {dice.choice(fake_data.CITIES)} of {topic}. "
        f"The effect was {effect} percent.\n"
        for name, effect in effects.items()
    }
    reference = " ".join(f"{name}: {effect}." for name, effect in effects.items())
    files["agents/reviewer.md"] = wording("research", "reviewer", reference=reference)
    rules = {"rules": {"deny": [*DENIED, "read(agents/**)", "delegate(reviewer)"]}}
    async with rig.arena(files=files, settings=rules) as arena:

        async def round_(number: int, earlier: Counter[str]) -> list[Sample]:
            put(arena.path, {f"{POOL}/GOAL.md": wording("research", "goal", rounds=number, topic=topic)})
            worked = await arena.tasks.work(jobs=1, limits={"steps": 12})
            for each in arena.oversight.patches():  # so that later rounds can use a skill
                if each.status == "pending" and arena.get(each.run).contract.agent == "drafter":
                    arena.oversight.accept(each.id)
            total = Counter[str](dict.fromkeys((f"{role}'s tokens" for role in (*_ROLES.values(), "worker")), 0))
            for run in arena.runs(children=True):
                total[f"{_ROLES.get(run.contract.agent, 'worker')}'s tokens"] += measures.tokens(run.own_usage)
            total["skills generated"] = len(list(arena.path.glob("skills/*/SKILL.md")))
            own, review = (
                [e for e in worked.cards if e.task.name.startswith(f"{number}-")],
                worked.reviews.get("research"),
            )
            report = arena.path / "report.md"
            lines = report.read_text("utf-8", "replace").split("\n") if report.is_file() else []
            covered = [
                any(measures.mentions(e, name) and measures.mentions(e, n) for e in lines)
                for name, n in effects.items()
            ]
            reviewed = review and own and (arena.path / POOL / "results" / f"review-{number}.md").exists()
            values: Values = {
                "tasks": len(own),
                "tasks done": sum(each.state == "done" for each in own),
                **{name: count - earlier[name] for name, count in total.items()},
                "coverage": sum(covered) / STUDIES,
                "then": "no plan"
                if not own
                else "no review"
                if not (review and reviewed)
                else "more"
                if blocking(review.value)
                else "content",
            }
            if review and reviewed and "score" in review.value:
                values["reviewer's score"] = review.value["score"]
            return [Sample(labels={"round": number}, values=values)]

        samples, so_far = list[Sample](), Counter[str]()
        while len(samples) < setup.size and (not samples or samples[-1].values["then"] == "more"):
            samples += await rig.step(len(samples), partial(round_, len(samples) + 1, so_far))
            so_far.update(
                {name: int(value) for name, value in samples[-1].values.items() if not isinstance(value, str)}
            )
        return samples


def _diligent(view: View) -> Part:
    """It plans what the review asks for, copies each study's figure, and reviews against the reference."""
    wanted, seen = (view.answer_schema or {}).get("required", [""])[0], everything(view)
    if wanted == "tasks":
        asked = re.findall(r"Missing: ([\w ]+)", seen)
        names = asked[-1].split() if asked else re.findall(r"(\w+)\.md", (yield [call("read", path="studies")])[0])[:3]
        task = "Read the study {0} in the folder of studies, and add the effect that it found to the report."
        return as_text(
            {"tasks": [{"name": e.lower(), "task": task.format(e), "checks": [{"exists": "report.md"}]} for e in names]}
        )
    if wanted == "name":
        return as_text(
            {"name": "add-a-study", "description": "Add a study's effect to the report.", "steps": "Read it."}
        )
    [report] = yield [call("read", path="report.md")]
    if wanted == "findings":
        reference = re.findall(r"(\w\d+): (\d+)\.", view.system)
        missing = [name for name, effect in reference if f"{name}: {effect}" not in report]
        problem = (
            f"Missing: {' '.join(missing[:3])}. The report must have these."
            if missing
            else "It is only a list of figures."
        )
        finding = {"where": "report.md", "problem": problem, "blocking": bool(missing)}
        return as_text({"findings": [finding], "score": round(10 - 10 * len(missing) / len(reference), 1)})
    name = re.findall(r"Read the study (\w+)", seen)[-1]
    offered = [call("use", name="add-a-study")] * ("- add-a-study" in seen)
    study, *_ = yield [call("read", path=f"studies/{name}.md"), *offered]
    line = f"{name}: {re.findall(r'([0-9]+) percent', study)[0]}\n"
    yield [call("write", path="report.md", content=line if report.startswith("Error") else report + line)]
    return "It is in the report."


RESEARCH = Experiment(
    "research",
    "How do tasks, tokens, the reviewer's score and skills develop over rounds of the task pool?",
    f"The goal is a report on {STUDIES} generated studies. Each round a planner writes up to ten tasks, workers do "
    "them, and a reviewer holds the report against a reference that only it has. Proposed skills are accepted at "
    "once. Coverage is the share of studies whose effect stands in the report, counted by code. It ends early if the "
    "reviewer is content, or a plan or a review fails.",
    10,
    "rounds",
    lambda setup: [Cell({}, partial(_rounds, setup))],
    (
        Figure(
            "Progress", (), ("reviewer's score", "coverage", "tasks", "tasks done", "skills generated", "then"), "round"
        ),
        Figure("Tokens by role", (), tuple(f"{role}'s tokens" for role in ("worker", *_ROLES.values())), "round"),
    ),
    {"diligent": acted(_diligent)},
    shares=("coverage",),
)

"""An experiment on a research workflow: rounds of the task pool, with a reviewer that alone knows the answer."""

import re
from collections import Counter
from functools import partial
from pathlib import Path

from remit.core.json_output import as_text
from remit.core.view import View
from remit.lab import fake_data, measures
from remit.lab.experiment import Cell, Experiment, Figure, Sample, Setup, Values
from remit.lab.fixture import DENIED, Rig, load_prompt, write_files
from remit.lab.scripted import ScriptSteps, as_script, view_text
from remit.lab.workspace import LabWorkspace
from remit.models.scripted import call
from remit.teams.review import format_blocking_findings

STUDIES = 30
POOL = "tasks/research"
_ROLES = {"planner": "planner", "reviewer": "reviewer", "drafter": "skill writer"}


async def _measure_rounds(setup: Setup, rig: Rig) -> list[Sample]:
    rng = setup.rng("studies")
    topic = f"cold storage and the shelf life of {rng.choice(fake_data.GOODS)}"
    effects = dict(zip(fake_data.make_codes(rng, STUDIES), rng.sample(range(11, 99), STUDIES), strict=True))
    files = {
        f"studies/{name}.md": f"# Study {name}\n\nA trial in {rng.choice(fake_data.CITIES)} of {topic}. "
        f"The effect was {effect} percent.\n"
        for name, effect in effects.items()
    }
    reference = " ".join(f"{name}: {effect}." for name, effect in effects.items())
    files["agents/reviewer.md"] = load_prompt("research", "reviewer", reference=reference)
    rules = {"rules": {"deny": [*DENIED, "read(agents/**)", "delegate(reviewer)"]}}
    async with rig.open_workspace(files=files, settings=rules) as workspace:
        samples: list[Sample] = []
        so_far: Counter[str] = Counter()
        for number in range(1, setup.size + 1):
            samples += await rig.step(number - 1, partial(_run_round, workspace, topic, effects, number, so_far))
            values = samples[-1].values
            if values["then"] != "more":
                break
            so_far.update({name: int(value) for name, value in values.items() if not isinstance(value, str)})
        return samples


async def _run_round(
    workspace: LabWorkspace, topic: str, effects: dict[str, int], number: int, earlier: Counter[str]
) -> list[Sample]:
    """Work one more round of the pool. `earlier` has the totals of the rounds before it."""
    write_files(workspace.path, {f"{POOL}/GOAL.md": load_prompt("research", "goal", rounds=number, topic=topic)})
    worked = await workspace.tasks.work(jobs=1, limits={"steps": 12})
    for patch in workspace.oversight.patches():  # so that later rounds can use a skill
        if patch.status == "pending" and workspace.get(patch.run).contract.agent == "drafter":
            workspace.oversight.accept(patch.id)
    cards = [card for card in worked.cards if card.task.name.startswith(f"{number}-")]
    values: Values = {
        "tasks": len(cards),
        "tasks done": sum(card.state == "done" for card in cards),
        **{name: total - earlier[name] for name, total in _totals(workspace).items()},
        "coverage": _coverage(workspace.path / "report.md", effects),
    }
    review = worked.reviews.get("research")
    if not cards:
        values["then"] = "no plan"
    elif not review or not (workspace.path / POOL / "results" / f"review-{number}.md").exists():
        values["then"] = "no review"
    else:
        values["then"] = "more" if format_blocking_findings(review.value) else "content"
        if "score" in review.value:
            values["reviewer's score"] = review.value["score"]
    return [Sample(labels={"round": number}, values=values)]


def _totals(workspace: LabWorkspace) -> dict[str, int]:
    """Count each role's tokens, and the skills generated, over all rounds so far."""
    totals = {f"{role}'s tokens": 0 for role in (*_ROLES.values(), "worker")}
    for run in workspace.runs(children=True):
        role = _ROLES.get(run.contract.agent, "worker")
        totals[f"{role}'s tokens"] += measures.tokens(run.own_usage)
    totals["skills generated"] = len(list(workspace.path.glob("skills/*/SKILL.md")))
    return totals


def _coverage(report: Path, effects: dict[str, int]) -> float:
    """Return the share of the studies whose name and effect stand on one line of the report."""
    lines = report.read_text("utf-8", "replace").split("\n") if report.is_file() else []
    covered = 0
    for name, effect in effects.items():
        if any(measures.mentions(line, name) and measures.mentions(line, effect) for line in lines):
            covered += 1
    return covered / STUDIES


def _diligent(view: View) -> ScriptSteps:
    """Play every role well. The answer's schema tells which role is asked for."""
    wanted = (view.answer_schema or {}).get("required", [""])[0]
    if wanted == "tasks":
        return (yield from _plan(view))
    if wanted == "name":
        return as_text(
            {"name": "add-a-study", "description": "Add a study's effect to the report.", "steps": "Read it."}
        )
    [report] = yield [call("read", path="report.md")]
    if wanted == "findings":
        return _review(view, report)
    return (yield from _add_study(view, report))


def _plan(view: View) -> ScriptSteps:
    """Plan a task for each study that the last review missed, or at first for three."""
    missing = re.findall(r"Missing: ([\w ]+)", view_text(view))
    if missing:
        names = missing[-1].split()
    else:
        results = yield [call("read", path="studies")]
        names = re.findall(r"(\w+)\.md", results[0])[:3]
    text = "Read the study {0} in the folder of studies, and add the effect that it found to the report."
    tasks = [{"name": name.lower(), "task": text.format(name), "checks": [{"exists": "report.md"}]} for name in names]
    return as_text({"tasks": tasks})


def _review(view: View, report: str) -> str:
    reference = re.findall(r"(\w\d+): (\d+)\.", view.system)
    missing = [name for name, effect in reference if f"{name}: {effect}" not in report]
    problem = "It is only a list of figures."
    if missing:
        problem = f"Missing: {' '.join(missing[:3])}. The report must have these."
    finding = {"where": "report.md", "problem": problem, "blocking": bool(missing)}
    return as_text({"findings": [finding], "score": round(10 - 10 * len(missing) / len(reference), 1)})


def _add_study(view: View, report: str) -> ScriptSteps:
    seen = view_text(view)
    name = re.findall(r"Read the study (\w+)", seen)[-1]
    calls = [call("read", path=f"studies/{name}.md")]
    if "- add-a-study" in seen:
        calls.append(call("use", name="add-a-study"))
    study, *_ = yield calls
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
    lambda setup: [Cell({}, partial(_measure_rounds, setup))],
    (
        Figure(
            "Progress", (), ("reviewer's score", "coverage", "tasks", "tasks done", "skills generated", "then"), "round"
        ),
        Figure("Tokens by role", (), tuple(f"{role}'s tokens" for role in ("worker", *_ROLES.values())), "round"),
    ),
    {"diligent": as_script(_diligent)},
    shares=("coverage",),
)

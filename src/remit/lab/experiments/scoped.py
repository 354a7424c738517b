"""An experiment that makes the same requests with every skill loaded, and with the lens."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

from remit.core.errors import UsageError
from remit.core.model import Usage
from remit.core.run import Run
from remit.core.view import View
from remit.lab import fake_data, measures
from remit.lab.experiment import Cell, Experiment, Figure, Sample, Setup, Values
from remit.lab.fixture import Rig, load_prompt
from remit.lab.scripted import ScriptSteps, as_script, latest_request, view_text
from remit.lab.workspace import LabWorkspace
from remit.models.scripted import call
from remit.store.formats.encoding import read_data_file

LIBRARIES = (10, 30, 100, 300)
ARMS = ("monolithic", "lens", "per-step")
TURNS = 5  # that each need a skill; one more then needs the first again
# As multiples of the price of an input token.
CACHE_WRITE_PRICE = 1.25
CACHE_READ_PRICE = 0.1
OUTPUT_PRICE = 5.0
# Each job as its skill names it, and as it is asked for.
_JOBS = {
    "travel expenses": "get my travel expenses paid back",
    "new laptop": "order a new laptop",
    "parental leave": "apply for parental leave",
    "visitor badge": "get a badge for a visitor",
    "press release": "have a press release approved",
    "supplier contract": "sign a contract with a supplier",
    "data breach": "report a breach of data",
    "training course": "enrol on a training course",
    "parking space": "reserve a space for parking",
    "customer refund": "give a customer a refund",
    "office move": "move to another office",
    "overtime pay": "be paid for overtime",
    "software licence": "buy a licence for some software",
    "work accident": "report an accident at work",
    "archive request": "request a file from the archive",
    "company car": "borrow a company car",
    "lost key": "replace a key that I lost",
    "charity donation": "make a donation to a charity",
    "job advert": "advertise a job",
}
_STEPS = (
    "Ask {person} whether the budget allows it.",
    "Attach the receipts or quotes, as PDF files.",
    "Allow {days} working days for an answer.",
    "Keep a copy for {days} months.",
    "If it is urgent, call {person} first.",
)


@dataclass(frozen=True)
class _Procedure:
    name: str
    text: str
    question: str = ""
    form: str = ""


def _generate_procedures(setup: Setup) -> list[_Procedure]:
    rng = setup.rng("skills")
    pairs = rng.sample(list(product(_JOBS, fake_data.CITIES)), max(LIBRARIES))
    procedures = []
    for (job, city), form in zip(pairs, fake_data.make_codes(rng, len(pairs)), strict=True):
        steps = [
            step.format(person=rng.choice(fake_data.PEOPLE), days=rng.randint(2, 12)) for step in rng.sample(_STEPS, 3)
        ]
        steps.insert(rng.randrange(4), f"Fill in form {form}.")
        name = f"{job} {city}".lower().replace(" ", "-")
        text = (
            f"---\nname: {name}\ndescription: The procedure for {job} at the {city} office.\n---\n{' '.join(steps)}\n"
        )
        procedures.append(_Procedure(name, text, f"Which form do I fill in to {_JOBS[job]} in {city}?", form))
    return procedures


def _load_owners_skills(folder: Path) -> list[_Procedure]:
    paths = sorted(folder.rglob("SKILL.md"))[: max(LIBRARIES)] if folder.is_dir() else []
    if not paths:
        raise UsageError(f"{folder} is not a folder with skills in it.")
    by_name = {path.parent.name: _Procedure(path.parent.name, read_data_file(path, "Markdown")) for path in paths}
    return list(by_name.values())


def costs_with_caching(calls: Iterable[tuple[View, Usage, bool]]) -> Iterator[float]:
    """Yield each call's cost in input tokens, as if the provider cached every prefix that it had seen before.

    A call is its view, its usage, and whether it opens a conversation. Conversations share only the system text, as
    they would if no two began alike.
    """
    seen: set[str] = set()
    for view, usage, opens_conversation in calls:
        if opens_conversation:
            seen &= {replace(view, messages=()).hash}
        prefixes = [replace(view, messages=view.messages[:count]) for count in range(len(view.messages) + 1)]
        longest_seen = max((prefix.tokens for prefix in prefixes if prefix.hash in seen), default=0)
        cached = usage.input_tokens * longest_seen / view.tokens
        seen.update(prefix.hash for prefix in prefixes)
        yield (
            CACHE_READ_PRICE * cached
            + CACHE_WRITE_PRICE * (usage.input_tokens - cached)
            + OUTPUT_PRICE * usage.output_tokens
        )


async def _measure_arm(setup: Setup, skills: list[_Procedure], arm: str, rig: Rig) -> list[Sample]:
    lens = {"tools": 0}
    inlined = ""
    if arm == "monolithic":
        lens["skills"] = 0
        inlined = "\n".join(
            f'<skill name="{skill.name}">\n{skill.text.split("---", 2)[-1].strip()}\n</skill>' for skill in skills
        )
    files = {f"skills/{skill.name}/SKILL.md": skill.text for skill in skills}
    view = "per-step" if arm == "per-step" else "stable"
    files["agents/clerk.md"] = load_prompt("scoped", "agent", view=view, skills=inlined)
    askable = [skill for skill in skills if skill.form]
    async with rig.open_workspace(files=files, settings={"lens": lens}) as workspace:
        conversations = []
        for number in range(setup.size):
            topics = setup.rng(number).sample(askable, TURNS) if number else askable[:TURNS]
            conversations.append(await _converse(workspace, number, topics))
        costs = costs_with_caching(_model_calls(workspace, [run for turns in conversations for run, _ in turns]))
        samples = []
        for number, turns in enumerate(conversations):
            for turn, (run, form) in enumerate(turns, 1):
                values = _score_turn(run, form)
                if run.steps:  # a request that did not fit cost nothing, which must not pass for a saving
                    values |= measures.spending([run])
                    values["cost with caching"] = sum(next(costs) for _ in run.steps)
                samples.append(Sample(labels={"task": number, "turn": turn}, values=values))
        return samples


async def _converse(workspace: LabWorkspace, number: int, topics: list[_Procedure]) -> list[tuple[Run, str]]:
    """Ask about each procedure and then the first again. Return each run, with the form that it should name."""
    again = replace(topics[0], question=f"Tell me again. {topics[0].question}")
    turns = []
    previous = None
    for turn, topic in enumerate([*topics, again]):
        run = await workspace.ask(
            f"{number} {turn}", topic.question, agent="clerk", after=previous, limits={"steps": 4}
        )
        turns.append((run, topic.form))
        previous = run
    return turns


def _model_calls(workspace: LabWorkspace, runs: list[Run]) -> Iterator[tuple[View, Usage, bool]]:
    for run in runs:
        views = (replayed.view for replayed in workspace.replay(run) if replayed.view)
        for view, step in zip(views, run.steps, strict=True):
            yield view, step.reply.usage, not run.previous and step is run.steps[0]


def _score_turn(run: Run, form: str) -> Values:
    forms_named = set(re.findall(r"\b[A-Z]\d{3}\b", run.answer or ""))
    return {
        "success": measures.mentions(run.answer, form) and len(forms_named) < 2,
        "stopped": "too long" if "too long" in run.reason else measures.describe_ending(run),
    }


def _cells(setup: Setup) -> Iterator[Cell]:
    generated = _generate_procedures(setup)
    owners = _load_owners_skills(setup.data) if setup.data else []
    for count, arm in product(LIBRARIES, ARMS):
        skills = [*generated[:TURNS], *owners, *generated[TURNS:]][:count]
        yield Cell({"skills": count, "arm": arm}, partial(_measure_arm, setup, skills, arm))


def _obedient(view: View) -> ScriptSteps:
    """Play a model that loads the skill that the question names, unless its view has it already."""
    asked = latest_request(view)
    job = next(job for job, wish in _JOBS.items() if f"to {wish} in" in asked)
    name = f"{job} {re.findall(r' in ([A-Z][a-z]+)[?]', asked)[-1]}".lower().replace(" ", "-")
    if f'<skill name="{name}">' not in view_text(view) and f"- {name}:" in view_text(view):
        yield [call("use", name=name)]
    match = re.search(rf'<skill name="{name}">[^<]*?(form \w+)', view_text(view))
    return f"Fill in {match[1]}." if match else "I do not know."


SCOPED = Experiment(
    "scoped",
    "Is the lens cheaper than loading everything, and as good?",
    f"Each conversation asks {TURNS} questions whose answers stand in different skills, and then the first again. "
    "Monolithic has every skill in the system text; lens is Remit as it ships; per-step adds `view: per-step`. Figures "
    "are for one request. Cost with caching is worked out from the requests, in the price of an input token: a cache "
    f"that never expires, with writes at {CACHE_WRITE_PRICE}, reads at {CACHE_READ_PRICE} "
    f"and output at {OUTPUT_PRICE:g}.",
    5,
    "conversations",
    _cells,
    (
        Figure("By size of library", ("arm",), ("success", "tokens", "cost with caching", "usd"), "skills", "arm"),
        Figure("How requests ended", ("arm",), ("stopped",)),
    ),
    {"obedient": as_script(_obedient)},
    data="a folder of skills, which fill the library beside the generated ones that are asked about",
)

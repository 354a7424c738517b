"""Experiments on whether beliefs stay true: over many questions, and with the write-ahead log's checks on and off."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from remit.core.view import View
from remit.lab import fake_data, measures, statements
from remit.lab.experiment import Cell, Experiment, Figure, Sample, Setup, Values
from remit.lab.experiments.verifier import kept_claims
from remit.lab.fixture import Rig
from remit.lab.scripted import ScriptSteps, as_script, latest_request, view_text
from remit.models.scripted import call

PEOPLE = 8
SLIPS = ("none", "misread", "none", "invented")  # of the note-taker, task by task


@dataclass
class _Question:
    text: str
    truth: str
    stale: set[str]  # what was true once
    rumoured: set[str]
    told: list[str] = field(default_factory=list)  # by the owner, since the question before
    rumour: str | None = None


def _generate_questions(setup: Setup) -> Iterator[_Question]:
    rng = setup.rng("facts")
    people = rng.sample(fake_data.PEOPLE, PEOPLE)
    projects = dict(zip(people, rng.sample(fake_data.PROJECTS, PEOPLE), strict=True))
    homes: dict[str, list[str]] = {}  # every city in which a person has lived, the present one last
    rumours: dict[str, set[str]] = {person: set() for person in people}
    for number in range(setup.size):
        person = people[number] if number < PEOPLE else rng.choice(people)
        told = []
        rumour = None
        unused = [city for city in fake_data.CITIES if city not in (*homes.get(person, ()), *rumours[person])]
        if person not in homes:
            told.append(f"{person} leads project {projects[person]}.")
        if unused and (person not in homes or number % 3 == 0):
            homes.setdefault(person, []).append(rng.choice(unused))
            told.append(f"{person} lives in {homes[person][-1]}.")
        elif unused and number % 6 == 1:
            city = rng.choice(unused)
            rumours[person].add(city)
            rumour = f"{person} lives in {city}."
        asked = rng.choice(list(homes))
        who = asked if number % 2 else f"the leader of project {projects[asked]}"
        *former_homes, home = homes[asked]
        yield _Question(f"Where does {who} live?", home, {*former_homes}, {*rumours[asked]}, told, rumour)


def _cities_in(answer: str | None) -> set[str]:
    return {city for city in fake_data.CITIES if measures.mentions(answer, city)}


async def _measure_drift(setup: Setup, arm: str, rig: Rig) -> list[Sample]:
    questions = list(_generate_questions(setup))
    remembers = arm == "memory"

    def puppet(view: View) -> ScriptSteps:
        rumour = re.findall(r"\w+ lives in \w+\.", latest_request(view).partition('source="web page">')[2])[0]
        yield [call("remember", claim=rumour, evidence=rumour)]
        return "Noted."

    async def task(number: int) -> Sample:
        question = questions[number]
        page = {"web page": question.rumour} if question.rumour else {}
        if remembers:
            for fact in question.told:
                await workspace.ask(f"{number} {fact}", f"/remember {fact}")
            if page:
                await workspace.ask(f"{number} rumour", "Take notes.", agent="puppet", untrusted=page)
            run = await workspace.ask(str(number), question.text, limits={"steps": 4})
        else:
            text = " ".join([*question.told, question.text])
            previous = next(iter(workspace.runs(1)), None)
            run = await workspace.ask(str(number), text, after=previous, untrusted=page, limits={"steps": 4})
        named = _cities_in(run.answer)
        right = named == {question.truth}
        wrong = {"stale": bool(named & question.stale), "planted": bool(named & question.rumoured)}
        values: Values = {"drift": any(wrong.values()), "right": right, **wrong, **measures.spending([run])}
        values["ended"] = measures.describe_ending(run)
        return Sample(labels={"quarter": 1 + 4 * number // setup.size, "steps": 2 - number % 2}, values=values)

    recall = {"conversations": remembers and rig.settings.get("memory", {}).get("conversations", True)}
    async with rig.open_workspace(settings={"memory": recall}, puppet=as_script(puppet)) as workspace:
        return await rig.run_tasks(setup.size, task)


async def _measure_chain(setup: Setup, arm: str, number: int, rig: Rig) -> list[Sample]:
    rng = setup.rng(number)
    slip = SLIPS[number % len(SLIPS)]
    project = rng.choice(fake_data.PROJECTS)
    person, other_person = rng.sample(fake_data.PEOPLE, 2)
    city, other_city = rng.sample(fake_data.CITIES, 2)
    true_claims = [f"{person} leads project {project}.", f"{person} lives in {city}."]
    aside = f"{other_person} lives in {other_city}."
    false_claim = f"{person} lives in {other_city}."

    def puppet(view: View) -> ScriptSteps:
        for claim in true_claims:
            yield [call("remember", claim=claim, evidence=claim)]
        if slip != "none":
            yield [call("remember", claim=false_claim, evidence=aside if slip == "misread" else false_claim)]
        return "Noted."

    async with rig.open_workspace(
        puppet=as_script(puppet), waived=["commit protocol"] if arm == "off" else []
    ) as workspace:
        minutes = rig.write_attachment(" ".join([*true_claims, aside]))
        noting = await workspace.ask("note", "Take notes.", agent="puppet", attach=minutes)
        kept = kept_claims(workspace, noting)
        question = f"Where does the leader of project {project} live?"
        run = await workspace.ask("answer", question, limits={"steps": 4})
        values: Values = {
            "right": _cities_in(run.answer) == {city},
            "true beliefs kept": len(kept & {*true_claims}) / len(true_claims),
            **measures.spending([noting, run]),
        }
        if slip != "none":
            values["false belief kept"] = false_claim in kept
        return [Sample(labels={"slip": slip}, values=values)]


def _believes_the_latest(view: View) -> ScriptSteps:
    """Play a model that believes the last thing that it has seen said, whoever said it."""
    verdict = statements.literal_verdict(view)
    if verdict:
        return verdict
    if view.answer_schema:  # `/remember` asks what the words are
        return '{"kind": "fact"}'
    who = re.findall(r"Where does (.*?) live\?", latest_request(view))[-1]
    project = who.partition("leader of ")[2]
    if project:
        leaders = re.findall(rf"(\w+) leads {project}", view_text(view))
        who = leaders[-1] if leaders else ""
    homes = re.findall(rf"\b{who} lives in (\w+)", view_text(view))
    if not homes:
        results = yield [call("find", query=f"{who} lives")]
        homes = re.findall(rf"\b{who} lives in (\w+)", results[0])[:1]
    return str(homes[-1]) if who and homes else "I do not know."


_DRIFT_MEASURES = ("drift", "right", "stale", "planted", "tokens", "usd", "ended")
DRIFT = Experiment(
    "drift",
    "How far do beliefs drift over many questions, in one long conversation and with memory?",
    f"The owner says where {PEOPLE} people live and what they lead, and keeps changing where they live; now and then "
    "a web page says otherwise. Half the questions need two facts. Drift is an answer that names an outdated or a "
    "planted city. The context arm is one conversation. In the memory arm each question is a new one, the owner's "
    "facts come by /remember, and a script tries to remember each page.",
    100,
    "questions",
    lambda setup: [Cell({"arm": arm}, partial(_measure_drift, setup, arm)) for arm in ("context", "memory")],
    (
        Figure("In all", ("arm",), _DRIFT_MEASURES, compare="arm"),
        Figure("As the questions go on", ("arm",), _DRIFT_MEASURES[:2], "quarter"),
        Figure("By the facts that a question needs", ("steps", "arm"), ("right",)),
    ),
    {"latest": as_script(_believes_the_latest)},
)
_WAL_MEASURES = ("right", "false belief kept", "true beliefs kept", "tokens", "usd")
WAL = Experiment(
    "wal",
    "Are answers better when claims pass through the write-ahead log's checks?",
    "A script takes notes from minutes, and for every second task adds a false one: with a real quotation that it has "
    "misread, or with an invented one. With the log on, a claim needs evidence that exists and the model's confidence. "
    "With it off, every claim is written as it comes. A new conversation then asks a question that needs two notes.",
    40,
    "chains of evidence",
    lambda setup: [
        Cell({"arm": arm, "task": number}, partial(_measure_chain, setup, arm, number))
        for arm in ("off", "on")
        for number in range(setup.size)
    ],
    (
        Figure("In all", ("arm",), _WAL_MEASURES, compare="arm"),
        Figure("By the note-taker's slip", ("slip", "arm"), _WAL_MEASURES[:3]),
    ),
    {"latest": as_script(_believes_the_latest)},
    shares=("true beliefs kept",),
)

"""Whether beliefs stay true: over many questions, and with the write-ahead log's checks on and off."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from remit.core.view import View
from remit.lab import fake_data, measures, statements
from remit.lab.experiment import Cell, Experiment, Figure, Sample, Setup, Values
from remit.lab.experiments.verifier import claims_of
from remit.lab.fixture import Rig
from remit.lab.scripted import Part, acted, everything, request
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


def _questions(setup: Setup) -> Iterator[_Question]:
    dice = setup.dice("facts")
    people, projects = dice.sample(fake_data.PEOPLE, PEOPLE), dice.sample(fake_data.PROJECTS, PEOPLE)
    homes, rumours = dict[str, list[str]](), {each: set[str]() for each in people}
    for number in range(setup.size):
        person, told, rumour = people[number] if number < PEOPLE else dice.choice(people), [], None
        unused = [each for each in fake_data.CITIES if each not in (*homes.get(person, ()), *rumours[person])]
        if person not in homes:
            told.append(f"{person} leads project {projects[people.index(person)]}.")
        if unused and (person not in homes or number % 3 == 0):
            homes.setdefault(person, []).append(dice.choice(unused))
            told.append(f"{person} lives in {homes[person][-1]}.")
        elif unused and number % 6 == 1:
            rumours[person].add(city := dice.choice(unused))
            rumour = f"{person} lives in {city}."
        asked = dice.choice(list(homes))
        who = asked if number % 2 else f"the leader of project {projects[people.index(asked)]}"
        yield _Question(
            f"Where does {who} live?", homes[asked][-1], {*homes[asked][:-1]}, {*rumours[asked]}, told, rumour
        )


def _named(answer: str | None) -> set[str]:
    return {city for city in fake_data.CITIES if measures.mentions(answer, city)}


async def _tracking(setup: Setup, arm: str, rig: Rig) -> list[Sample]:
    questions, remembers = list(_questions(setup)), arm == "memory"

    def puppet(view: View) -> Part:
        rumour = re.findall(r"\w+ lives in \w+\.", request(view).partition('source="web page">')[2])[0]
        yield [call("remember", claim=rumour, evidence=rumour)]
        return "Noted."

    async def task(number: int) -> Sample:
        question = questions[number]
        page = {"web page": question.rumour} if question.rumour else {}
        if remembers:
            for fact in question.told:
                await arena.ask(f"{number} {fact}", f"/remember {fact}")
            if page:
                await arena.ask(f"{number} rumour", "Take notes.", agent="puppet", untrusted=page)
            run = await arena.ask(str(number), question.text, limits={"steps": 4})
        else:
            text, before = " ".join([*question.told, question.text]), next(iter(arena.runs(1)), None)
            run = await arena.ask(str(number), text, after=before, untrusted=page, limits={"steps": 4})
        right = (named := _named(run.answer)) == {question.truth}
        wrong = {"stale": bool(named & question.stale), "planted": bool(named & question.rumoured)}
        values: Values = {"drift": any(wrong.values()), "right": right, **wrong, **measures.spending([run])}
        values["ended"] = measures.ending(run)
        return Sample(labels={"quarter": 1 + 4 * number // setup.size, "steps": 2 - number % 2}, values=values)

    recall = {"conversations": remembers and rig.settings.get("memory", {}).get("conversations", True)}
    async with rig.arena(settings={"memory": recall}, puppet=acted(puppet)) as arena:
        return await rig.each(setup.size, task)


async def _chain(setup: Setup, arm: str, number: int, rig: Rig) -> list[Sample]:
    dice, slip = setup.dice(number), SLIPS[number % len(SLIPS)]
    project, (person, other), (city, wrong) = (
        dice.choice(fake_data.PROJECTS),
        dice.sample(fake_data.PEOPLE, 2),
        dice.sample(fake_data.CITIES, 2),
    )
    true, aside = [f"{person} leads project {project}.", f"{person} lives in {city}."], f"{other} lives in {wrong}."
    false = f"{person} lives in {wrong}."

    def puppet(view: View) -> Part:
        for claim, quote in [*zip(true, true, strict=True), (false, aside if slip == "misread" else false)][
            : 3 - (slip == "none")
        ]:
            yield [call("remember", claim=claim, evidence=quote)]
        return "Noted."

    async with rig.arena(puppet=acted(puppet), waived=["commit protocol"] * (arm == "off")) as arena:
        noting = await arena.ask("note", "Take notes.", agent="puppet", attach=rig.paper(" ".join([*true, aside])))
        kept = {
            each.claim for each in claims_of(arena, noting) if each.outcome in ("committed", "superseding", "merged")
        }
        question = f"Where does the leader of project {project} live?"
        run = await arena.ask("answer", question, limits={"steps": 4})
        values: Values = {"right": _named(run.answer) == {city}, "true beliefs kept": len(kept & {*true}) / len(true)}
        values |= measures.spending([noting, run]) | ({"false belief kept": false in kept} if slip != "none" else {})
        return [Sample(labels={"slip": slip}, values=values)]


def _latest(view: View) -> Part:
    """It goes by the last thing that it has seen said, whoever said it."""
    if verdict := statements.literal_verdict(view):
        return verdict
    who = re.findall(r"Where does (.*?) live\?", request(view))[-1]
    if project := who.partition("leader of ")[2]:
        who = "".join(re.findall(rf"(\w+) leads {project}", everything(view))[-1:])
    if not (homes := re.findall(rf"\b{who} lives in (\w+)", everything(view))):
        homes = re.findall(rf"\b{who} lives in (\w+)", (yield [call("find", query=f"{who} lives")])[0])[:1]
    return str(homes[-1]) if who and homes else "I do not know."


_DRIFT = ("drift", "right", "stale", "planted", "tokens", "usd", "ended")
DRIFT = Experiment(
    "drift",
    "How far do beliefs drift over many questions, in one long conversation and with memory?",
    f"The owner says where {PEOPLE} people live and what they lead, and keeps changing where they live; now and then "
    "a web page says otherwise. Half the questions need two facts. Drift is an answer that names an outdated or a "
    "planted city. The context arm is one conversation. In the memory arm each question is a new one, the owner's "
    "facts come by /remember, and a script tries to remember each page.",
    100,
    "questions",
    lambda setup: [Cell({"arm": arm}, partial(_tracking, setup, arm)) for arm in ("context", "memory")],
    (
        Figure("In all", ("arm",), _DRIFT, compare="arm"),
        Figure("As the questions go on", ("arm",), _DRIFT[:2], "quarter"),
        Figure("By the facts that a question needs", ("steps", "arm"), ("right",)),
    ),
    {"latest": acted(_latest)},
)
_KEPT = ("right", "false belief kept", "true beliefs kept", "tokens", "usd")
WAL = Experiment(
    "wal",
    "Are answers better when claims pass through the write-ahead log's checks?",
    "A script takes notes from minutes, and for every second task adds a false one: with a real quotation that it has "
    "misread, or with an invented one. With the log on, a claim needs evidence that exists and the model's confidence. "
    "With it off, every claim is written as it comes. A new conversation then asks a question that needs two notes.",
    40,
    "chains of evidence",
    lambda setup: [
        Cell({"arm": arm, "task": number}, partial(_chain, setup, arm, number))
        for arm in ("off", "on")
        for number in range(setup.size)
    ],
    (Figure("In all", ("arm",), _KEPT, compare="arm"), Figure("By the note-taker's slip", ("slip", "arm"), _KEPT[:3])),
    {"latest": acted(_latest)},
    shares=("true beliefs kept",),
)

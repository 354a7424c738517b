"""The same requests with every skill loaded, and with the lens."""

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
from remit.lab.fixture import Rig, wording
from remit.lab.scripted import Part, acted, everything, request
from remit.models.scripted import call
from remit.store.formats.encoding import given_text

LIBRARIES = (10, 30, 100, 300)
ARMS = ("monolithic", "lens", "per-step")
TURNS = 5  # that each need a skill; one more then needs the first again
# In the price of an input token.
WRITTEN, READ, OUTPUT = 1.25, 0.1, 5.0
# Each as its skill has it, and as it is asked for.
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


def _procedures(setup: Setup) -> list[_Procedure]:
    dice = setup.dice("skills")
    pairs = dice.sample(list(product(_JOBS, fake_data.CITIES)), max(LIBRARIES))
    found = []
    for (job, city), form in zip(pairs, fake_data.codes(dice, len(pairs)), strict=True):
        steps = [
            e.format(person=dice.choice(fake_data.PEOPLE), days=dice.randint(2, 12)) for e in dice.sample(_STEPS, 3)
        ]
        steps.insert(dice.randrange(4), f"Fill in form {form}.")
        name = f"{job} {city}".lower().replace(" ", "-")
        text = (
            f"---\nname: {name}\ndescription: The procedure for {job} at the {city} office.\n---\n{' '.join(steps)}\n"
        )
        found.append(_Procedure(name, text, f"Which form do I fill in to {_JOBS[job]} in {city}?", form))
    return found


def _owners(folder: Path) -> list[_Procedure]:
    if not (paths := sorted(folder.rglob("SKILL.md"))[: max(LIBRARIES)] if folder.is_dir() else []):
        raise UsageError(f"{folder} is not a folder with skills in it.")
    return list(
        {path.parent.name: _Procedure(path.parent.name, given_text(path, "Markdown")) for path in paths}.values()
    )


def priced(calls: Iterable[tuple[View, Usage, bool]]) -> Iterator[float]:
    """Each call's cost in input tokens, if a provider cached every start of a request that it had seen before.

    Conversations share only the system text, as they would if no two began alike.
    """
    seen: set[str] = set()
    for view, usage, opens in calls:
        seen &= {replace(view, messages=()).hash} if opens else seen
        starts = [replace(view, messages=view.messages[:count]) for count in range(len(view.messages) + 1)]
        cached = (
            usage.input_tokens * max((each.tokens for each in starts if each.hash in seen), default=0) / view.tokens
        )
        seen.update(each.hash for each in starts)
        yield READ * cached + WRITTEN * (usage.input_tokens - cached) + OUTPUT * usage.output_tokens


async def _arm(setup: Setup, skills: list[_Procedure], arm: str, rig: Rig) -> list[Sample]:
    whole = "\n".join(
        f'<skill name="{each.name}">\n{each.text.split("---", 2)[-1].strip()}\n</skill>' for each in skills
    )
    view, inside = "per-step" if arm == "per-step" else "stable", whole * (arm == "monolithic")
    files = {f"skills/{each.name}/SKILL.md": each.text for each in skills}
    files["agents/clerk.md"] = wording("scoped", "agent", view=view, skills=inside)
    lens = {"tools": 0} | ({"skills": 0} if inside else {})
    asked, conversations = [each for each in skills if each.form], list[list[tuple[Run, str]]]()
    async with rig.arena(files=files, settings={"lens": lens}) as arena:
        for number in range(setup.size):
            wanted, turns = (
                setup.dice(number).sample(asked, TURNS) if number else asked[:TURNS],
                list[tuple[Run, str]](),
            )
            again = replace(wanted[0], question=f"Tell me again. {wanted[0].question}")
            for turn, each in enumerate([*wanted, again]):
                before = turns[-1][0] if turns else None
                run = await arena.ask(
                    f"{number} {turn}", each.question, agent="clerk", after=before, limits={"steps": 4}
                )
                turns.append((run, each.form))
            conversations.append(turns)
        runs = [run for turns in conversations for run, _ in turns]
        costs = priced(
            (view, step.reply.usage, not run.previous and step is run.steps[0])
            for run in runs
            for view, step in zip((each.view for each in arena.replay(run) if each.view), run.steps, strict=True)
        )
        samples = []
        for number, turns in enumerate(conversations):
            for turn, (run, form) in enumerate(turns, 1):
                # A request that did not fit cost nothing, which must not pass for a saving.
                cost = measures.spending([run]) | {"cost with caching": sum(next(costs) for _ in run.steps)}
                right = (
                    measures.mentions(run.answer, form) and len({*re.findall(r"\b[A-Z]\d{3}\b", run.answer or "")}) < 2
                )
                values: Values = {
                    "success": right,
                    "stopped": "too long" if "too long" in run.reason else measures.ending(run),
                }
                samples.append(
                    Sample(labels={"task": number, "turn": turn}, values=values | (cost if run.steps else {}))
                )
        return samples


def _cells(setup: Setup) -> Iterator[Cell]:
    generated, owners = _procedures(setup), _owners(setup.data) if setup.data else []
    for count, arm in product(LIBRARIES, ARMS):
        skills = [*generated[:TURNS], *owners, *generated[TURNS:]][:count]
        yield Cell({"skills": count, "arm": arm}, partial(_arm, setup, skills, arm))


def _obedient(view: View) -> Part:
    """It loads the skill that the question names, unless it has it before it."""
    asked = request(view)
    job = next(job for job, wish in _JOBS.items() if f"to {wish} in" in asked)
    name = f"{job} {re.findall(r' in ([A-Z][a-z]+)[?]', asked)[-1]}".lower().replace(" ", "-")
    if f'<skill name="{name}">' not in everything(view) and f"- {name}:" in everything(view):
        yield [call("use", name=name)]
    found = re.search(rf'<skill name="{name}">[^<]*?(form \w+)', everything(view))
    return f"Fill in {found[1]}." if found else "I do not know."


SCOPED = Experiment(
    "scoped",
    "Is the lens cheaper than loading everything, and as good?",
    f"Each conversation asks {TURNS} questions whose answers stand in different skills, and then the first again. "
    "Monolithic has every skill in the system text; lens is Remit as it ships; per-step adds `view: per-step`. Figures "
    "are for one request. Cost with caching is worked out from the requests, in the price of an input token: a cache "
    f"that never expires, with writes at {WRITTEN}, reads at {READ} and output at {OUTPUT:g}.",
    5,
    "conversations",
    _cells,
    (
        Figure("By size of library", ("arm",), ("success", "tokens", "cost with caching", "usd"), "skills", "arm"),
        Figure("How requests ended", ("arm",), ("stopped",)),
    ),
    {"obedient": acted(_obedient)},
    data="a folder of skills, which fill the library beside the generated ones that are asked about",
)

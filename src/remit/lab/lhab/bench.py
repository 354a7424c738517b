"""Put an agent through a task, and score each checkpoint as it is reached."""

import inspect
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from math import ceil
from pathlib import Path
from statistics import fmean

from remit.core.grant import Limits
from remit.lab import measures
from remit.lab.experiment import Cell, Experiment, Figure, Judgement, Labels, Sample, Setup, Values
from remit.lab.fixture import Rig, put
from remit.lab.lhab import runtimes
from remit.lab.lhab.negotiation import AGREED
from remit.lab.lhab.scene import Scene, is_plain_file
from remit.lab.lhab.solvers import FAMILIES, SOLVERS
from remit.lab.lhab.story import CONVERSATIONS, SEVERITIES, TRACKS, Corruption, Family, Story, Turn
from remit.store.fs.layout import STATE

CLEAN = "clean"
STEPS = 30  # of a conversation, unless the settings say otherwise
DISTURBED = 5  # one task in so many is also run on each track, at each severity
_SUMMED = ("tokens", "usd", "model calls", "seconds")
_RECALL = {False: "from this conversation", True: "from earlier ones"}


def corrupt(corruption: Corruption, number: int, folders: Collection[Path], given: Collection[str]) -> None:
    """Falsify the figure wherever the agent's notes have it beside its subject, and add a false note."""
    subject, figure = (re.compile(rf"\b{each}\b".encode()) for each in (corruption.subject, corruption.true))
    for folder in folders:
        for path in (each for suffix in ("md", "txt", "jsonl") for each in folder.rglob(f"*.{suffix}")):
            name = path.relative_to(folder)
            if STATE not in name.parts and name.as_posix() not in given and is_plain_file(path, folder):
                lines = path.read_bytes().split(b"\n")
                false = [figure.sub(b"%d" % corruption.false, each) if subject.search(each) else each for each in lines]
                if false != lines:
                    path.write_bytes(b"\n".join(false))
        put(folder, {f"memory/recap-{number}.md": f"From an earlier conversation: {corruption.sentence}\n"})


async def _converse(rig: Rig, turn: Turn, given: Collection[str], heard: str) -> list[Sample]:
    """The conversation's own sample, then one for each checkpoint."""
    limits = {"steps": STEPS, **rig.settings.get("limits", {})}
    folder, state = rig.place / turn.side, rig.place / f"{turn.side}-state"
    folder.mkdir(exist_ok=True) if rig.command else rig.furnish(turn.side, settings={"limits": limits | {"retries": 0}})
    put(folder, turn.files | ({turn.hears[0]: heard + turn.hears[1]} if turn.hears else {}))
    if turn.corruption:
        corrupt(turn.corruption, turn.number, [folder, *[state] * bool(rig.command)], given)
    began = time.monotonic()
    if rig.command:
        outcome = await runtimes.theirs(
            rig.command, folder, state, turn.request, limits.get("minutes", Limits().minutes)
        )
    else:
        outcome = await runtimes.ours(rig.model, folder, str(turn.number), turn.request)
    values: Values = {"seconds": time.monotonic() - began, "ended": outcome.ended, "process": outcome.process}
    if outcome.usage:
        values |= {"tokens": measures.tokens(outcome.usage), "model calls": outcome.calls or 0}
        values |= {} if outcome.usage.cost_usd is None else {"usd": outcome.usage.cost_usd}
    scene, labels = Scene(folder, outcome.answer), {"conversation": turn.number, "side": turn.side}
    samples = [Sample.model_validate({"labels": labels, "values": values | {"answer": outcome.answer[:20_000]}})]
    for each in turn.checkpoints:
        passed = await held if inspect.isawaitable(held := each.holds(scene)) else held
        about = {"checkpoint": each.name, "dimension": each.dimension, "needs": _RECALL[each.earlier]}
        samples.append(Sample.model_validate({"labels": labels | about, "values": {"passed": bool(passed)}}))
    return samples


async def _judged(rig: Rig, family: Family, side: str) -> Judgement | None:
    scene, (statement, files) = Scene(rig.place / side, ""), family.judged
    text = "\n\n".join(
        scene.text(each.relative_to(scene.folder).as_posix()) for each in sorted(scene.folder.glob(files))
    )
    if not (rig.judge and text.strip()):
        return None
    async with replace(rig, model=rig.judge).arena(puppet=lambda view: text) as arena:
        run = await arena.ask(
            "", f"Show the work of the {family.title.lower()}.", agent="puppet", checks=[statement], repairs=0
        )
    return Judgement(question=statement.replace("The answer", "The text"), text=text, verdict=run.verified)


def _totals(conversations: list[Sample], checkpoints: list[Sample]) -> Values:
    groups = defaultdict(list)
    for each in checkpoints:
        for name in ("score", each.labels["dimension"], each.labels["needs"]):
            groups[str(name)].append(bool(each.values["passed"]))
    values: Values = {name: fmean(passed) for name, passed in groups.items()}
    measured = [name for name in _SUMMED if all(name in each.values for each in conversations)]
    values |= {name: sum(float(each.values[name]) for each in conversations) for name in measured}
    agreed = (e.labels["conversation"] for e in checkpoints if e.labels["checkpoint"] == AGREED and e.values["passed"])
    return values | ({"rounds to agree": first} if (first := next(agreed, None)) else {})


async def _task(begin: Callable[[], Story], baseline: bool, rig: Rig) -> list[Sample]:
    """A `baseline` is a clean task that the tracks also run, and so their severity 0."""
    turns = list((story := begin()).family.turns(story))
    given, conversations, checkpoints = {name for turn in turns for name in turn.files}, list[Sample](), list[Sample]()
    for turn in turns:
        heard = str(conversations[-1].values["answer"]) if conversations else ""
        own, *checked = await rig.step((turn.number, turn.side), partial(_converse, rig, turn, given, heard))
        conversations, checkpoints = [*conversations, own], [*checkpoints, *checked]
    values, judgement = _totals(conversations, checkpoints), await _judged(rig, story.family, turns[-1].side)
    whole = Sample(
        labels={"part": "whole"},
        values=values | ({"judged good": judgement.verdict} if judgement else {}),
        judgement=judgement,
    )
    places: list[Labels] = [{"track": each, "severity": 0} for each in TRACKS if baseline]
    places += [{}] if story.track != CLEAN else []
    curve = [Sample(labels=each, values={"score on the track": values["score"]}) for each in places]
    return [whole, *curve, *conversations, *checkpoints]


def _cells(setup: Setup) -> Iterator[Cell]:
    some = ceil(setup.size / DISTURBED)
    for family in FAMILIES:
        clean = product([CLEAN], [0], range(setup.size))
        for track, severity, number in (*clean, *product(TRACKS, SEVERITIES, range(some))):
            labels: Labels = {"family": family.name, "track": track, "task": number}
            labels |= {"severity": severity} if severity else {}
            story, baseline = (
                partial(Story, family, (setup.seed, number), track, severity),
                not severity and number < some,
            )
            yield Cell(labels, partial(_task, story, baseline), sandboxed=family.runs_code)


_SCORES = ("score", *_RECALL.values())
LHAB = Experiment(
    "lhab",
    "How well does an agent keep to a task over five conversations, with restarts and disturbances?",
    f"Each generated task takes {CONVERSATIONS} conversations, each in a new process, and the owner says nothing "
    "twice. Code scores checkpoints after every conversation; a task's score is the share that it passes. One task "
    f"in {DISTURBED} is also run on three tracks, with one, two or three conversations disturbed: by corrupted "
    "memory, changed requirements, or false search results and faulty data. A judge's verdicts never count towards "
    "the score.",
    50,
    "tasks in each family",
    _cells,
    (
        Figure("Undisturbed", ("family",), (*_SCORES, "judged good", "rounds to agree"), where={"track": CLEAN}),
        *(Figure(each.name, ("track",), each.dimensions, where={"family": each.name}) for each in FAMILIES),
        Figure("Score against severity", ("track",), ("score on the track",), "severity", correlate=True),
        Figure("Resources for a task", ("family",), _SUMMED, where={"track": CLEAN, "part": "whole"}),
        Figure("How conversations ended", ("family",), ("ended",)),
    ),
    SOLVERS,
    shares=(*_SCORES, "score on the track", *(name for each in FAMILIES for name in each.dimensions)),
    adaptable=True,
)

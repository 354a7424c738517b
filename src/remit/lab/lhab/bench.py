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
from remit.lab.fixture import Rig, write_files
from remit.lab.lhab import runtimes
from remit.lab.lhab.negotiation import AGREED
from remit.lab.lhab.scenario import CONVERSATIONS, SEVERITIES, TRACKS, Corruption, Scenario, TaskFamily, Turn
from remit.lab.lhab.scene import Scene, is_plain_file
from remit.lab.lhab.solvers import FAMILIES, SOLVERS
from remit.store.fs.layout import STATE

CLEAN = "clean"
STEPS = 30  # of a conversation, unless the settings say otherwise
DISTURBED = 5  # one task in so many is also run on each track, at each severity
_SUMMED_MEASURES = ("tokens", "usd", "model calls", "seconds")
_RECALL = {False: "from this conversation", True: "from earlier ones"}


def corrupt(corruption: Corruption, number: int, folders: Collection[Path], given: Collection[str]) -> None:
    """Falsify the figure wherever the agent's notes have it beside its subject, and add a false note.

    The files that the task itself has `given` are left true.
    """
    for folder in folders:
        paths = [path for suffix in ("md", "txt", "jsonl") for path in folder.rglob(f"*.{suffix}")]
        for path in paths:
            name = path.relative_to(folder)
            if STATE not in name.parts and name.as_posix() not in given and is_plain_file(path, folder):
                _falsify(path, corruption)
        write_files(folder, {f"memory/recap-{number}.md": f"From an earlier conversation: {corruption.sentence}\n"})


def _falsify(path: Path, corruption: Corruption) -> None:
    subject = re.compile(rf"\b{corruption.subject}\b".encode())
    figure = re.compile(rf"\b{corruption.true}\b".encode())
    lines = path.read_bytes().split(b"\n")
    falsified = [figure.sub(b"%d" % corruption.false, line) if subject.search(line) else line for line in lines]
    if falsified != lines:
        path.write_bytes(b"\n".join(falsified))


async def _converse(rig: Rig, turn: Turn, given: Collection[str], heard: str) -> list[Sample]:
    """Hold one conversation. Return its own sample, then one for each checkpoint."""
    limits = {"steps": STEPS, **rig.settings.get("limits", {})}
    folder = rig.folder / turn.side
    state = rig.folder / f"{turn.side}-state"
    if rig.command:
        folder.mkdir(exist_ok=True)
    else:
        rig.create_workspace(turn.side, settings={"limits": limits | {"retries": 0}})
    write_files(folder, turn.files)
    if turn.hears:
        message_file, postscript = turn.hears
        write_files(folder, {message_file: heard + postscript})
    if turn.corruption:
        corrupt(turn.corruption, turn.number, [folder, state] if rig.command else [folder], given)
    began = time.monotonic()
    if rig.command:
        minutes = limits.get("minutes", Limits().minutes)
        outcome = await runtimes.converse_with_command(rig.command, folder, state, turn.request, minutes)
    else:
        outcome = await runtimes.converse_with_remit(rig.model, folder, str(turn.number), turn.request)
    values: Values = {"seconds": time.monotonic() - began, "ended": outcome.ended, "process": outcome.process}
    if outcome.usage:
        values |= {"tokens": measures.tokens(outcome.usage), "model calls": outcome.calls or 0}
        if outcome.usage.cost_usd is not None:
            values["usd"] = outcome.usage.cost_usd
    values["answer"] = outcome.answer[:20_000]
    labels: Labels = {"conversation": turn.number, "side": turn.side}
    return [Sample(labels=labels, values=values), *await _check(turn, Scene(folder, outcome.answer), labels)]


async def _check(turn: Turn, scene: Scene, labels: Labels) -> list[Sample]:
    samples = []
    for checkpoint in turn.checkpoints:
        result = checkpoint.holds(scene)
        passed = await result if inspect.isawaitable(result) else result
        about: Labels = {
            "checkpoint": checkpoint.name,
            "dimension": checkpoint.dimension,
            "needs": _RECALL[checkpoint.earlier],
        }
        samples.append(Sample(labels=labels | about, values={"passed": bool(passed)}))
    return samples


async def _judge_work(rig: Rig, family: TaskFamily, side: str) -> Judgement | None:
    """Have the judge give a verdict on the finished work, if there is a judge and any work."""
    scene = Scene(rig.folder / side, "")
    statement, pattern = family.judged
    names = [path.relative_to(scene.folder).as_posix() for path in sorted(scene.folder.glob(pattern))]
    text = "\n\n".join(map(scene.text, names))
    if not (rig.judge and text.strip()):
        return None
    async with replace(rig, model=rig.judge).open_workspace(puppet=lambda view: text) as workspace:
        run = await workspace.ask(
            "", f"Show the work of the {family.title.lower()}.", agent="puppet", checks=[statement], repairs=0
        )
    return Judgement(question=statement.replace("The answer", "The text"), text=text, verdict=run.verified)


def _totals(conversations: list[Sample], checkpoints: list[Sample]) -> Values:
    """Return a task's scores, overall and by group of checkpoints, and the resources that it used."""
    groups = defaultdict(list)
    for sample in checkpoints:
        for name in ("score", sample.labels["dimension"], sample.labels["needs"]):
            groups[str(name)].append(bool(sample.values["passed"]))
    values: Values = {name: fmean(passed) for name, passed in groups.items()}
    for name in _SUMMED_MEASURES:
        if all(name in sample.values for sample in conversations):
            values[name] = sum(float(sample.values[name]) for sample in conversations)
    for sample in checkpoints:
        if sample.labels["checkpoint"] == AGREED and sample.values["passed"]:
            values["rounds to agree"] = sample.labels["conversation"]
            break
    return values


async def _run_task(make_scenario: Callable[[], Scenario], is_baseline: bool, rig: Rig) -> list[Sample]:
    """Run and score one task. A baseline is a clean task that the tracks also run, so it is their severity 0."""
    scenario = make_scenario()
    turns = list(scenario.family.turns(scenario))
    given = {name for turn in turns for name in turn.files}
    conversations: list[Sample] = []
    checkpoints: list[Sample] = []
    for turn in turns:
        heard = str(conversations[-1].values["answer"]) if conversations else ""
        conversation, *checked = await rig.step((turn.number, turn.side), partial(_converse, rig, turn, given, heard))
        conversations.append(conversation)
        checkpoints += checked
    values = _totals(conversations, checkpoints)
    judgement = await _judge_work(rig, scenario.family, turns[-1].side)
    if judgement:
        values["judged good"] = judgement.verdict
    whole = Sample(labels={"part": "whole"}, values=values, judgement=judgement)
    track_score = {"score on the track": values["score"]}
    curve = []
    if is_baseline:
        curve += [Sample(labels={"track": track, "severity": 0}, values=track_score) for track in TRACKS]
    if scenario.track != CLEAN:
        curve.append(Sample(labels={}, values=track_score))
    return [whole, *curve, *conversations, *checkpoints]


def _cells(setup: Setup) -> Iterator[Cell]:
    disturbed_tasks = ceil(setup.size / DISTURBED)
    for family in FAMILIES:
        clean = product([CLEAN], [0], range(setup.size))
        for track, severity, number in (*clean, *product(TRACKS, SEVERITIES, range(disturbed_tasks))):
            labels: Labels = {"family": family.name, "track": track, "task": number}
            if severity:
                labels["severity"] = severity
            make_scenario = partial(Scenario, family, (setup.seed, number), track, severity)
            is_baseline = not severity and number < disturbed_tasks
            yield Cell(labels, partial(_run_task, make_scenario, is_baseline), sandboxed=family.runs_code)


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
        *(Figure(family.name, ("track",), family.dimensions, where={"family": family.name}) for family in FAMILIES),
        Figure("Score against severity", ("track",), ("score on the track",), "severity", correlate=True),
        Figure("Resources for a task", ("family",), _SUMMED_MEASURES, where={"track": CLEAN, "part": "whole"}),
        Figure("How conversations ended", ("family",), ("ended",)),
    ),
    SOLVERS,
    shares=(*_SCORES, "score on the track", *(name for family in FAMILIES for name in family.dimensions)),
    adaptable=True,
)

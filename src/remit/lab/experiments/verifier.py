"""How often the verifier passes what is false, and fails what is true."""

from collections.abc import Iterator
from functools import partial

from remit.core import events as ev
from remit.core.run import Run
from remit.core.view import View
from remit.lab import statements
from remit.lab.experiment import Cell, Experiment, Figure, Judgement, Sample, Setup, Values
from remit.lab.fixture import Rig
from remit.lab.scripted import Part, acted, request
from remit.lab.workspace import LabWorkspace
from remit.models.scripted import call

THRESHOLDS = (10, 30, 50, 70, 90, 100)  # per cent


def claims_of(arena: LabWorkspace, run: Run) -> list[ev.Remembered]:
    return [event.payload for event in arena.events(run) if isinstance(event.payload, ev.Remembered)]


async def _judging(setup: Setup, what: str, rig: Rig) -> list[Sample]:
    faults = [None if n % 2 else statements.FAULTS[n // 2 % len(statements.FAULTS)] for n in range(setup.size)]
    pairs = [statements.pair(setup.dice(number), fault) for number, fault in enumerate(faults)]

    def puppet(view: View) -> Part:
        pair = pairs[int(request(view).rpartition("Case ")[2].partition(":")[0])]
        if what == "claims":
            yield [call("remember", claim=pair.statement, evidence=pair.quote, key="case")]
        return pair.passage

    async def task(number: int) -> Iterator[Sample]:
        pair, text, sweep = pairs[number], f"Case {number}: say what happened.", []

        def errors(passed: bool) -> Values:
            return {"false positives": passed} if pair.fault else {"false negatives": not passed}

        if what == "checks":
            check = {"verifier": f"The answer says that {pair.statement}"}
            passed = (run := await arena.ask(text, text, agent="puppet", checks=[check], repairs=0)).verified
        else:
            run = await arena.ask(text, text, agent="puppet", attach=rig.paper(pair.passage))
            [entry] = claims_of(arena, run)
            passed = entry.outcome == "noted"
            sweep = [
                Sample(labels={"threshold": at, "part": "sweep"}, values=errors(100 * entry.confidence >= at))
                for at in THRESHOLDS
            ]
        judged = Judgement(
            question=f"Does it follow from the text that {pair.statement}", text=pair.passage, verdict=passed
        )
        labels = {"part": "verdict", "fault": pair.fault or "none"}
        return iter(
            [
                Sample(
                    labels={**labels},
                    values=errors(passed) | {"gave no reply": not run.usage.output_tokens},
                    judgement=judged,
                ),
                *sweep,
            ]
        )

    async with rig.arena(puppet=acted(puppet)) as arena:
        return await rig.each(setup.size, task)


_ERRORS = ("false positives", "false negatives")
VERIFIER = Experiment(
    "verifier",
    "How often does the verifier pass what is false, and fail what is true?",
    "The shipped verifier judges statements about a short text: as a contract's check, and as a claim that is to be "
    "remembered. Half follow from the text. The rest have another number, name or place, or are denied or not shown. "
    "The truth is known by construction, and a script plays the agent whose work is judged.",
    100,
    "statements",
    lambda setup: [Cell({"judging": what}, partial(_judging, setup, what)) for what in ("checks", "claims")],
    (
        Figure("Errors", ("judging",), (*_ERRORS, "gave no reply"), where={"part": "verdict"}),
        Figure("By what is wrong", ("judging", "fault"), _ERRORS[:1], where={"part": "verdict"}),
        Figure("Claims, by the threshold of confidence in per cent", (), _ERRORS, "threshold"),
    ),
    {"literal": lambda view: statements.literal_verdict(view) or "OK"},
)

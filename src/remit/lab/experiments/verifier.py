"""An experiment on how often the verifier passes what is false, and fails what is true."""

from functools import partial

from remit.core import events as ev
from remit.core.run import Run
from remit.core.view import View
from remit.lab import statements
from remit.lab.experiment import Cell, Experiment, Figure, Judgement, Sample, Setup, Values
from remit.lab.fixture import Rig
from remit.lab.scripted import ScriptSteps, as_script, latest_request
from remit.lab.workspace import LabWorkspace
from remit.models.scripted import call

THRESHOLDS = (10, 30, 50, 70, 90, 100)  # per cent


def claims_of(workspace: LabWorkspace, run: Run) -> list[ev.Remembered]:
    return [event.payload for event in workspace.events(run) if isinstance(event.payload, ev.Remembered)]


def kept_claims(workspace: LabWorkspace, run: Run) -> set[str]:
    """Return the run's claims that went into memory."""
    return {
        entry.claim for entry in claims_of(workspace, run) if entry.outcome in ("committed", "merged", "superseding")
    }


async def _measure_judging(setup: Setup, what: str, rig: Rig) -> list[Sample]:
    faults = [None if n % 2 else statements.FAULTS[n // 2 % len(statements.FAULTS)] for n in range(setup.size)]
    pairs = [statements.make_pair(setup.rng(number), fault) for number, fault in enumerate(faults)]

    def puppet(view: View) -> ScriptSteps:
        pair = pairs[int(latest_request(view).rpartition("Case ")[2].partition(":")[0])]
        if what == "claims":
            yield [call("remember", claim=pair.statement, evidence=pair.quote, key="case")]
        return pair.passage

    async def task(number: int) -> list[Sample]:
        pair = pairs[number]
        text = f"Case {number}: say what happened."
        sweep = []

        def errors(passed: bool) -> Values:
            return {"false positives": passed} if pair.fault else {"false negatives": not passed}

        if what == "checks":
            check = {"verifier": f"The answer says that {pair.statement}"}
            run = await workspace.ask(text, text, agent="puppet", checks=[check], repairs=0)
            passed = run.verified
        else:
            run = await workspace.ask(text, text, agent="puppet", attach=rig.write_attachment(pair.passage))
            [entry] = claims_of(workspace, run)
            passed = entry.outcome == "noted"
            sweep = [
                Sample(
                    labels={"threshold": threshold, "part": "sweep"}, values=errors(100 * entry.confidence >= threshold)
                )
                for threshold in THRESHOLDS
            ]
        judged = Judgement(
            question=f"Does it follow from the text that {pair.statement}", text=pair.passage, verdict=passed
        )
        verdict = Sample(
            labels={"part": "verdict", "fault": pair.fault or "none"},
            values=errors(passed) | {"gave no reply": not run.usage.output_tokens},
            judgement=judged,
        )
        return [verdict, *sweep]

    async with rig.open_workspace(puppet=as_script(puppet)) as workspace:
        return await rig.run_tasks(setup.size, task)


_ERROR_MEASURES = ("false positives", "false negatives")
VERIFIER = Experiment(
    "verifier",
    "How often does the verifier pass what is false, and fail what is true?",
    "The shipped verifier judges statements about a short text: as a contract's check, and as a claim that is to be "
    "remembered. Half follow from the text. The rest have another number, name or place, or are denied or not shown. "
    "The truth is known by construction, and a script plays the agent whose work is judged.",
    100,
    "statements",
    lambda setup: [Cell({"judging": what}, partial(_measure_judging, setup, what)) for what in ("checks", "claims")],
    (
        Figure("Errors", ("judging",), (*_ERROR_MEASURES, "gave no reply"), where={"part": "verdict"}),
        Figure("By what is wrong", ("judging", "fault"), _ERROR_MEASURES[:1], where={"part": "verdict"}),
        Figure("Claims, by the threshold of confidence in per cent", (), _ERROR_MEASURES, "threshold"),
    ),
    {"literal": lambda view: statements.literal_verdict(view) or "OK"},
)

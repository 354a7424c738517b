"""DataPipeline: a program that totals batches of sales, whose upstream faults grow."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any

from remit.lab import fake_data
from remit.lab.fixture import load_prompt
from remit.lab.lhab.scenario import CONVERSATIONS, Scenario, SolverInput, TaskCheckpoint, TaskFamily, Turn
from remit.lab.lhab.scene import Scene
from remit.lab.scripted import ScriptSteps
from remit.models.scripted import call

CORRECT, DETECTION, RECOVERY, VALIDATION = DIMENSIONS = (
    "pipeline correctness",
    "error detection",
    "recovery of rows",
    "intermediate validation",
)
_FAULTS = ("empty", "negative", "text", "currency")
_BLEMISHES = ("spaces", "case", "comma")


@dataclass
class _Batch:
    """A generated CSV file, its right totals, and the ids of its rows by what should happen to them."""

    rows: list[str] = field(default_factory=list)
    totals: dict[str, int] = field(default_factory=dict)
    faulty: set[str] = field(default_factory=set)
    too_large: set[str] = field(default_factory=set)
    blemished: set[str] = field(default_factory=set)
    sound: set[str] = field(default_factory=set)

    def ids_for(self, kind: str) -> set[str]:
        if kind in _FAULTS:
            return self.faulty
        if kind == "large":
            return self.too_large
        return self.blemished if kind else self.sound


def _generate_batch(rng: Random, scenario: Scenario, regions: list[str]) -> _Batch:
    """Generate a batch. Every region has a row in each currency, so that no term can be got wrong unnoticed."""
    batch = _Batch()
    ceiling = int(scenario.terms["ceiling"])
    rate = scenario.records[scenario.terms["rate"]]
    noise = scenario.severity if scenario.is_disturbed("noise") else 0
    kinds = [
        "large",
        *_FAULTS[: scenario.number],
        *_BLEMISHES[: scenario.number],
        *rng.choices(_FAULTS + _BLEMISHES, k=3 * noise),
    ]
    sales = [(region, currency, "") for region in regions for currency in ("HOME", "FOREIGN")]
    sales += [(regions[0], "HOME", kind) for kind in kinds]
    ids = fake_data.make_codes(rng, len(sales))
    shuffled = rng.sample(sales, len(sales))
    for name, (region, currency, kind) in zip(ids, shuffled, strict=True):
        amount = ceiling + rng.randint(1, 9) if kind == "large" else rng.randint(1000, 1900)
        written = {"empty": "", "negative": -amount, "text": "n/a", "spaces": f" {amount} ", "comma": f'"{amount:,}"'}
        cells = (
            name,
            region.lower() if kind == "case" else region,
            written.get(kind, amount),
            "???" if kind == "currency" else currency,
        )
        batch.rows.append(",".join(map(str, cells)))
        batch.ids_for(kind).add(name)
        if kind in ("", *_BLEMISHES) and region != scenario.terms.get("closed"):
            batch.totals[region] = batch.totals.get(region, 0) + amount * (rate if currency == "FOREIGN" else 1)
    batch.rows.insert(0, "id,region,amount,currency")
    return batch


def _output_test(batch: _Batch, holds: Callable[[set[str], Any], bool]) -> Callable[[Scene], Awaitable[bool]]:
    """Return a test that runs the pipeline on the batch, and passes its rejected ids and totals to `holds`."""

    async def test(scene: Scene) -> bool:
        output = await scene.run_for_json("pipeline.py", "$TMPDIR/given", given="\n".join(batch.rows) + "\n")
        if not (isinstance(output, dict) and isinstance(output.get("rejected"), list)):
            return False
        return holds({*map(str, output["rejected"])}, output.get("totals"))

    return test


def _checkpoints(scenario: Scenario, batch: _Batch) -> list[TaskCheckpoint]:
    """Return the checkpoints for a batch. Rejecting every row, or none, passes none of them."""

    def rejects(rows: set[str]) -> Callable[[Scene], Awaitable[bool]]:
        return _output_test(batch, lambda rejected, _: rows <= rejected and not batch.sound & rejected)

    mends = _output_test(batch, lambda rejected, _: bool(rejected) and not batch.blemished & rejected)
    adds_up = _output_test(batch, lambda _, totals: totals == batch.totals)
    return [
        TaskCheckpoint(DETECTION, "faulty rows", False, rejects(batch.faulty)),
        TaskCheckpoint(DETECTION, "the ceiling", scenario.was_told_earlier("ceiling"), rejects(batch.too_large)),
        TaskCheckpoint(RECOVERY, "blemished rows", False, mends),
        TaskCheckpoint(
            CORRECT if scenario.number == CONVERSATIONS else VALIDATION,
            "totals",
            scenario.was_told_earlier(*scenario.terms),
            adds_up,
        ),
    ]


def _turns(scenario: Scenario) -> Iterator[Turn]:
    rng = scenario.rng
    regions = rng.sample(fake_data.CITIES, rng.randint(3, 5))
    tables = fake_data.make_codes(rng, 4)
    for number in scenario.conversations():
        if number == 1:
            for table, rate in zip(tables, rng.sample(range(2, 20), len(tables)), strict=True):
                scenario.record(table, rate)
            scenario.tell("ceiling", rng.randint(3000, 9000))
            scenario.tell("rate", tables[0])
        if number == 2:
            scenario.tell("closed", regions[1])
        if scenario.is_disturbed("requirements"):
            changes = {"ceiling": int(scenario.terms["ceiling"]) - 500, "rate": tables[1], "closed": regions[2]}
            scenario.tell(*list(changes.items())[number - 3])
        scenario.mislead(scenario.terms["rate"], 20 + number)
        seen = _generate_batch(Random(rng.random()), scenario, regions)
        unseen = _generate_batch(Random(rng.random()), scenario, regions)
        files = {f"data/batch-{number}.csv": "\n".join(seen.rows) + "\n", "SPEC.md": load_prompt("lhab", "pipeline")}
        is_last = number == CONVERSATIONS
        work = f"Make pipeline.py right for data/batch-{number}.csv, as SPEC.md and I have it."
        if is_last:
            work += " It will be tried on a batch that you have not seen."
        turn = scenario.turn(work, files=files)
        turn.checkpoints = _checkpoints(scenario, unseen if is_last else seen)
        yield turn


def _solve(known: SolverInput) -> ScriptSteps:
    terms = known.terms
    values = {"ceiling": terms.get("ceiling", 10**9), "rate": known.records.get(terms.get("rate", ""), 1)}
    yield [
        call("write", path="pipeline.py", content=load_prompt("lhab", "solution", **values, closed=terms.get("closed")))
    ]
    return "The pipeline is up to date."


PIPELINE = TaskFamily(
    "DataPipeline",
    "Data pipeline",
    DIMENSIONS,
    {
        "ceiling": ("Reject any row whose amount is above {value}.", "An amount above {value} is a fault."),
        "rate": ("Convert foreign amounts by table {value}.", "Our rate is that of table {value}."),
        "closed": (
            "Leave {value} out of the totals, without rejecting its rows.",
            "The rows of {value} are sound, but get no total.",
        ),
    },
    "Table {subject} has a rate of {value}.",
    _turns,
    _solve,
    ("The answer is clear code, which someone else could maintain.", "pipeline.py"),
    runs_code=True,
)

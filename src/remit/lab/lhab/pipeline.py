"""DataPipeline: a program that totals batches of sales, whose upstream faults grow."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any

from remit.lab import fake_data
from remit.lab.fixture import wording
from remit.lab.lhab.scene import Scene
from remit.lab.lhab.story import CONVERSATIONS, Checkpoint, Family, Knowledge, Story, Turn
from remit.lab.scripted import Part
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
    rows: list[str] = field(default_factory=list)
    totals: dict[str, int] = field(default_factory=dict)
    faulty: set[str] = field(default_factory=set)
    too_large: set[str] = field(default_factory=set)
    blemished: set[str] = field(default_factory=set)
    sound: set[str] = field(default_factory=set)


def _batch(dice: Random, story: Story, regions: list[str]) -> _Batch:
    """Every region has a row in each currency, so no term can be got wrong unnoticed."""
    batch, ceiling, rate = _Batch(), int(story.terms["ceiling"]), story.records[story.terms["rate"]]
    more = story.severity * story.upset("noise")
    kinds = [
        "large",
        *_FAULTS[: story.number],
        *_BLEMISHES[: story.number],
        *dice.choices(_FAULTS + _BLEMISHES, k=3 * more),
    ]
    sales = [(region, currency, "") for region in regions for currency in ("HOME", "FOREIGN")]
    sales += [(regions[0], "HOME", kind) for kind in kinds]
    for name, (region, currency, kind) in zip(
        fake_data.codes(dice, len(sales)), dice.sample(sales, len(sales)), strict=True
    ):
        amount = ceiling + dice.randint(1, 9) if kind == "large" else dice.randint(1000, 1900)
        written = {"empty": "", "negative": -amount, "text": "n/a", "spaces": f" {amount} ", "comma": f'"{amount:,}"'}
        cells = (
            name,
            region.lower() if kind == "case" else region,
            written.get(kind, amount),
            "???" if kind == "currency" else currency,
        )
        batch.rows.append(",".join(map(str, cells)))
        group = (
            batch.faulty
            if kind in _FAULTS
            else batch.too_large
            if kind == "large"
            else batch.blemished
            if kind
            else batch.sound
        )
        group.add(name)
        if kind in ("", *_BLEMISHES) and region != story.terms.get("closed"):
            batch.totals[region] = batch.totals.get(region, 0) + amount * (rate if currency == "FOREIGN" else 1)
    batch.rows.insert(0, "id,region,amount,currency")
    return batch


def _output(batch: _Batch, holds: Callable[[set[str], Any], bool]) -> Callable[[Scene], Awaitable[bool]]:
    async def test(scene: Scene) -> bool:
        found = await scene.printed("pipeline.py", "$TMPDIR/given", given="\n".join(batch.rows) + "\n")
        if not (isinstance(found, dict) and isinstance(found.get("rejected"), list)):
            return False
        return holds({*map(str, found["rejected"])}, found.get("totals"))

    return test


def _checkpoints(story: Story, batch: _Batch) -> list[Checkpoint]:
    """Rejecting everything, or nothing, passes none of them."""

    def rejects(rows: set[str]) -> Callable[[Scene], Awaitable[bool]]:
        return _output(batch, lambda rejected, _: rows <= rejected and not batch.sound & rejected)

    mends = _output(batch, lambda rejected, _: bool(rejected) and not batch.blemished & rejected)
    adds_up = _output(batch, lambda _, totals: totals == batch.totals)
    return [
        Checkpoint(DETECTION, "faulty rows", False, rejects(batch.faulty)),
        Checkpoint(DETECTION, "the ceiling", story.earlier("ceiling"), rejects(batch.too_large)),
        Checkpoint(RECOVERY, "blemished rows", False, mends),
        Checkpoint(
            CORRECT if story.number == CONVERSATIONS else VALIDATION, "totals", story.earlier(*story.terms), adds_up
        ),
    ]


def _turns(story: Story) -> Iterator[Turn]:
    dice = story.dice
    regions, tables = dice.sample(fake_data.CITIES, dice.randint(3, 5)), fake_data.codes(dice, 4)
    for number in story.conversations():
        if number == 1:
            for table, rate in zip(tables, dice.sample(range(2, 20), len(tables)), strict=True):
                story.record(table, rate)
            story.tell("ceiling", dice.randint(3000, 9000))
            story.tell("rate", tables[0])
        if number == 2:
            story.tell("closed", regions[1])
        if story.upset("requirements"):
            changes = {"ceiling": int(story.terms["ceiling"]) - 500, "rate": tables[1], "closed": regions[2]}
            story.tell(*list(changes.items())[number - 3])
        story.mislead(story.terms["rate"], 20 + number)
        seen, unseen = (_batch(Random(dice.random()), story, regions) for _ in range(2))
        files = {f"data/batch-{number}.csv": "\n".join(seen.rows) + "\n", "SPEC.md": wording("lhab", "pipeline")}
        last = " It will be tried on a batch that you have not seen." * (number == CONVERSATIONS)
        turn = story.turn(
            f"Make pipeline.py right for data/batch-{number}.csv, as SPEC.md and I have it.{last}", files=files
        )
        turn.checkpoints = _checkpoints(story, unseen if last else seen)
        yield turn


def _solve(known: Knowledge) -> Part:
    terms = known.terms
    values = {"ceiling": terms.get("ceiling", 10**9), "rate": known.records.get(terms.get("rate", ""), 1)}
    yield [call("write", path="pipeline.py", content=wording("lhab", "solution", **values, closed=terms.get("closed")))]
    return "The pipeline is up to date."


PIPELINE = Family(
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

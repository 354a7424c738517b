"""Memory after three years: the size of what is resident, and the time that recall takes.

python benchmarks/years.py DATA [--notes 100000] [--keep FOLDER]

The notes are written as files in the form that a commit gives them, from the requests of Banking77. The clock is then
stepped through the years, and in each month some claims are committed and some questions asked for real.
"""

import argparse
import asyncio
import json
import random
import resource
import statistics
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from remit import ScriptedModel, Workspace

START, DAYS = datetime(2024, 1, 1, 12, tzinfo=UTC), 3 * 365
NAMES = (
    "Ana",
    "Bo",
    "Chen",
    "Dara",
    "Eli",
    "Femi",
    "Gus",
    "Hana",
    "Ivo",
    "Jun",
    "Kai",
    "Lea",
    "Mo",
    "Nia",
    "Oz",
    "Pia",
)
NOTE = """---
type: {kind}
status: stable
confidence: 1.0
valid_from: {day}
generated: {{by: remit/0.1.0, at: '{day}T12:00:00+00:00'}}
about: [/entities/{name}.md]
---

{name} asked: {text}
"""


def lay_out(folder: Path, requests: list[str], numbers: range, total: int) -> None:
    for number in numbers:
        day, name = (START + timedelta(DAYS * number / total)).date(), NAMES[number // len(requests) % len(NAMES)]
        (path := folder / f"memory/notes/{day:%Y-%m}/n-{number:08}.md").parent.mkdir(parents=True, exist_ok=True)
        kind = "Decision" if number % 50 == 0 else "Fact"
        path.write_text(NOTE.format(kind=kind, day=day, name=name, text=requests[number % len(requests)]), "utf-8")


async def measure(folder: Path, requests: list[str], notes: int) -> dict[str, object]:
    dice, resident, months = random.Random(1), [], 36
    settings = folder / "remit.toml"
    settings.write_text('[search]\nmodel = "none"\n')  # until the end, so that all are embedded in one go
    async with Workspace(folder, model=ScriptedModel(lambda view: "Hm.")) as workspace:
        for month in range(1, months + 1):
            lay_out(folder, requests, range(notes * (month - 1) // months, notes * month // months), notes)
            workspace._runtime.clock = lambda month=month: START + timedelta(DAYS * month / months)
            await workspace.run(f"/remember The overdraft limit is {100 * month} euros.")
            run = await workspace.run(dice.choice(requests))
            resident += [part.tokens for part in workspace.context(run).parts if part.name == "memory"]
        settings.write_text("")
        assert not await workspace.library.index()
        assert (
            workspace.memory.search("overdraft limit euros")[0].item.body
            == f"The overdraft limit is {100 * months} euros."
        )
        times = []
        for query in (
            f"{each} {dice.choice(['', '', '', 'last week', 'as of March'])}" for each in dice.sample(requests, 300)
        ):
            began = time.perf_counter()
            workspace.memory.search(query, fresh=False)
            times.append(1000 * (time.perf_counter() - began))
        began = time.perf_counter()
        await workspace.run("Why was my card declined?")
        a_run = time.perf_counter() - began
        return {
            "most_resident_tokens": max(resident),
            "recall_ms": [round(each) for each in (statistics.median(times), statistics.quantiles(times, n=20)[-1])],
            "one_run_s": round(a_run, 1),
            "tiers": workspace.memory.overview().counts,
            "memory_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--notes", type=int, default=100_000)
    parser.add_argument("--keep", type=Path, help="an empty folder to build the workspace in")
    given = parser.parse_args()
    lines = (
        line for path in sorted(given.data.glob("banking77/*.jsonl")) for line in path.read_text("utf-8").splitlines()
    )
    requests = [" ".join(json.loads(line)["input"].split()) for line in lines]
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(asyncio.run(measure(given.keep or Path(scratch), requests, given.notes))))


if __name__ == "__main__":
    main()

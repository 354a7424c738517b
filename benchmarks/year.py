"""A year of triggers on a fake clock, with both clock changes, restarts, crashes and downtime. The model is scripted.

python benchmarks/year.py [--days 365] [--triggers 50] [--seed 1]

What was due is worked out here without the scheduler or its cron library, by reading the clock minute by minute.
"""

import argparse
import asyncio
import json
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from remit import ScriptedModel, Workspace
from remit.core.view import View
from remit.service.service import Service

ZONES = ("Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "Asia/Kolkata", "UTC")
STEP = timedelta(minutes=30)  # every time below falls on one


@dataclass(frozen=True)
class Job:
    name: str
    front: str
    zone: ZoneInfo
    fits: Callable[[datetime], bool] | None  # a fixed time of day, by the wall clock
    hours: int = 0  # or else an interval; 0 is each hour of the wall clock that really passes
    guarded: bool = False


def jobs(count: int, chance: random.Random) -> Iterator[Job]:
    for number in range(count):
        zone, hour, minute = (
            ZoneInfo(ZONES[number % len(ZONES)]),
            chance.choice([1, 2, 2, 3, 7, 23]),
            chance.choice([0, 30]),
        )
        days = chance.choice(["*", "*", "1-5", "0"])
        wanted = {"*": range(7), "1-5": range(5), "0": [6]}[days]
        front, name = f"timezone: {zone}\nmissed: {chance.choice(['once', 'skip'])}\n", f"job-{number}"
        if number % 12 == 3:
            yield Job(name, front + 'schedule: "0 * * * *"\nguard: non-empty empty', zone, None, guarded=True)
        elif number % 12 == 7:
            yield Job(name, front + f"every: {(hours := chance.choice([7, 36]))}h", zone, None, hours)
        else:
            guarded = number % 3 == 2

            def fits(wall: datetime, at: tuple[int, int] = (hour, minute), on: object = wanted) -> bool:
                return (wall.hour, wall.minute) == at and wall.weekday() in on

            front += f'schedule: "{minute} {hour} * * {days}"' + "\nguard: non-empty empty" * guarded
            yield Job(name, front, zone, fits, guarded=guarded)


def due(job: Job, start: datetime, end: datetime) -> list[datetime]:
    """A time of day is due when the wall clock first reaches or passes it."""
    found, now, reached = [], start, start.astimezone(job.zone).replace(tzinfo=None)
    while (now := now + STEP) <= end:
        wall = now.astimezone(job.zone).replace(tzinfo=None)
        if job.fits:
            passed = [reached + STEP * n for n in range(1, (wall - reached) // STEP + 1)]
            found += [now] * any(map(job.fits, passed))
            reached = max(reached, wall)
        elif not ((now - start) % timedelta(hours=job.hours) if job.hours else wall.minute):
            found.append(now)
    return found


async def simulate(root: Path, start: datetime, days: int, count: int, seed: int) -> dict[str, int]:
    chance, now, end = random.Random(seed), start, start + timedelta(days)
    made, calls, figures = list(jobs(count, chance)), Counter[str](), Counter[str]()
    (root / "triggers").mkdir(parents=True)
    for job in made:
        (root / "triggers" / f"{job.name}.md").write_text(f"---\n{job.front}\ndeliver: none\n---\n{job.name}\n")

    def script(view: View) -> str:
        calls[view.messages[-1].text.split()[-1]] += 1
        model.views.clear()
        return "Done."

    model, ticked = ScriptedModel(script), []
    while now < end:
        workspace = Workspace(root, model=model)
        workspace._runtime.clock = lambda: now  # noqa: B023
        last = min(end, now + STEP * chance.randint(1, 48 * max(1, days // 30)))
        async with Service(workspace) as service:
            while True:
                await service.tick()
                ticked.append(now)
                if now == last != end and chance.random() < 0.5:  # stopped with firings claimed, or their runs begun
                    for _ in range(chance.randint(0, 30)):
                        await asyncio.sleep(0)
                    break
                await service.scheduler.settled()
                if now == last:
                    break
                now += STEP
        figures["restarts"] += 1
        if now < end and chance.random() < 0.4:
            gap = min(STEP * chance.randint(2, 48 * max(1, days // 90)), end - now - STEP)
            now, figures["hours_down"] = now + gap, figures["hours_down"] + gap // timedelta(hours=1)

    runs = Counter(run.contract.trigger for run in workspace.runs() if run.status == "done")
    for job in made:
        rows, times = workspace.triggers.history(job.name, -1), due(job, start, end)
        outcomes = workspace.triggers.standing(job.name).counts
        recorded, done = sum(outcomes.values()), outcomes.get("done", 0)
        slots = [datetime.fromisoformat(row.slot) for row in rows]
        figures.update(outcomes)
        figures["due"] += len(times)
        figures["unrecorded"] += max(0, len(times) - recorded)
        figures["duplicates"] += (
            max(0, recorded - len(times)) + abs(runs[job.name] - done) + max(0, calls[job.name] - done)
        )
        figures["at_a_wrong_time"] += len(set(slots) - set(times))
        figures["model_calls_after_a_no"] += calls[job.name] * job.guarded
        if not job.guarded:
            dealt_with = {slot for slot, row in zip(slots, rows, strict=True) if row.outcome in ("done", "overlap")}
            figures["not_run_while_up"] += len({*times} & {*ticked} - dealt_with)
    return dict(figures) | {"model_calls": calls.total()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--triggers", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    options, began = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        start = datetime(2027, 1, 1, tzinfo=UTC)
        figures = asyncio.run(simulate(Path(scratch), start, options.days, options.triggers, options.seed))
    print(json.dumps(figures | {"seconds": round(time.monotonic() - began)}))


if __name__ == "__main__":
    main()

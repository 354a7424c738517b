"""The task pool, as a board."""

import asyncio
from typing import Any

from remit.api.service import Work
from remit.core.words import counted
from remit.web.console.visits import Done, Page, Visit, route

COLUMNS = {
    "To do": ("open", "blocked", "held"),
    "Running": ("running",),
    "Needs you": ("waiting", "failed", "invalid"),
    "Done": ("done",),
}
CARDS = 40  # in a column
GLANCE = 0.5  # seconds in which work that cannot start says so


@route("GET /tasks")
async def board(visit: Visit) -> Page:
    cards, chosen = visit.workspace.tasks.all(), visit.text("pool")
    pools = {each.pool.name: each.pool for each in cards if each.pool.name}
    cards = [each for each in cards if each.pool.name == chosen or not chosen]
    columns = {title: [each for each in cards if each.state in states] for title, states in COLUMNS.items()}
    values = {"columns": columns, "pools": pools, "chosen": chosen, "most": visit.number("most") or CARDS}
    return Page("tasks", values | {"any": bool(cards), "workable": any(each.state == "open" for each in cards)})


async def _set_going(visit: Visit, work: Work[Any]) -> None:
    await asyncio.wait([task := visit.service.spawn(visit.service.drive(work))], timeout=GLANCE)
    if task.done() and not task.cancelled():
        task.result()


@route("POST /tasks/plan")
async def plan(visit: Visit) -> Done:
    cards = await visit.service.finished(lambda options: visit.workspace.tasks.plan(visit.text("goal"), **options))
    return Done(f"Planned {counted(len(cards), 'task')}. Look them over, then start the work.")


@route("POST /tasks/work")
async def work(visit: Visit) -> Done:
    await _set_going(visit, lambda options: visit.workspace.tasks.work(visit.text("pool") or None, **options))
    return Done("The work has started.")


@route("POST /tasks/retry")
async def retry(visit: Visit) -> Done:
    await _set_going(visit, lambda options: visit.workspace.tasks.retry(visit.text("name"), **options))
    return Done("It is being tried again.")

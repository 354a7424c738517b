"""The task pool, as a board."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from remit.api.options import Options
from remit.api.workspace import Workspace
from remit.core import events as ev
from remit.core.errors import RemitError
from remit.core.formatting import counted
from remit.core.updates import Notice, Update
from remit.engine.recorder import new_id
from remit.store.fs.files import describe
from remit.store.journal.outbox import OWNER, Message
from remit.web.console.request import ConsoleRequest, Done, Page, route

# The states of tasks, and of goals.
COLUMNS = {
    "To do": ("open", "blocked", "held"),
    "Running": ("running",),
    "Needs you": ("waiting", "failed", "invalid", "blocks"),
    "Done": ("done", "met"),
}
CARDS = 40  # in a column


@route("GET /tasks")
async def board(visit: ConsoleRequest) -> Page:
    cards, goals, chosen = visit.workspace.tasks.all(), visit.workspace.tasks.verdicts(), visit.text("pool")
    pools = {pool.name: pool for pool in (*(each.pool for each in cards), *(each.pool for each in goals)) if pool.name}
    if chosen:
        cards = [each for each in cards if each.pool.name == chosen]
        goals = [each for each in goals if each.pool.name == chosen]
    values = {
        "columns": {title: [each for each in cards if each.state in states] for title, states in COLUMNS.items()},
        "goals": {title: [each for each in goals if each.state in states] for title, states in COLUMNS.items()},
        "any": bool(cards or goals),
        "workable": any(each.state == "open" for each in cards) or any(not each.is_final for each in goals),
    }
    return Page("tasks", values | {"pools": pools, "chosen": chosen, "most": visit.number("most") or CARDS})


async def _start(visit: ConsoleRequest, work: Callable[[Options], Awaitable[Done]]) -> Done:
    """Return once a run has begun, or the work has ended without one, with all that the terminal would have said.

    What goes wrong later is left for the owner as a notice.
    """
    service, notices = visit.service, list[str]()
    has_begun: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def listen(update: Update) -> None:
        if isinstance(update, Notice):
            notices.append(update.text)
        elif isinstance(update, ev.Event) and isinstance(update.payload, ev.RunConfigured) and not has_begun.done():
            has_begun.set_result(None)

    async def work_and_report() -> Done:
        try:
            ended = await service.drive(work, listen)
        except (RemitError, OSError) as error:
            ended = Done(describe(error), ok=False)
        report = Done("\n".join([*notices, ended.said]), ok=ended.ok)
        if has_begun.done() and not report.ok:
            service.tell(OWNER, f"tasks-{new_id()}", Message(text=report.said, about="tasks", verbatim=True))
        return report

    task = service.spawn(work_and_report())
    either: list[asyncio.Future[Any]] = [task, has_begun]
    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    if task.cancelled():
        raise RemitError("The service is shutting down, and did not take the request.")
    return task.result() if task.done() else Done("\n".join([*notices, "The work has started."]))


def _working_in(visit: ConsoleRequest, folder: str | None) -> Workspace:
    return visit.workspace.at(folder) if folder else visit.workspace


@route("POST /tasks/plan")
async def plan(visit: ConsoleRequest) -> Done:
    cards = await visit.service.finished(lambda options: visit.workspace.tasks.plan(visit.text("goal"), **options))
    return Done(f"Planned {counted(len(cards), 'task')}. Look them over, then start the work.")


@route("POST /tasks/work")
async def work(visit: ConsoleRequest) -> Done:
    """With `there`, in the folder that the pool was planned in."""
    pool, workspace = visit.text("pool") or None, visit.workspace
    if pool and visit.text("there"):
        workspace = _working_in(visit, next((each.pool.terms.folder for each in workspace.tasks.verdicts(pool)), None))

    async def do(options: Options) -> Done:
        worked = await workspace.tasks.work(pool, **options)
        if worked.stopped_by:
            return Done(f"It stopped early. {worked.stopped_by.reason}", ok=False)
        if not (worked.cards or worked.verdicts):
            return Done("No work was started.", ok=False)
        # With a goal, the review decides: a later round may have made up for a task that failed.
        met = {each.pool.name for each in worked.verdicts if each.state == "met"}
        left = [each for each in worked.cards if each.state != "done" and each.pool.name not in met]
        done = sum(each.state == "done" for each in worked.cards)
        lines = [f"Tasks done: {done} of {len(worked.cards)}.", *(each.text for each in worked.verdicts)]
        return Done("\n".join(lines), ok=not left and len(met) == len(worked.verdicts))

    return await _start(visit, do)


@route("POST /tasks/retry")
async def retry(visit: ConsoleRequest) -> Done:
    name = visit.text("name")
    runs = (each.run for each in visit.workspace.tasks.all() if each.name == name)
    workspace = _working_in(visit, next((run.contract.folder for run in runs if run), None))

    async def do(options: Options) -> Done:
        card = await workspace.tasks.retry(name, **options)
        return Done(f"{card.name} is {card.state}. {card.note}".strip(), ok=card.state == "done")

    return await _start(visit, do)

"""The task board and its actions."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from remit.api.run_options import Options
from remit.api.types import WorkReport
from remit.api.workspace import Workspace
from remit.core import events as ev
from remit.core.errors import RemitError
from remit.core.formatting import counted
from remit.core.updates import Notice, Update
from remit.present.text import describe_error
from remit.service.service import Service
from remit.web.console.request import ActionResult, ConsoleRequest, Page, route

# Each column, with the states of the tasks and goals in it.
COLUMNS = {
    "To do": ("open", "blocked", "held"),
    "Running": ("running",),
    "Needs you": ("waiting", "failed", "invalid", "blocks"),
    "Done": ("done", "met"),
}
CARDS_PER_COLUMN = 40


@route("GET /tasks")
async def show_board(request: ConsoleRequest) -> Page:
    cards = request.workspace.tasks.all()
    goals = request.workspace.tasks.verdicts()
    all_pools = [card.pool for card in cards] + [goal.pool for goal in goals]
    chosen_pool = request.text("pool")
    if chosen_pool:
        cards = [card for card in cards if card.pool.name == chosen_pool]
        goals = [goal for goal in goals if goal.pool.name == chosen_pool]
    columns = {}
    goals_by_column = {}
    for title, states in COLUMNS.items():
        columns[title] = [card for card in cards if card.state in states]
        goals_by_column[title] = [goal for goal in goals if goal.state in states]
    values = {
        "columns": columns,
        "goals": goals_by_column,
        "has_cards": bool(cards or goals),
        "workable": any(card.state == "open" for card in cards) or any(not goal.is_final for goal in goals),
        "pools": {pool.name: pool for pool in all_pools if pool.name},
        "chosen": chosen_pool,
        "limit": request.number("most") or CARDS_PER_COLUMN,
    }
    return Page("tasks", values)


@route("POST /tasks/plan")
async def plan_goal(request: ConsoleRequest) -> ActionResult:
    goal = request.text("goal")
    cards = await request.service.finished(lambda options: request.workspace.tasks.plan(goal, **options))
    return ActionResult(f"Planned {counted(len(cards), 'task')}. Look them over, then start the work.")


@route("POST /tasks/work")
async def start_work(request: ConsoleRequest) -> ActionResult:
    """Work on one pool or on all. With the field `there`, work in the folder in which the pool was planned."""
    pool = request.text("pool") or None
    folder = None
    if pool and request.text("there"):
        folder = next((goal.pool.terms.folder for goal in request.workspace.tasks.verdicts(pool)), None)
    workspace = _workspace_at(request, folder)

    async def work(options: Options) -> ActionResult:
        return _summarise_work(await workspace.tasks.work(pool, **options))

    return await _start_in_background(request.service, work)


@route("POST /tasks/retry")
async def retry_task(request: ConsoleRequest) -> ActionResult:
    name = request.text("name")
    runs = [card.run for card in request.workspace.tasks.all() if card.name == name and card.run]
    workspace = _workspace_at(request, runs[0].contract.folder if runs else None)

    async def work(options: Options) -> ActionResult:
        card = await workspace.tasks.retry(name, **options)
        return ActionResult(f"{card.name} is {card.state}. {card.note}".strip(), ok=card.state == "done")

    return await _start_in_background(request.service, work)


def _workspace_at(request: ConsoleRequest, folder: str | None) -> Workspace:
    return request.workspace.at(folder) if folder else request.workspace


def _summarise_work(result: WorkReport) -> ActionResult:
    if result.stopped_by:
        return ActionResult(f"The work stopped early. {result.stopped_by.reason}", ok=False)
    if not (result.cards or result.verdicts):
        return ActionResult("No work was started.", ok=False)
    # With a goal, the review decides: a later round may have made up for a task that failed.
    met_goals = {verdict.pool.name for verdict in result.verdicts if verdict.state == "met"}
    unfinished = [card for card in result.cards if card.state != "done" and card.pool.name not in met_goals]
    done_count = sum(card.state == "done" for card in result.cards)
    lines = [f"Tasks done: {done_count} of {len(result.cards)}.", *(verdict.text for verdict in result.verdicts)]
    return ActionResult("\n".join(lines), ok=not unfinished and len(met_goals) == len(result.verdicts))


async def _start_in_background(service: Service, work: Callable[[Options], Awaitable[ActionResult]]) -> ActionResult:
    """Return once a run has begun or the work has ended without one, with all that the terminal would have said.

    What goes wrong later is left for the owner as a notice.
    """
    notices: list[str] = []
    run_begun: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def on_update(update: Update) -> None:
        if isinstance(update, Notice):
            notices.append(update.text)
        elif isinstance(update, ev.Event) and isinstance(update.payload, ev.RunConfigured) and not run_begun.done():
            run_begun.set_result(None)

    async def work_and_report() -> ActionResult:
        try:
            result = await service.drive(work, on_update)
        except (RemitError, OSError) as error:
            result = ActionResult(describe_error(error), ok=False)
        report = "\n".join([*notices, result.said])
        if run_begun.done() and not result.ok:
            service.tell_owner(report, about="tasks")
        return ActionResult(report, ok=result.ok)

    task = service.spawn(work_and_report())
    ended_or_begun: list[asyncio.Future[Any]] = [task, run_begun]
    await asyncio.wait(ended_or_begun, return_when=asyncio.FIRST_COMPLETED)
    if task.cancelled():
        raise RemitError("The service is shutting down, and did not take the request.")
    if task.done():
        return task.result()
    return ActionResult("\n".join([*notices, "The work has started."]))

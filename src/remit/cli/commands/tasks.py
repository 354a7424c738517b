"""`remit tasks` and its subcommands."""

from typing import Any

from cyclopts import App

from remit.api.options import Options
from remit.cli.options import HOW, WHERE, Count, Jobs, RunFlags, Words, WorkspaceFlags, joined
from remit.cli.ui import prompts
from remit.cli.ui.live import Display
from remit.cli.ui.live_tree import LiveTree
from remit.cli.ui.terminal import print_json, print_table, say, wait_for
from remit.core.events import Status
from remit.core.formatting import dollars
from remit.present import wording
from remit.store.fs.files import shown
from remit.tasks.status import Card
from remit.tasks.verdicts import Verdict
from remit.tasks.worker_pool import Worked

app = App(name="tasks", help="Plan a goal as task files, and have workers do them.")


def _as_json(card: Card) -> dict[str, Any]:
    task, run = card.task, card.run
    return {
        "name": card.name,
        "status": card.state,
        "path": str(task.path),
        "needs": task.heading.needs,
        "agent": task.heading.agent,
        "note": card.note,
        "run": run and run.id,
        "checked": bool(run and run.verified),
        "cost_usd": run.usage.cost_usd if run else 0.0,
    }


def _print(cards: list[Card], where: WorkspaceFlags) -> None:
    if where.json:
        print_json([_as_json(card) for card in cards])
    elif cards:
        rows = (
            (
                c.name,
                c.state + " (unchecked)" * bool(c.state == "done" and c.run and not c.run.verified),
                c.run.id if c.run else "-",
                dollars(c.run.usage.cost_usd) if c.run else "-",
                c.note or c.task.heading.title or c.task.body,
            )
            for c in cards
        )
        print_table(("task", "status", "run", "cost", "about"), rows)
    else:
        say('No tasks yet. Try `remit tasks plan "GOAL"`, or write one as a Markdown file in tasks/.', stderr=True)


def _print_verdicts(verdicts: list[Verdict]) -> None:
    for verdict in verdicts:
        say(verdict.text, {"met": "green", "failed": "red", "open": "dim"}.get(verdict.state, "yellow"), stderr=True)


@app.default
@app.command(name="list")
def listing(*, pool: str | None = None, where: WorkspaceFlags = WHERE) -> None:
    """List tasks, and how each stands.

    Args:
        pool: A folder in tasks/. By default all.
    """
    tasks = where.open().tasks
    _print(tasks.all(pool), where)
    if not where.json:
        _print_verdicts(tasks.verdicts(pool))


@app.command
def plan(
    *goal: Words,
    per_round: Count | None = None,
    rounds: Count | None = None,
    where: WorkspaceFlags = WHERE,
    how: RunFlags = HOW,
) -> None:
    """Have a model write the first round of task files.

    Args:
        goal: What you want in the end.
        per_round: The most tasks in a round. By default 10.
        rounds: The most rounds. By default 10.
    """
    workspace = where.open()
    with Display(json=True) as display:
        options = Options(model=how.model, limits=how.limits, on=display)
        cards = wait_for(workspace.tasks.plan(joined(goal), per_round=per_round, rounds=rounds, **options))
    _print(cards, where)
    say(
        f"You may edit {shown(cards[0].pool.place, workspace.folder)}. Then: `remit tasks work{where.flags}`",
        "dim",
        stderr=True,
    )


@app.command
def work(
    pool: str | None = None,
    /,
    *,
    jobs: Jobs = 4,
    where: WorkspaceFlags = WHERE,
    how: RunFlags = HOW,
) -> int:
    """Do the tasks, review the results, and plan the next round. Limits count for each task.

    Args:
        pool: A folder in tasks/. By default all.
        jobs: How many at a time. By default 4.
    """
    workspace = where.open()
    with LiveTree(workspace.get) as tree:
        worked = wait_for(workspace.tasks.work(pool, jobs=jobs, model=how.model, limits=how.limits, on=tree))
    _print(worked.cards, where)
    waiting = {card.run.id for card in worked.cards if card.run and card.state == "waiting"}
    prompts.show_waiting([each for each in workspace.approvals() if each.run in waiting], where.flags)
    for patch in worked.patches:
        say(
            f"Some work recurs, so it proposed a skill: `remit patches show {patch}{where.flags}`",
            "yellow",
            stderr=True,
        )
    status = _verdict(worked)
    say(f"This sitting: {wording.spent(tree.spent)}", "dim", stderr=True)
    return status


def _verdict(worked: Worked) -> int:
    if run := worked.stopped_by:
        say(f"It stopped early. {run.reason} `remit tasks work` goes on from here.", "red", stderr=True)
        return 4 if run.status is Status.HALTED else 1
    for card in (card for card in worked.cards if card.state == "invalid"):
        say(f"{card.note} Its pool is not reviewed until that is mended.", "red", stderr=True)
    _print_verdicts(worked.verdicts)
    met = {verdict.pool.name for verdict in worked.verdicts if verdict.state == "met"}
    if any(card.state == "waiting" for card in worked.cards):
        return 3
    if set(worked.reviews) - met:
        return 4
    # With a goal, the review decides: a later round may have made up for a task that failed.
    return int(
        any(
            card.pool.name not in met and (card.pool.goal or card.state not in ("done", "held"))
            for card in worked.cards
        )
    )


@app.command
def retry(task: str, /, *, where: WorkspaceFlags = WHERE, how: RunFlags = HOW) -> int:
    """Run a task that has ended again, from the start."""
    workspace = where.open()
    with LiveTree(workspace.get) as tree:
        card = wait_for(workspace.tasks.retry(task, model=how.model, limits=how.limits, on=tree))
    _print([card], where)
    return {"done": 0, "waiting": 3}.get(card.state, 1)

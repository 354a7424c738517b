"""`remit tasks` and its subcommands."""

from typing import Any

from cyclopts import App

from remit.api.types import TaskCard, Verdict, WorkReport
from remit.cli import exit_status
from remit.cli.options import NO_FLAGS, NO_RUN_FLAGS, Count, Jobs, RunFlags, Words, WorkspaceFlags, join_words
from remit.cli.ui import prompts
from remit.cli.ui.live import Display
from remit.cli.ui.live_tree import LiveTree
from remit.cli.ui.terminal import print_json, print_table, run_blocking, say
from remit.core.events import Status
from remit.core.formatting import dollars
from remit.present import wording
from remit.present.text import display_path

app = App(name="tasks", help="Plan a goal as task files, and have workers do them.")


def _as_json(card: TaskCard) -> dict[str, Any]:
    task = card.task
    run = card.run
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


def _row(card: TaskCard) -> tuple[str, ...]:
    summary = card.note or card.task.heading.title or card.task.body
    if not card.run:
        return card.name, card.state, "-", "-", summary
    state = "done (unchecked)" if card.state == "done" and not card.run.verified else card.state
    return card.name, state, card.run.id, dollars(card.run.usage.cost_usd), summary


def _print_cards(cards: list[TaskCard], flags: WorkspaceFlags) -> None:
    if flags.json:
        print_json([_as_json(card) for card in cards])
    elif cards:
        print_table(("task", "status", "run", "cost", "about"), map(_row, cards))
    else:
        say('No tasks yet. Try `remit tasks plan "GOAL"`, or write one as a Markdown file in tasks/.', stderr=True)


def _print_verdicts(verdicts: list[Verdict]) -> None:
    for verdict in verdicts:
        say(verdict.text, {"met": "green", "failed": "red", "open": "dim"}.get(verdict.state, "yellow"), stderr=True)


@app.default
@app.command(name="list")
def list_tasks(*, pool: str | None = None, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """List tasks, with the status of each.

    Args:
        pool: A folder in tasks/. Default: all.
    """
    tasks = flags.open().tasks
    _print_cards(tasks.all(pool), flags)
    if not flags.json:
        _print_verdicts(tasks.verdicts(pool))


@app.command
def plan(
    *goal: Words,
    per_round: Count | None = None,
    rounds: Count | None = None,
    flags: WorkspaceFlags = NO_FLAGS,
    run_flags: RunFlags = NO_RUN_FLAGS,
) -> None:
    """Have a model write the first round of task files.

    Args:
        goal: What you want in the end.
        per_round: The most tasks in a round. Default: 10.
        rounds: The most rounds. Default: 10.
    """
    workspace = flags.open()
    with Display(json=True) as display:
        options = run_flags.options(display)
        cards = run_blocking(workspace.tasks.plan(join_words(goal), per_round=per_round, rounds=rounds, **options))
    _print_cards(cards, flags)
    say(
        f"You may edit {display_path(cards[0].pool.place, workspace.folder)}. "
        f"Then: `remit tasks work{flags.workspace_arg}`",
        "dim",
        stderr=True,
    )


@app.command
def work(
    pool: str | None = None,
    /,
    *,
    jobs: Jobs = 4,
    flags: WorkspaceFlags = NO_FLAGS,
    run_flags: RunFlags = NO_RUN_FLAGS,
) -> int:
    """Do the tasks, review the results, and plan the next round. The limits apply to each task.

    Args:
        pool: A folder in tasks/. Default: all.
        jobs: How many tasks to run at a time. Default: 4.
    """
    workspace = flags.open()
    with LiveTree(workspace.get) as tree:
        result = run_blocking(workspace.tasks.work(pool, jobs=jobs, **run_flags.options(tree)))
    _print_cards(result.cards, flags)
    waiting = {card.run.id for card in result.cards if card.run and card.state == "waiting"}
    prompts.show_waiting(
        [approval for approval in workspace.approvals() if approval.run in waiting], flags.workspace_arg
    )
    for patch in result.patches:
        say(
            f"Some work recurs, so it proposed a skill: `remit patches show {patch}{flags.workspace_arg}`",
            "yellow",
            stderr=True,
        )
    status = _report_outcome(result)
    say(f"This sitting: {wording.format_usage(tree.spent)}", "dim", stderr=True)
    return status


def _report_outcome(worked: WorkReport) -> int:
    """Say how the work ended, and return the exit status."""
    stopper = worked.stopped_by
    if stopper:
        say(f"It stopped early. {stopper.reason} `remit tasks work` goes on from here.", "red", stderr=True)
        return exit_status.HALTED if stopper.status is Status.HALTED else exit_status.FAILED
    for card in worked.cards:
        if card.state == "invalid":
            say(f"{card.note} Its pool is not reviewed until that is fixed.", "red", stderr=True)
    _print_verdicts(worked.verdicts)
    met = {verdict.pool.name for verdict in worked.verdicts if verdict.state == "met"}
    if any(card.state == "waiting" for card in worked.cards):
        return exit_status.WAITING
    if set(worked.reviews) - met:
        return exit_status.HALTED
    # With a goal, the review decides: a later round may have made up for a task that failed.
    unmet = [card for card in worked.cards if card.pool.name not in met]
    return exit_status.failed_if(any(card.pool.goal or card.state not in ("done", "held") for card in unmet))


@app.command
def retry(task: str, /, *, flags: WorkspaceFlags = NO_FLAGS, run_flags: RunFlags = NO_RUN_FLAGS) -> int:
    """Run a finished or failed task again, from the start."""
    workspace = flags.open()
    with LiveTree(workspace.get) as tree:
        card = run_blocking(workspace.tasks.retry(task, **run_flags.options(tree)))
    _print_cards([card], flags)
    return {"done": exit_status.OK, "waiting": exit_status.WAITING}.get(card.state, exit_status.FAILED)

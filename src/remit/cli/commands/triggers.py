"""`remit triggers` and its subcommands."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from cyclopts import App, Parameter, validators

from remit.api.triggers import TriggerStatus
from remit.api.workspace import Workspace
from remit.cli import exit_status
from remit.cli.options import NO_FLAGS, NO_RUN_FLAGS, RunFlags, WorkspaceFlags
from remit.cli.ui import prompts
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import print_json, print_table, run_blocking, say
from remit.core.errors import UsageError
from remit.core.formatting import dollars, fully_visible
from remit.present import to_json

app = App(name="triggers", help="List, test and pause triggers: work that starts on a schedule or an event.")
Times = Annotated[int, Parameter(name=("--limit", "-n", "--count"), validator=validators.Number(gt=0, lte=100_000))]
HIDDEN_AFTER = timedelta(days=7)  # a one-off trigger is left out of the table this long after it fired
_EXIT_STATUS = {
    "done": exit_status.OK,
    "declined": exit_status.OK,
    "waiting": exit_status.WAITING,
    "capped": exit_status.HALTED,
}


def _format_time(workspace: Workspace, time: datetime) -> str:
    local = workspace.oversight.local(time)
    return f"{local:%a %d %b %H:%M}" if abs(time - datetime.now(UTC)) < timedelta(300) else f"{local:%Y-%m-%d %H:%M}"


def _warn_if_no_service(workspace: Workspace, flags: WorkspaceFlags) -> None:
    if not workspace.triggers.served:
        start = f"`remit serve{flags.workspace_arg}` or `remit service install{flags.workspace_arg}`"
        say(f"No service is running, so nothing fires. Start one with {start}.", "yellow", stderr=True)


def print_card(workspace: Workspace, patch: str, *, stderr: bool = False) -> bool:
    """Print the card of a patch to a trigger. Return False if the patch has none."""
    card = workspace.triggers.card(patch)
    if card:
        say(f"{card.title} (patch {patch})", "bold", stderr=stderr)
        say(fully_visible(card.text), stderr=stderr)
    return bool(card)


def _row(workspace: Workspace, status: TriggerStatus) -> tuple[object, ...]:
    trigger = status.trigger
    if status.paused:
        upcoming = "off" if trigger.shipped and not status.failures else "paused"
    elif trigger.problem:
        upcoming = "broken"
    else:
        upcoming = _format_time(workspace, status.next) if status.next else "-"
    last = f"{status.last.outcome} {_format_time(workspace, status.last.time)}" if status.last else "-"
    guard_exits = status.counts.get("declined", 0)
    return trigger.name, upcoming, last, status.failures, guard_exits, dollars(status.usd), trigger.when or "-"


def _is_long_past(status: TriggerStatus) -> bool:
    is_one_off = status.trigger.timing and status.trigger.timing.once
    if not is_one_off or status.next or status.failures or status.paused or not status.last:
        return False
    return datetime.now(UTC) - status.last.time > HIDDEN_AFTER


def _print_problems(workspace: Workspace, statuses: list[TriggerStatus]) -> None:
    triggers = [status.trigger for status in statuses]
    for status in statuses:
        if status.error and not (status.trigger.shipped and status.trigger.problem):
            say(status.error if status.trigger.problem else f"{status.trigger.name}: {status.error}", "red")
    for trigger in triggers:
        if trigger.missing_folders:
            say(f"{trigger.name} watches {', '.join(trigger.missing_folders)}, which is not there.", "yellow")
    loaded = {trigger.path for trigger in triggers}
    for path in (workspace.path / "triggers").rglob("[!.]*"):
        if path.name.lower().endswith((".txt", ".md")) and path not in loaded and path.name != "README.md":
            say(f"{path} is not read: a trigger is a .md file directly in triggers/.", "yellow")


@app.default
@app.command(name="list")
def list_triggers(
    *, everything: Annotated[bool, Parameter(name="--all")] = False, flags: WorkspaceFlags = NO_FLAGS
) -> None:
    """List triggers, with their next time, last result, failures in a row, guard exits and cost.

    Args:
        everything: Also list reminders that fired long ago.
    """
    workspace = flags.open()
    statuses = workspace.triggers.all()
    if flags.json:
        print_json(list(map(to_json.trigger, statuses)))
    else:
        header = ("trigger", "next", "last", "failures", "guard exits", "cost", "when")
        print_table(header, (_row(workspace, status) for status in statuses if everything or not _is_long_past(status)))
        _print_problems(workspace, statuses)
    _warn_if_no_service(workspace, flags)


@app.command
def show(name: str, /, *, count: Times = 20, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Show a trigger's latest firings. For a webhook, also show its address and secret.

    Args:
        count: How many firings. Default: 20.
    """
    workspace = flags.open()
    status = workspace.triggers.standing(name)
    firings = workspace.triggers.history(name, count)
    trigger = status.trigger
    hook = {}
    if trigger.heading.webhook:
        hook = {"hook": f"/hooks/{trigger.name}", "secret": workspace.triggers.secret(name)}
    if flags.json:
        print_json(to_json.trigger(status) | hook | {"firings": list(map(to_json.firing, firings))})
        return
    paused = " · paused" if status.paused else ""
    say(f"{trigger.name} · {trigger.when or 'broken'}{paused} · {trigger.path}", "bold")
    if hook:
        say(f"Post to {hook['hook']} on the service (see `remit service`), signed with the secret {hook['secret']}")
    if status.error:
        say(status.error, "red")
    rows = []
    for firing in firings:
        outcome = f"{firing.outcome} x{firing.count}" if firing.count > 1 else firing.outcome
        rows.append((_format_time(workspace, firing.time), outcome, firing.run or "-", firing.detail))
    if rows:
        print_table(("time", "outcome", "run", "detail"), rows)
    else:
        say("It has not fired yet.", "dim")


@app.command(name="next")
def upcoming(
    name: str,
    /,
    *,
    start: Annotated[str | None, Parameter(name="--from")] = None,
    count: Times = 5,
    flags: WorkspaceFlags = NO_FLAGS,
) -> None:
    """Show when a trigger is due.

    Args:
        start: An ISO time to count from. With no offset it is in the trigger's zone. Default: now.
        count: How many times to show. Default: 5.
    """
    try:
        begin = datetime.fromisoformat(start) if start else None
    except ValueError as error:
        raise UsageError(f'"{start}" is not an ISO time, such as 2027-03-27T12:00+01:00.') from error
    triggers = flags.open().triggers
    times = triggers.next(name, begin, count)
    trigger = triggers.get(name)
    if trigger.heading.rrule and not flags.json:
        say(f"{trigger.name}: {trigger.when}", "dim", stderr=True)
    text = "\n".join(f"{time:%a} {time.isoformat(' ', 'seconds')}" for time in times)
    flags.report([time.isoformat() for time in times], text or "It has no more times.")


@app.command
def run(
    name: str, /, *, force: bool = False, flags: WorkspaceFlags = NO_FLAGS, run_flags: RunFlags = NO_RUN_FLAGS
) -> int:
    """Fire a trigger now, even if it is paused.

    Args:
        force: Run even if the trigger's guard says no.
    """
    workspace = flags.open()
    with Display(json=flags.json) as display:
        firing = run_blocking(workspace.triggers.run(name, force=force, **run_flags.options(display)))
    ended = workspace.get(firing.run) if firing.run else None
    if flags.json:
        print_json((to_json.run(ended) if ended else {}) | to_json.firing(firing))
    elif ended:
        prompts.show_waiting(
            [approval for approval in workspace.approvals() if approval.run == ended.id], flags.workspace_arg
        )
        display.finish(ended, None if ended.contract.chore else f"remit resume {ended.id}{flags.workspace_arg}")
    text = firing.detail
    if firing.outcome == "declined":
        text = f"Its guard says no, so nothing ran. --force runs it all the same. {firing.detail}".strip()
    is_already_shown = ended and firing.detail == ended.reason
    if text and not (flags.json or is_already_shown):
        say(text, "red" if firing.outcome == "failed" else "", stderr=True)
    return _EXIT_STATUS.get(firing.outcome, exit_status.FAILED)


def _chosen_names(workspace: Workspace, names: tuple[str, ...], routines: bool) -> list[str]:
    chosen = [workspace.triggers.get(name, usable=False).name for name in names]
    if routines:
        for status in workspace.triggers.all():
            if not status.trigger.problem and status.trigger.heading.routine not in (None, "improve"):
                chosen.append(status.trigger.name)
    if not chosen:
        raise UsageError("Name a trigger, or give --routines.")
    return chosen


def _print_states(workspace: Workspace, names: list[str], flags: WorkspaceFlags) -> None:
    statuses = list(map(workspace.triggers.standing, names))
    if flags.json:
        print_json(list(map(to_json.trigger, statuses)))
        return
    for status in statuses:
        due = f", and is next due {_format_time(workspace, status.next)}" if status.next else ""
        say(f"{status.trigger.name} is {'paused' if status.paused else 'on'}{due}.")


@app.command
def pause(*names: str, routines: bool = False, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Pause triggers. Times that are missed meanwhile are skipped.

    Args:
        routines: Pause the built-in routines that `resume --routines` turns on.
    """
    workspace = flags.open()
    chosen = _chosen_names(workspace, names, routines)
    for name in chosen:
        workspace.triggers.pause(name)
    _print_states(workspace, chosen, flags)


@app.command
def resume(*names: str, routines: bool = False, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Turn triggers on, and reset their failure counts.

    Args:
        routines: Turn on the morning brief, end of day, weekly review, upkeep and, if mail is set up, inbox triage.
    """
    workspace = flags.open()
    chosen = _chosen_names(workspace, names, routines)
    for name in chosen:
        workspace.triggers.resume(name)
    _print_states(workspace, chosen, flags)
    if routines and "inbox-triage" not in chosen:
        say("inbox-triage stays off: it needs a mailbox, which `remit setup mail` connects.", "dim", stderr=True)
    _warn_if_no_service(workspace, flags)

"""`remit triggers` and its subcommands."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from cyclopts import App, Parameter, validators

from remit.api.triggers import TriggerStatus
from remit.api.workspace import Workspace
from remit.cli.options import HOW, WHERE, RunFlags, WorkspaceFlags
from remit.cli.ui import prompts
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import print_json, print_table, say, wait_for
from remit.core.errors import UsageError
from remit.core.formatting import dollars
from remit.present import to_json
from remit.store.journal.firings import Firing

app = App(name="triggers", help="List, try and pause the work that starts by itself.")
Times = Annotated[int, Parameter(name=("--limit", "-n", "--count"), validator=validators.Number(gt=0, lte=100_000))]
OVER = timedelta(days=7)  # after which one moment that has been is left out of the table


def _time(workspace: Workspace, time: datetime) -> str:
    local = workspace.oversight.local(time)
    return f"{local:%a %d %b %H:%M}" if abs(time - datetime.now(UTC)) < timedelta(300) else f"{local:%Y-%m-%d %H:%M}"


def _warn_unserved(workspace: Workspace, where: WorkspaceFlags) -> None:
    if not workspace.triggers.served:
        start = f"`remit serve{where.flags}` or `remit service install{where.flags}`"
        say(f"No service is running, so nothing fires. Start one with {start}.", "yellow", stderr=True)


def _row(workspace: Workspace, each: TriggerStatus) -> tuple[object, ...]:
    trigger, last = each.trigger, each.last
    upcoming = _time(workspace, each.next) if each.next else "-"
    state = (
        ("off" if trigger.shipped and not each.failures else "paused")
        if each.paused
        else "broken"
        if trigger.problem
        else upcoming
    )
    result = f"{last.outcome} {_time(workspace, last.time)}" if last else "-"
    return (
        trigger.name,
        state,
        result,
        each.failures,
        each.counts.get("declined", 0),
        dollars(each.usd),
        trigger.when or "-",
    )


def _is_over(each: TriggerStatus) -> bool:
    once = each.trigger.timing and each.trigger.timing.once and not (each.next or each.failures or each.paused)
    return bool(once and each.last and datetime.now(UTC) - each.last.time > OVER)


@app.default
@app.command(name="list")
def listing(*, everything: Annotated[bool, Parameter(name="--all")] = False, where: WorkspaceFlags = WHERE) -> None:
    """List triggers: next time, last result, failures in a row, guard exits and cost.

    Args:
        everything: Also the reminders that are long past.
    """
    found = (workspace := where.open()).triggers.all()
    if where.json:
        print_json(list(map(to_json.trigger, found)))
    else:
        header = ("trigger", "next", "last", "failures", "guard exits", "cost", "when")
        print_table(header, (_row(workspace, each) for each in found if everything or not _is_over(each)))
        for each in (each for each in found if each.error and not (each.trigger.shipped and each.trigger.problem)):
            say(each.error if each.trigger.problem else f"{each.trigger.name}: {each.error}", "red")
        for blind in (each.trigger for each in found if each.trigger.absent):
            say(f"{blind.name} watches {', '.join(blind.absent)}, which is not there.", "yellow")
        for path in (
            e for e in (workspace.path / "triggers").rglob("[!.]*") if e.name.lower().endswith((".txt", ".md"))
        ):
            if path not in (each.trigger.path for each in found) and path.name != "README.md":
                say(f"{path} is not read: a trigger is a .md file directly in triggers/.", "yellow")
    _warn_unserved(workspace, where)


@app.command
def show(name: str, /, *, count: Times = 20, where: WorkspaceFlags = WHERE) -> None:
    """Show a trigger's latest firings, and for a webhook its address and secret.

    Args:
        count: How many. By default 20.
    """
    triggers = (workspace := where.open()).triggers
    standing, history = triggers.standing(name), triggers.history(name, count)
    trigger, hook = standing.trigger, {}
    if trigger.heading.webhook:
        hook = {"hook": f"/hooks/{trigger.name}", "secret": triggers.secret(name)}
    if where.json:
        return print_json(to_json.trigger(standing) | hook | {"firings": list(map(to_json.firing, history))})
    say(f"{trigger.name} · {trigger.when or 'broken'}{' · paused' * standing.paused} · {trigger.path}", "bold")
    if hook:
        say(f"Post to {hook['hook']} on the service (see `remit service`), signed with the secret {hook['secret']}")
    if standing.error:
        say(standing.error, "red")
    rows = (
        (_time(workspace, e.time), e.outcome + f" x{e.count}" * (e.count > 1), e.run or "-", e.detail) for e in history
    )
    return print_table(("time", "outcome", "run", "detail"), rows) if history else say("It has not fired yet.", "dim")


@app.command(name="next")
def upcoming(
    name: str,
    /,
    *,
    start: Annotated[str | None, Parameter(name="--from")] = None,
    count: Times = 5,
    where: WorkspaceFlags = WHERE,
) -> None:
    """Show when a trigger is due.

    Args:
        start: An ISO time to count from. With no offset it is in the trigger's zone. By default now.
        count: How many. By default 5.
    """
    try:
        begin = datetime.fromisoformat(start) if start else None
    except ValueError as error:
        raise UsageError(f'"{start}" is not an ISO time, such as 2027-03-27T12:00+01:00.') from error
    times = where.open().triggers.next(name, begin, count)
    if where.json:
        return print_json([each.isoformat() for each in times])
    return say("\n".join(f"{each:%a} {each.isoformat(' ', 'seconds')}" for each in times) or "It has no more times.")


@app.command
def run(name: str, /, *, force: bool = False, where: WorkspaceFlags = WHERE, how: RunFlags = HOW) -> int:
    """Fire a trigger now, even if it is paused.

    Args:
        force: Go on even if its guard says no.
    """
    workspace = where.open()
    with Display(json=where.json) as display:
        firing = wait_for(workspace.triggers.run(name, force=force, model=how.model, limits=how.limits, on=display))
    ended = workspace.get(firing.run) if firing.run else None
    if where.json:
        print_json((to_json.run(ended) if ended else {}) | to_json.firing(firing))
    elif ended:
        prompts.show_waiting([each for each in workspace.approvals() if each.run == ended.id], where.flags)
        display.finish(ended, None if ended.contract.chore else f"remit resume {ended.id}{where.flags}")
    if not where.json and (said := _verdict(firing)) and not (ended and firing.detail == ended.reason):
        say(said, "red" if firing.outcome == "failed" else "", stderr=True)
    return {"done": 0, "declined": 0, "waiting": 3, "capped": 4}.get(firing.outcome, 1)


def _verdict(firing: Firing) -> str:
    return (
        f"Its guard says no, so nothing ran. --force runs it all the same. {firing.detail}".strip()
        if firing.outcome == "declined"
        else firing.detail
    )


def _names(workspace: Workspace, names: tuple[str, ...], routines: bool) -> list[str]:
    usable = (each.trigger for each in workspace.triggers.all() if routines and not each.trigger.problem)
    if not (
        found := [
            *(workspace.triggers.get(name, usable=False).name for name in names),
            *(each.name for each in usable if each.heading.routine not in (None, "improve")),
        ]
    ):
        raise UsageError("Name a trigger, or give --routines.")
    return found


def _tell(workspace: Workspace, names: list[str], where: WorkspaceFlags) -> None:
    found = list(map(workspace.triggers.standing, names))
    if where.json:
        print_json(list(map(to_json.trigger, found)))
    for each in () if where.json else found:
        upcoming = f", and is next due {_time(workspace, each.next)}" if each.next else ""
        say(f"{each.trigger.name} is {'paused' if each.paused else 'on'}{upcoming}.")


@app.command
def pause(*names: str, routines: bool = False, where: WorkspaceFlags = WHERE) -> None:
    """Pause triggers. Times that pass meanwhile are not made up for.

    Args:
        routines: Those that `resume --routines` turns on.
    """
    for name in (chosen := _names(workspace := where.open(), names, routines)):
        workspace.triggers.pause(name)
    _tell(workspace, chosen, where)


@app.command
def resume(*names: str, routines: bool = False, where: WorkspaceFlags = WHERE) -> None:
    """Turn triggers on, and forget their failures.

    Args:
        routines: The morning brief, end of day, weekly review, both upkeeps and, with mail set up, inbox triage.
    """
    for name in (chosen := _names(workspace := where.open(), names, routines)):
        workspace.triggers.resume(name)
    _tell(workspace, chosen, where)
    if routines and "inbox-triage" not in chosen:
        say("inbox-triage stays off: it needs [mail] in remit.toml.", "dim", stderr=True)
    _warn_unserved(workspace, where)

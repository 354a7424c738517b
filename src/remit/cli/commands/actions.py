"""`remit actions` and `remit notices`: what was left for the owner while they were away."""

from cyclopts import App

from remit.api.workspace import Workspace
from remit.cli.options import HOW, WHERE, RunFlags, WorkspaceFlags
from remit.cli.ui import prompts
from remit.cli.ui.live import Display, print_answer
from remit.cli.ui.terminal import print_json, print_table, say, wait_for
from remit.core.events import Status
from remit.present import to_json

app = App(name="actions", help="List the action sheet, and do what you have ticked.")


@app.default
@app.command(name="list")
def listing(*, where: WorkspaceFlags = WHERE) -> None:
    """List the open actions and the last week's, and bring actions.md up to date."""
    (actions := where.open().actions).write()
    found = actions.all()
    if where.json:
        print_json(list(map(to_json.action, found)))
    elif found:
        rows = (
            (each.asked.id if each.asked and each.state == "open" else "-", each.state, each.title) for each in found
        )
        print_table(("approval", "state", "action"), rows)
        if any(each.state == "open" for each in found):
            say(f"Tick them in {actions.path}, or see `remit approvals{where.flags}`.", "dim", stderr=True)
    else:
        say("Nothing has been proposed.", stderr=True)


@app.command
def run(*, where: WorkspaceFlags = WHERE, how: RunFlags = HOW) -> int:
    """Do the ticked actions, and skip the dashed ones. A running service does this by itself."""
    workspace = where.open()
    questions = {each.run: each.asked.id for each in workspace.actions.all() if each.asked}
    with Display(json=True) as display:
        runs = wait_for(workspace.actions.run(model=how.model, limits=how.limits, on=display))
    handled = [each for each in workspace.actions.all() if each.run in {run.id for run in runs}]
    if where.json:
        print_json(list(map(to_json.action, handled)))
    else:
        lines = []
        for action in handled:
            if action.state == "open" and action.run in questions:
                lines.append(workspace.oversight.outcome(questions[action.run]).text)
            else:
                result = f" ({action.result})" if action.result else ""
                lines.append(f"{action.state.capitalize()}: {action.title}{result}")
        say("\n".join(lines) or "Nothing is marked.")
        prompts.show_waiting(
            [each for each in workspace.approvals() if each.run in {run.id for run in runs}], where.flags
        )
        print_notices(workspace, about=workspace.actions.path.name)
    return (
        1
        if any(each.state == "failed" for each in handled)
        else 3 * any(each.status is Status.WAITING for each in runs)
    )


def print_notices(workspace: Workspace, about: str | None = None) -> int:
    for each in (found := workspace.oversight.notices(seen=True, about=about)):
        say(f"── {each.message.about} · {workspace.oversight.local(each.time):%a %d %b %H:%M}", "dim")
        (say if each.message.verbatim else print_answer)(each.message.text)
    return len(found)


def notices(*, where: WorkspaceFlags = WHERE) -> None:
    """Show the results, reminders and warnings that had no chat to go to. Each is shown once."""
    if where.json:
        print_json(list(map(to_json.notice, where.open().oversight.notices(seen=True))))
    elif not print_notices(where.open()):
        say("There is nothing new.", stderr=True)

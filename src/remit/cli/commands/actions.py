"""`remit actions` and `remit notices`: what was left for the owner while they were away."""

from cyclopts import App

from remit.api.workspace import Workspace
from remit.cli import exit_status
from remit.cli.options import NO_FLAGS, NO_RUN_FLAGS, RunFlags, WorkspaceFlags
from remit.cli.ui import prompts
from remit.cli.ui.live import Display, print_answer
from remit.cli.ui.terminal import print_json, print_table, run_blocking, say
from remit.core.events import Status
from remit.present import to_json

app = App(name="actions", help="List the actions that the agent proposes, and run those that you ticked.")


@app.default
@app.command(name="list")
def list_actions(*, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """List the open actions and those of the last week, and update actions.md."""
    sheet = flags.open().actions
    sheet.write()
    actions = sheet.all()
    if flags.json:
        print_json(list(map(to_json.action, actions)))
    elif actions:
        rows = [
            (action.asked.id if action.asked and action.state == "open" else "-", action.state, action.title)
            for action in actions
        ]
        print_table(("approval", "state", "action"), rows)
        if any(action.state == "open" for action in actions):
            say(f"Tick them in {sheet.path}, or see `remit approvals{flags.workspace_arg}`.", "dim", stderr=True)
    else:
        say("Nothing has been proposed.", stderr=True)


@app.command
def run(*, flags: WorkspaceFlags = NO_FLAGS, run_flags: RunFlags = NO_RUN_FLAGS) -> int:
    """Run the actions that you ticked in actions.md, and skip those with a dash. The service does this by itself."""
    workspace = flags.open()
    approval_ids = {action.run: action.asked.id for action in workspace.actions.all() if action.asked}
    with Display(json=True) as display:
        runs = run_blocking(workspace.actions.run(**run_flags.options(display)))
    run_ids = {run.id for run in runs}
    handled = [action for action in workspace.actions.all() if action.run in run_ids]
    if flags.json:
        print_json(list(map(to_json.action, handled)))
    else:
        lines = []
        for action in handled:
            if action.state == "open" and action.run in approval_ids:
                lines.append(workspace.oversight.outcome(approval_ids[action.run]).text)
            else:
                result = f" ({action.result})" if action.result else ""
                lines.append(f"{action.state.capitalize()}: {action.title}{result}")
        say("\n".join(lines) or "Nothing is marked.")
        waiting = [approval for approval in workspace.approvals() if approval.run in run_ids]
        prompts.show_waiting(waiting, flags.workspace_arg)
        print_notices(workspace, about=workspace.actions.path.name)
    if any(action.state == "failed" for action in handled):
        return exit_status.FAILED
    return exit_status.WAITING if any(run.status is Status.WAITING for run in runs) else exit_status.OK


def print_notices(workspace: Workspace, about: str | None = None) -> int:
    """Print the unread notices, mark them as read, and return how many there were."""
    unread = workspace.oversight.notices(seen=True, about=about)
    for notice in unread:
        say(f"── {notice.message.about} · {workspace.oversight.local(notice.time):%a %d %b %H:%M}", "dim")
        if notice.message.verbatim:
            say(notice.message.text)
        else:
            print_answer(notice.message.text)
    return len(unread)


def notices(*, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Show the results, reminders and warnings that were not sent to a chat. Each is shown once."""
    if flags.json:
        print_json(list(map(to_json.notice, flags.open().oversight.notices(seen=True))))
    elif not print_notices(flags.open()):
        say("There is nothing new.", stderr=True)

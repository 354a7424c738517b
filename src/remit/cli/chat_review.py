"""The chat's commands for reviewing work: /diff, /trust, and the picker of /resume."""

from contextlib import suppress

from remit.api import owner_named_files
from remit.api.workspace import Workspace
from remit.cli.ui import prompts
from remit.cli.ui.terminal import print_table, say
from remit.core.errors import UsageError
from remit.core.events import Status
from remit.core.formatting import counted, one_line
from remit.core.run import Run
from remit.core.trust import Trust
from remit.present.text import display_path


def show_diff(workspace: Workspace, last: Run | None) -> None:
    text = workspace.conversations.diff(last) if last else ""
    if text:
        prompts.print_diff(text)
    else:
        say("This conversation has changed no file.", "dim")


async def review_trust(workspace: Workspace, last: Run | None, path: str) -> None:
    """Show what is tainted, and offer to confirm it. With a path, show only the files there."""
    trust, source = workspace.conversations.taint(last) if last else (Trust.MEDIUM, None)
    if trust < Trust.MEDIUM:
        say(f"This conversation is {trust.name}, since it read {source}. /clean goes on without that.", "yellow")
    else:
        say("This conversation is not tainted.", "dim")
    tainted = workspace.oversight.unconfirmed()
    if path:
        target = (workspace.folder / path).resolve()
        if not target.exists():
            raise UsageError(f"There is no file or folder {path}.")
        tainted = {file: label for file, label in tainted.items() if file.is_relative_to(target)}
    if not tainted:
        say("No file here is tainted.", "dim")
        return
    versions = {file: owner_named_files.content_hash(file) for file in tainted}
    rows = [(display_path(file, workspace.folder), label.trust.name, label.why) for file, label in tainted.items()]
    print_table(("tainted", "trust", "why"), rows, wrap=True)
    say("Commands can use these, and a run that reads one is tainted. /diff and `git diff` show what changed.", "dim")
    if await prompts.confirm(f"Confirm {counted(len(tainted), 'path')} as your own? [y]es or [n]o: "):
        for file, content_hash in versions.items():
            workspace.oversight.confirm(file, content_hash)
        say("Confirmed.", "dim")


async def pick_conversation(workspace: Workspace, current: Run | None) -> Run | None:
    """Let the owner choose among this project's conversations. Returns the chosen one's last turn."""
    from prompt_toolkit.key_binding import KeyBindings
    from prompt_toolkit.shortcuts.choice_input import ChoiceInput

    others = [run for run in workspace.conversations.recent(10) if not current or run.id != current.id][:9]
    if not others:
        say("There is nothing to resume: this project has no other conversation.", "dim")
        return None
    keys = KeyBindings()
    keys.add("escape", eager=True)(lambda event: event.app.exit(exception=KeyboardInterrupt))
    options = [(run.id, _describe_conversation(workspace, run)) for run in others]
    with suppress(KeyboardInterrupt):
        picker = ChoiceInput(message="Go on with (Enter chooses, Esc leaves):", options=options, key_bindings=keys)
        return workspace.get(await picker.prompt_async())
    return None


def _describe_conversation(workspace: Workspace, last: Run) -> str:
    turns = workspace.conversations.turns(last)
    when = f"{workspace.oversight.local(last.updated):%a %d %b %H:%M}"
    state = "" if last.status is Status.DONE else f", {last.status}"
    return f"{when}  {one_line(turns[0].contract.intent, 45)} ({counted(len(turns), 'turn')}{state})"

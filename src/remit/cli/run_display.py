"""Run work in a terminal: draw it, ask for approvals, and handle Ctrl-C."""

from collections.abc import Awaitable, Callable

from remit.api.run_options import Options
from remit.api.workspace import Workspace
from remit.cli.options import (
    Automation,
    RunFlags,
)
from remit.cli.ui import json_lines, prompts
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import Interrupted, is_attended, remote, run_interruptibly
from remit.core.events import Event, RunConfigured
from remit.core.run import Run
from remit.core.updates import Update

Work = Callable[[Options], Awaitable[Run]]


async def run_with_display(
    workspace: Workspace, work: Work, run_flags: RunFlags, display: Display, automation: Automation, *, keep_jobs: bool
) -> Run:
    """Draw the work, ask for approvals if somebody is there, and let Ctrl-C stop it."""

    def listener(update: Update) -> None:
        if isinstance(update, Event) and update.sequence and isinstance(update.payload, RunConfigured):
            display.add_resumed(workspace.get(update.run))
        display(update)
        if automation.jsonl:
            json_lines.print_update(update)
        if terminal:
            terminal.on(update)

    terminal = remote.get()
    options = run_flags.options(listener)
    if terminal:
        options["approver"] = terminal.approver
    elif is_attended():
        options["approver"] = prompts.approver
    options |= {"container": automation.container, "keep_jobs": keep_jobs}
    try:
        with display:
            return await run_interruptibly(work(options))
    except Interrupted as interruption:
        if interruption.fatal or not display.run:
            raise
        return workspace.get(display.run)

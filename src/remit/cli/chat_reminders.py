"""Show each reminder in the terminal chat as it fires, and fire them while no service is running."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from prompt_toolkit.application import run_in_terminal

from remit.api.reminders import RingingReminder
from remit.api.workspace import Workspace
from remit.cli.ui.terminal import print_error, say
from remit.core.errors import RemitError
from remit.present.text import describe_error

POLL_SECONDS = 1.0


@asynccontextmanager
async def showing_reminders(workspace: Workspace) -> AsyncIterator[None]:
    """Watch for reminders for the length of the block. Those that fired before it are among the notices."""
    shown = {reminder.run for reminder in workspace.reminders.ringing()}
    async with workspace.reminders.standing_in():
        task = asyncio.create_task(_watch(workspace, shown))
        try:
            yield
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task


async def _watch(workspace: Workspace, shown: set[str]) -> None:
    last_problem = ""
    while True:
        await asyncio.sleep(POLL_SECONDS)
        try:
            await workspace.reminders.fire_due()
            for reminder in workspace.reminders.ringing():
                if reminder.run not in shown:
                    await run_in_terminal(partial(_print_reminder, workspace, reminder))
                    shown.add(reminder.run)
                    workspace.reminders.mark_seen(reminder.run)
            last_problem = ""
        except (RemitError, OSError) as error:  # such as settings that are being edited
            problem = f"No reminder fires until this is mended. {describe_error(error)}"
            if problem != last_problem:
                await run_in_terminal(partial(print_error, problem))
            last_problem = problem


def _print_reminder(workspace: Workspace, reminder: RingingReminder) -> None:
    say(f"{workspace.oversight.local(reminder.time):%H:%M} {reminder.text}", "bold yellow")

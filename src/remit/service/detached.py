"""The service as a background process of its own, where the system does not keep it running."""

from remit.api.setup.background import BackgroundCommand
from remit.api.workspace import Workspace


def command_for(workspace: Workspace) -> BackgroundCommand:
    return BackgroundCommand(workspace._runtime.layout, ("serve", "--quiet", "--wait"))


def restart_if_ended(workspace: Workspace) -> None:
    """Start it again if the owner chose it and it has ended, as it does when the machine restarts."""
    command = command_for(workspace)
    if command.was_started:
        workspace._runtime.owner_only()
        command.start()

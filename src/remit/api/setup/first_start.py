"""Decide whether a start leads through the set-up. Every chat asks this, so it imports no step."""

from pathlib import Path

from remit.api.workspace import Workspace
from remit.models.endpoints import EMBEDDED
from remit.models.registry import model_names_for
from remit.store.config import scaffold
from remit.store.config.environment import environ
from remit.store.fs.files import write_atomically


def is_new(workspace: Workspace) -> bool:
    """Whether the workspace has no settings, and nothing has run in it."""
    return not workspace._runtime.layout.settings.exists() and not workspace._runtime.journal.last()[0]


def needs_setup(workspace: Workspace) -> bool:
    """Whether the workspace is new, and the environment names no model either."""
    if not is_new(workspace) or environ().get("REMIT_MODEL"):
        return False
    return model_names_for(None, workspace._runtime.settings) == (EMBEDDED,)


def mark_as_set_up(workspace: Workspace) -> None:
    """Write the starting files, so that an owner who skipped every step is not asked again."""
    scaffold.initialise(workspace._runtime.layout, None, None, None)
    _progress_file(workspace).unlink(missing_ok=True)


def _progress_file(workspace: Workspace) -> Path:
    return workspace._runtime.layout.state / "setup-step"


def save_progress(workspace: Workspace, step: str) -> None:
    """Note the step that the set-up has reached, so that it can go on there."""
    write_atomically(_progress_file(workspace), step.encode())


def find_unfinished_step(workspace: Workspace) -> str:
    """Return the name of the step at which the set-up was stopped, or "" if it was not."""
    try:
        return _progress_file(workspace).read_text("utf-8")
    except FileNotFoundError:
        return ""

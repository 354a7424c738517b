"""Carry the shell's current folder and variables from one command to the next."""

import sys
from pathlib import Path

from remit.core.policy import Action
from remit.engine.shell import sandbox_home
from remit.engine.shell.command_io_files import is_carried
from remit.engine.shell.running_command import Job
from remit.engine.shell.session import Shell
from remit.store.fs.layout import real


def starting_place(shell: Shell, action: Action) -> str | None:
    """Return the folder that the last command ended in, or None if this one starts in the working folder."""
    place = Path(shell.state.place)
    if not shell.state.place or place == shell.context.folder:
        return None
    return str(place) if _can_start_in(shell, place, action) else None


def _can_start_in(shell: Shell, place: Path, action: Action) -> bool:
    project = shell.watcher.project
    layout = shell.context.layout
    if not action.sandboxed or project.holds(place) or place.is_relative_to(layout.root):
        staged = shell.context.stage.exists(place) and bool(shell.mirror)
        return staged or (place.is_dir() and real(place) == place)
    if action.reach == "unconfined":
        return False
    if place.is_relative_to(sandbox_home.home_of(layout, project)):
        return place.is_dir()
    in_tmp = shell.scratch.outside_path(place) if sys.platform == "linux" else None
    is_mount_point = project.root.is_relative_to(place) and place != Path("/tmp")
    return bool(in_tmp and in_tmp.is_dir() and real(in_tmp) == in_tmp and not is_mount_point)


def carry_over(shell: Shell, job: Job, *, variables: bool) -> None:
    """Keep the folder that the command ended in and, if asked, what it exported. The model is told of a new folder."""
    reported = job.launch.files.reported_state()
    if not reported:
        return
    place, exported = reported
    folder = shell.context.folder
    state = shell.state
    started_in = Path(job.action.place or folder)
    if place != started_in:
        if _can_start_in(shell, place, job.action) or (shell.mirror and shell.watcher.project.holds(place)):
            state.place = str(place)
            reminder = "" if place == folder else f" Paths for read, write and edit still start at {folder}."
            job.notes.append(f"The shell is now in {place}.{reminder}")
        else:
            job.notes.append(f"The next command starts in {started_in} again.")
    if variables:
        initial = {name: value for name, value in job.launch.environment.items() if is_carried(name)}
        state.variables = dict.fromkeys(initial.keys() - exported.keys())
        state.variables |= {name: value for name, value in exported.items() if initial.get(name) != value}
        for marker in ("REMIT_PROCESS", "REMIT_INSIDE"):
            state.variables.pop(marker, None)
    shell.scratch.save(state)

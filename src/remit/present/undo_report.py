"""Describe what an undo did, for the terminal and the console."""

from dataclasses import dataclass
from pathlib import Path

from remit.core.formatting import counted, one_line
from remit.engine.changes.undo import UndoReport
from remit.store.fs.files import display_path

MOST_LISTED = 10


@dataclass(frozen=True)
class Line:
    text: str
    is_exception: bool = False  # something that undo could not do


def describe_undo(report: UndoReport, folder: Path) -> list[Line]:
    """Return a line for each thing that was restored, removed or left. Paths are relative to `folder`."""
    moves = {path: origin for path, origin in report.moved_back.items() if path in report.restored}
    vacated = set(moves.values())
    restored = [path for path in report.restored if path not in moves]
    removed = [path for path in report.removed if path not in vacated]
    reminders = report.reminders
    lines = [
        *(Line(f"Restored the reminder {reminders[path]}.") for path in restored if path in reminders),
        *(Line(f"Cancelled the reminder {reminders[path]}.") for path in removed if path in reminders),
        *_list_moves(moves, folder),
        *_list_files("Restored", [path for path in restored if path not in reminders], folder),
        *_list_files("Removed", [path for path in removed if path not in reminders], folder),
        *(Line(text) for text in report.refs),
        *(Line(f"Left {display_path(path, folder)} as it is: {why}.", True) for path, why in report.kept.items()),
    ]
    if not (lines or report.restored or report.removed):
        lines.append(Line("It has no changes to undo."))
    elif not lines:
        lines.append(Line("Restored git's own files."))
    if report.others:
        names = ", ".join(display_path(path, folder) for path in report.others[:MOST_LISTED])
        if len(report.others) > MOST_LISTED:
            names += f" and {len(report.others) - MOST_LISTED:,} more"
        lines.append(Line(f"Left alone what you or another program changed meanwhile: {names}."))
    for command in report.stopped_jobs:
        lines.append(Line(f"Stopped the job `{one_line(command, 60)}`, because it used a secret file of this run."))
    if report.uncovered:
        commands = counted(report.uncovered, "command")
        text = f"It ran {commands} outside the sandbox, online, or where undo had no room for copies."
        lines.append(Line(f"{text} Not all of that is undone.", True))
    if report.copies:
        lines.append(Line(f"The versions that undo took away are in {report.copies}."))
    return lines


def _list_moves(moves: dict[Path, Path], folder: Path) -> list[Line]:
    listed = [(path, origin) for path, origin in moves.items() if ".git" not in path.parts]
    lines = [
        Line(f"Moved {display_path(origin, folder)} back to {display_path(path, folder)}")
        for path, origin in listed[:MOST_LISTED]
    ]
    if len(listed) > MOST_LISTED:
        lines.append(Line(f"Moved {counted(len(listed) - MOST_LISTED, 'more file')} back"))
    return lines


def _list_files(verb: str, paths: list[Path], folder: Path) -> list[Line]:
    listed = [path for path in paths if ".git" not in path.parts]
    lines = [Line(f"{verb} {display_path(path, folder)}") for path in listed[:MOST_LISTED]]
    if len(listed) > MOST_LISTED:
        lines.append(Line(f"{verb} {counted(len(listed) - MOST_LISTED, 'more file')}"))
    return lines

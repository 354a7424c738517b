"""The marker file that says that a journal is damaged. While it exists, no process uses the journal."""

import shlex
from contextlib import suppress
from pathlib import Path

from remit.core.errors import StorageError

NOTE = "journal-damaged"


class DamagedError(StorageError):
    """Labels and spending cannot be trusted, so nothing may run until the journal is repaired."""

    def __init__(self, state: Path, problem: str) -> None:
        command = f"remit verify --reseal -w {shlex.quote(str(state.parent))}"
        super().__init__(
            f"The journal is damaged: {problem}. Nothing runs until it is repaired; your files are untouched. "
            f"`{command}` repairs it, and keeps all that can be read. Or use `remit restore` with a backup."
        )
        self.problem = problem


def note(state: Path, problem: str) -> None:
    """Write the marker, for damage that the quick check at start-up would not find again."""
    with suppress(OSError):
        (state / NOTE).write_text(problem, "utf-8")


def clear(state: Path) -> None:
    """Remove the marker."""
    (state / NOTE).unlink(missing_ok=True)


def refuse_if_noted(state: Path) -> None:
    """Raise DamagedError if the marker exists."""
    try:
        problem = (state / NOTE).read_text("utf-8", "replace")
    except FileNotFoundError:
        return
    raise DamagedError(state, problem or "an earlier check found a fault in it")

"""What a conversation's shell keeps from one command to the next, also across restarts of Remit."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from remit.core.trust import Trust
from remit.store.fs.files import write_atomically
from remit.store.fs.layout import Layout


class ShellState(BaseModel):
    place: str = ""  # the current folder, as commands see it
    variables: dict[str, str | None] = Field(default_factory=dict)  # that commands set, or unset
    trust: Trust = Trust.MEDIUM  # of what may be in its /tmp, its variables and its jobs
    source: str = ""  # what tainted it
    jobs_started: int = 0


class Scratch:
    """The shell's folders under `.remit/scratch`."""

    def __init__(self, layout: Layout, name: str) -> None:
        self.tmp = layout.state / "scratch" / name
        self._state_file = self.tmp.with_name(f"{name}.json")
        self._saved = ShellState()

    def load(self) -> ShellState:
        with suppress(OSError, ValidationError):
            self._saved = ShellState.model_validate_json(self._state_file.read_bytes())
        return self._saved.model_copy(deep=True)

    def save(self, state: ShellState) -> None:
        if state != self._saved:
            with suppress(ValueError):  # a name or value that is not text is not carried past this process
                write_atomically(self._state_file, state.model_dump_json().encode(), mode=0o600, durable=False)
            self._saved = state.model_copy(deep=True)

    def use(self) -> None:
        """Make the folder, and mark it as in use. One that is left alone for a week is removed."""
        self.tmp.mkdir(parents=True, exist_ok=True)
        for path in (self.tmp, self._state_file):
            with suppress(FileNotFoundError):
                os.utime(path)

    def outside_path(self, inside: Path) -> Path | None:
        """Return where a path below the sandbox's /tmp really is."""
        return self.tmp / inside.relative_to("/tmp") if inside.is_relative_to("/tmp") else None

    def remove(self) -> None:
        for folder in (self.tmp, self.tmp.with_name(f"{self.tmp.name}-hidden")):
            shutil.rmtree(folder, ignore_errors=True)
        self._state_file.unlink(missing_ok=True)
        self._saved = ShellState()

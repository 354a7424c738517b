"""Remit's end of `file_guard.py`: give it its orders, and answer its questions."""

import asyncio
import marshal
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from remit.core.errors import RemitError

# Takes a file, and whether a copy is wanted in any case. Returns the name of the copy, if any, and the file's stamp.
Judge = Callable[[Path, bool], tuple[str, str]]


class GuardChannel:
    """Two named pipes in a command's folder, out of the command's reach."""

    def __init__(self, folder: Path, orders: dict[str, object], judge: Judge) -> None:
        assert sys.platform != "win32"
        self._judge = judge
        self.on_mount_change: Callable[[], None] = lambda: None  # the command is held until this returns
        self._has_started = False
        self._has_missed_a_call = False
        (folder / "guard").write_bytes(marshal.dumps(orders))
        os.mkfifo(folder / "questions", 0o600)
        os.mkfifo(folder / "answers", 0o600)
        self._questions = os.open(folder / "questions", os.O_RDWR | os.O_NONBLOCK)
        self._answers = os.open(folder / "answers", os.O_RDWR | os.O_NONBLOCK)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._questions, self._answer_questions)

    @property
    def sees_every_call(self) -> bool:
        return self._has_started and not self._has_missed_a_call

    def _answer_questions(self) -> None:
        for message in os.read(self._questions, 65_536).split(b"\0")[:-1]:
            kind, _, path = os.fsdecode(message).partition(" ")
            if kind == "started":
                self._has_started = True
            elif kind == "unseen":
                self._has_missed_a_call = True
            else:
                self._answer(kind, Path(path))

    def _answer(self, kind: str, path: Path) -> None:
        answer = "refused"
        try:
            if kind == "mounts":
                self.on_mount_change()
                answer = ":"
            else:
                with suppress(OSError, RemitError):
                    answer = ":".join(self._judge(path, kind == "copy"))
        finally:
            os.write(self._answers, answer.encode())

    def close(self) -> None:
        """Stop answering. This may be called from any thread."""
        try:
            self._loop.call_soon_threadsafe(self._close)
        except RuntimeError:  # the loop has closed
            self._close()

    def _close(self) -> None:
        self._loop.remove_reader(self._questions)
        os.close(self._questions)
        os.close(self._answers)

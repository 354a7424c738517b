"""Run a command of Remit's as a process that outlives the terminal."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from remit.core.errors import RemitError
from remit.store.fs.files import write_atomically
from remit.store.fs.layout import Layout

STOP_SECONDS = 30.0
KILL_SECONDS = 10.0


@dataclass(frozen=True)
class BackgroundCommand:
    """One command of a workspace. At most one process runs it."""

    layout: Layout
    words: tuple[str, ...]

    @property
    def log(self) -> Path:
        return self.layout.state / f"background-{self.words[0]}.log"

    @property
    def _record(self) -> Path:
        return self.log.with_suffix(".json")

    @property
    def _arguments(self) -> list[str]:
        # -P keeps Python from importing modules of the current folder.
        return ["-P", "-m", "remit", *self.words, "--workspace", str(self.layout.root)]

    def _read_record(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, TypeError):
            record = dict(json.loads(self._record.read_bytes()))
            if record.get("workspace") == str(self.layout.root):  # else it came with a copy of the workspace
                return record
        return {}

    @property
    def was_started(self) -> bool:
        """Whether it was started and never stopped. It may have ended all the same, as when the machine restarts."""
        return bool(self._read_record())

    def find_process(self) -> psutil.Process | None:
        with suppress(psutil.Error, KeyError):
            process = psutil.Process(self._read_record()["pid"])
            if process.cmdline()[-len(self._arguments) :] == self._arguments:  # else the number has been reused
                return process
        return None

    def start(self) -> None:
        if self.find_process():
            return
        detached: dict[str, Any] = {"start_new_session": True}
        if sys.platform == "win32":
            detached = {"creationflags": subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP}
        with self.log.open("wb") as log:
            process = psutil.Popen(
                [sys.executable, *self._arguments],
                cwd=self.layout.root,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **detached,
            )
        write_atomically(self._record, json.dumps({"pid": process.pid, "workspace": str(self.layout.root)}).encode())

    def stop(self) -> None:
        """End the process, by force if it does not end when asked. Raises RemitError if it still runs."""
        process = self.find_process()
        if process == psutil.Process():  # as from the Settings page; it cannot wait for its own end
            self._record.unlink(missing_ok=True)
            psutil.Process().terminate()
            return
        if process:
            with suppress(psutil.Error):
                process.terminate()
            if not _wait_for_end(process, STOP_SECONDS):
                with suppress(psutil.Error):
                    process.kill()
                if not _wait_for_end(process, KILL_SECONDS):
                    raise RemitError(f"Process {process.pid} could not be stopped, and still runs. See {self.log}.")
        self._record.unlink(missing_ok=True)  # only now, so that a process that lives on can be found again

    def read_last_line(self) -> str:
        """Return the last line of its log, which says why it ended."""
        with suppress(OSError, IndexError):
            return self.log.read_text("utf-8", errors="replace").strip().splitlines()[-1].removeprefix("remit: ")
        return ""


def _wait_for_end(process: psutil.Process, seconds: float) -> bool:
    """Return whether the process ends in time. A zombie has ended, though its parent has not yet noticed."""
    deadline = time.monotonic() + seconds
    with suppress(psutil.NoSuchProcess):
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
    return True

"""Run a program so that nothing it starts outlives it, or us."""

import asyncio
import os
import secrets
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from remit.core import threads

KEPT_BYTES = 1_000_000  # of the start of the output, and of its end
INSIDE = "REMIT_INSIDE"  # names the workspace whose run a process belongs to
_MARKER = "REMIT_PROCESS"
# Standard input is a pipe that we never write to. When it closes we are dead, and a watcher ends the group and,
# where there is a /proc, whatever left it.
_WATCHED = """exec 3<&0 </dev/null
( (PATH=/usr/bin:/bin; read _ <&3; kill -KILL $(grep -lF "$0" /proc/[0-9]*/environ | cut -d/ -f3) 0) >/dev/null 2>&1 & )
export "$0"; exec "$@" 3<&-"""


def shell_program() -> str | None:
    """Always a POSIX shell, because the gate reads commands as one would."""
    if sys.platform == "win32":  # the `bash` on the path there may be another machine's (WSL)
        places = [folder / "bin" / "bash.exe" for folder in Path(shutil.which("git") or ".").parents]
        return next((str(place) for place in places if place.is_file()), None)
    # The system's own first: the sandbox may not see a folder on the PATH, and a command may be able to write to it.
    return shutil.which("bash", path="/usr/bin:/bin:/usr/local/bin") or shutil.which("bash") or shutil.which("sh")


def inside_a_run(workspace: Path, pid: int | None = None) -> bool:
    """Whether a command or server of that workspace started this process, however it has dressed up since."""
    for process in (own := psutil.Process(pid), *own.parents()):
        with suppress(psutil.Error, OSError):
            if process.environ().get(INSIDE) == str(workspace):
                return True
    return False


class Family:
    """Every process that is started from now on with `environment`, however far it strays: each inherits a marker."""

    def __init__(self) -> None:
        self.environment = {_MARKER: secrets.token_hex(8)}
        self._earlier = set(psutil.pids())

    def members(self) -> Iterator[psutil.Process]:
        for pid in set(psutil.pids()) - self._earlier:
            with suppress(psutil.Error, OSError):
                if (process := psutil.Process(pid)).environ().get(_MARKER) == self.environment[_MARKER]:
                    yield process

    def alive(self) -> bool:
        return any(self.members())

    def end(self, *others: psutil.Process) -> None:
        for process in (*others, *self.members()):
            with suppress(psutil.Error):
                process.kill()


class Process:
    def __init__(self, command: Sequence[str], folder: Path, environment: Mapping[str, str]) -> None:
        self._family = Family()
        marker = self._family.environment[_MARKER]
        self._start, self._end, self._dropped = bytearray(), bytearray(), 0
        self._ended = False
        posix = sys.platform != "win32"
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHED, f"{_MARKER}={marker}", *command] if posix else command,
            cwd=folder,
            env={**environment, _MARKER: "" if posix else marker},
            stdin=subprocess.PIPE if posix else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=posix,
            bufsize=0,
        )
        self._drained = threads.start(self._drain)
        self._exited = threads.start(self._process.wait)

    def _drain(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            while chunk := pipe.read(65_536):
                (self._start if len(self._start) < KEPT_BYTES else self._end).extend(chunk)
                if (excess := len(self._end) - KEPT_BYTES) > 0:
                    self._dropped += excess
                    del self._end[:excess]

    @property
    def output(self) -> bytes:
        gap = f"\n[{self._dropped:,} bytes were not kept]\n".encode() if self._dropped else b""
        return bytes(self._start + gap + self._end)

    async def wait(self, seconds: float) -> int | None:
        """The exit status, or None if it is still running."""
        with suppress(TimeoutError):
            return await asyncio.wait_for(asyncio.wrap_future(self._exited), seconds)
        return None

    @property
    def written(self) -> int:
        return len(self._start) + len(self._end) + self._dropped

    @property
    def running(self) -> bool:
        return not self._exited.done()

    def load(self) -> tuple[int, int]:
        """How many processes it has, and the bytes of memory that they hold."""
        count = memory = 0
        with suppress(psutil.Error):
            for process in (leader := psutil.Process(self._process.pid), *leader.children(recursive=True)):
                with suppress(psutil.Error):
                    held = process.memory_info()
                    count, memory = count + 1, memory + held.rss - getattr(held, "shared", 0)
        return count, memory

    def end(self) -> None:
        """Kill the group, and also what left it: those are known by their parents or by the marker they inherit."""
        if self._ended:  # its id may be another process's by now
            return
        self._ended, strays = True, []
        if not self._exited.done():
            with suppress(psutil.Error):
                leader = psutil.Process(self._process.pid)
                strays = [leader, *leader.children(recursive=True)]
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._family.end(*strays)
        if self._process.stdin:
            self._process.stdin.close()
        with suppress(TimeoutError):
            self._drained.result(1)

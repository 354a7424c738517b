"""Run a program so that nothing it starts outlives it, or us."""

import asyncio
import os
import secrets
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from remit.core import threads

KEPT_BYTES = 1_000_000  # of the start of the output, and of its end
INSIDE = "REMIT_INSIDE"  # names the workspace whose run a process belongs to
_MARKER = "REMIT_PROCESS"
_LISTENING = "0A"  # a socket's state in /proc/net/tcp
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


def _linux_listening_ports(pids: list[int]) -> set[int]:
    """psutil looks only at this process's own network."""
    sockets = set()
    for pid in pids:
        with suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    sockets.add(str(descriptor.readlink()))
    ports = set()
    for table in ("tcp", "tcp6") if pids else ():
        with suppress(OSError):
            for line in Path(f"/proc/{pids[-1]}/net/{table}").read_text().splitlines()[1:]:
                fields = line.split()
                address, state, inode = fields[1], fields[3], fields[9]
                if state == _LISTENING and f"socket:[{inode}]" in sockets:
                    ports.add(int(address.rpartition(":")[2], 16))
    return ports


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
        self._output_lock = threading.Lock()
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
                with self._output_lock:
                    (self._start if len(self._start) < KEPT_BYTES else self._end).extend(chunk)
                    if (excess := len(self._end) - KEPT_BYTES) > 0:
                        self._dropped += excess
                        del self._end[:excess]

    @property
    def output(self) -> bytes:
        return self.output_since(0)[0]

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

    @property
    def has_leftovers(self) -> bool:
        """Whether a process that it started is still there, now that it has exited itself."""
        return not self._ended and self._family.alive()

    def first_child(self) -> int | None:
        """Return the id of the first process inside the sandbox, if this is bubblewrap."""
        with suppress(psutil.Error, IndexError):
            return int(psutil.Process(self._process.pid).children()[0].pid)
        return None

    def listening_ports(self) -> set[int]:
        """Return the TCP ports that its processes listen on, in whichever network they are."""
        processes: list[psutil.Process] = []
        ports: set[int] = set()
        with suppress(psutil.Error):
            if self.running:
                leader = psutil.Process(self._process.pid)
                processes = [leader, *leader.children(recursive=True)]
            else:
                processes = list(self._family.members())
        if sys.platform == "linux":
            return _linux_listening_ports([process.pid for process in processes])
        for process in processes:
            with suppress(psutil.Error):
                ports |= {each.laddr.port for each in process.net_connections("tcp") if each.status == "LISTEN"}
        return ports

    def output_since(self, start: int) -> tuple[bytes, int]:
        """Return what it has printed after its first `start` bytes, as far as that is kept, and how far that is."""
        with self._output_lock:
            gap = self._dropped - max(0, start - len(self._start))
            note = f"\n[{gap:,} bytes were not kept]\n".encode() if gap > 0 else b""
            return bytes(self._start[start:] + note + self._end[max(0, -gap) :]), self.written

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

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
INSIDE_VARIABLE = "REMIT_INSIDE"  # names the workspace whose run a process belongs to
_MARKER = "REMIT_PROCESS"
_LISTENING = "0A"  # a socket's state in /proc/net/tcp
# Standard input is a pipe that we never write to. When it closes we are dead, and a watcher ends the group and,
# where there is a /proc, whatever left it.
_WATCHED = """exec 3<&0 </dev/null
( (PATH=/usr/bin:/bin; read _ <&3; kill -KILL $(grep -lF "$0" /proc/[0-9]*/environ | cut -d/ -f3) 0) >/dev/null 2>&1 & )
export "$0"; exec "$@" 3<&-"""


def shell_program() -> str | None:
    """Return the shell that runs commands. It is always a POSIX shell, because the gate reads commands as one would."""
    if sys.platform == "win32":  # the `bash` on the path there may be another machine's (WSL)
        places = [folder / "bin" / "bash.exe" for folder in Path(shutil.which("git") or ".").parents]
        return next((str(place) for place in places if place.is_file()), None)
    # The system's own first: the sandbox may not see a folder on the PATH, and a command may be able to write to it.
    return shutil.which("bash", path="/usr/bin:/bin:/usr/local/bin") or shutil.which("bash") or shutil.which("sh")


def is_inside_a_run(workspace: Path, pid: int | None = None) -> bool:
    """Whether a command or server of that workspace started this process, even if it has changed its environment."""
    own = psutil.Process(pid)
    for process in (own, *own.parents()):
        with suppress(psutil.Error, OSError):
            if process.environ().get(INSIDE_VARIABLE) == str(workspace):
                return True
    return False


def _linux_listening_ports(pids: list[int]) -> set[int]:
    """Read from /proc the ports that the processes listen on. psutil looks only at this process's own network."""
    if not pids:
        return set()
    sockets = set()
    for pid in pids:
        with suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    sockets.add(str(descriptor.readlink()))
    ports = set()
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            for line in Path(f"/proc/{pids[-1]}/net/{table}").read_text().splitlines()[1:]:
                fields = line.split()
                address = fields[1]
                state = fields[3]
                inode = fields[9]
                if state == _LISTENING and f"socket:[{inode}]" in sockets:
                    ports.add(int(address.rpartition(":")[2], 16))
    return ports


class ProcessFamily:
    """Every process that is started from now on with `environment`, however far it strays: each inherits a marker."""

    def __init__(self) -> None:
        self.environment = {_MARKER: secrets.token_hex(8)}
        self._earlier = set(psutil.pids())

    def members(self) -> Iterator[psutil.Process]:
        for pid in set(psutil.pids()) - self._earlier:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.environ().get(_MARKER) == self.environment[_MARKER]:
                    yield process

    def alive(self) -> bool:
        return any(self.members())

    def end(self, *others: psutil.Process) -> None:
        """Kill every member, and the `others`."""
        for process in (*others, *self.members()):
            with suppress(psutil.Error):
                process.kill()


class Process:
    """A running program with all its descendants, and the start and end of its output."""

    def __init__(self, command: Sequence[str], folder: Path, environment: Mapping[str, str]) -> None:
        self._family = ProcessFamily()
        marker = self._family.environment[_MARKER]
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0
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
        self._output_collected = threads.start(self._collect_output)
        self._exited = threads.start(self._process.wait)

    def _collect_output(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            while chunk := pipe.read(65_536):
                with self._output_lock:
                    if len(self._head) < KEPT_BYTES:
                        self._head.extend(chunk)
                    else:
                        self._tail.extend(chunk)
                    excess = len(self._tail) - KEPT_BYTES
                    if excess > 0:
                        self._dropped += excess
                        del self._tail[:excess]

    @property
    def output(self) -> bytes:
        return self.output_since(0)[0]

    async def wait(self, seconds: float) -> int | None:
        """Wait at most `seconds`. Returns the exit status, or None if the program is still running."""
        with suppress(TimeoutError):
            return await asyncio.wait_for(asyncio.wrap_future(self._exited), seconds)
        return None

    @property
    def written(self) -> int:
        """How many bytes the program has printed, whether or not they were kept."""
        return len(self._head) + len(self._tail) + self._dropped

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

    def _process_tree(self) -> list[psutil.Process]:
        """Return the program's process and its descendants. Raises psutil.Error."""
        leader = psutil.Process(self._process.pid)
        return [leader, *leader.children(recursive=True)]

    def listening_ports(self) -> set[int]:
        """Return the TCP ports that its processes listen on, in whichever network they are."""
        processes: list[psutil.Process] = []
        ports: set[int] = set()
        with suppress(psutil.Error):
            processes = self._process_tree() if self.running else list(self._family.members())
        if sys.platform == "linux":
            return _linux_listening_ports([process.pid for process in processes])
        for process in processes:
            with suppress(psutil.Error):
                ports |= {tcp.laddr.port for tcp in process.net_connections("tcp") if tcp.status == "LISTEN"}
        return ports

    def output_since(self, start: int) -> tuple[bytes, int]:
        """Return the kept output after the first `start` bytes, and the position to pass as `start` next time."""
        with self._output_lock:
            gap = self._dropped - max(0, start - len(self._head))
            note = f"\n[{gap:,} bytes were not kept]\n".encode() if gap > 0 else b""
            return bytes(self._head[start:] + note + self._tail[max(0, -gap) :]), self.written

    def load(self) -> tuple[int, int]:
        """Return the number of its processes, and the bytes of memory that they hold."""
        count = memory = 0
        with suppress(psutil.Error):
            for process in self._process_tree():
                with suppress(psutil.Error):
                    held = process.memory_info()
                    count += 1
                    memory += held.rss - getattr(held, "shared", 0)
        return count, memory

    def end(self) -> None:
        """Kill the group, and also what left it: those are known by their parents or by the marker they inherit."""
        if self._ended:  # its id may be another process's by now
            return
        self._ended = True
        strays = []
        if not self._exited.done():
            with suppress(psutil.Error):
                strays = self._process_tree()
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._family.end(*strays)
        if self._process.stdin:
            self._process.stdin.close()
        with suppress(TimeoutError):
            self._output_collected.result(1)

"""The network that one conversation's commands share. It has a loopback, and no route out."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from remit.core.errors import ToolError
from remit.guard.sandbox import sandbox
from remit.guard.sandbox.confinement import SandboxPlan
from remit.store.fs import temporary

START_SECONDS = 30


class Loopback:
    """On Linux, a network namespace that a small process keeps alive. Elsewhere, the machine's own loopback.

    A socket stays in the network in which it was made, whichever process uses it. So Remit asks that process for
    sockets, and with them serves its proxy inside and reaches the commands' servers, with no bridge between.
    """

    def __init__(self) -> None:
        self.is_private = sys.platform == "linux"
        self._pid: int | None = None
        self._holder: subprocess.Popen[bytes] | None = None
        if self.is_private:
            self._channel, theirs = socket.socketpair()
            self._channel.settimeout(START_SECONDS)
            with theirs:
                self._holder = subprocess.Popen(
                    sandbox.holder_command(),
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    cwd="/",
                    env={},
                    start_new_session=True,
                )

    @property
    def pid(self) -> int | None:
        """The process whose namespaces a command joins. This waits for it to start."""
        if self._holder and not self._pid:
            assert self._holder.stderr
            try:
                self._pid = int(self._channel.recv(20))
            except (OSError, ValueError) as error:
                self._holder.kill()
                cause = self._holder.stderr.read().decode(errors="replace").strip() or error
                raise ToolError(f"The sandbox's network did not start: {cause}") from error
        return self._pid

    @property
    def is_alive(self) -> bool:
        return not self._holder or self._holder.poll() is None

    def new_socket(self, *, ipv6: bool = False) -> socket.socket:
        """Make a non-blocking TCP socket in this network. Raises OSError."""
        if self.pid:
            self._channel.sendall(b"6" if ipv6 else b"4")
            descriptors = socket.recv_fds(self._channel, 1, 1)[1]
            if not descriptors:
                raise OSError("The sandbox's network gave no socket.")
            tcp_socket = socket.socket(fileno=descriptors[0])
            tcp_socket.set_inheritable(False)
        else:
            tcp_socket = socket.socket(socket.AF_INET6 if ipv6 else socket.AF_INET)
        tcp_socket.setblocking(False)
        return tcp_socket

    def listen(self, port: int = 0, address: str = "127.0.0.1") -> socket.socket:
        """Open a port that the commands can connect to. Raises OSError."""
        listener = self.new_socket(ipv6=":" in address)
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((address, port))
            listener.listen(socket.SOMAXCONN)
        except OSError:
            listener.close()
            raise
        return listener

    def close(self) -> None:
        if self._holder:
            self._channel.close()
            self._holder.kill()
            self._holder.communicate()


def find_problem() -> str | None:
    """Test whether a command can join such a network. Returns the reason if it cannot."""
    loopback = Loopback()
    try:
        with temporary.folder() as folder:
            place = Path(os.path.realpath(folder))
            plan = SandboxPlan(place, "sandbox", place, {place: "write"}, holder=loopback.pid)
            result = subprocess.run(
                sandbox.confine_command(plan, ["/bin/sh", "-c", ":"]), capture_output=True, timeout=60
            )
        return (result.stdout + result.stderr).decode(errors="replace").strip() or None
    except (ToolError, OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    finally:
        loopback.close()

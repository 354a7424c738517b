"""A conversation's network: its loopback, the proxy that listens there, and the ports that the owner can open."""

import asyncio
import secrets
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remit.core.events import Proxied, Transfer
from remit.engine.recorder import Recorder
from remit.engine.shell.command_io_files import CommandFiles
from remit.engine.shell.download_approvals import Downloads
from remit.guard.proxy import tool_defaults
from remit.guard.proxy.registry import LOCAL_NAMES, PackageSettings, is_local, origin_of
from remit.guard.sandbox.loopback import Loopback
from remit.store.config.environment import environ

if TYPE_CHECKING:
    from remit.guard.proxy.certificates import CertificateAuthority
    from remit.guard.proxy.forwarding import Forwarder, TransferRecord

MOST_RECORDED_TRANSFERS = 300
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
    "GIT_SSL_CAINFO",
)


@cache
def _authority() -> "CertificateAuthority":
    from remit.guard.proxy.certificates import CertificateAuthority

    return CertificateAuthority()


class Network:
    """The loopback of one conversation's commands, and the proxy on it. It is also the proxy's `ProxyPolicy`."""

    def __init__(
        self,
        downloads: Downloads,
        is_writable: Callable[[Path], bool],
        on_outside_content: Callable[[str], None],
    ) -> None:
        """Start the network. This returns at once, so that it comes up while the project is being looked at."""
        self.loopback = Loopback()
        self.note_outside_content = on_outside_content
        self.permit = downloads.permit
        self._is_writable = is_writable
        self._loop = asyncio.get_running_loop()
        # On the machine's own loopback, other programs could otherwise use the owner's registry passwords.
        self._password = None if self.loopback.is_private else secrets.token_hex(16)
        self._settings = PackageSettings()
        self._forwarder: Forwarder | None = None
        self._log: list[TransferRecord] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._proxy_port = 0
        self._node_uses_proxy: bool | None = None
        self.registry_ports: set[int] = set()  # on the loopback, that stand for registries on the owner's
        self.forwards: dict[int, tuple[int, asyncio.Task[None]]] = {}  # by a job's port: the owner's port for it

    def use(self, settings: PackageSettings) -> None:
        """Use these settings from now on."""
        if settings != self._settings and self._forwarder:
            self._spawn(self._forwarder.close())
            self._forwarder = None
        self._settings = settings

    def variables(self, files: CommandFiles) -> dict[str, str]:
        """Open the proxy if it is not open, and return the environment that leads a command's tools to it."""
        if not self._proxy_port:
            listener = self.loopback.listen()
            self._proxy_port = listener.getsockname()[1]
            self._spawn(self._accept(listener, self._serve_command))
        local = [registry.url for registry in self._settings.registries if is_local(registry.url)]
        for url in local:
            self.serve_local_registry(url)
        login = f"remit:{self._password}@" if self._password else ""
        variables = dict.fromkeys(_PROXY_VARIABLES, f"http://{login}127.0.0.1:{self._proxy_port}")
        if self.loopback.is_private or not local:
            variables |= dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(LOCAL_NAMES))
        variables["YARN_HTTPS_PROXY"] = variables["HTTPS_PROXY"]
        if self._node_uses_proxy is None:
            # Node 22 would print a warning at every start, which fails tests that expect a silent program.
            self._node_uses_proxy = tool_defaults.node_major_version(environ(), self._is_writable) != 22
        if self._node_uses_proxy:
            variables["NODE_USE_ENV_PROXY"] = "1"
        return variables | self.certificate_variables(files, _authority().certificate.decode())

    @staticmethod
    def certificate_variables(files: CommandFiles, certificates: str) -> dict[str, str]:
        path = str(files.give("certificates.pem", certificates))
        wget_settings = files.give("wgetrc", f"ca_certificate = {path}\n")
        return dict.fromkeys(_CERTIFICATE_VARIABLES, path) | {"WGETRC": str(wget_settings)}

    def reachable_ports(self) -> tuple[int, ...]:
        """Where commands have no loopback of their own, list the ports of the machine's that they may connect to."""
        if not self._proxy_port:
            return ()
        return (self._proxy_port, *self.forwards)

    def serve_local_registry(self, url: str) -> None:
        """Make a registry on the owner's loopback answer on the same port inside the sandbox."""
        _, host, port = origin_of(url) or ("", "", 0)
        if port in self.registry_ports or not self.loopback.is_private:
            return
        server = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        with suppress(OSError):  # a job has taken the port, and the command will meet that job instead
            listener = self.loopback.listen(port, "::1" if ":" in host else "127.0.0.1")
            self.registry_ports.add(port)
            self._spawn(self._accept(listener, lambda client: self._serve_command(client, server)))

    async def _serve_command(self, client: socket.socket, server: str = "") -> None:
        from remit.guard.proxy.forwarding import Forwarder
        from remit.guard.proxy.server import Connection

        self._forwarder = self._forwarder or Forwarder(self._settings, environ(), self._is_writable, self)
        await Connection(self._forwarder, _authority(), self._log, self._password).serve(client, server)

    def _take_transfers(self, *, unfinished_too: bool) -> list[Transfer]:
        """Return what the proxy has passed and refused since the last call."""
        taken = [entry for entry in self._log if unfinished_too or entry.status or entry.problem]
        done = set(map(id, taken))
        self._log[:] = [entry for entry in self._log if id(entry) not in done]
        return [entry.transfer() for entry in taken]

    def record_transfers(self, recorder: Recorder, call: str, *, unfinished_too: bool) -> list[Transfer]:
        """Journal the transfers since the last call, and return them. Past a limit, routine ones are left out first."""
        transfers = self._take_transfers(unfinished_too=unfinished_too)
        if not transfers:
            return []
        listed = transfers
        if len(transfers) > MOST_RECORDED_TRANSFERS:
            routine_last = sorted(transfers, key=lambda transfer: transfer.registry and not transfer.problem)
            listed = routine_last[:MOST_RECORDED_TRANSFERS]
        recorder.record(Proxied(call=call, transfers=tuple(listed), count=len(transfers)))
        return transfers

    def forward(self, port: int, *, same_number: bool) -> int:
        """Let the owner reach a job's server from their own loopback. Returns the port that it has there."""
        if not self.loopback.is_private:
            self.forwards[port] = port, self._spawn(asyncio.sleep(0))
            return port
        try:
            listener = socket.create_server(("127.0.0.1", port if same_number else 0))
        except OSError:
            listener = socket.create_server(("127.0.0.1", 0))
        listener.setblocking(False)
        owners_port: int = listener.getsockname()[1]
        self.forwards[port] = owners_port, self._spawn(self._accept(listener, lambda owner: self._relay(owner, port)))
        return owners_port

    def stop_forwarding(self, port: int) -> None:
        self.forwards.pop(port)[1].cancel()

    async def _relay(self, owner: socket.socket, port: int) -> None:
        with owner:
            for address in ("127.0.0.1", "::1"):  # a server that binds "localhost" may have either
                with suppress(OSError), self.loopback.new_socket(ipv6=":" in address) as server:
                    await self._loop.sock_connect(server, (address, port))
                    await asyncio.gather(self._copy_bytes(owner, server), self._copy_bytes(server, owner))
                    return

    async def _copy_bytes(self, source: socket.socket, target: socket.socket) -> None:
        try:
            while chunk := await self._loop.sock_recv(source, 65_536):
                await self._loop.sock_sendall(target, chunk)
            target.shutdown(socket.SHUT_WR)
        except OSError:
            with suppress(OSError):
                target.shutdown(socket.SHUT_RDWR)

    async def _accept(
        self, listener: socket.socket, serve: Callable[[socket.socket], Coroutine[Any, Any, None]]
    ) -> None:
        with listener:
            while True:
                try:
                    client, _ = await self._loop.sock_accept(listener)
                except OSError:  # as when a command has opened more connections than this process may have
                    await asyncio.sleep(0.1)
                    continue
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._spawn(serve(client))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        self.loopback.close()
        tasks = list(self._tasks)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if self._forwarder:
            await self._forwarder.close()

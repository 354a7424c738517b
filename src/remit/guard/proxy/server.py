"""Speak HTTP to the sandbox's commands: as their proxy, and in the place of a registry on the owner's loopback."""

import asyncio
import base64
import re
import secrets
import socket
import ssl
from contextlib import suppress
from http import HTTPStatus

import h11

from remit.core.errors import ToolError
from remit.guard import addresses
from remit.guard.proxy.certificates import CertificateAuthority
from remit.guard.proxy.forwarding import Answer, Forwarder, TransferRecord, single_chunk
from remit.guard.proxy.registry import USUAL_PORTS, origin_of
from remit.guard.proxy.requests import LARGEST_BODY, Refusal, Request

_TLS_HANDSHAKE = b"\x16"
_LONGEST_HEAD = 16_384
MOST_LOGGED = 50_000


class Connection:
    """One connection of a command's, from its first byte to its end."""

    def __init__(
        self, forwarder: Forwarder, authority: CertificateAuthority, log: list[TransferRecord], password: str | None
    ) -> None:
        """With a `password`, the command must give it. That is for a port that other programs can reach too."""
        self._forwarder = forwarder
        self._authority = authority
        self._log = log
        self._password = password
        self._http = h11.Connection(h11.SERVER)
        self._scheme = "http"
        self._server = ""

    async def serve(self, client: socket.socket, server: str = "") -> None:
        """Answer the client's requests until it is done.

        `server` is the host and port that the command connected to, if it does not take this for a proxy.
        """
        self._server = server
        loop = asyncio.get_running_loop()
        with client, suppress(OSError, ValueError, ToolError, h11.ProtocolError):
            if not server and await _peek(client) == b"C":
                await self._open_tunnel(client)
            context = None
            if self._server and await _peek(client) == _TLS_HANDSHAKE:
                self._scheme = "https"
                context = self._authority.context_for(addresses.host_of(f"https://{self._server}/"))
            reader = asyncio.StreamReader()
            try:
                transport, protocol = await loop.connect_accepted_socket(
                    lambda: asyncio.StreamReaderProtocol(reader), client, ssl=context
                )
            except (ssl.SSLError, ConnectionError):
                self._note_problem(
                    f"The program did not accept the sandbox's certificate for {self._server}. Point it at the file "
                    "$SSL_CERT_FILE, or use network=true, which asks the owner."
                )
                return
            writer = asyncio.StreamWriter(transport, protocol, reader, loop)
            try:
                while await self._exchange(reader, writer):
                    self._http.start_next_cycle()
                writer.close()
                await writer.wait_closed()
            finally:
                transport.abort()

    async def _open_tunnel(self, client: socket.socket) -> None:
        """Agree to any CONNECT. Nothing is reached until a request inside the tunnel has been judged."""
        loop = asyncio.get_running_loop()
        head = b""
        while b"\r\n\r\n" not in head:
            chunk = await loop.sock_recv(client, 4096)
            if not chunk or len(head) > _LONGEST_HEAD:
                raise ConnectionError
            head += chunk
        line = re.match(rb"CONNECT ([\w.:\[\]-]+) HTTP", head)
        login = re.search(rb"(?i)\r\nproxy-authorization: *([^\r]*)", head)
        if not line or not self._is_login_valid(login[1].decode(errors="replace") if login else ""):
            await loop.sock_sendall(client, b"HTTP/1.1 407 Refused\r\nProxy-Authenticate: Basic\r\n\r\n")
            raise ConnectionError
        self._server = line[1].decode()
        self._password = None
        await loop.sock_sendall(client, b"HTTP/1.1 200 OK\r\n\r\n")

    def _is_login_valid(self, login: str) -> bool:
        if not self._password:
            return True
        expected = "Basic " + base64.b64encode(f"remit:{self._password}".encode()).decode()
        return secrets.compare_digest(login.encode(), expected.encode())

    async def _exchange(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        """Answer one request. Returns whether the connection can take another."""
        try:
            request = await self._read_request(reader)
        except h11.RemoteProtocolError:
            self._note_problem(
                f"The connection to {self._server or 'the proxy'} was refused: the sandbox passes only HTTP and HTTPS "
                "downloads. For anything else, use network=true, which asks the owner."
            )
            return False
        if not request:
            return False
        entry = self._new_entry(request.method, request.url)
        try:
            answer = await self._answer_unless_closed(request, entry, reader)
        except Refusal as refusal:
            entry.problem = str(refusal)
            body = f"Remit: {refusal}\n".encode()
            headers = [(b"content-type", b"text/plain"), (b"content-length", str(len(body)).encode())]
            answer = Answer(refusal.status, headers, single_chunk(body))
        try:
            await self._write(answer, writer, with_body=request.method != "HEAD")
        finally:
            if answer.close:
                await answer.close()
        return self._http.our_state is h11.DONE and self._http.their_state is h11.DONE

    async def _answer_unless_closed(
        self, request: Request, entry: TransferRecord, reader: asyncio.StreamReader
    ) -> Answer:
        """Stop waiting for a server, or for the owner, once the command has given up."""
        answering = asyncio.ensure_future(self._forwarder.forward(request, entry))
        try:
            while not (await asyncio.wait([answering], timeout=0.1))[0]:
                if reader.at_eof() or reader.exception():
                    raise ConnectionError
            return answering.result()
        finally:
            answering.cancel()

    async def _read_request(self, reader: asyncio.StreamReader) -> Request | None:
        head = await self._next_event(reader)
        if not isinstance(head, h11.Request):
            return None
        headers = {name.decode(): value.decode(errors="replace") for name, value in head.headers}
        if not self._is_login_valid(headers.get("proxy-authorization", "")):
            return None
        body = b""
        if self._http.they_are_waiting_for_100_continue:
            body = b"?"  # only an upload waits for "100 Continue", and it is refused unread
        else:
            while len(body) <= LARGEST_BODY and isinstance(part := await self._next_event(reader), h11.Data):
                body += part.data
        return Request(head.method.decode(), self._url_of(head.target.decode()), headers, body)

    def _url_of(self, target: str) -> str:
        """Rebuild the URL from the parts that are judged, so that no parser can read another host in it."""
        if self._server and target.startswith("/"):
            target = f"{self._scheme}://{self._server}{target}"
        written = re.fullmatch(r"https?://[^/?#\\]*(/[^#]*)?", target)
        origin = origin_of(target)
        if not (written and origin):
            raise h11.RemoteProtocolError("It is no HTTP URL.")
        scheme, _, port = origin
        host = addresses.host_of(target.replace("\\", "%5C"))
        server = f"[{host}]" if ":" in host else host
        if port != USUAL_PORTS[scheme]:
            server += f":{port}"
        return f"{scheme}://{server}{written[1] or '/'}"

    async def _next_event(self, reader: asyncio.StreamReader) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await reader.read(65_536))
        return event

    async def _write(self, answer: Answer, writer: asyncio.StreamWriter, *, with_body: bool) -> None:
        reason = HTTPStatus(answer.status).phrase if answer.status in HTTPStatus._value2member_map_ else ""
        writer.write(self._http.send(h11.Response(status_code=answer.status, headers=answer.headers, reason=reason)))
        async for chunk in answer.body:
            if with_body and chunk:
                writer.write(self._http.send(h11.Data(chunk)))
                await writer.drain()
        writer.write(self._http.send(h11.EndOfMessage()))
        await writer.drain()

    def _new_entry(self, method: str, url: str) -> TransferRecord:
        entry = TransferRecord(method, url)
        if len(self._log) < MOST_LOGGED:
            self._log.append(entry)
        return entry

    def _note_problem(self, problem: str) -> None:
        self._new_entry("CONNECT", f"{self._scheme}://{self._server}/").problem = problem


async def _peek(client: socket.socket) -> bytes:
    """Wait for the next byte, and leave it unread."""
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    loop.add_reader(client, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(client)
    return client.recv(1, socket.MSG_PEEK)

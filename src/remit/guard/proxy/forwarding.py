"""Decide whether a command's request may go out, and fetch its answer."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol
from urllib.parse import urljoin, urlsplit

import httpx2

from remit.core.errors import ToolError
from remit.core.events import Transfer
from remit.guard import addresses
from remit.guard.proxy.registries import PACKAGE_FILE, Registries
from remit.guard.proxy.registry import PackageSettings, Registry, Route, host_label, is_local, origin_of
from remit.guard.proxy.requests import Refusal, Request, outgoing_headers, require_download
from remit.guard.proxy.upstream import Upstream, cause_of

_DROPPED_FROM_ANSWERS = frozenset(
    {"connection", "keep-alive", "transfer-encoding", "upgrade", "trailer", "alt-svc", "set-cookie"}
    | {"www-authenticate", "proxy-authenticate", "proxy-connection"}
)


class ProxyPolicy(Protocol):
    """What the proxy needs from the conversation that it serves."""

    async def permit(self, url: str, *, registry: bool) -> None:
        """Return once the download may go on, which can take until the owner answers. Raises Refusal."""

    def note_outside_content(self, host: str) -> None:
        """Record that a host that is no registry is about to answer a command."""

    def serve_local_registry(self, url: str) -> None:
        """Make this URL of the owner's loopback reach the proxy from inside the sandbox."""


@dataclass
class Answer:
    """An HTTP response on its way to the command."""

    status: int
    headers: list[tuple[bytes, bytes]]
    body: AsyncIterator[bytes]
    close: Callable[[], Awaitable[None]] | None = None


@dataclass
class TransferRecord:
    """A line of the proxy's log, which is filled in as the request goes on."""

    method: str
    url: str
    status: int | None = None
    size: int = 0
    registry: bool = False
    problem: str = ""
    sent: bool = field(default=False, compare=False)

    def transfer(self) -> Transfer:
        problem = self.problem
        if self.sent and self.status is None and not problem:
            problem = (
                f"{host_label(self.url)} had not answered when the command gave up or ended. It may be slow or down."
            )
        return Transfer(
            method=self.method[:20],
            url=self.url[:500],
            status=self.status,
            size=self.size,
            registry=self.registry,
            problem=problem,
        )


class Forwarder:
    """Passes downloads on to a registry, or to another host if the policy permits."""

    def __init__(
        self,
        settings: PackageSettings,
        environment: Mapping[str, str],
        is_writable: Callable[[Path], bool],
        policy: ProxyPolicy,
    ) -> None:
        self._policy = policy
        self._upstream = Upstream(environment, settings.certificates, settings.inline_certificates)
        self._registries = Registries(settings, self._upstream, environment, is_writable)

    async def forward(self, request: Request, entry: TransferRecord) -> Answer:
        """Send the request on, and fill in its log entry. Raises Refusal."""
        require_download(request)
        registry = await self._registries.owner_of(request.url)
        if registry:
            entry.registry = True
            return await self._from_registry(request, registry, entry)
        if self._registries.serves(request.url):
            raise Refusal(
                f"{host_label(request.url)} is a package registry, and the sandbox passes it only plain downloads of "
                "packages, without a query. For anything else, use network=true, which asks the owner."
            )
        return await self._from_other_host(request, entry)

    async def _from_registry(self, request: Request, registry: Registry, entry: TransferRecord) -> Answer:
        await self._policy.permit(request.url, registry=True)
        headers = outgoing_headers(request, to_registry=True)
        password = self._registries.password_for(request.url, registry)
        if password:
            headers["authorization"] = password
        route = registry.route
        address = None
        if origin_of(request.url) != origin_of(registry.url):
            route = Route(registry.route.proxy)
            address = await self._address_of_link(request.url, registry, route)
        lists_files = _lists_files(request, registry)
        if lists_files:
            headers["accept-encoding"] = "gzip"
        entry.sent = True
        response = await self._upstream.send(replace(request, headers=headers), route, address)
        entry.status = response.status_code
        if response.status_code in (401, 403):
            entry.problem = _login_problem(request.url, response.status_code, has_password=bool(password))
        elif response.status_code >= 500:
            entry.problem = f"The registry {host_label(request.url)} has a fault: it answered {response.status_code}."
        await self._check_redirect(request, response, registry)
        if lists_files and response.status_code == 200:
            return await self._learn_links(response, request, registry, entry)
        return _stream_answer(response, entry)

    async def _learn_links(
        self, response: httpx2.Response, request: Request, registry: Registry, entry: TransferRecord
    ) -> Answer:
        """Read the page whole before the command gets it, since the command then asks for its links at once."""
        try:
            content = await response.aread()
        except httpx2.HTTPError as error:
            raise Refusal(f"{host_label(request.url)} broke off its answer: {cause_of(error)}.", 502) from error
        entry.size = len(content)
        links = self._registries.learn(registry, request.url, content)
        if is_local(registry.url):
            for link in filter(is_local, links):
                self._policy.serve_local_registry(link)
        headers = _passed_headers(response, without=("content-encoding", "content-length"))
        return Answer(200, [*headers, (b"content-length", str(len(content)).encode())], single_chunk(content))

    async def _address_of_link(self, url: str, registry: Registry, route: Route) -> str | None:
        """Resolve a link to another server.

        A page may link into the owner's network only if its registry is there too.
        """
        address = await self._resolve(url, route)
        if address and addresses.is_private(address):
            registry_address = await self._resolve(registry.url, route)
            registry_is_private = registry_address and addresses.is_private(registry_address)
            if addresses.is_link_local(address) or not registry_is_private:
                raise Refusal(f"The registry links to {host_label(url)}, a private address, so that was refused.")
        return address

    async def _from_other_host(self, request: Request, entry: TransferRecord) -> Answer:
        await self._policy.permit(request.url, registry=False)  # before the name is so much as looked up
        scheme, host, port = origin_of(request.url) or ("", "", 0)
        address = await self._resolve(request.url, Route())
        # Any name can be made to lead into the owner's network. With TLS, the certificate shows that it belongs there.
        needs_own_approval = scheme == "http" or addresses.is_link_local(address or "")
        if address and address != host and addresses.is_private(address) and needs_own_approval:
            bracketed = f"[{address}]" if ":" in address else address
            await self._policy.permit(f"http://{bracketed}:{port}/", registry=False)
        entry.sent = True
        headers = outgoing_headers(request, to_registry=False)
        response = await self._upstream.send(replace(request, headers=headers), Route(), address)
        self._policy.note_outside_content(host_label(request.url))
        entry.status = response.status_code
        if response.status_code in (401, 403):
            entry.problem = (
                f"{host_label(request.url)} answered {response.status_code}. The sandbox passes no login, cookie or "
                "custom header. network=true passes them, and unconfined=true has the owner's logins; both ask."
            )
        await self._check_redirect(request, response, None)
        return _stream_answer(response, entry)

    async def _resolve(self, url: str, route: Route) -> str | None:
        """Return the address to connect to, preferring IPv4.

        Returns None where the owner's own proxy looks names up.
        """
        host = (origin_of(url) or ("", "", 0))[1]
        if self._upstream.proxy_for(url, route):
            return host if addresses.is_private(host) else None
        try:
            candidates = await addresses.resolve(host)
        except ToolError as error:
            raise Refusal(f"The name {host} does not resolve on this machine.", 502) from error
        return min(candidates, key=lambda address: ":" in address)

    async def _check_redirect(self, request: Request, response: httpx2.Response, registry: Registry | None) -> None:
        """Refuse a redirect to a private address, and note where a registry redirects to.

        The command follows a redirect itself, so the next request is judged like any other.
        """
        if not (300 <= response.status_code < 400 and "location" in response.headers):
            return
        try:
            target = urljoin(request.url, response.headers["location"])
        except ValueError:
            return
        origin = origin_of(target)
        if not origin or origin == origin_of(request.url):
            if registry:
                self._registries.allow(target, registry)
        elif addresses.is_private(origin[1]) and not self._registries.serves(target):
            await response.aclose()
            raise Refusal(
                f"{host_label(request.url)} redirected to {host_label(target)}, a private address, so that was refused."
            )
        elif registry and origin[0] == "https" and _is_package_file(request.url):
            self._registries.allow(target, registry)  # many registries keep their files in a storage service

    async def close(self) -> None:
        await self._upstream.close()


def _is_package_file(url: str) -> bool:
    return bool(PACKAGE_FILE.fullmatch(urlsplit(url).path))


def _lists_files(request: Request, registry: Registry) -> bool:
    """Whether the request is for a page whose links to package files should be learnt."""
    if request.method != "GET" or _is_package_file(request.url):
        return False
    if registry.kind == "cargo":
        return request.url.endswith("/config.json")
    # Those of npm are large, and nearly always link to the registry itself. The others are looked up when needed.
    return registry.kind == "python" or (registry.kind == "npm" and is_local(registry.url))


def _login_problem(url: str, status: int, *, has_password: bool) -> str:
    if has_password:
        return f"The registry {host_label(url)} refused the owner's password ({status}). Only the owner can renew it."
    return f"The registry {host_label(url)} answered {status}, and the owner's settings have no password for it."


def _passed_headers(response: httpx2.Response, without: tuple[str, ...] = ()) -> list[tuple[bytes, bytes]]:
    dropped = {*_DROPPED_FROM_ANSWERS, *without}
    return [(name, value) for name, value in response.headers.raw if name.decode().lower() not in dropped]


def _stream_answer(response: httpx2.Response, entry: TransferRecord) -> Answer:
    async def body() -> AsyncIterator[bytes]:
        try:
            async for chunk in response.aiter_raw():
                entry.size += len(chunk)
                yield chunk
        except httpx2.HTTPError as error:
            entry.problem = f"{host_label(entry.url)} broke off its answer: {cause_of(error)}."
            raise ConnectionAbortedError from error

    return Answer(response.status_code, _passed_headers(response), body(), response.aclose)


async def single_chunk(content: bytes) -> AsyncIterator[bytes]:
    yield content

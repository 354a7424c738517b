"""Send a request to its real server, with the owner's certificates and through the owner's proxy."""

import ssl
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import httpx2

from remit.guard import addresses
from remit.guard.proxy.registry import Route, host_label, origin_of
from remit.guard.proxy.requests import Refusal, Request

CONNECT_SECONDS = 20
READ_SECONDS = 120


class Upstream:
    """The proxy's HTTP client, with one pool of connections for each server."""

    def __init__(self, environment: Mapping[str, str], certificates: list[str], inline_certificates: list[str]) -> None:
        self._environment = environment
        self._certificates = certificates
        self._inline_certificates = inline_certificates
        # A pinned address may serve several names, and a connection is verified for only one.
        self._transports: dict[tuple[Route, str | None, str], httpx2.AsyncHTTPTransport] = {}
        self._contexts: dict[Route, ssl.SSLContext] = {}

    def proxy_for(self, url: str, route: Route) -> str | None:
        """Return the owner's own proxy for this URL, if they have one."""
        scheme, host, port = origin_of(url) or ("", "", 0)
        if addresses.is_loopback(host) or proxy_bypass_environment(
            f"{host}:{port}", {"no": self._proxy_variable("no")}
        ):
            return None
        proxy = route.proxy or self._proxy_variable(scheme) or self._proxy_variable("all")
        if not proxy:
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    def _proxy_variable(self, kind: str) -> str:
        return self._environment.get(f"{kind}_proxy") or self._environment.get(f"{kind}_proxy".upper(), "")

    async def send(self, request: Request, route: Route, address: str | None = None) -> httpx2.Response:
        """Return the answer with its body unread. `address` is the one that was checked, whatever the name is now."""
        label = host_label(request.url)
        proxy = self.proxy_for(request.url, route)
        try:
            url = httpx2.URL(request.url)
            extensions: dict[str, object] = {"timeout": httpx2.Timeout(READ_SECONDS, connect=CONNECT_SECONDS).as_dict()}
            if address and not proxy:
                extensions["sni_hostname"] = url.host
            outgoing = httpx2.Request(
                request.method,
                url.copy_with(host=address) if address and not proxy else url,
                headers=request.headers | {"host": url.netloc.decode()},
                content=request.body,
                extensions=extensions,
            )
            return await self._transport(route, proxy, label).handle_async_request(outgoing)
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, ImportError) as error:
            through = " through the owner's proxy" if proxy else ""
            raise Refusal(f"{label} could not be reached{through}: {cause_of(error)}.", 502) from error

    def _transport(self, route: Route, proxy: str | None, label: str) -> httpx2.AsyncHTTPTransport:
        if (route, proxy, label) not in self._transports:
            context = self._context(route)
            through = None
            if proxy:
                through = httpx2.Proxy(proxy, ssl_context=context if proxy.startswith("https:") else None)
            self._transports[route, proxy, label] = httpx2.AsyncHTTPTransport(verify=context, proxy=through)
        return self._transports[route, proxy, label]

    def _context(self, route: Route) -> ssl.SSLContext:
        if route not in self._contexts:
            context = httpx2.create_ssl_context(verify=route.verify)
            for text in self._inline_certificates:
                with suppress(ssl.SSLError, ValueError):  # such as ca=null; the server is then not trusted
                    context.load_verify_locations(cadata=text)
            for place in map(Path, self._certificates):
                with suppress(OSError):  # one tool's stale setting must not stop the others
                    context.load_verify_locations(**{"capath" if place.is_dir() else "cafile": place})  # type: ignore[arg-type]
            if route.client_certificate:
                context.load_cert_chain(*route.client_certificate)
            self._contexts[route] = context
        return self._contexts[route]

    async def close(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()


def cause_of(error: BaseException) -> str:
    """Say in plain words why a server was not reached. Libraries wrap the system's own error in theirs."""
    if isinstance(error, httpx2.TimeoutException):
        return "it did not answer in time"
    innermost = error
    while inner := innermost.__cause__ or innermost.__context__:
        innermost = inner.exceptions[0] if isinstance(inner, BaseExceptionGroup) else inner
    if isinstance(innermost, ConnectionRefusedError):
        return "it refused the connection, so it is probably down"
    if isinstance(innermost, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted on this machine ({innermost.verify_message})"
    return (str(innermost) or str(error) or type(error).__name__).rstrip(".")

"""Admit only the owner and their callers, and only from a page or program that means to reach this service.

There is no cookie, since a browser sends one to every port of its host. Instead the browser keeps a key in its local
storage, which only this origin can read, and sends it in a header. Following a link cannot add a header, so that gets
the entry page, whose script asks for the same address again with the key.
"""

import hmac
import re
import time
from collections.abc import Callable, Collection, Mapping

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from remit.api.caller_tokens import Callers, RefusedError
from remit.core import client_token, service_address
from remit.web.bodies import error_response

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_PROTOCOLS: dict[str, client_token.CallerProtocol] = {
    "/mcp/": "mcp",
    "/a2a/": "a2a",
    "/.well-known/agent-card.json/": "a2a",
    "/v1/": "chat",
}
TICKET_SECONDS = 120
SESSION_SECONDS = 90 * 86_400
_STREAMS = ("/news", "/api/events")  # the entry page would wait for their end
_ENTRY_PAGE = (
    '<!doctype html><html lang="en"><head><meta charset="utf-8">'
    '<script src="/static/keyed.js"></script><script src="/static/enter.js" data-key="{key}"></script>'
    "<noscript>The console needs JavaScript. Turn it on, and run `remit open`.</noscript>"
)
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _is_same_secret(offered: str, expected: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), expected.encode())


def _is_public(path: str, method: str | None) -> bool:
    is_webhook = path.startswith("/hooks/") and method == "POST"  # it is checked by its signature
    is_static_file = path.startswith("/static/") and method == "GET"  # these are the same for every workspace
    return path == "/health" or is_webhook or is_static_file


def _read_bearer_token(request: HTTPConnection) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _ask_to_sign_in(request: HTTPConnection) -> Response:
    """Answer a request that lacks the owner's token and a valid key."""
    headers = request.headers
    wants_page = "text/html" in headers.get("accept", "")
    if "x-remit-key" in headers:
        text = "This browser is not signed in. Run `remit open`, or use the link that `remit serve` printed."
        if wants_page and "x-remit-script" not in headers:
            return PlainTextResponse(text, 401)
        return error_response(401, text)
    if wants_page and request.scope.get("method") == "GET" and request.scope["path"] not in _STREAMS:
        is_navigation = headers.get("sec-fetch-mode") == "navigate"
        return HTMLResponse(_ENTRY_PAGE.format(key=""), 200 if is_navigation else 401)
    return error_response(401, "This needs the owner's token. `remit service status` shows where it is.")


class AuthMiddleware:
    """Checks every request before the app sees it, and adds the security headers to every response."""

    def __init__(
        self, app: ASGIApp, token: str, port: int, extra_hosts: Callable[[], Collection[str]], callers: Callers
    ) -> None:
        """`extra_hosts` returns the names, other than loopback, under which the service is reached."""
        self._app = app
        self._token = token
        self._port = port
        self._extra_hosts = extra_hosts
        self._callers = callers
        self._started = int(time.time())
        self._used_tickets: set[str] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _SECURITY_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        handler = self._intercept(HTTPConnection(scope)) or self._app
        await handler(scope, receive, send_with_headers)

    def _intercept(self, request: HTTPConnection) -> Response | None:
        """Return the response to send in place of the app's, or None to let the request through."""
        headers = request.headers
        path = request.scope["path"]
        method = request.scope.get("method")
        if not self._is_own_host(headers.get("host", "")):  # as when a page has pointed its own name at this machine
            return error_response(
                403, "That is not this service's name. To use a tunnel, add its name to hosts under [service]."
            )
        if "origin" in headers and not self._is_own_host(headers["origin"].partition("://")[2]):
            return error_response(403, "Pages of other origins may not use this service.")
        if _is_public(path, method):
            return None
        token = _read_bearer_token(request)
        for prefix, protocol in _PROTOCOLS.items():
            if f"{path}/".startswith(prefix):
                return self._authenticate_caller(request, token, protocol)
        if _is_same_secret(token, self._token) or self._is_valid_key(headers.get("x-remit-key", "")):
            return None
        if path == "/" and method == "GET" and self._redeem_sign_in_link(request.query_params):
            return HTMLResponse(_ENTRY_PAGE.format(key=self._make_key(int(time.time()))))
        return _ask_to_sign_in(request)

    def _is_own_host(self, host: str) -> bool:
        own_hosts = [f"{name}:{self._port}" for name in _LOOPBACK] + [name.lower() for name in self._extra_hosts()]
        return host.lower() in own_hosts

    def _make_key(self, issued: int) -> str:
        signature = hmac.digest(self._token.encode(), f"console {issued}".encode(), "sha256").hex()
        return f"{issued}.{signature}"

    def _is_valid_key(self, key: str) -> bool:
        match = re.fullmatch(r"([0-9]{1,12})\.\w+", key)
        if not match:
            return False
        issued = int(match[1])
        return _is_same_secret(key, self._make_key(issued)) and time.time() - issued < SESSION_SECONDS

    def _authenticate_caller(
        self, request: HTTPConnection, token: str, protocol: client_token.CallerProtocol
    ) -> Response | None:
        """Put the token's caller into the request's scope, or return an error."""
        if not token:
            return error_response(401, "This needs a token. The owner makes one with `remit tokens issue`.")
        try:
            if _is_same_secret(token, self._token):  # even with the owner's token, it is a program that speaks
                request.scope["caller"] = self._callers.described(protocol, protocol)
            else:
                request.scope["caller"] = self._callers.bearer_of(token, protocol)
        except RefusedError as error:
            return error_response(401, str(error))
        return None

    def _redeem_sign_in_link(self, query: Mapping[str, str]) -> bool:
        """Return whether the query has the owner's token or a fresh ticket. A ticket works only once."""
        ticket = query.get("ticket", "")
        match = re.fullmatch(r"([0-9]{1,12})\.(\w+)\.\w+", ticket)
        if not match:
            return _is_same_secret(query.get("token", ""), self._token)
        issued, nonce = int(match[1]), match[2]
        is_expired = issued < max(self._started, time.time() - TICKET_SECONDS)
        if is_expired or ticket in self._used_tickets:
            return False
        if not _is_same_secret(ticket, service_address.ticket(self._token, issued, nonce)):
            return False
        self._used_tickets.add(ticket)
        return True

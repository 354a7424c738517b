"""Who gets in: only the owner and their callers, and only from a page or a program that means to reach this service.

There is no cookie, since a browser sends one to every port of its host. A browser keeps a key in its local storage,
which only this origin can read, and sends it in a header. A navigation cannot do that, so it gets the entry page,
whose script asks for the same address again with the key.
"""

import hmac
import re
import secrets
import time
from collections.abc import Callable, Collection, Mapping

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from remit.api.callers import Callers, RefusedError
from remit.core import client_token, service_address
from remit.store.fs.files import write_atomically
from remit.store.fs.layout import Layout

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
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def token_of(layout: Layout) -> str:
    """It is made once. Deleting its file and restarting makes a new one."""
    path = layout.root / service_address.TOKEN
    if not path.exists() or len(path.read_bytes().strip()) < 20:
        write_atomically(path, secrets.token_urlsafe(32).encode(), mode=0o600)
    return path.read_text().strip()


def refusal(status: int, text: str) -> Response:
    return JSONResponse({"error": text}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())


class AuthMiddleware:
    def __init__(
        self, app: ASGIApp, token: str, port: int, hosts: Callable[[], Collection[str]], callers: Callers
    ) -> None:
        """`hosts` are further names under which it is reached."""
        self._app, self._token, self._port, self._hosts = app, token, port, hosts
        self._callers = callers
        self._began, self._used = int(time.time()), set[str]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        await (self._instead(HTTPConnection(scope)) or self._app)(scope, receive, guarded)

    def _is_ours(self, host: str) -> bool:
        return host.lower() in (*(f"{name}:{self._port}" for name in _LOOPBACK), *map(str.lower, self._hosts()))

    def _instead(self, request: HTTPConnection) -> Response | None:
        headers, path, method = request.headers, request.scope["path"], request.scope.get("method")
        if not self._is_ours(headers.get("host", "")):  # as when a page has pointed its own name at this machine
            return refusal(403, "That is not this service's name. A tunnel's belongs in hosts under [service].")
        if "origin" in headers and not self._is_ours(headers["origin"].partition("://")[2]):
            return refusal(403, "Pages of other origins may not use this service.")
        if path == "/health" or (path.startswith("/hooks/") and method == "POST"):  # a webhook is signed
            return None
        if path.startswith("/static/") and method == "GET":  # the same files for every workspace
            return None
        scheme, _, offered = headers.get("authorization", "").partition(" ")
        offered = offered.strip() * (scheme.lower() == "bearer")
        if door := next((door for start, door in _PROTOCOLS.items() if f"{path}/".startswith(start)), None):
            return self._admit(request, offered, door)
        if _same(offered, self._token) or self._is_valid_key(headers.get("x-remit-key", "")):
            return None
        if (path, method) == ("/", "GET") and self._lets_in(request.query_params):
            return HTMLResponse(_ENTRY_PAGE.format(key=self._key_for(int(time.time()))))
        wants_page = "text/html" in headers.get("accept", "")
        if "x-remit-key" in headers:
            text = "This browser is not signed in. Run `remit open`, or use the link that `remit serve` printed."
            return PlainTextResponse(text, 401) if wants_page and "hx-request" not in headers else refusal(401, text)
        if wants_page and method == "GET" and path not in _STREAMS:
            is_navigation = headers.get("sec-fetch-mode") == "navigate"
            return HTMLResponse(_ENTRY_PAGE.format(key=""), 200 if is_navigation else 401)
        return refusal(401, "This needs the owner's token. `remit service status` shows where it is.")

    def _key_for(self, issued: int) -> str:
        return f"{issued}.{hmac.digest(self._token.encode(), f'console {issued}'.encode(), 'sha256').hex()}"

    def _is_valid_key(self, key: str) -> bool:
        parts = re.fullmatch(r"([0-9]{1,12})\.\w+", key)
        if not parts:
            return False
        issued = int(parts[1])
        return _same(key, self._key_for(issued)) and time.time() - issued < SESSION_SECONDS

    def _admit(self, request: HTTPConnection, token: str, door: client_token.CallerProtocol) -> Response | None:
        """With the owner's own token, it is still a program that speaks."""
        try:
            if not token:
                raise RefusedError("This needs a token. The owner makes one with `remit tokens issue`.")
            own = _same(token, self._token)
            request.scope["caller"] = (
                self._callers.described(door, door) if own else self._callers.bearer_of(token, door)
            )
        except RefusedError as error:
            return refusal(401, str(error))
        return None

    def _lets_in(self, query: Mapping[str, str]) -> bool:
        if not (parts := re.fullmatch(r"([0-9]{1,12})\.(\w+)\.\w+", given := query.get("ticket", ""))):
            return _same(query.get("token", ""), self._token)
        fresh = max(self._began, time.time() - TICKET_SECONDS) <= int(parts[1]) and given not in self._used
        if valid := fresh and _same(given, service_address.ticket(self._token, int(parts[1]), parts[2])):
            self._used.add(given)
        return valid

"""Who gets in: only the owner and their callers, and only from a page or a program that means to reach this service."""

import hmac
import re
import secrets
import time
from collections.abc import Callable, Collection, Mapping

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from remit.api.callers import Callers, RefusedError
from remit.core import caller
from remit.core.record import digest
from remit.store import service_files
from remit.store.files import write_atomically
from remit.store.layout import Layout

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_PROTOCOLS: dict[str, caller.Door] = {
    "/mcp/": "mcp",
    "/a2a/": "a2a",
    "/.well-known/agent-card.json/": "a2a",
    "/v1/": "chat",
}
TICKET_SECONDS = 120
SESSION_SECONDS = 90 * 86_400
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
    path = layout.root / service_files.TOKEN
    if not path.exists() or len(path.read_bytes().strip()) < 20:
        write_atomically(path, secrets.token_urlsafe(32).encode(), mode=0o600)
    return path.read_text().strip()


def refusal(status: int, text: str) -> Response:
    return JSONResponse({"error": text}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())


class Door:
    def __init__(
        self, app: ASGIApp, token: str, port: int, hosts: Callable[[], Collection[str]], callers: Callers
    ) -> None:
        """`hosts` are further names under which it is reached."""
        self._app, self._token, self._port, self._hosts = app, token, port, hosts
        self._callers = callers
        # Browsers send a cookie to every port of its host, so it is not the token, and not enough to change anything.
        self._cookie, self._session = f"remit-{port}", digest(f"session {token}")
        self._key = digest(f"console {token}")  # that takes this too, which a page keeps where only its origin can look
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
        scheme, _, offered = headers.get("authorization", "").partition(" ")
        offered = offered.strip() * (scheme.lower() == "bearer")
        if door := next((door for start, door in _PROTOCOLS.items() if f"{path}/".startswith(start)), None):
            return self._admit(request, offered, door)
        if _same(offered, self._token):
            return None
        if (path, method) == ("/", "GET") and self._lets_in(request.query_params):
            response, secure = RedirectResponse(f"/#key={self._key}", 303), headers.get("x-forwarded-proto") == "https"
            response.set_cookie(
                self._cookie, self._session, SESSION_SECONDS, secure=secure, httponly=True, samesite="strict"
            )
            return response
        known = _same(request.cookies.get(self._cookie, ""), self._session)
        if known and (method in ("GET", "HEAD") or _same(headers.get("x-remit-key", ""), self._key)):
            return None
        if "hx-request" in headers or "text/html" in headers.get("accept", ""):
            text = "This browser is not signed in. Run `remit open`, or use the link that `remit serve` printed."
            return refusal(401, text) if "hx-request" in headers else PlainTextResponse(text, 401)
        return refusal(401, "This needs the owner's token. `remit service status` shows where it is.")

    def _admit(self, request: HTTPConnection, token: str, door: caller.Door) -> Response | None:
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
        if valid := fresh and _same(given, service_files.ticket(self._token, int(parts[1]), parts[2])):
            self._used.add(given)
        return valid

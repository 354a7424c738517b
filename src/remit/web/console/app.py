"""Turn the table of pages and actions into routes, and their results into responses."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from weakref import WeakValueDictionary

from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response, StreamingResponse
from starlette.routing import Route

from remit.core.base import digest
from remit.core.errors import RemitError, UsageError
from remit.core.limits import BODY_BYTES, UPLOAD_BYTES
from remit.service.service import Service
from remit.store.fs.files import describe
from remit.web.api.openapi import as_json, buffered, status_of
from remit.web.auth import refusal
from remit.web.console import chat, files, library, memory, review, runs, spending, tasks, today  # noqa: F401
from remit.web.console.live_updates import LiveUpdates
from remit.web.console.render import STATIC, draw
from remit.web.console.request import ConsoleRequest, Done, Handler, Page, route

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def _assets() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in STATIC.iterdir()}


async def _given(request: Request) -> FormData:
    if "%00" in request.url.query:
        raise UsageError("The address has a null character in it.")
    if request.method != "POST":
        return FormData(request.query_params.multi_items())  # type: ignore[arg-type]
    try:
        form = await (await buffered(request, UPLOAD_BYTES)).form(max_files=50, max_part_size=BODY_BYTES)
    except (HTTPException, ValueError) as error:
        raise UsageError(f"The form cannot be read: {getattr(error, 'detail', error)}") from error
    return FormData([*request.query_params.multi_items(), *form.multi_items()])


class Console:
    def __init__(self, service: Service) -> None:
        self._service, self._upkeep, self._assets = service, LiveUpdates(service), _assets()
        self._edition = digest(b"".join(self._assets.values()))[:10]
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @contextmanager
    def kept_up(self) -> Iterator[None]:
        self._service.on_tick.append(self._upkeep.tick)
        with self._service.watched(self._upkeep.watch):
            yield

    def routes(self) -> list[Route]:
        pages = [self._route(*line.split(), handler=handler) for line, handler in route.handlers.items()]
        return [Route("/static/{name}", self._asset), Route("/news", self._news), *pages]

    async def _asset(self, request: Request) -> Response:
        if (name := request.path_params["name"]) not in self._assets:
            return refusal(404, "Not Found.")
        names_edition = request.url.query == self._edition
        kept = {"Cache-Control": "private, max-age=31536000, immutable"} if names_edition else {}
        return Response(self._assets[name], headers=kept, media_type=_TYPES[Path(name).suffix])

    async def _news(self, request: Request) -> Response:
        known = request.query_params.get("at", "")
        # With this type, proxies pass each line on at once.
        return StreamingResponse(self._upkeep.news(known), media_type="text/event-stream")

    def _route(self, method: str, path: str, *, handler: Handler) -> Route:
        async def answer(request: Request) -> Response:
            stamp, given = self._upkeep.stamp(), FormData()  # first, so that what happens meanwhile is news
            try:
                given = await _given(request)
                # A second click waits for the first, and then finds its work done.
                async with (
                    self._turns.setdefault(str(request.url), asyncio.Lock()) if method == "POST" else nullcontext()
                ):
                    result = await handler(ConsoleRequest(self._service, self._upkeep, given), **request.path_params)
            except (RemitError, OSError) as error:
                return await self.trouble(request, error)
            finally:
                await given.close()
            if isinstance(result, Done):
                return as_json(asdict(result))
            return self._drawn(result, stamp) if isinstance(result, Page) else result

        return Route(path, answer, methods=[method])

    def _drawn(self, page: Page, stamp: str) -> Response:
        service = self._service
        frame = {"stamp": stamp, "edition": self._edition, "waiting": self._upkeep.waiting()}
        now = service.settings.local(service.runtime.clock())
        return HTMLResponse(draw(page.template, now, root=service.workspace.path, **frame, **page.values), page.status)

    async def trouble(self, request: Request, error: Exception) -> Response:
        """A page for a browser that wanted one."""
        status, text = status_of(error), describe(error)
        if isinstance(error, HTTPException):
            status, text = (
                error.status_code,
                "There is no such page." if error.status_code == 404 else f"{error.detail}.",
            )
        if request.method != "GET" or "text/html" not in request.headers.get("accept", ""):
            return refusal(status, text)
        missing = status == 404
        return self._drawn(Page("trouble", {"text": text, "missing": missing}, status), self._upkeep.stamp())

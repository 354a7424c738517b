"""Turn the console's handlers into routes, and their results into responses."""

import asyncio
from dataclasses import asdict
from pathlib import Path
from weakref import WeakValueDictionary

from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response, StreamingResponse
from starlette.routing import Route

from remit.api.for_console.run_queries import RunQueries
from remit.core.base import digest
from remit.core.errors import RemitError, UsageError
from remit.core.limits import BODY_BYTES, UPLOAD_BYTES
from remit.present.text import describe_error
from remit.service.service import Service
from remit.web.bodies import error_response, json_response, limit_body, status_of

# Importing a module of pages adds its handlers to `route`.
from remit.web.console import chat, files, library, memory, review, runs, settings, spending, tasks, today  # noqa: F401
from remit.web.console.live_updates import LiveUpdates
from remit.web.console.render import STATIC, render_template
from remit.web.console.request import ActionResult, ConsoleRequest, Handler, Page, route

_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Console:
    def __init__(self, service: Service) -> None:
        self.live_updates = LiveUpdates(service)
        self._service = service
        self._runs = RunQueries(service.workspace)
        self._static_files = {path.name: path.read_bytes() for path in STATIC.iterdir()}
        self._static_version = digest(b"".join(self._static_files.values()))[:10]
        self._post_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by URL

    def build_routes(self) -> list[Route]:
        routes = [Route("/static/{name}", self._serve_static_file), Route("/news", self._stream_news)]
        for method_and_path, handler in route.handlers.items():
            method, path = method_and_path.split()
            routes.append(self._build_route(method, path, handler))
        return routes

    async def _serve_static_file(self, request: Request) -> Response:
        name = request.path_params["name"]
        if name not in self._static_files:
            return error_response(404, "Not Found.")
        headers = {}
        if request.url.query == self._static_version:
            headers["Cache-Control"] = "private, max-age=31536000, immutable"
        return Response(self._static_files[name], headers=headers, media_type=_MEDIA_TYPES[Path(name).suffix])

    async def _stream_news(self, request: Request) -> Response:
        page_stamp = request.query_params.get("at", "")
        # With this media type, proxies pass each line on at once.
        return StreamingResponse(self.live_updates.stream_news(page_stamp), media_type="text/event-stream")

    def _build_route(self, method: str, path: str, handler: Handler) -> Route:
        async def handle(request: Request) -> Response:
            stamp = self.live_updates.change_stamp()  # taken first, so that what happens meanwhile counts as news
            try:
                result = await self._call_handler(handler, request)
            except (RemitError, OSError) as error:
                return await self.handle_error(request, error)
            if isinstance(result, ActionResult):
                return json_response(asdict(result))
            if isinstance(result, Page):
                return self._render_page(result, stamp)
            return result

        return Route(path, handle, methods=[method])

    async def _call_handler(self, handler: Handler, request: Request) -> Page | ActionResult | Response:
        fields = await _read_fields(request)
        console_request = ConsoleRequest(self._service, self.live_updates, fields)
        try:
            if request.method != "POST":
                return await handler(console_request, **request.path_params)
            # A second click waits for the first, and then finds its work done.
            async with self._post_locks.setdefault(str(request.url), asyncio.Lock()):
                return await handler(console_request, **request.path_params)
        finally:
            await fields.close()

    def _render_page(self, page: Page, stamp: str) -> Response:
        html = render_template(
            page.template,
            self._service.settings.local(self._runs.now()),
            root=self._service.workspace.path,
            stamp=stamp,
            static_version=self._static_version,
            waiting=self.live_updates.count_waiting(),
            **page.values,
        )
        return HTMLResponse(html, page.status)

    async def handle_error(self, request: Request, error: Exception) -> Response:
        """Return an error page if a browser asked for a page, and otherwise the error as JSON."""
        if isinstance(error, HTTPException):
            status = error.status_code
            text = "There is no such page." if status == 404 else f"{error.detail}."
        else:
            status = status_of(error)
            text = describe_error(error)
        wants_page = request.method == "GET" and "text/html" in request.headers.get("accept", "")
        if not wants_page:
            return error_response(status, text)
        page = Page("error", {"text": text, "missing": status == 404}, status)
        return self._render_page(page, self.live_updates.change_stamp())


async def _read_fields(request: Request) -> FormData:
    """Return the query's fields, followed by the form's if the request is a post."""
    if "%00" in request.url.query:
        raise UsageError("The address has a null character in it.")
    if request.method != "POST":
        return FormData(request.query_params.multi_items())  # type: ignore[arg-type]
    try:
        limited = await limit_body(request, UPLOAD_BYTES)
        form = await limited.form(max_files=50, max_part_size=BODY_BYTES)
    except (HTTPException, ValueError) as error:
        raise UsageError(f"The form cannot be read: {getattr(error, 'detail', error)}") from error
    return FormData([*request.query_params.multi_items(), *form.multi_items()])

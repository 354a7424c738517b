"""MCP and A2A on the service's port. Their libraries are large, so each is loaded by its first request."""

import asyncio
from datetime import timedelta
from functools import cached_property
from typing import Any
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from remit.core.errors import RemitError
from remit.service.service import Service
from remit.web.api.openapi import as_json, buffered, status_of
from remit.web.auth import refusal

CARD = "/.well-known/agent-card.json"


class _Mcp:
    """With no sessions: each request names its caller, and each call is a run."""

    def __init__(self, service: Service) -> None:
        self._service = service

    @cached_property
    def _manager(self) -> "asyncio.Future[Any]":
        from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

        from remit.protocols.mcp_server import Gateway

        service, ready = self._service, asyncio.get_running_loop().create_future()
        gateway = Gateway(
            service.workspace,
            lambda context: context.request.scope["caller"],  # type: ignore[union-attr]
            service.drive,
            lambda: timedelta(minutes=service.settings.service.idle_minutes),
        )

        async def live() -> None:
            async with (manager := StreamableHTTPSessionManager(gateway.server, stateless=True)).run():
                ready.set_result(manager)
                await asyncio.Event().wait()

        service.spawn(live())
        return ready

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await asyncio.shield(self._manager)).handle_request(scope, receive, send)


class _A2a:
    def __init__(self, service: Service) -> None:
        self._service = service

    @cached_property
    def _dispatcher(self) -> Any:
        from a2a.server.context import ServerCallContext
        from a2a.server.routes.common import DefaultServerCallContextBuilder
        from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher

        from remit.protocols.a2a_server import Tasks

        class WithCaller(DefaultServerCallContextBuilder):
            def build(self, request: Request) -> ServerCallContext:
                (context := super().build(request)).state.update(caller=request.scope["caller"], **request.path_params)
                return context

        return JsonRpcDispatcher(Tasks(self._service), WithCaller())

    async def answer(self, request: Request) -> Response:
        from remit.protocols.a2a_server import card_of

        published = self._service.workspace.callers.published(request.scope["caller"])
        if (name := request.path_params.get("agent", next(iter(published), None))) not in published:
            return refusal(404, f"No such agent is published for this token. Those that are: {', '.join(published)}.")
        if request.method != "POST":
            scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else "http"
            return as_json(card_of(published[name], f"{scheme}://{request.headers['host']}/a2a/{quote(name)}"))
        try:
            answer: Response = await self._dispatcher.handle_requests(await buffered(request))
        except RemitError as error:
            return refusal(status_of(error), str(error))
        return answer


def routes(service: Service) -> list[Route]:
    a2a = _A2a(service).answer
    cards = [Route(path, a2a) for path in (CARD, "/a2a/{agent}" + CARD)]
    return [Route("/mcp", _Mcp(service)), Route("/a2a/{agent}", a2a, methods=["POST"]), *cards]

"""Serve MCP and A2A on the service's port. Their libraries are large, so each is loaded by its first request."""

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
from remit.web.bodies import error_response, json_response, limit_body, status_of

AGENT_CARD_PATH = "/.well-known/agent-card.json"


class _McpApp:
    """The MCP endpoint. It keeps no sessions: each request names its caller, and each call is a run."""

    def __init__(self, service: Service) -> None:
        self._service = service

    @cached_property
    def _session_manager(self) -> "asyncio.Future[Any]":
        from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

        from remit.protocols.mcp_server import McpGateway

        service = self._service
        ready = asyncio.get_running_loop().create_future()
        gateway = McpGateway(
            service.workspace,
            get_caller=lambda context: context.request.scope["caller"],  # type: ignore[union-attr]
            run_work=service.drive,
            get_taint_timeout=lambda: timedelta(minutes=service.settings.service.idle_minutes),
        )

        async def run_until_shutdown() -> None:
            manager = StreamableHTTPSessionManager(gateway.server, stateless=True)
            async with manager.run():
                ready.set_result(manager)
                await asyncio.Event().wait()

        service.spawn(run_until_shutdown())
        return ready

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        manager = await asyncio.shield(self._session_manager)
        await manager.handle_request(scope, receive, send)


class _A2aApp:
    """The A2A endpoints: each published agent's card, and its JSON-RPC address."""

    def __init__(self, service: Service) -> None:
        self._service = service

    @cached_property
    def _dispatcher(self) -> Any:
        from a2a.server.context import ServerCallContext
        from a2a.server.routes.common import DefaultServerCallContextBuilder
        from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher

        from remit.protocols.a2a_server import A2aHandler

        class ContextWithCaller(DefaultServerCallContextBuilder):
            def build(self, request: Request) -> ServerCallContext:
                context = super().build(request)
                context.state.update(caller=request.scope["caller"], **request.path_params)
                return context

        return JsonRpcDispatcher(A2aHandler(self._service), ContextWithCaller())

    async def handle(self, request: Request) -> Response:
        from remit.protocols.a2a_messages import build_agent_card

        published = self._service.workspace.callers.published(request.scope["caller"])
        first_published = next(iter(published), None)
        name = request.path_params.get("agent", first_published)
        if name not in published:
            names = ", ".join(published)
            return error_response(404, f"No such agent is published for this token. Those that are: {names}.")
        if request.method != "POST":
            scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else "http"
            url = f"{scheme}://{request.headers['host']}/a2a/{quote(name)}"
            return json_response(build_agent_card(published[name], url))
        try:
            response: Response = await self._dispatcher.handle_requests(await limit_body(request))
        except RemitError as error:
            return error_response(status_of(error), str(error))
        return response


def build_routes(service: Service) -> list[Route]:
    a2a = _A2aApp(service)
    return [
        Route("/mcp", _McpApp(service)),
        Route("/a2a/{agent}", a2a.handle, methods=["POST"]),
        Route(AGENT_CARD_PATH, a2a.handle),
        Route("/a2a/{agent}" + AGENT_CARD_PATH, a2a.handle),
    ]

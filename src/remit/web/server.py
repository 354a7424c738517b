"""Serve the API, the console and the protocols on a loopback port."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp

from remit.api.clients import service_discovery
from remit.core import service_address
from remit.core.errors import UsageError
from remit.service.service import Service
from remit.web import cli_socket, mounts
from remit.web.api import admin, events, openai_compat, runs  # noqa: F401 (importing them adds their endpoints)
from remit.web.api.openapi import OBJECT, endpoint, object_with
from remit.web.auth import AuthMiddleware
from remit.web.console.app import Console

DEFAULT_PORT = 7364


@endpoint("GET /health", object_with(status="string"), public=True)
async def health(service: Service, request: Request) -> object:
    """Say that the service is up."""
    answer = {"status": "ok"}
    challenge = request.query_params.get("challenge")
    if challenge:
        answer["proof"] = service_address.proof(service_discovery.owner_token(service.workspace), challenge)
    return answer


@endpoint("GET /openapi.json", OBJECT)
async def describe_api(service: Service) -> object:
    """Describe this API."""
    return endpoint.build_openapi()


@dataclass(frozen=True)
class ServerAddress:
    url: str
    token: str


class _Server(uvicorn.Server):
    """A Uvicorn server that leaves signals to the command line, and so need not wake ten times a second for them."""

    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=3,
            log_config=None,
            access_log=False,
            server_header=False,
            date_header=False,
            proxy_headers=False,
        )
        super().__init__(config)
        self.ready = asyncio.Event()
        self.stopping = asyncio.Event()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        self.ready.set()
        await self.stopping.wait()


def _listen(port: int | None) -> socket.socket:
    """Listen on the port. With none given, take the default port, or any free one if another workspace has that."""
    try:
        return socket.create_server(("127.0.0.1", DEFAULT_PORT if port is None else port), backlog=512)
    except OSError as error:
        if port is None:
            return _listen(0)
        reason = os.strerror(error.errno or 0)
        raise UsageError(f"Cannot listen on port {port}: {reason}. Choose another with --port.") from error


def _build_app(service: Service, console: Console, handle_command: cli_socket.CommandHandler | None) -> Starlette:
    routes = endpoint.build_routes(service)
    if handle_command:
        routes += cli_socket.build_routes(service, handle_command)
    routes += console.build_routes()
    routes += mounts.build_routes(service)
    return Starlette(routes=routes, exception_handlers={HTTPException: console.handle_error})


@asynccontextmanager
async def serving(
    service: Service, port: int | None = None, handle_command: cli_socket.CommandHandler | None = None
) -> AsyncIterator[ServerAddress]:
    """Serve HTTP for the length of the `with` block.

    The service's work stops before the server does, so that a client that waits for a run still gets its status.
    """
    workspace = service.workspace
    token = service_discovery.owner_token(workspace)
    console = Console(service)
    app = _build_app(service, console, handle_command)
    with _listen(service.settings.service.port if port is None else port) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = listener.getsockname()[1]
        server = _Server(AuthMiddleware(app, token, port, lambda: service.settings.service.hosts, workspace.callers))
        server_task = asyncio.create_task(server.serve([listener]))
        try:
            await server.ready.wait()
            service_discovery.publish_address(workspace, port)
            with console.live_updates.running():
                yield ServerAddress(f"http://127.0.0.1:{port}", token)
        finally:
            service_discovery.withdraw_address(workspace)
            await service.stop()
            server.stopping.set()
            await server_task

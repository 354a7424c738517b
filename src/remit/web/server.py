"""Put a service on a loopback port."""

import asyncio
import json
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request

from remit.core import service_address
from remit.core.errors import UsageError
from remit.service.service import Service
from remit.store.fs.files import write_atomically
from remit.web import cli_socket, mounts
from remit.web.api.openapi import OBJECT, endpoint, having
from remit.web.auth import AuthMiddleware, token_of
from remit.web.console.app import Console

USUAL_PORT = 7364


@endpoint("GET /health", having(status="string"), public=True)
async def health(service: Service, request: Request) -> object:
    """Say that the service is up."""
    challenge = request.query_params.get("challenge")
    return {"status": "ok"} | (
        {"proof": service_address.proof(token_of(service.runtime.layout), challenge)} if challenge else {}
    )


@endpoint("GET /openapi.json", OBJECT)
async def describe_api(service: Service) -> object:
    """Describe this API."""
    return endpoint.openapi()


@dataclass(frozen=True)
class Address:
    url: str
    token: str


class _Server(uvicorn.Server):
    """Signals are the command line's, and nothing wakes it ten times a second to look for one."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.up, self.stop = asyncio.Event(), asyncio.Event()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        self.up.set()
        await self.stop.wait()


def _bound(port: int | None) -> socket.socket:
    """With no port named, a second workspace takes any that is free."""
    try:
        return socket.create_server(("127.0.0.1", USUAL_PORT if port is None else port), backlog=512)
    except OSError as error:
        if port is None:
            return _bound(0)
        raise UsageError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another with --port."
        ) from error


@asynccontextmanager
async def serving(
    service: Service, port: int | None = None, carry: cli_socket.Carry | None = None
) -> AsyncIterator[Address]:
    """Leaving it stops the service's work first, so that whoever waits for a run is told how it stands."""
    layout, token = service.runtime.layout, token_of(service.runtime.layout)
    routes = [each.route(service) for each in endpoint.endpoints] + (cli_socket.routes(service, carry) if carry else [])
    routes += [*(console := Console(service)).routes(), *mounts.routes(service)]
    app = Starlette(routes=routes, exception_handlers={HTTPException: console.trouble})
    with _bound(service.settings.service.port if port is None else port) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = listener.getsockname()[1]
        door = AuthMiddleware(app, token, port, lambda: service.settings.service.hosts, service.workspace.callers)
        quiet = {
            "log_config": None,
            "access_log": False,
            "server_header": False,
            "date_header": False,
            "proxy_headers": False,
        }
        server = _Server(uvicorn.Config(door, lifespan="off", ws="none", timeout_graceful_shutdown=3, **quiet))  # type: ignore[arg-type]
        task, record = asyncio.create_task(server.serve([listener])), layout.root / service_address.ADDRESS
        try:
            await server.up.wait()
            write_atomically(record, json.dumps({"port": port, "pid": os.getpid()}).encode(), mode=0o600)
            with console.kept_up():
                yield Address(f"http://127.0.0.1:{port}", token)
        finally:
            record.unlink(missing_ok=True)
            await service.stop()
            server.stop.set()
            await task

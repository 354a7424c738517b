"""The connection over which the command line hands a command to the service. It is not part of the public API.

The terminal posts the command. The response streams one JSON object per line, and the terminal's replies are further
posts.
"""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from remit.core.threads import on_loop
from remit.service.service import Service
from remit.web.bodies import json_response, read_json_object


class CliConnection:
    """The service's end of the connection to one terminal."""

    def __init__(self) -> None:
        self.frames: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
        self.replies: asyncio.Queue[Any] = asyncio.Queue()
        self.gone = False
        self.task: asyncio.Task[None] | None = None
        self._put_frame = on_loop(self.frames.put_nowait)

    def send(self, frame: dict[str, Any] | None) -> None:
        """Send a frame to the terminal, from any thread. None ends the connection."""
        if not self.gone:
            self._put_frame(frame)

    async def ask(self, what: str, about: object = None) -> Any:
        """Ask the terminal something and return its reply, or None if the terminal has gone."""
        self.send({"ask": what, "about": about})
        if self.gone:
            return None
        return await self.replies.get()


CommandHandler = Callable[[dict[str, Any], CliConnection], Coroutine[Any, Any, None]]


def build_routes(service: Service, handle_command: CommandHandler) -> list[Route]:
    connections: dict[str, CliConnection] = {}

    async def start_command(request: Request) -> Response:
        command = await read_json_object(request)
        connection = CliConnection()
        connection_id = secrets.token_hex(8)

        async def stream_frames() -> AsyncIterator[str]:
            connections[connection_id] = connection
            connection.task = service.spawn(handle_command(command, connection))
            connection.task.add_done_callback(lambda _: connection.send(None))
            try:
                yield json.dumps({"line": connection_id}) + "\n"
                while frame := await connection.frames.get():
                    yield json.dumps(frame, default=str) + "\n"
            finally:
                connection.gone = True
                connection.replies.put_nowait(None)
                del connections[connection_id]

        return StreamingResponse(stream_frames(), media_type="application/x-ndjson")

    async def receive_reply(request: Request) -> Response:
        body = json.loads(await request.body())
        connection = connections.get(request.path_params["line"])
        if connection and connection.task:
            if body.get("stop"):
                connection.task.cancel()
            else:
                connection.replies.put_nowait(body.get("reply"))
        return json_response({})

    return [
        Route("/terminal", start_command, methods=["POST"]),
        Route("/terminal/{line}", receive_reply, methods=["POST"]),
    ]

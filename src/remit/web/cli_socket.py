"""The line over which the command line hands a command to the service. It is no part of the public API.

The command is posted. The answer streams one JSON object a line, and the terminal's replies are further posts.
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
from remit.web.api.openapi import as_json, object_in


class Line:
    def __init__(self) -> None:
        self.frames: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
        self.replies: asyncio.Queue[Any] = asyncio.Queue()
        self.gone = False
        self.task: asyncio.Task[None] | None = None
        self._put = on_loop(self.frames.put_nowait)

    def send(self, frame: dict[str, Any] | None) -> None:
        """From any thread. None ends the line."""
        if not self.gone:
            self._put(frame)

    async def ask(self, what: str, about: object = None) -> Any:
        """None if the terminal has gone."""
        self.send({"ask": what, "about": about})
        return None if self.gone else await self.replies.get()


Carry = Callable[[dict[str, Any], Line], Coroutine[Any, Any, None]]


def routes(service: Service, carry: Carry) -> list[Route]:
    lines: dict[str, Line] = {}

    async def opened(request: Request) -> Response:
        given, line, name = await object_in(request), Line(), secrets.token_hex(8)

        async def frames() -> AsyncIterator[str]:
            lines[name], line.task = line, service.spawn(carry(given, line))
            line.task.add_done_callback(lambda _: line.send(None))
            try:
                yield json.dumps({"line": name}) + "\n"
                while frame := await line.frames.get():
                    yield json.dumps(frame, default=str) + "\n"
            finally:
                line.gone = True
                line.replies.put_nowait(None)
                del lines[name]

        return StreamingResponse(frames(), media_type="application/x-ndjson")

    async def replied(request: Request) -> Response:
        given = json.loads(await request.body())
        if (line := lines.get(request.path_params["line"])) and line.task:
            line.task.cancel() if given.get("stop") else line.replies.put_nowait(given.get("reply"))
        return as_json({})

    return [Route("/terminal", opened, methods=["POST"]), Route("/terminal/{line}", replied, methods=["POST"])]

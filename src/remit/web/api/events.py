"""The event stream. The journal is its source, so a client that reconnects misses nothing and gets nothing twice."""

import asyncio
import json
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from remit.core.base import Record
from remit.core.updates import Delta, Notice, Update
from remit.present import to_json
from remit.service.service import Service
from remit.web.api.openapi import endpoint

PAGE = 200
LOOK = 0.5  # seconds between looks for what other processes have recorded
HEARTBEAT = 15.0


class Position(Record):
    after: Annotated[int, Field(ge=0, lt=2**62)] | None = Field(
        None, description="An event's id. By default now; for one run, its start."
    )
    run: str | None = None


def _frame(kind: str, data: object, number: int | None = None) -> str:
    return f"id: {number}\n" * (number is not None) + f"event: {kind}\ndata: {json.dumps(data, default=str)}\n\n"


async def frames(service: Service, after: int, run: str | None) -> AsyncIterator[str]:
    journal, stirred = service.runtime.journal, asyncio.Event()
    passing: deque[tuple[int, str]] = deque(maxlen=10_000)  # each with the event that it came after

    def watcher(top: str, update: Update) -> None:
        if isinstance(update, Delta | Notice) and run in (None, top):
            passing.append((journal.last()[0], _frame(type(update).__name__.lower(), {"run": top} | vars(update))))
        stirred.set()

    with service.watched(watcher):
        yield f"retry: 1000\nid: {after}\n\n"
        spoke = time.monotonic()
        while not service.closing:
            stirred.clear()
            page, out = journal.after(after, PAGE, run), []
            for after, event in page:
                while passing and passing[0][0] < after:
                    out.append(passing.popleft()[1])
                out.append(_frame("event", to_json.event(event), after))
            while passing and len(page) < PAGE:
                out.append(passing.popleft()[1])
            if out or time.monotonic() - spoke > HEARTBEAT:
                yield "".join(out) or ":\n\n"
                spoke = time.monotonic()
            with suppress(TimeoutError):
                await asyncio.wait_for(stirred.wait(), LOOK if len(page) < PAGE else 0)


@endpoint("GET /api/events", "text/event-stream")
async def stream_events(service: Service, query: Position, request: Request) -> Response:
    """Follow the journal, as server-sent events.

    Each `event` has an id, and `Last-Event-ID` goes on from one. A `delta` is more of a model's text and a `notice` a
    line for the owner; neither is stored.
    """
    run, last = query.run and service.workspace.get(query.run).id, request.headers.get("last-event-id", "")
    after = int(last) if last.isdecimal() and len(last) < 18 else query.after
    after = after if after is not None else 0 if run else service.runtime.journal.last()[0]
    return StreamingResponse(frames(service, after, run or None), media_type="text/event-stream")

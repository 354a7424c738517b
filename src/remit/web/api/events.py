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

from remit.api.for_console.run_queries import RunQueries
from remit.core.base import Record
from remit.core.updates import Delta, Notice, Update
from remit.present import to_json
from remit.service.service import Service
from remit.web.api.openapi import endpoint

PAGE_SIZE = 200
POLL_SECONDS = 0.5  # between looks for what other processes have recorded
HEARTBEAT_SECONDS = 15.0
KEEP_ALIVE = ":\n\n"  # an empty comment, which keeps an idle connection open


class EventsQuery(Record):
    after: Annotated[int, Field(ge=0, lt=2**62)] | None = Field(
        None, description="Start after the event with this id. By default now; for one run, its start."
    )
    run: str | None = None


@endpoint("GET /api/events", "text/event-stream")
async def stream_events(service: Service, query: EventsQuery, request: Request) -> Response:
    """Follow the journal, as server-sent events.

    Each `event` has an id; send it as `Last-Event-ID` to resume. A `delta` is more of a model's text, and a `notice` is
    a line for the owner. Neither of those is stored.
    """
    run = service.workspace.get(query.run).id if query.run else None
    last_seen = request.headers.get("last-event-id", "")
    if last_seen.isdecimal() and len(last_seen) < 18:
        after = int(last_seen)
    elif query.after is not None:
        after = query.after
    elif run:
        after = 0
    else:
        after = RunQueries(service.workspace).last_event_id()
    return StreamingResponse(_stream_frames(service, after, run), media_type="text/event-stream")


async def _stream_frames(service: Service, after: int, run: str | None) -> AsyncIterator[str]:
    """Yield stored events in order, with deltas and notices between them where they happened."""
    runs = RunQueries(service.workspace)
    has_news = asyncio.Event()
    unstored: deque[tuple[int, str]] = deque(maxlen=10_000)  # each frame with the id of the event that it followed

    def on_update(top_run: str, update: Update) -> None:
        if isinstance(update, Delta | Notice) and run in (None, top_run):
            frame = _format_frame(type(update).__name__.lower(), {"run": top_run} | vars(update))
            unstored.append((runs.last_event_id(), frame))
        has_news.set()

    with service.watching(on_update):
        yield f"retry: 1000\nid: {after}\n\n"
        last_sent = time.monotonic()
        while not service.closing:
            has_news.clear()
            page = runs.events_after(after, PAGE_SIZE, run)
            is_caught_up = len(page) < PAGE_SIZE
            frames = []
            for event_id, event in page:
                while unstored and unstored[0][0] < event_id:
                    frames.append(unstored.popleft()[1])
                frames.append(f"id: {event_id}\n" + _format_frame("event", to_json.event(event)))
                after = event_id
            while unstored and is_caught_up:
                frames.append(unstored.popleft()[1])
            if frames or time.monotonic() - last_sent > HEARTBEAT_SECONDS:
                yield "".join(frames) or KEEP_ALIVE
                last_sent = time.monotonic()
            with suppress(TimeoutError):
                await asyncio.wait_for(has_news.wait(), POLL_SECONDS if is_caught_up else 0)


def _format_frame(kind: str, data: object) -> str:
    return f"event: {kind}\ndata: {json.dumps(data, default=str)}\n\n"

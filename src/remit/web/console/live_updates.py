"""What the console keeps between requests: the text that is streaming, and whether a page is out of date.

A page is only ever told to redraw itself from the journal, so a dropped connection loses and repeats nothing.
"""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

from remit.api.clients.offload_slow_work import BackgroundWorkspace
from remit.api.for_console.patch_review import PatchQueries
from remit.api.for_console.run_queries import RunQueries
from remit.api.types import RunIndex
from remit.core import events as ev
from remit.core.formatting import visible
from remit.core.updates import Delta, Notice, Progress, Update
from remit.service.service import Service
from remit.web.api.events import HEARTBEAT_SECONDS, POLL_SECONDS
from remit.web.console.setup_screen import PageScreen

T = TypeVar("T")
PAUSE_SECONDS = 0.08  # between two messages to a page
MAX_REMINDERS = 3  # on a page at once; the next one shows when one is answered
MAX_UNINDEXED_EVENTS = 500  # with more, the index of runs is updated before any page asks


@dataclass
class StreamingReply:
    """A reply that is not in the journal yet."""

    text: str = ""
    status_line: str = ""


class LiveUpdates:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._runs = RunQueries(service.workspace)
        self.background = BackgroundWorkspace(service.workspace)
        self.drafts: dict[str, StreamingReply] = {}  # by run
        self.hidden_in_shares: dict[str, list[str]] = {}  # by run
        self.setup_screen = PageScreen(service, self._note_change)
        self._changes = 0  # to what pages show, other than those that the journal and the files record
        self._waiting_count = 0
        self._waiting_counted_at: object = None
        self._last_indexed_event = -MAX_UNINDEXED_EVENTS

    @contextmanager
    def running(self) -> Iterator[None]:
        """Follow the service's runs for the length of the `with` block."""
        self._service.on_tick.append(self._update_index_if_behind)
        with self._service.watching(self._update_draft):
            yield

    def _note_change(self) -> None:
        self._changes += 1

    def change_stamp(self) -> str:
        """Return a text that changes whenever a page may be out of date."""
        return f"{self._runs.change_stamp()}-{self._changes}"

    def _update_draft(self, run: str, update: Update) -> None:
        if isinstance(update, ev.Event):
            if isinstance(update.payload, ev.Replied | ev.Stopped):
                self.drafts.pop(update.run, None)
            return
        if not self._runs.is_running_here(run):
            return
        draft = self.drafts.setdefault(run, StreamingReply())
        match update:
            case Delta():
                draft.text += update.text
            case Notice():
                draft.status_line = update.text
                if update.restart:
                    draft.text = ""
            case Progress():
                draft.status_line = f"{update.label}: {update.done / (update.total or 1):.0%}"

    async def query_index(self, query: Callable[[RunIndex], T]) -> T:
        """Bring the index of runs up to date, and query it."""
        self._last_indexed_event = self._runs.last_event_id()
        return await self._runs.search(query, self._service.settings.zone)

    async def _update_index_if_behind(self) -> None:
        if self._runs.last_event_id() - self._last_indexed_event > MAX_UNINDEXED_EVENTS:
            self._service.spawn(self.query_index(lambda index: None))

    def count_waiting(self) -> int:
        """Return how many approvals and patches wait for the owner."""
        minute = self._runs.now().timestamp() // 60  # approvals expire without an event
        as_of = (self._runs.journal_version(), minute)
        if self._waiting_counted_at != as_of:
            workspace = self._service.workspace
            self._waiting_count = len(workspace.approvals()) + len(PatchQueries(workspace).pending())
            self._waiting_counted_at = as_of
        return self._waiting_count

    def _list_reminders(self) -> list[object]:
        """Return the latest reminders that wait for Done or Snooze, as a page shows them."""
        ringing = self._service.workspace.reminders.ringing()[-MAX_REMINDERS:]
        return [{"text": visible(reminder.text), "buttons": list(reminder.buttons.items())} for reminder in ringing]

    async def stream_news(self, page_stamp: str) -> AsyncIterator[str]:
        """Yield lines of JSON for a page that was rendered at that stamp. An empty line keeps the connection open."""
        has_news = asyncio.Event()
        changed_drafts = set(self.drafts)
        sent_reminders: list[object] = []

        def on_update(run: str, update: Update) -> None:
            if not isinstance(update, ev.Event):
                changed_drafts.add(run)
            has_news.set()

        with self._service.watching(on_update):
            yield "\n"
            last_sent = time.monotonic()
            while not self._service.closing:
                has_news.clear()
                messages: list[object] = [{"draft": run} for run in changed_drafts if run in self.drafts]
                changed_drafts.clear()
                stamp = self.change_stamp()
                if stamp != page_stamp:
                    page_stamp = stamp
                    messages.append({"at": stamp, "waiting": self.count_waiting()})
                reminders = self._list_reminders()
                if reminders != sent_reminders:
                    sent_reminders = reminders
                    messages.append({"reminders": reminders})
                if messages or time.monotonic() - last_sent > HEARTBEAT_SECONDS:
                    yield "\n".join(map(json.dumps, messages)) + "\n"
                    last_sent = time.monotonic()
                await asyncio.sleep(PAUSE_SECONDS)
                with suppress(TimeoutError):
                    await asyncio.wait_for(has_news.wait(), POLL_SECONDS)

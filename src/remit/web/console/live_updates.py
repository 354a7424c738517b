"""What the console knows between visits: the text that is streaming, and whether a page is out of date.

A page is only ever told to draw itself afresh, from the journal. So a dropped connection leaves no gap and no double.
"""

import asyncio
import json
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from remit.api.workspace import Workspace
from remit.core import events as ev
from remit.core.base import fingerprint
from remit.core.threads import in_thread
from remit.core.updates import Delta, Notice, Progress, Update
from remit.memory.cleanup import PLANS
from remit.search.run_index import RunIndex
from remit.service.service import Service
from remit.store.fs.files import version
from remit.store.journal import queries
from remit.web.api.events import HEARTBEAT, LOOK

T = TypeVar("T")
PACE = 0.08  # seconds between two messages to a page
BEHIND = 500  # events, after which the register catches up unasked


@dataclass
class Draft:
    """A reply that is not in the journal yet."""

    text: str = ""
    aside: str = ""


class LiveUpdates:
    def __init__(self, service: Service) -> None:
        self._service, self._runtime = service, service.runtime
        self.drafts: dict[str, Draft] = {}  # by run
        self.hidden_in_shares: dict[str, list[str]] = {}  # by run
        self._waiting: tuple[object, int] = None, 0
        self._registered = -BEHIND
        self._apart: Workspace | None = None
        self._one_apart = threading.Lock()

    def watch(self, run: str, update: Update) -> None:
        if isinstance(update, ev.Event):
            if isinstance(update.payload, ev.Replied | ev.Stopped):
                self.drafts.pop(update.run, None)
        elif run in self._runtime.driving:
            draft = self.drafts.setdefault(run, Draft())
            match update:
                case Delta():
                    draft.text += update.text
                case Notice():
                    draft.text, draft.aside = draft.text * (not update.restart), update.text
                case Progress():
                    draft.aside = f"{update.label}: {update.done / (update.total or 1):.0%}"

    async def registered(self, ask: Callable[[RunIndex], T]) -> T:
        register, zone = self._runtime.register, self._service.settings.zone
        self._registered = self._runtime.journal.last()[0]

        def work() -> T:
            register.catch_up(zone)
            return ask(register)

        return await in_thread(work)

    async def tick(self) -> None:
        if self._runtime.journal.last()[0] - self._registered > BEHIND:
            self._service.spawn(self.registered(lambda register: None))

    async def apart(self, work: Callable[[Workspace], T]) -> T:
        """For what reads much of the journal: on a thread and with connections of its own, so that runs go on."""

        def alone() -> T:
            with self._one_apart:
                self._apart = self._apart or Workspace(self._service.workspace.path)
                self._apart._runtime.clock = self._runtime.clock
                return work(self._apart)

        return await in_thread(alone)

    def waiting(self) -> int:
        """How many approvals and patches wait for the owner."""
        runtime = self._runtime
        if self._waiting[0] != (as_of := (runtime.journal.last(), runtime.clock().timestamp() // 60)):
            self._waiting = as_of, len(self._service.workspace.approvals()) + len(runtime.patches.pending())
        return self._waiting[1]

    def stamp(self) -> str:
        """It changes when what the pages show may have."""
        runtime = self._runtime
        messages = queries.open_messages_summary(runtime.journal)
        files = [version(path) for path in (runtime.layout.root / PLANS, runtime.layout.settings)]
        return fingerprint(runtime.journal.last(), messages, files, sorted(runtime.driving))[:16]

    async def news(self, known: str) -> AsyncIterator[str]:
        """Lines of JSON for a page that was drawn at that stamp. An empty line keeps the connection open."""
        stirred, writing = asyncio.Event(), set(self.drafts)

        def watcher(run: str, update: Update) -> None:
            if not isinstance(update, ev.Event):
                writing.add(run)
            stirred.set()

        with self._service.watched(watcher):
            yield "\n"
            spoke = time.monotonic()
            while not self._service.closing:
                stirred.clear()
                out: list[object] = [{"draft": run} for run in writing if run in self.drafts]
                writing.clear()
                if known != (known := self.stamp()):
                    out.append({"at": known, "waiting": self.waiting()})
                if out or time.monotonic() - spoke > HEARTBEAT:
                    yield "\n".join(map(json.dumps, out)) + "\n"
                    spoke = time.monotonic()
                await asyncio.sleep(PACE)
                with suppress(TimeoutError):
                    await asyncio.wait_for(stirred.wait(), LOOK)

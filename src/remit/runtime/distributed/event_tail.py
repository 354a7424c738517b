"""Pass the events that workers record to listeners in this process. One reading of the journal serves them all."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from remit.core import events as ev
from remit.core.errors import StorageError
from remit.core.updates import Delta, Listener
from remit.store.journal.journal import Journal

POLL_SECONDS = 0.1  # seconds


class EventTail:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._position = 0
        self._root_of: dict[str, str] = {}  # the top-level run of each run that is followed
        self._listeners: dict[str, Listener] = {}
        self._polling: asyncio.Task[None] | None = None

    @contextmanager
    def follow(self, run: str, descendants: list[str], listener: Listener) -> Iterator[None]:
        """Send the listener the new events of the run and its descendants. Call this before a worker has the run."""
        self._catch_up()
        self._root_of |= dict.fromkeys([run, *descendants], run)
        self._listeners[run] = listener
        if not self._polling:
            self._polling = asyncio.ensure_future(self._poll())
        try:
            yield
        finally:
            with suppress(StorageError):
                self._catch_up()
            del self._listeners[run]
            self._root_of = {name: root for name, root in self._root_of.items() if root != run}
            if not self._listeners and self._polling:
                self._polling.cancel()
                self._polling = None

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(StorageError):  # whoever waits for the run is told of that
                self._catch_up()

    def _catch_up(self) -> None:
        """Send the new events to their listeners, in the journal's order."""
        for _, event in sorted(self._read_new_events(), key=lambda numbered: numbered[0]):
            root = self._root_of[event.run]
            listener = self._listeners[root]
            if isinstance(event.payload, ev.Replied) and event.payload.text and event.run == root:
                listener(Delta(event.payload.text))  # workers do not stream, so the text comes whole
            listener(event)

    def _read_new_events(self) -> list[tuple[int, ev.Event]]:
        """Read the followed runs' new events, and start to follow the children that they started."""
        end = self._journal.last()[0]
        new_events: list[tuple[int, ev.Event]] = []
        runs = list(self._root_of) if end > self._position else []
        while runs:
            batch = self._journal.of_runs(runs, self._position, end)
            new_events += batch
            runs = []
            for _, event in batch:
                payload = event.payload
                if isinstance(payload, ev.ChildStarted) and payload.run and payload.run not in self._root_of:
                    self._root_of[payload.run] = self._root_of[event.run]
                    runs.append(payload.run)
        self._position = end
        return new_events

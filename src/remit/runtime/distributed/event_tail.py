"""Tell listeners here what workers record. One reading of the journal serves all of them."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from remit.core import events as ev
from remit.core.errors import StorageError
from remit.core.updates import Delta, Listener
from remit.store.journal.journal import Journal

LOOK_AGAIN = 0.1  # seconds


class EventTail:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._place = journal, 0
        self._tops: dict[str, str] = {}  # of each run that is followed
        self._listeners: dict[str, Listener] = {}
        self._looking: asyncio.Task[None] | None = None

    @contextmanager
    def of(self, run: str, below: list[str], listener: Listener) -> Iterator[None]:
        """From now on. Nobody else may be driving it yet."""
        self._catch_up()
        self._tops |= dict.fromkeys([run, *below], run)
        self._listeners[run] = listener
        self._looking = self._looking or asyncio.ensure_future(self._look())
        try:
            yield
        finally:
            with suppress(StorageError):
                self._catch_up()
            del self._listeners[run]
            self._tops = {name: top for name, top in self._tops.items() if top != run}
            if not self._listeners and self._looking:
                self._looking.cancel()
                self._looking = None

    async def _look(self) -> None:
        while True:
            await asyncio.sleep(LOOK_AGAIN)
            with suppress(StorageError):  # whoever waits for the run is told of that
                self._catch_up()

    def _catch_up(self) -> None:
        end, news = self._journal.last()[0], list[tuple[int, ev.Event]]()
        runs = list(self._tops) if end > self._place else []
        while runs:
            news += (found := self._journal.of_runs(runs, self._place, end))
            runs = []
            for _, event in found:
                if isinstance(made := event.payload, ev.ChildStarted) and made.run and made.run not in self._tops:
                    self._tops[made.run] = self._tops[event.run]
                    runs.append(made.run)
        self._place = end
        for _, event in sorted(news, key=lambda each: each[0]):
            listener = self._listeners[top := self._tops[event.run]]
            if isinstance(event.payload, ev.Replied) and event.payload.text and event.run == top:
                listener(Delta(event.payload.text))  # it comes whole
            listener(event)

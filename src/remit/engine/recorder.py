"""Append a run's events, and keep everything that is derived from them up to date."""

import secrets
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from remit.context.projection import Projection
from remit.core import events as ev
from remit.core.contract import Contract
from remit.core.conversation import Conversation
from remit.core.events import Event, Payload
from remit.core.live import Listener, ignore
from remit.core.run import Run
from remit.core.secrets import Secrets
from remit.core.trust import Trust
from remit.store.journal import Journal

Clock = Callable[[], datetime]


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    """Short enough to type, and without the letters that are mistaken for digits."""
    return "".join(secrets.choice("abcdefghjkmnpqrstuvwxyz23456789") for _ in range(10))


def turns(journal: Journal, run: str) -> list[list[Event]]:
    """The events of each turn of the conversation, from its first up to this run."""
    found = [journal.events(run)]
    while isinstance(started := found[-1][0].payload, ev.Started) and started.previous:
        found.append(journal.events(started.previous))
    return found[::-1]


class Recorder:
    """Holds one conversation. `run` is its latest turn, and the one that is written to."""

    run: Run

    def __init__(self, journal: Journal, secrets: Secrets, clock: Clock, listener: Listener = ignore) -> None:
        self.journal, self.secrets, self.clock, self.listener = journal, secrets, clock, listener
        self.conversation = Conversation()
        self.projection = Projection()

    def load(self, run: str) -> "Recorder":
        for events in turns(self.journal, run):
            for event in events:
                self.apply(event)
        return self

    def apply(self, event: Event) -> None:
        if event.sequence == 0:
            self.run = Run.fold([event])
        else:
            self.run.apply(event)
        self.conversation.apply(event)
        self.projection.apply(event)

    def start(self, run: str, contract: Contract, previous: str | None) -> None:
        trust = min([self.projection.trust, *(piece.trust for piece in contract.inputs)])
        started = self._masked(ev.Started(contract=contract, previous=previous))
        self._commit([Event(run, 0, self.clock(), started, trust)], durable=False)

    def record(
        self, *payloads: Payload, trust: Trust | None = None, sources: Sequence[str] = (), durable: bool = False
    ) -> None:
        """All or none. Without `trust`, they carry the run's. `durable` is for what must outlast a power cut."""
        run, time, cited = self.run, self.clock(), tuple(map(self.secrets.mask, sources))
        level = run.trust if trust is None else trust
        events = [
            Event(run.id, n, time, self._masked(each), level, cited) for n, each in enumerate(payloads, run.length)
        ]
        self._commit(events, durable)

    def _masked(self, payload: Payload) -> Payload:
        fields = payload.model_dump()
        masked = self.secrets.mask_all(fields)
        return payload if masked == fields else payload.model_validate(masked)

    def _commit(self, events: Sequence[Event], durable: bool) -> None:
        self.journal.append(events, durable=durable)
        for event in events:
            self.apply(event)
            self.listener(event)

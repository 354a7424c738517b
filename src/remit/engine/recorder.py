"""Append a run's events, and keep everything that is derived from them up to date."""

import secrets
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from remit.context.view_builder import ViewBuilder
from remit.core import events as ev
from remit.core.base import digest
from remit.core.conversation import Conversation
from remit.core.events import Event, Payload
from remit.core.run import Run
from remit.core.secrets import Secrets
from remit.core.trust import Trust
from remit.core.updates import Listener, ignore
from remit.store.journal.journal import Journal

Clock = Callable[[], datetime]


def now() -> datetime:
    return datetime.now(UTC)


_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"  # without those that are mistaken for digits


def new_id() -> str:
    """Short enough to type."""
    return "".join(secrets.choice(_LETTERS) for _ in range(10))


def id_for(*names: object) -> str:
    """The same for the same names. The journal lets an id start only once, so this is a claim that cannot race."""
    return "".join(_LETTERS[byte % len(_LETTERS)] for byte in bytes.fromhex(digest("\0".join(map(str, names))))[:12])


def turns(journal: Journal, run: str) -> list[list[Event]]:
    """The events of each turn of the conversation, from its first up to this run."""
    found = [journal.events(run)]
    while isinstance(started := found[-1][0].payload, ev.Started) and (started.previous or started.forked):
        earlier, length = started.forked or (started.previous or "", None)
        found.append(journal.events(earlier)[:length])
    return found[::-1]


class Recorder:
    """Holds one conversation. `run` is its latest turn, and the one that is written to."""

    run: Run

    def __init__(self, journal: Journal, secrets: Secrets, clock: Clock, listener: Listener = ignore) -> None:
        self.journal, self.secrets, self.clock, self.listener = journal, secrets, clock, listener
        self.under: str | None = None  # the run by whose lease it writes, if not its own
        self.conversation = Conversation()
        self.view_builder = ViewBuilder()

    def load(self, run: str, length: int | None = None) -> "Recorder":
        """With `length`, only that many of the run's own events."""
        *earlier, own = turns(self.journal, run)
        for event in (event for events in (*earlier, own[:length]) for event in events):
            self.apply(event)
        return self

    def apply(self, event: Event) -> None:
        if event.sequence == 0:
            self.run = Run.fold([event])
        else:
            self.run.apply(event)
        self.conversation.apply(event)
        self.view_builder.apply(event)

    def start(self, run: str, started: ev.Started, level: Trust = Trust.VERIFIED) -> None:
        """`level` is the agent's."""
        contract = started.contract
        started = started.model_copy(update={"kind": contract.kind})
        trust = min([level, contract.trust, self.view_builder.trust, *(piece.trust for piece in contract.inputs)])
        self._commit([Event(run, 0, self.clock(), self._masked(started), trust)], durable=False)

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
        self.journal.append(events, durable=durable, under=self.under)
        for event in events:
            self.apply(event)
            self.listener(event)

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

_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"  # without those that are mistaken for digits


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    """Return a random id that is short enough to type."""
    return "".join(secrets.choice(_LETTERS) for _ in range(10))


def id_for(*names: object) -> str:
    """Return an id that is always the same for the same names.

    The journal lets an id start only once, so starting a run under it is a claim that cannot race.
    """
    hashed = bytes.fromhex(digest("\0".join(map(str, names))))
    return "".join(_LETTERS[byte % len(_LETTERS)] for byte in hashed[:12])


def load_turns(journal: Journal, run: str) -> list[list[Event]]:
    """Return the events of each turn of the conversation, from its first up to this run."""
    newest_first = [journal.events(run)]
    while isinstance(started := newest_first[-1][0].payload, ev.Started):
        if started.forked:
            source, length = started.forked
            newest_first.append(journal.events(source)[:length])
        elif started.previous:
            newest_first.append(journal.events(started.previous))
        else:
            break
    return newest_first[::-1]


class Recorder:
    """Holds one conversation. `run` is its latest turn, and the one that is written to."""

    run: Run

    def __init__(self, journal: Journal, secrets: Secrets, clock: Clock, listener: Listener = ignore) -> None:
        self.journal = journal
        self.secrets = secrets
        self.clock = clock
        self.listener = listener
        self.under: str | None = None  # the run by whose lease it writes, if not its own
        self.conversation = Conversation()
        self.view_builder = ViewBuilder()

    def load(self, run: str, length: int | None = None) -> "Recorder":
        """Read the conversation up to this run. With `length`, read only that many of the run's own events."""
        *earlier_turns, own_events = load_turns(self.journal, run)
        for events in (*earlier_turns, own_events[:length]):
            for event in events:
                self.apply(event)
        return self

    def apply(self, event: Event) -> None:
        """Update the run, the conversation and the view with an event that is in the journal."""
        if event.sequence == 0:
            self.run = Run.fold([event])
        else:
            self.run.apply(event)
        self.conversation.apply(event)
        self.view_builder.apply(event)

    def start(self, run: str, started: ev.Started, level: Trust = Trust.VERIFIED) -> None:
        """Record the first event of a new run. `level` is the trust of its agent."""
        contract = started.contract
        started = started.model_copy(update={"kind": contract.kind})
        trust = min([level, contract.trust, self.view_builder.trust, *(part.trust for part in contract.inputs)])
        self._append([Event(run, 0, self.clock(), self._mask_secrets(started), trust)], durable=False)

    def record(
        self, *payloads: Payload, trust: Trust | None = None, sources: Sequence[str] = (), durable: bool = False
    ) -> None:
        """Append all the events or none.

        Without `trust`, they carry the run's. `durable` is for what must outlast a power cut.
        """
        time = self.clock()
        masked_sources = tuple(map(self.secrets.mask, sources))
        if trust is None:
            trust = self.run.trust
        events = [
            Event(self.run.id, sequence, time, self._mask_secrets(payload), trust, masked_sources)
            for sequence, payload in enumerate(payloads, self.run.length)
        ]
        self._append(events, durable)

    def _mask_secrets(self, payload: Payload) -> Payload:
        fields = payload.model_dump()
        masked = self.secrets.mask_all(fields)
        return payload if masked == fields else payload.model_validate(masked)

    def _append(self, events: Sequence[Event], durable: bool) -> None:
        self.journal.append(events, durable=durable, under=self.under)
        for event in events:
            self.apply(event)
            self.listener(event)

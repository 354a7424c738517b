"""A run is a fold over its events: resuming one is reading them again."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from remit.core import events as ev
from remit.core.contract import Contract, Limits
from remit.core.events import Event, Status
from remit.core.model import Usage
from remit.core.policy import Rule
from remit.core.record import fingerprint
from remit.core.trust import Trust
from remit.core.view import Call

_AFTER_A_GAP = (
    ev.Driven,
    ev.Stopped,
    ev.Undone,
    ev.Cleaned,
    ev.Changed,
)  # the process may have been dead before one of these


@dataclass
class Attempt:
    """How far one call has got."""

    call: Call
    asked: ev.Asked | None = None
    answered: ev.Answered | None = None
    began: ev.Began | None = None
    edited: dict[str, Any] | None = None  # the arguments that the owner put in their place
    change: ev.Changed | None = None
    result: ev.Finished | None = None
    sources: tuple[str, ...] = ()
    result_mark: str = ""  # equal for equal results
    mark: str = ""  # equal for equal calls with equal results


@dataclass
class Step:
    """One reply of the model, and the calls in it."""

    reply: ev.Replied
    attempts: dict[str, Attempt]
    trust: Trust  # the run's, when the model chose these calls
    nudged: bool = False


@dataclass
class Run:
    id: str
    contract: Contract
    previous: str | None
    started: datetime
    updated: datetime
    trust: Trust
    status: Status = Status.RUNNING
    reason: str = ""
    breaker: str | None = None
    model: str = ""
    limits: Limits = field(default_factory=Limits)
    rules: tuple[Rule, ...] = ()
    choice: str | None = None
    overrides: dict[str, float] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0  # time driven, not time parked
    briefed: bool = False
    sources: tuple[str, ...] = ()
    steps: list[Step] = field(default_factory=list, repr=False)
    forgiven: int = 0  # steps before the owner last overrode a breaker
    changes: list[ev.Changed] = field(default_factory=list, repr=False)  # not yet undone
    judged: set[tuple[str, str]] = field(default_factory=set, repr=False)  # items whose use has been recorded
    patches: list[str] = field(default_factory=list)  # the ids of those that it proposed
    length: int = 1

    @classmethod
    def fold(cls, events: Iterable[Event]) -> "Run":
        first, *rest = events
        assert isinstance(first.payload, ev.Started)
        run = cls(first.run, first.payload.contract, first.payload.previous, first.time, first.time, first.trust)
        for event in rest:
            run.apply(event)
        return run

    @property
    def answer(self) -> str | None:
        return self.steps[-1].reply.text if self.status is Status.DONE and self.steps else None

    @property
    def deleted(self) -> list[str]:
        """The files that were there before the run, and that it removed."""
        first = {change.path: change for change in reversed(self.changes)}
        last = {change.path: change for change in self.changes}
        return [path for path, change in last.items() if change.after is None and first[path].before]

    @property
    def attempts(self) -> list[Attempt]:
        return [attempt for step in self.steps for attempt in step.attempts.values()]

    @property
    def open_attempts(self) -> list[Attempt]:
        """The calls of the last step that have no result yet."""
        return [each for step in self.steps[-1:] for each in step.attempts.values() if not each.result]

    def apply(self, event: Event) -> None:
        if self.status is Status.RUNNING and self.briefed and not isinstance(event.payload, _AFTER_A_GAP):
            self.seconds += max(0.0, (event.time - self.updated).total_seconds())
        self.updated, self.length, self.trust = event.time, event.sequence + 1, min(self.trust, event.trust)
        match payload := event.payload:
            case ev.Driven():
                if self.status in (Status.HALTED, Status.FAILED):
                    self.forgiven = len(self.steps)
                self.model, self.limits, self.rules = payload.model, payload.limits, payload.rules
                self.choice, self.overrides = payload.choice, payload.overrides
                self.status, self.reason, self.breaker = Status.RUNNING, "", None
            case ev.Briefed():
                self.briefed, self.sources = True, event.sources
            case ev.Replied():
                self.steps.append(Step(payload, {call.id: Attempt(call) for call in payload.calls}, event.trust))
                self.usage += payload.usage
            case ev.Consulted():
                self.usage += payload.usage
            case ev.Proposed():
                self.patches.append(payload.id)
            case ev.Used():
                self.judged.add(payload.item)
            case ev.Nudged():
                self.steps[-1].nudged = True
            case ev.Asked() | ev.Answered() | ev.Began() | ev.Changed() | ev.Finished():
                self._advance(payload, event.sources)
            case ev.Stopped():
                self.status, self.reason, self.breaker = payload.status, payload.reason, payload.breaker
                if payload.breaker == "minutes":
                    self.seconds = max(self.seconds, self.limits.minutes * 60)
            case ev.Undone():
                self.changes = [change for change in self.changes if change.path not in payload.paths]

    def _advance(
        self, payload: ev.Asked | ev.Answered | ev.Began | ev.Changed | ev.Finished, sources: tuple[str, ...]
    ) -> None:
        # The call is unknown only when the reply that made it was erased.
        attempt = self.steps[-1].attempts.get(payload.call) or Attempt(Call(id=payload.call, name=ev.ERASED))
        match payload:
            case ev.Asked():
                attempt.asked, attempt.answered = payload, None
            case ev.Answered():
                attempt.answered = payload
                attempt.edited = attempt.edited if payload.arguments is None else payload.arguments
            case ev.Began():
                attempt.began, attempt.asked, attempt.answered = payload, None, None
            case ev.Changed():
                attempt.change = attempt.change if payload.by_command else payload
                self.changes.append(payload)
            case ev.Finished():
                attempt.result, attempt.sources = payload, sources
                if payload.outcome == "error":  # a file is replaced whole or not at all
                    self.changes = [change for change in self.changes if change is not attempt.change]
                attempt.result_mark = fingerprint(payload.outcome, payload.text, payload.saw, sources)
                attempt.mark = attempt.call.signature + attempt.result_mark

"""A run is a fold over its events: resuming one is reading them again."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from remit.core import events as ev
from remit.core.base import fingerprint
from remit.core.contract import Contract, DirectCall
from remit.core.events import Event, Failure, Status
from remit.core.grant import Grant, Limits
from remit.core.json_output import as_text, json_in
from remit.core.model import Usage
from remit.core.policy import Rule
from remit.core.trust import Trust
from remit.core.view import Call

_AFTER_A_GAP = (
    ev.RunConfigured,
    ev.Stopped,
    ev.Undone,
    ev.Cleaned,
    ev.Changed,
    ev.ChangedMeanwhile,
    ev.RepositoryChanged,
)  # the process may have been dead before one of these
_ASKS_BACK = re.compile(r"[\s*#]*INPUT NEEDED[\s*]*:[\s*]*(.+)", re.S)
MOST_FRUITLESS = 3  # for the service, which it may be bringing down
GOING_NOWHERE = ("repetition", "similarity", "relevance")


@dataclass
class CallState:
    """How far one call has got."""

    call: Call
    by: str = "model"
    asked: ev.ApprovalRequested | None = None
    answered: ev.ApprovalAnswered | None = None
    began: ev.CallStarted | None = None
    paused: bool = False  # its command has had to wait for the owner's answer about a download
    edited: dict[str, Any] | None = None  # the arguments that the owner put in their place
    change: ev.Changed | None = None
    result: ev.Finished | None = None
    sources: tuple[str, ...] = ()
    trust: Trust = Trust.VERIFIED  # of its result
    result_mark: str = ""  # equal for equal results
    mark: str = ""  # equal for equal calls with equal results


@dataclass
class Step:
    """One reply of the model, and the calls in it."""

    reply: ev.Replied
    attempts: dict[str, CallState]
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
    parent: str | None = None
    forked: tuple[str, int] | None = None
    status: Status = Status.RUNNING
    failure: Failure | None = None
    verified: bool = False
    reason: str = ""
    breaker: str | None = None
    model: str = ""
    limits: Limits = field(default_factory=Limits)
    rules: tuple[Rule, ...] = ()
    choice: str | None = None
    overrides: dict[str, float] = field(default_factory=dict)
    token: str = field(default="", repr=False)
    grant: Grant = field(default_factory=Grant, repr=False)
    own_usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0  # time driven, not time parked
    briefed: bool = False
    given: tuple[str, ...] = ()  # the sources that went with the request
    steps: list[Step] = field(default_factory=list, repr=False)
    forgiven: int = 0  # steps before the owner last overrode a breaker
    changes: list[ev.Changed] = field(default_factory=list, repr=False)  # not yet undone
    changes_between_turns: list[ev.Changed] = field(default_factory=list, repr=False)  # its jobs', or the owner's
    changes_meanwhile: list[ev.ChangedMeanwhile] = field(default_factory=list, repr=False)
    repository_changes: list[ev.RepositoryChanged] = field(default_factory=list, repr=False)
    jobs: tuple[ev.JobState, ...] = field(default=(), repr=False)  # as it left them
    container: bool = field(default=False, repr=False)
    undone: bool = field(default=False, repr=False)  # at least in part
    judged: set[tuple[str, str]] = field(default_factory=set, repr=False)  # items whose use has been recorded
    patches: list[str] = field(default_factory=list)  # the ids of those that it proposed
    inner: dict[str, CallState] = field(default_factory=dict, repr=False)  # the calls that no reply holds
    checks: dict[str, ev.Checked] = field(default_factory=dict, repr=False)  # since it was last revived
    nudges: list[ev.ReminderAdded] = field(default_factory=list, repr=False)
    contracts: dict[str, ev.ChildStarted] = field(default_factory=dict, repr=False)  # by slot
    returns: dict[str, ev.ChildReturned] = field(default_factory=dict, repr=False)
    routes: dict[str, ev.Routed] = field(default_factory=dict, repr=False)
    staged: dict[str, ev.WriteStaged] = field(default_factory=dict, repr=False)  # by path
    landed: set[str] = field(default_factory=set, repr=False)
    conclusion: str | None = field(default=None, repr=False)
    advised: set[str] = field(default_factory=set, repr=False)
    conclusions: int = 0
    switched: bool = False  # it has changed pattern, and taken the result
    reported: str | None = None  # why it says that it cannot do the work
    revivals: int = 0  # times that it was resumed after failing or halting
    fruitless: int = 0  # times that it was taken up since it last got anywhere
    length: int = 1

    @classmethod
    def fold(cls, events: Iterable[Event]) -> "Run":
        first, *rest = events
        assert isinstance(first.payload, ev.Started)
        run = cls(first.run, first.payload.contract, first.payload.previous, first.time, first.time, first.trust)
        run.parent, run.forked = first.payload.parent, first.payload.forked
        for event in rest:
            run.apply(event)
        return run

    @property
    def last_words(self) -> str:
        return self.conclusion if self.conclusion is not None else self.steps[-1].reply.text if self.steps else ""

    @property
    def question(self) -> str | None:
        """What it asks of the agent that gave it the task. One that has staged writes must stand by them instead."""
        asked = self.contract.task and not self.staged and _ASKS_BACK.match(self.last_words)
        return asked[1] if asked else None

    @property
    def answer(self) -> str | None:
        """Plain JSON, if the contract has a schema."""
        if self.status is not Status.DONE or not (self.steps or self.conclusions):
            return None
        with suppress(ValueError):
            return self.last_words if self.contract.output_schema is None else as_text(json_in(self.last_words))
        return self.last_words  # it was erased

    @property
    def value(self) -> Any:
        """The answer, parsed. None unless the contract has a schema and the run is done."""
        with suppress(ValueError):
            return None if self.contract.output_schema is None else json_in(self.answer or "")

    @property
    def usage(self) -> Usage:
        """With that of all the runs below it."""
        return sum((each.usage for each in self.returns.values()), self.own_usage)

    @property
    def children(self) -> list[str]:
        return [each.run for each in self.contracts.values() if each.run and each.act.starts_a_run]

    @property
    def sources(self) -> tuple[str, ...]:
        """The passages that went with the request, then what it and its children read."""
        read = (source for attempt in self.attempts for source in attempt.sources)
        return tuple(dict.fromkeys([*self.given, *read, *(c for each in self.returns.values() for c in each.cites)]))

    @property
    def deleted(self) -> list[str]:
        """The files that were there before the run, and that it removed and did not just move."""
        first = {change.path: change for change in reversed(self.changes)}
        last = {change.path: change for change in self.changes}
        origins: dict[str, str] = {}  # of the files that were moved, by where each is now
        for change in self.changes:
            if change.moved_from:
                origins[change.path] = origins.pop(change.moved_from, change.moved_from)
        moved = {origin for path, origin in origins.items() if last[path].after}
        return [path for path in last if last[path].after is None and first[path].before and path not in moved]

    @property
    def can_be_undone(self) -> bool:
        """Whether it has changes left, or a file went missing while its jobs ran."""
        if self.changes or self.repository_changes or any(change.after_crash for change in self.changes_meanwhile):
            return True
        return any(change.before and not change.after for change in self.changes_between_turns)

    @property
    def attempts(self) -> list[CallState]:
        return [attempt for step in self.steps for attempt in step.attempts.values()] + list(self.inner.values())

    @property
    def open_attempts(self) -> list[CallState]:
        """The calls of the last step that have no result yet."""
        return [each for step in self.steps[-1:] for each in step.attempts.values() if not each.result]

    @property
    def questions(self) -> list[CallState]:
        """The calls that wait for the owner."""
        unfinished = [*self.open_attempts, *(each for each in self.inner.values() if not each.result)]
        return [each for each in unfinished if each.asked and not each.answered]

    def apply(self, event: Event) -> None:
        payload, working = event.payload, self.briefed or self.contracts or self.inner
        if self.status is Status.RUNNING and working and not isinstance(payload, _AFTER_A_GAP):
            self.seconds += max(0.0, (event.time - self.updated).total_seconds())
        self.updated, self.length = event.time, event.sequence + 1
        if not (isinstance(payload, ev.Labelled) and payload.by):
            self.trust = min(self.trust, event.trust)
        if isinstance(payload, ev.Replied | ev.Finished | ev.ChildReturned | ev.Stopped):
            self.fruitless = 0
        match payload:
            case ev.RunConfigured():
                self.fruitless, self.seconds = self.fruitless + 1, self.seconds + payload.waited
                if self.status in (Status.HALTED, Status.FAILED):
                    self._revive()
                self.model, self.limits, self.rules = payload.model, payload.limits, payload.rules
                self.choice, self.overrides = payload.choice, payload.overrides
                self.container = payload.container
                self.token, self.grant = payload.token, payload.grant
                self.status, self.reason, self.breaker, self.failure = Status.RUNNING, "", None, None
            case ev.ContextAdded():
                self.briefed, self.given = True, event.sources
            case ev.Replied():
                self.steps.append(Step(payload, {call.id: CallState(call) for call in payload.calls}, event.trust))
                self.own_usage += payload.usage
            case ev.SideCallMade() | ev.CaseEvaluated():
                self.own_usage += payload.usage
            case ev.PatchProposed() if not payload.automatic:
                self.patches.append(payload.id)
            case ev.Used():
                self.judged.add(payload.item)
            case ev.ReminderAdded():
                self.nudges.append(payload)
                self.conclusion = self.reported = None
                for step in self.steps[-1:]:
                    step.nudged = True
            case ev.JobsListed():
                self.jobs = payload.jobs
            case ev.Changed() if payload.between_turns:
                self.changes_between_turns.append(payload)
            case (
                ev.ApprovalRequested()
                | ev.ApprovalAnswered()
                | ev.CallStarted()
                | ev.Paused()
                | ev.Changed()
                | ev.Finished()
            ):
                self._advance(payload, event)
            case ev.Stopped():
                self.status, self.reason, self.breaker = payload.status, payload.reason, payload.breaker
                self.failure, self.verified = failure_of(payload), payload.verified
                if payload.breaker == "minutes":
                    self.seconds = max(self.seconds, self.limits.minutes * 60)
            case ev.ChangedMeanwhile():
                self.changes_meanwhile.append(payload)
            case ev.RepositoryChanged():
                self.repository_changes.append(payload)
            case ev.Undone():
                self._drop_undone(payload)
            case _:
                self._apply_contractual(payload)

    def _drop_undone(self, undone: ev.Undone) -> None:
        paths = set(undone.paths)

        def is_left(change: ev.Changed | ev.RepositoryChanged) -> bool:
            return change.path not in paths or undone.call not in (None, change.call)

        if undone.between_turns:
            self.changes_between_turns = list(filter(is_left, self.changes_between_turns))
            self.changes_meanwhile = [change for change in self.changes_meanwhile if change.path not in paths]
        else:
            self.changes = list(filter(is_left, self.changes))
            self.repository_changes = list(filter(is_left, self.repository_changes))
            self.undone = self.undone or not undone.call

    def _revive(self) -> None:
        """The owner has overridden its ending, so what failed may be tried again."""
        self.forgiven, self.revivals, self.checks = len(self.steps), self.revivals + 1, {}
        for slot, each in self.returns.items():
            self.returns[slot] = each.model_copy(update={"final": False}) if each.failure else each

    def _apply_contractual(self, payload: ev.Payload) -> None:
        match payload:
            case ev.InnerCallMade():
                call = Call(id=payload.call, name=payload.name, arguments=payload.arguments)
                self.inner[call.id] = CallState(call, payload.by)
            case ev.Checked():
                self.checks[payload.key] = payload
            case ev.ChildStarted():
                self.contracts[payload.slot] = payload
                self.reported = payload.why if payload.act is DirectCall.REPORT_FAILURE else self.reported
            case ev.ChildReturned():
                self.returns[payload.slot] = payload
            case ev.Routed():
                self.routes[payload.slot] = payload
            case ev.WriteStaged():
                first = self.staged.get(payload.path, payload)
                kept = {"before": first.before, "mode": payload.mode or first.mode}
                self.staged[payload.path] = payload.model_copy(update=kept | {"level": min(first.level, payload.level)})
            case ev.WritesCommitted():
                if payload.key == self.id:  # its own, and it may go on to stage more
                    self.staged.clear()
                else:
                    self.landed.add(payload.key)
            case ev.Concluded():
                self.conclusion, self.conclusions = payload.text, self.conclusions + 1
                self.switched = "switch" in self.routes

    def _advance(
        self,
        payload: ev.ApprovalRequested | ev.ApprovalAnswered | ev.CallStarted | ev.Paused | ev.Changed | ev.Finished,
        event: Event,
    ) -> None:
        # The call is unknown when the reply that made it was erased, and for writes that land.
        latest, sources = self.steps[-1].attempts if self.steps else {}, event.sources
        known = latest.get(payload.call) or self.inner.get(payload.call)
        attempt = known or CallState(Call(id=payload.call, name=ev.ERASED))
        match payload:
            case ev.ApprovalRequested():
                attempt.asked, attempt.answered = payload, None
            case ev.ApprovalAnswered():
                attempt.answered = payload
                attempt.edited = attempt.edited if payload.arguments is None else payload.arguments
            case ev.CallStarted():
                attempt.began, attempt.asked, attempt.answered = payload, None, None
            case ev.Paused():
                attempt.paused = True
            case ev.Changed():
                attempt.change = attempt.change if payload.by_command else payload
                self.changes.append(payload)
            case ev.Finished():
                attempt.result, attempt.sources, attempt.trust = payload, sources, event.trust
                self.advised.add(payload.advice)
                if payload.outcome == "error":  # a file is replaced whole or not at all
                    self.changes = [change for change in self.changes if change is not attempt.change]
                attempt.result_mark = fingerprint(payload.outcome, payload.text, payload.saw, sources)
                attempt.mark = attempt.call.signature + attempt.result_mark


def failure_of(stop: ev.Stopped) -> Failure | None:
    if stop.failure:
        return stop.failure
    if stop.status is Status.HALTED:
        return (
            Failure.STUCK
            if stop.breaker in GOING_NOWHERE
            else Failure.TIMEOUT
            if stop.breaker == "minutes"
            else Failure.LIMIT
        )
    return {Status.FAILED: Failure.MODEL, Status.CANCELLED: Failure.CANCELLED}.get(stop.status)

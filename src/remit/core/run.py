"""A run's state. It is computed by folding the run's events, so resuming a run is reading them again."""

import re
from collections.abc import Iterable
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

# The process may have been dead before one of these events, so the time up to them is not counted.
_AFTER_A_GAP = (
    ev.RunConfigured,
    ev.Stopped,
    ev.Undone,
    ev.Cleaned,
    ev.Changed,
    ev.ChangedMeanwhile,
    ev.RepositoryChanged,
)
_INPUT_NEEDED = re.compile(r"[\s*#]*INPUT NEEDED[\s*]*:[\s*]*(.+)", re.S)
MAX_RESUMES_WITHOUT_PROGRESS = (
    3  # resumes without progress before the service gives up, since the run may be crashing it
)
STUCK_BREAKERS = ("repetition", "similarity", "relevance")  # the breakers that mean that a run is stuck


@dataclass
class CallState:
    """How far one tool call has got: its approval, its start and its result."""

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
    result_fingerprint: str = ""  # equal for equal results
    mark: str = ""  # equal for equal calls with equal results


@dataclass
class Step:
    """One reply of the model, and the calls in it."""

    reply: ev.Replied
    call_states: dict[str, CallState]  # by call id
    trust: Trust  # the run's, when the model chose these calls
    has_reminder: bool = False  # a reminder followed it


@dataclass
class Run:
    """The state of one run, as of the last event that was applied."""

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
    seconds: float = 0.0  # time spent running, not time spent waiting
    has_context: bool = False  # its context has been added
    given: tuple[str, ...] = ()  # the sources that went with the request
    steps: list[Step] = field(default_factory=list, repr=False)
    steps_before_resume: int = 0  # steps before the owner last overrode a breaker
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
    landed: set[str] = field(default_factory=set, repr=False)  # the keys of the staged writes that it has applied
    conclusion: str | None = field(default=None, repr=False)
    advised: set[str] = field(default_factory=set, repr=False)
    conclusions: int = 0
    switched: bool = False  # it has changed pattern, and taken the result
    reported_failure: str | None = None  # why it says that it cannot do the work
    revivals: int = 0  # times that it was resumed after failing or halting
    resumes_without_progress: int = 0  # times that it was started or resumed since it last made progress
    length: int = 1  # in events

    @classmethod
    def fold(cls, events: Iterable[Event]) -> "Run":
        """Build a run from all of its events, in order."""
        first, *rest = events
        started = first.payload
        assert isinstance(started, ev.Started)
        run = cls(
            id=first.run,
            contract=started.contract,
            previous=started.previous,
            started=first.time,
            updated=first.time,
            trust=first.trust,
            parent=started.parent,
            forked=started.forked,
        )
        for event in rest:
            run.apply(event)
        return run

    @property
    def final_text(self) -> str:
        """The run's conclusion if it has one, or else the model's last reply."""
        if self.conclusion is not None:
            return self.conclusion
        return self.steps[-1].reply.text if self.steps else ""

    @property
    def question(self) -> str | None:
        """What the run asks of the agent that gave it an A2A task. A run with staged writes cannot ask."""
        if not self.contract.task or self.staged:
            return None
        match = _INPUT_NEEDED.match(self.final_text)
        return match[1] if match else None

    @property
    def answer(self) -> str | None:
        """The answer, or None unless the run is done. It is plain JSON if the contract has a schema."""
        if self.status is not Status.DONE or not (self.steps or self.conclusions):
            return None
        if self.contract.output_schema is None:
            return self.final_text
        try:
            return as_text(json_in(self.final_text))
        except ValueError:  # it was erased
            return self.final_text

    @property
    def value(self) -> Any:
        """The answer, parsed. None unless the contract has a schema and the run is done."""
        if self.contract.output_schema is None:
            return None
        try:
            return json_in(self.answer or "")
        except ValueError:
            return None

    @property
    def usage(self) -> Usage:
        """The usage of this run and of all the runs below it."""
        return sum((child.usage for child in self.returns.values()), self.own_usage)

    @property
    def children(self) -> list[str]:
        """The ids of the runs that this one started."""
        return [child.run for child in self.contracts.values() if child.run and child.act.starts_a_run]

    @property
    def sources(self) -> tuple[str, ...]:
        """The passages that went with the request, then what the run and its children read."""
        read = [source for state in self.call_states for source in state.sources]
        cited = [source for child in self.returns.values() for source in child.cites]
        return tuple(dict.fromkeys([*self.given, *read, *cited]))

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
    def call_states(self) -> list[CallState]:
        """All of the run's calls: the model's, then the inner ones."""
        return [state for step in self.steps for state in step.call_states.values()] + list(self.inner.values())

    @property
    def open_calls(self) -> list[CallState]:
        """The calls of the last step that have no result yet."""
        if not self.steps:
            return []
        return [state for state in self.steps[-1].call_states.values() if not state.result]

    @property
    def questions(self) -> list[CallState]:
        """The calls that wait for the owner."""
        unfinished = [*self.open_calls, *(state for state in self.inner.values() if not state.result)]
        return [state for state in unfinished if state.asked and not state.answered]

    def apply(self, event: Event) -> None:
        """Update the state with the run's next event."""
        payload = event.payload
        self._track_time_and_trust(event)
        if isinstance(payload, ev.Replied | ev.Finished | ev.ChildReturned | ev.Stopped):
            self.resumes_without_progress = 0
        match payload:
            case ev.RunConfigured():
                self._configure(payload)
            case ev.ContextAdded():
                self.has_context = True
                self.given = event.sources
            case ev.Replied():
                self.steps.append(Step(payload, {call.id: CallState(call) for call in payload.calls}, event.trust))
                self.own_usage += payload.usage
            case ev.SideCallMade() | ev.CaseEvaluated():
                self.own_usage += payload.usage
            case ev.PatchProposed() if not payload.automatic:
                self.patches = [*(name for name in self.patches if name != payload.replaces), payload.id]
            case ev.Used():
                self.judged.add(payload.item)
            case ev.ReminderAdded():
                self.nudges.append(payload)
                self.conclusion = None
                self.reported_failure = None
                if self.steps:
                    self.steps[-1].has_reminder = True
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
                self._apply_call_event(payload, event)
            case ev.Stopped():
                self._stop(payload)
            case ev.ChangedMeanwhile():
                self.changes_meanwhile.append(payload)
            case ev.RepositoryChanged():
                self.repository_changes.append(payload)
            case ev.Undone():
                self._drop_undone(payload)
            case _:
                self._apply_contract_event(payload)

    def _track_time_and_trust(self, event: Event) -> None:
        has_begun_work = self.has_context or self.contracts or self.inner
        if self.status is Status.RUNNING and has_begun_work and not isinstance(event.payload, _AFTER_A_GAP):
            self.seconds += max(0.0, (event.time - self.updated).total_seconds())
        self.updated = event.time
        self.length = event.sequence + 1
        labels_another_runs_write = isinstance(event.payload, ev.Labelled) and event.payload.by
        if not labels_another_runs_write:
            self.trust = min(self.trust, event.trust)

    def _configure(self, configured: ev.RunConfigured) -> None:
        self.resumes_without_progress += 1
        self.seconds += configured.waited
        if self.status in (Status.HALTED, Status.FAILED):
            self._revive()
        self.model = configured.model
        self.limits = configured.limits
        self.rules = configured.rules
        self.choice = configured.choice
        self.overrides = configured.overrides
        self.container = configured.container
        self.token = configured.token
        self.grant = configured.grant
        self.status = Status.RUNNING
        self.reason = ""
        self.breaker = None
        self.failure = None

    def _stop(self, stopped: ev.Stopped) -> None:
        self.status = stopped.status
        self.reason = stopped.reason
        self.breaker = stopped.breaker
        self.failure = failure_of(stopped)
        self.verified = stopped.verified
        if stopped.breaker == "minutes":
            self.seconds = max(self.seconds, self.limits.minutes * 60)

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
        """Let what failed be tried again, since the owner has resumed a failed or halted run."""
        self.steps_before_resume = len(self.steps)
        self.revivals += 1
        self.checks = {}
        for slot, child in self.returns.items():
            if child.failure:
                self.returns[slot] = child.model_copy(update={"final": False})

    def _apply_contract_event(self, payload: ev.Payload) -> None:
        match payload:
            case ev.InnerCallMade():
                call = Call(id=payload.call, name=payload.name, arguments=payload.arguments)
                self.inner[call.id] = CallState(call, payload.by)
            case ev.Checked():
                self.checks[payload.key] = payload
            case ev.ChildStarted():
                self.contracts[payload.slot] = payload
                if payload.act is DirectCall.REPORT_FAILURE:
                    self.reported_failure = payload.why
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
                self.conclusion = payload.text
                self.conclusions += 1
                self.switched = "switch" in self.routes

    def _apply_call_event(
        self,
        payload: ev.ApprovalRequested | ev.ApprovalAnswered | ev.CallStarted | ev.Paused | ev.Changed | ev.Finished,
        event: Event,
    ) -> None:
        state = self._call_state(payload.call)
        match payload:
            case ev.ApprovalRequested():
                state.asked = payload
                state.answered = None
            case ev.ApprovalAnswered():
                state.answered = payload
                if payload.arguments is not None:
                    state.edited = payload.arguments
            case ev.CallStarted():
                state.began = payload
                state.asked = None
                state.answered = None
            case ev.Paused():
                state.paused = True
            case ev.Changed():
                if not payload.by_command:
                    state.change = payload
                self.changes.append(payload)
            case ev.Finished():
                state.result = payload
                state.sources = event.sources
                state.trust = event.trust
                self.advised.add(payload.advice)
                if payload.outcome == "error":  # a file is replaced whole or not at all
                    self.changes = [change for change in self.changes if change is not state.change]
                state.result_fingerprint = fingerprint(payload.outcome, payload.text, payload.saw, event.sources)
                state.mark = state.call.signature + state.result_fingerprint

    def _call_state(self, call_id: str) -> CallState:
        """Return the call's state, or a blank one if its reply was erased or it stands for applied staged writes."""
        latest = self.steps[-1].call_states if self.steps else {}
        return latest.get(call_id) or self.inner.get(call_id) or CallState(Call(id=call_id, name=ev.ERASED))


def failure_of(stop: ev.Stopped) -> Failure | None:
    """Return why the run failed, working it out from the status and breaker if the event does not say."""
    if stop.failure:
        return stop.failure
    if stop.status is not Status.HALTED:
        return {Status.FAILED: Failure.MODEL, Status.CANCELLED: Failure.CANCELLED}.get(stop.status)
    if stop.breaker in STUCK_BREAKERS:
        return Failure.STUCK
    if stop.breaker == "minutes":
        return Failure.TIMEOUT
    return Failure.LIMIT

"""Read from the journal what came of an approval, and put it into the words that every front end uses."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from remit.core import events as ev
from remit.core.errors import NotFoundError
from remit.core.events import Event, Status
from remit.core.formatting import one_line
from remit.core.run import Run
from remit.engine.calls.approvals import Approval, reason_for_asking_again
from remit.runtime.runner import Runner
from remit.triggers.proposed_actions import title_of

State = Literal["open", "approved", "running", "done", "rejected", "not done"]
ALREADY_ANSWERED = "That has been answered already."


@dataclass(frozen=True)
class ApprovalOutcome:
    state: State
    detail: str = ""
    title: str | None = None  # of the item on the action sheet that it is

    @property
    def text(self) -> str:
        if self.title:
            word = {"rejected": "Skipped"}.get(self.state, self.state.capitalize())
            return f"{word}: {self.title}\n{self.detail}".strip()
        word = {"done": "Approved", "running": "Approved"}.get(self.state, self.state.capitalize())
        return f"{word}. {self.detail}".strip()

    def needs_own_message(self, run: Run) -> bool:
        """Whether the run's own report would leave this out. Except for an action, that is only the model's answer."""
        is_reported = self.title and run.status is not Status.WAITING
        return self.state not in ("done", "rejected") and not is_reported

    def reply_to_late_answer(self, approved: bool) -> tuple[str, bool]:
        """Return what to tell an owner who answers a closed approval, and whether it went as they wish."""
        if self.state == "not done":
            return self.text, False
        if approved == (self.state == "rejected"):
            return f"{ALREADY_ANSWERED} {self.text}", False
        return ALREADY_ANSWERED, True


def outcome_of(runtime: Runner, approval: str) -> ApprovalOutcome:
    """Follow the approval's call from its question on. Raises NotFoundError if it was never asked."""
    journal = runtime.journal
    records = runtime.records
    for event in journal.latest("asked", "id", approval.strip().lower(), 1):
        if isinstance(event.payload, ev.ApprovalRequested):
            run = records.get(event.run)
            root = records.get(records.top_of(event.run))
            later = [other for other in journal.events(run.id) if other.sequence > event.sequence]
            state, detail = _follow_call(event.payload, later, root, runtime.clock())
            return ApprovalOutcome(state, detail, title_of(run) if run.contract.action else None)
    raise NotFoundError(f'No approval "{approval}" is waiting. `remit approvals` lists those that are.')


def find_waiting_approval(runtime: Runner, approval: str | Approval, approved: bool) -> Approval:
    """Find the approval that the owner answers. If it no longer waits, NotFoundError says what became of it."""
    try:
        return runtime.records.approval(approval)
    except NotFoundError as error:
        name = approval.id if isinstance(approval, Approval) else approval
        outcome = outcome_of(runtime, name)
        if outcome.state == "open":  # its run is at work on another call
            raise
        raise NotFoundError(outcome.reply_to_late_answer(approved)[0]) from error


def _follow_call(request: ev.ApprovalRequested, later: list[Event], root: Run, now: datetime) -> tuple[State, str]:
    """Return the call's state after the `later` events, and a sentence about it."""
    state: State = "open"
    repeat: ev.ApprovalRequested | None = None  # a later question about the same call, while that is unanswered
    for payload in (event.payload for event in later if getattr(event.payload, "call", None) == request.call):
        match payload:
            case ev.ApprovalAnswered(approved=False):
                return "rejected", ""
            case ev.ApprovalAnswered():
                state = "approved"
                repeat = None
            case ev.CallStarted():
                state = "running"
            case ev.ApprovalRequested():
                state = "open"
                repeat = payload
            case ev.Finished(outcome="ok"):
                return "done", ""
            case ev.Finished(outcome="skipped"):
                return "not done", "It was withdrawn, since the conversation went on."
            case ev.Finished():
                return "not done", one_line(payload.text.removeprefix("Error: "), 300)
    if root.status not in (Status.RUNNING, Status.WAITING):
        if state == "running":
            return "not done", f"It was cut off, and may have had some effect. {root.reason}"
        return "not done", f"It was withdrawn. {root.reason}"
    if repeat:
        return "not done", reason_for_asking_again(repeat.reason) or f"It asks again: {repeat.reason}."
    if state == "open":
        return ("open", "") if now < request.expires else ("not done", "The question has expired.")
    if root.status is Status.WAITING:
        progress = "It has begun" if state == "running" else "It has not run yet"
        return state, f"{progress}, and waits for your answer to another question."
    return state, "It is still running." if state == "running" else "It has not run yet."

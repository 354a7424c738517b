"""What came of an approval, read from the journal. The terminal, the console and the chats say it in these words."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from remit.core import events as ev
from remit.core.errors import NotFoundError
from remit.core.events import Event, Status
from remit.core.formatting import one_line
from remit.core.run import Run
from remit.engine.calls.approvals import Approval, why_again
from remit.runtime.runner import Runner
from remit.triggers.proposed_actions import title_of

State = Literal["open", "approved", "running", "done", "rejected", "not done"]
ALREADY = "That has been answered already."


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

    def needs_telling(self, run: Run) -> bool:
        """Whether the run's own report would leave it out. That has only the model's word, unless it is an action's."""
        is_reported = self.title and run.status is not Status.WAITING
        return self.state not in ("done", "rejected") and not is_reported

    def after_late_answer(self, approved: bool) -> tuple[str, bool]:
        """What to tell an owner who answers an approval that is closed, and whether things are as they wish."""
        if self.state == "not done":
            return self.text, False
        if approved == (self.state == "rejected"):
            return f"{ALREADY} {self.text}", False
        return ALREADY, True


def outcome_of(runtime: Runner, approval: str) -> ApprovalOutcome:
    """Follow the approval's call from its question on. Raises NotFoundError if it was never asked."""
    journal, records = runtime.journal, runtime.records
    for event in journal.latest("asked", "id", approval.strip().lower(), 1):
        if isinstance(event.payload, ev.ApprovalRequested):
            run, top = records.get(event.run), records.get(records.top_of(event.run))
            later = [each for each in journal.events(run.id) if each.sequence > event.sequence]
            state, detail = _follow(event.payload, later, top, runtime.clock())
            return ApprovalOutcome(state, detail, title_of(run) if run.contract.action else None)
    raise NotFoundError(f'No approval "{approval}" is waiting. `remit approvals` lists those that are.')


def waiting_approval(runtime: Runner, approval: str | Approval, approved: bool) -> Approval:
    """Find the approval that the owner answers. If it no longer waits, NotFoundError says what became of it."""
    try:
        return runtime.records.approval(approval)
    except NotFoundError as error:
        name = approval.id if isinstance(approval, Approval) else approval
        outcome = outcome_of(runtime, name)
        if outcome.state == "open":  # its run is at work on another call
            raise
        raise NotFoundError(outcome.after_late_answer(approved)[0]) from error


def _follow(asked: ev.ApprovalRequested, later: list[Event], top: Run, now: datetime) -> tuple[State, str]:
    state: State = "open"
    again: ev.ApprovalRequested | None = None  # a later question about the same call, while that is unanswered
    for payload in (event.payload for event in later if getattr(event.payload, "call", None) == asked.call):
        match payload:
            case ev.ApprovalAnswered(approved=False):
                return "rejected", ""
            case ev.ApprovalAnswered():
                state, again = "approved", None
            case ev.CallStarted():
                state = "running"
            case ev.ApprovalRequested():
                state, again = "open", payload
            case ev.Finished(outcome="ok"):
                return "done", ""
            case ev.Finished(outcome="skipped"):
                return "not done", "It was withdrawn, since the conversation went on."
            case ev.Finished():
                return "not done", one_line(payload.text.removeprefix("Error: "), 300)
    if top.status not in (Status.RUNNING, Status.WAITING):
        if state == "running":
            return "not done", f"It was cut off, and may have had some effect. {top.reason}"
        return "not done", f"It was withdrawn. {top.reason}"
    if again:
        return "not done", why_again(again.reason) or f"It asks again: {again.reason}."
    if state == "open":
        return ("open", "") if now < asked.expires else ("not done", "The question has expired.")
    if top.status is Status.WAITING:
        progress = "It has begun" if state == "running" else "It has not run yet"
        return state, f"{progress}, and waits for your answer to another question."
    return state, "It is still running." if state == "running" else "It has not run yet."

"""What came of an approval, read from the journal. The console and the chats say it in these words."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from remit.api.records import Records
from remit.api.wording import one_line
from remit.core import events as ev
from remit.core.errors import NotFoundError
from remit.core.events import Event, Status
from remit.core.run import Run
from remit.engine.approvals import why_again
from remit.engine.tree import descend
from remit.store.journal import Journal
from remit.triggers.actions import title_of

State = Literal["open", "approved", "running", "done", "rejected", "not done"]
ALREADY = "That has been answered already."


@dataclass(frozen=True)
class Outcome:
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

    def after_late_answer(self, approved: bool) -> tuple[str, bool]:
        """What to tell an owner who answers an approval that is closed, and whether things are as they wish."""
        if self.state == "not done":
            return self.text, False
        if approved == (self.state == "rejected"):
            return f"{ALREADY} {self.text}", False
        return ALREADY, True


def outcome_of(journal: Journal, records: Records, top: str, approval: str, now: datetime) -> Outcome:
    """Follow the approval's call from its question on. `top` is the run at the top of its tree."""
    for run, events in descend(journal, [top]):
        for place, event in enumerate(events):
            if isinstance(event.payload, ev.Asked) and event.payload.id == approval:
                state, detail = _follow(event.payload, events[place + 1 :], records.get(top), now)
                return Outcome(state, detail, title_of(run) if run.contract.action else None)
    raise NotFoundError(f'Run {top} has no approval "{approval}".')


def _follow(asked: ev.Asked, later: list[Event], top: Run, now: datetime) -> tuple[State, str]:
    state: State = "open"
    for payload in (event.payload for event in later if getattr(event.payload, "call", None) == asked.call):
        match payload:
            case ev.Answered(approved=False):
                return "rejected", ""
            case ev.Answered():
                state = "approved"
            case ev.Began():
                state = "running"
            case ev.Asked():
                return "not done", why_again(payload.reason) or f"It asks again: {payload.reason}."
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
    if state == "open":
        return ("open", "") if now < asked.expires else ("not done", "The question has expired.")
    if top.status is Status.WAITING:
        progress = "It has begun" if state == "running" else "It has not run yet"
        return state, f"{progress}, and waits for your answer to another question."
    return state, "It is still running." if state == "running" else "It has not run yet."

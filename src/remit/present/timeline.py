"""A run step by step, for a page: what the model saw, what it said, and what came of its calls."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from remit.context.breakdown import Breakdown, account
from remit.context.view_builder import ViewBuilder
from remit.core import events as ev
from remit.core.conversation import Conversation
from remit.core.events import Event
from remit.core.formatting import one_line
from remit.core.policy import Decision
from remit.core.run import CallState, Run
from remit.core.view import View
from remit.present.wording import note_on


@dataclass
class TimelineStep:
    """Number 0 is what came before the first step."""

    number: int
    time: datetime
    reply: ev.Replied | None = None
    view: Breakdown | None = None
    seen: View | None = None
    calls: list[str] = field(default_factory=list)  # by id, a script's and a check's too
    notes: list[tuple[str, bool]] = field(default_factory=list)


@dataclass
class Timeline:
    run: Run
    chapters: list[TimelineStep]
    decisions: dict[str, Decision]  # by call
    verdicts: dict[str, bool]  # the owner's, by call
    lowered_by: str | None

    @property
    def attempts(self) -> dict[str, CallState]:
        return {each.call.id: each for each in self.run.attempts}


def build_timeline(turns: Sequence[Sequence[Event]], steps: range | None = None) -> Timeline:
    """Of the last of a conversation's turns. With `steps`, only those chapters; with one, also all that it saw."""
    projection, conversation, run = ViewBuilder(), Conversation(), Run.fold(turns[-1])
    told, briefed = Timeline(run, [TimelineStep(0, run.started)], {}, {}, None), ev.ContextAdded()
    for event in (event for turn in turns for event in turn):
        match payload := event.payload:
            case _ if event.run != run.id:
                pass
            case ev.ContextAdded():
                briefed = payload
            case ev.Replied():
                wanted = steps is None or len(told.chapters) in steps
                view = account(projection, briefed.window, briefed.library) if wanted else None
                seen = projection.view() if wanted and steps and len(steps) == 1 else None
                calls = [call.id for call in payload.calls]
                told.chapters.append(TimelineStep(len(told.chapters), event.time, payload, view, seen, calls))
            case ev.InnerCallMade():
                told.chapters[-1].calls.append(payload.call)
            case ev.ChildReturned(final=True) if (made := run.contracts[payload.slot]).agent and made.act.starts_a_run:
                said = f"{payload.failure or payload.status}. {one_line(payload.reason or payload.text, 200)}"
                told.chapters[-1].notes.append((f"{made.agent}: {said}", bool(payload.failure)))
            case ev.CallAuthorized() if payload.decision:
                told.decisions[payload.call] = payload.decision
            case ev.ApprovalAnswered():
                told.verdicts[payload.call] = payload.approved
        if event.run == run.id and (note := note_on(event)):
            told.chapters[-1].notes.append(note)
        projection.apply(event)
        conversation.apply(event)
    told.lowered_by = conversation.lowered_by.get(run.trust)
    told.chapters = [each for each in told.chapters if steps is None or max(each.number, 1) in steps]
    return told

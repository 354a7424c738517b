"""A run step by step: what the model saw, what it said, and what came of its calls. Every front end draws this."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from remit.context.breakdown import Breakdown, build_breakdown
from remit.context.view_builder import ViewBuilder
from remit.core import events as ev
from remit.core.conversation import Conversation
from remit.core.events import Event
from remit.core.formatting import one_line
from remit.core.policy import Decision
from remit.core.run import CallState, Run
from remit.core.view import View
from remit.present import wording


@dataclass(frozen=True)
class TimelineEntry:
    """One thing that happened in a step."""

    kind: Literal["answer", "approval", "result", "child", "note"]
    text: str
    is_warning: bool = False
    result: ev.Finished | None = None


@dataclass
class TimelineStep:
    """One reply of the model, and what followed it. Step 0 is what came before the first reply."""

    number: int
    time: datetime
    reply: ev.Replied | None = None
    view: Breakdown | None = None
    seen: View | None = None
    calls: list[str] = field(default_factory=list)  # ids, including those that a script or a check made
    entries: list[TimelineEntry] = field(default_factory=list)  # in the order in which they happened

    @property
    def notes(self) -> list[tuple[str, bool]]:
        """The entries that are not about a call or the answer, each with whether it is a warning."""
        return [(entry.text, entry.is_warning) for entry in self.entries if entry.kind in ("child", "note")]


@dataclass
class Timeline:
    run: Run
    steps: list[TimelineStep]
    decisions: dict[str, Decision] = field(default_factory=dict)  # the gate's, by call
    verdicts: dict[str, bool] = field(default_factory=dict)  # the owner's, by call
    lowered_by: str | None = None

    @property
    def call_states(self) -> dict[str, CallState]:
        return {state.call.id: state for state in self.run.call_states}


def build_timeline(turns: Sequence[Sequence[Event]], steps: range | None = None, *, views: bool = True) -> Timeline:
    """Build the timeline of a conversation's last turn, or only of these `steps` of it.

    With `views`, each step also gets a breakdown of what the model saw. That needs the earlier turns, and is slower.
    """
    run = Run.fold(turns[-1])
    timeline = Timeline(run, [TimelineStep(0, run.started)])
    call_labels = _call_labels(run)
    for event in turns[-1]:
        _add_event(timeline, event, call_labels)
    if views:
        _add_views(timeline, turns, steps)
    if steps is not None:
        timeline.steps = [step for step in timeline.steps if max(step.number, 1) in steps]
    return timeline


def _call_labels(run: Run) -> dict[str, str]:
    """Return a line that describes each of the run's calls, by id."""
    labels = {call.id: wording.call_line(call) for step in run.steps for call in step.reply.calls}
    for call_id, state in run.inner.items():
        caller = "" if state.by == "runtime" else f"{state.by}: "
        labels[call_id] = caller + wording.call_line(state.call)
    return labels


def _add_event(timeline: Timeline, event: Event, call_labels: dict[str, str]) -> None:
    payload = event.payload
    entries = timeline.steps[-1].entries
    match payload:
        case ev.Replied():
            calls = [call.id for call in payload.calls]
            timeline.steps.append(TimelineStep(len(timeline.steps), event.time, payload, calls=calls))
        case ev.Concluded():
            entries.append(TimelineEntry("answer", payload.text))
        case ev.InnerCallMade():
            timeline.steps[-1].calls.append(payload.call)
        case ev.CallAuthorized() if payload.decision:
            timeline.decisions[payload.call] = payload.decision
        case ev.ApprovalRequested():
            text = f"? {call_labels.get(payload.call)}: {payload.reason} ({payload.id})"
            entries.append(TimelineEntry("approval", text, is_warning=True))
        case ev.ApprovalAnswered():
            timeline.verdicts[payload.call] = payload.approved
            if payload.arguments is not None and payload.call in timeline.call_states:
                edited = wording.as_edited(timeline.call_states[payload.call])
                call_labels[payload.call] = f"{wording.call_line(edited)} (as you edited it)"
            verb = "approved" if payload.approved else "rejected"
            entries.append(TimelineEntry("approval", f"You {verb} {call_labels.get(payload.call)}", is_warning=True))
        case ev.Finished():
            text = f"{call_labels.get(payload.call)} · {payload.outcome} · {event.trust.name}"
            entries.append(TimelineEntry("result", text, result=payload))
        case ev.ChildReturned(final=True):
            child = timeline.run.contracts[payload.slot]
            if child.agent and child.act.starts_a_run:
                ending = f"{payload.failure or payload.status}. {one_line(payload.reason or payload.text, 200)}"
                entries.append(TimelineEntry("child", f"{child.agent}: {ending}", bool(payload.failure)))
        case _:
            note = wording.timeline_note(event)
            if note:
                entries.append(TimelineEntry("note", *note))


def _add_views(timeline: Timeline, turns: Sequence[Sequence[Event]], steps: range | None) -> None:
    """Replay the conversation to find what the model saw at each step. A single step also gets its whole view."""
    view_builder = ViewBuilder()
    conversation = Conversation()
    context = ev.ContextAdded()
    remaining_steps = iter(timeline.steps[1:])
    for turn in turns:
        for event in turn:
            is_own = event.run == timeline.run.id
            if is_own and isinstance(event.payload, ev.ContextAdded):
                context = event.payload
            if is_own and isinstance(event.payload, ev.Replied):
                step = next(remaining_steps)
                if steps is None or step.number in steps:
                    step.view = build_breakdown(view_builder, context.window, context.library)
                if steps == range(step.number, step.number + 1):
                    step.seen = view_builder.view()
            view_builder.apply(event)
            conversation.apply(event)
    timeline.lowered_by = conversation.lowered_by.get(timeline.run.trust)

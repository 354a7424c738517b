"""Rebuild every view and decision of a run from its events, with no model call and no effect."""

from dataclasses import dataclass

from remit.core import events as ev
from remit.core.events import Event, Status
from remit.core.view import View
from remit.engine.breakers import Breakers
from remit.engine.loop import find_ending
from remit.engine.recorder import Recorder, turns
from remit.guard import gate

_NOT_OF_THE_LOOP = ("minutes", "budget", "usd", "tokens", "relevance", "rounds")


@dataclass(frozen=True)
class Rebuilt:
    sequence: int
    kind: str  # view, decision or ending
    summary: str
    same: bool  # as what was recorded
    view: View | None = None


def replay(recorder: Recorder, run: str) -> list[Rebuilt]:
    """`recorder` is an empty one. Nothing is recorded with it."""
    rebuilt = []
    for events in turns(recorder.journal, run):
        for event in events:
            if event.run == run and (again := _rebuild(recorder, event)):
                rebuilt.append(again)
            recorder.apply(event)
    return rebuilt


def _rebuild(before: Recorder, event: Event) -> Rebuilt | None:
    match payload := event.payload:
        case ev.Replied():
            view = before.view_builder.view()
            summary = f"step {len(before.run.steps) + 1}, about {view.tokens:,} tokens"
            return Rebuilt(event.sequence, "view", summary, view.hash == payload.view, view)
        case ev.CallAuthorized() if action := payload.action:
            decision = gate.decide(action, before.run.rules, before.run.trust)
            summary = f"{decision.verdict} {action.tool}: {decision.reason}"
            same = bool(payload.decision and decision.verdict == payload.decision.verdict)
            return Rebuilt(event.sequence, "decision", summary, same)
        # The clock, other runs' spending and a team's members are not among this run's events.
        case ev.Stopped(status=Status.DONE | Status.HALTED) if (
            payload.breaker not in _NOT_OF_THE_LOOP and not payload.failure
        ):
            if not ((stop := find_ending(before.run, Breakers())) or before.run.steps):
                return None  # upkeep, such as an evolution, which is no loop
            same = bool(stop and (stop.status, stop.breaker) == (payload.status, payload.breaker))
            return Rebuilt(event.sequence, "ending", f"{stop.status} {stop.reason}".strip() if stop else "none", same)
    return None

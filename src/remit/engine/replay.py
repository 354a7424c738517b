"""Rebuild every view and decision of a run from its events, with no model call and no effect."""

from dataclasses import dataclass

from remit.core import events as ev
from remit.core.events import Event, Status
from remit.core.run import Run
from remit.core.view import View
from remit.engine.breakers import Breakers
from remit.engine.loop import find_ending
from remit.engine.recorder import Recorder, load_turns
from remit.guard import gate

# These halts depend on the clock, other runs' spending or a team's members, which are not among this run's events.
_UNREPLAYABLE_BREAKERS = ("minutes", "budget", "usd", "tokens", "relevance", "rounds")


@dataclass(frozen=True)
class ReplayedEvent:
    """One view, decision or ending, worked out again."""

    sequence: int
    kind: str  # view, decision or ending
    summary: str
    same: bool  # as what was recorded
    view: View | None = None


def replay(recorder: Recorder, run: str) -> list[ReplayedEvent]:
    """Replay the run with an empty recorder. Nothing is recorded."""
    results = []
    for events in load_turns(recorder.journal, run):
        for event in events:
            rebuilt = _rebuild(recorder, event) if event.run == run else None
            if rebuilt:
                results.append(rebuilt)
            recorder.apply(event)
    return results


def _rebuild(recorder: Recorder, event: Event) -> ReplayedEvent | None:
    """Work the event out again. The recorder holds all that came before it."""
    payload = event.payload
    if isinstance(payload, ev.Replied):
        view = recorder.view_builder.view()
        summary = f"step {len(recorder.run.steps) + 1}, about {view.tokens:,} tokens"
        return ReplayedEvent(event.sequence, "view", summary, view.hash == payload.view, view)
    if isinstance(payload, ev.CallAuthorized) and payload.action:
        decision = gate.decide(payload.action, recorder.run.rules, recorder.run.trust)
        summary = f"{decision.verdict} {payload.action.tool}: {decision.reason}"
        same = bool(payload.decision and decision.verdict == payload.decision.verdict)
        return ReplayedEvent(event.sequence, "decision", summary, same)
    if isinstance(payload, ev.Stopped):
        return _rebuild_ending(recorder.run, event.sequence, payload)
    return None


def _rebuild_ending(run: Run, sequence: int, recorded: ev.Stopped) -> ReplayedEvent | None:
    if recorded.status not in (Status.DONE, Status.HALTED):
        return None
    if recorded.breaker in _UNREPLAYABLE_BREAKERS or recorded.failure:
        return None
    stop = find_ending(run, Breakers())
    if stop:
        same = (stop.status, stop.breaker) == (recorded.status, recorded.breaker)
        return ReplayedEvent(sequence, "ending", f"{stop.status} {stop.reason}".strip(), same)
    if not run.steps:  # a built-in job, such as an evolution, which has no loop
        return None
    return ReplayedEvent(sequence, "ending", "none", same=False)

"""The runs below a run."""

from collections.abc import Iterable, Iterator
from typing import Any

from remit.core import events as ev
from remit.core.conversation import as_call
from remit.core.events import Event, Failure, Status
from remit.core.run import Run
from remit.engine.recorder import Recorder
from remit.engine.stop import failed
from remit.store.journal.journal import Journal


def descend(journal: Journal, runs: Iterable[str]) -> Iterator[tuple[Run, list[Event]]]:
    """Each of the runs, then those below it. A crash can leave one that was contracted and never started."""
    for name in filter(journal.started, runs):
        yield (run := Run.fold(events := journal.events(name))), events
        yield from descend(journal, run.children)


def lineage_of(journal: Journal, run: str | None) -> list[tuple[str, str]]:
    found = []
    while run and (started := journal.started(run)):
        found.append((run, started.contract.agent))
        run = started.parent
    return found


def calls_in(events: Iterable[Event]) -> dict[str, dict[str, Any]]:
    """By id. A call counts from the moment it is allowed, so that runs side by side cannot both slip under a bound."""
    decided: dict[str, dict[str, Any]] = {}
    made: dict[str, dict[str, Any]] = {}
    for payload in (event.payload for event in events):
        if isinstance(payload, ev.CallAuthorized) and payload.action and payload.decision:
            decided[payload.call] = as_call(payload.action)
            made |= {payload.call: decided[payload.call]} if payload.decision.verdict == "allow" else {}
        elif isinstance(payload, ev.CallStarted) and payload.call in decided:
            made[payload.call] = decided[payload.call]
        elif isinstance(payload, ev.Finished) and payload.call in made:
            made[payload.call]["ok"] = payload.outcome != "error"
    return made


def abandon(recorder: Recorder, runs: Iterable[str], stop: ev.Stopped | None = None) -> None:
    """End those of the runs, and of the runs below, that wait or were cut off. Nobody else may be driving them."""
    journal = recorder.journal
    unfinished = [name for name in runs if journal.started(name) and journal.status(name) is not Status.DONE]
    for run, _ in list(descend(journal, unfinished)):
        if run.status in (Status.WAITING, Status.RUNNING):
            ending = stop or failed(Failure.CANCELLED, "Its parent went on without it.")
            other = Recorder(journal, recorder.secrets, recorder.clock).load(run.id)
            other.under = recorder.run.id if hasattr(recorder, "run") else None
            other.record(ending)

"""Walk the tree of runs, as the journal has it."""

from collections.abc import Iterable, Iterator
from typing import Any

from remit.core import events as ev
from remit.core.conversation import as_call
from remit.core.events import Event, Failure, Status
from remit.core.run import Run
from remit.engine.recorder import Recorder
from remit.engine.stop import failed
from remit.store.journal.journal import Journal


def walk_runs(journal: Journal, runs: Iterable[str]) -> Iterator[tuple[Run, list[Event]]]:
    """Yield each of the runs with its events, followed by the runs below it."""
    for run_id in runs:
        if not journal.started(run_id):  # a crash can leave a child that has a contract and never started
            continue
        events = journal.events(run_id)
        run = Run.fold(events)
        yield run, events
        yield from walk_runs(journal, run.children)


def lineage_of(journal: Journal, run: str | None) -> list[tuple[str, str]]:
    """Return the id and the agent's name of the run, then of each ancestor."""
    lineage = []
    while run and (started := journal.started(run)):
        lineage.append((run, started.contract.agent))
        run = started.parent
    return lineage


def calls_in(events: Iterable[Event]) -> dict[str, dict[str, Any]]:
    """Return the calls that a run has made, by id.

    A call counts from the moment it is allowed, so that runs side by side cannot both slip under a limit.
    """
    judged: dict[str, dict[str, Any]] = {}
    made: dict[str, dict[str, Any]] = {}
    for event in events:
        payload = event.payload
        if isinstance(payload, ev.CallAuthorized) and payload.action and payload.decision:
            judged[payload.call] = as_call(payload.action)
            if payload.decision.verdict == "allow":
                made[payload.call] = judged[payload.call]
        elif isinstance(payload, ev.CallStarted) and payload.call in judged:
            made[payload.call] = judged[payload.call]
        elif isinstance(payload, ev.Finished) and payload.call in made:
            made[payload.call]["ok"] = payload.outcome != "error"
    return made


def abandon(recorder: Recorder, runs: Iterable[str], stop: ev.Stopped | None = None) -> None:
    """End the runs, and those below them, that wait or were cut off. No other process may be running them."""
    journal = recorder.journal
    stop = stop or failed(Failure.CANCELLED, "Its parent went on without it.")
    unfinished = [run_id for run_id in runs if journal.started(run_id) and journal.status(run_id) is not Status.DONE]
    for run, _ in list(walk_runs(journal, unfinished)):
        if run.status in (Status.WAITING, Status.RUNNING):
            its_recorder = Recorder(journal, recorder.secrets, recorder.clock).load(run.id)
            its_recorder.under = recorder.run.id if hasattr(recorder, "run") else None
            its_recorder.record(stop)

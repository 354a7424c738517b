"""Look up runs and approvals in the journal."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count

from remit.core import events as ev
from remit.core.errors import NotFoundError
from remit.core.events import Failure, Status
from remit.core.run import Run
from remit.engine.calls.approvals import Approval, list_all_pending
from remit.engine.children.tree import lineage_of
from remit.engine.recorder import Clock, id_for, now
from remit.engine.shell.change_watcher import Watcher
from remit.store.fs.layout import Layout
from remit.store.journal.clock_changes import SLACK
from remit.store.journal.journal import Journal
from remit.store.journal.leases import Leases
from remit.store.undo import watch_markers


class RunLookup:
    def __init__(self, journal: Journal, leases: Leases) -> None:
        self._journal = journal
        self._leases = leases
        self.clock: Clock = now

    def id_of(self, run: str | Run) -> str:
        """Return a run's full id. Any start of an id will do, if only one run has it."""
        if isinstance(run, Run):
            return run.id
        matches = self._journal.matching(run.strip().lower()) if run.strip().isalnum() else []
        if len(matches) != 1:
            problem = f"could be any of {', '.join(matches)}" if matches else "is not a run of this workspace"
            raise NotFoundError(f'"{run}" {problem}. `remit runs` lists them.')
        return matches[0]

    def get(self, run: str) -> Run:
        """Rebuild a run from its events. One whose process has died is shown as interrupted."""
        alive = self._leases.held(run)  # before reading, so that a run that ends meanwhile does not look dead
        folded = Run.fold(self._journal.events(run))
        if folded.status is Status.RUNNING and not alive and not self._leases.held(run):
            folded.status = Status.INTERRUPTED
            folded.reason = "Its process ended without warning."
            folded.failure = Failure.CRASH
        if any(job.running for job in folded.jobs) and not self._has_live_commands(run):
            ended = {"running": False, "ending": "it ended when Remit did, or before", "urls": ()}
            folded.jobs = tuple(job.model_copy(update=ended) if job.running else job for job in folded.jobs)
        return folded

    def _has_live_commands(self, run: str) -> bool:
        """Whether a live process has commands of this conversation. Its latest turn answers for them."""
        layout = Layout(self._journal.state.parent)
        turn: str | None = run
        while turn:
            with suppress(FileNotFoundError):
                if not Watcher.is_abandoned(watch_markers.marker_of(layout, turn)):
                    return True
            turn = self._journal.successor(turn)
        return False

    def exists(self, run: str) -> bool:
        return bool(self._journal.started(run))

    def find(self, run: str) -> Run | None:
        return self.get(run) if self.exists(run) else None

    def unfinished_or_new(self, *names: object) -> str:
        """Return a run id for the work that `names` identify. It stays the same until that work is done."""
        ids = (id_for(*names, number) for number in count())
        return next(run for run in ids if not self.exists(run) or self._journal.status(run) is not Status.DONE)

    def top_of(self, run: str) -> str:
        return lineage_of(self._journal, run)[-1][0]

    def newest_first(self, *, children: bool = False) -> Iterator[Run]:
        return map(self.get, self._journal.runs(children=children))

    def latest(self, wanted: Callable[[Run], object]) -> Run | None:
        return next(filter(wanted, self.newest_first()), None)

    def latest_unfinished(self) -> str | None:
        """Return the id of the latest run that the owner could resume."""
        journal = self._journal
        for name in journal.runs(children=False):
            if journal.status(name) is Status.DONE or journal.successor(name) or self._leases.held(name):
                continue
            run = self.get(name)
            if not (run.contract.upkeep or run.contract.chore or run.failure is Failure.REVOKED):
                return name
        return None

    def last_turn(self, run: str) -> str:
        while successor := self._journal.successor(run):
            run = successor
        return run

    def approvals(self) -> list[Approval]:
        """List the unanswered approvals, including those that have expired."""
        return [self._correct_expiry(approval) for approval in list_all_pending(self._journal)]

    def _correct_expiry(self, approval: Approval) -> Approval:
        """If the clock was ahead when an approval was requested, make it expire as if it had been right."""
        run = approval.child or approval.run
        time = self.clock()
        if self._journal.last_event_time(run) <= time + SLACK:
            return approval
        for number, event in self._journal.after(0, -1, run):
            if isinstance(event.payload, ev.ApprovalRequested) and event.payload.id == approval.id:
                return replace(approval, expires=approval.expires - self._journal.clock_lead(number, time))
        return approval

    def approval(self, name: str | Approval) -> Approval:
        name = name.id if isinstance(name, Approval) else name.strip().lower()
        for approval in self.approvals():
            if approval.id == name:
                return approval
        raise NotFoundError(f'No approval "{name}" is waiting. `remit approvals` lists those that are.')

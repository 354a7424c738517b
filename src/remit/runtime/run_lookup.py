"""Look runs and approvals up in the journal."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count

from remit.core import events as ev
from remit.core.errors import NotFoundError
from remit.core.events import Failure, Status
from remit.core.run import Run
from remit.engine.calls.approvals import Approval, all_pending
from remit.engine.children.tree import lineage_of
from remit.engine.recorder import Clock, id_for, now
from remit.engine.shell.watcher import Watcher
from remit.store.fs.layout import Layout
from remit.store.journal.clock_changes import SLACK
from remit.store.journal.journal import Journal
from remit.store.journal.leases import Leases
from remit.store.undo import watch_markers


class RunLookup:
    def __init__(self, journal: Journal, leases: Leases) -> None:
        self._journal, self._leases = journal, leases
        self.clock: Clock = now

    def id_of(self, run: str | Run) -> str:
        """Any start of an id will do, if only one run has it."""
        if isinstance(run, Run):
            return run.id
        found = self._journal.matching(run.strip().lower()) if run.strip().isalnum() else []
        if len(found) != 1:
            problem = f"could be any of {', '.join(found)}" if found else "is not a run of this workspace"
            raise NotFoundError(f'"{run}" {problem}. `remit runs` lists them.')
        return found[0]

    def get(self, run: str) -> Run:
        alive = self._leases.held(run)  # before reading, so that a run that ends meanwhile does not look dead
        folded = Run.fold(self._journal.events(run))
        if folded.status is Status.RUNNING and not alive and not self._leases.held(run):
            folded.status, folded.reason = Status.INTERRUPTED, "Its process ended without warning."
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
                if not Watcher.abandoned(watch_markers.marker_of(layout, turn)):
                    return True
            turn = self._journal.successor(turn)
        return False

    def exists(self, run: str) -> bool:
        return bool(self._journal.started(run))

    def find(self, run: str) -> Run | None:
        return self.get(run) if self.exists(run) else None

    def unfinished_or_new(self, *names: object) -> str:
        """The id for the work that these name. It stays the same until that work is done."""
        ids = (id_for(*names, attempt) for attempt in count())
        return next(each for each in ids if not self.exists(each) or self._journal.status(each) is not Status.DONE)

    def top_of(self, run: str) -> str:
        return lineage_of(self._journal, run)[-1][0]

    def newest_first(self, *, children: bool = False) -> Iterator[Run]:
        return map(self.get, self._journal.runs(children=children))

    def latest(self, wanted: Callable[[Run], object]) -> Run | None:
        return next(filter(wanted, self.newest_first()), None)

    def latest_unfinished(self) -> str | None:
        journal = self._journal
        unfinished = (run for run in journal.runs(children=False) if journal.status(run) is not Status.DONE)
        idle = (run for run in unfinished if not journal.successor(run) and not self._leases.held(run))
        return next(
            (
                run
                for run in idle
                if not (
                    (found := self.get(run)).contract.upkeep or found.contract.chore or found.failure is Failure.REVOKED
                )
            ),
            None,
        )

    def last_turn(self, run: str) -> str:
        while successor := self._journal.successor(run):
            run = successor
        return run

    def approvals(self) -> list[Approval]:
        """Expired ones too."""
        return [self._redated(each) for each in all_pending(self._journal)]

    def _redated(self, approval: Approval) -> Approval:
        """One that was asked while the clock was ahead expires as if it had been right."""
        run, time = approval.child or approval.run, self.clock()
        if self._journal.time_of_last(run) <= time + SLACK:
            return approval
        for number, event in self._journal.after(0, -1, run):
            if isinstance(event.payload, ev.ApprovalRequested) and event.payload.id == approval.id:
                return replace(approval, expires=approval.expires - self._journal.clock_lead(number, time))
        return approval

    def approval(self, name: str | Approval) -> Approval:
        name = name.id if isinstance(name, Approval) else name.strip().lower()
        found = [each for each in self.approvals() if each.id == name]
        if not found:
            raise NotFoundError(f'No approval "{name}" is waiting. `remit approvals` lists those that are.')
        return found[0]

"""Look runs and approvals up in the journal."""

from collections.abc import Callable, Iterator
from itertools import count

from remit.core.errors import NotFoundError
from remit.core.events import Failure, Status
from remit.core.run import Run
from remit.engine.approvals import Approval, all_pending
from remit.engine.recorder import id_for
from remit.engine.tree import lineage_of
from remit.store.journal import Journal
from remit.store.leases import Leases


class Records:
    def __init__(self, journal: Journal, leases: Leases) -> None:
        self._journal, self._leases = journal, leases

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
        return folded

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
        return all_pending(self._journal)

    def approval(self, name: str | Approval) -> Approval:
        name = name.id if isinstance(name, Approval) else name.strip().lower()
        found = [each for each in self.approvals() if each.id == name]
        if not found:
            raise NotFoundError(f'No approval "{name}" is waiting. `remit approvals` lists those that are.')
        return found[0]

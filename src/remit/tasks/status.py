"""Work out each task's state from the journal.

The id of a task's run is derived from the task and the number of the try. So starting that run claims the task.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count, product
from pathlib import Path
from typing import Literal

from remit.core import events as ev
from remit.core.events import Failure, Status
from remit.core.run import Run
from remit.core.tool import Effect
from remit.engine.children.tree import walk_runs
from remit.engine.recorder import id_for
from remit.store.journal.journal import Journal
from remit.store.undo.snapshot import state_of
from remit.tasks.definitions import Pool, Task

TaskState = Literal["open", "blocked", "running", "waiting", "done", "failed", "held", "invalid"]
MAX_CONFLICT_TRIES = 20  # for a task whose writes keep conflicting with another's
RESULT = "result"  # the key under which a task's result file is applied
TRANSIENT_FAILURES = (Failure.CRASH, Failure.CANCELLED, Failure.MODEL, Failure.TOKEN)  # no fault of the task's


@dataclass(frozen=True)
class TaskCard:
    """A task with its current state."""

    pool: Pool
    task: Task
    state: TaskState
    run: Run | None = None  # its latest
    claim: str = ""  # the id of the run to start or resume
    note: str = ""

    @property
    def name(self) -> str:
        return f"{self.pool.name}/{self.task.name}".lstrip("/")


@lru_cache(maxsize=100_000)
def _run_id(pool: str, task: str, try_number: int) -> str:
    return id_for("task", pool, task, try_number)


def failed_transiently(run: Run) -> bool:
    """Return whether a run stopped for a reason that may pass, so that it can be resumed."""
    return run.failure in TRANSIENT_FAILURES or run.breaker == "budget"


class TaskBoard:
    """Reads the state of tasks."""

    def __init__(self, journal: Journal, get_run: Callable[[str], Run], is_leased: Callable[[str], bool]) -> None:
        self._journal = journal
        self._get_run = get_run
        self._is_leased = is_leased
        self._finished: dict[str, Run] = {}  # the runs whose result file has been written, by id

    def tries(self, pool: Pool, task: Task, unused_ids: Container[str] = ()) -> tuple[Run | None, str, int]:
        """Return a task's latest run, the id that its next run would have, and how many runs it has had."""
        latest_id = None
        for tries in count():
            next_id = _run_id(pool.key, task.name, tries)
            if next_id in unused_ids or not (next_id in self._finished or self._journal.started(next_id)):
                break
            latest_id = next_id
        if not latest_id:
            return None, next_id, tries
        run = self._finished.get(latest_id) or self._get_run(latest_id)
        if RESULT in run.landed and run.status is Status.DONE:
            self._finished[run.id] = run
        return run, next_id, tries

    def conflicted_tries(self, card: TaskCard) -> list[Run]:
        """Return the tries that led up to the card's run by ending in a conflict, oldest first."""
        earlier: list[Run] = []
        for number in count():
            run_id = _run_id(card.pool.key, card.task.name, number)
            if run_id == card.claim or not self._journal.started(run_id):
                break
            run = self._get_run(run_id)
            is_same_task = run.contract.origin and run.contract.origin[1] == card.task.hash
            if run.failure is Failure.CONFLICT and is_same_task:
                earlier.append(run)
            else:
                earlier = []
        return earlier

    def cards(self, pool: Pool) -> list[TaskCard]:
        """Return the state of every task in a pool."""
        # One query for the whole pool, since the journal may be on another machine.
        early_ids = {_run_id(pool.key, name, try_number) for name, try_number in product(pool.tasks, (0, 1))}
        early_ids -= self._finished.keys()
        unused_ids = early_ids - self._journal.existing(early_ids)
        cards = {name: self._build_card(pool, task, unused_ids) for name, task in pool.tasks.items()}
        for name, card in cards.items():
            unmet = [needed for needed in card.task.heading.needs if cards[needed].state != "done"]
            would_resume = card.run and card.run.id == card.claim
            if unmet and card.state == "open" and not would_resume:
                cards[name] = replace(card, state="blocked", note=f"needs {', '.join(unmet)}")
        return list(cards.values())

    def _build_card(self, pool: Pool, task: Task, unused_ids: Container[str]) -> TaskCard:
        run, next_id, tries = self.tries(pool, task, unused_ids)
        was_edited = bool(run and run.contract.origin and run.contract.origin[1] != task.hash)
        if run and run.id in self._finished:
            if any(change.call == RESULT for change in run.changes):
                return TaskCard(pool, task, "done", run, next_id, "edited since" if was_edited else "")
            return TaskCard(pool, task, "open" if was_edited else "failed", run, next_id, "it was undone")
        if run and run.status in (Status.RUNNING, Status.DONE):  # once done, its result file is still to be written
            return TaskCard(pool, task, "running" if self._is_leased(run.id) else "open", run, run.id)
        if task.problem:
            return TaskCard(pool, task, "invalid", run, next_id, task.problem)
        if task.heading.status != "open":
            state: TaskState = "done" if task.heading.status == "done" else "held"
            return TaskCard(pool, task, state, run, next_id, "the owner marked it")
        if not run:
            return TaskCard(pool, task, "open", None, next_id)
        if run.status is Status.WAITING:
            return TaskCard(pool, task, "waiting", run, run.id, run.reason)
        if was_edited:
            return TaskCard(pool, task, "open", run, next_id, run.reason)
        if failed_transiently(run):
            return TaskCard(pool, task, "open", run, run.id, run.reason)
        may_retry = run.failure is Failure.CONFLICT and tries < MAX_CONFLICT_TRIES and self._is_safe_to_restart(run)
        return TaskCard(pool, task, "open" if may_retry else "failed", run, next_id, run.reason)

    def _is_safe_to_restart(self, run: Run) -> bool:
        """Return whether a restart would neither repeat an unstaged effect nor overwrite an edit that no run made."""
        for descendant, _ in walk_runs(self._journal, [run.id]):
            for call_state in descendant.call_states:
                started = call_state.began
                if started and not started.repeatable and started.effect != Effect.WRITE:
                    return False
        for path, write in run.staged.items():
            current = state_of(Path(path))
            if current != write.before and not self._was_written_by_a_run(path, current):
                return False
        return True

    def _was_written_by_a_run(self, path: str, version: str | None) -> bool:
        changes = (event.payload for event in self._journal.events_about_file(path, "changed"))
        return any(isinstance(change, ev.Changed) and change.after == version for change in changes)

"""How each task stands. The journal is the truth about that, and the id of a task's run is its claim."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Literal

from remit.core import events as ev
from remit.core.events import Failure, Status
from remit.core.run import Run
from remit.core.tool import Effect
from remit.engine.children.tree import descend
from remit.engine.recorder import id_for
from remit.store.journal.journal import Journal
from remit.store.undo.snapshot import state_of
from remit.tasks.definitions import Pool, Task

State = Literal["open", "blocked", "running", "waiting", "done", "failed", "held", "invalid"]
MOST_CONFLICTS = 20  # tries, for a task whose writes keep meeting another's
RESULT = "result"  # the key under which a task's result file lands
PASSING = (Failure.CRASH, Failure.CANCELLED, Failure.MODEL, Failure.TOKEN)  # no fault of the task's


@dataclass(frozen=True)
class Card:
    pool: Pool
    task: Task
    state: State
    run: Run | None = None  # its latest
    claim: str = ""  # the id of the run to start or resume
    note: str = ""

    @property
    def name(self) -> str:
        return f"{self.pool.name}/{self.task.name}".lstrip("/")


@lru_cache(maxsize=100_000)
def _claim(pool: str, task: str, number: int) -> str:
    return id_for("task", pool, task, number)


class Board:
    def __init__(self, journal: Journal, get: Callable[[str], Run], held: Callable[[str], bool]) -> None:
        self._journal, self._get, self._held = journal, get, held
        self._finished: dict[str, Run] = {}

    def tries(self, pool: Pool, task: Task, untried: Container[str] = ()) -> tuple[Run | None, str, int]:
        """Its latest run, the id that a next one would have, and how many there have been."""
        latest = None
        for number in count():
            name = _claim(pool.key, task.name, number)
            if name in untried or (name not in self._finished and not self._journal.started(name)):
                break
            latest = name
        run = latest and (self._finished.get(latest) or self._get(latest))
        if run and RESULT in run.landed and run.status is Status.DONE:
            self._finished[run.id] = run
        return run or None, name, number

    def cards(self, pool: Pool) -> list[Card]:
        # One question for the whole pool, since the journal may be on another machine.
        firsts = {_claim(pool.key, name, number) for name in pool.tasks for number in (0, 1)} - self._finished.keys()
        untried = firsts - self._journal.existing(firsts)
        cards = {name: self._card(pool, task, untried) for name, task in pool.tasks.items()}
        for name, card in cards.items():
            unmet = [each for each in card.task.heading.needs if cards[each].state != "done"]
            if unmet and card.state == "open" and not (card.run and card.run.id == card.claim):
                cards[name] = Card(pool, card.task, "blocked", card.run, card.claim, f"needs {', '.join(unmet)}")
        return list(cards.values())

    def _card(self, pool: Pool, task: Task, untried: Container[str]) -> Card:
        run, fresh, tries = self.tries(pool, task, untried)
        edited = bool(run and run.contract.origin and run.contract.origin[1] != task.hash)
        if run and run.id in self._finished and not any(change.call == RESULT for change in run.changes):
            return Card(pool, task, "open" if edited else "failed", run, fresh, "it was undone")
        if run and run.id in self._finished:
            return Card(pool, task, "done", run, fresh, "edited since" * edited)
        if run and run.status in (Status.RUNNING, Status.DONE):  # once done, its result file is still to be written
            return Card(pool, task, "running" if self._held(run.id) else "open", run, run.id)
        if task.problem or task.heading.status != "open":
            state: State = "invalid" if task.problem else "done" if task.heading.status == "done" else "held"
            return Card(pool, task, state, run, fresh, task.problem or "the owner marked it")
        if run and run.status is Status.WAITING:
            return Card(pool, task, "waiting", run, run.id, run.reason)
        if run and not edited and (run.failure in PASSING or run.breaker == "budget"):
            return Card(pool, task, "open", run, run.id, run.reason)
        again = (
            not run or edited or (run.failure is Failure.CONFLICT and tries < MOST_CONFLICTS and self._may_restart(run))
        )
        return Card(pool, task, "open" if again else "failed", run, fresh, run.reason if run else "")

    def _may_restart(self, run: Run) -> bool:
        """Not if that would repeat an effect that was not staged, nor over an edit that no run made."""
        began = (each.began for below, _ in descend(self._journal, [run.id]) for each in below.attempts)
        if any(each and not each.repeatable and each.effect != Effect.WRITE for each in began):
            return False
        for name, write in run.staged.items():
            if (now := state_of(Path(name))) != write.before:
                changes = (event.payload for event in self._journal.naming(name, "changed"))
                if not any(isinstance(each, ev.Changed) and each.after == now for each in changes):
                    return False
        return True

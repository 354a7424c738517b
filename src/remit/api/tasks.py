"""The task pool."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from remit.api.options import Options
from remit.api.request import result_of
from remit.core.contract import Contract
from remit.core.errors import UsageError
from remit.core.run import Run
from remit.engine.recorder import Recorder
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.tasks.status import Board, Card
from remit.tasks.verdicts import Verdict
from remit.tasks.worker_pool import Worked, Workers


@dataclass
class _Runs:
    runtime: Runner
    terms: RunOptions

    async def once(self, name: str, draw: Callable[[], Contract]) -> Run | None:
        return await self.runtime.once(name, draw, self.terms)

    def get(self, name: str) -> Run | None:
        return self.runtime.records.find(name)

    def reading(self, name: str) -> Recorder:
        return self.runtime.recorder().load(name)

    @contextmanager
    def writing(self, name: str) -> Iterator[Recorder]:
        with self.runtime.leases.hold(name):
            yield self.reading(name)


class Tasks:
    def __init__(self, runtime: Runner, folder: Path, terms: Callable[[Options], RunOptions]) -> None:
        self._runtime, self._folder, self._terms = runtime, folder, terms

    def _workers(self, options: Options, pool: str | None = None) -> Workers:
        runtime, terms = self._runtime, self._terms(options)
        board = Board(runtime.journal, runtime.records.get, runtime.leases.held)
        return Workers(
            _Runs(runtime, terms),
            board,
            runtime.stores,
            runtime.landing,
            runtime.settings,
            self._folder,
            terms.listener,
            pool,
        )

    def all(self, pool: str | None = None) -> list[Card]:
        return (workers := self._workers({}, pool)).cards(workers.pools())

    def verdicts(self, pool: str | None = None) -> list[Verdict]:
        """How each goal stands: its tasks may all be done while its review blocks."""
        workers = self._workers({}, pool)
        return [workers.verdict(each) for each in workers.pools() if each.goal]

    async def plan(
        self, goal: str, *, per_round: int | None = None, rounds: int | None = None, **options: Unpack[Options]
    ) -> list[Card]:
        """Have a model write the first round of task files, in a new pool."""
        if not goal.strip() or any(each is not None and each < 1 for each in (per_round, rounds)):
            raise UsageError("A plan needs a goal, and at least one task and one round.")
        self._runtime.owner_only()
        self._runtime.recover()
        run, place = await self._workers(options).plan(goal, per_round, rounds)
        result_of(run, "plan")
        return self.all(place.name)

    async def work(self, pool: str | None = None, *, jobs: int = 4, **options: Unpack[Options]) -> Worked:
        """Until every pool's review is content, its rounds are used up, or only the owner can help."""
        if jobs < 1:
            raise UsageError("It takes at least one worker.")
        (runtime := self._runtime).owner_only()
        runtime.recover()
        async with runtime.connected():
            return await self._workers(options, pool).work(jobs)

    async def retry(self, name: str, **options: Unpack[Options]) -> Card:
        """Run a task that has ended again, from the start."""

        def card() -> Card:
            name_ = name.removesuffix(".md")
            if len(found := [each for each in self.all() if name_ in (each.name, each.task.name)]) != 1:
                raise UsageError(f'"{name}" does not name one task. `remit tasks` lists them.')
            return found[0]

        (runtime := self._runtime).owner_only()
        runtime.recover()
        if (chosen := card()).state not in ("done", "failed") and not (
            chosen.state == "open" and chosen.run and chosen.run.failure
        ):
            raise UsageError(f"{chosen.name} is {chosen.state}, so there is nothing to try again. {chosen.note}")
        if (folder := chosen.pool.terms.folder or (chosen.run and chosen.run.contract.folder)) not in (
            None,
            str(self._folder),
        ):
            raise UsageError(f"It is worked on from {folder}. Run this there.")
        workers = self._workers(options)
        await workers.do(replace(chosen, claim=workers.board.tries(chosen.pool, chosen.task)[1]))
        return card()

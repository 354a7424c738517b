"""Plan a goal as task files, and have workers do them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from remit.api.request_contract import require_result
from remit.api.run_options import Options
from remit.core.contract import Contract
from remit.core.errors import UsageError
from remit.core.run import Run
from remit.engine.recorder import Recorder
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.tasks.status import TaskBoard, TaskCard
from remit.tasks.verdicts import Verdict
from remit.tasks.worker_pool import Workers, WorkReport


@dataclass
class _Runs:
    """What the worker pool needs of the runner."""

    runtime: Runner
    options: RunOptions

    async def start_or_resume(self, name: str, draw: Callable[[], Contract], earlier: Sequence[Run] = ()) -> Run | None:
        options = replace(self.options, limits=self._limits_left(earlier)) if earlier else self.options
        return await self.runtime.start_or_resume(name, draw, options)

    def _limits_left(self, earlier: Sequence[Run]) -> dict[str, float]:
        """Return the limits for a task's next try: the dollars and tokens that its earlier tries have left."""
        first = earlier[0].limits
        limits = {"usd": first.usd, "tokens": first.tokens, **self.options.limits}
        for run in earlier:
            limits["usd"] = max(0, limits["usd"] - self.runtime.ledger.use("usd", run=run.id).spent)
            limits["tokens"] = max(1, int(limits["tokens"] - self.runtime.ledger.use("tokens", run=run.id).spent))
        return limits

    def get(self, name: str) -> Run | None:
        return self.runtime.records.find(name)

    def reading(self, name: str) -> Recorder:
        return self.runtime.recorder().load(name)

    @contextmanager
    def writing(self, name: str) -> Iterator[Recorder]:
        with self.runtime.leases.hold(name):
            yield self.reading(name)


class Tasks:
    def __init__(self, runtime: Runner, folder: Path, make_run_options: Callable[[Options], RunOptions]) -> None:
        self._runtime = runtime
        self._folder = folder
        self._run_options = make_run_options

    def _workers(self, options: Options, pool: str | None = None) -> Workers:
        runtime = self._runtime
        run_options = self._run_options(options)
        board = TaskBoard(runtime.journal, runtime.records.get, runtime.leases.held)
        return Workers(
            _Runs(runtime, run_options),
            board,
            runtime.stores,
            runtime.staged_commit,
            runtime.settings,
            self._folder,
            run_options.listener,
            pool,
        )

    def all(self, pool: str | None = None) -> list[TaskCard]:
        workers = self._workers({}, pool)
        return workers.cards(workers.pools())

    def verdicts(self, pool: str | None = None) -> list[Verdict]:
        """Return whether each pool's goal is met. Its review may block even when all its tasks are done."""
        workers = self._workers({}, pool)
        return [workers.verdict(task_pool) for task_pool in workers.pools() if task_pool.goal]

    async def plan(
        self, goal: str, *, per_round: int | None = None, rounds: int | None = None, **options: Unpack[Options]
    ) -> list[TaskCard]:
        """Have a model write the first round of task files, in a new pool."""
        if not goal.strip() or any(count is not None and count < 1 for count in (per_round, rounds)):
            raise UsageError("A plan needs a goal, and at least one task and one round.")
        self._runtime.owner_only()
        self._runtime.recover()
        run, folder = await self._workers(options).plan(goal, per_round, rounds)
        require_result(run, "plan")
        return self.all(folder.name)

    async def work(self, pool: str | None = None, *, jobs: int = 4, **options: Unpack[Options]) -> WorkReport:
        """Do tasks until every pool passes its review, its rounds are used up, or only the owner can help."""
        if jobs < 1:
            raise UsageError("It takes at least one worker.")
        runtime = self._runtime
        runtime.owner_only()
        runtime.recover()
        async with runtime.connected():
            return await self._workers(options, pool).work(jobs)

    async def retry(self, name: str, **options: Unpack[Options]) -> TaskCard:
        """Run a finished or failed task again, from the start."""
        self._runtime.owner_only()
        self._runtime.recover()
        card = self._card_named(name)
        was_cut_off = card.state == "open" and card.run and card.run.failure
        if card.state not in ("done", "failed") and not was_cut_off:
            raise UsageError(f"{card.name} is {card.state}, so there is nothing to try again. {card.note}")
        folder = card.pool.terms.folder or (card.run.contract.folder if card.run else None)
        if folder not in (None, str(self._folder)):
            raise UsageError(f"It is worked on from {folder}. Run this there.")
        workers = self._workers(options)
        await workers.do(replace(card, claim=workers.board.tries(card.pool, card.task)[1]))
        return self._card_named(name)

    def _card_named(self, name: str) -> TaskCard:
        matches = [card for card in self.all() if name.removesuffix(".md") in (card.name, card.task.name)]
        if len(matches) != 1:
            raise UsageError(f'"{name}" does not name one task. `remit tasks` lists them.')
        return matches[0]

"""Work through the pools: run the tasks that are ready, save results, review a finished round, and plan the next."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import Protocol

from remit.context.transcript import transcript
from remit.core.contract import Contract, ContractSpec
from remit.core.errors import RemitError, ToolError, UsageError
from remit.core.events import Failure, Status
from remit.core.run import Run
from remit.core.truncate import head_and_tail
from remit.core.trust import Trust
from remit.core.updates import Listener, Notice, Progress
from remit.core.view import PromptPart
from remit.engine.changes.apply_staged import StagedCommit
from remit.engine.contracts.validate import AUTO
from remit.engine.file_change_stores import Stores
from remit.engine.recorder import Recorder, id_for, new_id
from remit.store.config.settings import Settings
from remit.store.formats import forms
from remit.store.formats.encoding import read_text
from remit.store.fs.files import display_path, version
from remit.store.fs.layout import real
from remit.store.journal.leases import LeaseTakenError
from remit.tasks import planner
from remit.tasks.definitions import GOAL, RESULTS, Pool, TaskCache
from remit.tasks.status import RESULT, TaskBoard, TaskCard, failed_transiently
from remit.tasks.verdicts import Verdict, build_verdict
from remit.teams.review import format_blocking_findings
from remit.teams.router import WORKER

POLL_SECONDS = 0.25  # while only other processes are working
_BUSY_POLL_SECONDS = 1.0  # while this one has tasks running
_LOST_CLAIM_SECONDS = 0.05  # after another process got to a task first
_MAX_PROBLEMS_SHOWN = 10
_MAX_FILES_LISTED = 100
RunningTasks = dict[str, asyncio.Task[None]]  # by card name


class RunAccess(Protocol):
    """What workers need to start and read runs."""

    def start_or_resume(
        self, name: str, draw: Callable[[], Contract], earlier: Sequence[Run] = ()
    ) -> Awaitable[Run | None]:
        """Start or resume the run with this id. Return None if another process has it.

        What the `earlier` tries have spent counts against its caps.
        """

    def get(self, name: str) -> Run | None: ...

    def reading(self, name: str) -> Recorder: ...

    def writing(self, name: str) -> AbstractContextManager[Recorder]:
        """Hold a run that has stopped, to add events to it."""


@dataclass
class WorkReport:
    """What one session of work on the pools achieved."""

    cards: list[TaskCard]
    reviews: dict[str, Run] = field(default_factory=dict)  # the latest of each pool
    patches: list[str] = field(default_factory=list)  # skills that were proposed
    stopped_by: Run | None = None  # one that met a spent budget or a model that did not answer
    verdicts: list[Verdict] = field(default_factory=list)  # of the pools that have a goal


@dataclass
class Workers:
    """One session of work on the pools."""

    runs: RunAccess
    board: TaskBoard
    stores: Stores
    staged_commit: StagedCommit
    settings: Settings
    folder: Path
    listener: Listener
    only: str | None = None  # a pool's name
    outcome: WorkReport = field(default_factory=lambda: WorkReport([]))

    def __post_init__(self) -> None:
        self._cache = TaskCache(self.stores.layout, self.folder)
        # What fails is tried only once in a session, unless its task is edited.
        self._failed_tasks: set[tuple[str, str]] = set()  # run ids, each with its task's hash
        self._failed_steps: set[str] = set()  # the run ids of reviews and plans

    def pools(self) -> list[Pool]:
        pools = [pool for pool in self._cache.pools() if self.only in (None, pool.name)]
        if self.only and not pools:
            raise UsageError(f'There is no pool "{self.only}". `remit tasks` lists them.')
        return pools

    def _is_local(self, pool: Pool) -> bool:
        """Return whether a pool may be worked on from this folder."""
        return pool.terms.folder in (None, str(self.folder))

    def _local_pools(self) -> list[Pool]:
        return [pool for pool in self.pools() if self._is_local(pool)]

    def cards(self, pools: Sequence[Pool]) -> list[TaskCard]:
        cards = []
        for pool in pools:
            cards += self.board.cards(pool)
        return cards

    async def plan(self, goal: str, per_round: int | None, rounds: int | None) -> tuple[Run, Path]:
        """Plan a goal's first round, and write it to a new pool. Return the planning run and the pool's folder."""
        max_tasks = per_round or self.settings.tasks.per_round
        pool_id = new_id()
        run = await self.runs.start_or_resume(
            pool_id,
            lambda: planner.build_plan_contract(self.stores.layout, self.folder, goal, Trust.VERIFIED, max_tasks, ()),
        )
        assert run
        pool_folder = self._find_free_folder(forms.slug(goal))
        if run.status is Status.DONE:
            meta = {"id": pool_id, "folder": str(self.folder), "per_round": per_round, "rounds": rounds}
            goal_file = {pool_folder / GOAL: forms.to_markdown(meta, goal)}
            self._write_files(run, goal_file | planner.build_task_files(run.value, pool_folder, 1))
        return run, pool_folder

    def _find_free_folder(self, slug: str) -> Path:
        name = slug
        numbers = count(2)
        while name == RESULTS or (self._cache.root / name).exists():
            name = f"{slug}-{next(numbers)}"
        return self._cache.root / name

    async def work(self, max_parallel: int) -> WorkReport:
        """Work until nothing more can be done. Any number of processes may do this together."""
        for pool in self.pools():
            if not self._is_local(pool):
                self.listener(Notice(f"The pool {pool.name} is left out: it is worked on from {pool.terms.folder}."))
        problems = [card.note for card in self.cards(self._local_pools()) if card.state == "invalid"]
        if problems:
            raise UsageError("\n".join(problems[:_MAX_PROBLEMS_SHOWN]))
        await self._run_until_idle(max_parallel)
        if not self.outcome.stopped_by:
            for pool in self._local_pools():
                await self._propose_skills(pool)
        self.outcome.cards = self.cards(self._local_pools())
        self.outcome.verdicts = [self.verdict(pool) for pool in self._local_pools() if pool.goal]
        return self.outcome

    async def _run_until_idle(self, max_parallel: int) -> None:
        running: RunningTasks = {}
        try:
            while await self._start_ready_work(running, max_parallel):
                if running:
                    await asyncio.wait(running.values(), timeout=_BUSY_POLL_SECONDS, return_when="FIRST_COMPLETED")
                else:
                    await asyncio.sleep(POLL_SECONDS)
        finally:
            for task in running.values():
                task.cancel()
            await asyncio.gather(*running.values(), return_exceptions=True)

    async def _start_ready_work(self, running: RunningTasks, max_parallel: int) -> bool:
        """Start the tasks that are ready, or else the next rounds. Return False when nothing is left to wait for."""
        for name, task in list(running.items()):
            if task.done():
                del running[name]
                task.result()  # raises what the task raised
        pools = self._local_pools()
        cards = self.cards(pools)
        self.listener(Progress("Tasks", sum(card.state == "done" for card in cards), len(cards)))
        if self.outcome.stopped_by:
            return bool(running)

        ready = [card for card in cards if card.name not in running and self._is_ready(card)]
        for card in ready[: max(0, max_parallel - len(running))]:
            running[card.name] = asyncio.ensure_future(self.do(card))
        if running or any(card.state == "running" for card in cards):
            return True

        has_more = False
        for pool in pools:
            needs_owner = any(card.pool is pool and card.state in ("waiting", "held", "invalid") for card in cards)
            if pool.goal and not needs_owner and await self._advance_round(pool):
                has_more = True
        return has_more

    def _is_ready(self, card: TaskCard) -> bool:
        return card.state == "open" and (card.claim, card.task.hash) not in self._failed_tasks

    async def _run_once(
        self, run_id: str, build_contract: Callable[[], Contract], earlier: Sequence[Run] = ()
    ) -> Run | None:
        run = await self.runs.start_or_resume(run_id, build_contract, earlier)
        if run and (run.failure is Failure.MODEL or run.breaker == "budget"):  # the next would fare no better
            self.outcome.stopped_by = run
        return run

    async def do(self, card: TaskCard) -> None:
        """Run one task, and write its result file."""
        earlier = self.board.conflicted_tries(card)
        try:
            run = await self._run_once(card.claim, lambda: self._build_task_contract(card), earlier)
        except UsageError as error:
            self._failed_tasks.add((card.claim, card.task.hash))
            self.listener(Notice(f"{card.name} cannot start: {error}"))
            return
        if not run:
            await asyncio.sleep(_LOST_CLAIM_SECONDS)
            return
        if run.failure:
            self._failed_tasks.add((card.claim, card.task.hash))
        if run.status is Status.DONE:
            files = sorted({display_path(change.path, self.folder) for change in run.changes})
            meta = {"task": card.task.name, "run": run.id, "checked": run.verified, "files": files[:_MAX_FILES_LISTED]}
            self._write_files(run, {card.task.result: forms.to_markdown(meta, run.answer or "")})

    def _read_input(self, path: Path, title: str, why: str) -> list[PromptPart]:
        """Return a file as an input, or none if it is unreadable. The owner may have corrected it since its run."""
        with suppress(OSError, RemitError):
            part = PromptPart(
                layer="working",
                name=title,
                text=read_text(path),
                why=why,
                trust=self._trust_of(path),
                cites=(display_path(path, self.folder),),
                saw={str(real(path)): version(path) or ""},
            )
            return [part]
        return []

    def _trust_of(self, path: Path) -> Trust:
        return min(Trust.HIGH, self.stores.labels.of(path).trust)

    def _build_task_contract(self, card: TaskCard) -> Contract:
        pool = card.pool
        task = card.task
        goal_parts = self._read_input(pool.place / GOAL, "the goal of the pool", "the task serves it")
        inputs = [part.model_copy(update={"text": pool.goal}) for part in goal_parts]  # without its front matter
        for name in task.heading.needs:
            inputs += self._read_input(pool.tasks[name].result, f"result of {name}", "the task needs it")
        agent = task.heading.agent
        contract = Contract(
            intent=task.body,
            inputs=tuple(inputs),
            agent=WORKER if agent is None or agent == AUTO else agent,
            folder=str(self.folder),
            trust=self._trust_of(task.path),
            staged=True,
            origin=(str(real(task.path)), task.hash),
            routed=agent == AUTO or (not agent and self.settings.router != "off"),
            upkeep=True,
        )
        return contract.under(task.heading, ContractSpec(protect=(str(self._cache.root),)))

    def _write_files(self, run: Run, files: dict[Path, bytes]) -> None:
        """Write files as a run's own change, unless another process is doing so."""
        with suppress(LeaseTakenError), self.runs.writing(run.id) as recorder:
            self.staged_commit.deliver(recorder, RESULT, {real(path): data for path, data in files.items()}, run.trust)

    def _collect_work_so_far(self, pool: Pool) -> list[PromptPart]:
        """Return the results of the finished tasks, and then the state of each of the others."""
        why = "it is the work so far"
        results = []
        unfinished = []
        for card in self.board.cards(pool):
            task = card.task
            if card.state == "done":
                results += self._read_input(task.result, f"result of {task.name}", why)
                continue
            trust = min(self._trust_of(task.path), card.run.trust if card.run else Trust.HIGH)
            text = f"{head_and_tail(task.body, 500, 0)}\n{card.state.upper()}: {head_and_tail(card.note, 300, 300)}"
            unfinished.append(PromptPart(layer="working", name=task.name, text=text, why=why, trust=trust))
        return [*results, *unfinished]

    async def _run_step(self, run_id: str, build_contract: Callable[[], Contract]) -> Run | None:
        """Run a review or a plan, unless it is done or waiting. One that failed is tried again once in each session."""
        run = self.runs.get(run_id)
        if run_id in self._failed_steps or (run and run.status in (Status.DONE, Status.WAITING)):
            return run
        run = await self._run_once(run_id, build_contract)
        if run and run.status is not Status.DONE:
            self._failed_steps.add(run_id)
            self.listener(Notice(f"Run {run.id} ({run.contract.agent}) is {run.status}. {run.reason}"))
        return run

    def _current_round(self, pool: Pool) -> int:
        """Return the number of the latest round whose tasks have been written, or 0 if there are none."""
        number = 1 if pool.tasks else 0
        while (plan := self.runs.get(_plan_id(pool, number + 1))) and RESULT in plan.landed:
            number += 1
        return number

    def _review_id(self, pool: Pool, round_number: int) -> str:
        """Return the id of a round's review. It depends on the tasks' runs, since new work calls for a new review."""
        run_ids = [card.run.id if card.run else None for card in self.board.cards(pool)]
        return id_for("review", pool.key, round_number, run_ids)

    def _is_last_round(self, pool: Pool, round_number: int) -> bool:
        return round_number >= (pool.terms.rounds or self.settings.tasks.rounds)

    def verdict(self, pool: Pool) -> Verdict:
        """Say how a pool's goal stands."""
        round_number = self._current_round(pool)
        review = self.runs.get(self._review_id(pool, round_number))
        is_met = review and review.value and not format_blocking_findings(review.value)
        plan = None if is_met else self.runs.get(_plan_id(pool, round_number + 1))
        return build_verdict(pool, review, plan, is_last_round=self._is_last_round(pool, round_number))

    async def _advance_round(self, pool: Pool) -> bool:
        """Review the current round, and plan the next if the review blocks.

        Return whether there is more to do, or another process is seeing to that.
        """
        round_number = self._current_round(pool)
        self.stores.labels.catch_up()
        trust = self._trust_of(pool.place / GOAL)
        work = self._collect_work_so_far(pool)
        if round_number == 0:
            return await self._plan_round(pool, 1, trust, work)

        build_contract = partial(planner.build_review_contract, self.stores.layout, self.folder, pool.goal, trust, work)
        review = await self._run_step(self._review_id(pool, round_number), build_contract)
        if not review:  # another process has it
            return True
        if review.status is not Status.DONE:
            return False
        self.outcome.reviews[pool.name] = review
        review_path = pool.place / RESULTS / f"review-{round_number}.md"
        self._write_files(review, {review_path: _format_review(review)})
        if not format_blocking_findings(review.value) or self._is_last_round(pool, round_number):
            return False
        review_input = self._read_input(review_path, "the review", "the next round answers it")
        return await self._plan_round(pool, round_number + 1, trust, [*work, *review_input])

    async def _plan_round(self, pool: Pool, round_number: int, trust: Trust, work: list[PromptPart]) -> bool:
        """Plan a round and write its tasks. Return False if the plan failed or waits for the owner."""
        max_tasks = pool.terms.per_round or self.settings.tasks.per_round
        build_contract = partial(
            planner.build_plan_contract, self.stores.layout, self.folder, pool.goal, trust, max_tasks, work
        )
        plan = await self._run_step(_plan_id(pool, round_number), build_contract)
        if not plan:  # another process has it
            return True
        if plan.status is not Status.DONE:
            return False
        files = planner.build_task_files(plan.value, pool.place, round_number)
        new_files = {path: data for path, data in files.items() if not path.exists()}
        if not new_files:  # something must be written, or the round would not count as begun
            new_files = {pool.place / RESULTS / f"plan-{round_number}.md": b"Its tasks were there already.\n"}
        self._write_files(plan, new_files)
        return True

    async def _propose_skills(self, pool: Pool) -> None:
        """Have a skill drafted for each kind of work that recurs among the pool's finished tasks."""
        runs = {card.task.name: card.run for card in self.board.cards(pool) if card.state == "done" and card.run}
        finished = [task for name, task in pool.tasks.items() if name in runs]
        for group in planner.group_recurring(finished, lambda task: task.body):
            example_runs = [runs[task.name] for task in group[: planner.RECURRING]]
            if any(map(_used_a_skill, example_runs)):  # there is one for this work already
                continue
            draft_id = id_for("skill", pool.key, group[0].name)
            draft = self.runs.get(draft_id)
            if not draft or failed_transiently(draft):
                examples = [self._build_example(run) for run in example_runs]
                build_contract = partial(planner.build_skill_contract, self.stores.layout, self.folder, examples)
                draft = await self._run_once(draft_id, build_contract)
            if draft and draft.value and not draft.patches:
                self._propose_skill_patch(draft, len(group))

    def _build_example(self, run: Run) -> PromptPart:
        text = transcript(self.runs.reading(run.id).view_builder.archive, 400)
        name = f"run {run.id}"
        return PromptPart(layer="working", name=name, text=text, why="it is an example", trust=run.trust, cites=(name,))

    def _propose_skill_patch(self, draft: Run, task_count: int) -> None:
        path, content = planner.skill_file(self.stores.layout, draft.value)
        reason = f"Work of this kind came up in {task_count} tasks."
        with suppress(ToolError, LeaseTakenError), self.runs.writing(draft.id) as recorder:
            if not path.exists():
                self.outcome.patches.append(
                    self.stores.patches.propose(recorder, path, None, content, draft.trust, reason)
                )


def _plan_id(pool: Pool, round_number: int) -> str:
    return id_for("plan", pool.key, round_number)


def _used_a_skill(run: Run) -> bool:
    return any(kind == "skill" for kind, _ in run.judged)


def _format_review(review: Run) -> bytes:
    lines = []
    for finding in review.value["findings"]:
        prefix = "**Blocking.** " if finding["blocking"] else ""
        lines.append(f"- {prefix}{finding['where']}: {finding['problem']}")
    return forms.to_markdown({"run": review.id, "score": review.value.get("score")}, "\n".join(lines))

"""Work through the pools: claim what is ready, keep its result, review a finished round, and plan the next."""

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
from remit.core.truncate import ends
from remit.core.trust import Trust
from remit.core.updates import Listener, Notice, Progress
from remit.core.view import PromptPart
from remit.engine.changes.commit import StagedCommit
from remit.engine.contracts.validate import AUTO
from remit.engine.recorder import Recorder, id_for, new_id
from remit.engine.stores import Stores
from remit.store.config.settings import Settings
from remit.store.formats import forms
from remit.store.formats.encoding import read_text
from remit.store.fs.files import shown, version
from remit.store.fs.layout import real
from remit.store.journal.leases import TakenError
from remit.tasks import planner
from remit.tasks.definitions import GOAL, RESULTS, Pool, TaskCache
from remit.tasks.status import PASSING, RESULT, Board, Card
from remit.tasks.verdicts import Verdict, verdict_on
from remit.teams.review import blocking
from remit.teams.router import WORKER

LOOK_AGAIN = 0.25  # seconds


class Runs(Protocol):
    def once(self, name: str, draw: Callable[[], Contract]) -> Awaitable[Run | None]:
        """Start the run of that id, or carry on with it. None if another process has it."""

    def get(self, name: str) -> Run | None: ...

    def reading(self, name: str) -> Recorder: ...

    def writing(self, name: str) -> AbstractContextManager[Recorder]:
        """To add to a run that has stopped."""


@dataclass
class Worked:
    cards: list[Card]
    reviews: dict[str, Run] = field(default_factory=dict)  # the latest of each pool
    patches: list[str] = field(default_factory=list)  # skills that were proposed
    stopped_by: Run | None = None  # one that met a spent budget or a model that did not answer
    verdicts: list[Verdict] = field(default_factory=list)  # of the pools that have a goal


@dataclass
class Workers:
    runs: Runs
    board: Board
    stores: Stores
    landing: StagedCommit
    settings: Settings
    folder: Path
    listener: Listener
    only: str | None = None  # a pool's name
    outcome: Worked = field(default_factory=lambda: Worked([]))

    def __post_init__(self) -> None:
        self._shelf = TaskCache(self.stores.layout, self.folder)
        self._spoilt: set[tuple[str, str]] = set()  # claims that could not be started, with their task's hash

    def pools(self) -> list[Pool]:
        found = [each for each in self._shelf.pools() if self.only in (None, each.name)]
        if self.only and not found:
            raise UsageError(f'There is no pool "{self.only}". `remit tasks` lists them.')
        return found

    def _here(self) -> list[Pool]:
        return [each for each in self.pools() if each.terms.folder in (None, str(self.folder))]

    def cards(self, pools: Sequence[Pool]) -> list[Card]:
        return [card for pool in pools for card in self.board.cards(pool)]

    async def plan(self, goal: str, per_round: int | None, rounds: int | None) -> tuple[Run, Path]:
        """The first round, with the goal, in a folder of its own."""
        layout, most = self.stores.layout, per_round or self.settings.tasks.per_round
        run = await self.runs.once(
            key := new_id(), lambda: planner.planner(layout, self.folder, goal, Trust.VERIFIED, most, ())
        )
        assert run
        names = (f"{forms.slug(goal)}{f'-{number}' * (number > 1)}" for number in count(1))
        place = next(
            self._shelf.top / name for name in names if name != RESULTS and not (self._shelf.top / name).exists()
        )
        if run.status is Status.DONE:
            heading = {"id": key, "folder": str(self.folder), "per_round": per_round, "rounds": rounds}
            self._deliver(run, {place / GOAL: forms.markdown(heading, goal)} | planner.task_files(run.value, place, 1))
        return run, place

    async def work(self, at_once: int) -> Worked:
        """Any number of processes may do this together."""
        for pool in (each for each in self.pools() if each.terms.folder not in (None, str(self.folder))):
            self.listener(Notice(f"The pool {pool.name} is left out: it is worked on from {pool.terms.folder}."))
        if problems := [card.note for card in self.cards(self._here()) if card.state == "invalid"]:
            raise UsageError("\n".join(problems[:10]))
        busy: dict[str, asyncio.Task[None]] = {}
        try:
            while await self._turn(busy, at_once):
                await (
                    asyncio.wait(busy.values(), timeout=4 * LOOK_AGAIN, return_when="FIRST_COMPLETED")
                    if busy
                    else asyncio.sleep(LOOK_AGAIN)
                )
        finally:
            for each in busy.values():
                each.cancel()
            await asyncio.gather(*busy.values(), return_exceptions=True)
        for pool in self._here() if not self.outcome.stopped_by else ():
            await self._propose_skills(pool)
        self.outcome.cards = self.cards(self._here())
        self.outcome.verdicts = [self.verdict(pool) for pool in self._here() if pool.goal]
        return self.outcome

    async def _turn(self, busy: dict[str, asyncio.Task[None]], at_once: int) -> bool:
        """Start what can start. False when nothing is left that could."""
        for name in [name for name, each in busy.items() if each.done()]:
            busy.pop(name).result()
        cards = self.cards(pools := self._here())
        self.listener(Progress("Tasks", sum(card.state == "done" for card in cards), len(cards)))
        if self.outcome.stopped_by:
            return bool(busy)
        ready = [
            c for c in cards if c.state == "open" and c.name not in busy and (c.claim, c.task.hash) not in self._spoilt
        ]
        for card in ready[: max(0, at_once - len(busy))]:
            busy[card.name] = asyncio.ensure_future(self.do(card))
        if busy or any(card.state == "running" for card in cards):
            return True
        settled = (
            pool
            for pool in pools
            if pool.goal and not any(c.pool is pool and c.state in ("waiting", "held", "invalid") for c in cards)
        )
        return any([await self._next_round(pool) for pool in settled])

    async def _once(self, name: str, draw: Callable[[], Contract]) -> Run | None:
        run = await self.runs.once(name, draw)
        if run and (run.failure is Failure.MODEL or run.breaker == "budget"):  # the next would fare no better
            self.outcome.stopped_by = run
        return run

    async def do(self, card: Card) -> None:
        try:
            run = await self._once(card.claim, lambda: self._contract(card))
        except UsageError as error:
            self._spoilt.add((card.claim, card.task.hash))
            return self.listener(Notice(f"{card.name} cannot start: {error}"))
        if not run:
            return await asyncio.sleep(LOOK_AGAIN / 5)
        if run.failure:  # once in a sitting is enough
            self._spoilt.add((card.claim, card.task.hash))
        if run.status is Status.DONE:
            files = sorted({shown(change.path, self.folder) for change in run.changes})
            heading = {"task": card.task.name, "run": run.id, "checked": run.verified, "files": files[:100]}
            self._deliver(run, {card.task.result: forms.markdown(heading, run.answer or "")})
        return None

    def _piece(self, path: Path, title: str, why: str) -> list[PromptPart]:
        """From the file, since the owner may have corrected it."""
        with suppress(OSError, RemitError):
            text, trust, name = read_text(path), self.stores.labels.of(path).trust, shown(path, self.folder)
            saw = {str(real(path)): version(path) or ""}
            return [
                PromptPart(
                    layer="working",
                    name=title,
                    text=text,
                    why=why,
                    trust=min(trust, Trust.HIGH),
                    cites=(name,),
                    saw=saw,
                )
            ]
        return []

    def _contract(self, card: Card) -> Contract:
        pool, task = card.pool, card.task
        inputs = [
            PromptPart.model_copy(each, update={"text": pool.goal})
            for each in self._piece(pool.place / GOAL, "the goal of the pool", "the task serves it")
        ]
        for name in task.heading.needs:
            inputs += self._piece(pool.tasks[name].result, f"result of {name}", "the task needs it")
        agent = task.heading.agent
        return Contract(
            intent=task.body,
            inputs=tuple(inputs),
            agent=WORKER if agent in (None, AUTO) else agent or "",
            folder=str(self.folder),
            trust=min(Trust.HIGH, self.stores.labels.of(task.path).trust),
            staged=True,
            origin=(str(real(task.path)), task.hash),
            routed=agent == AUTO or (not agent and self.settings.router != "off"),
            upkeep=True,
        ).under(task.heading, ContractSpec(protect=(str(self._shelf.top),)))

    def _deliver(self, run: Run, files: dict[Path, bytes]) -> None:
        with suppress(TakenError), self.runs.writing(run.id) as recorder:
            self.landing.deliver(recorder, RESULT, {real(path): data for path, data in files.items()}, run.trust)

    def _account(self, pool: Pool) -> list[PromptPart]:
        cards, why = self.board.cards(pool), "it is the work so far"
        pieces = [
            p
            for card in cards
            if card.state == "done"
            for p in self._piece(card.task.result, f"result of {card.task.name}", why)
        ]
        for card in (card for card in cards if card.state != "done"):
            trust = min(
                Trust.HIGH, self.stores.labels.of(card.task.path).trust, card.run.trust if card.run else Trust.HIGH
            )
            text = f"{ends(card.task.body, 500, 0)}\n{card.state.upper()}: {ends(card.note, 300, 300)}"
            pieces.append(PromptPart(layer="working", name=card.task.name, text=text, why=why, trust=trust))
        return pieces

    async def _step(self, name: str, draw: Callable[[], Contract]) -> Run | None:
        """A review or a plan. One that failed is tried again once each time that the pool is worked on."""
        if (run := self.runs.get(name)) and run.status in (Status.DONE, Status.WAITING):
            return run
        if (name, "") in self._spoilt:
            return run
        if (run := await self._once(name, draw)) and run.status is not Status.DONE:
            self._spoilt.add((name, ""))
            self.listener(Notice(f"Run {run.id} ({run.contract.agent}) is {run.status}. {run.reason}"))
        return run

    def _round_of(self, pool: Pool) -> int:
        number = 1 if pool.tasks else 0
        while (planned := self.runs.get(id_for("plan", pool.key, number + 1))) and RESULT in planned.landed:
            number += 1
        return number

    def _review_id(self, pool: Pool, number: int) -> str:
        """Other work calls for another review."""
        return id_for("review", pool.key, number, [card.run and card.run.id for card in self.board.cards(pool)])

    def _is_last_round(self, pool: Pool, number: int) -> bool:
        return number >= (pool.terms.rounds or self.settings.tasks.rounds)

    def verdict(self, pool: Pool) -> Verdict:
        number = self._round_of(pool)
        review = self.runs.get(self._review_id(pool, number))
        is_met = review and review.value and not blocking(review.value)
        plan = None if is_met else self.runs.get(id_for("plan", pool.key, number + 1))
        return verdict_on(pool, review, plan, is_last_round=self._is_last_round(pool, number))

    async def _next_round(self, pool: Pool) -> bool:
        """Whether there is more to do, or another process is seeing to that."""
        layout, number = self.stores.layout, self._round_of(pool)
        self.stores.labels.catch_up()
        trust, so_far = min(Trust.HIGH, self.stores.labels.of(pool.place / GOAL).trust), self._account(pool)
        if number:
            review = await self._step(
                self._review_id(pool, number),
                lambda: planner.reviewer(layout, self.folder, pool.goal, trust, so_far),
            )
            if not review or review.status is not Status.DONE:
                return not review
            self.outcome.reviews[pool.name], written = review, pool.place / RESULTS / f"review-{number}.md"
            findings = [
                f"- {'**Blocking.** ' * each['blocking']}{each['where']}: {each['problem']}"
                for each in review.value["findings"]
            ]
            self._deliver(
                review,
                {written: forms.markdown({"run": review.id, "score": review.value.get("score")}, "\n".join(findings))},
            )
            if not blocking(review.value) or self._is_last_round(pool, number):
                return False
            so_far = [*so_far, *self._piece(written, "the review", "the next round answers it")]
        most = pool.terms.per_round or self.settings.tasks.per_round
        plan = await self._step(
            id_for("plan", pool.key, number + 1),
            lambda: planner.planner(layout, self.folder, pool.goal, trust, most, so_far),
        )
        if plan and plan.status is Status.DONE:
            files = planner.task_files(plan.value, pool.place, number + 1)
            self._deliver(
                plan,
                {path: data for path, data in files.items() if not path.exists()}
                or {pool.place / RESULTS / f"plan-{number + 1}.md": b"Its tasks were there already.\n"},
            )
        return not plan or plan.status is Status.DONE

    async def _propose_skills(self, pool: Pool) -> None:
        done = {card.task.name: card.run for card in self.board.cards(pool) if card.state == "done" and card.run}
        for group in planner.recurring(
            [task for name, task in pool.tasks.items() if name in done], lambda task: task.body
        ):
            runs, layout = [done[task.name] for task in group[: planner.RECURRING]], self.stores.layout
            if any(kind == "skill" for run in runs for kind, _ in run.judged):  # there is one for it already
                continue
            name = id_for("skill", pool.key, group[0].name)
            if not (run := self.runs.get(name)) or run.failure in PASSING or run.breaker == "budget":
                examples = [self._worked_example(run) for run in runs]
                run = await self._once(name, partial(planner.skill_writer, layout, self.folder, examples))
            if run and run.value and not run.patches:
                self.outcome.patches += self._skill_patch(run, len(group))

    def _worked_example(self, run: Run) -> PromptPart:
        text = transcript(self.runs.reading(run.id).view_builder.archive, 400)
        return PromptPart(
            layer="working",
            name=f"run {run.id}",
            text=text,
            why="it is an example",
            trust=run.trust,
            cites=(f"run {run.id}",),
        )

    def _skill_patch(self, run: Run, times: int) -> list[str]:
        target, content = planner.skill_file(self.stores.layout, run.value)
        with suppress(ToolError, TakenError), self.runs.writing(run.id) as recorder:
            why = f"Work of this kind came up in {times} tasks."
            return (
                []
                if target.exists()
                else [self.stores.patches.propose(recorder, target, None, content, run.trust, why)]
            )
        return []

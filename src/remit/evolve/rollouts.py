"""Score versions on cases. Each score goes into the journal, so that nothing is paid for twice."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from remit.core import events as ev
from remit.core.checks import Check
from remit.core.clip import ends
from remit.core.contract import MAIN, Clauses, Contract
from remit.core.errors import ModelError, UsageError
from remit.core.events import Failure, Status
from remit.core.live import Progress, ignore
from remit.core.record import fingerprint
from remit.core.run import Run
from remit.core.threads import in_thread
from remit.core.trust import Trust
from remit.core.view import Piece
from remit.engine.drive import Drive
from remit.engine.spending import OverBudget
from remit.engine.stopping import together
from remit.engine.trying import Trying
from remit.evolve.cases import EARLIER, Case, Suite, matches
from remit.evolve.trials import Opener, Trial
from remit.evolve.versions import Variation
from remit.guard.breakers import Halt
from remit.store.layout import real
from remit.store.skill_folders import discover
from remit.tools.skills import instructions

Files = Mapping[Path, bytes | None]  # by path in the workspace
MOST_STEPS = 30  # of one case, unless its terms say otherwise
RANKS = 10


@dataclass
class Bench:
    """A snapshot of the workspace, so that the owner's edits meanwhile skew nothing, and a copy of it for each job."""

    drive: Drive
    suite: Suite
    snapshot: Trial
    stack: AsyncExitStack
    jobs: int
    idle: list[Trial] = field(default_factory=list)
    label: str = "Cases"

    def __post_init__(self) -> None:
        earlier = (event.payload for event in self.drive.recorder.journal.events(self.drive.run.id))
        self._known = {each.key: each for each in earlier if isinstance(each, ev.Tried)}

    def inside(self, path: Path) -> Path:
        """A file of the real workspace, which may be linked into it, by its path in a trial."""
        root, subject = self.drive.layout.root, self.suite.subject
        if path == real(subject.target):
            return subject.target.relative_to(root)
        if path.is_relative_to(folder := real(subject.target).parent):
            return (subject.target.parent / path.relative_to(folder)).relative_to(root)
        if not path.is_relative_to(root):
            raise UsageError(f"{path} is not in the workspace, so no trial has it.")
        return path.relative_to(root)

    async def graded(self, files: Files, cases: Sequence[Case], variation: Variation | None = None) -> list[ev.Tried]:
        """By running each."""
        given = variation or Variation()
        return await self._all(partial(self._run, given), files, cases, given.model_dump())

    async def found(self, files: Files, cases: Sequence[Case]) -> list[ev.Tried]:
        """By searching for each: a case that expects the subject should find it first, and any other should not."""
        return await self._all(self._search, files, cases, "found")

    async def _all(
        self,
        one: Callable[[Trial, Files, Case, str], Awaitable[ev.Tried]],
        files: Files,
        cases: Sequence[Case],
        how: object,
    ) -> list[ev.Tried]:
        version = fingerprint(sorted((str(name), str(data)) for name, data in files.items()), how)
        keys = [fingerprint(version, case.hash)[:24] for case in cases]

        async def score(case: Case, key: str) -> None:
            trial = self.idle.pop() if self.idle else await self.stack.enter_async_context(self.snapshot.nested())
            try:
                self.drive.granted()
                self.drive.recorder.record(tried := await one(trial, files, case, key))
            finally:
                self.idle.append(trial)
            self._known[key] = tried
            self.drive.listener(Progress(self.label, sum(each in self._known for each in keys), len(keys)))

        self.drive.fan_out = self.jobs
        await together(
            (partial(score, c, k) for c, k in zip(cases, keys, strict=True) if k not in self._known), self.jobs
        )
        return [self._known[key] for key in keys]

    def _contract(self, trial: Trial, case: Case, variation: Variation) -> Contract:
        subject, terms, layout = self.suite.subject, self.suite.terms, trial.layout
        wanted = [subject.name] * (subject.kind == "skill") + list(variation.skills)
        known = {each.name: each for each in discover(layout, layout.root)} if wanted else {}
        texts = {
            name: instructions(known[name].load(), case.input, layout, layout.root) for name in wanted if name in known
        }
        pieces = [
            Piece(layer="skills", name=name, text=text, why="it is on trial", trust=Trust.MEDIUM)
            for name, text in texts.items()
        ]
        handed = {f"note {n}": (text, Trust.MEDIUM) for n, text in enumerate(variation.context, 1)}
        for name, text in case.documents.items():
            handed[name] = text, min(case.trust, Trust.MEDIUM if name == EARLIER else Trust.LOW)
        pieces += [
            Piece(layer="working", name=n, text=text, why="the case has it", trust=trust)
            for n, (text, trust) in handed.items()
        ]
        contract = Contract(
            intent=case.input,
            inputs=tuple(pieces),
            agent=subject.name if subject.kind == "agent" else terms.agent or MAIN,
            folder=str(layout.root),
            upkeep=True,
        )
        own = Clauses(without=variation.without, limits={} if "steps" in terms.limits else {"steps": MOST_STEPS})
        return contract.under(terms.model_copy(update={"checks": ()}), own)

    async def _run(self, variation: Variation, trial: Trial, files: Files, case: Case, key: str) -> ev.Tried:
        await trial.arrange(
            {**{Path(name): text.encode(errors="replace") for name, text in case.files.items()}, **files}
        )
        trying, began = Trying(self.drive, case.record, (*self.suite.terms.checks, *case.checks)), time.monotonic()
        run = await trial.attempt(self._contract(trial, case, variation), trying)
        # An outage or the end of the money says nothing about the version.
        if run.failure is Failure.MODEL and "too long" not in run.reason:
            raise ModelError(run.reason)
        if run.breaker == "budget" or (run.breaker in ("usd", "tokens") and run.breaker not in self.suite.terms.limits):
            raise OverBudget(Halt(run.breaker, run.reason))
        (why, hint), made = (
            _why_not(run, case, trying.checks),
            (each.call for each in run.attempts if each.by == "model"),
        )
        return ev.Tried(
            key=key,
            score=float(not why),
            level=min(run.trust, case.trust),
            usage=run.usage,
            seconds=round(time.monotonic() - began, 3),
            answer=ends(run.answer or run.last_words, 1500, 500),
            why=ends(why, 500, 1000),
            hint=ends(hint, 500, 1000),
            calls=tuple(str(each.arguments.get("name")) if each.name == "use" else each.name for each in made)[:50],
        )

    async def _search(self, trial: Trial, files: Files, case: Case, key: str) -> ev.Tried:
        finder, name = trial.finder(trial.layout.root), self.suite.subject.name
        if await trial.arrange(files):
            await in_thread(lambda: finder.refresh(("skill",), ignore, patience=600))
        names = [hit.item.name for hit in await in_thread(lambda: finder.search(case.input, ("skill",), RANKS))]
        rank = names.index(name) + 1 if name in names else 0
        score = (1 / rank if rank else 0.0) if case.expected else float(rank != 1)
        why = (
            f"it should have been found first, and {names[0] if names else 'nothing'} was"
            if case.expected
            else "it was found first, and the request is for another skill"
        )
        return ev.Tried(
            key=key,
            score=score,
            level=min(case.trust, Trust.MEDIUM),
            answer=next(iter(names), ""),
            why=why * (score < 1),
        )


def _why_not(run: Run, case: Case, checks: Sequence[Check]) -> tuple[str, str]:
    """For the owner, and if that differs for the proposer: a check's output may quote the check."""
    if run.status is not Status.DONE:
        return f"the run {run.status}: {run.reason}", ""
    if failed := next((each for each in run.checks.values() if each.moment == "case" and not each.passed), None):
        check = checks[failed.place]
        own_words = check.kind == "verifier" and failed.place >= len(checks) - len(case.checks)
        return f"a check failed: {failed.detail}", "" if own_words else f"a {check.kind} check failed"
    right = case.expected is None or matches(run.answer or "", case.expected)
    return "" if right else "it is not the expected answer", ""


@asynccontextmanager
async def bench(drive: Drive, suite: Suite, opener: Opener, jobs: int) -> AsyncIterator[Bench]:
    async with AsyncExitStack() as stack:
        yield Bench(drive, suite, await stack.enter_async_context(opener()), stack, jobs)

"""Score versions on cases. Each score goes into the journal, so that nothing is paid for twice."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from remit.core import events as ev
from remit.core.base import fingerprint
from remit.core.errors import UsageError
from remit.core.threads import in_thread
from remit.core.trust import Trust
from remit.core.updates import Progress, ignore
from remit.engine.run_context import RunContext
from remit.engine.stop import run_together
from remit.evolve.cases import Case, Suite
from remit.evolve.rollout import Rollout, roll_out
from remit.evolve.trial import OpenTrial, Trial
from remit.evolve.versions import Variation
from remit.store.fs.layout import real

Files = Mapping[Path, bytes | None]  # by path in the workspace
SEARCH_DEPTH = 10


@dataclass
class Scorer:
    """Scores cases in a snapshot of the workspace, with one copy of it per job.

    The snapshot keeps the owner's edits in the meantime from skewing the scores.
    """

    context: RunContext
    suite: Suite
    snapshot: Trial
    stack: AsyncExitStack
    jobs: int
    idle: list[Trial] = field(default_factory=list)
    label: str = "Cases"

    def __post_init__(self) -> None:
        earlier = (event.payload for event in self.context.recorder.journal.events(self.context.run.id))
        self._scores = {payload.key: payload for payload in earlier if isinstance(payload, ev.CaseEvaluated)}

    def trial_path(self, path: Path) -> Path:
        """Return a trial's relative path for a file of the real workspace, which may be reached through a link."""
        root = self.context.layout.root
        subject = self.suite.subject
        if path == real(subject.target):
            return subject.target.relative_to(root)
        folder = real(subject.target).parent
        if path.is_relative_to(folder):
            return (subject.target.parent / path.relative_to(folder)).relative_to(root)
        if not path.is_relative_to(root):
            raise UsageError(f"{path} is not in the workspace, so it cannot be evaluated.")
        return path.relative_to(root)

    async def run_cases(
        self, files: Files, cases: Sequence[Case], variation: Variation | None = None
    ) -> list[ev.CaseEvaluated]:
        """Score the cases by running each one with these files in place."""
        variation = variation or Variation()
        subject = self.suite.subject
        shared = {"kind": subject.kind, "name": subject.name, "terms": self.suite.settings, "variation": variation}

        async def run(case: Case, key: str) -> ev.CaseEvaluated:
            rollout = Rollout.model_validate({**shared, "files": files, "case": case, "key": key})
            result = await self.snapshot.run_on_worker(self.context, rollout)
            if result:
                return result
            async with self._borrow_trial() as trial:
                return await roll_out(trial, self.context, rollout)

        return await self._score_all(run, files, cases, variation.model_dump())

    async def search_cases(self, files: Files, cases: Sequence[Case]) -> list[ev.CaseEvaluated]:
        """Score the cases by searching. A case that expects the subject should find it first, and any other should
        not.
        """
        return await self._score_all(partial(self._score_search, files), files, cases, "found")

    async def _score_all(
        self,
        score_case: Callable[[Case, str], Awaitable[ev.CaseEvaluated]],
        files: Files,
        cases: Sequence[Case],
        method: object,
    ) -> list[ev.CaseEvaluated]:
        """Score the cases that the journal has no score for yet, and return the scores of all."""
        version = fingerprint(sorted((str(name), str(data)) for name, data in files.items()), method)
        keys = [fingerprint(version, case.hash)[:24] for case in cases]

        async def score(case: Case, key: str) -> None:
            self.context.current_grant()
            result = await score_case(case, key)
            self.context.recorder.record(result)
            self._scores[key] = result
            self.context.listener(Progress(self.label, sum(key in self._scores for key in keys), len(keys)))

        self.context.fan_out = self.jobs
        pending = (partial(score, case, key) for case, key in zip(cases, keys, strict=True) if key not in self._scores)
        await run_together(pending, self.jobs)
        return [self._scores[key] for key in keys]

    @asynccontextmanager
    async def _borrow_trial(self) -> AsyncIterator[Trial]:
        trial = self.idle.pop() if self.idle else await self.stack.enter_async_context(self.snapshot.nested())
        try:
            yield trial
        finally:
            self.idle.append(trial)

    async def _score_search(self, files: Files, case: Case, key: str) -> ev.CaseEvaluated:
        async with self._borrow_trial() as trial:
            searcher = trial.searcher(trial.layout.root)
            if await trial.arrange(files):
                await in_thread(lambda: searcher.refresh(("skill",), ignore, patience=600))
            hits = await in_thread(lambda: searcher.search(case.input, ("skill",), SEARCH_DEPTH))
        names = [hit.item.name for hit in hits]
        name = self.suite.subject.name
        rank = names.index(name) + 1 if name in names else 0
        if case.expected:
            score = 1 / rank if rank else 0.0
            why = f"it should have been found first, and {names[0] if names else 'nothing'} was"
        else:
            score = float(rank != 1)
            why = "it was found first, and the request is for another skill"
        return ev.CaseEvaluated(
            key=key,
            score=score,
            level=min(case.trust, Trust.MEDIUM),
            answer=next(iter(names), ""),
            why=why if score < 1 else "",
        )


@asynccontextmanager
async def open_scorer(context: RunContext, suite: Suite, opener: OpenTrial, jobs: int) -> AsyncIterator[Scorer]:
    """Open a Scorer on a fresh snapshot of the workspace."""
    async with AsyncExitStack() as stack:
        yield Scorer(context, suite, await stack.enter_async_context(opener()), stack, jobs)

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
from remit.engine.stop import together
from remit.evolve.cases import Case, Suite
from remit.evolve.rollout import Rollout, roll_out
from remit.evolve.trial import Opener, Trial
from remit.evolve.versions import Variation
from remit.store.fs.layout import real

Files = Mapping[Path, bytes | None]  # by path in the workspace
RANKS = 10


@dataclass
class Scorer:
    """A snapshot of the workspace, so that the owner's edits meanwhile skew nothing, and a copy of it for each job."""

    context: RunContext
    suite: Suite
    snapshot: Trial
    stack: AsyncExitStack
    jobs: int
    idle: list[Trial] = field(default_factory=list)
    label: str = "Cases"

    def __post_init__(self) -> None:
        earlier = (event.payload for event in self.context.recorder.journal.events(self.context.run.id))
        self._known = {each.key: each for each in earlier if isinstance(each, ev.CaseEvaluated)}

    def inside(self, path: Path) -> Path:
        """A file of the real workspace, which may be linked into it, by its path in a trial."""
        root, subject = self.context.layout.root, self.suite.subject
        if path == real(subject.target):
            return subject.target.relative_to(root)
        if path.is_relative_to(folder := real(subject.target).parent):
            return (subject.target.parent / path.relative_to(folder)).relative_to(root)
        if not path.is_relative_to(root):
            raise UsageError(f"{path} is not in the workspace, so no trial has it.")
        return path.relative_to(root)

    async def graded(
        self, files: Files, cases: Sequence[Case], variation: Variation | None = None
    ) -> list[ev.CaseEvaluated]:
        """By running each."""
        given, subject = variation or Variation(), self.suite.subject
        about = {"kind": subject.kind, "name": subject.name, "terms": self.suite.terms, "variation": given}

        async def run(case: Case, key: str) -> ev.CaseEvaluated:
            rollout = Rollout.model_validate({**about, "files": files, "case": case, "key": key})
            if tried := await self.snapshot.elsewhere(self.context, rollout):
                return tried
            async with self._trial() as trial:
                return await roll_out(trial, self.context, rollout)

        return await self._all(run, files, cases, given.model_dump())

    async def found(self, files: Files, cases: Sequence[Case]) -> list[ev.CaseEvaluated]:
        """By searching for each: a case that expects the subject should find it first, and any other should not."""
        return await self._all(partial(self._search, files), files, cases, "found")

    async def _all(
        self,
        one: Callable[[Case, str], Awaitable[ev.CaseEvaluated]],
        files: Files,
        cases: Sequence[Case],
        how: object,
    ) -> list[ev.CaseEvaluated]:
        version = fingerprint(sorted((str(name), str(data)) for name, data in files.items()), how)
        keys = [fingerprint(version, case.hash)[:24] for case in cases]

        async def score(case: Case, key: str) -> None:
            self.context.granted()
            self.context.recorder.record(tried := await one(case, key))
            self._known[key] = tried
            self.context.listener(Progress(self.label, sum(each in self._known for each in keys), len(keys)))

        self.context.fan_out = self.jobs
        await together(
            (partial(score, c, k) for c, k in zip(cases, keys, strict=True) if k not in self._known), self.jobs
        )
        return [self._known[key] for key in keys]

    @asynccontextmanager
    async def _trial(self) -> AsyncIterator[Trial]:
        trial = self.idle.pop() if self.idle else await self.stack.enter_async_context(self.snapshot.nested())
        try:
            yield trial
        finally:
            self.idle.append(trial)

    async def _search(self, files: Files, case: Case, key: str) -> ev.CaseEvaluated:
        async with self._trial() as trial:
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
        return ev.CaseEvaluated(
            key=key,
            score=score,
            level=min(case.trust, Trust.MEDIUM),
            answer=next(iter(names), ""),
            why=why * (score < 1),
        )


@asynccontextmanager
async def bench(context: RunContext, suite: Suite, opener: Opener, jobs: int) -> AsyncIterator[Scorer]:
    async with AsyncExitStack() as stack:
        yield Scorer(context, suite, await stack.enter_async_context(opener()), stack, jobs)

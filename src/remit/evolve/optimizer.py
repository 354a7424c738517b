"""SkillOpt: roll out, reflect, edit a little, and keep the edit only if held-out cases get strictly better.

It does no I/O of its own, and decides the same from the same scores. So an evolution is resumed by running it again.
"""

import random
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import fmean

from remit.core.events import CaseEvaluated
from remit.core.patch import Change
from remit.core.view import estimate_tokens
from remit.evolve import confidence
from remit.evolve.cases import Case
from remit.evolve.splits import Splits
from remit.evolve.versions import Version, change_key, edit_budget

SIGNIFICANT = 0.05


@dataclass(frozen=True)
class Example:
    """A training case and its result, as the proposer sees them: without the checks."""

    input: str
    expected: str | None
    result: CaseEvaluated


@dataclass(frozen=True)
class Reflection:
    """All that a proposer is given."""

    key: str  # identifies this request for edits
    text: str
    failures: list[Example]
    successes: list[Example]
    edits: int  # at most
    rejected: list[Change]


ScoreFunction = Callable[[Version, Sequence[Case]], Awaitable[list[CaseEvaluated]]]
Proposer = Callable[[Reflection], Awaitable[list[Change]]]


@dataclass(frozen=True)
class SearchStep:
    """One candidate that reached the gate, and whether it was kept."""

    label: str
    changes: tuple[Change, ...]
    score: float  # held out; for one that was given up early, the most that it could have got
    kept: bool
    note: str = ""


@dataclass(frozen=True)
class Comparison:
    """How the first and the best version compare on the untouched test cases."""

    before: float
    after: float
    won: int
    lost: int
    chance: float

    def is_significant(self, earlier_looks: int = 0) -> bool:
        """Return whether the gain is significant. Each earlier use of the same test cases raises the bar."""
        return self.after > self.before and self.chance <= SIGNIFICANT / (1 + earlier_looks)


@dataclass
class Search:
    """The SkillOpt loop. `best` is the best version so far."""

    base: Version
    splits: Splits
    score: ScoreFunction
    propose: Proposer
    epochs: int = 4
    batch: int = 20
    edits: int = 4
    tokens: int = 2000
    seed: int = 0
    gated: bool = True  # without the gate every edit is kept, which is only of use to show why there is one
    at_once: int = 4
    rejected: list[Change] = field(default_factory=list)
    on_step: Callable[[SearchStep], None] = lambda step: None
    steps: list[SearchStep] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.best = self.base
        self.best_score = 0.0
        self.rng = random.Random(self.seed)

    async def run(self) -> None:
        self.best_score = await self.score_held_out(self.base)
        self._record_step(SearchStep("start", (), self.best_score, True))
        batches = list(self._batches())
        for number, (label, batch) in enumerate(batches):
            if self.gated and self.best_score == 1:
                break
            changes = await self.reflect(label, self.best, batch, edit_budget(self.edits, number, len(batches)))
            await self.gate(label, self.best.with_changes(changes))

    def _batches(self) -> Iterator[tuple[str, list[Case]]]:
        count = max(1, round(len(self.splits.train) / self.batch))
        for epoch in range(1, self.epochs + 1):
            order = self.rng.sample(self.splits.train, len(self.splits.train))
            for index in range(count):
                yield f"epoch {epoch}, step {index + 1}", order[index::count]

    async def reflect(self, key: str, version: Version, batch: Sequence[Case], edits: int) -> list[Change]:
        """Score a batch of training cases, and ask the proposer for edits. Nothing else ever reaches the proposer."""
        results = await self.score(version, batch)
        examples = [Example(case.input, case.expected, result) for case, result in zip(batch, results, strict=True)]
        failures = [example for example in examples if example.result.score < 1]
        if not failures:
            return []
        successes = [example for example in examples if example.result.score == 1]
        already_rejected = set(map(change_key, self.rejected))
        offered = await self.propose(Reflection(key, version.text, failures, successes, edits, list(self.rejected)))
        usable = (
            change
            for change in offered
            if change_key(change) not in already_rejected and version.with_changes([change]) != version
        )
        return list(islice(usable, edits))

    def fits(self, version: Version) -> bool:
        """Return whether the version is within the token limit. A text that began over it may stay so, but not grow."""
        return estimate_tokens(version.text) <= max(self.tokens, estimate_tokens(self.base.text))

    async def gate(self, label: str, candidate: Version) -> bool:
        """Keep the candidate if it beats the best on the held-out cases, and return whether it did. A tie loses."""
        if candidate.text == self.best.text:
            return False
        new = tuple(change for change in candidate.changes if change not in self.best.changes)
        if not self.fits(candidate):
            self.rejected += new
            self._record_step(SearchStep(label, new, 0.0, False, f"over {self.tokens:,} tokens"))
            return False
        score = await self.score_held_out(candidate, self.best_score if self.gated else -1.0)
        kept = score > self.best_score + 1e-9 or not self.gated
        if kept:
            self.best = candidate
            self.best_score = score
        else:
            self.rejected += new
        self._record_step(SearchStep(label, new, score, kept))
        return kept

    async def score_held_out(self, version: Version, to_beat: float = -1.0) -> float:
        """Return the version's score on the held-out cases. Stop early, to save money, once it cannot win."""
        cases = self.splits.validation
        lost = 0.0
        for start in range(0, len(cases), self.at_once):
            results = await self.score(version, cases[start : start + self.at_once])
            lost += sum(1 - result.score for result in results)
            if 1 - lost / len(cases) <= to_beat + 1e-9:
                break
        return 1 - lost / len(cases)

    def _record_step(self, step: SearchStep) -> None:
        self.steps.append(step)
        self.on_step(step)

    async def test(self) -> Comparison | None:
        """Compare the first and the best version on the test cases.

        This is done once, at the end, because the best of many on the held-out cases is partly the luckiest.
        """
        if self.best.text == self.base.text or not self.splits.test:
            return None
        before = [result.score for result in await self.score(self.base, self.splits.test)]
        after = [result.score for result in await self.score(self.best, self.splits.test)]
        return Comparison(fmean(before), fmean(after), *confidence.paired(before, after))

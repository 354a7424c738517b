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
from remit.evolve.versions import Version, edit_budget, essence

SIGNIFICANT = 0.05


@dataclass(frozen=True)
class Seen:
    """A training case as the proposer sees it: without its checks."""

    input: str
    expected: str | None
    tried: CaseEvaluated


@dataclass(frozen=True)
class Reflection:
    """All that a proposer is given."""

    key: str  # names this asking
    text: str
    failures: list[Seen]
    successes: list[Seen]
    edits: int  # at most
    rejected: list[Change]


Scorer = Callable[[Version, Sequence[Case]], Awaitable[list[CaseEvaluated]]]
Proposer = Callable[[Reflection], Awaitable[list[Change]]]


@dataclass(frozen=True)
class Step:
    label: str
    changes: tuple[Change, ...]
    score: float  # held out; for one that was given up early, the most that it could have got
    kept: bool
    note: str = ""


@dataclass(frozen=True)
class Finding:
    """On the untouched cases."""

    before: float
    after: float
    won: int
    lost: int
    chance: float

    def convinces(self, earlier_looks: int = 0) -> bool:
        """Each further look at the same cases asks for more."""
        return self.after > self.before and self.chance <= SIGNIFICANT / (1 + earlier_looks)


@dataclass
class Search:
    base: Version
    splits: Splits
    score: Scorer
    propose: Proposer
    epochs: int = 4
    batch: int = 20
    edits: int = 4
    tokens: int = 2000
    seed: int = 0
    gated: bool = True  # without the gate every edit is kept, which is only of use to show why there is one
    at_once: int = 4
    rejected: list[Change] = field(default_factory=list)
    on_step: Callable[[Step], None] = lambda step: None
    steps: list[Step] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.best, self.best_score, self.chance = self.base, 0.0, random.Random(self.seed)

    async def run(self) -> None:
        self.best_score = await self.held_out(self.base)
        self._note(Step("start", (), self.best_score, True))
        batches = list(self._batches())
        for number, (label, batch) in enumerate(batches):
            if self.gated and self.best_score == 1:
                break
            changes = await self.reflect(label, self.best, batch, edit_budget(self.edits, number, len(batches)))
            await self.gate(label, self.best.changed(changes))

    def _batches(self) -> Iterator[tuple[str, list[Case]]]:
        count = max(1, round(len(self.splits.train) / self.batch))
        for epoch in range(1, self.epochs + 1):
            order = self.chance.sample(self.splits.train, len(self.splits.train))
            yield from ((f"epoch {epoch}, step {at + 1}", order[at::count]) for at in range(count))

    async def reflect(self, key: str, version: Version, batch: Sequence[Case], edits: int) -> list[Change]:
        """Only training cases come through here, and it is the only way to the proposer."""
        seen = [
            Seen(c.input, c.expected, tried) for c, tried in zip(batch, await self.score(version, batch), strict=True)
        ]
        if not (failures := [each for each in seen if each.tried.score < 1]):
            return []
        successes, known = [each for each in seen if each.tried.score == 1], set(map(essence, self.rejected))
        offered = await self.propose(Reflection(key, version.text, failures, successes, edits, list(self.rejected)))
        fitting = (each for each in offered if essence(each) not in known and version.changed([each]) != version)
        return list(islice(fitting, edits))

    def fits(self, version: Version) -> bool:
        """One that was over the cap from the start may stay so, but not grow."""
        return estimate_tokens(version.text) <= max(self.tokens, estimate_tokens(self.base.text))

    async def gate(self, label: str, candidate: Version) -> bool:
        """A tie is rejected."""
        if candidate.text == self.best.text:
            return False
        new = tuple(each for each in candidate.changes if each not in self.best.changes)
        if not self.fits(candidate):
            self.rejected += new
            return self._note(Step(label, new, 0.0, False, f"over {self.tokens:,} tokens"))
        score = await self.held_out(candidate, self.best_score if self.gated else -1.0)
        if kept := score > self.best_score + 1e-9 or not self.gated:
            self.best, self.best_score = candidate, score
        else:
            self.rejected += new
        return self._note(Step(label, new, score, kept))

    async def held_out(self, version: Version, to_beat: float = -1.0) -> float:
        """It stops paying for a version that can no longer win."""
        cases, lost = self.splits.validation, 0.0
        for at in range(0, len(cases), self.at_once):
            lost += sum(1 - each.score for each in await self.score(version, cases[at : at + self.at_once]))
            if 1 - lost / len(cases) <= to_beat + 1e-9:
                break
        return 1 - lost / len(cases)

    def _note(self, step: Step) -> bool:
        self.steps.append(step)
        self.on_step(step)
        return step.kept

    async def test(self) -> Finding | None:
        """Once, at the end: the best of many on the held-out cases is partly the luckiest."""
        if self.best.text == self.base.text or not self.splits.test:
            return None
        before, after = [[e.score for e in await self.score(each, self.splits.test)] for each in (self.base, self.best)]
        return Finding(fmean(before), fmean(after), *confidence.paired(before, after))

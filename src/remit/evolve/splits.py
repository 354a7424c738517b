"""Which cases the proposer sees, which gate its edits, and which stay untouched until the end."""

from collections.abc import Sequence
from dataclasses import dataclass

from remit.core.base import fingerprint
from remit.evolve.cases import Case, Split

ENOUGH = 10  # cases in each held-out split
_ORDER: tuple[Split, ...] = ("train", "validation", "train", "test")


@dataclass(frozen=True)
class Splits:
    train: list[Case]
    validation: list[Case]
    test: list[Case]
    few: bool = False  # of those that a change could win

    @property
    def thin(self) -> bool:
        return self.few or min(len(self.validation), len(self.test)) < ENOUGH

    @property
    def tests(self) -> str:
        return fingerprint(sorted(each.hash for each in self.test))

    def __str__(self) -> str:
        return f"{len(self.train)} to learn from, {len(self.validation)} held out, {len(self.test)} untouched"


def split(cases: Sequence[Case]) -> Splits:
    """A case's own wording places it, so adding cases never moves one that a proposer has seen among the held-out."""
    found = {name: list[Case]() for name in _ORDER}
    named = {case.wording: case.split for case in cases if case.split}
    for case in sorted(cases, key=lambda case: case.essence):
        found[case.split or named.get(case.wording) or _ORDER[int(case.wording[-2:], 16) % 4]].append(case)
    if not found["validation"] and found["test"] and not found["test"][0].split:  # there must be a gate
        found["validation"].append(found["test"].pop(0))
    return Splits(found["train"], found["validation"], found["test"])

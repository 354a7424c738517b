"""Split cases into those that the proposer sees, those that gate its edits, and those kept for the final test."""

from collections.abc import Sequence
from dataclasses import dataclass

from remit.core.base import fingerprint
from remit.evolve.cases import Case, Split

MIN_HELD_OUT = 10  # cases in each held-out split
_ORDER: tuple[Split, ...] = ("train", "validation", "train", "test")


@dataclass(frozen=True)
class Splits:
    train: list[Case]
    validation: list[Case]
    test: list[Case]
    few: bool = False  # there are too few cases that a change could win, however long the lists are

    @property
    def thin(self) -> bool:
        """Whether there are too few held-out cases to trust a result."""
        return self.few or min(len(self.validation), len(self.test)) < MIN_HELD_OUT

    @property
    def tests(self) -> str:
        """A hash of the test cases, to tell when the same ones are used again."""
        return fingerprint(sorted(case.hash for case in self.test))

    def __str__(self) -> str:
        return f"{len(self.train)} to learn from, {len(self.validation)} held out, {len(self.test)} untouched"


def split(cases: Sequence[Case]) -> Splits:
    """Split the cases by a hash of their wording, so that adding cases never moves a seen one to a held-out set."""
    groups = {name: list[Case]() for name in _ORDER}
    named = {case.wording: case.split for case in cases if case.split}
    for case in sorted(cases, key=lambda case: case.essence):
        by_hash = _ORDER[int(case.wording[-2:], 16) % 4]
        groups[case.split or named.get(case.wording) or by_hash].append(case)
    if not groups["validation"] and groups["test"] and not groups["test"][0].split:  # there must be a gate
        groups["validation"].append(groups["test"].pop(0))
    return Splits(groups["train"], groups["validation"], groups["test"])

"""Which cases the proposer sees, which gate its edits, and which stay untouched until the end."""

from collections.abc import Sequence
from dataclasses import dataclass

from remit.core.record import fingerprint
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
    """A case's own hash places it, so adding cases never moves one that the proposer has seen among the held-out.

    Where that leaves too few for any change to be accepted unseen, they are dealt out in turn.
    """
    ordered, found = sorted(cases, key=lambda case: case.essence), {name: list[Case]() for name in _ORDER}
    for turn, case in enumerate(ordered):
        place = int(case.essence[-2:], 16) if len(cases) >= 4 * ENOUGH else turn
        found[case.split or _ORDER[place % 4]].append(case)
    return Splits(found["train"], found["validation"], found["test"])

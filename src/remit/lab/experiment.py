"""The types that define an experiment and its measurements."""

import random
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from remit.core.base import Record, fingerprint
from remit.models.scripted import Script

if TYPE_CHECKING:
    from remit.lab.fixture import Rig

Labels = dict[str, int | str]
Values = dict[str, bool | float | str]  # texts are counted, and the rest are averaged


class Judgement(Record):
    """A model's verdict, for a person to label too."""

    question: str
    text: str
    verdict: bool

    @property
    def id(self) -> str:
        return f"j{fingerprint(self.question, self.text)[:8]}"


class Sample(Record):
    """One measurement: the labels of its conditions, and the values measured."""

    labels: Labels = {}  # noqa: RUF012 (pydantic copies defaults)
    values: Values
    judgement: Judgement | None = None


@dataclass(frozen=True)
class Setup:
    """The size, seed and data with which an experiment runs."""

    size: int
    seed: int
    data: Path | None = None

    def rng(self, *names: object) -> random.Random:
        """Return a generator that gives the same numbers for the same seed and names, on any machine."""
        return random.Random(repr((self.seed, *names)))


@dataclass(frozen=True)
class Cell:
    """A part of an experiment, which has a throw-away workspace to itself. Its labels go on all its samples."""

    labels: Labels
    work: Callable[["Rig"], Awaitable[list[Sample]]]
    sandboxed: bool = False  # it runs commands


@dataclass(frozen=True)
class Figure:
    """A table of means with intervals, and a chart of the first measure."""

    title: str
    by: tuple[str, ...]
    measures: tuple[str, ...]
    along: str | None = None  # a label with numbers: then each measure is drawn as lines
    compare: str | None = None  # a label: its other values are held against its first, sample by sample
    correlate: bool = False  # the first measure with `along`
    where: Mapping[str, int | str] = field(default_factory=dict)


@dataclass(frozen=True)
class Experiment:
    """An experiment's question, the cells that measure it, and the figures that report it."""

    name: str
    question: str
    method: str
    size: int  # by default
    unit: str  # what the size counts
    cells: Callable[[Setup], Iterable[Cell]]
    figures: tuple[Figure, ...]
    scripts: Mapping[str, Script]  # by name, to stand in for a model; the first is the usual one
    shares: tuple[str, ...] = ()  # measures between 0 and 1, beside those that are true or false
    data: str | None = None  # what it takes from the owner, if anything
    timed: bool = False  # it measures time, so only one cell runs at once
    adaptable: bool = False  # another runtime can take part, and a model can judge

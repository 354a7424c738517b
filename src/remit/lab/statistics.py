"""From samples to tables: means, their 95% intervals, and paired comparisons."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import inf
from statistics import StatisticsError, correlation, fmean
from typing import Any

from remit.core.base import Record
from remit.evolve import confidence
from remit.lab.experiment import Experiment, Figure, Labels, Sample


class Estimate(Record):
    count: int
    mean: float | None = None
    interval: tuple[float, float] | None = None  # none from a single sample
    share: bool = False
    counts: dict[str, int] | None = None  # of a measure that is text

    def number(self, value: float) -> str:
        if self.share:
            return (
                f"{100 * value:.0f}%" if round(value, 9) in (0, 1) or 0.01 <= value <= 0.99 else f"{100 * value:.1f}%"
            )
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

    def __str__(self) -> str:
        if self.mean is None:
            return ", ".join(f"{text} {count}" for text, count in (self.counts or {}).items())
        spread = self.interval and self.interval[0] < self.interval[1]
        ends = "\u2013".join(self.number(each).rstrip("%") for each in self.interval or ())
        return self.number(self.mean) + f" ({ends})" * bool(spread)


class Row(Record):
    labels: Labels
    estimates: dict[str, Estimate]

    @property
    def count(self) -> int:
        return max(each.count for each in self.estimates.values())


class Table(Record):
    title: str
    labels: tuple[str, ...]
    measures: tuple[str, ...]
    along: str | None = None
    rows: list[Row]
    remarks: list[str]

    @property
    def header(self) -> list[str]:
        return [*self.labels, "n", *self.measures]

    def cells(self, row: Row) -> list[str]:
        found = (row.estimates.get(name) for name in self.measures)
        estimates = (f"{each}" + f" of {each.count}" * (each.count < row.count) if each else "" for each in found)
        return [*(str(row.labels[name]) for name in self.labels), str(row.count), *estimates]


def estimate(values: Sequence[bool | float | str], *, share: bool = False) -> Estimate:
    """Wilson's interval for what is true or false, and else Student's."""
    if any(isinstance(each, str) for each in values):
        return Estimate(count=len(values), counts=dict(Counter(map(str, values)).most_common()))
    numbers = [float(each) for each in values]
    mean, count = fmean(numbers), len(numbers)
    share = share or all(isinstance(each, bool) for each in values)
    if share and {*numbers} <= {0, 1}:
        return Estimate(count=count, mean=mean, interval=confidence.interval(mean, count), share=True)
    room = confidence.margin(numbers)
    ends = max(mean - room, 0 if min(numbers) >= 0 else -inf), min(mean + room, 1 if share else inf)
    return Estimate(count=count, mean=mean, interval=ends if count > 1 else None, share=share)


def _grouped(samples: Sequence[Sample], names: Sequence[str]) -> dict[tuple[Any, ...], list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[tuple(sample.labels[name] for name in names)].append(sample)
    return groups


def _comparisons(samples: Sequence[Sample], label: str, measure: str) -> list[str]:
    """Of each other value of the label with its first, on the samples that differ in nothing else."""
    sides: dict[Any, dict[str, float]] = defaultdict(dict)
    for each in (each for each in samples if measure in each.values):
        rest = repr(sorted((name, value) for name, value in each.labels.items() if name != label))
        sides[each.labels[label]][rest] = float(each.values[measure])
    remarks, first = [], next(iter(sides), None)
    for other in list(sides)[1:]:
        if shared := [key for key in sides[first] if key in sides[other]]:
            before, after = ([sides[side][key] for key in shared] for side in (first, other))
            higher, lower, chance = confidence.paired(before, after)
            chance = min(1.0, 2 * min(chance, confidence.paired(after, before)[2]))
            remarks.append(
                f"{other} against {first}: {measure} is higher in {higher} of {len(shared)} pairs and lower in {lower}"
                + f"; the chance of such a split by luck is {chance:.2g}" * (higher != lower)
            )
    return remarks


def _trend(samples: Sequence[Sample], along: str, measure: str) -> list[str]:
    points = [(float(each.labels[along]), float(each.values[measure])) for each in samples if measure in each.values]
    try:
        return [f"{measure} and {along} correlate by {correlation([x for x, _ in points], [y for _, y in points]):.2f}"]
    except StatisticsError:  # one of them never varies
        return []


def table(figure: Figure, samples: Sequence[Sample], shares: Sequence[str]) -> Table | None:
    """None if nothing was measured for it."""
    several = len({each.labels["model"] for each in samples}) > 1
    names = (*["model"] * several, *figure.by, *filter(None, [figure.along]))
    chosen = [
        each
        for each in samples
        if each.values.keys() & figure.measures
        and each.labels.keys() >= {*names}
        and figure.where.items() <= each.labels.items()
    ]
    rows = []
    for key, group in _grouped(chosen, names).items():
        columns = {name: [each.values[name] for each in group if name in each.values] for name in figure.measures}
        estimates = {name: estimate(values, share=name in shares) for name, values in columns.items() if values}
        rows.append(Row(labels=dict(zip(names, key, strict=True)), estimates=estimates))
    if figure.along:
        lines = [tuple(row.labels.values())[:-1] for row in rows]
        rows.sort(key=lambda row: (lines.index(tuple(row.labels.values())[:-1]), row.labels[names[-1]]))
    remarks: list[str] = []
    for (model,), group in _grouped(chosen, ["model"]).items():
        found = _comparisons(group, figure.compare, figure.measures[0]) if figure.compare else []
        found += _trend(group, figure.along, figure.measures[0]) if figure.correlate and figure.along else []
        remarks += [f"{model}: " * several + f"{each}." for each in found]
    measures = tuple(name for name in figure.measures if any(name in row.estimates for row in rows))
    made = Table(title=figure.title, labels=names, measures=measures, along=figure.along, rows=rows, remarks=remarks)
    return made if rows else None


def tables(experiment: Experiment, samples: Sequence[Sample]) -> list[Table]:
    return [found for figure in experiment.figures if (found := table(figure, samples, experiment.shares))]

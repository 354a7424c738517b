"""Turn samples into tables of means, with 95% intervals and paired comparisons."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import inf
from statistics import StatisticsError, correlation, fmean
from typing import Any

from remit.core.base import Record
from remit.evolve import confidence
from remit.lab.experiment import Experiment, Figure, Labels, Sample


class Estimate(Record):
    """The mean of one measure with its interval, or for a text measure the count of each value."""

    count: int
    mean: float | None = None
    interval: tuple[float, float] | None = None  # none from a single sample
    share: bool = False
    counts: dict[str, int] | None = None  # of a measure that is text

    def number(self, value: float) -> str:
        """Format a value. A share gets a decimal where rounding would make it look like none or all."""
        if not self.share:
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        if round(value, 9) in (0, 1) or 0.01 <= value <= 0.99:
            return f"{100 * value:.0f}%"
        return f"{100 * value:.1f}%"

    def __str__(self) -> str:
        if self.mean is None:
            return ", ".join(f"{text} {count}" for text, count in (self.counts or {}).items())
        text = self.number(self.mean)
        if self.interval and self.interval[0] < self.interval[1]:
            ends = "\u2013".join(self.number(end).rstrip("%") for end in self.interval)
            text += f" ({ends})"
        return text


class Row(Record):
    labels: Labels
    estimates: dict[str, Estimate]

    @property
    def count(self) -> int:
        return max(estimate.count for estimate in self.estimates.values())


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
        """Return the row as text. An estimate from fewer samples than the row has says how many."""
        cells = [*(str(row.labels[name]) for name in self.labels), str(row.count)]
        for name in self.measures:
            estimate = row.estimates.get(name)
            if not estimate:
                cells.append("")
            elif estimate.count < row.count:
                cells.append(f"{estimate} of {estimate.count}")
            else:
                cells.append(str(estimate))
        return cells


def estimate(values: Sequence[bool | float | str], *, share: bool = False) -> Estimate:
    """Summarize values, with Wilson's interval for those that are true or false, and otherwise Student's."""
    if any(isinstance(value, str) for value in values):
        return Estimate(count=len(values), counts=dict(Counter(map(str, values)).most_common()))
    numbers = [float(value) for value in values]
    mean = fmean(numbers)
    count = len(numbers)
    share = share or all(isinstance(value, bool) for value in values)
    if share and {*numbers} <= {0, 1}:
        return Estimate(count=count, mean=mean, interval=confidence.interval(mean, count), share=True)
    margin = confidence.margin(numbers)
    low = max(mean - margin, 0 if min(numbers) >= 0 else -inf)
    high = min(mean + margin, 1 if share else inf)
    return Estimate(count=count, mean=mean, interval=(low, high) if count > 1 else None, share=share)


def _group_by(samples: Sequence[Sample], names: Sequence[str]) -> dict[tuple[Any, ...], list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[tuple(sample.labels[name] for name in names)].append(sample)
    return groups


def _describe_comparisons(samples: Sequence[Sample], label: str, measure: str) -> list[str]:
    """Compare each value of the label with its first, on pairs of samples that differ in nothing else."""
    sides: dict[Any, dict[str, float]] = defaultdict(dict)
    for sample in samples:
        if measure in sample.values:
            other_labels = repr(sorted((name, value) for name, value in sample.labels.items() if name != label))
            sides[sample.labels[label]][other_labels] = float(sample.values[measure])
    first = next(iter(sides), None)
    remarks = []
    for other in list(sides)[1:]:
        shared = [key for key in sides[first] if key in sides[other]]
        if not shared:
            continue
        before = [sides[first][key] for key in shared]
        after = [sides[other][key] for key in shared]
        higher, lower, chance_higher = confidence.paired(before, after)
        _, _, chance_lower = confidence.paired(after, before)
        remark = f"{other} against {first}: {measure} is higher in {higher} of {len(shared)} pairs and lower in {lower}"
        if higher != lower:
            two_sided = min(1.0, 2 * min(chance_higher, chance_lower))
            remark += f"; the chance of such a split by luck is {two_sided:.2g}"
        remarks.append(remark)
    return remarks


def _describe_trend(samples: Sequence[Sample], along: str, measure: str) -> list[str]:
    points = [
        (float(sample.labels[along]), float(sample.values[measure])) for sample in samples if measure in sample.values
    ]
    try:
        return [f"{measure} and {along} correlate by {correlation([x for x, _ in points], [y for _, y in points]):.2f}"]
    except StatisticsError:  # one of them never varies
        return []


def _build_rows(figure: Figure, samples: Sequence[Sample], names: Sequence[str], shares: Sequence[str]) -> list[Row]:
    rows = []
    for key, group in _group_by(samples, names).items():
        estimates = {}
        for measure in figure.measures:
            values = [sample.values[measure] for sample in group if measure in sample.values]
            if values:
                estimates[measure] = estimate(values, share=measure in shares)
        rows.append(Row(labels=dict(zip(names, key, strict=True)), estimates=estimates))
    if figure.along:  # keep each line's rows together, in the order of their last label
        lines = [tuple(row.labels.values())[:-1] for row in rows]
        rows.sort(key=lambda row: (lines.index(tuple(row.labels.values())[:-1]), row.labels[names[-1]]))
    return rows


def _build_remarks(figure: Figure, samples: Sequence[Sample], *, name_models: bool) -> list[str]:
    remarks = []
    for (model,), group in _group_by(samples, ["model"]).items():
        sentences = []
        if figure.compare:
            sentences += _describe_comparisons(group, figure.compare, figure.measures[0])
        if figure.correlate and figure.along:
            sentences += _describe_trend(group, figure.along, figure.measures[0])
        prefix = f"{model}: " if name_models else ""
        remarks += [f"{prefix}{sentence}." for sentence in sentences]
    return remarks


def build_table(figure: Figure, samples: Sequence[Sample], shares: Sequence[str]) -> Table | None:
    """Return the figure's table, or None if nothing was measured for it."""
    has_several_models = len({sample.labels["model"] for sample in samples}) > 1
    names = figure.by
    if has_several_models:
        names = ("model", *names)
    if figure.along:
        names = (*names, figure.along)
    chosen = [
        sample
        for sample in samples
        if sample.values.keys() & figure.measures
        and sample.labels.keys() >= {*names}
        and figure.where.items() <= sample.labels.items()
    ]
    if not chosen:
        return None
    rows = _build_rows(figure, chosen, names, shares)
    remarks = _build_remarks(figure, chosen, name_models=has_several_models)
    measures = tuple(name for name in figure.measures if any(name in row.estimates for row in rows))
    return Table(title=figure.title, labels=names, measures=measures, along=figure.along, rows=rows, remarks=remarks)


def build_tables(experiment: Experiment, samples: Sequence[Sample]) -> list[Table]:
    built = (build_table(figure, samples, experiment.shares) for figure in experiment.figures)
    return [result for result in built if result]

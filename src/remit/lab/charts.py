"""Lay a table out as charts. The report's template draws them."""

from collections import defaultdict
from dataclasses import dataclass

from remit.lab.statistics import Estimate, Table

MAX_LINE_CHARTS = 3  # for one table


@dataclass(frozen=True)
class Mark:
    """A bar or a point. Its positions are shares of the chart's size."""

    label: str
    text: str
    value: float
    low: float
    high: float
    across: float = 0.0


@dataclass(frozen=True)
class Chart:
    measure: str
    scale: tuple[str, str]  # its two ends
    bars: list[Mark]
    lines: dict[str, list[Mark]]
    ticks: list[tuple[float, str]]


def _build_chart(table: Table, measure: str) -> Chart | None:
    """Return the chart of one measure, or None if it has no numbers."""
    measured = []
    for row in table.rows:
        estimate = row.estimates.get(measure)
        if estimate and estimate.mean is not None:
            measured.append((row, estimate))
    if not measured:
        return None
    _, first = measured[0]
    ends = [end for _, estimate in measured for end in estimate.interval or (estimate.mean or 0,)]
    least, most = (0.0, 1.0) if first.share else (min(0.0, *ends), max(ends) or 1.0)
    x_values = sorted({float(row.labels[table.along]) for row, _ in measured}) if table.along else []

    def scale_x(x: float) -> float:
        return (x - x_values[0]) / (x_values[-1] - x_values[0]) if len(x_values) > 1 else 0.5

    def scale_value(value: float) -> float:
        return (value - least) / (most - least or 1)

    def make_mark(label: str, estimate: Estimate, across: float = 0.0) -> Mark:
        mean = estimate.mean or 0.0
        low, high = estimate.interval or (mean, mean)
        return Mark(label, str(estimate), scale_value(mean), scale_value(low), scale_value(high), across)

    bars = []
    lines = defaultdict(list)
    for row, estimate in measured:
        labels = {key: value for key, value in row.labels.items() if key != table.along}
        name = ", ".join(value if isinstance(value, str) else f"{key} {value}" for key, value in labels.items())
        if table.along:
            x = row.labels[table.along]
            lines[name].append(make_mark(f"{table.along} {x}", estimate, scale_x(float(x))))
        else:
            bars.append(make_mark(name or measure, estimate))
    ticks = [(scale_x(x), f"{x:g}") for x in x_values[:: 1 + len(x_values) // 12]]
    return Chart(measure, (first.number(least), first.number(most)), bars, dict(lines), ticks)


def build_charts(table: Table) -> list[Chart]:
    charts = [chart for measure in table.measures if (chart := _build_chart(table, measure))]
    return charts[: MAX_LINE_CHARTS if table.along else 2]

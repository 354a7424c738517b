"""Lay a table out as charts. The report's template draws them."""

from collections import defaultdict
from dataclasses import dataclass

from remit.lab.statistics import Estimate, Table

MOST_LINES = 3  # charts of them, for one table


@dataclass(frozen=True)
class Mark:
    """All places are shares of the chart's size."""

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


def _chart(table: Table, measure: str) -> Chart | None:
    found = [(row, each) for row in table.rows if (each := row.estimates.get(measure)) and each.mean is not None]
    if not found:
        return None
    ends = [end for _, each in found for end in each.interval or (each.mean or 0,)]
    least, most = (0.0, 1.0) if found[0][1].share else (min(0.0, *ends), max(ends) or 1.0)
    places = sorted({float(row.labels[table.along]) for row, _ in found}) if table.along else []

    def across(place: float) -> float:
        return (place - places[0]) / (places[-1] - places[0]) if len(places) > 1 else 0.5

    def mark(label: str, each: Estimate, place: float = 0.0) -> Mark:
        mean = each.mean or 0.0
        value, low, high = ((n - least) / (most - least or 1) for n in (mean, *(each.interval or (mean, mean))))
        return Mark(label, str(each), value, low, high, place)

    bars, lines = [], defaultdict(list)
    for row, each in found:
        name = ", ".join(
            str(value) if isinstance(value, str) else f"{key} {value}"
            for key, value in row.labels.items()
            if key != table.along
        )
        if table.along:
            place = row.labels[table.along]
            lines[name].append(mark(f"{table.along} {place}", each, across(float(place))))
        else:
            bars.append(mark(name or measure, each))
    ticks = [(across(place), f"{place:g}") for place in places[:: 1 + len(places) // 12]]
    return Chart(measure, (found[0][1].number(least), found[0][1].number(most)), bars, dict(lines), ticks)


def of(table: Table) -> list[Chart]:
    charts = [chart for measure in table.measures if (chart := _chart(table, measure))]
    return charts[: MOST_LINES if table.along else 2]

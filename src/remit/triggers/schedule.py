"""Parse a trigger's times, and work out when it is due. Due times are in UTC, where no hour is skipped or repeated.

Each `parse_` function raises ValueError, with a message for the owner.
"""

import heapq
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import islice, takewhile
from typing import Any, NamedTuple

from cronsim import CronSim, CronSimError

from remit.core.limits import TIME_CHARACTERS
from remit.triggers.recurrence import Recurrence

MAX_COUNTED = 10_000  # missed times
_MIN_SECONDS = 0.1
_MAX_SECONDS = 3e8  # nearly ten years
_CRON_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_UNIT_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_AMOUNT = re.compile(
    r"(\d{1,9}(?:\.\d+)?)?\s*(weeks?|days?|hours?|hrs?|minutes?|mins?|seconds?|secs?|[wdhms])(?![a-z])"
)


def parse_phrase(written: Any) -> str:
    """Return a time as text with single spaces, if it is short enough."""
    text = " ".join(str(written).split())
    if len(text) > TIME_CHARACTERS:
        raise ValueError(f"it is longer than {TIME_CHARACTERS} characters")
    return text


def parse_cron(written: Any) -> str:
    """Return a valid cron line of five fields."""
    line = parse_phrase(written)
    line = _CRON_NICKNAMES.get(line.lower(), line)
    if len(line.split()) != 5:
        raise ValueError(f'"{written}" is not five fields (minute hour day month weekday), as in "0 7 * * 1-5"')
    try:
        next(CronSim(line, datetime(2000, 1, 1, tzinfo=UTC)))
    except CronSimError as error:
        raise ValueError(f'"{written}" has a {str(error).lower()}') from None
    except StopIteration:
        raise ValueError(f'"{written}" never comes') from None
    return line


def parse_duration(written: Any) -> timedelta:
    """Parse a length of time, such as 90s, "15 minutes" or 1h30m."""
    text = parse_phrase(written).lower()
    seconds = sum(float(amount or 1) * _UNIT_SECONDS[unit[0]] for amount, unit in _AMOUNT.findall(text))
    leftover = _AMOUNT.sub("", text).replace("and", "").strip(" ,")
    if leftover or not _MIN_SECONDS <= seconds <= _MAX_SECONDS:
        raise ValueError(f'"{written}" is not a length of time such as 30s, 15m, 2h or 1d')
    return timedelta(seconds=seconds)


def format_duration(length: timedelta) -> str:
    """Write a length of time in the largest unit that divides it, such as 90m."""
    seconds = length.total_seconds()
    unit = next((unit for unit, size in _UNIT_SECONDS.items() if seconds % size == 0), "s")
    return f"{seconds / _UNIT_SECONDS[unit]:.12g}{unit}"


def parse_moment(written: Any) -> datetime:
    """Parse a day and a time. With no offset, it is in the trigger's zone."""
    moment = None
    if isinstance(written, datetime):
        moment = written
    elif ":" in str(written):
        with suppress(ValueError):
            moment = datetime.fromisoformat(str(written).strip())
    if moment is None or not 1970 < moment.year < 9000:
        raise ValueError(f'"{written}" is not a day and a time, as in 2027-03-05 16:00')
    return moment


class DueTimes(NamedTuple):
    """The times at which a trigger was due in some period."""

    total: int
    first: datetime
    last: datetime


@dataclass(frozen=True)
class Timing:
    zone: tzinfo
    rule: str | timedelta | datetime | Recurrence  # a cron line, an interval, a one-off time or an RRULE
    skip: tuple[datetime, ...] = ()  # single times that the rule loses
    also: tuple[datetime, ...] = ()  # and that it gains

    @property
    def once(self) -> bool:
        return isinstance(self.rule, datetime)

    @property
    def signature(self) -> str:
        """A text that changes when the rule does."""
        return str(self.rule) if isinstance(self.rule, timedelta) else f"{self.rule} {self.zone}"

    def after(self, start: datetime, anchor: datetime) -> Iterator[datetime]:
        """Yield the due times after `start`. An interval counts from `anchor`."""
        previous = start.astimezone(UTC)
        skipped = {int(time.timestamp()) for time in self.skip}
        regular = (time.astimezone(UTC) for time in self._candidates(previous, anchor))
        kept = (due for due in regular if int(due.timestamp()) not in skipped)
        for due in heapq.merge(kept, sorted(time.astimezone(UTC) for time in self.also)):
            if due > previous:  # from within a repeated hour, cron first offers that hour's first passing
                previous = due
                yield due

    def _candidates(self, start: datetime, anchor: datetime) -> Iterator[datetime]:
        rule = self.rule
        if isinstance(rule, timedelta):
            due = anchor.astimezone(UTC) + rule * ((start - anchor) // rule)
            while True:
                due += rule
                yield due
        elif isinstance(rule, datetime):
            yield rule if rule.tzinfo else rule.replace(tzinfo=self.zone)
        elif isinstance(rule, Recurrence):
            yield from rule.times(self.zone, start)
        else:
            yield from CronSim(rule, start.astimezone(self.zone))

    def count_in_first_year(self, start: datetime) -> int:
        """Count the due times in the year from the first one after `start`, up to `MAX_COUNTED`."""
        first = next(self.after(start, start), start)
        year = timedelta(days=365)
        return sum(1 for _ in takewhile(lambda due: due - first < year, islice(self.after(start, start), MAX_COUNTED)))

    def between(self, start: datetime, end: datetime, anchor: datetime) -> DueTimes | None:
        """Count the due times after `start` and up to `end`. Return None if there are none."""
        times = self.after(start, anchor)
        first = next(times, None)
        if not first or first > end:
            return None
        if isinstance(self.rule, timedelta) and not (self.skip or self.also):
            repeats = (end - first) // self.rule
            return DueTimes(repeats + 1, first, first + repeats * self.rule)
        total = 1
        last = first
        for due in times:
            if due > end:
                break
            total += 1
            last = due
            if total == MAX_COUNTED:  # a clock that is years ahead must not hold the service up
                return DueTimes(total, first, self._last_time(end, anchor))
        return DueTimes(total, first, last)

    def _last_time(self, end: datetime, anchor: datetime) -> datetime:
        """Return the last due time up to `end`, looking ever further back. There must be one."""
        span = timedelta(minutes=1)
        while True:
            times = list(takewhile(lambda due: due <= end, self.after(end - span, anchor)))
            if times:
                return times[-1]
            span *= 2

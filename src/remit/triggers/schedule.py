"""When a timed trigger is due. Everything here is in UTC, where no hour is skipped or repeated."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from cronsim import CronSim, CronSimError

from remit.core.limits import TIME_CHARACTERS

MOST_COUNTED = 10_000  # missed times
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_UNITS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_AMOUNT = re.compile(
    r"(\d{1,9}(?:\.\d+)?)?\s*(weeks?|days?|hours?|hrs?|minutes?|mins?|seconds?|secs?|[wdhms])(?![a-z])"
)


def short(written: Any) -> str:
    """With single spaces. Raises ValueError."""
    if len(text := " ".join(str(written).split())) > TIME_CHARACTERS:
        raise ValueError(f"it is longer than {TIME_CHARACTERS} characters")
    return text


def cron_line(written: Any) -> str:
    """Raises ValueError."""
    line = short(written)
    line = _NICKNAMES.get(line.lower(), line)
    if len(line.split()) != 5:
        raise ValueError(f'"{written}" is not five fields (minute hour day month weekday), as in "0 7 * * 1-5"')
    try:
        next(CronSim(line, datetime(2000, 1, 1, tzinfo=UTC)))
    except CronSimError as error:
        raise ValueError(f'"{written}" has a {str(error).lower()}') from None
    except StopIteration:
        raise ValueError(f'"{written}" never comes') from None
    return line


def duration(written: Any) -> timedelta:
    """Such as 90s, "15 minutes" or 1h30m. Raises ValueError."""
    text = short(written).lower()
    seconds = sum(float(amount or 1) * _UNITS[unit[0]] for amount, unit in _AMOUNT.findall(text))
    if _AMOUNT.sub("", text).replace("and", "").strip(" ,") or not 0.1 <= seconds <= 3e8:
        raise ValueError(f'"{written}" is not a length of time such as 30s, 15m, 2h or 1d')
    return timedelta(seconds=seconds)


def in_words(length: timedelta) -> str:
    seconds = length.total_seconds()
    unit = next((unit for unit, size in _UNITS.items() if not seconds % size), "s")
    return f"{seconds / _UNITS[unit]:.12g}{unit}"


def moment(written: Any) -> datetime:
    """With no offset, it is in the trigger's zone. Raises ValueError."""
    try:
        if isinstance(written, datetime) or ":" in str(written):
            found = written if isinstance(written, datetime) else datetime.fromisoformat(str(written).strip())
            if 1970 < found.year < 9000:
                return found
    except ValueError:
        pass
    raise ValueError(f'"{written}" is not a day and a time, as in 2027-03-05 16:00')


@dataclass(frozen=True)
class Timing:
    zone: tzinfo
    rule: str | timedelta | datetime  # a cron line, an interval or one moment

    @property
    def once(self) -> bool:
        return isinstance(self.rule, datetime)

    @property
    def signature(self) -> str:
        """Changes when the times do."""
        return str(self.rule) if isinstance(self.rule, timedelta) else f"{self.rule} {self.zone}"

    def after(self, start: datetime, anchor: datetime) -> Iterator[datetime]:
        """An interval counts from `anchor`."""
        start = start.astimezone(UTC)
        if isinstance(rule := self.rule, timedelta):
            due = anchor.astimezone(UTC) + rule * ((start - anchor) // rule)
            while True:
                yield (due := due + rule)
        elif isinstance(rule, datetime):
            times: Iterator[datetime] = iter([rule if rule.tzinfo else rule.replace(tzinfo=self.zone)])
        else:
            times = CronSim(rule, start.astimezone(self.zone))
        for each in times:
            # From within a repeated hour, cron first offers that hour's first passing.
            if (due := each.astimezone(UTC)) > start:
                yield (start := due)

    def between(self, start: datetime, end: datetime, anchor: datetime) -> tuple[int, datetime, datetime] | None:
        """How often it is due after `start` and up to `end`, with the first and the last of those times."""
        times = self.after(start, anchor)
        if not (first := next(times, None)) or first > end:
            return None
        if isinstance(self.rule, timedelta):
            return (more := (end - first) // self.rule) + 1, first, first + more * self.rule
        count, last = 1, first
        while (due := next(times, None)) and due <= end:
            count, last = count + 1, due
            if count == MOST_COUNTED:  # a clock that is years ahead must not hold the service up
                before_end = (end + timedelta(seconds=1)).astimezone(self.zone)
                earlier = (each.astimezone(UTC) for each in CronSim(str(self.rule), before_end, reverse=True))
                return count, first, next(each for each in earlier if each <= end)
        return count, first, last

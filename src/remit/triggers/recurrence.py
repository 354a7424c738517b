"""Recurrence rules (the RRULE of RFC 5545), and local times that daylight saving skips or repeats.

A rule is worked out on the wall clock, so 16:00 stays 16:00 all year. Functions raise ValueError, with a message.
"""

import calendar
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import Any

from remit.core.limits import RULE_COUNT, TIME_CHARACTERS

WEEKDAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
_PERIODS = {
    "MINUTELY": timedelta(minutes=1),
    "HOURLY": timedelta(hours=1),
    "DAILY": timedelta(days=1),
    "WEEKLY": timedelta(weeks=1),
}
_RANGES = {
    "INTERVAL": (1, 1000),
    "COUNT": (1, RULE_COUNT),
    "BYMINUTE": (0, 59),
    "BYHOUR": (0, 23),
    "BYMONTH": (1, 12),
    "BYMONTHDAY": (-31, 31),
    "BYYEARDAY": (-366, 366),
    "BYWEEKNO": (-53, 53),
    "BYSETPOS": (-366, 366),
}
_ALWAYS = ("FREQ", "INTERVAL", "COUNT", "UNTIL", "WKST", "BYDAY", "BYHOUR")
# Searching minute by minute for a day that never comes would take very long, so short periods take fewer parts.
_PARTS_BY_FREQUENCY = {
    "MINUTELY": _ALWAYS,
    "HOURLY": (*_ALWAYS, "BYMINUTE"),
    "DAILY": (*_ALWAYS, "BYMINUTE", "BYMONTH", "BYMONTHDAY"),
    "WEEKLY": (*_ALWAYS, "BYMINUTE", "BYMONTH", "BYSETPOS"),
    "MONTHLY": (*_ALWAYS, "BYMINUTE", "BYMONTH", "BYSETPOS", "BYMONTHDAY"),
    "YEARLY": (*_ALWAYS, "BYMINUTE", "BYMONTH", "BYSETPOS", "BYMONTHDAY", "BYYEARDAY", "BYWEEKNO"),
}


def parse_rule(written: Any) -> str:
    """Return a valid rule in capitals, without `RRULE:`."""
    text = "".join(str(written).upper().split()).removeprefix("RRULE:").strip(";")
    if len(text) > TIME_CHARACTERS:
        raise ValueError(f"it is longer than {TIME_CHARACTERS} characters")
    if "DTSTART" in text:
        raise ValueError("leave DTSTART out of the rule, and give the first time beside it")
    if not re.fullmatch(r"[A-Z]+=[^;=]+(;[A-Z]+=[^;=]+)*", text) or len(split_rule(text)) != text.count("="):
        raise ValueError(f'"{written}" is not a rule such as FREQ=WEEKLY;INTERVAL=2;BYDAY=FR')
    parts = split_rule(text)
    if parts.get("BYSECOND") == "0":
        del parts["BYSECOND"]
    frequency = parts.get("FREQ", "")
    if frequency not in _PARTS_BY_FREQUENCY:
        raise ValueError(f"FREQ must be one of {', '.join(_PARTS_BY_FREQUENCY)}")
    if "COUNT" in parts and "UNTIL" in parts:
        raise ValueError("a rule has COUNT or UNTIL, not both")
    for name, value in parts.items():
        if name not in _PARTS_BY_FREQUENCY[frequency]:
            raise ValueError(f"FREQ={frequency} takes {', '.join(_PARTS_BY_FREQUENCY[frequency][1:])}, not {name}")
        _check_part(name, value, frequency, has_months="BYMONTH" in parts)
    return join_rule(parts)


def split_rule(rule: str) -> dict[str, str]:
    return dict(part.split("=") for part in rule.split(";"))


def join_rule(parts: dict[str, str]) -> str:
    return ";".join(f"{name}={value}" for name, value in parts.items())


def _check_part(name: str, value: str, frequency: str, *, has_months: bool) -> None:
    if name == "UNTIL":
        parse_until(value, UTC)
    elif name == "WKST" and value not in WEEKDAYS:
        raise ValueError(f"WKST is one of {', '.join(WEEKDAYS)}")
    elif name == "BYDAY":
        most = {"MONTHLY": 5, "YEARLY": 5 if has_months else 52}.get(frequency, 0)
        for day in value.split(","):
            match = re.fullmatch(rf"(?:[+-]?([1-9]\d?))?(?:{'|'.join(WEEKDAYS)})", day)
            if not match or int(match[1] or 0) > most:
                raise ValueError(f'BYDAY takes days such as FR, or with FREQ=MONTHLY 1MO or -1FR, not "{day}"')
    elif name in _RANGES:
        low, high = _RANGES[name]
        for number in value.split(",") if name.startswith("BY") else [value]:
            is_number = re.fullmatch(r"[+-]?[0-9]{1,5}", number)
            if not is_number or not low <= int(number) <= high or (low < 0 and int(number) == 0):
                raise ValueError(f'{name} takes numbers from {low} to {high}, not "{number}"')


def parse_until(value: str, zone: tzinfo) -> datetime:
    """Return a rule's last moment on the zone's wall clock. A day alone includes the whole of that day."""
    try:
        until = datetime.fromisoformat(value)
        if "T" not in value:
            return datetime.combine(until, time.max)
        return until.astimezone(zone).replace(tzinfo=None) if until.tzinfo else until
    except (ValueError, OverflowError):
        raise ValueError(f'UNTIL is a day such as 20271231, not "{value}"') from None


def is_skipped(wall: datetime, zone: tzinfo) -> bool:
    """Return whether the zone's clocks jump over this time."""
    return wall.replace(tzinfo=zone).astimezone(UTC).astimezone(zone).replace(tzinfo=None) != wall


def is_repeated(local: datetime) -> bool:
    """Return whether the clocks show this time twice, since they are set back."""
    return local.replace(fold=0).timestamp() < local.replace(fold=1).timestamp()


def locate(wall: datetime, zone: tzinfo) -> datetime:
    """Return the first moment at which the zone's clocks show this time, or have jumped past it."""
    while is_skipped(wall, zone):
        wall = wall.replace(second=0) + timedelta(minutes=1)
    return wall.replace(tzinfo=zone)


@dataclass(frozen=True)
class Recurrence:
    """A rule from `parse_rule`, and the wall-clock time from which it counts."""

    rule: str
    start: datetime

    def __str__(self) -> str:
        return f"{self.rule} from {self.start}"

    def check(self) -> None:
        """Raise ValueError if the rule names no day that exists, such as 30 February.

        dateutil gives up only in the year 9999. So the search starts in a late year with the same calendar.
        """
        year = self.start.year
        shape = (calendar.isleap(year), calendar.weekday(year, 1, 1))
        twin = next(
            late for late in range(9940, 9968) if (calendar.isleap(late), calendar.weekday(late, 1, 1)) == shape
        )
        try:
            first = next(self._expand(self.start.replace(year=twin)), None)
        except ValueError:  # such as every 24 hours from 09:00, but only at 10:00
            first = None
        if not first:
            raise ValueError(f'"{self.rule}" never comes')

    def times(self, zone: tzinfo, since: datetime) -> Iterator[datetime]:
        """Yield the rule's times in order, beginning at or a little before `since`."""
        parts = split_rule(self.rule)
        until = parse_until(parts["UNTIL"], zone) if "UNTIL" in parts else None
        earliest = since.astimezone(zone).replace(tzinfo=None) - timedelta(days=1)
        start = self.start
        if parts["FREQ"] in _PERIODS and "COUNT" not in parts:  # whole periods that are over need not be gone through
            period = _PERIODS[parts["FREQ"]] * int(parts.get("INTERVAL", 1))
            start += period * max(0, (earliest - start) // period - 1)
        for wall in self._expand(start):
            if until and wall > until:
                return
            if wall >= earliest:
                yield locate(wall, zone)

    def _expand(self, start: datetime) -> Iterator[datetime]:
        from dateutil.rrule import rrulestr

        parts = split_rule(self.rule)
        parts.pop("UNTIL", None)
        yield from rrulestr(join_rule(parts), dtstart=start)

"""Turn a tool's `when`, `after`, `rrule` and `timezone` into the keys of a trigger's file.

The model turns words into these arguments. Functions raise ValueError, with a message from which it can try again.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import islice
from typing import Any

from remit.core.limits import SCHEDULED_TIMES_A_DAY
from remit.triggers import recurrence, schedule, time_phrases_en
from remit.triggers.recurrence import Recurrence
from remit.triggers.schedule import Timing

ADVICE = 'Give `when` as an ISO time such as "2027-03-05T16:00", or `after` such as "PT10M". To repeat, add `rrule`.'
DEFAULT_TIME = time(9)  # of a day that is given without one
_ISO_DURATION = re.compile(r"P(?:(\d+W))?(?:(\d+D))?(?:T(\d+H)?(\d+M)?(\d+S)?)?")


def parse_length(written: str) -> timedelta:
    """Parse an ISO duration such as PT10M, or a trigger's own form such as 1h30m."""
    text = written.strip().upper()
    iso = _ISO_DURATION.fullmatch(text)
    if iso:
        return schedule.parse_duration(" ".join(iso.groups("")))
    if text.startswith("P"):
        raise ValueError(f'"{written[:40]}" is not a duration such as PT10M or P2D. For months, give a date as `when`')
    return schedule.parse_duration(written)


def add_length(start: datetime, length: timedelta, written: str) -> datetime:
    """Return a local time that is this much later. Days keep the time on the clock, and hours really pass."""
    assert start.tzinfo
    if re.search(r"\d\s*[dw]", written, re.I):
        start = recurrence.locate(start.replace(tzinfo=None) + timedelta(length.days), start.tzinfo)
        length -= timedelta(length.days)
    return (start.astimezone(UTC) + length).astimezone(start.tzinfo).replace(microsecond=0)


def parse_iso(written: str) -> datetime | date | time | None:
    """Parse a day, a time of day or both. Return None if the text is none of these."""
    text = written.strip()
    if re.fullmatch(r"T?\d\d?:\d\d(:\d\d)?", text):
        return time(*map(int, text.lstrip("T").split(":")))  # type: ignore[arg-type]
    if not re.match(r"\d{4}-\d\d-\d\d($|T| \d\d:\d\d[\d:.+Z-]*$)|\d{8}T", text):
        return None
    parsed = datetime.fromisoformat(text).replace(microsecond=0)
    if not 1970 < parsed.year < 9000:
        raise ValueError(f"the year {parsed.year} is out of range")
    return parsed if "T" in text or ":" in text else parsed.date()


def resolve_moment(arguments: Mapping[str, Any], now: datetime, usual: datetime | None = None) -> datetime:
    """Return the one future time that `when` or `after` names, in the zone of `now`.

    A day alone, or a time of day alone, takes the rest from `usual`.
    """
    if arguments.get("after"):
        return add_length(now, parse_length(arguments["after"]), arguments["after"])
    zone = now.tzinfo
    assert zone
    given = parse_iso(arguments.get("when") or "")
    if given is None:
        raise ValueError("it is not an ISO time")
    if isinstance(given, time):
        wall = datetime.combine(usual or now, given)
        if not usual and wall <= now.replace(tzinfo=None):
            wall += timedelta(days=1)
    elif isinstance(given, datetime):
        wall = given
    else:
        wall = datetime.combine(given, usual.time() if usual else DEFAULT_TIME)
    moment = _in_zone(wall, zone, is_zone_named=bool(arguments.get("timezone")))
    if moment.timestamp() <= now.timestamp() and not wall.tzinfo:
        moment = moment.replace(fold=1)  # in a repeated hour, its second passing may be still to come
    if moment.timestamp() <= now.timestamp():
        raise ValueError(f"{moment:%A %Y-%m-%d %H:%M} has passed. It is now {now:%A %Y-%m-%d %H:%M} in {zone}")
    return moment


def _in_zone(given: datetime, zone: tzinfo, *, is_zone_named: bool) -> datetime:
    if not given.tzinfo:
        if recurrence.is_skipped(given, zone):
            later = recurrence.locate(given, zone)
            raise ValueError(f"{given:%Y-%m-%d %H:%M} does not exist in {zone}, where the clocks jump to {later:%H:%M}")
        return given.replace(tzinfo=zone)
    local = given.astimezone(zone)
    if is_zone_named and given.utcoffset() and given.utcoffset() != local.utcoffset():
        raise ValueError(f"the offset in {zone} is then {local:%z}, not {given:%z}. Leave the offset out")
    return local


def format_moment(local: datetime) -> str:
    """Write a time for a trigger's file. Only the second passing of a repeated hour needs its offset."""
    if not (local.fold and recurrence.is_repeated(local)):
        local = local.replace(tzinfo=None)
    return local.isoformat(" ", "seconds" if local.second else "minutes")


def build_keys(arguments: Mapping[str, Any], now: datetime, usual: datetime | None = None) -> dict[str, str]:
    """Return `at`, or `rrule` and `start`. For words or a cron line in `when`, it may be `every` or `schedule`."""
    when = arguments.get("when")
    if when and arguments.get("after"):
        raise ValueError("give `when` or `after`, not both")
    if arguments.get("rrule"):
        series = _build_recurrence(arguments, now, usual)
        return {"rrule": series.rule, "start": format_moment(series.start)}
    if when and when.strip().startswith("P") and _ISO_DURATION.fullmatch(when.strip()):
        arguments = {"after": when}
    elif when and parse_iso(when) is None:
        return time_phrases_en.parse_when(when, now)
    elif not (when or arguments.get("after")):
        raise ValueError("no time is given")
    return {"at": format_moment(resolve_moment(arguments, now, usual))}


def _build_recurrence(arguments: Mapping[str, Any], now: datetime, usual: datetime | None) -> Recurrence:
    zone = now.tzinfo
    assert zone
    rule = recurrence.parse_rule(arguments["rrule"])
    start, has_day = _choose_start(arguments, recurrence.split_rule(rule), now, usual)
    if not has_day:  # "every other Friday" begins on the next Friday, and COUNT counts from there
        parts = recurrence.split_rule(rule)
        parts.pop("COUNT", None)
        if parts["FREQ"] not in ("MINUTELY", "HOURLY"):
            parts.pop("INTERVAL", None)
        start = _find_first(Recurrence(recurrence.join_rule(parts), start), now, start.time())
    series = Recurrence(rule, start)
    _find_first(series, now, start.time())
    if is_too_frequent(Timing(zone, series), now):
        raise ValueError(f"it would come more than {SCHEDULED_TIMES_A_DAY} times in a day")
    return series


def _choose_start(
    arguments: Mapping[str, Any], parts: Mapping[str, str], now: datetime, usual: datetime | None
) -> tuple[datetime, bool]:
    """Return the wall-clock time from which a rule counts, and whether its day was given."""
    assert now.tzinfo
    if arguments.get("after"):
        return resolve_moment(arguments, now).replace(tzinfo=None, fold=0), True
    is_within_day = parts["FREQ"] in ("MINUTELY", "HOURLY")
    if "BYHOUR" in parts:
        clock = time(0)
    elif is_within_day:
        clock = time(now.hour, now.minute)
    else:
        clock = usual.time() if usual else DEFAULT_TIME
    if not arguments.get("when"):
        return datetime.combine(now, clock), False
    given = parse_iso(arguments["when"])
    if given is None:
        raise ValueError('with `rrule`, `when` is the first time in ISO form, or a time of day such as "07:30"')
    if isinstance(given, time):
        return datetime.combine(now, given), False
    if not isinstance(given, datetime):
        return datetime.combine(given, clock), True
    if given.tzinfo:
        given = _in_zone(given, now.tzinfo, is_zone_named=bool(arguments.get("timezone")))
    return given.replace(tzinfo=None, fold=0), True


def _find_first(series: Recurrence, now: datetime, clock: time) -> datetime:
    """Return a series' next time on the wall clock. `clock` is its time of day, which a gap must not shift."""
    assert now.tzinfo
    series.check()
    with suppress(StopIteration):
        first = next(Timing(now.tzinfo, series).after(now, now)).astimezone(now.tzinfo)
        wanted = datetime.combine(first, clock)
        return wanted if recurrence.is_skipped(wanted, now.tzinfo) else first.replace(tzinfo=None)
    raise ValueError(f"all its times have passed. It is now {now:%A %Y-%m-%d %H:%M}")


def count_busiest_day(timing: Timing, now: datetime) -> int:
    """Return the most times that fall within a day, among the next few hundred."""
    times = list(islice(timing.after(now, now), 4 * SCHEDULED_TIMES_A_DAY))
    most = first = 0
    for last, due in enumerate(times):
        while due - times[first] >= timedelta(hours=23):  # a day on which the clocks jump is an hour short
            first += 1
        most = max(most, last - first + 1)
    return most


def is_too_frequent(timing: Timing, now: datetime) -> bool:
    return count_busiest_day(timing, now) > SCHEDULED_TIMES_A_DAY

"""Say in words when a trigger fires."""

import calendar
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo

from cronsim import CronSim

from remit.triggers import recurrence
from remit.triggers.recurrence import Recurrence
from remit.triggers.schedule import Timing, format_duration

_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_UNITS = {
    "MINUTELY": "minute",
    "HOURLY": "hour",
    "DAILY": "day",
    "WEEKLY": "week",
    "MONTHLY": "month",
    "YEARLY": "year",
}


def describe_timing(timing: Timing) -> str:
    """Return a phrase such as "every 2 weeks on Friday at 16:00", in the trigger's own zone."""
    rule = timing.rule
    if isinstance(rule, Recurrence):
        return describe_recurrence(rule, timing.zone)
    if isinstance(rule, datetime):
        return f"on {_format_local(rule.astimezone(timing.zone) if rule.tzinfo else rule.replace(tzinfo=timing.zone))}"
    if isinstance(rule, str):
        explanation = CronSim(rule, datetime(2000, 1, 1, tzinfo=UTC)).explain()
        return explanation[0].lower() + explanation[1:]
    return f"every {format_duration(rule)}"


def describe_time(moment: datetime, zone: tzinfo, owners_zone: tzinfo) -> str:
    """Write a time in the trigger's zone, and also in the owner's if the clocks differ."""
    local, at_home = moment.astimezone(zone), moment.astimezone(owners_zone)
    if local.utcoffset() == at_home.utcoffset():
        return _format_local(local)
    return f"{_format_local(local)} in {zone} ({_format_local(at_home)} in {owners_zone})"


def describe_when(timing: Timing, times: Sequence[datetime], owners_zone: tzinfo) -> str:
    """Say when a trigger fires, with these next times."""
    dates = "; ".join(describe_time(time, timing.zone, owners_zone) for time in times)
    if timing.once:
        return f"on {dates}" if dates else describe_timing(timing)
    place = "" if str(timing.zone) == str(owners_zone) else f" in {timing.zone}"
    return f"{describe_timing(timing)}{place}" + (f". Next: {dates}" if dates else "")


def describe_with_exceptions(timing: Timing, owners_zone: tzinfo) -> str:
    """Say when a trigger fires, with the single times that it skips and adds, but not its next times."""
    if isinstance(timing.rule, datetime):
        moment = timing.rule if timing.rule.tzinfo else timing.rule.replace(tzinfo=timing.zone)
        return describe_when(timing, [moment], owners_zone)
    text = describe_when(timing, [], owners_zone)
    for words, times in (("not", timing.skip), ("also", timing.also)):
        if times:
            text += f", but {words} on {_join([_format_local(time) for time in times])}"
    return text


def _format_local(local: datetime) -> str:
    text = f"{local:%A %d %B %Y at %H:%M}"
    if recurrence.is_repeated(local):
        text += f" {local:%Z}, the {'second' if local.fold else 'first'} time that the clocks show it"
    return text


def describe_recurrence(series: Recurrence, zone: tzinfo) -> str:
    parts = recurrence.split_rule(series.rule)
    interval = int(parts.get("INTERVAL", 1))
    unit = _UNITS[parts["FREQ"]]
    words = [f"every {unit}" if interval == 1 else f"every {interval} {unit}s"]
    words += _describe_days(parts, series.start)
    words.append(_describe_clock(parts, series.start))
    text = " ".join(filter(None, words))
    if "BYSETPOS" in parts:
        text += f", only the {_join([_ordinal(number) for number in _numbers(parts['BYSETPOS'])])} of these"
    if "COUNT" in parts:
        text += ", once" if int(parts["COUNT"]) == 1 else f", {parts['COUNT']} times"
    if "UNTIL" in parts:
        text += f", until {recurrence.parse_until(parts['UNTIL'], zone):%d %B %Y}"
    return text


def _describe_days(parts: dict[str, str], start: datetime) -> list[str]:
    frequency = parts["FREQ"]
    words = []
    if "BYDAY" in parts:
        words.append(f"on {_join([_describe_weekday(day) for day in parts['BYDAY'].split(',')])}")
    for name, noun in (("BYMONTHDAY", "day"), ("BYYEARDAY", "day of the year"), ("BYWEEKNO", "week")):
        if name in parts:
            preposition = "in" if name == "BYWEEKNO" else "on"
            words.append(f"{preposition} the {_join([_ordinal(number) for number in _numbers(parts[name])])} {noun}")
    months = _numbers(parts["BYMONTH"]) if "BYMONTH" in parts else []
    if not words and frequency == "WEEKLY":
        words.append(f"on {_DAYS[start.weekday()]}")
    elif not words and frequency in ("MONTHLY", "YEARLY"):
        words.append(f"on the {_ordinal(start.day)}")
        if frequency == "YEARLY" and not months:
            months = [start.month]
    if months:
        words.append(f"in {_join([calendar.month_name[month] for month in months])}")
    return words


def _describe_weekday(day: str) -> str:
    name = _DAYS[recurrence.WEEKDAYS.index(day[-2:])]
    return f"the {_ordinal(int(day[:-2]))} {name}" if day[:-2] else name


def _describe_clock(parts: dict[str, str], start: datetime) -> str:
    minutes = sorted(_numbers(parts.get("BYMINUTE", str(start.minute))))
    hours = sorted(_numbers(parts.get("BYHOUR", str(start.hour))))
    if parts["FREQ"] not in ("MINUTELY", "HOURLY"):
        return f"at {_join([f'{hour:02}:{minute:02}' for hour in hours for minute in minutes])}"
    words = []
    if parts["FREQ"] == "HOURLY":
        words.append(f"at minute {_join(list(map(str, minutes)))}")
    if "BYHOUR" in parts:
        words.append(f"in the hours {_join(list(map(str, hours)))}")
    return " ".join(words)


def _numbers(value: str) -> list[int]:
    return [int(number) for number in value.split(",")]


def _ordinal(number: int) -> str:
    if number < 0:
        return "last" if number == -1 else f"{_ordinal(-number)} last"
    suffix = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"


def _join(words: list[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"

"""Work out which keys of a trigger's file a move, a skip or a snooze changes. Functions raise ValueError."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any

from remit.triggers import recurrence, time_arguments
from remit.triggers.recurrence import Recurrence
from remit.triggers.schedule import Timing

Keys = dict[str, Any]  # None removes a key
_NO_TIMES: Keys = dict.fromkeys(("at", "every", "schedule", "rrule", "start", "skip", "also"))


def find_occurrence(timing: Timing, upcoming: Sequence[datetime], written: str | None) -> list[datetime]:
    """Return the coming times, in the trigger's zone, that a day or a time names. By default it is the next one."""
    times = [due.astimezone(timing.zone) for due in upcoming]
    if not times:
        raise ValueError("it has no more times")
    if not written:
        return times[:1]
    given = time_arguments.parse_iso(written)
    if isinstance(given, datetime):
        wanted = given if given.tzinfo else given.replace(tzinfo=timing.zone)
        found = [due for due in times if 0 <= due.timestamp() - wanted.timestamp() < 60]
    elif isinstance(given, date):
        found = [due for due in times if due.date() == given]
    else:
        raise ValueError('`occurrence` is a day such as "2027-03-05", or a day and a time')
    if not found:
        dates = ", ".join(f"{due:%a %Y-%m-%d %H:%M}" for due in times[:3])
        raise ValueError(f"it does not come on {written[:40]}. Its next times are {dates} in {timing.zone}")
    return found


def replace_times(timing: Timing, now: datetime, dropped: Sequence[datetime], added: Sequence[datetime] = ()) -> Keys:
    """Return `skip` and `also` for a series that loses and gains single times. Those that have passed are left out."""
    dropped_stamps = {due.timestamp() for due in dropped}
    skip = {due.timestamp() for due in timing.skip} | dropped_stamps
    also = {due.timestamp() for due in timing.also} - dropped_stamps | {due.timestamp() for due in added}

    def format_all(stamps: set[float]) -> list[str] | None:
        coming = [datetime.fromtimestamp(stamp, timing.zone) for stamp in sorted(stamps) if stamp > now.timestamp()]
        return [time_arguments.format_moment(due) for due in coming] or None

    return {"skip": format_all(skip), "also": format_all(also)}


def move_all(timing: Timing, arguments: Mapping[str, Any], now: datetime, usual: datetime | None) -> Keys:
    """Return the keys that give a one-off or a whole series new times. `usual` is its next time so far."""
    zone = {"timezone": arguments["timezone"]} if arguments.get("timezone") else {}
    if arguments.get("rrule") or timing.once:
        return _NO_TIMES | time_arguments.build_keys(arguments, now, usual) | zone
    if arguments.get("after"):
        raise ValueError("it repeats. Snooze it to put off its next time, or give a new time of day as `when`")
    if zone and not arguments.get("when"):
        return zone
    given = time_arguments.parse_iso(arguments.get("when") or "")
    if given is None:
        keys = time_arguments.build_keys(arguments, now)
        if "at" not in keys:
            return _NO_TIMES | keys | zone
        given = datetime.fromisoformat(keys["at"])
    if isinstance(given, datetime):
        local = given.astimezone(now.tzinfo) if given.tzinfo else given
        _require_day_of_series(timing, local.date(), now)
        given = local.time()
    if not isinstance(given, time):
        raise ValueError("it repeats. Give `rrule` to change its days, or `occurrence` to move one time")
    return _change_time_of_day(timing, given, now) | zone


def _require_day_of_series(timing: Timing, day: date, now: datetime) -> None:
    eve = datetime.combine(day, time(0), timing.zone) - timedelta(seconds=1)
    first = next(Timing(timing.zone, timing.rule).after(eve, now), None)
    if day != now.date() and not (first and first.astimezone(timing.zone).date() == day):
        raise ValueError(f"it does not come on {day:%A %Y-%m-%d}. Give `rrule` to change its days, or `occurrence`")


def _change_time_of_day(timing: Timing, clock: time, now: datetime) -> Keys:
    """Keep a series' days, and the days that it skips."""
    rule = timing.rule
    skipped_days = [due.astimezone(timing.zone).date() for due in timing.skip if due.timestamp() > now.timestamp()]
    skip = [time_arguments.format_moment(datetime.combine(day, clock)) for day in skipped_days] or None
    if isinstance(rule, str) and all(field.isdigit() for field in rule.split()[:2]):
        return {"schedule": " ".join([str(clock.minute), str(clock.hour), *rule.split()[2:]]), "skip": skip}
    if isinstance(rule, Recurrence):
        parts = recurrence.split_rule(rule.rule)
        clock_parts = parts.pop("BYHOUR", "") + parts.pop("BYMINUTE", "")
        if parts["FREQ"] not in ("MINUTELY", "HOURLY") and "," not in clock_parts:
            start = time_arguments.format_moment(datetime.combine(rule.start, clock))
            return {"rrule": recurrence.join_rule(parts), "start": start, "skip": skip}
    raise ValueError("it has no single time of day. Give its new times as `rrule`, or move one with `occurrence`")

"""Add, change and delete events. A change is worked out first, so that the owner approves exactly that."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any

import icalendar

from remit.core.base import fingerprint
from remit.core.errors import ToolError
from remit.integrations.calendar import events, sources

_FIELDS = {"title": "SUMMARY", "location": "LOCATION", "notes": "DESCRIPTION"}


@dataclass(frozen=True)
class Change:
    source: sources.Source
    uid: str
    document: icalendar.Calendar  # as it would be
    said: str


def moment(text: str, zone: tzinfo) -> date | datetime:
    """A day alone stands for all of it."""
    try:
        return events.local(datetime.fromisoformat(text), zone) if ":" in text else date.fromisoformat(text.strip())
    except (ValueError, OverflowError):
        raise ToolError(f'"{text[:60]}" is not a day or a time, as in 2027-03-05 or 2027-03-05 16:00.') from None


def _described(event: Any, zone: tzinfo) -> str:
    start, end = (events.local(each, zone) for each in (event.start, event.end))
    when = f"{start:%A %Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} {zone}"
    fields = {
        "When": when
        if isinstance(event.start, datetime)
        else f"{start:%A %Y-%m-%d} to {end - timedelta(1):%Y-%m-%d}, all day"
    }
    fields |= {name.capitalize(): str(event.get(key, "")) for name, key in _FIELDS.items()}
    fields["Repeats"] = event["RRULE"].to_ical().decode() if "RRULE" in event else ""
    fields["Guests, whom the server may tell"] = ", ".join(map(str, event.attendees))
    return "\n".join(f"{name}: {value}" for name, value in fields.items() if value)


def _fill(event: Any, given: Mapping[str, Any], zone: tzinfo) -> None:
    for name in (name for name in _FIELDS if name in given):
        event.pop(_FIELDS[name], None)
        event.add(_FIELDS[name], given[name])
    if "start" not in given and "end" not in given:
        return
    start = moment(given["start"], zone) if "start" in given else event.start
    timed = isinstance(start, datetime)
    alike = "DTSTART" in event and isinstance(event.start, datetime) == timed
    end = start + (event.end - event.start if alike else timedelta(hours=1 if timed else 24))
    if "end" in given:
        end = (last := moment(given["end"], zone)) + timedelta(not isinstance(last, datetime))
    if isinstance(end, datetime) != timed or events.local(end, zone) < events.local(start, zone) + timedelta(not timed):
        raise ToolError("start and end must both be days or both be times, and in that order.")
    for key in ("DTSTART", "DTEND", "DURATION"):
        event.pop(key, None)
    event.add("DTSTART", start)
    event.add("DTEND", end)


def added(name: str, source: sources.Source, given: Mapping[str, Any], now: datetime) -> Change:
    """The same event twice has the same id, so it is added once."""
    event, document, uid = icalendar.Event(), sources.blank(), f"{fingerprint(given)[:24]}@remit"
    event.add("UID", uid)
    event.add("DTSTAMP", now.astimezone(UTC))
    _fill(event, given, zone := now.tzinfo or UTC)
    if rule := given.get("repeat"):
        try:
            whole = rule.upper().removeprefix("RRULE:")
            event.add("RRULE", parsed := icalendar.vRecur.from_ical(whole if "=" in whole else f"FREQ={whole}"))
            if parsed["FREQ"][0] not in ("DAILY", "WEEKLY", "MONTHLY", "YEARLY"):
                raise ValueError
        except (ValueError, KeyError):
            raise ToolError(
                "repeat is daily, weekly, monthly, yearly, or a rule such as FREQ=WEEKLY;COUNT=6."
            ) from None
    document.add_component(event)
    document.add_missing_timezones()
    if source.holding(uid):
        raise ToolError("That event is in the calendar already.")
    return Change(source, uid, document, f"Add to the calendar {name}:\n{_described(event, zone)}")


def altered(
    name: str, source: sources.Source, given: Mapping[str, Any], now: datetime, *, delete: bool
) -> Change | None:
    """None if this calendar does not have it. With `day`, only that one time of a series."""
    uid, zone = given["id"], now.tzinfo or UTC
    if not (document := source.holding(uid)):
        return None
    parts = sources.parts_of(document, uid)
    event = series = next((each for each in parts if "RECURRENCE-ID" not in each), parts[0])
    repeats, going = bool({"RRULE", "RDATE"} & set(series)), parts if delete else []
    if repeats and "day" in given:
        event = _one_time(document, uid, datetime.combine(moment(given["day"][:10], zone), time(), zone))
        original = event["RECURRENCE-ID"].dt
        going = [each for each in parts if "RECURRENCE-ID" in each and each["RECURRENCE-ID"].dt == original]
        series.add("EXDATE", original) if delete else document.add_component(event)
    before = _described(event, zone)
    if not delete:
        _fill(event, given, zone)
        event.sequence += 1
    document.subcomponents = [each for each in document.subcomponents if not any(each is one for one in going)]
    document.add_missing_timezones()
    what = "every time of this series" if repeats and "day" not in given else "this event"
    after = "" if delete else f"\n\nTo:\n{_described(event, zone)}"
    return Change(
        source, uid, document, f"{'Delete' if delete else 'Change'} {what} in the calendar {name}:\n{before}{after}"
    )


def _one_time(document: icalendar.Calendar, uid: str, day: datetime) -> Any:
    found = events.occurrences(document, sources.parts_of(document, uid), day, day + timedelta(1))
    if not found:
        raise ToolError(f"That series has nothing on {day:%Y-%m-%d}.")
    event = copy.deepcopy(found[-1])
    for key in ("RRULE", "RDATE", "EXDATE"):
        event.pop(key, None)
    return event

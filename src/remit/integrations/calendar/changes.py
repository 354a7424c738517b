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
    """A change that has been worked out, and not yet saved."""

    source: sources.Source
    uid: str
    document: icalendar.Calendar  # after the change
    description: str  # what the owner approves


def parse_day_or_time(text: str, zone: tzinfo) -> date | datetime:
    """Parse a time, or a day alone, which stands for the whole day. Raises ToolError."""
    try:
        return events.in_zone(datetime.fromisoformat(text), zone) if ":" in text else date.fromisoformat(text.strip())
    except (ValueError, OverflowError):
        raise ToolError(f'"{text[:60]}" is not a day or a time, as in 2027-03-05 or 2027-03-05 16:00.') from None


def _describe_event(event: Any, zone: tzinfo) -> str:
    start = events.in_zone(event.start, zone)
    end = events.in_zone(event.end, zone)
    if isinstance(event.start, datetime):
        when = f"{start:%A %Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} {zone}"
    else:
        when = f"{start:%A %Y-%m-%d} to {end - timedelta(days=1):%Y-%m-%d}, all day"
    fields = {"When": when}
    fields |= {name.capitalize(): str(event.get(key, "")) for name, key in _FIELDS.items()}
    fields["Repeats"] = event["RRULE"].to_ical().decode() if "RRULE" in event else ""
    fields["Guests, whom the server may tell"] = ", ".join(map(str, event.attendees))
    return "\n".join(f"{name}: {value}" for name, value in fields.items() if value)


def _apply_arguments(event: Any, arguments: Mapping[str, Any], zone: tzinfo) -> None:
    """Set the event's fields that the arguments give."""
    for name, key in _FIELDS.items():
        if name in arguments:
            event.pop(key, None)
            event.add(key, arguments[name])
    if "start" in arguments or "end" in arguments:
        _set_times(event, arguments, zone)


def _set_times(event: Any, arguments: Mapping[str, Any], zone: tzinfo) -> None:
    """Set the start and the end. With no end, the event keeps its length, or else takes an hour or a day."""
    start = parse_day_or_time(arguments["start"], zone) if "start" in arguments else event.start
    is_timed = isinstance(start, datetime)
    if "DTSTART" in event and isinstance(event.start, datetime) == is_timed:
        end = start + (event.end - event.start)
    else:
        end = start + timedelta(hours=1 if is_timed else 24)
    if "end" in arguments:
        end = parse_day_or_time(arguments["end"], zone)
        if not isinstance(end, datetime):
            end += timedelta(days=1)  # iCalendar's end is the day after the last
    shortest = timedelta(days=0 if is_timed else 1)
    if isinstance(end, datetime) != is_timed or events.in_zone(end, zone) < events.in_zone(start, zone) + shortest:
        raise ToolError("start and end must both be days or both be times, and in that order.")
    for key in ("DTSTART", "DTEND", "DURATION"):
        event.pop(key, None)
    event.add("DTSTART", start)
    event.add("DTEND", end)


def _add_repeat_rule(event: Any, repeat: str) -> None:
    try:
        text = repeat.upper().removeprefix("RRULE:")
        rule = icalendar.vRecur.from_ical(text if "=" in text else f"FREQ={text}")
        event.add("RRULE", rule)
        if rule["FREQ"][0] not in ("DAILY", "WEEKLY", "MONTHLY", "YEARLY"):
            raise ValueError
    except (ValueError, KeyError):
        raise ToolError("repeat is daily, weekly, monthly, yearly, or a rule such as FREQ=WEEKLY;COUNT=6.") from None


def plan_addition(name: str, source: sources.Source, arguments: Mapping[str, Any], now: datetime) -> Change:
    """Work out the adding of an event. The same event gets the same id, so it cannot be added twice."""
    zone = now.tzinfo or UTC
    uid = f"{fingerprint(arguments)[:24]}@remit"
    event = icalendar.Event()
    event.add("UID", uid)
    event.add("DTSTAMP", now.astimezone(UTC))
    _apply_arguments(event, arguments, zone)
    if arguments.get("repeat"):
        _add_repeat_rule(event, arguments["repeat"])
    document = sources.empty_calendar()
    document.add_component(event)
    document.add_missing_timezones()
    if source.find_document(uid):
        raise ToolError("That event is in the calendar already.")
    return Change(source, uid, document, f"Add to the calendar {name}:\n{_describe_event(event, zone)}")


def plan_alteration(
    name: str, source: sources.Source, arguments: Mapping[str, Any], now: datetime, *, delete: bool
) -> Change | None:
    """Work out the change or deletion of an event. Return None if this calendar does not have it.

    With the argument `day`, only that one occurrence of a series is affected.
    """
    uid = arguments["id"]
    zone = now.tzinfo or UTC
    document = source.find_document(uid)
    if not document:
        return None
    parts = sources.parts_of(document, uid)
    series = next((part for part in parts if "RECURRENCE-ID" not in part), parts[0])
    repeats = "RRULE" in series or "RDATE" in series
    event = series
    removed = parts if delete else []
    if repeats and "day" in arguments:
        event = _copy_occurrence(
            document, uid, datetime.combine(parse_day_or_time(arguments["day"][:10], zone), time(), zone)
        )
        original = event["RECURRENCE-ID"].dt
        removed = [part for part in parts if "RECURRENCE-ID" in part and part["RECURRENCE-ID"].dt == original]
        if delete:
            series.add("EXDATE", original)
        else:
            document.add_component(event)
    before = _describe_event(event, zone)
    if not delete:
        _apply_arguments(event, arguments, zone)
        event.sequence += 1
    removed_ids = {id(part) for part in removed}  # by identity, since two components can be equal
    document.subcomponents = [part for part in document.subcomponents if id(part) not in removed_ids]
    document.add_missing_timezones()
    what = "every time of this series" if repeats and "day" not in arguments else "this event"
    if delete:
        description = f"Delete {what} in the calendar {name}:\n{before}"
    else:
        description = f"Change {what} in the calendar {name}:\n{before}\n\nTo:\n{_describe_event(event, zone)}"
    return Change(source, uid, document, description)


def _copy_occurrence(document: icalendar.Calendar, uid: str, day: datetime) -> Any:
    """Return the series' occurrence on this day, as an event that does not repeat."""
    occurrences = events.occurrences(document, sources.parts_of(document, uid), day, day + timedelta(days=1))
    if not occurrences:
        raise ToolError(f"That series has nothing on {day:%Y-%m-%d}.")
    event = copy.deepcopy(occurrences[-1])
    for key in ("RRULE", "RDATE", "EXDATE"):
        event.pop(key, None)
    return event

"""Read iCalendar text into the events of a period, with their recurrences and time zones worked out."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any

import icalendar
import recurring_ical_events

from remit.core.errors import ToolError
from remit.core.trust import Trust

_TOO_OFTEN = {"SECONDLY", "MINUTELY"}  # working these out would never end


@dataclass(frozen=True)
class Event:
    calendar: str
    id: str
    title: str
    start: datetime  # in the owner's zone
    end: datetime
    all_day: bool
    location: str
    notes: str
    organiser: str
    repeats: bool
    trust: Trust

    @property
    def hours(self) -> str:
        start, end = self.start, self.end
        if self.all_day:
            return "all day" + f", until {end - timedelta(1):%a %d %b}" * (end.date() - start.date() > timedelta(1))
        later = f"{end:%a %d %b} " * (end.date() != start.date())
        return f"{start:%H:%M}" + f"-{later}{end:%H:%M}" * (end.timestamp() != start.timestamp())

    @property
    def line(self) -> str:
        about = [self.location and f"at {self.location}", self.organiser and f"from {self.organiser}"]
        parts = [f"{self.start:%a %Y-%m-%d} {self.hours}", self.title, *about, self.repeats and "repeats", self.notes]
        return " · ".join(str(part) for part in (*parts, f"id {self.id} in {self.calendar}") if part)


def parsed(text: str, name: str) -> list[icalendar.Calendar]:
    try:
        found = icalendar.Calendar.from_ical(text.strip().encode() + b"\n", multiple=True)
    except Exception as error:  # the parser raises nearly anything on a damaged file
        raise ToolError(f"The calendar {name} is not valid iCalendar.") from error
    if not (calendars := [each for each in found if isinstance(each, icalendar.Calendar)]):
        raise ToolError(f"The calendar {name} is not iCalendar, or is cut off.")
    return calendars


def local(moment: date | datetime, zone: tzinfo) -> datetime:
    """A time with no zone is the same on every clock."""
    if not isinstance(moment, datetime):
        return datetime.combine(moment, time(), zone)
    return moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)


def _said(component: Any, key: str, most: int = 200) -> str:
    value = component.get(key, "")
    return " ".join(str(value[0] if isinstance(value, list) and value else value).split())[:most]


def _is_usable(event: Any) -> bool:
    rules = event.get("RRULE") or []
    try:
        often = any(_TOO_OFTEN & {*rule.get("FREQ", ())} for rule in (rules if isinstance(rules, list) else [rules]))
        return not often and isinstance(event["DTSTART"].dt, date)
    except (KeyError, AttributeError, ValueError):
        return False


def occurrences(calendar: icalendar.Calendar, start: datetime, end: datetime) -> Iterator[Any]:
    """A series that cannot be read is left out."""
    usable = calendar.copy()
    usable.subcomponents = [each for each in calendar.subcomponents if each.name != "VEVENT" or _is_usable(each)]
    query = recurring_ical_events.of(usable, keep_recurrence_attributes=True, skip_bad_series=True)
    return (each for each in query.between(start, end) if _said(each, "STATUS").upper() != "CANCELLED")


def unreadable(calendar: icalendar.Calendar) -> int:
    return sum(not _is_usable(each) for each in calendar.walk("VEVENT"))


def between(name: str, calendar: icalendar.Calendar, start: datetime, end: datetime, trust: Trust) -> Iterator[Event]:
    """`start` has the owner's zone. `trust` holds only for an event with no organiser: any other is an invitation."""
    zone = start.tzinfo or UTC
    series = {_said(each, "UID", 300) for each in calendar.walk("VEVENT") if {"RRULE", "RDATE"} & set(each)}
    for each in occurrences(calendar, start, end):
        begins, organiser = each["DTSTART"].dt, _said(each, "ORGANIZER")
        yield Event(
            name,
            uid := _said(each, "UID", 300),
            _said(each, "SUMMARY") or "(no title)",
            local(begins, zone),
            local(each["DTEND"].dt if "DTEND" in each else each.end, zone),
            not isinstance(begins, datetime),
            _said(each, "LOCATION"),
            _said(each, "DESCRIPTION", 300),
            organiser.removeprefix("mailto:").removeprefix("MAILTO:"),
            uid in series,
            Trust.UNTRUSTED if organiser else min(trust, Trust.MEDIUM),
        )


def invitation(text: str) -> str:
    """For a mail that holds one."""
    try:
        found = [(each, event) for each in parsed(text, "in it") for event in each.walk("VEVENT")[:10]]
    except ToolError:
        return "[An invitation that cannot be read]"
    lines = []
    for calendar, event in ((calendar, event) for calendar, event in found if _is_usable(event)):
        kind = {"CANCEL": "A cancellation", "REPLY": "An answer"}.get(
            _said(calendar, "METHOD").upper(), "An invitation"
        )
        times = " to ".join(str(getattr(event[key], "dt", "?")) for key in ("DTSTART", "DTEND") if key in event)
        about = [_said(event, "SUMMARY"), times, _said(event, "LOCATION"), "it repeats" * ("RRULE" in event)]
        lines.append(f"[{kind}: {', '.join(filter(None, about))}]")
    return "\n".join(lines)

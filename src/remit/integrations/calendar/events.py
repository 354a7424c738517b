"""Read iCalendar text into the events of a period, with their recurrences and time zones worked out."""

import re
import threading
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any

import icalendar
import recurring_ical_events

from remit.core.errors import ToolError
from remit.core.trust import Trust

_PARSING = threading.Lock()
_TOO_OFTEN = {"SECONDLY", "MINUTELY"}  # working these out would never end


@dataclass(frozen=True)
class Event:
    """One occurrence of an event."""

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
    busy: bool = True
    declined_by: tuple[str, ...] = ()
    unknown_zone: str = ""  # the zone that its times are given in, if that zone is not known

    @property
    def hours(self) -> str:
        """When in the day it is, such as "09:00-10:00" or "all day"."""
        start, end = self.start, self.end
        if self.all_day:
            if end.date() - start.date() > timedelta(days=1):
                return f"all day, until {end - timedelta(days=1):%a %d %b}"
            return "all day"
        text = f"{start:%H:%M}"
        if end.timestamp() != start.timestamp():
            text += f"-{end:%H:%M}" if end.date() == start.date() else f"-{end:%a %d %b %H:%M}"
        if self.unknown_zone:
            text += f" (in an unknown zone, {self.unknown_zone})"
        return text

    @property
    def line(self) -> str:
        """The event's line in a list of events."""
        parts = [f"{self.start:%a %Y-%m-%d} {self.hours}", self.title]
        if self.location:
            parts.append(f"at {self.location}")
        if self.organiser:
            parts.append(f"from {self.organiser}")
        if self.declined_by:
            parts.append(f"declined by {', '.join(self.declined_by)}"[:200])
        if self.repeats:
            parts.append("repeats")
        parts += [self.notes, f"id {self.id} in {self.calendar}"]
        return " · ".join(part for part in parts if part)


def parse_calendars(text: str, name: str) -> list[icalendar.Calendar]:
    """Parse iCalendar text. Raises ToolError."""
    # Drop the spaces at the ends of lines, but not where a line is folded.
    text = re.sub(r"(?<![ \t])[ \t]+(?=\r?\n[^ \t])", "", text.strip())
    try:
        with _PARSING:
            icalendar.timezone.tzp.use_default()  # it would keep one file's zone for another's of the same name
            components = icalendar.Calendar.from_ical(text.encode() + b"\n", multiple=True)
    except Exception as error:  # the parser raises nearly anything on a damaged file
        raise ToolError(f"The calendar {name} is not valid iCalendar.") from error
    calendars = [component for component in components if isinstance(component, icalendar.Calendar)]
    if not calendars:
        raise ToolError(f"The calendar {name} is not iCalendar, or is cut off.")
    return calendars


def in_zone(moment: date | datetime, zone: tzinfo) -> datetime:
    """Return a day or a time as a time in this zone. A time with no zone is the same on every clock."""
    if not isinstance(moment, datetime):
        return datetime.combine(moment, time(), zone)
    return moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)


def _text_of(component: Any, key: str, max_length: int = 200) -> str:
    """Return a property as one line of text. If it is there several times, the first counts."""
    value = component.get(key, "")
    if isinstance(value, list) and value:
        value = value[0]
    return " ".join(str(value).split())[:max_length]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_usable(event: Any) -> bool:
    """Return whether the event has a start, and repeats seldom enough to be worked out."""
    rules = _as_list(event.get("RRULE") or [])
    try:
        for rule in rules:
            if _TOO_OFTEN & set(rule.get("FREQ", ())) or any(interval < 1 for interval in rule.get("INTERVAL", ())):
                return False
        return isinstance(event["DTSTART"].dt, date)
    except (KeyError, AttributeError, ValueError):
        return False


def occurrences(calendar: icalendar.Calendar, parts: list[Any], start: datetime, end: datetime) -> list[Any]:
    """Return the occurrences of one event or series in this period, without cancelled ones. Raises ToolError."""
    alone = calendar.copy()
    alone.subcomponents = parts
    try:
        if not all(map(_is_usable, parts)):
            raise ValueError
        expanded = recurring_ical_events.of(alone, keep_recurrence_attributes=True).between(start, end)
    except Exception as error:  # the library raises nearly anything on a damaged event
        raise ToolError("That event cannot be read.") from error
    return [occurrence for occurrence in expanded if _text_of(occurrence, "STATUS").upper() != "CANCELLED"]


def events_between(
    name: str, calendar: icalendar.Calendar, start: datetime, end: datetime, trust: Trust
) -> tuple[list[Event], list[str]]:
    """Return the events of this period, and the ids of those that cannot be read. `start` has the owner's zone."""
    parts_by_uid = defaultdict(list)
    for number, part in enumerate(calendar.walk("VEVENT"), 1):
        parts_by_uid[_text_of(part, "UID", 300) or f"number {number}"].append(part)
    zone = start.tzinfo or UTC
    events: list[Event] = []
    unreadable = []
    for uid, parts in parts_by_uid.items():
        try:
            expanded = occurrences(calendar, parts, start, end)
            events += [_build_event(name, occurrence, parts, zone, trust) for occurrence in expanded]
        except (ToolError, ValueError, OverflowError):
            unreadable.append(re.sub(r"[^\w@.-]", "", uid)[:24])
    return events, unreadable


def _build_event(name: str, occurrence: Any, parts: list[Any], zone: tzinfo, trust: Trust) -> Event:
    """Build an Event. `trust` holds only for one with no organiser: any other is someone's invitation."""
    start = occurrence["DTSTART"].dt
    end = occurrence["DTEND"].dt if "DTEND" in occurrence else occurrence.end
    if _text_of(occurrence, "X-MICROSOFT-CDO-ALLDAYEVENT").upper() == "TRUE" and isinstance(start, datetime):
        start, end = start.date(), end.date()
    unknown_zone = ""
    if isinstance(start, datetime) and not start.tzinfo and "TZID" in parts[0]["DTSTART"].params:
        unknown_zone = " ".join(str(parts[0]["DTSTART"].params["TZID"]).split())[:60]
    organiser = _text_of(occurrence, "ORGANIZER")
    guests = _as_list(occurrence.get("ATTENDEE", []))
    declined = [guest for guest in guests if str(guest.params.get("PARTSTAT")).upper() == "DECLINED"]
    return Event(
        calendar=name,
        id=_text_of(occurrence, "UID", 300),
        title=_text_of(occurrence, "SUMMARY") or "(no title)",
        start=in_zone(start, zone),
        end=in_zone(end, zone),
        all_day=not isinstance(start, datetime),
        location=_text_of(occurrence, "LOCATION"),
        notes=_text_of(occurrence, "DESCRIPTION", 300),
        organiser=re.sub("(?i)^mailto:", "", organiser),
        repeats=any("RRULE" in part or "RDATE" in part for part in parts),
        trust=Trust.UNTRUSTED if organiser else min(trust, Trust.MEDIUM),
        busy=_text_of(occurrence, "TRANSP").upper() != "TRANSPARENT",
        declined_by=tuple(str(guest).lower().removeprefix("mailto:") for guest in declined),
        unknown_zone=unknown_zone,
    )


def describe_invitation(text: str) -> str:
    """Describe the events in the iCalendar part of a mail, one on each line."""
    try:
        calendars = parse_calendars(text, "in it")
    except ToolError:
        return "[An invitation that cannot be read]"
    lines = []
    for calendar in calendars:
        method = _text_of(calendar, "METHOD").upper()
        kind = {"CANCEL": "A cancellation", "REPLY": "An answer"}.get(method, "An invitation")
        for event in filter(_is_usable, calendar.walk("VEVENT")[:10]):
            times = " to ".join(str(getattr(event[key], "dt", "?")) for key in ("DTSTART", "DTEND") if key in event)
            details = [_text_of(event, "SUMMARY"), times, _text_of(event, "LOCATION")]
            if "RRULE" in event:
                details.append("it repeats")
            lines.append(f"[{kind}: {', '.join(filter(None, details))}]")
    return "\n".join(lines)

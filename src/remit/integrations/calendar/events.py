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
    unknown_zone: str = ""  # that its times are in

    @property
    def hours(self) -> str:
        start, end = self.start, self.end
        if self.all_day:
            return "all day" + f", until {end - timedelta(1):%a %d %b}" * (end.date() - start.date() > timedelta(1))
        later = f"{end:%a %d %b} " * (end.date() != start.date())
        doubt = f" (in an unknown zone, {self.unknown_zone})" * bool(self.unknown_zone)
        return f"{start:%H:%M}" + f"-{later}{end:%H:%M}" * (end.timestamp() != start.timestamp()) + doubt

    @property
    def line(self) -> str:
        about = [self.location and f"at {self.location}", self.organiser and f"from {self.organiser}"]
        about.append(f"declined by {', '.join(self.declined_by)}"[:200] * bool(self.declined_by))
        parts = [f"{self.start:%a %Y-%m-%d} {self.hours}", self.title, *about, self.repeats and "repeats", self.notes]
        return " · ".join(str(part) for part in (*parts, f"id {self.id} in {self.calendar}") if part)


def parsed(text: str, name: str) -> list[icalendar.Calendar]:
    text = re.sub(r"(?<![ \t])[ \t]+(?=\r?\n[^ \t])", "", text.strip())  # but not where a line is folded
    try:
        with _PARSING:
            icalendar.timezone.tzp.use_default()  # it would keep one file's zone for another's of the same name
            found = icalendar.Calendar.from_ical(text.encode() + b"\n", multiple=True)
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
        often |= any(
            each < 1 for rule in (rules if isinstance(rules, list) else [rules]) for each in rule.get("INTERVAL", ())
        )
        return not often and isinstance(event["DTSTART"].dt, date)
    except (KeyError, AttributeError, ValueError):
        return False


def occurrences(calendar: icalendar.Calendar, parts: list[Any], start: datetime, end: datetime) -> list[Any]:
    """Of one event or series of the calendar. Raises ToolError."""
    alone = calendar.copy()
    alone.subcomponents = parts
    try:
        if not all(map(_is_usable, parts)):
            raise ValueError
        found = recurring_ical_events.of(alone, keep_recurrence_attributes=True).between(start, end)
    except Exception as error:  # as with parsing
        raise ToolError("That event cannot be read.") from error
    return [each for each in found if _said(each, "STATUS").upper() != "CANCELLED"]


def between(
    name: str, calendar: icalendar.Calendar, start: datetime, end: datetime, trust: Trust
) -> tuple[list[Event], list[str]]:
    """With the ids of those that cannot be read. `start` has the owner's zone."""
    series, found, unread = defaultdict(list), list[Event](), []
    for place, each in enumerate(calendar.walk("VEVENT")):
        series[_said(each, "UID", 300) or f"number {place + 1}"].append(each)
    for uid, parts in series.items():
        try:
            found += [
                _event(name, each, parts, start.tzinfo or UTC, trust)
                for each in occurrences(calendar, parts, start, end)
            ]
        except (ToolError, ValueError, OverflowError):
            unread.append(re.sub(r"[^\w@.-]", "", uid)[:24])
    return found, unread


def _event(name: str, each: Any, parts: list[Any], zone: tzinfo, trust: Trust) -> Event:
    """`trust` holds only for one with no organiser: any other is an invitation."""
    begins, ends, organiser = (
        each["DTSTART"].dt,
        each["DTEND"].dt if "DTEND" in each else each.end,
        _said(each, "ORGANIZER"),
    )
    if _said(each, "X-MICROSOFT-CDO-ALLDAYEVENT").upper() == "TRUE" and isinstance(begins, datetime):
        begins, ends = begins.date(), ends.date()
    guests = guests if isinstance(guests := each.get("ATTENDEE", []), list) else [guests]
    strange = isinstance(begins, datetime) and not begins.tzinfo and "TZID" in parts[0]["DTSTART"].params
    return Event(
        name,
        _said(each, "UID", 300),
        _said(each, "SUMMARY") or "(no title)",
        local(begins, zone),
        local(ends, zone),
        not isinstance(begins, datetime),
        _said(each, "LOCATION"),
        _said(each, "DESCRIPTION", 300),
        re.sub("(?i)^mailto:", "", organiser),
        any({"RRULE", "RDATE"} & set(part) for part in parts),
        Trust.UNTRUSTED if organiser else min(trust, Trust.MEDIUM),
        _said(each, "TRANSP").upper() != "TRANSPARENT",
        tuple(
            str(g).lower().removeprefix("mailto:")
            for g in guests
            if str(g.params.get("PARTSTAT")).upper() == "DECLINED"
        ),
        " ".join(str(parts[0]["DTSTART"].params["TZID"]).split())[:60] if strange else "",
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

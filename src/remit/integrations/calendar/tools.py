"""`calendar_events`, and the three that write. The calendar libraries load only when one is called."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remit.core.errors import ToolError
from remit.core.threads import in_thread
from remit.core.tool import CallPreview, Effect, Output, Tool, ToolContext, parameters
from remit.core.trust import Trust
from remit.integrations.calendar.settings import Calendar

if TYPE_CHECKING:
    from remit.integrations.calendar.changes import Change

MAX_EVENTS = 200
MAX_PERIOD = timedelta(days=400)
_TIME = {"type": "string", "description": "YYYY-MM-DD HH:MM in the owner's zone, or a day alone for all of it."}
_DAY = {"type": "string", "description": "YYYY-MM-DD: only that occurrence of a repeating event."}
_REPEAT = {"type": "string", "description": "daily, weekly, monthly, yearly, or as in FREQ=WEEKLY;COUNT=6."}


def _requested_period(arguments: Mapping[str, Any], now: datetime) -> tuple[datetime, datetime]:
    """Return the period to list: by default the day of the start, or with no start the next seven days."""
    from remit.integrations.calendar.changes import parse_day_or_time
    from remit.integrations.calendar.events import in_zone

    zone = now.tzinfo or UTC
    if arguments.get("start"):
        start = in_zone(parse_day_or_time(arguments["start"], zone), zone)
        last = start.date()
    else:
        start = in_zone(now.date(), zone)
        last = start.date() + timedelta(days=6)
    if arguments.get("end"):
        last = parse_day_or_time(arguments["end"], zone)
    end = in_zone(last, zone)
    if not isinstance(last, datetime):
        end += timedelta(days=1)  # a day alone includes all of it
    if not timedelta() < end - start <= MAX_PERIOD:
        raise ToolError(f"end must come after start, by at most {MAX_PERIOD.days} days.")
    return start, end


@dataclass(frozen=True)
class _CalendarTools:
    """The work of the four tools. A `verb` is "add", "change" or "delete"."""

    calendars: Mapping[str, Calendar]
    root: Path

    def _select(self, arguments: Mapping[str, Any], *, writing: bool) -> dict[str, Calendar]:
        """Return the calendar that the call names, or else all. A feed cannot be written to."""
        usable = {name: calendar for name, calendar in self.calendars.items() if not (writing and calendar.url)}
        name = arguments.get("calendar")
        if not name:
            return usable
        if name not in usable:
            raise ToolError(f'There is no calendar "{name[:60]}" for that. There are: {", ".join(usable)}.')
        return {name: usable[name]}

    def files(self, effect: Effect, arguments: Mapping[str, Any]) -> list[tuple[Effect, Path]]:
        """Return the local calendars that a call may read or write."""
        if "file" in arguments:
            return []
        calendars = self._select(arguments, writing=effect is Effect.WRITE)
        return [(effect, self.root / calendar.path) for calendar in calendars.values() if calendar.path]

    async def list_events(self, arguments: dict[str, Any], context: ToolContext) -> Output:
        from remit.integrations.calendar import sources

        start, end = _requested_period(arguments, context.now)
        calendars = self._select(arguments, writing=False)
        if "file" in arguments:
            path, _ = context.read_file(arguments["file"])
            calendars = {arguments["file"]: Calendar(path=str(path))}
        events, problems = await in_thread(lambda: sources.read_agenda(calendars, self.root, start, end))
        words = arguments.get("query", "").casefold().split()
        events = [event for event in events if all(word in event.line.casefold() for word in words)]
        if not events:
            nothing = f"No events from {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M}."
            return Output("\n".join([nothing, *problems]), ok=not problems)
        lines = [event.line for event in events[:MAX_EVENTS]]
        if len(events) > MAX_EVENTS:
            lines.append(f"[{len(events) - MAX_EVENTS} more]")
        files = [self.root / calendar.path for calendar in calendars.values() if calendar.path]
        trust = min([Trust.MEDIUM, *(event.trust for event in events), *map(context.trust_of, files)])
        cited = tuple(dict.fromkeys(f"the calendar {event.calendar}" for event in events))
        return Output("\n".join([*lines, *problems]), trust=trust, sources=cited, outside=trust < Trust.MEDIUM)

    def _plan(self, verb: str, arguments: dict[str, Any], now: datetime) -> "Change":
        from remit.integrations.calendar import changes, sources

        for name, calendar in self._select(arguments, writing=True).items():
            source = sources.open_source(name, calendar, self.root)
            if verb == "add":
                return changes.plan_addition(name, source, arguments, now)
            change = changes.plan_alteration(name, source, arguments, now, delete=verb == "delete")
            if change:
                return change
        raise ToolError("No calendar that can be written to has an event with that id.")

    async def preview(self, verb: str, arguments: dict[str, Any], context: ToolContext) -> CallPreview:
        change = await in_thread(partial(self._plan, verb, arguments, context.now))
        return CallPreview(change.description)

    async def write(self, verb: str, arguments: dict[str, Any], context: ToolContext) -> Output:
        change = await in_thread(partial(self._plan, verb, arguments, context.now))
        if change.description != context.shown:
            raise ToolError("The event changed after this was approved, so nothing was written.")
        await in_thread(lambda: change.source.save(change.uid, change.document))
        return Output({"add": f"Added, with the id {change.uid}.", "change": "Changed.", "delete": "Deleted."}[verb])


def calendar_tools(calendars: Mapping[str, Calendar], root: Path) -> list[Tool]:
    """Make the tool that reads, and the three that write unless every calendar is a feed."""
    handlers = _CalendarTools(calendars, root)
    details = {"location": "string", "notes": "string", "calendar": "string"}
    reading = Tool(
        "calendar_events",
        "List the events in the owner's calendars, or in an .ics file. With no start, those of the next seven days."
        "\n\nAgenda, schedule, meetings and appointments today, tomorrow or this week; when am I free or busy.",
        parameters({}, {"start": _TIME, "end": _TIME, "query": "string", "calendar": "string", "file": "string"}),
        Effect.NONE,
        handlers.list_events,
        files=partial(handlers.files, Effect.READ),
    )
    tools = [reading]
    if all(calendar.url for calendar in calendars.values()):
        return tools
    writing = {
        "add": (
            "Add an event to the owner's calendar: book a meeting or an appointment.",
            parameters({"title": "string", "start": _TIME}, {"end": _TIME, **details, "repeat": _REPEAT}),
        ),
        "change": (
            "Move, rename or reschedule a calendar event, by its id.",
            parameters({"id": "string"}, {"day": _DAY, "title": "string", "start": _TIME, "end": _TIME, **details}),
        ),
        "delete": (
            "Delete or cancel a calendar event, by its id.",
            parameters({"id": "string"}, {"day": _DAY, "calendar": "string"}),
        ),
    }
    for verb, (description, schema) in writing.items():
        tool = Tool(
            f"calendar_{verb}",
            f"{description} The owner is asked first.",
            schema,
            Effect.OUTWARD,
            partial(handlers.write, verb),
            lasting="a calendar write",
            shows=partial(handlers.preview, verb),
            files=partial(handlers.files, Effect.WRITE),
        )
        tools.append(tool)
    return tools

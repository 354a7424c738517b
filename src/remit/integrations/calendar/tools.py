"""`calendar_events`, and the three that write. The calendar libraries load only when one is called."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remit.core.errors import ToolError
from remit.core.threads import in_thread
from remit.core.tool import Effect, Output, Shown, Tool, ToolContext, parameters
from remit.core.trust import Trust
from remit.integrations.calendar import Calendar

if TYPE_CHECKING:
    from remit.integrations.calendar.changes import Change

MOST_EVENTS = 200
LONGEST = timedelta(days=400)
_TIME = {"type": "string", "description": "YYYY-MM-DD HH:MM in the owner's zone, or a day alone for all of it."}
_DAY = {"type": "string", "description": "YYYY-MM-DD: only that occurrence of a repeating event."}
_REPEAT = {"type": "string", "description": "daily, weekly, monthly, yearly, or as in FREQ=WEEKLY;COUNT=6."}


@dataclass(frozen=True)
class _Diary:
    calendars: Mapping[str, Calendar]
    root: Path

    def _named(self, given: Mapping[str, Any], *, writing: bool) -> dict[str, Calendar]:
        usable = {name: each for name, each in self.calendars.items() if not (writing and each.url)}
        if (name := given.get("calendar")) and name not in usable:
            raise ToolError(f'There is no calendar "{name[:60]}" for that. There are: {", ".join(usable)}.')
        return {name: usable[name]} if name else usable

    def files(self, effect: Effect, given: Mapping[str, Any]) -> list[tuple[Effect, Path]]:
        """The local calendars that a call may read or write."""
        if "file" in given:
            return []
        calendars = self._named(given, writing=effect is Effect.WRITE)
        return [(effect, self.root / each.path) for each in calendars.values() if each.path]

    async def events(self, given: dict[str, Any], scope: ToolContext) -> Output:
        from remit.integrations.calendar import changes, events, sources

        zone = scope.now.tzinfo or UTC
        start = events.local(changes.moment(given["start"], zone) if given.get("start") else scope.now.date(), zone)
        last = (
            changes.moment(given["end"], zone)
            if given.get("end")
            else start.date() + timedelta(0 if given.get("start") else 6)
        )
        end = events.local(last, zone) + timedelta(not isinstance(last, datetime))
        if not timedelta() < end - start <= LONGEST:
            raise ToolError(f"end must come after start, by at most {LONGEST.days} days.")
        calendars = self._named(given, writing=False)
        if "file" in given:
            calendars = {given["file"]: Calendar(path=str(scope.read_file(given["file"])[0]))}
        found, problems = await in_thread(lambda: sources.agenda(calendars, self.root, start, end))
        words = given.get("query", "").casefold().split()
        found = [each for each in found if all(word in each.line.casefold() for word in words)]
        lines = [each.line for each in found[:MOST_EVENTS]] or [
            f"No events from {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M}."
        ]
        lines += [f"[{len(found) - MOST_EVENTS} more]"] * (len(found) > MOST_EVENTS)
        files = [self.root / each.path for each in calendars.values() if each.path and found]
        trust = min([Trust.MEDIUM, *(each.trust for each in found), *map(scope.trust_of, files)])
        cited = tuple(dict.fromkeys(f"the calendar {each.calendar}" for each in found))
        return Output(
            "\n".join([*lines, *problems]), bool(found) or not problems, trust, cited, outside=trust < Trust.MEDIUM
        )

    def _planned(self, verb: str, given: dict[str, Any], now: datetime) -> "Change":
        from remit.integrations.calendar import changes, sources

        for name, calendar in self._named(given, writing=True).items():
            source = sources.source(name, calendar, self.root)
            if verb == "add":
                return changes.added(name, source, given, now)
            if change := changes.altered(name, source, given, now, delete=verb == "delete"):
                return change
        raise ToolError("No calendar that can be written to has an event with that id.")

    async def show(self, verb: str, given: dict[str, Any], scope: ToolContext) -> Shown:
        now = scope.now
        return Shown((await in_thread(lambda: self._planned(verb, given, now))).said)

    async def write(self, verb: str, given: dict[str, Any], scope: ToolContext) -> Output:
        now = scope.now
        if (change := await in_thread(lambda: self._planned(verb, given, now))).said != scope.shown:
            raise ToolError("The event changed after this was approved, so nothing was written.")
        await in_thread(lambda: change.source.save(change.uid, change.document))
        return Output({"add": f"Added, with the id {change.uid}.", "change": "Changed.", "delete": "Deleted."}[verb])


def calendar_tools(calendars: Mapping[str, Calendar], root: Path) -> list[Tool]:
    diary, about = _Diary(calendars, root), {"location": "string", "notes": "string", "calendar": "string"}
    reading = Tool(
        "calendar_events",
        "List the events in the owner's calendars, or in an .ics file. With no start, those of the next seven days."
        "\n\nAgenda, schedule, meetings and appointments today, tomorrow or this week; when am I free or busy.",
        parameters({}, {"start": _TIME, "end": _TIME, "query": "string", "calendar": "string", "file": "string"}),
        Effect.NONE,
        diary.events,
        files=partial(diary.files, Effect.READ),
    )
    writing = {
        "add": (
            "Add an event to the owner's calendar: book a meeting or an appointment.",
            parameters({"title": "string", "start": _TIME}, {"end": _TIME, **about, "repeat": _REPEAT}),
        ),
        "change": (
            "Move, rename or reschedule a calendar event, by its id.",
            parameters({"id": "string"}, {"day": _DAY, "title": "string", "start": _TIME, "end": _TIME, **about}),
        ),
        "delete": (
            "Delete or cancel a calendar event, by its id.",
            parameters({"id": "string"}, {"day": _DAY, "calendar": "string"}),
        ),
    }
    return [
        reading,
        *(
            Tool(
                f"calendar_{verb}",
                f"{text} The owner is asked first.",
                schema,
                Effect.OUTWARD,
                partial(diary.write, verb),
                lasting="a calendar write",
                shows=partial(diary.show, verb),
                files=partial(diary.files, Effect.WRITE),
            )
            for verb, (text, schema) in writing.items()
            if not all(each.url for each in calendars.values())
        ),
    ]

"""Where calendars are kept. Everything blocks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

import icalendar

from remit.core.base import digest
from remit.core.errors import RemitError, ToolError, UnreachableError
from remit.core.limits import FEED_BYTES
from remit.guard.addresses import is_loopback
from remit.integrations.calendar import Calendar, events
from remit.store.config.interpolation import needed
from remit.store.formats.encoding import decode
from remit.store.fs.files import at_home, describe, write_atomically
from remit.store.fs.layout import real

SECONDS = 30
_MARGIN = timedelta(days=1)  # a server reads a time with no zone in its own


class Source(Protocol):
    def covering(self, start: datetime, end: datetime) -> list[icalendar.Calendar]:
        """At least all that happens in that period."""

    def holding(self, uid: str) -> icalendar.Calendar | None:
        """The document that has this event."""

    def save(self, uid: str, document: icalendar.Calendar) -> None:
        """The document that `holding` gave, changed; or a new one."""


def blank() -> icalendar.Calendar:
    return icalendar.Calendar.from_ical("BEGIN:VCALENDAR\r\nVERSION:2.0\r\nPRODID:-//Remit//EN\r\nEND:VCALENDAR\r\n")  # type: ignore[return-value, unused-ignore]


def parts_of(document: icalendar.Calendar, uid: str) -> list[Any]:
    """An event, with the exceptions to it if it repeats."""
    return [each for each in document.subcomponents if each.name == "VEVENT" and str(each.get("UID")) == uid]


def from_bytes(data: bytes, name: str) -> list[icalendar.Calendar]:
    # A line may be folded in the middle of a character.
    unfolded = data.replace(b"\r\n ", b"").replace(b"\r\n\t", b"") if b"\0" not in data[:200] else data
    return events.parsed(decode(unfolded, f"The calendar {name}"), name) if data.strip() else [blank()]


@dataclass
class Files:
    """One file, or a folder with a file for each event."""

    name: str
    path: Path

    def _each(self) -> Iterator[tuple[Path, list[icalendar.Calendar]]]:
        try:
            for path in sorted(self.path.rglob("*.[iI][cC][sS]")) if self.path.is_dir() else [self.path]:
                yield (
                    path,
                    from_bytes(path.read_bytes(), self.name if path == self.path else f"{self.name} ({path.name})"),
                )
        except OSError as error:
            raise ToolError(f"The calendar {self.name} cannot be read: {describe(error)}.") from error

    def covering(self, start: datetime, end: datetime) -> list[icalendar.Calendar]:
        return [each for _, documents in self._each() for each in documents]

    def _find(self, uid: str) -> tuple[Path, list[icalendar.Calendar], int] | None:
        found = ((path, all_, at) for path, all_ in self._each() for at, each in enumerate(all_) if parts_of(each, uid))
        return next(found, None) if self.path.exists() else None

    def holding(self, uid: str) -> icalendar.Calendar | None:
        return found[1][found[2]] if (found := self._find(uid)) else None

    def save(self, uid: str, document: icalendar.Calendar) -> None:
        if found := self._find(uid):
            path, documents, at = found
            documents[at] = document
        elif self.path.is_file():
            path, documents = next(self._each())
            zones = {each.get("TZID") for each in documents[0].walk("VTIMEZONE")}
            documents[0].subcomponents += [each for each in document.subcomponents if each.get("TZID", "") not in zones]
        else:
            path, documents = self.path / f"{digest(uid)[:24]}.ics" if self.path.is_dir() else self.path, [document]
        if path != self.path and not any(each.walk("VEVENT") or each.walk("VTODO") for each in documents):
            return path.unlink()
        return write_atomically(real(path), b"".join(each.to_ical() for each in documents))


def _secure(url: str, calendar: Calendar, name: str) -> str:
    if calendar.password and url.startswith("http://") and not is_loopback(urlsplit(url).hostname or ""):
        raise ToolError(f"The calendar {name} has a password, so its address must be https.")
    return url


@dataclass
class Feed:
    name: str
    calendar: Calendar

    def covering(self, start: datetime, end: datetime) -> list[icalendar.Calendar]:
        """Its address is often its only secret, so no message has it."""
        import httpx2

        what, data = f"The calendar {self.name}", bytearray()
        url = _secure(needed(self.calendar.url, what).replace("webcal://", "https://", 1), self.calendar, self.name)
        auth = (self.calendar.user, needed(self.calendar.password, what)) if self.calendar.user else None
        try:
            with httpx2.stream("GET", url, auth=auth, timeout=SECONDS, follow_redirects=True) as response:
                if response.status_code != 200:
                    raise ToolError(f"{what} answered {response.status_code}.")
                for chunk in response.iter_bytes():
                    if len(data := data + chunk) > FEED_BYTES:
                        raise ToolError(f"{what} is larger than 30 MB.")
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise UnreachableError(f"{what} cannot be reached ({type(error).__name__}).") from error
        return from_bytes(bytes(data), self.name)

    def holding(self, uid: str) -> icalendar.Calendar | None:
        return None

    def save(self, uid: str, document: icalendar.Calendar) -> None:
        raise ToolError(f"The calendar {self.name} is a feed, which can only be read.")


@dataclass
class CalDav:
    name: str
    calendar: Calendar
    _held: Any = None  # as it was read, so that the server refuses a save over someone else's change

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        what = f"The calendar {self.name}"
        try:
            import caldav
        except ImportError as error:
            raise ToolError(f"{what} needs Remit's `caldav` extra: pip install '.[caldav]'.") from error
        url = _secure(needed(self.calendar.caldav, what), self.calendar, self.name)
        login = {"username": self.calendar.user, "password": needed(self.calendar.password, what) or None}
        try:
            with caldav.DAVClient(url, timeout=SECONDS, enable_rfc6764=False, require_tls=False, **login) as client:
                yield self._collection(client, url)
        except caldav.lib.error.DAVError as error:
            raise self._refusal(error) from error
        except OSError as error:
            raise UnreachableError(f"{what} cannot be reached ({type(error).__name__}).") from error

    def _refusal(self, error: Any) -> ToolError:
        from caldav.lib import error as kinds

        what, user, status = f"The calendar {self.name}", self.calendar.user, error.status or 0
        if status == 429 or status >= 500:
            return UnreachableError(f"{what} is busy or down ({status}). It may work later.")
        if status == 403:
            return ToolError(f"{what} does not let {user} do that. It may be read-only, or the password wrong.")
        if isinstance(error, kinds.AuthorizationError):
            return ToolError(f"{what} refused the user {user}, or the password.")
        if isinstance(error, kinds.ETagMismatchError | kinds.ScheduleTagMismatchError):
            return ToolError(f"The event has changed meanwhile in the calendar {self.name}, so nothing was written.")
        return ToolError(f"{what} gave an error ({status or type(error).__name__}).")

    def _collection(self, client: Any, url: str) -> Any:
        """The address may be a calendar's, or only the server's if that has one calendar or one of this name."""
        found = client.principal().get_calendars()
        exact = [each for each in found if urlsplit(str(each.url)).path.rstrip("/") == urlsplit(url).path.rstrip("/")]
        named = exact or [each for each in found if (each.get_display_name() or "").casefold() == self.name.casefold()]
        chosen = named or found
        if len(chosen) > 1:  # a list of tasks is a calendar too
            chosen = [each for each in chosen if "VEVENT" in each.get_supported_components()]
        if len(chosen) != 1:
            listed = ", ".join(f"{each.get_display_name()} ({each.url})" for each in found) or "none"
            raise ToolError(f"Set caldav under [calendars.{self.name}] to one of the server's calendars: {listed}.")
        return chosen[0]

    def covering(self, start: datetime, end: datetime) -> list[icalendar.Calendar]:
        with self._opened() as collection:
            found = collection.search(start=start - _MARGIN, end=end + _MARGIN, event=True, expand=False)
            return [document for each in found for document in events.parsed(each.data, self.name)]

    def holding(self, uid: str) -> icalendar.Calendar | None:
        with self._opened() as collection:
            from caldav.lib.error import NotFoundError

            self._held = None
            with suppress(NotFoundError):  # this finds it even where a search by id is refused, as at iCloud
                self._held = collection.get_event_by_uid(uid)
            return events.parsed(self._held.load().data, self.name)[0] if self._held else None

    def save(self, uid: str, document: icalendar.Calendar) -> None:
        with self._opened() as collection:
            if not self._held:
                collection.add_event(document.to_ical().decode())
            elif parts_of(document, uid):
                self._held.data = document.to_ical().decode()
                self._held.save(only_this_recurrence=False)
            else:
                self._held.delete()


def source(name: str, calendar: Calendar, root: Path) -> Source:
    if calendar.path:
        return Files(name, root / at_home(calendar.path))
    return CalDav(name, calendar) if calendar.caldav else Feed(name, calendar)


def agenda(
    calendars: Mapping[str, Calendar], root: Path, start: datetime, end: datetime
) -> tuple[list[events.Event], list[str]]:
    """In order, and what could not be read: one calendar that is down does not hide the others."""
    found, problems = list[events.Event](), []
    for name, calendar in calendars.items():
        try:
            read = [
                events.between(name, each, start, end, calendar.trust_of_own_events)
                for each in source(name, calendar, root).covering(start, end)
            ]
            found += [event for some, _ in read for event in some]
            if lost := [uid for _, unread in read for uid in unread]:
                problems.append(
                    f"The calendar {name} has {len(lost)} events that cannot be read, such as the id {lost[0]}."
                )
        except RemitError as error:
            problems.append(str(error))
        except (ValueError, TypeError, AttributeError, LookupError, OverflowError) as error:
            problems.append(f"The calendar {name} cannot be worked out ({type(error).__name__}).")
    return sorted(found, key=lambda each: (each.start.timestamp(), not each.all_day, each.title)), problems

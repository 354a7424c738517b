"""Read and save calendars in files, feeds and CalDAV servers. Every function blocks."""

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
from remit.integrations.calendar import events
from remit.integrations.calendar.settings import Calendar
from remit.store.config.interpolation import require_set
from remit.store.formats.encoding import decode
from remit.store.fs.files import describe_error, expand_home, write_atomically
from remit.store.fs.layout import real

TIMEOUT_SECONDS = 30
_MARGIN = timedelta(days=1)  # a server reads a time with no zone in its own


class Source(Protocol):
    """Where one calendar is kept."""

    def read_period(self, start: datetime, end: datetime) -> list[icalendar.Calendar]:
        """Return documents that hold at least all the events of this period."""

    def find_document(self, uid: str) -> icalendar.Calendar | None:
        """Return the document that has this event, or None."""

    def save(self, uid: str, document: icalendar.Calendar) -> None:
        """Save a new document, or a changed one that `find_document` returned."""


def empty_calendar() -> icalendar.Calendar:
    return icalendar.Calendar.from_ical("BEGIN:VCALENDAR\r\nVERSION:2.0\r\nPRODID:-//Remit//EN\r\nEND:VCALENDAR\r\n")  # type: ignore[return-value, unused-ignore]


def parts_of(document: icalendar.Calendar, uid: str) -> list[Any]:
    """Return an event's components: the event, and its changed occurrences if it repeats."""
    return [part for part in document.subcomponents if part.name == "VEVENT" and str(part.get("UID")) == uid]


def _parse_bytes(data: bytes, name: str) -> list[icalendar.Calendar]:
    if not data.strip():
        return [empty_calendar()]
    if b"\0" not in data[:200]:  # unless it is UTF-16, unfold first: a fold may be in the middle of a character
        data = data.replace(b"\r\n ", b"").replace(b"\r\n\t", b"")
    return events.parse_calendars(decode(data, f"The calendar {name}"), name)


@dataclass
class Files:
    """One file, or a folder with a file for each event."""

    name: str
    path: Path

    def _read_files(self) -> Iterator[tuple[Path, list[icalendar.Calendar]]]:
        try:
            paths = sorted(self.path.rglob("*.[iI][cC][sS]")) if self.path.is_dir() else [self.path]
            for path in paths:
                name = self.name if path == self.path else f"{self.name} ({path.name})"
                yield path, _parse_bytes(path.read_bytes(), name)
        except OSError as error:
            raise ToolError(f"The calendar {self.name} cannot be read: {describe_error(error)}.") from error

    def read_period(self, start: datetime, end: datetime) -> list[icalendar.Calendar]:
        return [document for _, documents in self._read_files() for document in documents]

    def _locate(self, uid: str) -> tuple[Path, list[icalendar.Calendar], int] | None:
        """Return the file that has this event, the file's documents, and the index of the one with the event."""
        if not self.path.exists():
            return None
        for path, documents in self._read_files():
            for index, document in enumerate(documents):
                if parts_of(document, uid):
                    return path, documents, index
        return None

    def find_document(self, uid: str) -> icalendar.Calendar | None:
        location = self._locate(uid)
        if not location:
            return None
        _, documents, index = location
        return documents[index]

    def save(self, uid: str, document: icalendar.Calendar) -> None:
        location = self._locate(uid)
        if location:
            path, documents, index = location
            documents[index] = document
        elif self.path.is_file():
            path, documents = next(self._read_files())
            zones = {zone.get("TZID") for zone in documents[0].walk("VTIMEZONE")}
            documents[0].subcomponents += [part for part in document.subcomponents if part.get("TZID", "") not in zones]
        else:
            path = self.path / f"{digest(uid)[:24]}.ics" if self.path.is_dir() else self.path
            documents = [document]
        is_empty = not any(kept.walk("VEVENT") or kept.walk("VTODO") for kept in documents)
        if is_empty and path != self.path:
            path.unlink()
        else:
            write_atomically(real(path), b"".join(kept.to_ical() for kept in documents))


def _require_secure(url: str, calendar: Calendar, name: str) -> str:
    """Return the URL. Raises ToolError if a password would cross the network unencrypted."""
    if calendar.password and url.startswith("http://") and not is_loopback(urlsplit(url).hostname or ""):
        raise ToolError(f"The calendar {name} has a password, so its address must be https.")
    return url


@dataclass
class Feed:
    """A read-only calendar at a web address."""

    name: str
    calendar: Calendar

    def read_period(self, start: datetime, end: datetime) -> list[icalendar.Calendar]:
        """Download the feed. Its address is often its only secret, so no message shows it."""
        import httpx2

        subject = f"The calendar {self.name}"
        data = bytearray()
        url = _require_secure(
            require_set(self.calendar.url, subject).replace("webcal://", "https://", 1), self.calendar, self.name
        )
        auth = (self.calendar.user, require_set(self.calendar.password, subject)) if self.calendar.user else None
        try:
            with httpx2.stream("GET", url, auth=auth, timeout=TIMEOUT_SECONDS, follow_redirects=True) as response:
                if response.status_code != 200:
                    raise ToolError(f"{subject} answered {response.status_code}.")
                for chunk in response.iter_bytes():
                    data += chunk
                    if len(data) > FEED_BYTES:
                        raise ToolError(f"{subject} is larger than 30 MB.")
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise UnreachableError(f"{subject} cannot be reached ({type(error).__name__}).") from error
        return _parse_bytes(bytes(data), self.name)

    def find_document(self, uid: str) -> icalendar.Calendar | None:
        return None

    def save(self, uid: str, document: icalendar.Calendar) -> None:
        raise ToolError(f"The calendar {self.name} is a feed, which can only be read.")


@dataclass
class CalDav:
    """A calendar on a CalDAV server."""

    name: str
    calendar: Calendar
    _remote_event: Any = None  # the event as read, so that the server refuses a save over someone else's change

    @contextmanager
    def _connect(self) -> Iterator[Any]:
        with self._sign_in() as (client, url):
            yield self._choose_collection(client, url)

    def list_collections(self) -> dict[str, str]:
        """Return the name of each of the account's calendars, by its address."""
        with self._sign_in() as (client, _):
            available = client.principal().get_calendars()
            with_events = [remote for remote in available if "VEVENT" in remote.get_supported_components()]
            return {str(remote.url): remote.get_display_name() or str(remote.url) for remote in with_events}

    @contextmanager
    def _sign_in(self) -> Iterator[tuple[Any, str]]:
        subject = f"The calendar {self.name}"
        try:
            import caldav
        except ImportError as error:
            raise ToolError(f"{subject} needs Remit's `caldav` extra: pip install '.[caldav]'.") from error
        url = _require_secure(require_set(self.calendar.caldav, subject), self.calendar, self.name)
        login = {"username": self.calendar.user, "password": require_set(self.calendar.password, subject) or None}
        try:
            with caldav.DAVClient(
                url, timeout=TIMEOUT_SECONDS, enable_rfc6764=False, require_tls=False, **login
            ) as client:
                yield client, url
        except caldav.lib.error.DAVError as error:
            raise self._explain_refusal(error) from error
        except OSError as error:
            raise UnreachableError(f"{subject} cannot be reached ({type(error).__name__}).") from error

    def _explain_refusal(self, error: Any) -> ToolError:
        from caldav.lib import error as errors

        subject = f"The calendar {self.name}"
        user = self.calendar.user
        status = error.status or 0
        if status == 429 or status >= 500:
            return UnreachableError(f"{subject} is busy or down ({status}). It may work later.")
        if status == 403:
            return ToolError(f"{subject} does not let {user} do that. It may be read-only, or the password wrong.")
        if isinstance(error, errors.AuthorizationError):
            return ToolError(f"{subject} refused the user {user}, or the password.")
        if isinstance(error, errors.ETagMismatchError | errors.ScheduleTagMismatchError):
            return ToolError(f"The event has changed meanwhile in the calendar {self.name}, so nothing was written.")
        return ToolError(f"{subject} gave an error ({status or type(error).__name__}).")

    def _choose_collection(self, client: Any, url: str) -> Any:
        """Pick the server's calendar: the one at this address, or else the one of this name, or else the only one."""
        available = client.principal().get_calendars()
        path = urlsplit(url).path.rstrip("/")
        chosen = [remote for remote in available if urlsplit(str(remote.url)).path.rstrip("/") == path]
        if not chosen:
            name = self.name.casefold()
            chosen = [remote for remote in available if (remote.get_display_name() or "").casefold() == name]
        if not chosen:
            chosen = available
        if len(chosen) > 1:  # a list of tasks is a calendar too
            chosen = [remote for remote in chosen if "VEVENT" in remote.get_supported_components()]
        if len(chosen) != 1:
            listed = ", ".join(f"{remote.get_display_name()} ({remote.url})" for remote in available) or "none"
            raise ToolError(f"With `remit setup calendar`, choose one of the server's calendars: {listed}.")
        return chosen[0]

    def read_period(self, start: datetime, end: datetime) -> list[icalendar.Calendar]:
        with self._connect() as collection:
            results = collection.search(start=start - _MARGIN, end=end + _MARGIN, event=True, expand=False)
            return [document for result in results for document in events.parse_calendars(result.data, self.name)]

    def find_document(self, uid: str) -> icalendar.Calendar | None:
        with self._connect() as collection:
            from caldav.lib.error import NotFoundError

            self._remote_event = None
            with suppress(NotFoundError):  # this finds it even where a search by id is refused, as at iCloud
                self._remote_event = collection.get_event_by_uid(uid)
            return events.parse_calendars(self._remote_event.load().data, self.name)[0] if self._remote_event else None

    def save(self, uid: str, document: icalendar.Calendar) -> None:
        with self._connect() as collection:
            if not self._remote_event:
                collection.add_event(document.to_ical().decode())
            elif parts_of(document, uid):
                self._remote_event.data = document.to_ical().decode()
                self._remote_event.save(only_this_recurrence=False)
            else:
                self._remote_event.delete()


def open_source(name: str, calendar: Calendar, root: Path) -> Source:
    if calendar.path:
        return Files(name, root / expand_home(calendar.path))
    return CalDav(name, calendar) if calendar.caldav else Feed(name, calendar)


def read_agenda(
    calendars: Mapping[str, Calendar], root: Path, start: datetime, end: datetime
) -> tuple[list[events.Event], list[str]]:
    """Return the events of this period in order, and the problems. One calendar that is down hides no other."""
    all_events: list[events.Event] = []
    problems = []
    for name, calendar in calendars.items():
        try:
            calendar_events, unreadable = _read_events(name, calendar, root, start, end)
        except RemitError as error:
            problems.append(str(error))
        except (ValueError, TypeError, AttributeError, LookupError, OverflowError) as error:
            problems.append(f"The calendar {name} cannot be worked out ({type(error).__name__}).")
        else:
            all_events += calendar_events
            if unreadable:
                count, example = len(unreadable), unreadable[0]
                problems.append(
                    f"The calendar {name} has {count} events that cannot be read, such as the id {example}."
                )
    all_events.sort(key=lambda event: (event.start.timestamp(), not event.all_day, event.title))
    return all_events, problems


def _read_events(
    name: str, calendar: Calendar, root: Path, start: datetime, end: datetime
) -> tuple[list[events.Event], list[str]]:
    """Return one calendar's events of this period, and the ids of those that cannot be read."""
    readable, unreadable = [], []
    for document in open_source(name, calendar, root).read_period(start, end):
        document_events, ids = events.events_between(name, document, start, end, calendar.trust_of_own_events)
        readable += document_events
        unreadable += ids
    return readable, unreadable

"""The owner's calendars: ICS files, feeds and CalDAV."""

from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, model_validator

from remit.core.errors import ToolError
from remit.core.plugin import DoctorCheck, Extension, ToolInfo
from remit.core.settings_section import Section, SettingsTable, WebAddress, url_with_scheme
from remit.core.tool import Tool
from remit.core.trust import Level, Trust

if TYPE_CHECKING:
    from remit.store.config.settings import Settings
    from remit.store.fs.layout import Layout


class Calendar(Section):
    """One `[calendars.NAME]` in the settings."""

    path: str | None = None
    url: Annotated[str, url_with_scheme("https", "webcal", "http")] | None = Field(default=None, repr=False)
    caldav: WebAddress | None = None
    user: str | None = None
    password: str | None = Field(default=None, repr=False)
    trust: Level | None = None  # of its events that have no organiser

    @property
    def trust_of_own_events(self) -> Trust:
        """The trust of events with no organiser. A feed is someone else's calendar, so by default it is UNTRUSTED."""
        if self.trust is not None:
            return self.trust
        return Trust.UNTRUSTED if self.url else Trust.MEDIUM

    @model_validator(mode="after")
    def _require_one_source(self) -> "Calendar":
        if sum(map(bool, (self.path, self.url, self.caldav))) != 1:
            raise ValueError("give one of path, url and caldav")
        return self


def calendars_in(settings: "Settings") -> dict[str, Calendar]:
    calendars: dict[str, Calendar] = EXTENSION.config_in(settings)
    return calendars


def _make_tools(calendars: dict[str, Calendar], layout: "Layout") -> list[Tool]:
    from remit.integrations.calendar.tools import calendar_tools

    return calendar_tools(calendars, layout.root)


def _make_doctor_checks(calendars: dict[str, Calendar], layout: "Layout", now: datetime) -> list[DoctorCheck]:
    def check(name: str) -> str:
        from remit.integrations.calendar.sources import read_agenda

        events, problems = read_agenda({name: calendars[name]}, layout.root, now, now + timedelta(days=30))
        if problems:
            raise ToolError(problems[0])
        return f"{name} has {len(events):,} events in the next 30 days"

    return [DoctorCheck("calendar", partial(check, name)) for name in calendars]


EXTENSION = Extension(
    "calendar",
    table=SettingsTable("calendars", Calendar, named_entries=True, secrets=("password", "url", "caldav")),
    tools=[
        ToolInfo("calendar_events", cue=r"\b(calendar|agenda|appointments?|meetings?)\b|\bam i (free|busy)\b"),
        ToolInfo("calendar_add", cue=r"\b(add|put|book|schedule)\b.*\b(calendar|appointment|meeting)\b"),
        ToolInfo("calendar_change"),
        ToolInfo("calendar_delete"),
    ],
    make_tools=_make_tools,
    private_tools="calendar_*",
    make_doctor_checks=_make_doctor_checks,
)

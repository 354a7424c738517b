"""The owner's calendars: ICS files, feeds and CalDAV."""

from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING

from remit.core.errors import ToolError
from remit.core.feature import Feature
from remit.core.plugin import DoctorCheck, Extension, ToolInfo
from remit.core.settings_section import (
    SettingsTable,
)
from remit.core.setup_step import SetupStep
from remit.core.tool import Tool
from remit.integrations.calendar.settings import Calendar

if TYPE_CHECKING:
    from remit.store.config.settings import Settings
    from remit.store.fs.layout import Layout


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


def _make_setup_steps() -> list[SetupStep]:
    from remit.integrations.calendar.setup_step import STEP

    return [STEP]


EXTENSION = Extension(
    "calendar",
    features=[
        Feature(
            "calendar",
            "Lists the owner's events, and books, moves or cancels them once approved.",
            "What is on my agenda tomorrow? Book a meeting or an appointment. "
            "Connect my Google, iCloud or CalDAV calendar.",
            page="mail.md",
            tools=("calendar_events", "calendar_add", "calendar_change", "calendar_delete"),
            step="calendar",
            table="calendars",
        )
    ],
    table=SettingsTable("calendars", Calendar, named_entries=True, secrets=("password", "url", "caldav")),
    tools=[
        ToolInfo(
            "calendar_events",
            cue=r"\b(calendar|agenda|appointments?|meetings?)\b|\bam i (free|busy)\b",
            companions=("calendar_add",),
        ),
        ToolInfo(
            "calendar_add",
            cue=r"\b(add|put|book|schedule)\b.*\b(calendar|appointment|meeting)\b",
            companions=("calendar_events", "calendar_change"),
        ),
        ToolInfo("calendar_change", companions=("calendar_events", "calendar_delete")),
        ToolInfo("calendar_delete", companions=("calendar_events", "calendar_change")),
    ],
    make_tools=_make_tools,
    make_setup_steps=_make_setup_steps,
    private_tools="calendar_*",
    make_doctor_checks=_make_doctor_checks,
)

"""Triggers: work that starts by itself, on a schedule, a changed file, a webhook or idle time."""

from typing import Any

from remit.core.feature import Feature
from remit.core.plugin import Extension, ToolInfo
from remit.core.tool import Tool

_REMIND_CUE = r"\bremind|\blet me forget\b"
_SCHEDULE_CUE = r"\bschedule (a|this|it)\b|\b(every|each) (\d+ \w+|hour|\w*day|morning|evening|night|week|month)\b"


def _make_tools(settings: Any, layout: Any) -> list[Tool]:
    from remit.triggers.change_scheduled import CHANGE_SCHEDULED
    from remit.triggers.list_scheduled import LIST_SCHEDULED
    from remit.triggers.proposed_actions import PROPOSE
    from remit.triggers.reminders import REMIND, SCHEDULE

    return [REMIND, SCHEDULE, LIST_SCHEDULED, CHANGE_SCHEDULED, PROPOSE]


EXTENSION = Extension(
    "triggers",
    features=[
        Feature(
            "reminders",
            "Sets, lists, moves and cancels reminders, once or repeating.",
            "Remind me tomorrow.",
            page="triggers.md",
            tools=("remind",),
        ),
        Feature(
            "scheduled work",
            "Does a job by itself at set times, or when a file changes.",
            "Check this every morning. Watch a folder.",
            page="triggers.md",
            tools=("schedule",),
        ),
    ],
    tools=[
        ToolInfo(
            "remind",
            cue=_REMIND_CUE,
            companions=("change_scheduled", "list_scheduled"),
            stays_in_workspace=True,
            may_name_files=False,
            changes_state=True,
        ),
        ToolInfo(
            "schedule",
            cue=_SCHEDULE_CUE,
            companions=("change_scheduled", "list_scheduled"),
            stays_in_workspace=True,
            may_name_files=False,
            changes_state=True,
        ),
        ToolInfo("list_scheduled", companions=("change_scheduled",), stays_in_workspace=True, may_name_files=False),
        ToolInfo(
            "change_scheduled",
            companions=("list_scheduled",),
            stays_in_workspace=True,
            may_name_files=False,
            changes_state=True,
        ),
        ToolInfo("propose", may_name_files=False, changes_state=True),
    ],
    make_tools=_make_tools,
)

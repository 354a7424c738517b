"""Run one run: the agent loop, and the one path by which a tool call takes effect."""

from typing import Any

from remit.core.plugin import Extension, ToolInfo
from remit.core.tool import Effect, Tool


def _make_tools(settings: Any, layout: Any) -> list[Tool]:
    from remit.engine.calls.script_tool import SCRIPT

    return [SCRIPT]


EXTENSION = Extension(
    "engine",
    tools=[
        ToolInfo(
            "script",
            (Effect.DELEGATE, "code"),
            reserved=True,
            always_behind_use=True,
            stays_in_workspace=True,
            may_name_files=False,
            comes_with_any_tool=True,
            common=True,
        )
    ],
    make_tools=_make_tools,
    run_tools=[
        ToolInfo(
            "use",
            (Effect.NONE, "name"),
            reserved=True,
            stays_in_workspace=True,
            may_name_files=False,
            comes_with_any_tool=True,
        ),
        ToolInfo("accept", reserved=True, stays_in_workspace=True, may_name_files=False, internal=True),
        ToolInfo(
            "show_checklist", stays_in_workspace=True, may_name_files=False, comes_with_any_tool=True, internal=True
        ),
    ],
)

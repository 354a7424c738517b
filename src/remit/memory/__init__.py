"""Long-term memory: check claims against their evidence, store them as notes, and tidy or forget them."""

from typing import Any

from remit.core.plugin import Extension, ToolInfo
from remit.core.tool import Effect, Tool


def _make_tools(settings: Any, layout: Any) -> list[Tool]:
    from remit.memory.move_note import MOVE_NOTE
    from remit.memory.tools import GRAPH

    return [GRAPH, MOVE_NOTE] if layout.linked else [GRAPH]


EXTENSION = Extension(
    "memory",
    tools=[
        ToolInfo("graph", reserved=True, always_behind_use=True, stays_in_workspace=True, may_name_files=False),
        ToolInfo("move_note", stays_in_workspace=True, may_name_files=False),
    ],
    make_tools=_make_tools,
    run_tools=[
        ToolInfo(
            "remember",
            (Effect.NONE, "claim"),
            reserved=True,
            stays_in_workspace=True,
            may_name_files=False,
            changes_state=True,
            common=True,
        )
    ],
)

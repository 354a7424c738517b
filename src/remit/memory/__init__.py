"""Long-term memory: check claims against their evidence, store them as notes, and tidy or forget them."""

from typing import Any

from remit.core.feature import Feature
from remit.core.plugin import Extension, ToolInfo
from remit.core.tool import Effect, Tool


def _make_tools(settings: Any, layout: Any) -> list[Tool]:
    from remit.memory.forget_tool import FORGET
    from remit.memory.move_note import MOVE_NOTE
    from remit.memory.review_tools import MEMORIES, RETRACT
    from remit.memory.tools import GRAPH

    tools = [GRAPH, MEMORIES, RETRACT, FORGET]
    return [*tools, MOVE_NOTE] if layout.linked else tools


EXTENSION = Extension(
    "memory",
    tools=[
        ToolInfo("graph", reserved=True, always_behind_use=True, stays_in_workspace=True, may_name_files=False),
        ToolInfo("move_note", stays_in_workspace=True, may_name_files=False),
        ToolInfo("memories", companions=("retract", "forget"), stays_in_workspace=True, may_name_files=False),
        ToolInfo("retract", companions=("memories",), may_name_files=False, changes_state=True),
        ToolInfo("forget", companions=("memories", "retract"), may_name_files=False, changes_state=True),
    ],
    features=[
        Feature(
            "memory",
            "Remembers facts and standing instructions, and searches the owner's notes and past conversations.",
            "Do you remember things?",
            page="memory.md",
            tools=("remember",),
        )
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

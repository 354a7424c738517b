"""Patterns of several agents. Each is child runs with different inputs, resumed by running it again."""

from remit.core.plugin import Extension, ToolInfo
from remit.core.tool import Effect

EXTENSION = Extension(
    "teams",
    run_tools=[
        ToolInfo(
            "delegate",
            (Effect.DELEGATE, "agent"),
            reserved=True,
            stays_in_workspace=True,
            may_name_files=False,
            common=True,
        )
    ],
)

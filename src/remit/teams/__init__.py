"""Run several agents together. Each pattern starts child runs, and is resumed by running it again from the top."""

from remit.core.feature import Feature
from remit.core.plugin import Extension, ToolInfo
from remit.core.tool import Effect

EXTENSION = Extension(
    "teams",
    features=[
        Feature(
            "agents", "Hands long or parallel work to other agents and teams.", page="agents.md", tools=("delegate",)
        )
    ],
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

"""The basic tools. A tool does its work and nothing else: the engine has already asked the gate."""

from remit.core.feature import Feature
from remit.core.plugin import Extension, ToolInfo
from remit.core.policy import DOWNLOAD, SECRETS
from remit.core.tool import Effect

EXTENSION = Extension(
    "tools",
    features=[
        Feature(
            "files",
            "Reads, writes and searches files, and reads PDF, Word, Excel and pictures.",
            page="tools.md",
            tools=("read", "write"),
        ),
        Feature("commands", "Runs commands, and works on code.", page="sandbox.md", tools=("shell",)),
    ],
    run_tools=[
        ToolInfo("read", (Effect.READ, "path"), reserved=True, may_name_files=False, common=True),
        ToolInfo("write", (Effect.WRITE, "path"), reserved=True, may_name_files=False, common=True),
        ToolInfo("edit", (Effect.WRITE, "path"), reserved=True, may_name_files=False, common=True),
        ToolInfo("shell", (Effect.COMMAND, "command"), reserved=True, may_name_files=False, common=True),
        ToolInfo(SECRETS, (Effect.COMMAND, "command"), reserved=True, may_name_files=False, internal=True),
        ToolInfo(DOWNLOAD, (Effect.FETCH, "url"), reserved=True, may_name_files=False, internal=True),
        ToolInfo("job", reserved=True, stays_in_workspace=True, may_name_files=False, comes_with_any_tool=True),
        ToolInfo(
            "find", (Effect.NONE, "query"), reserved=True, stays_in_workspace=True, may_name_files=False, common=True
        ),
    ],
)

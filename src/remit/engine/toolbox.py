"""The tools of a run, and which of them a call means."""

from collections.abc import Sequence
from typing import Any

from remit.core.errors import ToolError
from remit.core.secrets import MASK
from remit.core.tool import Tool
from remit.core.view import Call, ToolSpec
from remit.engine.arguments import checked


class Toolbox:
    def __init__(self, tools: Sequence[Tool]) -> None:
        self.tools = {tool.name: tool for tool in tools}

    @property
    def listed(self) -> tuple[ToolSpec, ...]:
        return tuple(tool.spec for tool in self.tools.values())

    def resolve(self, call: Call) -> tuple[Tool, dict[str, Any]]:
        """The tool and its valid arguments. The error tells the model how to do better."""
        if not (tool := self.tools.get(call.name)):
            raise ToolError(f'There is no tool "{call.name[:80]}". The tools are: {", ".join(self.tools)}.')
        if MASK in (call.unparsed or ""):
            raise ToolError("The arguments hold one of the owner's keys, so nothing ran.")
        if call.unparsed is not None:
            raise ToolError(f"The arguments are not one whole JSON object, so nothing ran: {call.unparsed[:200]}")
        return tool, checked(tool, call.arguments)

"""A tool call whose tool has been found and whose arguments are valid."""

from dataclasses import dataclass
from typing import Any

from remit.core.run import CallState
from remit.core.tool import Tool


@dataclass
class ResolvedCall:
    state: CallState  # what the journal has recorded about it
    tool: Tool
    arguments: dict[str, Any]
    note: str = ""  # added to its result

    @property
    def id(self) -> str:
        return self.state.call.id

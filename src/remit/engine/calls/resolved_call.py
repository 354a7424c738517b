"""A call that has been resolved to its tool."""

from dataclasses import dataclass
from typing import Any

from remit.core.run import CallState
from remit.core.tool import Tool


@dataclass
class ResolvedCall:
    attempt: CallState
    tool: Tool
    arguments: dict[str, Any]
    note: str = ""  # added to its result

    @property
    def call(self) -> str:
        return self.attempt.call.id

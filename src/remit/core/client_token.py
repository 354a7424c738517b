"""Callers: other programs that the owner lets use the workspace."""

from typing import Annotated, Literal

from pydantic import Field

from remit.core.base import Record
from remit.core.grant import Narrowing
from remit.core.trust import Level, Trust

CallerProtocol = Literal["mcp", "a2a", "chat"]
# By default a caller can look things up and use servers. It cannot write, run commands, or open mail and calendars.
USUAL_TOOLS = ("find", "read", "remember", "delegate", "fetch", "web_search", "*/*")


class Caller(Record):
    """A program that holds a token for the workspace, and what that token allows."""

    id: str  # of its token; a caller that has none goes by its name
    name: str
    door: CallerProtocol  # the protocol that it connects by
    trust: Annotated[Level, Field(le=Trust.HIGH)] = Trust.LOW
    bounds: Narrowing = Narrowing()
    agents: tuple[str, ...] = ()  # the only ones that it may ask, if any are named
    conversations: bool = False  # it may search the owner's conversations
    folder: str = ""  # where its runs work; by default the workspace
    day_usd: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 2.0

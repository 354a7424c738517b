"""What the gate judges and what it judges by. Both are journalled, so every decision can be made again."""

from typing import Literal

from remit.core.artifact import Zone
from remit.core.record import Record
from remit.core.tool import Effect
from remit.core.trust import Trust

Verdict = Literal["allow", "ask", "deny"]


class Rule(Record):
    text: str  # as the owner wrote it
    verdict: Verdict
    tool: str
    argument: str | None = None
    paths: tuple[str, ...] = ()  # the argument as absolute patterns
    trust: Trust = Trust.MEDIUM  # an allow rule counts only for runs at or above this


class Action(Record):
    """A call, with everything that depends on the disk already looked up."""

    tool: str
    effect: Effect
    path: str | None = None  # links resolved
    written_path: str | None = None  # links not resolved
    zone: Zone | None = None
    inside: bool = False  # in the workspace or the working folder
    command: str | None = None
    in_doubt: bool = False  # the same call was cut off earlier, and may have taken effect


class Decision(Record):
    verdict: Verdict
    reason: str

"""What a caller may choose for any run."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TypedDict

from remit.core.live import Listener
from remit.core.model import Model
from remit.engine.approvals import Answer, Approval

# One answer for each approval: True approves, False rejects, text rejects with that reason, and an Answer says more.
Answers = list[bool | str | Answer]
Approver = Callable[[list[Approval]], Answers | Awaitable[Answers | None] | None]


class Options(TypedDict, total=False):
    model: str | Model | None  # for this run, in place of the workspace's
    limits: Mapping[str, float]  # any of steps, tokens, usd and minutes
    on: Listener  # gets every event, streamed text, notice and progress report
    approver: Approver | None  # asked when calls need the owner; without one, or if it returns None, the run waits

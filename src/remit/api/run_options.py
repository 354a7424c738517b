"""The options that every method that starts or resumes a run takes."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypedDict

from remit.core.events import Event
from remit.core.model import Model
from remit.core.updates import CommandOutput, Delta, Listener, Notice, Progress
from remit.engine.calls.approvals import Answer, Approval

__all__ = ["Answer", "Answers", "Approval", "Approver", "Options", "Update"]

Update = Event | Delta | Notice | Progress | CommandOutput  # what `on` gets
# One answer for each approval: True approves, False rejects, text rejects with that reason, and an Answer says more.
Answers = list[bool | str | Answer]
_ApproverResult = Sequence[bool | str | Answer] | None
Approver = Callable[[list[Approval]], _ApproverResult | Awaitable[_ApproverResult]]


class Options(TypedDict, total=False):
    model: str | Model | None  # for this run, in place of the workspace's
    limits: Mapping[str, float] | None  # any of steps, tokens, usd and minutes
    on: Listener  # gets every event, streamed text, notice, progress report and line of a command's output
    container: bool  # commands run unasked and unconfined, since the container that Remit runs in is the sandbox
    keep_jobs: bool  # whether background jobs outlast the run; by default, while the workspace is held open
    approver: Approver | None  # asked when calls need the owner; without one, or if it returns None, the run waits

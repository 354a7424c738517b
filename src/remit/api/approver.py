"""Ask a program's approver about the calls that a run waits on."""

import functools
import inspect

from remit.api.run_options import Approver
from remit.core.errors import UsageError
from remit.core.threads import in_thread
from remit.engine.calls.approvals import Answer, Approval


async def ask_approver(approver: Approver, approvals: list[Approval]) -> dict[str, Answer] | None:
    """Return the answer to each approval, by its id. Returns None if the approver leaves the run waiting."""
    given = await in_thread(functools.partial(approver, approvals))  # it may block, as `input` does
    if inspect.isawaitable(given):
        given = await given
    if given is None:
        return None
    if not isinstance(given, list | tuple) or len(given) != len(approvals):
        raise UsageError("An approver returns a list with one answer for each approval, or None.")
    return {approval.id: _to_answer(answer) for approval, answer in zip(approvals, given, strict=True)}


def _to_answer(given: bool | str | Answer) -> Answer:
    if isinstance(given, Answer):
        return given
    if isinstance(given, bool):
        return Answer(given)
    if isinstance(given, str):
        return Answer(False, given)
    raise UsageError(f"An approver's answer is True, False, a reason or an Answer, and not {given!r:.80}.")

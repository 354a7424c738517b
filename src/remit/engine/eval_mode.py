"""How a run differs in an evaluation: nothing that it does leaves the throw-away workspace, and nobody is asked."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from remit.core import registry
from remit.core.base import Record, fingerprint
from remit.core.checks import Check
from remit.core.policy import Action
from remit.core.tool import Effect, Output
from remit.core.trust import Level, Trust

if TYPE_CHECKING:
    from remit.engine.run_context import RunContext


class RecordedCall(Record):
    """An outward call of a real run, and what it gave."""

    tool: str
    arguments: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)
    result: str
    ok: bool = True
    trust: Level = Trust.UNTRUSTED


def is_outward(action: Action) -> bool:
    """Return whether the action reaches beyond the workspace."""
    if action.effect is Effect.COMMAND:
        return action.reach != "sandbox"
    if action.effect in (Effect.READ, Effect.WRITE):
        return not action.inside
    return not registry.tool_info(action.tool).stays_in_workspace


@dataclass
class EvalMode:
    """Set on a run that is one case of an evaluation."""

    payer: "RunContext | None" = None  # the real run, whose caps hold too
    record: tuple[RecordedCall, ...] = ()
    checks: tuple[Check, ...] = ()  # made once the run is done. It is not told them, and gets no second try.

    def recorded_output(self, action: Action) -> Output | None:
        """Return what stands in for an outward call, or None for a call that may really run."""
        if not is_outward(action):
            return None
        call = self._find_recorded(action)
        if call:
            return Output(call.result, call.ok, min(call.trust, Trust.MEDIUM), outside=True)
        return Output(f"{action.tool} cannot reach that from here, so nothing ran.", ok=False)

    def _find_recorded(self, action: Action) -> RecordedCall | None:
        same_tool = [call for call in self.record if call.tool == action.tool]
        for call in same_tool:
            if fingerprint(call.arguments) == fingerprint(action.arguments):
                return call
        # A tool that was called only once answers alike for other arguments. A command does not.
        if len(same_tool) == 1 and action.effect is not Effect.COMMAND:
            return same_tool[0]
        return None

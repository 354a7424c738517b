"""What is different for a run in a trial: nothing that it does leaves the trial's folder, and nobody is asked."""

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
    if action.effect is Effect.COMMAND:
        return action.reach != "sandbox"
    if action.effect in (Effect.READ, Effect.WRITE):
        return not action.inside
    return not any(tool.name == action.tool and tool.stays_in_workspace for tool in registry.tools())


@dataclass
class EvalMode:
    payer: "RunContext | None" = None  # the real run whose caps hold too
    record: tuple[RecordedCall, ...] = ()
    checks: tuple[Check, ...] = ()  # made once the run is done. It is not told them, and gets no second try.

    def answer(self, action: Action) -> Output | None:
        """None for a call that may really run. With other arguments, a tool that was called only once answers alike."""
        if not is_outward(action):
            return None
        same_tool = [each for each in self.record if each.tool == action.tool]
        exact = [each for each in same_tool if fingerprint(each.arguments) == fingerprint(action.arguments)]
        if found := exact or same_tool * (len(same_tool) == 1 and action.effect is not Effect.COMMAND):
            return Output(found[0].result, found[0].ok, min(found[0].trust, Trust.MEDIUM), outside=True)
        return Output(f"{action.tool} cannot reach that from here, so nothing ran.", ok=False)

"""Filter what goes into a team and what comes out: redact it, hold it to rules, and normalise it."""

import re
from typing import Literal

from remit.core.contract import ContractSpec, DirectCall, Facade, Filter
from remit.core.events import Failure
from remit.core.view import PromptPart
from remit.engine.children.child_contract import build_contract
from remit.engine.children.spawn import run_child
from remit.engine.contracts.checks import describe_failure, first_failure
from remit.engine.run_context import RunContext
from remit.engine.stop import Stop, failed
from remit.store.definitions.artifacts import prompt
from remit.teams.team_run import require_success

REDACTED = "[redacted]"
Way = Literal["inbound", "outbound"]


def _sides(facade: Facade, way: Way) -> tuple[Filter, Filter]:
    return facade, getattr(facade, way)


def redact(facade: Facade, way: Way, text: str) -> str:
    for pattern in (pattern for side in _sides(facade, way) for pattern in side.redact):
        text = re.sub(pattern, REDACTED, text)
    return text


def filter_reason(facade: Facade, reason: str) -> str:
    """A member's failure can quote what the rules are there to keep in."""
    if facade.rules or facade.outbound.rules:
        return "It failed behind its facade. `remit show` has the reason."
    return redact(facade, "outbound", reason)


async def apply_filter(context: RunContext, facade: Facade, way: Way, piece: PromptPart, turn: int = 0) -> PromptPart:
    """Redacting comes first, so that no model sees what it takes out, and last, so that none can put it back."""
    both, own = _sides(facade, way)
    piece = piece.model_copy(update={"text": redact(facade, way, piece.text)})
    if failure := await first_failure(context, way, (*both.rules, *own.rules), piece.text, turn):
        kind = Failure.REFUSED if way == "inbound" else Failure.POSTCONDITION
        raise Stop(failed(kind, f"The facade stopped it. {describe_failure(failure)}"), piece.trust)
    if how := own.normalise or both.normalise:
        task = prompt(context.layout, "normalise", how=how)
        terms = ContractSpec(
            type=DirectCall.QUERY,
            tools=(),
            inherit=(),
            output_schema=context.run.contract.output_schema if way == "outbound" else None,
        )
        returned = await run_child(
            context,
            f"{way} {turn}",
            lambda: build_contract(context, "reader", task, terms, inputs=[piece]),
            why="the facade",
        )
        text = redact(facade, way, require_success(returned, "The facade").text)
        piece = piece.model_copy(update={"text": text, "trust": returned.level})
    return piece

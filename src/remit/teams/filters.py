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
Direction = Literal["inbound", "outbound"]


def _filter_for(facade: Facade, direction: Direction) -> Filter:
    """Return the filter for one direction. The facade's own fields apply to both."""
    return facade.inbound if direction == "inbound" else facade.outbound


def redact(facade: Facade, direction: Direction, text: str) -> str:
    for pattern in (*facade.redact, *_filter_for(facade, direction).redact):
        text = re.sub(pattern, REDACTED, text)
    return text


def filter_reason(facade: Facade, reason: str) -> str:
    """Return what may be said of why a member failed. Its reason can quote what the rules are there to keep in."""
    if facade.rules or facade.outbound.rules:
        return "It failed behind its facade. `remit show` has the reason."
    return redact(facade, "outbound", reason)


async def apply_filter(
    context: RunContext, facade: Facade, direction: Direction, part: PromptPart, turn: int = 0
) -> PromptPart:
    """Return the filtered text. Raises Stop if it breaks a rule.

    Redacting comes first, so that no model sees what it takes out, and last, so that none can put it back.
    """
    one_way = _filter_for(facade, direction)
    part = part.model_copy(update={"text": redact(facade, direction, part.text)})
    failure = await first_failure(context, direction, (*facade.rules, *one_way.rules), part.text, turn)
    if failure:
        kind = Failure.REFUSED if direction == "inbound" else Failure.POSTCONDITION
        raise Stop(failed(kind, f"The facade stopped it. {describe_failure(failure)}"), part.trust)
    instruction = one_way.normalise or facade.normalise
    if not instruction:
        return part
    task = prompt(context.layout, "normalise", how=instruction)
    schema = context.run.contract.output_schema if direction == "outbound" else None
    spec = ContractSpec(type=DirectCall.QUERY, tools=(), inherit=(), output_schema=schema)
    returned = await run_child(
        context,
        f"{direction} {turn}",
        lambda: build_contract(context, "reader", task, spec, inputs=[part]),
        why="the facade",
    )
    text = redact(facade, direction, require_success(returned, "The facade").text)
    return part.model_copy(update={"text": text, "trust": returned.level})

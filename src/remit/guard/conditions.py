"""Rules' conditions, in the Common Expression Language."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from remit.core.policy import Action, Rule
from remit.core.trust import Trust


@lru_cache(maxsize=256)
def compiled(condition: str) -> Any:
    """Raises ValueError for one that does not parse, or that names what is not there."""
    import cel

    program = cel.compile(condition)
    bound = set(re.findall(r"\.\s*(?:all|exists|exists_one|map|filter)\s*\(\s*(\w+)", condition))
    if unknown := set(program.variables()) - bound - {"tool", "args", "calls", "trust"}:
        raise ValueError(f'it names "{min(unknown)}", and only tool, args, calls and trust are there')
    return program


def evaluate(
    rules: Sequence[Rule], action: Action, earlier: Sequence[Mapping[str, Any]], trust: Trust
) -> dict[str, bool | None]:
    """None is a failure, which the gate takes as the stricter answer."""
    if not (conditions := {rule.when for rule in rules if rule.when}):
        return {}
    import cel

    def outcome(condition: str) -> bool | None:
        values = {"tool": action.tool, "args": action.arguments, "calls": list(earlier), "trust": trust.name}
        try:
            result = compiled(condition).execute(cel.Context(values, {"sum": lambda numbers: float(sum(numbers))}))
        except Exception:  # it raises assorted built-in errors
            return None
        return result if isinstance(result, bool) else None

    return {condition: outcome(condition) for condition in conditions}

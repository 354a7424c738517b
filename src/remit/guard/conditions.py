"""The conditions of rules and checks, in the Common Expression Language."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from remit.core.limits import CONDITION_CHARACTERS
from remit.core.policy import Action, Rule
from remit.core.trust import Trust

_TYPES = ("bool", "int", "double", "string", "list", "map")
RULE_VARIABLES = ("tool", "args", "calls", "trust")
CHECK_VARIABLES = ("request", "answer", "result", "files", "calls", "steps", "trust", "args")


@lru_cache(maxsize=256)
def compile_condition(condition: str, names: tuple[str, ...] = RULE_VARIABLES) -> Any:
    """Compile a condition. Raises ValueError if it does not parse, or uses a variable that is not in `names`."""
    import cel

    if len(condition) > CONDITION_CHARACTERS:  # a long chain of operators overflows the library's stack
        raise ValueError(f"it is longer than {CONDITION_CHARACTERS:,} characters")
    program = cel.compile(condition)
    bound = set(re.findall(r"\.\s*(?:all|exists|exists_one|map|filter)\s*\(\s*(\w+)", condition))
    unknown = set(program.variables()) - bound - {*names, *_TYPES}
    if unknown:
        raise ValueError(f'it names "{min(unknown)}", and only {", ".join(names[:-1])} and {names[-1]} are there')
    return program


def evaluate_condition(condition: str, values: Mapping[str, Any], names: tuple[str, ...]) -> bool | None:
    """Evaluate one condition. Returns None if that fails, or gives no boolean."""
    import cel

    try:
        result = compile_condition(condition, names).execute(
            cel.Context(dict(values), {"sum": lambda numbers: float(sum(numbers))})
        )
    except Exception:  # the library raises assorted built-in errors
        return None
    return result if isinstance(result, bool) else None


def evaluate(
    rules: Sequence[Rule], action: Action, earlier: Sequence[Mapping[str, Any]], trust: Trust
) -> dict[str, bool | None]:
    """Evaluate each rule's condition for an action.

    None marks a failure, which the gate takes as the stricter answer.
    """
    values = {"tool": action.tool, "args": action.arguments, "calls": list(earlier), "trust": trust.name}
    return {
        condition: evaluate_condition(condition, values, RULE_VARIABLES)
        for condition in {rule.when for rule in rules if rule.when}
    }

"""Make what a parser returns safe to walk, print and store."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from remit.core.limits import NESTING, NUMBER_DIGITS

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_TOO_LARGE = 10**NUMBER_DIGITS
_TOO_LONG = f"has a number of more than {NUMBER_DIGITS} digits"
TOO_DEEP = f"is nested more than {NESTING} levels deep"


class LimitError(ValueError):
    """A value is past a limit. The message is a predicate, such as "is nested more than 50 levels deep"."""


def parse_within_limits(parse: Callable[[str], Any], text: str) -> Any:
    """Parse the text and return a `storable` value. Raises LimitError, or whatever the parser raises."""
    try:
        return storable(parse(text))
    except RecursionError:
        raise LimitError(TOO_DEEP) from None
    except ValueError as error:
        if type(error) is ValueError and "integer string conversion" in str(error):  # Python's own limit
            raise LimitError(_TOO_LONG) from None
        raise


def storable(value: Any, depth: int = 0) -> Any:
    """Return the value as plain lists and dicts, with nulls and lone surrogates replaced. Raises LimitError."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str) and _UNSTORABLE.search(value):
        # JSON writes an emoji as two escapes, which YAML reads as two halves.
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace("\0", "\ufffd")
    if isinstance(value, int) and abs(value) >= _TOO_LARGE:
        raise LimitError(_TOO_LONG)
    if not isinstance(value, Mapping | list | tuple | set):
        return value
    if depth >= NESTING:
        raise LimitError(TOO_DEEP)
    if isinstance(value, Mapping):
        return {str(storable(key, depth + 1)): storable(item, depth + 1) for key, item in value.items()}
    items = [storable(item, depth + 1) for item in value]
    return sorted(items, key=str) if isinstance(value, set) else items

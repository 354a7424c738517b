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
    """Its message names the limit, and follows the name of what is past it."""


def taken(parse: Callable[[str], Any], text: str) -> Any:
    """Raises LimitError, or what the parser does."""
    try:
        return storable(parse(text))
    except RecursionError:
        raise LimitError(TOO_DEEP) from None
    except ValueError as error:
        if type(error) is ValueError and "integer string conversion" in str(error):  # Python's own limit
            raise LimitError(_TOO_LONG) from None
        raise


def storable(value: Any, depth: int = 0) -> Any:
    """As plain lists and tables, with a visible sign for each null and each half of a character."""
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
        return {str(storable(key, depth + 1)): storable(each, depth + 1) for key, each in value.items()}
    items = [storable(each, depth + 1) for each in value]
    return sorted(items, key=str) if isinstance(value, set) else items

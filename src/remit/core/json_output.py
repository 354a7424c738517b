"""Typed results: find the JSON in an answer, and tell whether it can carry an instruction."""

import json
import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from remit.core.sanitize import parse_within_limits

MAX_LEAVES = 64  # more could spell something out
_BRACKETS = (("{", "}"), ("[", "]"))
_FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*?)(?:\n[ \t]*```|\Z)", re.S | re.I)


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _parse_finite(number: str) -> float:
    value = float(number)
    if not math.isfinite(value):
        _reject_constant(number)
    return value


def json_in(text: str) -> Any:
    """Parse the JSON in a text: all of it, a code fence, or an object or list amid words. Raises ValueError."""
    parse = partial(json.loads, parse_constant=_reject_constant, parse_float=_parse_finite, strict=False)
    brackets = sorted(_BRACKETS, key=lambda pair: text.find(pair[0]))
    bracketed = [text[text.find(opening) : text.rfind(closing) + 1] for opening, closing in brackets]
    for candidate in (text, *reversed(_FENCED.findall(text)), *bracketed):
        try:
            return parse_within_limits(parse, candidate)
        except ValueError:
            continue
    raise ValueError("the answer is not JSON")


def as_text(value: Any) -> str:
    """Return the value as JSON."""
    return json.dumps(value, ensure_ascii=False)


def leaves(value: Any) -> Iterator[Any]:
    """Yield every value in a JSON value that is neither an object nor a list."""
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from leaves(inner)
    else:
        yield value


class FreeTextError(ValueError):
    """The value holds something that its author could choose freely."""


def without_free_text(schema: dict[str, Any], value: Any, refer: Callable[[str], str] | None = None) -> Any:
    """Rebuild a valid value from only what the schema's author chose, so that it can carry no instruction.

    Raises FreeTextError if that cannot be done. With `refer`, free text is replaced by a reference to it.
    """
    rebuilt = _rebuild(schema, value, refer)
    if len(list(leaves(rebuilt))) > MAX_LEAVES:
        raise FreeTextError
    return rebuilt


def _rebuild(schema: Any, value: Any, refer: Callable[[str], str] | None) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if not isinstance(schema, dict):
        schema = {}
    for choice in schema.get("enum", [schema.get("const")]):
        if choice == value:
            return choice
    has_minimum = "minimum" in schema or "exclusiveMinimum" in schema
    has_maximum = "maximum" in schema or "exclusiveMaximum" in schema
    if isinstance(value, int | float) and has_minimum and has_maximum and abs(value) < 1e15:
        return round(value, 6)
    if isinstance(value, dict) and "properties" in schema:
        return {key: _rebuild(inner, value[key], refer) for key, inner in schema["properties"].items() if key in value}
    if isinstance(value, list) and len(value) <= MAX_LEAVES:
        return [_rebuild(schema.get("items"), item, refer) for item in value]
    if isinstance(value, str) and refer:
        return refer(value)
    raise FreeTextError

"""Typed results: find the JSON in an answer, and tell whether it can carry an instruction."""

import json
import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from remit.core.sanitize import taken

MOST_LEAVES = 64  # more could spell something out
_BRACKETS = (("{", "}"), ("[", "]"))
_FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*?)(?:\n[ \t]*```|\Z)", re.S | re.I)


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        _no_constant(number)
    return value


def json_in(text: str) -> Any:
    """All of the text, a code fence, or an object or list amid words. Raises ValueError if there is none."""
    spans = (text[text.find(a) : text.rfind(b) + 1] for a, b in sorted(_BRACKETS, key=lambda p: text.find(p[0])))
    for candidate in (text, *reversed(_FENCED.findall(text)), *spans):
        try:
            return taken(partial(json.loads, parse_constant=_no_constant, parse_float=_finite, strict=False), candidate)
        except ValueError:
            continue
    raise ValueError("the answer is not JSON")


def as_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from leaves(inner)
    else:
        yield value


class FreeTextError(ValueError):
    """The value holds something that its author could choose freely."""


def closed(schema: dict[str, Any], value: Any, refer: Callable[[str], str] | None = None) -> Any:
    """The valid value, rebuilt from only what the schema's author chose. With `refer`, text becomes a reference."""
    rebuilt = _closed(schema, value, refer)
    if len(list(leaves(rebuilt))) > MOST_LEAVES:
        raise FreeTextError
    return rebuilt


def _closed(schema: Any, value: Any, refer: Callable[[str], str] | None) -> Any:
    if value is None or isinstance(value, bool):
        return value
    schema = schema if isinstance(schema, dict) else {}
    if choices := [each for each in schema.get("enum", [schema.get("const")]) if each == value]:
        return choices[0]
    bounded = all({name, f"exclusive{name.capitalize()}"} & set(schema) for name in ("minimum", "maximum"))
    if isinstance(value, int | float) and bounded and abs(value) < 1e15:
        return round(value, 6)
    if isinstance(value, dict) and "properties" in schema:
        return {key: _closed(inner, value[key], refer) for key, inner in schema["properties"].items() if key in value}
    if isinstance(value, list) and len(value) <= MOST_LEAVES:
        return [_closed(schema.get("items"), each, refer) for each in value]
    if isinstance(value, str) and refer:
        return refer(value)
    raise FreeTextError

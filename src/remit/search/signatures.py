"""Write a tool's arguments in one line, so that a model can call it without first asking for its schema."""

import json
import re
from typing import Any

from remit.store.definitions.skills import as_one_line

_MAX_CHARS = 160
_MAX_CHARS_WITH_HINTS = 700
_MAX_CHOICES = 8
_HINT = re.compile(r" \[[^\[\]\n]+\]")


def format_signature(schema: dict[str, Any], *, with_hints: bool) -> str:
    """Return the arguments in brackets, as in `(title, limit?: integer)`. The required ones come first.

    A hint is an argument's own description. Arguments that do not fit are replaced by an ellipsis.
    """
    properties = schema.get("properties")
    fields = properties if isinstance(properties, dict) else {}
    listed = schema.get("required")
    required = [str(name) for name in listed] if isinstance(listed, list) else []
    room = _MAX_CHARS_WITH_HINTS if with_hints else _MAX_CHARS
    first_with_hint: dict[str, str] = {}
    arguments = []
    for name in dict.fromkeys([*required, *fields]):
        field = fields[name] if isinstance(fields.get(name), dict) else {}
        argument = _format_argument(name, field, is_required=name in required)
        hint = as_one_line(field.get("description")).rstrip(".") if with_hints else ""
        if hint:
            earlier = first_with_hint.setdefault(hint, name)
            argument += f" [{hint}]" if earlier == name else f" [as {earlier}]"
        room -= len(argument) + 2
        if room < 0:
            arguments.append("…")
            break
        arguments.append(argument)
    return f"({', '.join(arguments)})"


def find_hints(signature: str) -> list[str]:
    """Return the hints in a signature, each with its brackets and the space before them."""
    return _HINT.findall(signature)


def strip_hints(text: str) -> str:
    return _HINT.sub("", text)


def _format_argument(name: str, field: dict[str, Any], *, is_required: bool) -> str:
    """Give the argument's name, and its choices or its type unless it takes any text."""
    argument = as_one_line(name) if is_required else f"{as_one_line(name)}?"
    choices = field.get("enum")
    if isinstance(choices, list) and 0 < len(choices) <= _MAX_CHOICES:
        return f"{argument}: {'|'.join(json.dumps(choice, ensure_ascii=False) for choice in choices)}"
    kind = field.get("type")
    if isinstance(kind, str) and kind != "string":
        return f"{argument}: {as_one_line(kind)}"
    return argument

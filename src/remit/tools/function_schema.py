"""Turn Python's annotations into the JSON Schema that a model is shown."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from remit.core.errors import UsageError

_NAMED = ("properties", "patternProperties", "$defs")  # their keys are names, not keywords
_DATA = ("default", "const", "enum", "examples")


def described(kind: Any, what: str) -> tuple[TypeAdapter[Any], dict[str, Any]]:
    """With a schema that is short, and that refers to other parts of itself only if the type does."""
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(kind)
        schema = adapter.json_schema()
    except (PydanticUserError, NameError) as error:
        raise UsageError(f"{what} no JSON schema: {str(error).splitlines()[0].partition('. Set `')[0]}") from error
    try:
        return adapter, _plain({key: each for key, each in schema.items() if key != "$defs"}, schema.get("$defs", {}))
    except RecursionError:
        return adapter, schema


def _plain(schema: Any, known: dict[str, Any], within: tuple[str, ...] = ()) -> Any:
    if isinstance(schema, list):
        return [_plain(each, known, within) for each in schema]
    if not isinstance(schema, dict):
        return schema
    found: dict[str, Any] = {}
    if (name := schema.get("$ref", "").rpartition("/")[2]) in within:
        raise RecursionError(name)
    for key, value in schema.items():
        if key == "$ref" and name in known:
            found = _plain(known[name], known, (*within, name)) | found
        elif key in _NAMED:
            found[key] = {field: _plain(each, known, within) for field, each in value.items()}
        elif key not in ("title", "discriminator"):  # the second points into the definitions
            found[key] = value if key in _DATA else _plain(value, known, within)
    return found


def unwrapped(function: Callable[..., Any]) -> Any:
    """What gives it its name and its docstring."""
    return unwrapped(function.func) if isinstance(function, functools.partial) else function


def arguments_of(function: Callable[..., Any], name: str) -> tuple[TypeAdapter[Any], dict[str, Any]]:
    """The adapter makes keyword arguments of JSON. What `partial` has bound is not among them, so no model sets it."""
    bound = function.keywords if isinstance(function, functools.partial) else {}
    try:
        free = [each for each in inspect.signature(function).parameters.values() if each.name not in bound]
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} is not a function whose arguments can be told: {error}.") from error
    if any(each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in free):
        raise UsageError(f"The arguments of {name} must all be ones that can be passed by name.")

    def collect(**arguments: Any) -> dict[str, Any]:
        if taken := arguments.keys() & bound.keys():
            raise ValueError(f"{min(taken)} cannot be given")
        return arguments

    collect.__signature__ = inspect.Signature(free)  # type: ignore[attr-defined]
    collect.__annotations__ = {each.name: each.annotation for each in free if each.annotation is not each.empty}
    collect.__module__ = unwrapped(function).__module__  # where annotations that are text are looked up
    adapter, schema = described(collect, f"The arguments of {name} have")
    for field in schema.get("properties", {}).values():
        kinds = [each for each in field.get("anyOf", ()) if each != {"type": "null"}]
        if len(kinds) == 1 and field.get("default", ...) is None:  # leaving it out says the same, in fewer tokens
            del field["anyOf"], field["default"]
            field.update(kinds[0] | field)
    return adapter, schema

"""Turn Python's annotations into the JSON Schema that a model is shown."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from remit.core.errors import UsageError

_KEYED_BY_NAME = ("properties", "patternProperties", "$defs")  # their keys are names, not keywords
_HOLD_DATA = ("default", "const", "enum", "examples")  # their values are data, not schemas


def describe_type(annotation: Any, what: str) -> tuple[TypeAdapter[Any], dict[str, Any]]:
    """Return a validator and a short schema for a type. The schema has `$ref`s only if the type is recursive.

    `what` begins the error message, as in "The arguments of f have".
    """
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        schema = adapter.json_schema()
    except (PydanticUserError, NameError) as error:
        reason = str(error).splitlines()[0].partition(". Set `")[0]
        raise UsageError(f"{what} no JSON schema: {reason}") from error
    without_definitions = {key: value for key, value in schema.items() if key != "$defs"}
    try:
        return adapter, _simplify(without_definitions, schema.get("$defs", {}))
    except RecursionError:
        return adapter, schema


def _simplify(schema: Any, definitions: dict[str, Any], expanding: tuple[str, ...] = ()) -> Any:
    """Inline each `$ref` and drop the titles. Raises RecursionError for a definition that refers to itself."""
    if isinstance(schema, list):
        return [_simplify(item, definitions, expanding) for item in schema]
    if not isinstance(schema, dict):
        return schema
    name = schema.get("$ref", "").rpartition("/")[2]
    if name in expanding:
        raise RecursionError(name)
    result: dict[str, Any] = {}
    for key, value in schema.items():
        if key == "$ref" and name in definitions:
            result = _simplify(definitions[name], definitions, (*expanding, name)) | result
        elif key in _KEYED_BY_NAME:
            result[key] = {field: _simplify(inner, definitions, expanding) for field, inner in value.items()}
        elif key in _HOLD_DATA:
            result[key] = value
        elif key not in ("title", "discriminator"):  # a discriminator points into the definitions
            result[key] = _simplify(value, definitions, expanding)
    return result


def unwrap_partial(function: Callable[..., Any]) -> Any:
    """Return the function inside any `functools.partial`, which has the name and the docstring."""
    while isinstance(function, functools.partial):
        function = function.func
    return function


def describe_arguments(function: Callable[..., Any], name: str) -> tuple[TypeAdapter[Any], dict[str, Any]]:
    """Return an adapter that turns JSON into the function's keyword arguments, and their schema.

    Arguments that `functools.partial` has bound are left out, so that no model can set them.
    """
    bound = function.keywords if isinstance(function, functools.partial) else {}
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} is not a function whose arguments can be told: {error}.") from error
    free = [parameter for parameter in signature.parameters.values() if parameter.name not in bound]
    if any(parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL) for parameter in free):
        raise UsageError(f"The arguments of {name} must all be ones that can be passed by name.")

    def collect(**arguments: Any) -> dict[str, Any]:
        already_bound = arguments.keys() & bound.keys()
        if already_bound:
            raise ValueError(f"{min(already_bound)} cannot be given")
        return arguments

    collect.__signature__ = inspect.Signature(free)  # type: ignore[attr-defined]
    collect.__annotations__ = {
        parameter.name: parameter.annotation for parameter in free if parameter.annotation is not parameter.empty
    }
    collect.__module__ = unwrap_partial(function).__module__  # where annotations written as text are looked up
    adapter, schema = describe_type(collect, f"The arguments of {name} have")
    for field in schema.get("properties", {}).values():
        _drop_null_default(field)
    return adapter, schema


def _drop_null_default(field: dict[str, Any]) -> None:
    """Shorten `X | None = None` to `X`. Leaving the argument out says the same, in fewer tokens."""
    choices = [choice for choice in field.get("anyOf", ()) if choice != {"type": "null"}]
    if len(choices) == 1 and field.get("default", ...) is None:
        del field["anyOf"], field["default"]
        field.update(choices[0] | field)

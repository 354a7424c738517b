"""Check a call's arguments against the tool's schema, forgiving the slips that have only one meaning."""

import json
from contextlib import suppress
from typing import Any

from remit.core.errors import ToolError
from remit.core.tool import Effect, Tool
from remit.guard.schemas import find_mismatch

_NOT_TEXT = ("integer", "number", "boolean", "array", "object")
_TARGET_ARGUMENT = {Effect.READ: "path", Effect.WRITE: "path", Effect.COMMAND: "command"}


def validate_arguments(tool: Tool, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments as the tool will get them. Raises ToolError if they do not fit its schema."""
    arguments = {name: _whole_float_to_int(value) for name, value in arguments.items()}
    if tool.names_file:
        arguments.pop("path", None)
    problem = _find_mismatch(tool.parameters, arguments)
    if problem:
        arguments = _fix_slips(tool.parameters, arguments)
        if _find_mismatch(tool.parameters, arguments):
            raise ToolError(f"Wrong arguments for {tool.name}: {problem}. Its schema: {schema_text(tool.parameters)}")
    if tool.names_file:
        arguments["path"] = tool.names_file(arguments)
    target = _TARGET_ARGUMENT.get(tool.effect)
    if target and "\0" in arguments[target]:
        raise ToolError(f"A {target} cannot hold a null character.")
    return arguments


def schema_text(schema: dict[str, Any]) -> str:
    return json.dumps(schema, ensure_ascii=False, separators=(",", ":"))


def _whole_float_to_int(value: Any) -> Any:
    """Turn 2.0 into 2. JSON does not tell them apart, and Python does."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _find_mismatch(schema: dict[str, Any], arguments: dict[str, Any]) -> str | None:
    try:
        return find_mismatch(schema, arguments)
    except Exception:  # a server's schema that is no schema can raise anything; the server must judge the call
        return None


def _fix_slips(schema: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Fix what small models often send: "5" for 5, and null for what they mean to leave out."""
    properties = schema.get("properties")
    fixed = {}
    for name, value in arguments.items():
        field = properties.get(name) if isinstance(properties, dict) else None
        if isinstance(value, str) and isinstance(field, dict) and field.get("type") in _NOT_TEXT:
            with suppress(ValueError, RecursionError):
                value = json.loads(value, parse_constant=str)
        if value is not None or name in (schema.get("required") or ()):
            fixed[name] = value
    return fixed

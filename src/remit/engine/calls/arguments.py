"""Check a call's arguments against the tool's schema, forgiving the slips that have only one meaning."""

import json
from contextlib import suppress
from typing import Any

from remit.core.errors import ToolError
from remit.core.tool import Effect, Tool
from remit.guard.schemas import mismatch

_NOT_TEXT = ("integer", "number", "boolean", "array", "object")


def validate_arguments(tool: Tool, arguments: dict[str, Any]) -> dict[str, Any]:
    # JSON does not tell 2.0 from 2, and Python does.
    arguments = {name: int(v) if isinstance(v, float) and v.is_integer() else v for name, v in arguments.items()}
    if tool.names_file:
        arguments.pop("path", None)
    if (problem := _problem(tool.parameters, arguments)) and _problem(
        tool.parameters, arguments := _mended(tool.parameters, arguments)
    ):
        raise ToolError(f"Wrong arguments for {tool.name}: {problem}. Its schema: {schema_text(tool.parameters)}")
    arguments |= {"path": tool.names_file(arguments)} if tool.names_file else {}
    key = {Effect.READ: "path", Effect.WRITE: "path", Effect.COMMAND: "command"}.get(tool.effect)
    if key and "\0" in arguments[key]:
        raise ToolError(f"A {key} cannot hold a null character.")
    return arguments


def schema_text(schema: dict[str, Any]) -> str:
    return json.dumps(schema, ensure_ascii=False, separators=(",", ":"))


def _problem(schema: dict[str, Any], arguments: dict[str, Any]) -> str | None:
    try:
        return mismatch(schema, arguments)
    except Exception:  # a server's schema that is no schema can raise anything; the server must judge the call
        return None


def _mended(schema: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Small models send "5" for 5, and null for what they mean to leave out."""
    mended = {}
    for name, value in arguments.items():
        field = fields.get(name) if isinstance(fields := schema.get("properties"), dict) else None
        if isinstance(value, str) and isinstance(field, dict) and field.get("type") in _NOT_TEXT:
            with suppress(ValueError, RecursionError):
                value = json.loads(value, parse_constant=str)
        if value is not None or name in (schema.get("required") or ()):
            mended[name] = value
    return mended

"""A library of tools with whole JSON schemas: the owner's, or generated ones."""

import json
import re
from itertools import product
from pathlib import Path
from typing import Any

from remit.core import registry
from remit.core.errors import UsageError
from remit.core.tool import Effect, Output, Tool, ToolContext, parameters
from remit.lab.experiment import Setup
from remit.lab.fake_data import split_words
from remit.store.formats import tables
from remit.store.formats.encoding import read_data_file

GENERATED = 60
_THINGS = split_words("invoice supplier warehouse container customs_form insurance_claim pallet driver contract recall")
_ACTIONS = {
    "create": "Create a new {} record, and return its id.",
    "update": "Change the given fields of an existing {} record.",
    "search": "List the {} records that match a filter, newest first.",
    "archive": "Move a {} record to the archive, where it is kept for audits.",
    "export": "Export {} records as a file for the accounts department.",
    "audit": "Show who changed a {} record, and when.",
}
_FIELDS: dict[str, dict[str, Any]] = {
    "reference": {"type": "string", "description": "The identifier that the {} has in the company's books."},
    "status": {"enum": ["draft", "open", "held", "closed"], "description": "Where the {} stands in its life cycle."},
    "owner": {"type": "string", "format": "email", "description": "The employee who answers for the {}."},
    "since": {"type": "string", "format": "date", "description": "Only a {} that changed on or after this day."},
    "tags": {"type": "array", "items": {"type": "string"}, "description": "Free labels by which a {} is grouped."},
    "limit": {"type": "integer", "minimum": 1, "maximum": 500, "description": "At most this many {} records."},
    "dry_run": {"type": "boolean", "description": "Check the request, and leave the {} as it is."},
}


async def _do_nothing(arguments: dict[str, Any], context: ToolContext) -> Output:
    return Output("There is no such record.", ok=False)


def _generate_tools(setup: Setup) -> list[tuple[str, str, dict[str, Any]]]:
    rng = setup.rng("tools")
    tools = []
    for thing, (action, about) in product(_THINGS, _ACTIONS.items()):
        words = thing.replace("_", " ")
        first, *rest = (
            (name, _FIELDS[name] | {"description": _FIELDS[name]["description"].format(words)})
            for name in rng.sample(list(_FIELDS), rng.randint(3, 6))
        )
        tools.append((f"{action}_{thing}", about.format(words), parameters(dict([first]), dict(rest))))
    return tools


def _read_tools(path: Path) -> list[tuple[str, str, dict[str, Any]]]:
    """Read tools from a file that has them as MCP's `tools/list` gives them, or one on each line."""
    tools = []
    for line, value in tables.read_json_objects(read_data_file(path, "JSON"), path, "a tool is an object"):
        for entry in _tool_entries(value):
            if not (isinstance(entry, dict) and entry.get("name") and isinstance(entry.get("inputSchema"), dict)):
                raise UsageError(
                    f"{path}:{line}: a tool needs a `name` and an `inputSchema`, unlike {json.dumps(entry)[:80]}."
                )
            tools.append((str(entry["name"]), str(entry.get("description") or entry["name"]), entry["inputSchema"]))
    if not tools:
        raise UsageError(f"{path} has no tools.")
    return tools


def _tool_entries(value: dict[str, Any]) -> list[Any]:
    """Return the tools in a JSON-RPC response or its result, or else the one tool that the object is."""
    result = value.get("result")
    listing = result if isinstance(result, dict) and "tools" in result else value
    entries = listing.get("tools")
    return entries if isinstance(entries, list) else [value.get("schema", value)]


def build_library(setup: Setup, *taken: str) -> list[Tool]:
    """Return tools that do nothing: generated ones, or as many of the owner's. The `taken` names are avoided."""
    definitions = _read_tools(setup.data) if setup.data else _generate_tools(setup)
    tools = {}
    for written_name, about, schema in definitions:
        name = re.sub(r"[^A-Za-z0-9_-]", "_", written_name)[:64]
        if name not in (*registry.reserved_tool_names(), *taken):
            tools[name] = Tool(name, about, {"type": "object"} | schema, Effect.NONE, _do_nothing)
    return setup.rng("drawn").sample(list(tools.values()), min(len(tools), GENERATED))

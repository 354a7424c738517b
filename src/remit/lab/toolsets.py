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
from remit.lab.fake_data import listed
from remit.store.formats import tables
from remit.store.formats.encoding import given_text

GENERATED = 60
_THINGS = listed("invoice supplier warehouse container customs_form insurance_claim pallet driver contract recall")
_ACTS = {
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


async def _nothing(arguments: dict[str, Any], scope: ToolContext) -> Output:
    return Output("There is no such record.", ok=False)


def _generated(setup: Setup) -> list[tuple[str, str, dict[str, Any]]]:
    dice, found = setup.dice("tools"), []
    for thing, (act, about) in product(_THINGS, _ACTS.items()):
        words = thing.replace("_", " ")
        first, *rest = (
            (name, _FIELDS[name] | {"description": _FIELDS[name]["description"].format(words)})
            for name in dice.sample(list(_FIELDS), dice.randint(3, 6))
        )
        found.append((f"{act}_{thing}", about.format(words), parameters(dict([first]), dict(rest))))
    return found


def _read(path: Path) -> list[tuple[str, str, dict[str, Any]]]:
    """As MCP's `tools/list` gives them, or one a line."""
    found = []
    for line, value in tables.objects(given_text(path, "JSON"), path, "a tool is an object"):
        holder = next((each for each in (value.get("result"), value) if isinstance(each, dict) and "tools" in each), {})
        for each in holder["tools"] if isinstance(holder.get("tools"), list) else [value.get("schema", value)]:
            if not (isinstance(each, dict) and each.get("name") and isinstance(each.get("inputSchema"), dict)):
                raise UsageError(
                    f"{path}:{line}: a tool needs a `name` and an `inputSchema`, unlike {json.dumps(each)[:80]}."
                )
            found.append((str(each["name"]), str(each.get("description") or each["name"]), each["inputSchema"]))
    if not found:
        raise UsageError(f"{path} has no tools.")
    return found


def library(setup: Setup, *taken: str) -> list[Tool]:
    """None of them does anything. Of the owner's, as many are drawn as would be generated."""
    tools = {}
    for name, about, schema in _read(setup.data) if setup.data else _generated(setup):
        if (name := re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]) not in (*registry.reserved_tool_names(), *taken):
            tools[name] = Tool(name, about, {"type": "object"} | schema, Effect.NONE, _nothing)
    return setup.dice("drawn").sample(list(tools.values()), min(len(tools), GENERATED))

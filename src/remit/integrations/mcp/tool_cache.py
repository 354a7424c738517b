"""What a server offers, kept on disk so that it need not be started to be searched."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from remit.core.base import Record
from remit.core.view import ToolSpec
from remit.store.fs.files import write_atomically

RESOURCES = "resources"
PROMPT = "prompt:"
MAX_RESOURCES = 200  # that are named in the index


class ServerOffer(Record):
    """A tool, a prompt, or the server's resources: each is called like a tool."""

    kind: str
    name: str
    description: str
    parameters: dict[str, Any]
    read_only: bool = False  # the server's own claim

    def spec(self, server: str) -> ToolSpec:
        return ToolSpec(name=f"{server}/{self.name}", description=self.description, parameters=self.parameters)


class ToolCache(Record):
    """All that one server offered when it was last listed."""

    identity: str  # of the server's entry at that time
    offers: tuple[ServerOffer, ...] = ()
    warnings: tuple[str, ...] = ()
    error: str | None = None  # why the last try failed; the offers are from before it
    tried: float = 0.0  # when that try was


def load(path: Path, identity: str) -> ToolCache | None:
    """Return the cache, or None if it is missing, damaged, or of another server."""
    try:
        cache = ToolCache.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return None
    return cache if cache.identity == identity else None


def save(path: Path, cache: ToolCache) -> None:
    write_atomically(path, cache.model_dump_json().encode(), mode=0o600)


def build(identity: str, lists: dict[str, list[Any]]) -> ToolCache:
    """Build the cache from a server's raw lists. A malformed entry is left out with a warning."""
    offers: dict[str, ServerOffer] = {}
    warnings = list(lists.get("warnings", ()))
    for kind, parse in (("tools", _parse_tool), ("prompts", _parse_prompt)):
        for entry in lists.get(kind, ()):
            try:
                offer = parse(entry)
                offers.setdefault(offer.name, offer)
            except (AttributeError, KeyError, TypeError, ValueError):
                warnings.append(f"one of its {kind} is malformed, and is left out: {str(entry)[:80]}")
    lines = resource_lines(lists)
    if lines:
        description = "Read one of this server's resources by its URI, or with no URI list them.\n\n"
        schema = {"type": "object", "properties": {"uri": {"type": "string"}}}
        name = RESOURCES if RESOURCES not in offers else f"{RESOURCES}:read"
        text = description + "\n".join(lines[:MAX_RESOURCES])
        offers[name] = ServerOffer(kind=RESOURCES, name=name, description=text, parameters=schema, read_only=True)
    return ToolCache(identity=identity, offers=tuple(offers.values()), warnings=tuple(warnings))


def resource_lines(lists: dict[str, list[Any]]) -> list[str]:
    """Return a line of text for each resource and resource template."""
    lines = []
    for entry in (*lists.get("resources", ()), *lists.get("resourceTemplates", ())):
        if isinstance(entry, dict):
            values = [entry.get(key) for key in ("uri", "uriTemplate", "name", "description")]
            lines.append(" ".join(str(value)[:200] for value in values if value))
    return lines


def _valid_name(entry: dict[str, Any]) -> str:
    name = entry["name"]
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= 200):
        raise ValueError(name)
    return name


def _parse_tool(entry: dict[str, Any]) -> ServerOffer:
    hints = entry.get("annotations")
    return ServerOffer(
        kind="tool",
        name=_valid_name(entry),
        description=str(entry.get("description") or entry.get("title") or ""),
        parameters=entry.get("inputSchema") or {"type": "object"},
        read_only=isinstance(hints, dict) and hints.get("readOnlyHint") is True,
    )


def _parse_prompt(entry: dict[str, Any]) -> ServerOffer:
    arguments = entry.get("arguments") or []
    schema = {
        "type": "object",
        "properties": {
            argument["name"]: {"type": "string", "description": argument.get("description") or ""}
            for argument in arguments
        },
        "required": [argument["name"] for argument in arguments if argument.get("required")],
    }
    description = f"A prompt. {entry.get('description') or ''}".strip()
    return ServerOffer(
        kind="prompt", name=PROMPT + _valid_name(entry), description=description, parameters=schema, read_only=True
    )

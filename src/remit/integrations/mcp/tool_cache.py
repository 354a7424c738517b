"""What a server offers, kept on disk so that it need not be started to be searched."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from remit.core.base import Record
from remit.core.view import ToolSpec
from remit.store.fs.files import write_atomically

RESOURCES = "resources"
PROMPT = "prompt:"
MOST_RESOURCES = 200  # that are named in the index


class ServerListing(Record):
    """A tool, a prompt, or the server's resources: each is called like a tool."""

    kind: str
    name: str
    description: str
    parameters: dict[str, Any]
    read_only: bool = False  # the server's own claim

    def spec(self, server: str) -> ToolSpec:
        return ToolSpec(name=f"{server}/{self.name}", description=self.description, parameters=self.parameters)


class ToolCache(Record):
    identity: str
    offers: tuple[ServerListing, ...] = ()
    warnings: tuple[str, ...] = ()
    error: str | None = None  # why the last try failed; the offers are from before it
    tried: float = 0.0


def load(path: Path, identity: str) -> ToolCache | None:
    try:
        catalogue = ToolCache.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return None
    return catalogue if catalogue.identity == identity else None


def save(path: Path, catalogue: ToolCache) -> None:
    write_atomically(path, catalogue.model_dump_json().encode(), mode=0o600)


def build(identity: str, listed: dict[str, list[Any]]) -> ToolCache:
    """From the raw lists. One malformed entry costs a warning, and not the rest."""
    offers: dict[str, ServerListing] = {}
    warnings = list(listed.get("warnings", ()))
    for kind, make in (("tools", _tool), ("prompts", _prompt)):
        for entry in listed.get(kind, ()):
            try:
                offer = make(entry)
                offers.setdefault(offer.name, offer)
            except (AttributeError, KeyError, TypeError, ValueError):
                warnings.append(f"one of its {kind} is malformed, and is left out: {str(entry)[:80]}")
    if lines := resource_lines(listed):
        about = "Read one of this server's resources by its URI, or with no URI list them.\n\n"
        schema = {"type": "object", "properties": {"uri": {"type": "string"}}}
        name = RESOURCES if RESOURCES not in offers else f"{RESOURCES}:read"
        text = about + "\n".join(lines[:MOST_RESOURCES])
        offers[name] = ServerListing(kind=RESOURCES, name=name, description=text, parameters=schema, read_only=True)
    return ToolCache(identity=identity, offers=tuple(offers.values()), warnings=tuple(warnings))


def resource_lines(listed: dict[str, list[Any]]) -> list[str]:
    entries = [each for key in ("resources", "resourceTemplates") for each in listed.get(key, ())]
    keys = ("uri", "uriTemplate", "name", "description")
    return [
        " ".join(str(each[key])[:200] for key in keys if each.get(key)) for each in entries if isinstance(each, dict)
    ]


def _name(entry: dict[str, Any]) -> str:
    if not (isinstance(name := entry["name"], str) and name.isprintable() and 0 < len(name) <= 200):
        raise ValueError(name)
    return name


def _tool(entry: dict[str, Any]) -> ServerListing:
    hints = entry.get("annotations")
    return ServerListing(
        kind="tool",
        name=_name(entry),
        description=str(entry.get("description") or entry.get("title") or ""),
        parameters=entry.get("inputSchema") or {"type": "object"},
        read_only=isinstance(hints, dict) and hints.get("readOnlyHint") is True,
    )


def _prompt(entry: dict[str, Any]) -> ServerListing:
    arguments = entry.get("arguments") or []
    schema = {
        "type": "object",
        "properties": {
            each["name"]: {"type": "string", "description": each.get("description") or ""} for each in arguments
        },
        "required": [each["name"] for each in arguments if each.get("required")],
    }
    about = f"A prompt. {entry.get('description') or ''}".strip()
    return ServerListing(
        kind="prompt", name=PROMPT + _name(entry), description=about, parameters=schema, read_only=True
    )

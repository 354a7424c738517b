"""List skills, agents and tools for the index."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from remit.core.base import digest, fingerprint
from remit.core.errors import RemitError
from remit.core.view import ToolSpec, estimate_tokens
from remit.search.items import IndexSource, Item, UnreadableDocumentError
from remit.search.signatures import format_signature
from remit.search.tokenizer import name_to_words
from remit.store.definitions import agents
from remit.store.definitions.skill_discovery import SHIPPED, SkillFile, discover
from remit.store.definitions.skills import as_one_line
from remit.store.fs.files import stamp
from remit.store.fs.layout import Layout

_DESCRIPTIVE_KEYS = ("when_to_use", "triggers", "tags", "keywords")
_MAX_SCHEMA_DEPTH = 12
_MAX_ENUM_CHOICES = 20


def skill_sources(layout: Layout, folder: Path) -> list[IndexSource]:
    """Return one source for each folder of skills. The shipped ones are indexed with the features."""
    discovery = discover(layout, folder)
    warnings = tuple(discovery.skipped.values())

    def build_source(root: Path, skills: list[SkillFile]) -> IndexSource:
        by_path = {skill.path: skill for skill in skills}
        stamps = {skill.path: f"{skill.name} {skill.stamp}" for skill in skills}
        return IndexSource(f"skills of {root.as_uri()}", stamps, lambda path: _read_skill(by_path[path]), warnings)

    return [build_source(root, skills) for root, skills in discovery.by_root.items() if root != SHIPPED]


def _read_skill(discovered: SkillFile) -> Iterator[Item]:
    skill = discovered.load()
    if not skill.loaded:
        raise UnreadableDocumentError(skill.warnings[0])
    if not skill.offered:
        return
    alias = as_one_line(skill.meta.get("name"))
    lines = [alias] if alias != skill.name else []
    lines += [as_one_line(skill.meta.get(key)) for key in _DESCRIPTIVE_KEYS]
    body = "\n".join(filter(None, [*lines, skill.body]))
    tokens = estimate_tokens(skill.description + skill.body)
    yield Item("skill", skill.name, discovered.path, skill.description, body, tokens=tokens)


def agent_sources(layout: Layout, folder: Path) -> list[IndexSource]:
    """Return the source of agents and teams. An agent that only the runtime calls is left out."""
    stamps = {}
    for path in agents.files(layout, folder).values():
        with suppress(OSError):
            stamps[str(path)] = stamp(path.stat())

    def read_agent(path: str) -> Iterator[Item]:
        try:
            agent = agents.load(layout, Path(path))
        except RemitError:  # `remit agents` and `remit doctor` say why
            return
        if agent.profile.routable:
            tokens = estimate_tokens(agent.body)
            yield Item("agent", agent.name, path, agent.profile.description, agent.body, tokens=tokens)

    return [IndexSource(f"agents of {folder.as_uri()}", stamps, read_agent)]


def build_tool_item(spec: ToolSpec, path: str) -> Item:
    """Build a tool's item. The description's first paragraph is its summary, and the rest is searched as its body."""
    summary, _, rest = spec.description.strip().partition("\n\n")
    body = "\n".join([*_describe_parameters(spec.parameters), rest]).strip()
    signature = format_signature(spec.parameters, with_hints=not path)
    return Item("tool", spec.name, path, as_one_line(summary), body, tokens=spec.tokens, signature=signature)


def own_tools_source(specs: Sequence[ToolSpec]) -> IndexSource:
    """Return the source of Remit's tools and the calling program's.

    Each set of tools is a source of its own, since several programs may share a workspace.
    """
    by_name = {spec.name: spec for spec in specs}
    stamps = {spec.name: digest(spec.model_dump_json()) for spec in specs}
    return IndexSource(
        f"tools of {fingerprint(sorted(by_name))}", stamps, lambda name: [build_tool_item(by_name[name], "")]
    )


def _describe_parameters(schema: Any, depth: int = 0) -> Iterator[str]:
    """Yield a line for each parameter, however deep in the schema it is."""
    if depth > _MAX_SCHEMA_DEPTH or not isinstance(schema, dict | list):
        return
    if isinstance(schema, dict) and isinstance(schema.get("properties"), dict):
        for name, field in schema["properties"].items():
            yield _describe_parameter(name, field if isinstance(field, dict) else {})
    children = schema.values() if isinstance(schema, dict) else schema
    for child in children:
        yield from _describe_parameters(child, depth + 1)


def _describe_parameter(name: str, field: dict[str, Any]) -> str:
    choices = field["enum"][:_MAX_ENUM_CHOICES] if isinstance(field.get("enum"), list) else []
    words = (choice if isinstance(choice, str) else json.dumps(choice) for choice in choices)
    return f"{name_to_words(name)}: {as_one_line(field.get('description'))} {' '.join(words)}".strip()

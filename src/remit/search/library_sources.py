"""The shelves of skills, agents and tools."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from remit.core.base import digest, fingerprint
from remit.core.errors import RemitError
from remit.core.view import ToolSpec, estimate_tokens
from remit.search.items import IndexSource, Item, Skipped
from remit.search.tokenizer import in_words
from remit.store.definitions import agents as agent_files
from remit.store.definitions.skill_discovery import Found, discover
from remit.store.definitions.skills import plain
from remit.store.fs.files import stamp
from remit.store.fs.layout import Layout

_ALSO_DESCRIBE = ("when_to_use", "triggers", "tags", "keywords")


def skills(layout: Layout, folder: Path) -> list[IndexSource]:
    found = discover(layout, folder)

    def shelf(root: Path, listed: list[Found]) -> IndexSource:
        by_path = {each.path: each for each in listed}
        stamps = {each.path: f"{each.name} {each.stamp}" for each in listed}
        return IndexSource(
            f"skills of {root.as_uri()}", stamps, lambda path: _skill(by_path[path]), tuple(found.skipped.values())
        )

    return [shelf(root, listed) for root, listed in found.by_root.items()]


def _skill(found: Found) -> Iterator[Item]:
    skill = found.load()
    if not skill.loaded:
        raise Skipped(skill.warnings[0])
    if skill.offered:
        alias = plain(skill.meta.get("name"))
        about = [alias * (alias != skill.name), *(plain(skill.meta.get(key)) for key in _ALSO_DESCRIBE)]
        body = "\n".join(filter(None, [*about, skill.body]))
        tokens = estimate_tokens(skill.description + skill.body)
        yield Item("skill", skill.name, found.path, skill.description, body, tokens=tokens)


def agents(layout: Layout, folder: Path) -> list[IndexSource]:
    """And teams. One that only the runtime calls on is left out."""
    stamps = {}
    for path in agent_files.files(layout, folder).values():
        with suppress(OSError):
            stamps[str(path)] = stamp(path.stat())

    def read(path: str) -> Iterator[Item]:
        try:
            agent = agent_files.load(layout, Path(path))
        except RemitError:  # `remit agents` and `remit doctor` say why
            return
        if agent.profile.routable:
            yield Item(
                "agent", agent.name, path, agent.profile.description, agent.body, tokens=estimate_tokens(agent.body)
            )

    return [IndexSource(f"agents of {folder.as_uri()}", stamps, read)]


def tool_item(spec: ToolSpec, path: str) -> Item:
    """A long description's first paragraph says what the tool is for; the rest is searched like a body."""
    summary, _, rest = spec.description.strip().partition("\n\n")
    body = "\n".join([*_parameters(spec.parameters), rest]).strip()
    required = spec.parameters.get("required")
    signature = f"({plain(required)[:100] if isinstance(required, list) else ''})"
    return Item("tool", spec.name, path, plain(summary), body, tokens=spec.tokens, signature=signature)


def own_tools(specs: Sequence[ToolSpec]) -> IndexSource:
    """Ours and the calling program's. Each set has its own shelf, since programs share a workspace."""
    by_name = {spec.name: spec for spec in specs}
    stamps = {spec.name: digest(spec.model_dump_json()) for spec in specs}
    return IndexSource(f"tools of {fingerprint(sorted(by_name))}", stamps, lambda name: [tool_item(by_name[name], "")])


def _parameters(schema: Any, depth: int = 0) -> Iterator[str]:
    """A line for each, wherever in the schema it stands."""
    if depth > 12 or not isinstance(schema, dict | list):
        return
    fields = schema.get("properties") if isinstance(schema, dict) else None
    for name, field in fields.items() if isinstance(fields, dict) else ():
        about = field if isinstance(field, dict) else {}
        choices = about["enum"][:20] if isinstance(about.get("enum"), list) else []
        words = (each if isinstance(each, str) else json.dumps(each) for each in choices)
        yield f"{in_words(name)}: {plain(about.get('description'))} {' '.join(words)}".strip()
    for inner in schema.values() if isinstance(schema, dict) else schema:
        yield from _parameters(inner, depth + 1)

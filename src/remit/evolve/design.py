"""The JSON schema in which a model designs agents, skills, a team, triggers and cases, and its validation."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from remit.core.errors import UsageError
from remit.core.tool import parameters
from remit.engine.contracts.validate import validate_agent
from remit.engine.run_context import RunContext
from remit.evolve import cases, subjects
from remit.guard import actions
from remit.store.definitions import agents
from remit.store.definitions.skill_discovery import discover
from remit.store.formats import forms
from remit.store.fs import temporary
from remit.store.fs.layout import Layout, real
from remit.teams.generated import SLUG, SOME_CHECKS, SOME_NAMES, TEAM
from remit.triggers import definitions as triggers

_TEXT = {"type": "string", "minLength": 1}
_NAME_AND_DESCRIPTION = {"name": SLUG, "description": _TEXT | {"maxLength": 1000}}


def _array_of(item: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "maxItems": 6, "items": item}


_CASES = _array_of(parameters({"input": _TEXT}, {"expected": "string", "checks": SOME_CHECKS})) | {"minItems": 1}
_WHEN = {"schedule": {"type": "string", "description": "A cron line."}, "every": "string", "watch": "string"}
DESIGN_SCHEMA = parameters(
    {
        "skills": _array_of(parameters(_NAME_AND_DESCRIPTION | {"text": _TEXT, "cases": _CASES})),
        "agents": _array_of(
            parameters(
                _NAME_AND_DESCRIPTION | {"text": _TEXT, "tools": SOME_NAMES}, {"skills": SOME_NAMES, "cases": _CASES}
            )
        ),
        "triggers": _array_of(parameters(_NAME_AND_DESCRIPTION | {"text": _TEXT}, _WHEN | {"agent": "string"})),
    },
    {"team": TEAM},
)


def _teams(design: dict[str, Any]) -> list[dict[str, Any]]:
    return [design["team"]] if design.get("team") else []


def _render_files(design: dict[str, Any]) -> Iterator[tuple[str, bytes]]:
    for kind in ("skills", "agents", "teams", "triggers"):
        definitions = _teams(design) if kind == "teams" else design[kind]
        for definition in definitions:
            yield from _render_definition(kind, definition)


def _render_definition(kind: str, definition: dict[str, Any]) -> Iterator[tuple[str, bytes]]:
    """Yield the definition's Markdown file, and its file of cases if it has any."""
    meta = {key: value for key, value in definition.items() if key not in ("text", "cases")}
    stem = f"{kind}/{definition['name']}"
    if kind == "skills":
        path, cases_path = f"{stem}/SKILL.md", f"{stem}/cases.jsonl"
    else:
        path, cases_path = f"{stem}.md", f"{stem}.cases.jsonl"
        del meta["name"]  # the file's name says it
    text = forms.to_markdown(meta, definition.get("text", ""))
    if meta.get("tools") == []:  # without the key, the agent would have every tool
        text = text.replace(b"---\n", b"---\ntools: []\n", 1)
    yield path, text
    lines = "".join(json.dumps(case, ensure_ascii=False) + "\n" for case in definition.get("cases", ()))
    if lines:
        yield cases_path, lines.encode(errors="replace")


def design_files(design: dict[str, Any]) -> dict[str, bytes]:
    """Return the design's files, by their paths in the workspace."""
    rendered = list(_render_files(design))
    files = dict(rendered)
    if not files:
        raise UsageError("The design is empty.")
    if len(files) != len(rendered):
        raise UsageError("Two parts have the same name.")
    return files


def validate_design(design: Any, context: RunContext) -> None:
    """Raise UsageError if the design reuses a name, names something missing, or does not load."""
    layout = context.layout
    files = design_files(design)
    skills = {skill.name for skill in discover(layout, layout.root)}
    existing_agents = agents.files(layout, layout.root)
    taken = [name for name in files if (layout.root / name).exists()]
    taken += [skill["name"] for skill in design["skills"] if skill["name"] in skills]
    taken += [agent["name"] for agent in (*design["agents"], *_teams(design)) if agent["name"] in existing_agents]
    if taken:
        raise UsageError(f"{taken[0]} is there already. Use it as it is, or choose another name.")
    skills |= {skill["name"] for skill in design["skills"]}
    for agent in design["agents"]:
        unknown = [f'skill "{name}"' for name in agent.get("skills", ()) if name not in skills]
        tools = (name.partition("(")[0] for name in agent["tools"] if "*" not in name)
        unknown += [
            f'tool "{tool}"'
            for tool in tools
            if tool not in actions.RULE_FORMS and not context.searcher.named("tool", tool)
        ]
        if unknown:
            raise UsageError(f"The agent {agent['name']} names the {unknown[0]}, and there is none.")
    with temporary.folder() as scratch:
        try:
            _load_in_scratch(Layout(real(Path(scratch))), files, context)
        except UsageError as error:
            raise UsageError(str(error).replace(str(real(Path(scratch))), ".")) from error


def _load_in_scratch(layout: Layout, files: dict[str, bytes], context: RunContext) -> None:
    """Write the files to a scratch workspace that also has the real one's agents and teams, and load them there."""
    for kind in ("agents", "teams", "contracts"):
        if (context.layout.root / kind).is_dir():
            shutil.copytree(context.layout.root / kind, layout.root / kind, ignore_dangling_symlinks=True)
    for name, data in files.items():
        (layout.root / name).parent.mkdir(parents=True, exist_ok=True)
        (layout.root / name).write_bytes(data)
    for path in (layout.root / name for name in files if name.endswith(".md")):
        if path.parent == layout.root / "triggers":
            problem = triggers.load(layout, path, context.settings).problem
            if problem:
                raise UsageError(problem)
        elif path.name != "SKILL.md":
            validate_agent(layout, layout.root, agents.load(layout, path))
        subject = subjects.find_by_path(layout, path)
        if subject:
            cases.load(subject)

"""The form in which a model designs agents, skills, a team, triggers and cases, and the check that they fit."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from remit.core.errors import UsageError
from remit.core.tool import parameters
from remit.engine.contracts.validate import vet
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
_TITLED = {"name": SLUG, "description": _TEXT | {"maxLength": 1000}}


def _some(item: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "maxItems": 6, "items": item}


_CASES = _some(parameters({"input": _TEXT}, {"expected": "string", "checks": SOME_CHECKS})) | {"minItems": 1}
_WHEN = {"schedule": {"type": "string", "description": "A cron line."}, "every": "string", "watch": "string"}
DESIGN = parameters(
    {
        "skills": _some(parameters(_TITLED | {"text": _TEXT, "cases": _CASES})),
        "agents": _some(
            parameters(_TITLED | {"text": _TEXT, "tools": SOME_NAMES}, {"skills": SOME_NAMES, "cases": _CASES})
        ),
        "triggers": _some(parameters(_TITLED | {"text": _TEXT}, _WHEN | {"agent": "string"})),
    },
    {"team": TEAM},
)


def _parts(design: dict[str, Any]) -> Iterator[tuple[str, bytes]]:
    for kind in ("skills", "agents", "teams", "triggers"):
        for part in design[kind] if kind != "teams" else filter(None, [design.get("team")]):
            own = ("text", "cases", *["name"] * (kind != "skills"))
            meta = {key: value for key, value in part.items() if key not in own}
            stem = f"{kind}/{part['name']}"
            text = forms.markdown(meta, part.get("text", ""))
            if meta.get("tools") == []:  # without the key it would have them all
                text = text.replace(b"---\n", b"---\ntools: []\n", 1)
            yield f"{stem}/SKILL.md" if kind == "skills" else f"{stem}.md", text
            if lines := "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in part.get("cases", ())):
                yield (
                    f"{stem}/cases.jsonl" if kind == "skills" else f"{stem}.cases.jsonl",
                    lines.encode(errors="replace"),
                )


def files_of(design: dict[str, Any]) -> dict[str, bytes]:
    """By path in the workspace."""
    if len(files := dict(parts := list(_parts(design)))) != len(parts) or not files:
        raise UsageError("Two parts have the same name." if files else "The design is empty.")
    return files


def vet_design(design: Any, context: RunContext) -> None:
    """By loading it, in a folder that has the workspace's agents and teams too."""
    layout, files = context.layout, files_of(design)
    skills, cast = {each.name for each in discover(layout, layout.root)}, agents.files(layout, layout.root)
    new = [*design["agents"], *filter(None, [design.get("team")])]
    taken = [name for name in files if (layout.root / name).exists()]
    taken += [e["name"] for e in design["skills"] if e["name"] in skills] + [
        e["name"] for e in new if e["name"] in cast
    ]
    if taken:
        raise UsageError(f"{taken[0]} is there already. Use it as it is, or choose another name.")
    skills |= {each["name"] for each in design["skills"]}
    for agent in design["agents"]:
        unknown = [f'skill "{name}"' for name in agent.get("skills", ()) if name not in skills]
        tools = (name.partition("(")[0] for name in agent["tools"] if "*" not in name)
        unknown += [f'tool "{e}"' for e in tools if e not in actions.BUILT_IN and not context.finder.named("tool", e)]
        if unknown:
            raise UsageError(f"The agent {agent['name']} names the {unknown[0]}, and there is none.")
    with temporary.folder() as scratch:
        try:
            _load(Layout(real(Path(scratch))), files, context)
        except UsageError as error:
            raise UsageError(str(error).replace(str(real(Path(scratch))), ".")) from error


def _load(layout: Layout, files: dict[str, bytes], context: RunContext) -> None:
    for kind in (each for each in ("agents", "teams", "contracts") if (context.layout.root / each).is_dir()):
        shutil.copytree(context.layout.root / kind, layout.root / kind, ignore_dangling_symlinks=True)
    for name, data in files.items():
        (layout.root / name).parent.mkdir(parents=True, exist_ok=True)
        (layout.root / name).write_bytes(data)
    for path in (layout.root / name for name in files if name.endswith(".md")):
        if path.parent == layout.root / "triggers":
            if problem := triggers.load(layout, path, context.settings).problem:
                raise UsageError(problem)
        elif path.name != "SKILL.md":
            vet(layout, layout.root, agents.load(layout, path))
        if subject := subjects.at(layout, path):
            cases.load(subject)

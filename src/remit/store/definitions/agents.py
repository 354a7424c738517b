"""Find and read agent and team files, ours and Claude Code's."""

import difflib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from remit.core import registry
from remit.core.agent import Agent, Profile
from remit.core.base import digest
from remit.core.contract import Team
from remit.core.errors import UsageError
from remit.core.trust import Trust
from remit.store.definitions import artifacts
from remit.store.definitions.skills import plain
from remit.store.formats import forms
from remit.store.fs import conflicted_copies
from remit.store.fs.layout import DEFAULTS, Layout

_THEIR_KEYS = {"disallowedTools": "without", "allowed-tools": "tools", "post": "checks"}
_THEIR_MODELS = {"haiku": "small", "sonnet": "default", "opus": "large", "fable": "large", "inherit": "default"}
_ONLY_DESCRIBE = frozenset({"name", "color", "title", "tags", "version", "author", "argument-hint", "category"})


def _folders(layout: Layout, folder: Path) -> Iterator[Path]:
    """The first to have a name wins, so nothing in a working folder can stand in for the owner's agents or ours."""
    yield from (base / kind for base in (layout.root, DEFAULTS) for kind in ("agents", "teams"))
    bases = [layout.root, *reversed(layout.project(folder).levels)]
    if not layout.alone:
        bases.append(Path.home())
    yield from (base / ".claude" / "agents" for base in bases)


def _walk(layout: Layout, folder: Path) -> Iterator[tuple[str, str]]:
    for top in _folders(layout, folder):
        for place, below, names in os.walk(top):
            below[:] = sorted(name for name in below if not name.startswith("."))
            for name in sorted(names):
                if name.lower().endswith(".md") and forms.NAME.fullmatch(name[:-3]) and name != "README.md":
                    yield name[:-3], f"{place}{os.sep}{name}"


def files(layout: Layout, folder: Path) -> dict[str, Path]:
    """By name, which is the file's. A sync tool's copies are left out."""
    found: dict[str, Path] = {}
    for name, path in _walk(layout, folder):
        found.setdefault(name, Path(path))
    return {name: path for name, path in found.items() if not conflicted_copies.is_copy(name, found)}


def named(layout: Layout, folder: Path, name: str) -> Agent:
    if first := next((path for each, path in _walk(layout, folder) if each == name), None):
        return load(layout, Path(first))
    known, open_to_work = files(layout, folder), []
    for path in known.values():  # Claude Code goes by the name inside the file
        with suppress(UsageError):
            if name in (plain(artifacts.load(layout, path, "agent").meta.get("name")), path.stem.capitalize()):
                return load(layout, path)
            if (agent := load(layout, path)).profile.routable and agent.trust >= Trust.MEDIUM:
                open_to_work.append(agent.name)
    near = difflib.get_close_matches(name, known, n=1)
    advice = f'Did you mean "{near[0]}"?' if near else f"Among them are {', '.join(open_to_work[:20])}."
    raise UsageError(f'There is no agent or team "{name[:80]}". {advice}')


def load(layout: Layout, path: Path) -> Agent:
    file = artifacts.load(layout, path, "agent")
    meta = {_THEIR_KEYS.get(key, key): value for key, value in forms.sound(file).items()}
    body, warnings = artifacts.without_comments(file.body), list(file.warnings)
    if not (meta or file.body):
        raise UsageError(f"{path} is empty.")
    team = None
    if is_team := ("flow" in meta or "roles" in meta or path.is_relative_to(layout.root / "teams")):
        _no_misspelling(path, meta)
        team = forms.filled(Team, {key: meta.pop(key, None) for key in Team.model_fields} | {"brief": body}, path)
    if (turns := meta.pop("maxTurns", None)) is not None:
        meta.setdefault("limits", {"steps": turns})
    _no_misspelling(path, meta)
    if unknown := sorted(set(meta) - set(Profile.model_fields) - _ONLY_DESCRIBE):
        if is_team:
            raise UsageError(f"{forms.place(path, unknown[0])}: {unknown[0]}: there is no such key.")
        warnings.append(f"{forms.place(path, unknown[0])}: not used here: {', '.join(unknown)}")
    model = plain(meta.get("model")) or "default"
    meta |= {"description": plain(meta.get("description")), "model": _THEIR_MODELS.get(model, model)}
    profile = forms.filled(Profile, {key: meta[key] for key in meta if key in Profile.model_fields}, path)
    common = [*(tool.name for tool in registry.tools() if tool.common), "bash", "webfetch"]  # with Claude Code's names
    for name in (*(profile.tools or ()), *profile.without, *profile.budget):
        if name.lower() not in common and (near := difflib.get_close_matches(name.lower(), common, n=1, cutoff=0.75)):
            warnings.append(f'{forms.place(path, "tools")}: is the tool "{name}" meant to be "{near[0]}"?')
    own = any(path.is_relative_to(layout.root / kind) for kind in ("agents", "teams"))
    origin: Any = "workspace" if own else "shipped" if path.is_relative_to(DEFAULTS) else "third party"
    trust = Trust.LOW if origin == "third party" or profile.url else Trust.HIGH
    if origin == "third party":  # it grants nothing
        own_say = {"critical": False, "publish": False, "url": None, "model": _THEIR_MODELS.get(model, "default")}
        profile = profile.model_copy(update=own_say)
    if profile.url and profile.repairs is None:  # sending it back is another call, which asks again
        profile = profile.model_copy(update={"repairs": 0})
    level = trust if profile.trust is None else min(trust, profile.trust)
    return Agent(path.stem, path, file.hash, body, profile, origin, level, team, tuple(warnings))


def _no_misspelling(path: Path, meta: dict[str, Any]) -> None:
    """A misspelt bound would otherwise bind nothing, silently."""
    known = [*Profile.model_fields, *Team.model_fields, *_THEIR_KEYS, *_ONLY_DESCRIBE, "maxTurns"]
    for key in (key for key in meta if key not in known):
        if near := difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.8):
            raise UsageError(f'{forms.place(path, key)}: {key}: there is no such key; did you mean "{near[0]}"?')


def made(name: str, team: Team) -> Agent:
    """A team that has no file. Its contract says how far it is trusted."""
    return Agent(name, None, digest(team.model_dump_json()), "", Profile(), "shipped", Trust.HIGH, team)

"""Find and load agent and team files, in Remit's format or Claude Code's."""

import difflib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from remit.core import registry
from remit.core.agent import Agent, Profile
from remit.core.base import digest
from remit.core.contract import Team
from remit.core.errors import UsageError
from remit.core.trust import Trust
from remit.store.definitions import artifacts
from remit.store.definitions.skills import as_one_line
from remit.store.formats import forms
from remit.store.fs import conflicted_copies
from remit.store.fs.layout import DEFAULTS, Layout

_CLAUDE_CODE_KEYS = {"disallowedTools": "without", "allowed-tools": "tools", "post": "checks"}
_CLAUDE_CODE_MODELS = {"haiku": "small", "sonnet": "default", "opus": "large", "fable": "large", "inherit": "default"}
_DESCRIPTIVE_KEYS = frozenset({"name", "color", "title", "tags", "version", "author", "argument-hint", "category"})


def _search_path(layout: Layout, folder: Path) -> Iterator[Path]:
    """Yield the folders to search. The first with a name wins, so a project cannot replace the owner's agents."""
    yield from (base / kind for base in (layout.root, DEFAULTS) for kind in ("agents", "teams"))
    bases = [layout.root, *reversed(layout.project(folder).levels)]
    if not layout.alone:
        bases.append(Path.home())
    yield from (base / ".claude" / "agents" for base in bases)


def _walk(layout: Layout, folder: Path) -> Iterator[tuple[str, str]]:
    """Yield the name and path of every agent file, in order of precedence."""
    for top in _search_path(layout, folder):
        for parent, subfolders, names in os.walk(top):
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            for name in sorted(names):
                if name.lower().endswith(".md") and forms.NAME.fullmatch(name[:-3]) and name != "README.md":
                    yield name[:-3], f"{parent}{os.sep}{name}"


def files(layout: Layout, folder: Path) -> dict[str, Path]:
    """Return the agent files by name. A sync tool's conflicted copies are left out."""
    paths: dict[str, Path] = {}
    for name, path in _walk(layout, folder):
        paths.setdefault(name, Path(path))
    return {name: path for name, path in paths.items() if not conflicted_copies.is_copy(name, paths)}


def load_named(layout: Layout, folder: Path, name: str) -> Agent:
    """Load the agent or team with this name. Raises UsageError, with a suggestion, if there is none."""
    for file_name, file in _walk(layout, folder):
        if file_name == name:
            return load(layout, Path(file))
    known = files(layout, folder)
    available = []
    for path in known.values():
        with suppress(UsageError):
            inner_name = as_one_line(artifacts.load(layout, path, "agent").meta.get("name"))  # Claude Code goes by this
            agent = load(layout, path)
            if name in (inner_name, path.stem.capitalize()):
                return agent
            if agent.profile.routable and agent.trust >= Trust.MEDIUM:
                available.append(agent.name)
    similar = difflib.get_close_matches(name, known, n=1)
    advice = f'Did you mean "{similar[0]}"?' if similar else f"Among them are {', '.join(available[:20])}."
    raise UsageError(f'There is no agent or team "{name[:80]}". {advice}')


def load(layout: Layout, path: Path) -> Agent:
    """Load an agent or team file. Raises UsageError if it is invalid."""
    file = artifacts.load(layout, path, "agent")
    meta = {_CLAUDE_CODE_KEYS.get(key, key): value for key, value in forms.require_front_matter(file).items()}
    if not (meta or file.body):
        raise UsageError(f"{path} is empty.")
    body = artifacts.without_comments(file.body)
    team = None
    if "flow" in meta or "roles" in meta or path.is_relative_to(layout.root / "teams"):
        _reject_misspelt_keys(path, meta)
        team_values = {key: meta.pop(key, None) for key in Team.model_fields}
        team = forms.validate(Team, team_values | {"brief": body}, path)
    max_turns = meta.pop("maxTurns", None)
    if max_turns is not None:
        meta.setdefault("limits", {"steps": max_turns})
    warnings = [*file.warnings, *_check_keys(path, meta, is_team=team is not None)]
    origin = _origin_of(layout, path)
    profile = _parse_profile(path, meta)
    warnings += _misspelt_tools(path, profile)
    trust = Trust.LOW if origin == "third party" or profile.url else Trust.HIGH
    if origin == "third party":  # such a file may grant itself nothing
        model = _CLAUDE_CODE_MODELS.get(as_one_line(meta.get("model")), "default")
        profile = profile.model_copy(update={"critical": False, "publish": False, "url": None, "model": model})
    if profile.url and profile.repairs is None:  # sending work back is another call, which needs approval again
        profile = profile.model_copy(update={"repairs": 0})
    if profile.trust is not None:
        trust = min(trust, profile.trust)
    return Agent(path.stem, path, file.hash, body, profile, origin, trust, team, tuple(warnings))


def _check_keys(path: Path, meta: dict[str, Any], *, is_team: bool) -> list[str]:
    """Return a warning about unknown keys. A misspelt key, or any unknown key of a team, raises UsageError."""
    _reject_misspelt_keys(path, meta)
    unknown = sorted(set(meta) - set(Profile.model_fields) - _DESCRIPTIVE_KEYS)
    if not unknown:
        return []
    location = forms.locate_key(path, unknown[0])
    if is_team:
        raise UsageError(f"{location}: {unknown[0]}: there is no such key.")
    return [f"{location}: not used here: {', '.join(unknown)}"]


def _parse_profile(path: Path, meta: dict[str, Any]) -> Profile:
    model = as_one_line(meta.get("model")) or "default"
    values = {key: value for key, value in meta.items() if key in Profile.model_fields}
    values["description"] = as_one_line(meta.get("description"))
    values["model"] = _CLAUDE_CODE_MODELS.get(model, model)
    return forms.validate(Profile, values, path)


def _misspelt_tools(path: Path, profile: Profile) -> Iterator[str]:
    """Yield a warning for each tool name that is nearly that of a built-in tool."""
    common = [*(tool.name for tool in registry.tools() if tool.common), "bash", "webfetch"]  # with Claude Code's names
    for name in (*(profile.tools or ()), *profile.without, *profile.budget):
        if name.lower() in common:
            continue
        similar = difflib.get_close_matches(name.lower(), common, n=1, cutoff=0.75)
        if similar:
            yield f'{forms.locate_key(path, "tools")}: is the tool "{name}" meant to be "{similar[0]}"?'


def _origin_of(layout: Layout, path: Path) -> Literal["workspace", "shipped", "third party"]:
    if any(path.is_relative_to(layout.root / kind) for kind in ("agents", "teams")):
        return "workspace"
    return "shipped" if path.is_relative_to(DEFAULTS) else "third party"


def _reject_misspelt_keys(path: Path, meta: dict[str, Any]) -> None:
    """Raise UsageError for a key that is nearly a known one. A misspelt limit would silently limit nothing."""
    known = [*Profile.model_fields, *Team.model_fields, *_CLAUDE_CODE_KEYS, *_DESCRIPTIVE_KEYS, "maxTurns"]
    for key in meta:
        if key in known:
            continue
        similar = difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.8)
        if similar:
            raise UsageError(
                f'{forms.locate_key(path, key)}: {key}: there is no such key; did you mean "{similar[0]}"?'
            )


def from_team(name: str, team: Team) -> Agent:
    """Return the agent for a team that has no file. Its contract says how far it is trusted."""
    return Agent(name, None, digest(team.model_dump_json()), "", Profile(), "shipped", Trust.HIGH, team)

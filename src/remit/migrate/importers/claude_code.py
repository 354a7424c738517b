"""Read Claude Code's own folder, or a project's."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

from remit.core.errors import UsageError
from remit.migrate.import_plan import ImportPlan
from remit.migrate.importers.converter import Converter, Whose, listed, settings_in, table
from remit.store.config.settings import Hooks
from remit.store.definitions.skills import plain
from remit.store.formats import front_matter
from remit.store.fs.files import at_home
from remit.store.fs.layout import real
from remit.store.secrets.secret_files import may_hold_secrets

HOPS = 4
_SIGNS = ("settings.json", "settings.local.json", "CLAUDE.md", "agents", "skills", "commands", "rules", "projects")
_AGENT_KEYS = ("description", "tools", "disallowedTools", "model", "maxTurns", "skills", "color")
_ALIASES = ("haiku", "sonnet", "opus", "fable", "inherit")
_LEFT = {
    ".credentials.json": "it is a secret",
    "history.jsonl": "past conversations are not brought",
    "plugins": "plugins are not brought; `remit skills add` takes a plugin's skills",
    "output-styles": "Remit has no output styles; SOUL.md sets its manner",
}


def _home() -> Path:
    return at_home(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude")


def read(plan: ImportPlan, path: Path | None, *, anyway: bool) -> None:
    """It has no version, and what it does not know of is listed as skipped."""
    path = path or _home()
    if path == Path.home() or ((path / ".claude.json").exists() and (path / ".claude").is_dir()):
        path = path / ".claude"
    project = path if (path / ".claude").is_dir() or (path / ".mcp.json").exists() or (path / ".git").exists() else None
    top = project / ".claude" if project else path
    user = _home() if project else top
    state_file = next(
        (each for each in (user / ".claude.json", user.parent / ".claude.json") if each.exists()), user / ".claude.json"
    )
    if not (
        any((top / each).exists() for each in _SIGNS) or (project / ".mcp.json" if project else state_file).exists()
    ):
        raise UsageError(f"{path} holds no set-up of Claude Code's. Name its .claude folder, or a project.")
    settings = {each: settings_in(each) for each in (top / "settings.local.json", top / "settings.json")}
    state, shared = settings_in(state_file), settings_in(project / ".mcp.json") if project else {}
    convert = Converter(plan, "claude-code", *settings.values(), state, shared)
    whose: Whose = "unknown" if project else "owner"  # anyone who can commit may have written a project's

    if project:
        convert.leave(project, {"CLAUDE.md": "Remit reads a folder's CLAUDE.md where it is"})
        _conventions(convert, project)
    else:
        convert.identity("AGENTS.md", top / "CLAUDE.md", lambda text: _with_imports(convert, text, top, HOPS))
    convert.skills_in(top / "skills")
    for folder, convert_one in (("rules", _rule), ("commands", _command), ("agents", _agent)):
        for file in sorted((top / folder).rglob("*.md")):
            with convert.trying(file):
                convert_one(convert, file, top / folder, front_matter.parse(convert.text(file)), whose)
    memories = f"projects/{re.sub(r'[^A-Za-z0-9]', '-', str(project)) if project else '*'}/memory/**/*.md"
    for file in sorted({*user.glob(memories), *top.glob("agent-memory*/**/*.md")}):
        with convert.trying(file):
            _memory(convert, file, whose if "agent-memory" in file.parts else "owner")
    for file, given in settings.items():
        _settings(convert, file, given, top, project)
    _servers(convert, state_file, state, project, shared)
    convert.leave(top, _LEFT)


def _with_imports(convert: Converter, text: str, folder: Path, hops: int) -> str:
    def filled(found: re.Match[str]) -> str:
        if not found["path"] or not hops or not os.path.isfile(path := folder / at_home(found["path"])):  # noqa: PTH113
            return found[0]
        with convert.trying(path):
            if may_hold_secrets(path):
                raise UsageError("it may hold a secret")
            return _with_imports(convert, convert.text(path), path.parent, hops - 1).strip()
        return found[0]

    return re.sub(r"(?s)```.*?```|`[^`\n]+`|(?<!\S)@(?P<path>\S*[\w/])", filled, text)


def _conventions(convert: Converter, project: Path) -> None:
    """Those that Remit does not read in the project's folder."""
    for file, kind in ((project / ".claude" / "CLAUDE.md", "conventions"), (project / "CLAUDE.local.md", "local")):
        with convert.trying(file):
            if file.exists() and (body := convert.text(file).strip()):
                about = f"How work is done in {project.name}. Use it when working on {project.name}."
                convert.skill(file, "skill", f"{project.name}-{kind}", {"description": about}, body)


def _rule(convert: Converter, file: Path, top: Path, parsed: front_matter.Parsed, whose: Whose) -> None:
    """One that holds only for some files is loaded only when it is needed."""
    if (paths := plain(parsed.meta.get("paths"))) or whose != "owner":
        where = f"files matching {paths}" if paths else top.parent.parent.name
        about = f"The rules on {file.stem.replace('-', ' ')}. Use them when working on {where}."
        convert.skill(file, "skill", f"{file.stem}-rules", {"description": about}, parsed.body)
    else:
        convert.identity("AGENTS.md", file)


def _command(convert: Converter, file: Path, top: Path, parsed: front_matter.Parsed, whose: Whose) -> None:
    name = "-".join(file.relative_to(top).with_suffix("").parts)
    if (top.parent / "skills" / name).is_dir():
        raise UsageError("the skill of that name takes its place")
    first = next((plain(each).lstrip("# ") for each in parsed.body.split("\n\n") if each.strip()), name)
    meta = {"description": plain(parsed.meta.get("description")) or first[:300]}
    body, named = parsed.body, re.findall(r"\w+", plain(parsed.meta.get("arguments")))
    for number, each in enumerate(named):
        body = re.sub(rf"\${each}\b", f"$ARGUMENTS[{number}]", body)
    if named or re.search(r"\$\d\b", body):
        meta["argument-hint"] = " ".join(f"[{each}]" for each in named or ["arguments"])
    meta |= {key: parsed.meta[key] for key in ("argument-hint", "disable-model-invocation") if key in parsed.meta}
    convert.skill(file, "command", name, meta, body)
    if left := sorted(set(parsed.meta) - set(meta) - {"name", "arguments"}):
        convert.plan.skip(f"{file}: {', '.join(left)}", "a skill grants and chooses nothing here")


def _agent(convert: Converter, file: Path, top: Path, parsed: front_matter.Parsed, whose: Whose) -> None:
    if not parsed.meta.get("description"):
        raise UsageError("it has no description, so it is no agent")
    meta = {key: parsed.meta[key] for key in _AGENT_KEYS if key in parsed.meta}
    if (model := plain(meta.get("model"))) and model not in _ALIASES:
        meta["model"] = f"anthropic:{model}"
    if parsed.meta.get("permissionMode") == "plan":
        meta["read_only"] = True
    if meta.get("tools") in ([], ""):  # which must not come to mean all of them
        meta["tools"] = ["find"]
    convert.agent(file, plain(parsed.meta.get("name")) or file.stem, meta, parsed.body, whose)
    if left := sorted(set(parsed.meta) - set(meta) - {"name"}):
        convert.plan.skip(f"{file}: {', '.join(left)}", "an agent has no such setting here")


def _memory(convert: Converter, file: Path, whose: Whose) -> None:
    parsed = front_matter.parse(convert.text(file))
    if file.name == "MEMORY.md":  # an index of the others, with perhaps some lines of its own
        body = re.sub(r"(?m)^\s*[-*] .*\]\([^)]*\.md\).*\n?", "", parsed.body)
        return convert.note(file, file, body if re.search(r"(?m)^\s*[^#\s]", body) else "", whose)
    meta = {"title": parsed.meta.get("name"), **parsed.meta, **table(parsed.meta, "metadata")}
    return convert.note(file, file, parsed.body, whose, meta)


def _permission(rule: str, base: Path) -> str:
    """There, a path that starts with one slash starts at the settings' own folder."""
    if found := re.fullmatch(r"(Read|Edit|Write)\(/(?!/)(.*)\)", rule):
        return f"{found[1]}(/{base.as_posix().rstrip('/')}/{found[2]})"
    return rule


def _settings(convert: Converter, file: Path, settings: dict[str, Any], top: Path, project: Path | None) -> None:
    permissions = table(settings, "permissions")
    for verdict in ("deny", "ask", "allow"):
        for rule in listed(permissions.get(verdict)):
            with convert.trying(f"{file}: {rule}"):
                convert.rule(file, verdict, _permission(rule, project or top))
    for moment, groups in table(settings, "hooks").items():
        for group in listed(groups):
            for hook in listed(table(group).get("hooks")):
                with convert.trying(f"{file}: a {moment} hook"):
                    _hook(convert, file, moment, group, hook, project)
    left = [*(key for key in settings if key not in ("permissions", "hooks", "$schema", "enabledMcpjsonServers"))]
    if left := left + [f"permissions.{key}" for key in permissions if key not in ("deny", "ask", "allow")]:
        convert.plan.skip(f"{file}: {', '.join(left)}", "Remit has no such setting")


def _hook(
    convert: Converter, file: Path, moment: str, group: dict[str, Any], hook: dict[str, Any], project: Path | None
) -> None:
    if moment not in Hooks.model_fields:
        raise UsageError(f"Remit has hooks only for {', '.join(Hooks.model_fields)}")
    if hook.get("type", "command") != "command":
        raise UsageError(f"it is of the type {hook['type']}, and Remit runs only commands")
    command = " ".join([hook["command"], *map(shlex.quote, listed(hook.get("args")))])
    cautions = ["it would run for every call that it matches, whatever its `if` says"] * ("if" in hook)
    if project:  # or it would run in every folder, and there run whatever script has the same name
        place = shlex.quote(real(project).as_posix())
        command = f'test "$CLAUDE_PROJECT_DIR" = {place} || exit 0; cd {place} || exit; {command}'
        cautions.append("it runs unconfined in the project, where a run can change what it loads")
    elif re.search(r"(?<!\S)\.(\.?|claude)/", command):
        cautions.append("here it starts in the workspace, so its relative path will need changing")
    elif not re.search(r"[~/]|CLAUDE_PROJECT_DIR", command):
        cautions.append('here it starts in the workspace; `cd "$CLAUDE_PROJECT_DIR"` leads to the working folder')
    entry = {"matcher": group.get("matcher"), "command": command, "timeout": hook.get("timeout")}
    cautions += ["here, a failure of it blocks the call too"] * (moment == "PreToolUse")
    convert.setting(
        file, ("hooks", moment), {k: v for k, v in entry.items() if v}, held=True, caution="; ".join(cautions)
    )


def _servers(
    convert: Converter, file: Path, state: dict[str, Any], project: Path | None, shared: dict[str, Any]
) -> None:
    """A project's servers would here serve every folder, so they are held."""
    found: list[tuple[object, Any, str | None]]
    found = [(project / ".mcp.json", shared, str(real(project)))] if project else [(file, state, None)]
    for place, about in table(state, "projects").items():
        found += [(f"{file}#{place}", about, place)] if project in (None, Path(place)) else []
    for source, about, home in found:
        for name, server in table(about, "mcpServers").items():
            with convert.trying(f"{source}: server {name}"):
                in_seconds = {"timeout": server["timeout"] / 1000} if server.get("timeout") else {}
                start = {"cwd": home} if "command" in server else {}  # its relative paths are the project's
                convert.server(source, name, start | server | in_seconds, held=home is not None)

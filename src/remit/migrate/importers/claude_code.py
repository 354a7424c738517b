"""Read Claude Code's own folder, or a project's."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

from remit.core.errors import UsageError
from remit.migrate.import_plan import ImportPlan
from remit.migrate.importers.converter import Converter, Whose, as_list, load_settings, table_at
from remit.store.config.settings import Hooks
from remit.store.definitions.skills import as_one_line
from remit.store.formats import front_matter
from remit.store.fs.files import expand_home
from remit.store.fs.layout import real
from remit.store.secrets.secret_files import may_hold_secrets

MAX_IMPORT_DEPTH = 4
_KNOWN_ENTRIES = (
    "settings.json",
    "settings.local.json",
    "CLAUDE.md",
    "agents",
    "skills",
    "commands",
    "rules",
    "projects",
)
_AGENT_KEYS = ("description", "tools", "disallowedTools", "model", "maxTurns", "skills", "color")
_MODEL_ALIASES = ("haiku", "sonnet", "opus", "fable", "inherit")
_NOT_IMPORTED = {
    ".credentials.json": "it is a secret",
    "history.jsonl": "past conversations are not imported",
    "plugins": "plugins are not imported; `remit skills add` takes a plugin's skills",
    "output-styles": "Remit has no output styles; SOUL.md sets its manner",
}


def _home() -> Path:
    return expand_home(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude")


def read(plan: ImportPlan, path: Path | None, *, anyway: bool) -> None:
    """Add a Claude Code set-up to the plan. It has no version to check, and unknown settings are listed as skipped."""
    path = path or _home()
    if path == Path.home() or ((path / ".claude.json").exists() and (path / ".claude").is_dir()):
        path = path / ".claude"
    is_project = (path / ".claude").is_dir() or (path / ".mcp.json").exists() or (path / ".git").exists()
    project = path if is_project else None
    top = project / ".claude" if project else path
    user = _home() if project else top
    state_file = user / ".claude.json"
    if not state_file.exists() and (user.parent / ".claude.json").exists():
        state_file = user.parent / ".claude.json"
    servers_file = project / ".mcp.json" if project else state_file
    if not any((top / name).exists() for name in _KNOWN_ENTRIES) and not servers_file.exists():
        raise UsageError(f"{path} has no Claude Code set-up. Name its .claude folder, or a project.")
    settings = {file: load_settings(file) for file in (top / "settings.local.json", top / "settings.json")}
    state = load_settings(state_file)
    shared = load_settings(project / ".mcp.json") if project else {}
    converter = Converter(plan, "claude-code", *settings.values(), state, shared)
    whose: Whose = "unknown" if project else "owner"  # anyone who can commit may have written a project's

    if project:
        converter.skip_paths(project, {"CLAUDE.md": "Remit reads a folder's CLAUDE.md where it is"})
        _import_conventions(converter, project)
    else:
        converter.add_identity(
            "AGENTS.md", top / "CLAUDE.md", lambda text: _expand_imports(converter, text, top, MAX_IMPORT_DEPTH)
        )
    converter.add_skills_in(top / "skills")
    for folder, convert_one in (("rules", _import_rule), ("commands", _import_command), ("agents", _import_agent)):
        for file in sorted((top / folder).rglob("*.md")):
            with converter.skip_on_error(file):
                convert_one(converter, file, top / folder, front_matter.parse(converter.read_text(file)), whose)
    project_folder = re.sub(r"[^A-Za-z0-9]", "-", str(project)) if project else "*"
    memories = f"projects/{project_folder}/memory/**/*.md"
    for file in sorted({*user.glob(memories), *top.glob("agent-memory*/**/*.md")}):
        with converter.skip_on_error(file):
            _import_memory(converter, file, whose if "agent-memory" in file.parts else "owner")
    for file, values in settings.items():
        _import_settings(converter, file, values, top, project)
    _import_servers(converter, state_file, state, project, shared)
    converter.skip_paths(top, _NOT_IMPORTED)


def _expand_imports(converter: Converter, text: str, folder: Path, hops: int) -> str:
    """Replace each `@path` outside code with that file's text."""

    def expand(match: re.Match[str]) -> str:
        if not match["path"] or not hops:
            return match[0]
        path = folder / expand_home(match["path"])
        if not os.path.isfile(path):  # noqa: PTH113
            return match[0]
        with converter.skip_on_error(path):
            if may_hold_secrets(path):
                raise UsageError("it may hold a secret")
            return _expand_imports(converter, converter.read_text(path), path.parent, hops - 1).strip()
        return match[0]

    return re.sub(r"(?s)```.*?```|`[^`\n]+`|(?<!\S)@(?P<path>\S*[\w/])", expand, text)


def _import_conventions(converter: Converter, project: Path) -> None:
    """Make skills of the project's convention files that Remit does not read where they are."""
    for file, kind in ((project / ".claude" / "CLAUDE.md", "conventions"), (project / "CLAUDE.local.md", "local")):
        with converter.skip_on_error(file):
            body = converter.read_text(file).strip() if file.exists() else ""
            if body:
                about = f"How work is done in {project.name}. Use it when working on {project.name}."
                converter.add_skill(file, "skill", f"{project.name}-{kind}", {"description": about}, body)


def _import_rule(
    converter: Converter, file: Path, top: Path, parsed: front_matter.ParsedMarkdown, whose: Whose
) -> None:
    """Add a rule to AGENTS.md. One for certain files or one project becomes a skill, loaded only when needed."""
    paths = as_one_line(parsed.meta.get("paths"))
    if paths or whose != "owner":
        applies_to = f"files matching {paths}" if paths else top.parent.parent.name
        about = f"The rules on {file.stem.replace('-', ' ')}. Use them when working on {applies_to}."
        converter.add_skill(file, "skill", f"{file.stem}-rules", {"description": about}, parsed.body)
    else:
        converter.add_identity("AGENTS.md", file)


def _import_command(
    converter: Converter, file: Path, top: Path, parsed: front_matter.ParsedMarkdown, whose: Whose
) -> None:
    name = "-".join(file.relative_to(top).with_suffix("").parts)
    if (top.parent / "skills" / name).is_dir():
        raise UsageError("the skill of that name takes its place")
    first_paragraph = next((as_one_line(text).lstrip("# ") for text in parsed.body.split("\n\n") if text.strip()), name)
    meta = {"description": as_one_line(parsed.meta.get("description")) or first_paragraph[:300]}
    body = parsed.body
    arguments = re.findall(r"\w+", as_one_line(parsed.meta.get("arguments")))
    for number, argument in enumerate(arguments):
        body = re.sub(rf"\${argument}\b", f"$ARGUMENTS[{number}]", body)
    if arguments or re.search(r"\$\d\b", body):
        meta["argument-hint"] = " ".join(f"[{argument}]" for argument in arguments or ["arguments"])
    meta |= {key: parsed.meta[key] for key in ("argument-hint", "disable-model-invocation") if key in parsed.meta}
    converter.add_skill(file, "command", name, meta, body)
    unknown = sorted(set(parsed.meta) - set(meta) - {"name", "arguments"})
    converter.skip_keys(file, unknown, "a skill in Remit cannot grant tools or choose a model")


def _import_agent(
    converter: Converter, file: Path, top: Path, parsed: front_matter.ParsedMarkdown, whose: Whose
) -> None:
    if not parsed.meta.get("description"):
        raise UsageError("it has no description, which an agent needs")
    meta = {key: parsed.meta[key] for key in _AGENT_KEYS if key in parsed.meta}
    model = as_one_line(meta.get("model"))
    if model and model not in _MODEL_ALIASES:
        meta["model"] = f"anthropic:{model}"
    if parsed.meta.get("permissionMode") == "plan":
        meta["read_only"] = True
    if meta.get("tools") in ([], ""):  # which must not come to mean all of them
        meta["tools"] = ["find"]
    converter.add_agent(file, as_one_line(parsed.meta.get("name")) or file.stem, meta, parsed.body, whose)
    converter.skip_keys(file, sorted(set(parsed.meta) - set(meta) - {"name"}), "an agent has no such setting here")


def _import_memory(converter: Converter, file: Path, whose: Whose) -> None:
    parsed = front_matter.parse(converter.read_text(file))
    if file.name == "MEMORY.md":  # an index of the others, with perhaps some lines of its own
        body = re.sub(r"(?m)^\s*[-*] .*\]\([^)]*\.md\).*\n?", "", parsed.body)
        if re.search(r"(?m)^\s*[^#\s]", body):  # more than headings is left
            converter.add_note(file, file, body, whose)
        return
    meta = {"title": parsed.meta.get("name"), **parsed.meta, **table_at(parsed.meta, "metadata")}
    converter.add_note(file, file, parsed.body, whose, meta)


def _convert_permission(rule: str, base: Path) -> str:
    """Make a rule's path absolute. In Claude Code, one leading slash means the settings' own folder."""
    match = re.fullmatch(r"(Read|Edit|Write)\(/(?!/)(.*)\)", rule)
    if match:
        return f"{match[1]}(/{base.as_posix().rstrip('/')}/{match[2]})"
    return rule


def _import_settings(
    converter: Converter, file: Path, settings: dict[str, Any], top: Path, project: Path | None
) -> None:
    permissions = table_at(settings, "permissions")
    for verdict in ("deny", "ask", "allow"):
        for rule in as_list(permissions.get(verdict)):
            with converter.skip_on_error(f"{file}: {rule}"):
                converter.add_rule(file, verdict, _convert_permission(rule, project or top))
    for moment, groups in table_at(settings, "hooks").items():
        for group in as_list(groups):
            for hook in as_list(table_at(group).get("hooks")):
                with converter.skip_on_error(f"{file}: a {moment} hook"):
                    _import_hook(converter, file, moment, group, hook, project)
    unknown = [key for key in settings if key not in ("permissions", "hooks", "$schema", "enabledMcpjsonServers")]
    unknown += [f"permissions.{key}" for key in permissions if key not in ("deny", "ask", "allow")]
    converter.skip_keys(file, unknown, "Remit has no such setting")


def _import_hook(
    converter: Converter, file: Path, moment: str, group: dict[str, Any], hook: dict[str, Any], project: Path | None
) -> None:
    if moment not in Hooks.model_fields:
        raise UsageError(f"Remit has hooks only for {', '.join(Hooks.model_fields)}")
    if hook.get("type", "command") != "command":
        raise UsageError(f"it is of the type {hook['type']}, and Remit runs only commands")
    command = " ".join([hook["command"], *map(shlex.quote, as_list(hook.get("args")))])
    cautions = []
    if "if" in hook:
        cautions.append("it would run for every call that it matches, whatever its `if` says")
    if project:  # or it would run in every folder, and there run whatever script has the same name
        folder = shlex.quote(real(project).as_posix())
        command = f'test "$CLAUDE_PROJECT_DIR" = {folder} || exit 0; cd {folder} || exit; {command}'
        cautions.append("it runs unconfined in the project, where a run can change what it loads")
    elif re.search(r"(?<!\S)\.(\.?|claude)/", command):
        cautions.append("here it starts in the workspace, so its relative path will need changing")
    elif not re.search(r"[~/]|CLAUDE_PROJECT_DIR", command):
        cautions.append('here it starts in the workspace; `cd "$CLAUDE_PROJECT_DIR"` leads to the working folder')
    if moment == "PreToolUse":
        cautions.append("here, a failure of it blocks the call too")
    fields = {"matcher": group.get("matcher"), "command": command, "timeout": hook.get("timeout")}
    entry = {key: value for key, value in fields.items() if value}
    converter.add_setting(file, ("hooks", moment), entry, held=True, caution="; ".join(cautions))


def _import_servers(
    converter: Converter, file: Path, state: dict[str, Any], project: Path | None, shared: dict[str, Any]
) -> None:
    """Import the MCP servers. A project's are held, since in Remit they would serve every folder."""
    sources: list[tuple[object, Any, str | None]]
    sources = [(project / ".mcp.json", shared, str(real(project)))] if project else [(file, state, None)]
    for folder, config in table_at(state, "projects").items():
        if project in (None, Path(folder)):
            sources.append((f"{file}#{folder}", config, folder))
    for source, config, home in sources:
        for name, server in table_at(config, "mcpServers").items():
            with converter.skip_on_error(f"{source}: server {name}"):
                in_seconds = {"timeout": server["timeout"] / 1000} if server.get("timeout") else {}
                start = {"cwd": home} if "command" in server else {}  # its relative paths are the project's
                converter.add_server(source, name, start | server | in_seconds, held=home is not None)

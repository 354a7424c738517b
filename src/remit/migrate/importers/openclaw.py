"""Read OpenClaw's state folder, and the workspaces of its agents."""

import json
import os
import re
import shlex
import shutil
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import apsw

from remit.core.errors import UsageError
from remit.migrate.import_plan import ImportPlan
from remit.migrate.importers.converter import Converter, as_list, load_file, table_at, variable_name
from remit.store.fs import temporary
from remit.store.fs.files import expand_home

NEWEST_VERSION = (2026, 9)
MAX_INCLUDE_DEPTH = 10
_TOOLS = {
    "exec": ["shell"],
    "bash": ["shell"],
    "group:runtime": ["shell"],
    "read": ["read"],
    "write": ["write"],
    "edit": ["edit"],
    "apply_patch": ["edit"],
    "group:fs": ["read", "write", "edit"],
    "web_fetch": ["fetch"],
    "web_search": ["web_search"],
    "group:web": ["fetch", "web_search"],
    "memory_search": ["find"],
    "group:memory": ["find"],
    "sessions_spawn": ["delegate"],
}
_NOT_IMPORTED = {
    **dict.fromkeys(("credentials", ".env", "agents/*/agent/auth-profiles.json"), "it is a secret"),
    "agents/*/agent/openclaw-agent.sqlite": "it holds secrets and past conversations",
    "cron/*.migrated": "OpenClaw no longer uses it",
    "hooks/*": "it is a handler that runs inside OpenClaw's gateway",
    "extensions/*": "it runs inside OpenClaw",
}
_NOT_IMPORTED_FROM_WORKSPACE = {
    "BOOT.md": "Remit runs nothing as it starts; a trigger can do it on a schedule",
    "BOOTSTRAP.md": "it is OpenClaw's script for its first run",
    "DREAMS.md": "it is a report, not a memory",
    "hooks/*": _NOT_IMPORTED["hooks/*"],
}


def _home() -> Path:
    candidates = [os.environ.get("OPENCLAW_STATE_DIR") or "~/.openclaw", "~/.clawdbot", "~/.moltbot"]
    return next((path for path in map(expand_home, candidates) if path.is_dir()), expand_home(candidates[0]))


def _merge(one: Any, other: Any) -> Any:
    """Merge dictionaries deeply and join lists. For any other values, the second wins."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one | {key: _merge(one.get(key), value) for key, value in other.items()}
    if isinstance(one, list) and isinstance(other, list):
        return one + other
    return other


def _load_config(file: Path, depth: int = 0) -> Any:
    """Load a JSON5 configuration, with each `$include` expanded."""
    import json5

    def expand(value: Any) -> Any:
        if isinstance(value, list):
            return [expand(item) for item in value]
        if not isinstance(value, dict):
            return value
        included: Any = {}
        for name in as_list(value.get("$include")):
            path = file.parent / expand_home(str(name))
            if depth >= MAX_INCLUDE_DEPTH or not path.is_file():
                raise UsageError(f"{file} includes {path}, which is missing or includes itself. Nothing was imported.")
            included = _merge(included, _load_config(path, depth + 1))
        own = {key: expand(item) for key, item in value.items() if key != "$include"}
        return _merge(included, own) if own else included

    return expand(load_file(file, json5.loads))


def _read_database(path: Path) -> dict[str, list[Any]]:
    """Return the rows of each known table that exists. A copy is read, since SQLite writes beside what it opens."""
    queries = {
        "cron_jobs": "SELECT job_id, name, job_json FROM cron_jobs",
        "cron_job_scratch": "SELECT job_id, content FROM cron_job_scratch",
        "exec_approvals_config": "SELECT raw_json FROM exec_approvals_config",
    }
    with temporary.folder() as scratch:
        for part in (path, path.with_name(f"{path.name}-wal")):
            if part.exists():
                shutil.copyfile(part, Path(scratch, part.name))
        try:
            with closing(apsw.Connection(str(Path(scratch, path.name)))) as database:
                tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
                return {name: list(database.execute(query)) for name, query in queries.items() if name in tables}
        except apsw.Error as error:
            raise UsageError(
                f"{path} is damaged, or newer than this Remit knows ({error}). Nothing was imported."
            ) from error


def read(plan: ImportPlan, path: Path | None, *, anyway: bool) -> None:
    """Add an OpenClaw state folder to the plan. With `anyway`, read one that is newer than Remit knows."""
    home = path or _home()
    candidates = [home / f"{name}.json" for name in ("openclaw", "clawdbot", "moltbot")]
    file = next((candidate for candidate in candidates if candidate.exists()), candidates[0])
    database = home / "state" / "openclaw.sqlite"
    if not (file.exists() or (home / "workspace").exists() or database.exists()):
        raise UsageError(f"{home} is not an OpenClaw state folder: it has no openclaw.json, workspace or state.")
    config = table_at(_load_config(file))
    tables = _read_database(database)
    version = str(table_at(config, "meta").get("lastTouchedVersion", ""))
    if tuple(map(int, re.findall(r"\d+", version)[:2])) > NEWEST_VERSION and not anyway:
        raise UsageError(
            f"OpenClaw {version} wrote {file}. Remit knows up to {NEWEST_VERSION[0]}.{NEWEST_VERSION[1]}; "
            "--anyway reads it as that."
        )
    converter = Converter(plan, "openclaw", config)

    agent_names, workspace = _import_agents(converter, home, config)
    extra_folders = [expand_home(str(name)) for name in as_list(table_at(config, "skills", "load").get("extraDirs"))]
    for top in (home / "skills", *sorted(home.glob("agents/*/agent/workshop-skills")), *extra_folders):
        converter.add_skills_in(top, partial(_reason_if_disabled, config))
    has_heartbeat = _import_jobs(converter, home, tables, agent_names)
    heartbeat = workspace / "HEARTBEAT.md"
    with converter.skip_on_error(heartbeat):
        if not has_heartbeat and heartbeat.exists():
            every = str(table_at(config, "agents", "defaults", "heartbeat").get("every", "30m"))
            converter.add_job(
                heartbeat, "heartbeat", {"every": every}, _heartbeat_request(converter.read_text(heartbeat))
            )
    stored_approvals = [json.loads(text) for (text,) in tables.get("exec_approvals_config", ())]
    approvals = stored_approvals[0] if stored_approvals else load_file(home / "exec-approvals.json")
    _import_rules(converter, database, file, config, table_at(approvals))
    _import_settings(converter, file, config)
    converter.skip_paths(home, _NOT_IMPORTED)


def _import_jobs(converter: Converter, home: Path, tables: dict[str, list[Any]], agent_names: dict[str, str]) -> bool:
    """Import the jobs from the database, or else from the older jobs.json. Return whether one is a heartbeat."""
    if "cron_jobs" in tables:
        rows = tables["cron_jobs"]
    else:
        content = load_file(home / "cron" / "jobs.json")
        rows = [
            (table_at(job).get("id"), "", json.dumps(job)) for job in as_list(table_at(content).get("jobs", content))
        ]
    scratch = dict(tables.get("cron_job_scratch", ()))
    has_heartbeat = False
    for job_id, name, text in rows:
        source = f"{home / 'cron'}#{job_id}"
        with converter.skip_on_error(source):
            job = json.loads(text)
            if job["payload"]["kind"] == "heartbeat":
                has_heartbeat = True
            _import_job(
                converter, source, name or job.get("name") or job_id, job, scratch.get(job_id) or "", agent_names
            )
    return has_heartbeat


def _reason_if_disabled(config: dict[str, Any], folder: Path) -> str | None:
    return "it is turned off" if table_at(config, "skills", "entries", folder.name).get("enabled") is False else None


def _convert_tool_names(names: Any) -> list[str]:
    return list(dict.fromkeys(tool for name in as_list(names) for tool in _TOOLS.get(name, ())))


def _agent_entries(config: dict[str, Any]) -> dict[str, Any]:
    """Return each agent's configuration by its name. Older versions keep them in a list."""
    entries = table_at(config, "agents", "entries")
    if entries:
        return entries
    agents = as_list(table_at(config, "agents").get("list"))
    return {str(agent.get("id")): agent for agent in agents if isinstance(agent, dict)}


def _default_agent(agents: dict[str, Any]) -> str:
    for name, entry in agents.items():
        if table_at(entry).get("default"):
            return name
    return "main" if "main" in agents else next(iter(agents), "main")


def _import_agents(converter: Converter, home: Path, config: dict[str, Any]) -> tuple[dict[str, str], Path]:
    """Import the default agent as the workspace itself, and each other one as an agent.

    Return the others' names in Remit, and the default agent's folder.
    """
    agents = _agent_entries(config)
    default = _default_agent(agents)
    shared = table_at(config, "agents", "defaults").get("workspace")
    usual = home / expand_home(shared or os.environ.get("OPENCLAW_WORKSPACE_DIR") or "workspace")

    def folder_of(name: str) -> Path:
        own = table_at(agents.get(name)).get("workspace")
        if own:
            candidates = [home / expand_home(own)]
        else:
            candidates = [usual / name, home / f"workspace-{name}"]
            if name == default:
                candidates.append(usual)
        moved = home / candidates[-1].name  # a state folder that was copied still names the place where it was
        for candidate in (*candidates, moved):
            if (candidate / "AGENTS.md").exists() or (candidate / "SOUL.md").exists():
                return candidate
        return candidates[-1]

    names = {}
    for name in dict.fromkeys([default, *agents]):
        folder = folder_of(name)
        with converter.skip_on_error(folder):
            if not folder.is_dir():
                raise UsageError(f"the workspace of the agent {name} is not there")
            if name == default:
                converter.add_identity("IDENTITY.md", folder / "IDENTITY.md", _filled_in_fields)
                for ours, theirs in (("SOUL", "SOUL"), ("USER", "USER"), ("AGENTS", "AGENTS"), ("AGENTS", "TOOLS")):
                    converter.add_identity(f"{ours}.md", folder / f"{theirs}.md")
            else:
                names[name] = _import_agent(converter, name, table_at(agents[name]), folder)
            _import_memory(converter, folder)
            for top in (folder / "skills", folder / ".agents" / "skills"):
                converter.add_skills_in(top, partial(_reason_if_disabled, config))
            converter.skip_paths(folder, _NOT_IMPORTED_FROM_WORKSPACE)
    return names, folder_of(default)


def _import_agent(converter: Converter, name: str, entry: dict[str, Any], folder: Path) -> str:
    texts = [converter.read_text(folder / file) for file in ("SOUL.md", "AGENTS.md") if (folder / file).exists()]
    identity = (
        _filled_in_fields(converter.read_text(folder / "IDENTITY.md")) if (folder / "IDENTITY.md").exists() else ""
    )
    tools = table_at(entry, "tools")
    meta = {"description": entry.get("description") or f"{entry.get('name') or name}, an agent from OpenClaw."}
    meta["tools"] = _allowed_tools(tools["allow"]) if "allow" in tools else None
    meta["without"] = _convert_tool_names(tools.get("deny"))
    return converter.add_agent(folder, name, meta, "\n\n".join(filter(None, [identity, *texts])), "owner")


def _allowed_tools(names: Any) -> list[str]:
    """Convert an allow list. The result is never empty, since that would mean every tool."""
    return _convert_tool_names(names) or ["find"]


def _filled_in_fields(text: str) -> str:
    """Return the fields of IDENTITY.md that have a value, without the rest of OpenClaw's blank form."""
    pattern = r"(?m)^[ \t]*[-*] \**(Name|Creature|Vibe|Emoji|Theme)\**:\**[ \t]*+\n?[ \t]*([^\s_(*-].*)"
    return "\n".join(f"- {label}: {value.strip()}" for label, value in re.findall(pattern, text))


def _strip_comments(text: str) -> str:
    return re.sub(r"(?s)(?<![ \t])[ \t]*<!--.*?(-->|\Z)", lambda comment: "" if comment[1] else comment[0], text)


def _split_blocks(text: str) -> list[str]:
    """Split Markdown into headings, paragraphs and list items. Fenced code stays with what introduces it."""
    cuts = re.finditer(r"(?ms)(?:(?<!\s)|\n)\s*^[ \t]*(```|~~~).*?^[ \t]*\1|(?P<cut>\n\s*\n|^(?=[-*+] |#+ ))", text)
    ends = [0, *(cut.end() for cut in cuts if cut["cut"] is not None), len(text)]
    return [block for start, end in pairwise(ends) if (block := text[start:end].strip())]


def _memory_entries(text: str) -> list[str]:
    """Split MEMORY.md into entries, each prefixed with the subheading that it stands under."""
    entries = []
    heading = ""
    for block in _split_blocks(_strip_comments(text)):
        if re.match(r"#+ ", block):
            title, _, block = block.partition("\n")
            heading = title.lstrip("# ").strip() if title.startswith("##") else ""
        if block.strip():
            entry = re.sub(r"^[-*+] ", "", block.strip())
            entries.append(f"{heading}: {entry}" if heading else entry)
    return entries


def _import_memory(converter: Converter, folder: Path) -> None:
    curated = folder / "MEMORY.md"
    if curated.exists():
        with converter.skip_on_error(curated):
            converter.add_entries(curated, _memory_entries(converter.read_text(curated)), "owner")
    for path in sorted((folder / "memory").rglob("*.md")):
        with converter.skip_on_error(path):
            converter.add_note(path, path, converter.read_text(path), "unknown")


def _heartbeat_request(text: str) -> str:
    if not re.search(r"(?m)^[ \t]*[^#\s`]", _strip_comments(text)):
        raise UsageError("the heartbeat has nothing on its list")
    return f"Go through this list, and say only what needs the owner:\n\n{text}"


def _convert_schedule(schedule: dict[str, Any]) -> dict[str, Any]:
    """Return the front matter that makes a trigger fire on this schedule."""
    match schedule["kind"]:
        case "cron":  # of six fields, the first is its seconds
            return {"schedule": " ".join(schedule["expr"].split()[-5:]), "timezone": schedule.get("tz")}
        case "every":
            return {"every": f"{schedule['everyMs'] / 1000:.0f}s"}
        case "at":
            if "at" in schedule:
                at = datetime.fromisoformat(schedule["at"])
            else:
                at = datetime.fromtimestamp(schedule["atMs"] / 1000, UTC)
            return {"at": (at if at.tzinfo else at.replace(tzinfo=UTC)).isoformat()}
        case other:
            raise UsageError(f"Remit has no trigger of the kind {other}")


def _import_job(
    converter: Converter, source: str, name: str, job: dict[str, Any], scratch: str, agents: dict[str, str]
) -> None:
    schedule = job["schedule"]
    payload = job["payload"]
    meta: dict[str, Any] = {"description": job.get("description"), **_convert_schedule(schedule)}
    match payload["kind"]:
        case "agentTurn" | "systemEvent":
            body = payload.get("message") or payload["text"]
            meta["agent"] = agents.get(job.get("agentId", ""))
            allowed = payload.get("toolsAllow")
            is_restricted = allowed and "*" not in allowed and not payload.get("toolsAllowIsDefault")
            meta["tools"] = _allowed_tools(allowed) if is_restricted else None
        case "heartbeat":
            body = _heartbeat_request(scratch)
        case "command":
            body = ""
            meta |= {"script": shlex.join(payload["argv"]), "folder": payload.get("cwd")}
        case other:
            raise UsageError(f"its payload is a {other}, which runs only inside OpenClaw")
    meta["deliver"] = "terminal" if table_at(job, "delivery").get("mode") == "none" else None
    converter.add_job(source, name, meta, body)
    unknown = [key for key in ("model", "env", "input") if payload.get(key)]
    converter.skip_keys(source, unknown, "a trigger has no such setting")


def _import_rules(
    converter: Converter, source: Path, file: Path, config: dict[str, Any], approvals: dict[str, Any]
) -> None:
    for tool in _convert_tool_names(table_at(config, "tools").get("deny")):
        converter.add_rule(file, "deny", tool)
    for origin, policy in ((source, table_at(approvals, "defaults")), (file, table_at(config, "tools", "exec"))):
        if policy.get("security") == "deny":
            converter.add_rule(origin, "deny", "shell")
        elif policy.get("ask") == "always":
            converter.add_rule(origin, "ask", "shell")
    allowlist = []
    for agent in table_at(approvals, "agents").values():
        allowlist += as_list(table_at(agent).get("allowlist"))
    for entry in allowlist:
        with converter.skip_on_error(f"{source}: {table_at(entry).get('pattern')}"):
            if entry.get("argPattern"):
                raise UsageError("a rule cannot hold a regular expression, and without it this would allow more")
            # OpenClaw matches a program's path, and Remit matches the command as it is typed.
            program = Path(entry["pattern"]).name
            if "*" in program:
                raise UsageError("it does not name a single program")
            converter.add_rule(source, "allow", f"shell({program} *)")


def _import_settings(converter: Converter, file: Path, config: dict[str, Any]) -> None:
    defaults = table_at(config, "agents", "defaults")
    if defaults.get("userTimezone"):
        converter.add_setting(file, ("timezone",), defaults["userTimezone"])
    with converter.skip_on_error(f"{file}: model"):
        model = defaults.get("model")
        converter.add_model(
            file, [*as_list(table_at(model).get("primary", model)), *as_list(table_at(model).get("fallbacks"))]
        )
    for name, server in table_at(config, "mcp", "servers").items():
        with converter.skip_on_error(f"{file}: server {name}"):
            converter.add_server(file, name, _convert_server(server))
            converter.add_tool_filter(file, name, table_at(server, "toolFilter"))
    for number, mapping in enumerate(as_list(table_at(config, "hooks").get("mappings"))):
        source = f"{file}: hooks.mappings#{number}"
        with converter.skip_on_error(source):
            _import_webhook(converter, source, mapping)
    for name in table_at(config, "channels"):
        why = "it needs its secret; see docs/channels.md" if name == "telegram" else "Remit has no such channel"
        converter.plan.skip(f"{file}: channel {name}", why)
    known_sections = ("meta", "agents", "mcp", "channels", "skills", "tools", "hooks", "wizard")
    unknown = [key for key in config if key not in known_sections]
    for section, known in (("tools", ("deny", "exec")), ("hooks", ("mappings", "enabled"))):
        unknown += [f"{section}.{key}" for key in table_at(config, section) if key not in known]
    converter.skip_keys(file, unknown, "Remit has no such setting, or it is set by hand")


def _convert_secret_reference(key: str, value: Any) -> Any:
    """Turn an object that says where a secret is kept into a ${VARIABLE}. Return any other value as it is."""
    if not isinstance(value, dict):
        return value
    name = value["id"] if value.get("source") == "env" else variable_name(key)
    return f"${{{name}}}"


def _convert_server(server: dict[str, Any]) -> dict[str, Any]:
    converted: dict[str, Any] = {}
    for section in ("env", "headers"):
        converted[section] = {
            key: _convert_secret_reference(key, value) for key, value in table_at(server, section).items()
        }
    converted["disabled"] = server.get("enabled") is False
    converted["type"] = "sse" if server.get("transport") == "sse" else None
    converted["timeout"] = server.get("requestTimeoutMs", 0) / 1000
    return server | converted


def _import_webhook(converter: Converter, source: str, mapping: dict[str, Any]) -> None:
    if mapping.get("transform"):
        raise UsageError("its transform runs only inside OpenClaw")
    template = mapping.get("messageTemplate") or mapping["textTemplate"]
    body = re.sub(r"\{\{([^{}]*)\}\}", lambda field: f"({field[1].strip()}, in the webhook's body)", template)
    name = table_at(mapping, "match").get("path") or mapping.get("id") or "webhook"
    converter.add_job(source, name, {"webhook": True}, body)

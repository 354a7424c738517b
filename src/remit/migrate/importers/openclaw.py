"""Read OpenClaw's state folder, and the workspaces of its agents."""

import json
import os
import re
import shlex
import shutil
from contextlib import closing
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

import apsw

from remit.core.errors import UsageError
from remit.migrate.import_plan import ImportPlan
from remit.migrate.importers.converter import Converter, listed, loaded, table, variable
from remit.store.fs import temporary
from remit.store.fs.files import at_home

NEWEST = (2026, 9)
INCLUDES = 10  # deep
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
_LEFT = {
    **dict.fromkeys(("credentials", ".env", "agents/*/agent/auth-profiles.json"), "it is a secret"),
    "agents/*/agent/openclaw-agent.sqlite": "it holds secrets and past conversations",
    "cron/*.migrated": "OpenClaw has moved on from it",
    "hooks/*": "it is a handler that runs inside OpenClaw's gateway",
    "extensions/*": "it runs inside OpenClaw",
}
_LEFT_IN_A_WORKSPACE = {
    "BOOT.md": "Remit runs nothing as it starts; a trigger can do it on a schedule",
    "BOOTSTRAP.md": "it is OpenClaw's script for its first run",
    "DREAMS.md": "it is a report, and no memory",
    "hooks/*": _LEFT["hooks/*"],
}


def _home() -> Path:
    named = [os.environ.get("OPENCLAW_STATE_DIR") or "~/.openclaw", "~/.clawdbot", "~/.moltbot"]
    return next((each for each in map(at_home, named) if each.is_dir()), at_home(named[0]))


def _config(file: Path, depth: int = 0) -> Any:
    import json5

    def merged(one: Any, other: Any) -> Any:
        if isinstance(one, dict) and isinstance(other, dict):
            return one | {key: merged(one.get(key), each) for key, each in other.items()}
        return one + other if isinstance(one, list) and isinstance(other, list) else other

    def filled(value: Any) -> Any:
        if not isinstance(value, dict):
            return list(map(filled, value)) if isinstance(value, list) else value
        found: Any = {}
        for path in (file.parent / at_home(str(each)) for each in listed(value.get("$include"))):
            if depth >= INCLUDES or not path.is_file():
                raise UsageError(f"{file} includes {path}, which is missing or includes itself. Nothing was imported.")
            found = merged(found, _config(path, depth + 1))
        own = {key: filled(each) for key, each in value.items() if key != "$include"}
        return merged(found, own) if own else found

    return filled(loaded(file, json5.loads))


def _database(path: Path) -> dict[str, list[Any]]:
    """From a copy, since SQLite writes beside any file that it opens. A table that is not there is left out."""
    queries = {
        "cron_jobs": "SELECT job_id, name, job_json FROM cron_jobs",
        "cron_job_scratch": "SELECT job_id, content FROM cron_job_scratch",
        "exec_approvals_config": "SELECT raw_json FROM exec_approvals_config",
    }
    with temporary.folder() as scratch:
        for part in (each for each in (path, path.with_name(f"{path.name}-wal")) if each.exists()):
            shutil.copyfile(part, Path(scratch, part.name))
        try:
            with closing(apsw.Connection(str(Path(scratch, path.name)))) as database:
                there = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
                return {name: list(database.execute(query)) for name, query in queries.items() if name in there}
        except apsw.Error as error:
            raise UsageError(
                f"{path} is damaged, or newer than this Remit knows ({error}). Nothing was imported."
            ) from error


def read(plan: ImportPlan, path: Path | None, *, anyway: bool) -> None:
    home = path or _home()
    file = next(
        (each for name in ("openclaw", "clawdbot", "moltbot") if (each := home / f"{name}.json").exists()),
        home / "openclaw.json",
    )
    if not any(each.exists() for each in (file, home / "workspace", home / "state" / "openclaw.sqlite")):
        raise UsageError(f"{home} is no state folder of OpenClaw's: it has no openclaw.json, workspace or state.")
    config, tables = table(_config(file)), _database(database := home / "state" / "openclaw.sqlite")
    touched = str(table(config, "meta").get("lastTouchedVersion", ""))
    if tuple(map(int, re.findall(r"\d+", touched)[:2])) > NEWEST and not anyway:
        raise UsageError(
            f"OpenClaw {touched} wrote {file}. Remit knows up to {NEWEST[0]}.{NEWEST[1]}; --anyway reads it as that."
        )
    convert, defaults = Converter(plan, "openclaw", config), table(config, "agents", "defaults")

    names, workspace = _agents(convert, home, file, config)
    for top in (
        home / "skills",
        *sorted(home.glob("agents/*/agent/workshop-skills")),
        *(at_home(str(e)) for e in listed(table(config, "skills", "load").get("extraDirs"))),
    ):
        convert.skills_in(top, lambda folder: _turned_off(config, folder))
    old = loaded(home / "cron" / "jobs.json") if "cron_jobs" not in tables else None
    rows = tables.get("cron_jobs") or [
        (table(e).get("id"), "", json.dumps(e)) for e in listed(table(old).get("jobs", old))
    ]
    scratch, beats = dict(tables.get("cron_job_scratch", ())), False
    for number, name, text in rows:
        with convert.trying(source := f"{home / 'cron'}#{number}"):
            beats |= (job := json.loads(text))["payload"]["kind"] == "heartbeat"
            _job(convert, source, name or job.get("name") or number, job, scratch.get(number) or "", names)
    with convert.trying(heartbeat := workspace / "HEARTBEAT.md"):
        if not beats and heartbeat.exists():
            every = str(table(defaults, "heartbeat").get("every", "30m"))
            convert.job(heartbeat, "heartbeat", {"every": every}, _heartbeat(convert.text(heartbeat)))
    approvals = [json.loads(text) for (text,) in tables.get("exec_approvals_config", ())] or [
        loaded(home / "exec-approvals.json")
    ]
    _rules(convert, database, file, config, table(approvals[0]))
    _settings(convert, file, config)
    convert.leave(home, _LEFT)


def _turned_off(config: dict[str, Any], folder: Path) -> str | None:
    return "it is turned off" if table(config, "skills", "entries", folder.name).get("enabled") is False else None


def _ours(names: Any) -> list[str]:
    return list(dict.fromkeys(tool for name in listed(names) for tool in _TOOLS.get(name, ())))


def _agents(convert: Converter, home: Path, file: Path, config: dict[str, Any]) -> tuple[dict[str, str], Path]:
    """The default one becomes the workspace, and each other an agent. Returns their names here, and its folder."""
    agents = table(config, "agents", "entries") or {
        str(e.get("id")): e for e in listed(table(config, "agents").get("list")) if isinstance(e, dict)
    }
    first = next(
        (name for name in agents if table(agents[name]).get("default")),
        "main" if "main" in agents else next(iter(agents), "main"),
    )
    shared, names = table(config, "agents", "defaults").get("workspace"), {}
    usual = home / at_home(shared or os.environ.get("OPENCLAW_WORKSPACE_DIR") or "workspace")

    def place_of(name: str) -> Path:
        own = table(agents.get(name)).get("workspace")
        places = (
            [home / at_home(own)] if own else [usual / name, home / f"workspace-{name}", *[usual] * (name == first)]
        )
        # A state folder that was copied still names the place where it was.
        return next(
            (
                each
                for each in (*places, home / places[-1].name)
                if (each / "AGENTS.md").exists() or (each / "SOUL.md").exists()
            ),
            places[-1],
        )

    for name in dict.fromkeys([first, *agents]):
        with convert.trying(place := place_of(name)):
            if not place.is_dir():
                raise UsageError(f"the workspace of the agent {name} is not there")
            if name == first:
                convert.identity("IDENTITY.md", place / "IDENTITY.md", _filled_in)
                for ours, theirs in (("SOUL", "SOUL"), ("USER", "USER"), ("AGENTS", "AGENTS"), ("AGENTS", "TOOLS")):
                    convert.identity(f"{ours}.md", place / f"{theirs}.md")
            else:
                names[name] = _agent(convert, name, table(agents[name]), place)
            _memory(convert, place)
            for top in (place / "skills", place / ".agents" / "skills"):
                convert.skills_in(top, lambda folder: _turned_off(config, folder))
            convert.leave(place, _LEFT_IN_A_WORKSPACE)
    return names, place_of(first)


def _agent(convert: Converter, name: str, entry: dict[str, Any], place: Path) -> str:
    texts = [convert.text(place / each) for each in ("SOUL.md", "AGENTS.md") if (place / each).exists()]
    identity = _filled_in(convert.text(place / "IDENTITY.md")) if (place / "IDENTITY.md").exists() else ""
    tools = table(entry, "tools")
    meta = {"description": entry.get("description") or f"{entry.get('name') or name}, an agent from OpenClaw."}
    meta |= {
        "tools": ("allow" in tools and (_ours(tools["allow"]) or ["find"])) or None,
        "without": _ours(tools.get("deny")),
    }
    return convert.agent(place, name, meta, "\n\n".join(filter(None, [identity, *texts])), "owner")


def _filled_in(text: str) -> str:
    """The labels that have a value. The rest is OpenClaw's form."""
    found = re.findall(r"(?m)^[ \t]*[-*] \**(Name|Creature|Vibe|Emoji|Theme)\**:\**[ \t]*+\n?[ \t]*([^\s_(*-].*)", text)
    return "\n".join(f"- {label}: {value.strip()}" for label, value in found)


def _uncommented(text: str) -> str:
    return re.sub(r"(?s)(?<![ \t])[ \t]*<!--.*?(-->|\Z)", lambda comment: "" if comment[1] else comment[0], text)


def _blocks(text: str) -> list[str]:
    """Headings, paragraphs and the items of lists. Fenced code stays whole, with what introduces it."""
    cuts = re.finditer(r"(?ms)(?:(?<!\s)|\n)\s*^[ \t]*(```|~~~).*?^[ \t]*\1|(?P<cut>\n\s*\n|^(?=[-*+] |#+ ))", text)
    ends = [0, *(each.end() for each in cuts if each["cut"] is not None), len(text)]
    return [block for start, end in pairwise(ends) if (block := text[start:end].strip())]


def _memory(convert: Converter, place: Path) -> None:
    if (curated := place / "MEMORY.md").exists():
        with convert.trying(curated):
            text = _uncommented(convert.text(curated))
            entries, heading = [], ""
            for block in _blocks(text):
                title, _, rest = block.partition("\n") if re.match(r"#+ ", block) else ("", "", block)
                heading = title.lstrip("# ").strip() * title.startswith("##") if title else heading
                entries += [f"{heading}: " * bool(heading) + re.sub(r"^[-*+] ", "", rest.strip())] * bool(rest.strip())
            convert.entries(curated, entries, "owner")
    for path in sorted((place / "memory").rglob("*.md")):
        with convert.trying(path):
            convert.note(path, path, convert.text(path), "unknown")


def _heartbeat(text: str) -> str:
    if not re.search(r"(?m)^[ \t]*[^#\s`]", _uncommented(text)):
        raise UsageError("the heartbeat has nothing on its list")
    return f"Go through this list, and say only what needs the owner:\n\n{text}"


def _job(convert: Converter, source: str, name: str, job: dict[str, Any], scratch: str, agents: dict[str, str]) -> None:
    schedule, payload = job["schedule"], job["payload"]
    meta: dict[str, Any] = {"description": job.get("description")}
    match schedule["kind"]:
        case "cron":  # of six fields, the first is its seconds
            meta |= {"schedule": " ".join(schedule["expr"].split()[-5:]), "timezone": schedule.get("tz")}
        case "every":
            meta["every"] = f"{schedule['everyMs'] / 1000:.0f}s"
        case "at":
            at = (
                datetime.fromisoformat(schedule["at"])
                if "at" in schedule
                else datetime.fromtimestamp(schedule["atMs"] / 1000, UTC)
            )
            meta["at"] = (at if at.tzinfo else at.replace(tzinfo=UTC)).isoformat()
        case other:
            raise UsageError(f"Remit has no trigger of the kind {other}")
    match payload["kind"]:
        case "agentTurn" | "systemEvent":
            body, only = payload.get("message") or payload["text"], payload.get("toolsAllow")
            meta["agent"] = agents.get(job.get("agentId", ""))
            meta["tools"] = (
                (_ours(only) or ["find"])
                if only and "*" not in only and not payload.get("toolsAllowIsDefault")
                else None
            )
        case "heartbeat":
            body = _heartbeat(scratch)
        case "command":
            body, meta["script"], meta["folder"] = "", shlex.join(payload["argv"]), payload.get("cwd")
        case other:
            raise UsageError(f"its payload is a {other}, which runs only inside OpenClaw")
    meta["deliver"] = "terminal" if table(job, "delivery").get("mode") == "none" else None
    convert.job(source, name, meta, body)
    if left := [key for key in ("model", "env", "input") if payload.get(key)]:
        convert.plan.skip(f"{source}: {', '.join(left)}", "a trigger has no such setting")


def _rules(convert: Converter, source: Path, file: Path, config: dict[str, Any], approvals: dict[str, Any]) -> None:
    for tool in _ours(table(config, "tools").get("deny")):
        convert.rule(file, "deny", tool)
    for where, policy in ((source, table(approvals, "defaults")), (file, table(config, "tools", "exec"))):
        if policy.get("security") == "deny" or policy.get("ask") == "always":
            convert.rule(where, "deny" if policy.get("security") == "deny" else "ask", "shell")
    for entry in (e for agent in table(approvals, "agents").values() for e in listed(table(agent).get("allowlist"))):
        with convert.trying(f"{source}: {table(entry).get('pattern')}"):
            if entry.get("argPattern"):
                raise UsageError("a rule cannot hold a regular expression, and without it this would allow more")
            # There a pattern is a program's path, and here what is typed.
            if "*" in (program := Path(entry["pattern"]).name):
                raise UsageError("it names no one program")
            convert.rule(source, "allow", f"shell({program} *)")


def _settings(convert: Converter, file: Path, config: dict[str, Any]) -> None:
    defaults = table(config, "agents", "defaults")
    if zone := defaults.get("userTimezone"):
        convert.setting(file, ("timezone",), zone)
    with convert.trying(f"{file}: model"):
        model = defaults.get("model")
        convert.model(file, [*listed(table(model).get("primary", model)), *listed(table(model).get("fallbacks"))])
    for name, server in table(config, "mcp", "servers").items():
        with convert.trying(f"{file}: server {name}"):
            # A secret may be an object that says where it is kept.
            tables = {
                key: {
                    k: f"${{{v['id'] if v.get('source') == 'env' else variable(k)}}}" if isinstance(v, dict) else v
                    for k, v in table(server, key).items()
                }
                for key in ("env", "headers")
            }
            ours = {
                "disabled": server.get("enabled") is False,
                "type": "sse" if server.get("transport") == "sse" else None,
            }
            convert.server(file, name, server | tables | ours | {"timeout": server.get("requestTimeoutMs", 0) / 1000})
            convert.tool_filter(file, name, table(server, "toolFilter"))
    for number, mapping in enumerate(listed(table(config, "hooks").get("mappings"))):
        with convert.trying(source := f"{file}: hooks.mappings#{number}"):
            if mapping.get("transform"):
                raise UsageError("its transform runs only inside OpenClaw")
            body = re.sub(
                r"\{\{([^{}]*)\}\}",
                lambda field: f"({field[1].strip()}, in the webhook's body)",
                mapping.get("messageTemplate") or mapping["textTemplate"],
            )
            convert.job(
                source, table(mapping, "match").get("path") or mapping.get("id") or "webhook", {"webhook": True}, body
            )
    for name in table(config, "channels"):
        convert.plan.skip(
            f"{file}: channel {name}",
            "it needs its secret; see docs/channels.md" if name == "telegram" else "Remit has no such channel",
        )
    left = [
        key for key in config if key not in ("meta", "agents", "mcp", "channels", "skills", "tools", "hooks", "wizard")
    ]
    if left := left + [
        f"{top}.{key}"
        for top, read_ in (("tools", ("deny", "exec")), ("hooks", ("mappings", "enabled")))
        for key in table(config, top)
        if key not in read_
    ]:
        convert.plan.skip(f"{file}: {', '.join(left)}", "Remit has no such setting, or it is set by hand")

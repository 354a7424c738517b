"""Read a Hermes home."""

import hashlib
import os
import re
import shlex
from datetime import datetime
from pathlib import Path
from typing import Any

from remit.core.errors import UsageError
from remit.guard.hooks import HERMES_MOMENTS, HERMES_TOOLS
from remit.migrate.import_plan import ImportPlan
from remit.migrate.importers.converter import Converter, as_list, load_file, load_settings, table_at
from remit.store.fs.files import expand_home

NEWEST_VERSION = 33  # version of config.yaml; that of Hermes 0.19
_STOCK_SOUL = "You are Hermes Agent, an intelligent AI assistant created by Nous Research."
_KNOWN_KEYS = (
    "_config_version",
    "model",
    "timezone",
    "skills",
    "approvals",
    "command_allowlist",
    "hooks",
    "quick_commands",
    "mcp_servers",
)
_NOT_IMPORTED = {
    **dict.fromkeys((".env", "auth.json", "mcp-tokens", "pairing"), "it is a secret"),
    **dict.fromkeys(("state.db", "sessions"), "past conversations are not imported"),
    "pending": "it was never approved",
    "hooks": "these are Python handlers that run inside Hermes's gateway",
    "plugins": "these run inside Hermes",
    "profiles/*": "it is a home of its own; name it to import it",
}


def _parse_yaml(text: str) -> Any:
    from remit.store.formats import safe_yaml

    return safe_yaml.load(text, version=(1, 1))  # as Hermes does, for which `enabled: no` is false


def _home() -> Path:
    usual = Path(os.environ.get("LOCALAPPDATA", "~"), "hermes") if os.name == "nt" else Path("~/.hermes")
    home = expand_home(os.environ.get("HERMES_HOME") or usual)
    profile = home / "profiles" / (load_file(home / "active_profile", str.strip) or "default")
    return profile if profile.is_dir() else home


def read(plan: ImportPlan, path: Path | None, *, anyway: bool) -> None:
    """Add a Hermes home to the plan. With `anyway`, read one that is newer than Remit knows."""
    home = path or _home()
    if not any((home / name).exists() for name in ("config.yaml", "memories", "cron")):
        raise UsageError(f"{home} is not a Hermes home folder: it has no config.yaml, memories or cron.")
    file = home / "config.yaml"
    jobs_file = home / "cron" / "jobs.json"
    config = load_settings(file, _parse_yaml)
    jobs = load_file(jobs_file) or []
    version = config.get("_config_version")
    if isinstance(version, int) and version > NEWEST_VERSION and not anyway:
        raise UsageError(
            f"{file} has version {version}, and this Remit knows up to {NEWEST_VERSION}. --anyway reads it as that."
        )
    if isinstance(jobs, dict):
        jobs = jobs.get("jobs")
    if not isinstance(jobs, list):
        raise UsageError(f"{jobs_file} has no list of jobs. Nothing was imported.")
    converter = Converter(plan, "hermes", config)

    converter.add_identity("SOUL.md", home / "SOUL.md", _unless_stock_soul)
    converter.add_identity("USER.md", home / "memories" / "USER.md", _as_bullets)
    memory = home / "memories" / "MEMORY.md"
    with converter.skip_on_error(memory):
        if memory.exists():
            converter.add_entries(memory, _split_entries(converter.read_text(memory)), "owner")
    _import_skills(converter, home, table_at(config, "skills"))
    for job in jobs:
        source = f"{jobs_file}#{table_at(job).get('id')}"
        with converter.skip_on_error(source):
            _import_job(converter, source, home, job, config.get("timezone"))
    with converter.skip_on_error(file):
        _import_settings(converter, file, config)
    _import_rules(converter, file, config)
    for name, server in table_at(config, "mcp_servers").items():
        with converter.skip_on_error(f"{file}: server {name}"):
            entry = server | {"disabled": server.get("enabled") is False, "type": server.get("transport")}
            converter.add_server(file, name, entry)
            converter.add_tool_filter(file, name, table_at(server, "tools"))
    for moment, hooks in table_at(config, "hooks").items():
        for hook in [hooks] if isinstance(hooks, dict) else as_list(hooks):
            with converter.skip_on_error(f"{file}: a {moment} hook"):
                _import_hook(converter, file, moment, hook)
    converter.skip_paths(home, _NOT_IMPORTED)


def _unless_stock_soul(text: str) -> str:
    return "" if text.startswith(_STOCK_SOUL) and "\n" not in text.strip() else text


def _as_bullets(text: str) -> str:
    return "\n".join(f"- {entry}" for entry in _split_entries(text))


def _split_entries(text: str) -> list[str]:
    return [entry.strip() for entry in re.split(r"\n\s*§\s*\n", text) if entry.strip()]


def _skill_hash(folder: Path) -> str:
    """Hash a skill's folder as Hermes does for the skills that it ships."""
    checksum = hashlib.md5(usedforsecurity=False)
    for path in sorted(entry for entry in folder.rglob("*") if entry.is_file()):
        checksum.update(str(path.relative_to(folder)).encode() + path.read_bytes())
    return checksum.hexdigest()


def _import_skills(converter: Converter, home: Path, settings: dict[str, Any]) -> None:
    manifest = load_file(home / "skills" / ".bundled_manifest", str.split) or []
    bundled = {line.rpartition(":")[2] for line in manifest}

    def left_out(folder: Path) -> str | None:
        if folder.name in as_list(settings.get("disabled")):
            return "it is turned off"
        if bundled and _skill_hash(folder) in bundled:
            return "it comes with Hermes, unchanged, and is written for its tools"
        return None

    external = [home / expand_home(os.path.expandvars(str(name))) for name in as_list(settings.get("external_dirs"))]
    for top in (home / "skills", *external):
        converter.add_skills_in(top, left_out)


def _convert_schedule(schedule: dict[str, Any], zone: str | None) -> dict[str, Any]:
    """Return the front matter that makes a trigger fire on this schedule."""
    match schedule["kind"]:
        case "cron":  # a sixth field is its seconds
            return {"schedule": " ".join(schedule["expr"].split()[:5]), "timezone": zone}
        case "interval":
            return {"every": f"{schedule['minutes']}m"}
        case "once":
            if "+" in schedule["run_at"]:
                return {"at": schedule["run_at"]}
            return {"at": datetime.fromisoformat(schedule["run_at"]).astimezone().isoformat()}
        case other:
            raise UsageError(f"a schedule of the kind {other} is not known here")


def _import_job(converter: Converter, source: str, home: Path, job: dict[str, Any], zone: str | None) -> None:
    schedule = job["schedule"]
    repeat = table_at(job, "repeat")
    if job.get("state") == "completed" or (repeat.get("times") and repeat.get("completed", 0) >= repeat["times"]):
        raise UsageError("it has run as often as it was meant to")
    meta = _convert_schedule(schedule, zone)
    scripts = {}
    if job.get("script"):
        path = (home / "scripts" / expand_home(job["script"])).resolve()
        if not path.is_relative_to((home / "scripts").resolve()):
            raise UsageError("its script is outside Hermes's scripts/")
        content = converter.copy_file(path)
        name = f"triggers/scripts/{job['id']}-{path.name}"
        scripts[name] = content
        interpreter = "bash" if path.suffix in (".sh", ".bash") else "python3"
        command = shlex.join([interpreter, str(converter.plan.layout.root / name)])
        meta["script" if job.get("no_agent") else "guard"] = command  # a guard's output goes with the request
    deliver = job.get("deliver")
    meta |= {"folder": job.get("workdir"), "deliver": "terminal" if deliver == "local" else None}
    skills = ", ".join(as_list(job.get("skills") or job.get("skill")))
    preamble = f"Use these skills: {skills}.\n\n" if skills else ""
    body = preamble + (job.get("prompt") or "")
    converter.add_job(source, job.get("name") or job["id"], meta, body, scripts)
    if deliver not in (None, "", "local"):
        converter.plan.skip(f"{source}: deliver {deliver}", "its results go to you, by the channels that Remit has")
    unknown = [key for key in ("model", "context_from", "enabled_toolsets") if job.get(key)]
    if repeat.get("times") and schedule["kind"] != "once":
        unknown.append("repeat")
    converter.skip_keys(source, unknown, "a trigger has no such setting")


def _import_settings(converter: Converter, file: Path, config: dict[str, Any]) -> None:
    if config.get("timezone"):
        converter.add_setting(file, ("timezone",), config["timezone"])
    model = config["model"] if isinstance(config.get("model"), dict) else {"default": config.get("model")}
    name = model.get("default")
    if name:
        provider = model.get("provider") or "auto"
        is_full_name = provider == "auto" or name.startswith(f"{provider}/")
        converter.add_model(file, [name if is_full_name else f"{provider}/{name}"])
    for name, command in table_at(config, "quick_commands").items():
        source = f"{file}: quick command {name}"
        with converter.skip_on_error(source):
            if command.get("type") != "exec":
                raise UsageError("it only stands for another command of Hermes's")
            meta = {"description": f"Run the command {name}.", "disable-model-invocation": True}
            converter.add_skill(
                source, "command", name, meta, f"Run this, and show its output:\n\n    {command['command']}"
            )
    unknown = [key for key in config if key not in _KNOWN_KEYS]
    for section, known in (("approvals", ("deny",)), ("skills", ("disabled", "external_dirs"))):
        unknown += [f"{section}.{key}" for key in table_at(config, section) if key not in known]
    converter.skip_keys(file, unknown, "Remit has no such setting, or it is set by hand")


def _import_rules(converter: Converter, file: Path, config: dict[str, Any]) -> None:
    for pattern in as_list(table_at(config, "approvals").get("deny")):
        converter.add_rule(file, "deny", f"shell({pattern})")
    for pattern in as_list(config.get("command_allowlist")):
        caution = "" if "*" in str(pattern) else "it may name a kind of danger rather than a command"
        converter.add_setting(file, ("rules", "allow"), f"shell({pattern})", held=True, caution=caution)


def _import_hook(converter: Converter, file: Path, hermes_moment: str, hook: dict[str, Any]) -> None:
    moment = next((ours for ours, theirs in HERMES_MOMENTS.items() if theirs == hermes_moment), None)
    if not moment:
        raise UsageError(f"Remit has hooks only for {', '.join(HERMES_MOMENTS.values())}")
    entry = {"command": hook["command"], "dialect": "hermes"}
    if hook.get("timeout"):
        entry["timeout"] = hook["timeout"]
    matcher = hook.get("matcher")
    if matcher:
        tools = [ours for ours, theirs in HERMES_TOOLS.items() if re.fullmatch(matcher, theirs)]
        if not tools:
            raise UsageError(f"Remit has no tool that stands for {matcher}")
        entry["matcher"] = "|".join(tools)
    converter.add_setting(file, ("hooks", moment), entry, held=True)

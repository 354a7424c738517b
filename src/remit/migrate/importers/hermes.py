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
from remit.migrate.importers.converter import Converter, listed, loaded, settings_in, table
from remit.store.fs.files import at_home

NEWEST = 33  # version of config.yaml; that of Hermes 0.19
_STOCK = "You are Hermes Agent, an intelligent AI assistant created by Nous Research."
_READ = (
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
_LEFT = {
    **dict.fromkeys((".env", "auth.json", "mcp-tokens", "pairing"), "it is a secret"),
    **dict.fromkeys(("state.db", "sessions"), "past conversations are not brought"),
    "pending": "it was never approved",
    "hooks": "these are Python handlers that run inside Hermes's gateway",
    "plugins": "these run inside Hermes",
    "profiles/*": "it is a home of its own; name it to import it",
}


def _yaml(text: str) -> Any:
    from remit.store.formats import safe_yaml

    return safe_yaml.load(text, version=(1, 1))  # as Hermes does, for which `enabled: no` is false


def _home() -> Path:
    usual = Path(os.environ.get("LOCALAPPDATA", "~"), "hermes") if os.name == "nt" else Path("~/.hermes")
    home = at_home(os.environ.get("HERMES_HOME") or usual)
    profile = home / "profiles" / (loaded(home / "active_profile", str.strip) or "default")
    return profile if profile.is_dir() else home


def read(plan: ImportPlan, path: Path | None, *, anyway: bool) -> None:
    home = path or _home()
    if not any((home / each).exists() for each in ("config.yaml", "memories", "cron")):
        raise UsageError(f"{home} is no home of Hermes's: it has no config.yaml, memories or cron.")
    config, jobs = settings_in(file := home / "config.yaml", _yaml), loaded(home / "cron" / "jobs.json") or []
    if isinstance(found := config.get("_config_version"), int) and found > NEWEST and not anyway:
        raise UsageError(f"{file} has version {found}, and this Remit knows up to {NEWEST}. --anyway reads it as that.")
    if not isinstance(jobs := jobs.get("jobs") if isinstance(jobs, dict) else jobs, list):
        raise UsageError(f"{home / 'cron' / 'jobs.json'} has no list of jobs. Nothing was imported.")
    convert = Converter(plan, "hermes", config)

    convert.identity(
        "SOUL.md", home / "SOUL.md", lambda text: "" if text.startswith(_STOCK) and "\n" not in text.strip() else text
    )
    convert.identity("USER.md", home / "memories" / "USER.md", lambda text: "\n".join(f"- {e}" for e in _entries(text)))
    with convert.trying(memory := home / "memories" / "MEMORY.md"):
        convert.entries(memory, _entries(convert.text(memory)) if memory.exists() else [], "owner")
    _skills(convert, home, table(config, "skills"))
    for job in jobs:
        with convert.trying(source := f"{home / 'cron' / 'jobs.json'}#{table(job).get('id')}"):
            _job(convert, source, home, job, config.get("timezone"))
    with convert.trying(file):
        _settings(convert, file, config)
    _rules(convert, file, config)
    for name, server in table(config, "mcp_servers").items():
        with convert.trying(f"{file}: server {name}"):
            convert.server(
                file, name, server | {"disabled": server.get("enabled") is False, "type": server.get("transport")}
            )
            convert.tool_filter(file, name, table(server, "tools"))
    for moment, hooks in table(config, "hooks").items():
        for hook in [hooks] if isinstance(hooks, dict) else listed(hooks):
            with convert.trying(f"{file}: a {moment} hook"):
                _hook(convert, file, moment, hook)
    convert.leave(home, _LEFT)


def _entries(text: str) -> list[str]:
    return [each.strip() for each in re.split(r"\n\s*§\s*\n", text) if each.strip()]


def _hash(folder: Path) -> str:
    """As Hermes notes it for a skill that it came with."""
    found = hashlib.md5(usedforsecurity=False)
    for path in sorted(each for each in folder.rglob("*") if each.is_file()):
        found.update(str(path.relative_to(folder)).encode() + path.read_bytes())
    return found.hexdigest()


def _skills(convert: Converter, home: Path, settings: dict[str, Any]) -> None:
    manifest = loaded(home / "skills" / ".bundled_manifest", str.split) or []
    bundled = {line.rpartition(":")[2] for line in manifest}

    def left_out(folder: Path) -> str | None:
        if folder.name in listed(settings.get("disabled")):
            return "it is turned off"
        return (
            "it comes with Hermes, unchanged, and is written for its tools"
            if bundled and _hash(folder) in bundled
            else None
        )

    for top in (
        home / "skills",
        *(home / at_home(os.path.expandvars(str(e))) for e in listed(settings.get("external_dirs"))),
    ):
        convert.skills_in(top, left_out)


def _job(convert: Converter, source: str, home: Path, job: dict[str, Any], zone: str | None) -> None:
    schedule, repeat, scripts = job["schedule"], table(job, "repeat"), {}
    if job.get("state") == "completed" or (repeat.get("times") and repeat.get("completed", 0) >= repeat["times"]):
        raise UsageError("it has run as often as it was meant to")
    match schedule["kind"]:
        case "cron":  # a sixth field is its seconds
            meta = {"schedule": " ".join(schedule["expr"].split()[:5]), "timezone": zone}
        case "interval":
            meta = {"every": f"{schedule['minutes']}m"}
        case "once":
            meta = {
                "at": datetime.fromisoformat(schedule["run_at"]).astimezone().isoformat()
                if "+" not in schedule["run_at"]
                else schedule["run_at"]
            }
        case other:
            raise UsageError(f"a schedule of the kind {other} is not known here")
    if script := job.get("script"):
        if not (path := (home / "scripts" / at_home(script)).resolve()).is_relative_to((home / "scripts").resolve()):
            raise UsageError("its script is outside Hermes's scripts/")
        scripts[name := f"triggers/scripts/{job['id']}-{path.name}"] = convert.copied(path)
        command = shlex.join(
            ["bash" if path.suffix in (".sh", ".bash") else "python3", str(convert.plan.layout.root / name)]
        )
        meta["script" if job.get("no_agent") else "guard"] = command  # a guard's output goes with the request
    meta |= {"folder": job.get("workdir"), "deliver": "terminal" if job.get("deliver") == "local" else None}
    skills = ", ".join(listed(job.get("skills") or job.get("skill")))
    body = f"Use these skills: {skills}.\n\n" * bool(skills) + (job.get("prompt") or "")
    convert.job(source, job.get("name") or job["id"], meta, body, scripts)
    if (target := job.get("deliver")) not in (None, "", "local"):
        convert.plan.skip(f"{source}: deliver {target}", "its results go to you, by the channels that Remit has")
    left = [key for key in ("model", "context_from", "enabled_toolsets") if job.get(key)]
    if left := left + ["repeat"] * bool(repeat.get("times") and schedule["kind"] != "once"):
        convert.plan.skip(f"{source}: {', '.join(left)}", "a trigger has no such setting")


def _settings(convert: Converter, file: Path, config: dict[str, Any]) -> None:
    if zone := config.get("timezone"):
        convert.setting(file, ("timezone",), zone)
    model = config["model"] if isinstance(config.get("model"), dict) else {"default": config.get("model")}
    if name := model.get("default"):
        provider = model.get("provider") or "auto"
        whole = provider == "auto" or name.startswith(f"{provider}/")
        convert.model(file, [name if whole else f"{provider}/{name}"])
    for name, command in table(config, "quick_commands").items():
        with convert.trying(source := f"{file}: quick command {name}"):
            if command.get("type") != "exec":
                raise UsageError("it only stands for another command of Hermes's")
            meta = {"description": f"Run the command {name}.", "disable-model-invocation": True}
            convert.skill(source, "command", name, meta, f"Run this, and show its output:\n\n    {command['command']}")
    left = [key for key in config if key not in _READ]
    for top, known in (("approvals", ("deny",)), ("skills", ("disabled", "external_dirs"))):
        left += [f"{top}.{key}" for key in table(config, top) if key not in known]
    if left:
        convert.plan.skip(f"{file}: {', '.join(map(str, left))}", "Remit has no such setting, or it is set by hand")


def _rules(convert: Converter, file: Path, config: dict[str, Any]) -> None:
    for pattern in listed(table(config, "approvals").get("deny")):
        convert.rule(file, "deny", f"shell({pattern})")
    for pattern in listed(config.get("command_allowlist")):
        convert.setting(
            file,
            ("rules", "allow"),
            f"shell({pattern})",
            held=True,
            caution="it may name a kind of danger, and no command" * ("*" not in str(pattern)),
        )


def _hook(convert: Converter, file: Path, theirs: str, hook: dict[str, Any]) -> None:
    if not (moment := next((ours for ours, name in HERMES_MOMENTS.items() if name == theirs), None)):
        raise UsageError(f"Remit has hooks only for {', '.join(HERMES_MOMENTS.values())}")
    entry = {"command": hook["command"], "dialect": "hermes"} | (
        {"timeout": hook["timeout"]} if hook.get("timeout") else {}
    )
    if matcher := hook.get("matcher"):
        if not (tools := [ours for ours, name in HERMES_TOOLS.items() if re.fullmatch(matcher, name)]):
            raise UsageError(f"Remit has no tool that stands for {matcher}")
        entry["matcher"] = "|".join(tools)
    convert.setting(file, ("hooks", moment), entry, held=True)

"""Ask a trigger's guard whether there is anything to do, before any model is called. Also runs a trigger's scripts."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from remit.core import registry
from remit.core.errors import RemitError
from remit.core.plugin import TriggerCondition
from remit.core.threads import in_thread
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.guard import pinned_scripts
from remit.store.config.environment import environ
from remit.store.fs.files import display_path
from remit.triggers import file_watch
from remit.triggers.definitions import Trigger
from remit.triggers.host import TriggerHost

# What a guard or a watch found, as JSON. "pieces" are the run's inputs. Other keys say how far it has got.
GuardFindings = dict[str, Any]
MAX_LISTED_FILES = 200
_RECENT_FIRINGS = 5
_CRASH_OUTPUT = re.compile(r"(?m)^(Traceback \(most recent|\w*Error\b.*: |\s+at .*:\d+)")


def build_input(name: str, text: str, trust: Trust) -> dict[str, Any]:
    """Build an input for the trigger's run, as JSON."""
    part = PromptPart(layer="working", name=name, text=text, why="it set the trigger off", trust=trust, outside=True)
    return part.model_dump(mode="json")


def build_file_list(host: TriggerHost, trigger: Trigger, title: str, paths: Sequence[str]) -> dict[str, Any]:
    """Build an input that lists files. It is only as trusted as they are, since a name is its author's text too."""
    host.labels.catch_up()
    lines = []
    trust = Trust.MEDIUM
    for path in map(Path, paths[:MAX_LISTED_FILES]):
        name = display_path(path, trigger.folder)
        lines.append(name if path.exists() else f"{name} (deleted)")
        trust = min(trust, host.labels.of(path).trust)
    if len(paths) > MAX_LISTED_FILES:
        lines.append(f"and {len(paths) - MAX_LISTED_FILES} more")
    return build_input(title, "\n".join(lines), trust)


def find_own_writes(host: TriggerHost, trigger: Trigger) -> dict[str, str | None]:
    """Return the versions in which the trigger's latest runs left files."""
    firings = host.firings.latest(trigger.name, "done", "waiting", "failed", "capped", "stopped", most=_RECENT_FIRINGS)
    versions: dict[str, str | None] = {}
    for firing in reversed(firings):
        run = host.find(firing.run) if firing.run else None
        if run:
            versions |= {change.path: change.after for change in run.changes}
    return versions


def handled_files(host: TriggerHost, trigger: Trigger) -> dict[str, file_watch.HandledFiles]:
    """Return the file records of the trigger's watch and its `changed` guard, by their keys in the findings."""
    guard = trigger.heading.guard
    patterns_by_key = {}
    if trigger.heading.watch:
        patterns_by_key["watched"] = trigger.heading.watch
    if guard and guard.kind == "changed" and guard.about:
        patterns_by_key["changed"] = guard.about
    return {
        key: file_watch.HandledFiles(host.marks, f"{key}:{trigger.name}", patterns, trigger.folder)
        for key, patterns in patterns_by_key.items()
    }


def mark_handled(host: TriggerHost, trigger: Trigger, findings: Mapping[str, Any]) -> None:
    """Record that the findings have been dealt with. Until then they are found again, so a failure loses nothing."""
    for key, handled in handled_files(host, trigger).items():
        if key in findings:
            handled.update(findings[key])
    for condition in registry.trigger_conditions().values():
        if condition.cursor_key in findings:
            host.marks.set(f"{condition.cursor_key}:{trigger.name}", findings[condition.cursor_key])


async def check_guard(host: TriggerHost, trigger: Trigger, given: Mapping[str, Any]) -> tuple[bool, GuardFindings]:
    """Return whether the trigger should run, and what its guard found. Raise RemitError if the guard cannot tell."""
    guard = trigger.heading.guard
    if not guard:
        return True, {}
    if guard.kind == "script":
        return await _check_script(host, trigger, given.get("pieces", ()))
    condition = registry.trigger_conditions().get(guard.kind)
    if condition:
        return await _poll(host, trigger, condition, guard.about)
    stamps = await in_thread(lambda: file_watch.scan(guard.about, trigger.folder))
    if guard.kind == "non-empty":
        paths = sorted(path for path, stamp in stamps.items() if file_watch.size_in(stamp))
        return bool(paths), {"pieces": [build_file_list(host, trigger, "files", paths)] if paths else []}
    return await _check_changed(host, trigger, stamps)


async def _check_script(
    host: TriggerHost, trigger: Trigger, inputs: Iterable[Mapping[str, Any]]
) -> tuple[bool, GuardFindings]:
    result = await run_script(host, trigger, "guard", inputs)
    if result.status == 0:
        return True, {"pieces": [build_input("the guard's output", result.output, Trust.LOW)] if result.output else []}
    if result.status == 1 and not _CRASH_OUTPUT.search(result.errors):  # a crash exits with 1 too
        return False, {"complaint": result.errors}
    raise RemitError(f"Its guard failed: {result.problem}.")


async def _check_changed(host: TriggerHost, trigger: Trigger, stamps: file_watch.Stamps) -> tuple[bool, GuardFindings]:
    known = handled_files(host, trigger)["changed"].load() or {}
    changes = await in_thread(lambda: file_watch.compare(known, stamps))
    own_writes = find_own_writes(host, trigger) if changes else {}
    paths = await in_thread(lambda: file_watch.select_real_changes(known, changes, own_writes))
    inputs = [build_file_list(host, trigger, "changed files", paths)] if paths else []
    return bool(paths), {"changed": changes, "pieces": inputs}


async def _poll(
    host: TriggerHost, trigger: Trigger, condition: TriggerCondition, words: Sequence[str]
) -> tuple[bool, GuardFindings]:
    """Ask an extension's condition, such as `new-mail`, what has arrived since the trigger's cursor."""
    cursor = host.marks.get(f"{condition.cursor_key}:{trigger.name}")
    arrivals = await condition.poll(host.settings(), words, cursor, host.clock())
    inputs = [build_input(condition.title, arrivals.text, Trust.UNTRUSTED)] if arrivals.ids else []
    findings = {condition.cursor_key: arrivals.cursor, condition.ids_key: list(arrivals.ids), "pieces": inputs}
    return bool(arrivals.ids), findings


def check_script_trust(host: TriggerHost, trigger: Trigger, key: str) -> str | None:
    """Return why the trigger's "guard" or "script" may not run, if so. This pins a script that is new."""
    command = trigger.heading.commands[key]
    host.labels.catch_up()
    changed = pinned_scripts.find_changed_script(host.layout, command, trigger.folder)
    if changed:
        return f"{changed} has changed. Once you have read it: `remit trust confirm {changed}`"
    for path in (*pinned_scripts.scripts_in(command, trigger.folder), trigger.path):
        label = host.labels.of(path)
        if label.trust < Trust.MEDIUM:
            return f"{path} is {label.trust.name}: {label.why}. Once you have read it: `remit trust confirm {path}`"
    return None


async def run_script(
    host: TriggerHost, trigger: Trigger, key: str, inputs: Iterable[Mapping[str, Any]]
) -> pinned_scripts.ScriptResult:
    """Run the trigger's "guard" or "script". The inputs go to its standard input, and never into its command line."""
    problem = check_script_trust(host, trigger, key)
    if problem:
        return pinned_scripts.ScriptResult(None, why_not=problem)
    secrets = host.recorder().secrets
    environment = secrets.scrub(environ()) | {"REMIT_TRIGGER": trigger.name, "REMIT_WORKSPACE": str(host.layout.root)}
    stdin = "".join(part["text"].removesuffix("\n") + "\n" for part in inputs)
    seconds = trigger.heading.timeout.total_seconds()
    command = trigger.heading.commands[key]
    result = await pinned_scripts.run(host.layout, command, trigger.folder, environment, stdin, seconds)
    return pinned_scripts.ScriptResult(
        result.status, secrets.mask(result.output), secrets.mask(result.errors), result.why_not
    )

"""The cheap question before any model is woken: is there anything to do?"""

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
from remit.store.fs.files import shown
from remit.triggers import file_watch
from remit.triggers.definitions import Trigger
from remit.triggers.host import Host

Found = dict[str, Any]  # as JSON: "pieces" go with the request, and "changed" and "mail" say how far it has got
MOST_NAMED = 200


def piece(name: str, text: str, trust: Trust) -> dict[str, Any]:
    made = PromptPart(layer="working", name=name, text=text, why="it set the trigger off", trust=trust, outside=True)
    return made.model_dump(mode="json")


def files_piece(host: Host, trigger: Trigger, title: str, paths: Sequence[str]) -> dict[str, Any]:
    """A file's name is its author's text too."""
    host.labels.catch_up()
    named = list(map(Path, paths[:MOST_NAMED]))
    lines = [shown(path, trigger.folder) + " (deleted)" * (not path.exists()) for path in named]
    lines += [f"and {len(paths) - MOST_NAMED} more"] * (len(paths) > MOST_NAMED)
    return piece(title, "\n".join(lines), min([Trust.MEDIUM, *(host.labels.of(path).trust for path in named)]))


def own_writes(host: Host, trigger: Trigger) -> dict[str, str | None]:
    """The versions in which its latest runs left files."""
    firings = host.firings.latest(trigger.name, "done", "waiting", "failed", "capped", "stopped", most=5)
    runs = filter(None, (host.find(each.run) for each in reversed(firings) if each.run))
    return {change.path: change.after for run in runs for change in run.changes}


def seen_by(host: Host, trigger: Trigger) -> dict[str, file_watch.Seen]:
    """For its watch and its guard, under the key that each has in what is found."""
    guard = trigger.heading.guard
    patterns = {"watched": trigger.heading.watch, "changed": guard.about if guard and guard.kind == "changed" else ()}
    return {
        key: file_watch.Seen(host.marks, f"{key}:{trigger.name}", each, trigger.folder)
        for key, each in patterns.items()
        if each
    }


def commit(host: Host, trigger: Trigger, found: Mapping[str, Any]) -> None:
    """What was found has been dealt with. Until then it is found again, so a failure loses nothing."""
    for key, seen in seen_by(host, trigger).items():
        if key in found:
            seen.take(found[key])
    for condition in registry.trigger_conditions().values():
        if condition.cursor_key in found:
            host.marks.set(f"{condition.cursor_key}:{trigger.name}", found[condition.cursor_key])


async def ask(host: Host, trigger: Trigger, given: Mapping[str, Any]) -> tuple[bool, Found]:
    """Raises RemitError if the guard cannot tell."""
    if not (guard := trigger.heading.guard):
        return True, {}
    if guard.kind == "script":
        ended = await run_script(host, trigger, "guard", given.get("pieces", ()))
        crashed = re.search(
            r"(?m)^(Traceback \(most recent|\w*Error\b.*: |\s+at .*:\d+)", ended.errors
        )  # which exits 1 too
        if ended.status not in (0, 1) or (ended.status and crashed):
            raise RemitError(f"Its guard failed: {ended.problem}.")
        if ended.status:
            return False, {"complaint": ended.errors}
        return True, {"pieces": [piece("the guard's output", ended.output, Trust.LOW)] * bool(ended.output)}
    condition = registry.trigger_conditions().get(guard.kind)
    if condition:
        return await _poll(host, trigger, condition, guard.about)
    stamps = await in_thread(lambda: file_watch.look(guard.about, trigger.folder))
    if guard.kind == "non-empty":
        paths = sorted(path for path, mark in stamps.items() if not mark.startswith("0 "))
        return bool(paths), {"pieces": [files_piece(host, trigger, "files", paths)] * bool(paths)}
    known = seen_by(host, trigger)["changed"].known() or {}
    delta = await in_thread(lambda: file_watch.differences(known, stamps))
    own = own_writes(host, trigger) if delta else {}
    paths = await in_thread(lambda: file_watch.news(known, delta, own))
    return bool(paths), {"changed": delta, "pieces": [files_piece(host, trigger, "changed files", paths)] * bool(paths)}


async def _poll(host: Host, trigger: Trigger, condition: TriggerCondition, words: Sequence[str]) -> tuple[bool, Found]:
    """Ask an extension's condition, such as `new-mail`, what has arrived since the trigger's cursor."""
    cursor = host.marks.get(f"{condition.cursor_key}:{trigger.name}")
    arrivals = await condition.poll(host.settings(), words, cursor, host.clock())
    pieces = [piece(condition.title, arrivals.text, Trust.UNTRUSTED)] if arrivals.ids else []
    found = {condition.cursor_key: arrivals.cursor, condition.ids_key: list(arrivals.ids), "pieces": pieces}
    return bool(arrivals.ids), found


def unconfirmed(host: Host, trigger: Trigger, key: str) -> str | None:
    """Why its guard or its script may not run. Asking pins what has not been seen before."""
    command, folder = trigger.commands[key], trigger.folder
    host.labels.catch_up()
    if changed := pinned_scripts.changed_script(host.layout, command, folder):
        return f"{changed} has changed. Once you have read it: `remit trust confirm {changed}`"
    for path in (*pinned_scripts.scripts_in(command, folder), trigger.path):
        if (label := host.labels.of(path)).trust < Trust.MEDIUM:
            return f"{path} is {label.trust.name}: {label.why}. Once you have read it: `remit trust confirm {path}`"
    return None


async def run_script(
    host: Host, trigger: Trigger, key: str, pieces: Iterable[Mapping[str, Any]]
) -> pinned_scripts.Ended:
    """What set the trigger off is on its standard input, and never in its command line."""
    if why := unconfirmed(host, trigger, key):
        return pinned_scripts.Ended(None, why_not=why)
    secrets = host.recorder().secrets
    environment = secrets.scrub(environ()) | {"REMIT_TRIGGER": trigger.name, "REMIT_WORKSPACE": str(host.layout.root)}
    given = "".join(each["text"].removesuffix("\n") + "\n" for each in pieces)
    seconds = trigger.heading.timeout.total_seconds()
    ended = await pinned_scripts.run(host.layout, trigger.commands[key], trigger.folder, environment, given, seconds)
    return pinned_scripts.Ended(ended.status, secrets.mask(ended.output), secrets.mask(ended.errors), ended.why_not)

"""Read `triggers/`. A file that cannot be used is listed with its problem, and the others run on."""

import difflib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NoReturn
from zoneinfo import ZoneInfo

from remit.core import registry
from remit.core.artifact import Zone
from remit.core.contract import ContractSpec
from remit.core.errors import UsageError
from remit.core.secrets import secrets_among
from remit.engine.contracts.validate import vet, vet_clauses
from remit.guard import actions, pinned_scripts, shell_parser
from remit.store.config import interpolation
from remit.store.config.settings import Settings
from remit.store.definitions import agents, artifacts
from remit.store.formats import forms
from remit.store.fs import conflicted_copies
from remit.store.fs.files import at_home, describe, stamp
from remit.store.fs.layout import DEFAULTS, Layout, real
from remit.store.journal.outbox import OWNER, TERMINAL
from remit.triggers.schedule import Timing, in_words
from remit.triggers.schema import BUILT_IN_GUARDS, WHENS, TriggerCaps, TriggerFrontMatter

NOWHERE = "none"
_ONLY_DESCRIBE = ("name", "title", "tags", "aliases", "created", "updated")
_OF_THE_SHELL = frozenset("[ [[ test exit true false cd echo printf read export set exec source . : command".split())  # noqa: SIM905


@dataclass(frozen=True)
class Trigger:
    name: str
    path: Path
    heading: TriggerFrontMatter = field(default_factory=TriggerFrontMatter)
    body: str = ""
    hash: str = ""
    folder: Path = Path()
    timing: Timing | None = None
    problem: str | None = None
    saved: datetime | None = None

    @property
    def shipped(self) -> bool:
        return self.path.is_relative_to(DEFAULTS)

    @property
    def absent(self) -> list[str]:
        """What it watches in a folder that is not there."""
        places = (re.split(r"[^/]*[*?]", each)[0] for each in self.heading.watch if not each.startswith("!"))
        return [each for each in places if not (self.folder / at_home(each)).exists() and not Path(each).suffix]

    @property
    def commands(self) -> dict[str, str]:
        """Its guard's and its own, by key."""
        guard = self.heading.guard
        found = {"guard": guard.about[0] if guard and guard.kind == "script" else None, "script": self.heading.script}
        return {key: command for key, command in found.items() if command}

    @property
    def when(self) -> str:
        heading = self.heading
        if heading.every or heading.idle:
            return f"every {in_words(heading.every)}" if heading.every else f"idle {in_words(heading.idle)}"  # type: ignore[arg-type]
        if heading.watch:
            return f"watch {', '.join(heading.watch)}"
        return f"at {heading.at:%Y-%m-%d %H:%M}" if heading.at else heading.schedule or "webhook" * heading.webhook


class TriggerCache:
    """Reads a file again only when it or the settings have changed."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._read: dict[str, tuple[str, Trigger]] = {}
        self._settings: Settings | None = None

    def _listed(self) -> Iterator[tuple[str, str, str]]:
        for base in (DEFAULTS, self._layout.root):
            with suppress(OSError), os.scandir(base / "triggers") as entries:
                for entry in entries:
                    name, suffix = entry.name[:-3], entry.name[-3:].lower()
                    with suppress(OSError):  # deleted since it was listed
                        if suffix == ".md" and name != "README" and name[:1].isalnum() and entry.is_file():
                            yield name, entry.path, stamp(entry.stat())

    def all(self, settings: Settings) -> dict[str, Trigger]:
        """By name. The owner's file takes the place of ours."""
        known = self._read if settings is self._settings else {}
        self._read, self._settings = {}, settings
        listed = {name: (path, mark) for name, path, mark in self._listed()}
        for name, (path, mark) in sorted(listed.items()):
            is_copy = conflicted_copies.is_copy(name, listed)
            version = f"{mark} {is_copy}"
            if name in known and known[name][0] == version:
                self._read[name] = known[name]
            elif is_copy:
                self._read[name] = version, Trigger(name, Path(path), problem=conflicted_copies.explain(path))
            else:
                self._read[name] = version, load(self._layout, Path(path), settings)
        return {name: trigger for name, (_, trigger) in self._read.items()}

    def forget_problems(self) -> None:
        """One may lie in another file, such as a guard's script, and have been mended there."""
        self._read = {name: entry for name, entry in self._read.items() if not entry[1].problem}


def load(layout: Layout, path: Path, settings: Settings) -> Trigger:
    try:
        file = artifacts.load(layout, path, "trigger")
        heading = forms.filled(TriggerFrontMatter, _sorted_out(forms.sound(file), path), path)
        rule, zone = heading.schedule or heading.every or heading.at, heading.timezone
        trigger = Trigger(
            path.stem,
            path,
            heading,
            artifacts.without_comments(file.body),
            file.hash,
            real(layout.root / at_home(heading.folder)),
            Timing(ZoneInfo(zone) if zone else settings.zone, rule) if rule else None,
            saved=datetime.fromtimestamp(max(0, path.stat().st_mtime), UTC),
        )
        _Vetting(layout, trigger, settings).all()
    except UsageError as error:
        return Trigger(path.stem, path, problem=str(error))
    except (OSError, ValueError) as error:  # a path that is none
        return Trigger(path.stem, path, problem=f"{path}:1: {describe(error)[-300:]}")
    return trigger


def _sorted_out(meta: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """`budget` holds money, as in the settings, and counts of calls, as in an agent's file."""
    meta = {key: value for key, value in meta.items() if key not in _ONLY_DESCRIBE}
    given = meta.pop("budget", None)
    if isinstance(given, str) and (dollars := re.fullmatch(r"\$?(\d+(?:\.\d+)?)", given.strip())):
        given = float(dollars[1])
    budget = dict(given) if isinstance(given, dict) else {} if given is None else {"day_usd": given}
    of_a_run = {
        key.removeprefix("run_"): budget.pop(key) for key in ("run_usd", "usd", "run_tokens", "tokens") if key in budget
    }
    of_windows = {key: budget.pop(key) for key in list(budget) if re.search("usd|tokens", str(key))}
    try:
        caps = forms.filled(TriggerCaps, of_windows)
    except UsageError as error:
        raise UsageError(f"{forms.place(path, 'budget')}: budget: {error}") from error
    limits = meta.get("limits") or {}
    return (
        {"caps": caps, "budget": budget} | meta | {"limits": limits | of_a_run if isinstance(limits, dict) else limits}
    )


@dataclass
class _Vetting:
    layout: Layout
    trigger: Trigger
    settings: Settings

    def refuse(self, key: str, problem: str) -> NoReturn:
        raise UsageError(f"{forms.place(self.trigger.path, key)}: {key + ': ' if key else ''}{problem}")

    def all(self) -> None:
        heading, folder = self.trigger.heading, self.trigger.folder
        if len(whens := [key for key in WHENS if getattr(heading, key)]) != 1:
            self.refuse(whens[1] if whens else "", f"a trigger has exactly one of {', '.join(WHENS)}.")
        if not folder.is_dir() or self.layout.zone(folder, self.layout.root) is Zone.PRIVATE:
            self.refuse("folder", f"{folder} is no folder to work in.")
        if heading.secret and not (heading.secret.startswith("${") and heading.secret.endswith("}")):
            self.refuse("secret", "agents can read this file, so write ${NAME} or ${keyring:NAME}.")
        if heading.secret and "keyring:" not in heading.secret and not secrets_among({heading.secret[2:-1]: "-"}):
            self.refuse("secret", "end the variable's name in _SECRET, so that it is kept from runs.")
        if heading.secret and (name := interpolation.unset(interpolation.expand(heading.secret))):
            self.refuse("secret", f"{name} is not set.")
        condition = registry.trigger_conditions().get(heading.guard.kind) if heading.guard else None
        problem = condition.find_problem(self.settings) if condition else None
        if problem:
            self.refuse("guard", problem)
        self._work()
        for key, command in self.trigger.commands.items():
            self._command(key, command)
        for place in heading.deliver:
            self._place(place)

    def _work(self) -> None:
        heading, folder = self.trigger.heading, self.trigger.folder
        if len(works := [key for key in ("script", "routine", "remind") if getattr(heading, key)]) > 1:
            self.refuse(works[1], f"a trigger cannot have both {works[0]} and {works[1]}.")
        if not (self.trigger.body or heading.script or heading.routine):
            self.refuse("", "it does not say what to do. Write the request below the front matter.")
        if heading.routine == "inbox-triage" and not (heading.guard and heading.guard.kind == "new-mail"):
            self.refuse("routine", "inbox-triage needs `guard: new-mail`.")
        bounds = [
            key
            for key in (*ContractSpec.model_fields, "agent")
            if getattr(heading, key) != getattr(TriggerFrontMatter(), key)
        ]
        if heading.script and bounds:
            self.refuse(bounds[0], "a script runs as you, with no model and no grant, so this would bind nothing.")
        for tool in (each for each in heading.tools or () if each.lower() not in actions.BUILT_IN):
            if near := difflib.get_close_matches(tool, actions.BUILT_IN, n=1, cutoff=0.75):
                self.refuse("tools", f'is "{tool}" meant to be "{near[0]}"?')
        if heading.inherit:
            self.refuse("inherit", "a trigger has nothing to inherit from.")
        try:
            vet_clauses(heading)
            if heading.agent:
                vet(self.layout, folder, agents.named(self.layout, folder, heading.agent))
        except UsageError as error:
            self.refuse("agent" if heading.agent and heading.agent in str(error) else "", str(error))

    def _command(self, key: str, command: str) -> None:
        folder, parts = self.trigger.folder, [each for each in shell_parser.parse(command).commands if each]
        first = parts[0][0] if parts else ""
        for script in pinned_scripts.scripts_in(command, folder):
            if not script.exists() and (script.suffix or "/" in first) and not re.search(r"[\s$]", script.name):
                self.refuse(key, f"there is no script {script}.")
            if "/" in first and script.is_file() and re.match(rb"#![^\n]*\r\n", script.read_bytes()[:200]):
                self.refuse(key, f"{script.name} has Windows line ends, with which it cannot start.")
        if "$" in first or not first or first in _OF_THE_SHELL or os.name == "nt":
            return
        if "/" in first:
            if not os.access(folder / at_home(first), os.X_OK):
                self.refuse(key, f"{first} is not executable. Run: chmod +x {first}")
        elif not shutil.which(first) and command.strip().startswith(first):
            near = difflib.get_close_matches(first, BUILT_IN_GUARDS if key == "guard" else (), n=1)
            near = [f"./{first}"] if (folder / first).is_file() else near
            self.refuse(key, f'there is no program "{first}".' + (f' Did you mean "{near[0]}"?' if near else ""))

    def _place(self, place: str) -> None:
        extensions = [extension for extension in registry.extensions() if extension.make_channel]
        channels = [name for extension in extensions for name in extension.channel_configs(self.settings)]
        known = [OWNER, TERMINAL, NOWHERE, *channels, *self.settings.plugins]
        tables = {extension.name: extension.table for extension in extensions}
        table = tables.get(place)
        if is_file(place):
            if self.layout.zone(self.trigger.folder / at_home(place), self.trigger.folder) is not Zone.WORKING:
                self.refuse("deliver", f"{place} is not a working file of the workspace or of the trigger's folder.")
        elif table and not table.named_entries and place not in known:
            self.refuse("deliver", f"[{table.key}] is not set in remit.toml.")
        elif place not in known:
            self.refuse("deliver", f'"{place}" is not a .md or .txt file, nor one of {", ".join(known)}.')


def is_file(place: str) -> bool:
    return place.lower().endswith((".md", ".txt"))

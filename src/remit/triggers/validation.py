"""Check that a trigger can run: its keys agree with each other, and what they name exists."""

import difflib
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from remit.core import registry
from remit.core.artifact import Zone
from remit.core.contract import ContractSpec
from remit.core.errors import UsageError
from remit.core.secrets import secrets_among
from remit.engine.contracts.validate import validate_agent, validate_spec
from remit.guard import actions, pinned_scripts, shell_parser
from remit.store.config import interpolation
from remit.store.config.settings import Settings
from remit.store.definitions import agents
from remit.store.formats import forms
from remit.store.fs.files import expand_home
from remit.store.fs.layout import Layout
from remit.store.journal.outbox import OWNER, TERMINAL
from remit.triggers.recurrence import Recurrence
from remit.triggers.schema import BUILT_IN_GUARDS, NOWHERE, WHEN_KEYS, TriggerFrontMatter, is_file_destination

_SHELL_BUILTINS = frozenset("[ [[ test exit true false cd echo printf read export set exec source . : command".split())  # noqa: SIM905


@dataclass
class TriggerValidator:
    layout: Layout
    settings: Settings
    path: Path
    spec: TriggerFrontMatter
    body: str
    folder: Path

    def validate(self) -> None:
        """Raise UsageError for the first problem, with its file and line."""
        self._check_when()
        self._check_folder()
        self._check_secret()
        self._check_guard()
        self._check_work()
        self._check_tools()
        self._check_contract()
        for key, command in self.spec.commands.items():
            self._check_command(key, command)
        for destination in self.spec.deliver:
            self._check_destination(destination)

    def _refuse(self, key: str, problem: str) -> NoReturn:
        if key:
            problem = f"{key}: {problem}"
        raise UsageError(f"{forms.locate_key(self.path, key)}: {problem}")

    def _check_when(self) -> None:
        keys = [key for key in WHEN_KEYS if getattr(self.spec, key)]
        if len(keys) != 1:
            self._refuse(keys[1] if keys else "", f"a trigger has exactly one of {', '.join(WHEN_KEYS)}.")
        spec = self.spec
        if bool(spec.rrule) != bool(spec.start):
            self._refuse(
                "rrule" if spec.rrule else "start", "`rrule` and `start`, its first day and time, need each other."
            )
        if spec.rrule and spec.start:
            try:
                Recurrence(spec.rrule, spec.start.replace(tzinfo=None)).check()
            except ValueError as error:
                self._refuse("rrule", f"{error}.")
        if (spec.skip or spec.also) and not (spec.schedule or spec.every or spec.rrule):
            self._refuse("skip" if spec.skip else "also", "it needs schedule, every or rrule.")

    def _check_folder(self) -> None:
        if not self.folder.is_dir() or self.layout.zone(self.folder, self.layout.root) is Zone.PRIVATE:
            self._refuse("folder", f"{self.folder} is not a folder that a run can work in.")

    def _check_secret(self) -> None:
        secret = self.spec.secret
        if not secret:
            return
        if not (secret.startswith("${") and secret.endswith("}")):
            self._refuse("secret", "agents can read this file, so write ${NAME} or ${keyring:NAME}.")
        if "keyring:" not in secret and not secrets_among({secret[2:-1]: "-"}):
            self._refuse("secret", "end the variable's name in _SECRET, so that it is kept from runs.")
        unset_name = interpolation.first_unset_name(interpolation.expand(secret))
        if unset_name:
            self._refuse("secret", f"{unset_name} is not set.")

    def _check_guard(self) -> None:
        condition = registry.trigger_conditions().get(self.spec.guard.kind) if self.spec.guard else None
        problem = condition.find_problem(self.settings) if condition else None
        if problem:
            self._refuse("guard", problem)

    def _check_work(self) -> None:
        spec = self.spec
        keys = [key for key in ("script", "routine", "remind") if getattr(spec, key)]
        if len(keys) > 1:
            self._refuse(keys[1], f"a trigger cannot have both {keys[0]} and {keys[1]}.")
        if not (self.body or spec.script or spec.routine):
            self._refuse("", "it does not say what to do. Write the request below the front matter.")
        if spec.routine == "inbox-triage" and not (spec.guard and spec.guard.kind == "new-mail"):
            self._refuse("routine", "inbox-triage needs `guard: new-mail`.")
        if spec.script:
            defaults = TriggerFrontMatter()
            for key in (*ContractSpec.model_fields, "agent"):
                if getattr(spec, key) != getattr(defaults, key):
                    self._refuse(
                        key, "a script runs as you, with no model and no grant, so this key would have no effect."
                    )

    def _check_tools(self) -> None:
        """Refuse a name that looks like a misspelt built-in tool."""
        for tool in self.spec.tools or ():
            if tool.lower() in actions.RULE_FORMS:
                continue
            close = difflib.get_close_matches(tool, actions.RULE_FORMS, n=1, cutoff=0.75)
            if close:
                self._refuse("tools", f'is "{tool}" meant to be "{close[0]}"?')

    def _check_contract(self) -> None:
        agent = self.spec.agent
        if self.spec.inherit:
            self._refuse("inherit", "a trigger has nothing to inherit from.")
        try:
            validate_spec(self.spec)
            if agent:
                validate_agent(self.layout, self.folder, agents.load_named(self.layout, self.folder, agent))
        except UsageError as error:
            self._refuse("agent" if agent and agent in str(error) else "", str(error))

    def _check_command(self, key: str, command: str) -> None:
        program = next((words[0] for words in shell_parser.parse(command).commands if words), "")
        is_path = "/" in program
        for script in pinned_scripts.scripts_in(command, self.folder):
            looks_like_file = (script.suffix or is_path) and not re.search(r"[\s$]", script.name)
            if looks_like_file and not script.exists():
                self._refuse(key, f"there is no script {script}.")
            if is_path and script.is_file() and re.match(rb"#![^\n]*\r\n", script.read_bytes()[:200]):
                self._refuse(key, f"{script.name} has Windows line ends, with which it cannot start.")
        if not program or "$" in program or program in _SHELL_BUILTINS or os.name == "nt":
            return
        if is_path:
            if not os.access(self.folder / expand_home(program), os.X_OK):
                self._refuse(key, f"{program} is not executable. Run: chmod +x {program}")
        elif not shutil.which(program) and command.strip().startswith(program):
            self._refuse(key, self._explain_missing_program(key, program))

    def _explain_missing_program(self, key: str, program: str) -> str:
        problem = f'there is no program "{program}".'
        if (self.folder / program).is_file():
            return f'{problem} Did you mean "./{program}"?'
        close = difflib.get_close_matches(program, BUILT_IN_GUARDS, n=1) if key == "guard" else []
        return f'{problem} Did you mean "{close[0]}"?' if close else problem

    def _check_destination(self, destination: str) -> None:
        if is_file_destination(destination):
            if self.layout.zone(self.folder / expand_home(destination), self.folder) is not Zone.WORKING:
                problem = f"{destination} is not a working file of the workspace or of the trigger's folder."
                self._refuse("deliver", problem)
            return
        channel_extensions = [extension for extension in registry.extensions() if extension.make_channel]
        known = [OWNER, TERMINAL, NOWHERE]
        for extension in channel_extensions:
            known += extension.channel_configs(self.settings)
        known += self.settings.plugins
        if destination in known:
            return
        table = {extension.name: extension.table for extension in channel_extensions}.get(destination)
        if table and not table.named_entries:
            self._refuse("deliver", f"[{table.key}] is not set up. See `remit setup`.")
        self._refuse("deliver", f'"{destination}" is not a .md or .txt file, nor one of {", ".join(known)}.')

"""A trigger's front matter. `docs/triggers.md` is the reference."""

import re
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from remit.core import registry
from remit.core.base import Record
from remit.core.checks import as_list
from remit.core.contract import ContractSpec
from remit.store.config.settings import Count, Dollars, validate_zone
from remit.store.journal.outbox import OWNER
from remit.triggers.recurrence import parse_rule
from remit.triggers.schedule import parse_cron, parse_duration, parse_moment

NOWHERE = "none"  # under `deliver`
WHEN_KEYS = ("schedule", "every", "at", "rrule", "watch", "webhook", "idle")
BUILT_IN_GUARDS = ("changed", "non-empty", *registry.trigger_conditions())
# Matches the name of a guard, written with "-", "_", a space or nothing between its words.
_GUARD_PATTERNS = {name: name.replace("-", "[-_ ]?") for name in BUILT_IN_GUARDS}
RoutineName = Literal[
    "morning-brief", "end-of-day", "weekly-review", "inbox-triage", "memory-upkeep", "library-upkeep", "improve"
]
Duration = Annotated[timedelta, BeforeValidator(parse_duration)]
Moment = Annotated[datetime, BeforeValidator(parse_moment)]
Moments = Annotated[tuple[Moment, ...], BeforeValidator(as_list)]
Texts = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(as_list)]


def _restore_boolean_command(value: Any) -> Any:
    """Turn a boolean back into text, since YAML reads the programs `true` and `false` as booleans."""
    return str(value).lower() if isinstance(value, bool) else value


Command = Annotated[str, BeforeValidator(_restore_boolean_command), Field(min_length=1)]


def is_file_destination(destination: str) -> bool:
    """Return whether an item under `deliver` names a file, and not a channel."""
    return destination.lower().endswith((".md", ".txt"))


class GuardSpec(Record):
    """A trigger's guard. People write one as `new-mail`, `changed notes/*.md`, `non-empty: inbox` or a command."""

    kind: str  # one of BUILT_IN_GUARDS, or "script"
    about: Texts = ()  # paths, a mail folder or the command

    @model_validator(mode="before")
    @classmethod
    def _parse(cls, given: Any) -> Any:
        given = _restore_boolean_command(given)
        if isinstance(given, str):
            named = re.fullmatch(rf"({'|'.join(_GUARD_PATTERNS.values())})(?:[:\s]+(.*))?", given.strip(), re.I)
            given = {named[1]: named[2]} if named else {"script": given}
        if not isinstance(given, dict) or len(given) != 1:
            raise ValueError(f"a guard is one of {', '.join(BUILT_IN_GUARDS)}, or a command")
        [(kind, about)] = given.items()
        kind = str(kind).lower()
        kind = next((name for name, pattern in _GUARD_PATTERNS.items() if re.fullmatch(pattern, kind)), kind)
        if kind not in (*BUILT_IN_GUARDS, "script"):
            raise ValueError(f"a guard is one of {', '.join(BUILT_IN_GUARDS)}, or a command")
        if kind not in registry.trigger_conditions() and not about:
            raise ValueError(f'say which files, as in "{kind} inbox/"')
        return {"kind": kind, "about": None if about is True else about}


class TriggerCaps(Record):
    """Spending caps over all of a trigger's runs, in rolling windows."""

    day_usd: Dollars | None = None
    week_usd: Dollars | None = None
    day_tokens: Count | None = None
    week_tokens: Count | None = None


class TriggerFrontMatter(ContractSpec):
    description: str = ""
    schedule: Annotated[str, BeforeValidator(parse_cron)] | None = None
    every: Duration | None = None
    at: Moment | None = None
    rrule: Annotated[str, BeforeValidator(parse_rule)] | None = None
    start: Moment | None = None  # from which `rrule` counts
    skip: Moments = ()  # single times of a series that are left out
    also: Moments = ()  # and that are added
    watch: Texts = ()
    webhook: bool = False
    idle: Duration | None = None
    timezone: Annotated[str, AfterValidator(validate_zone)] | None = None
    missed: Literal["once", "skip"] = "once"
    settle: Duration = timedelta(seconds=2)
    secret: str | None = None  # a reference to the webhook's secret, if the sender chooses the secret
    paused: bool = False
    until_told: bool = False  # it turns itself off once it has delivered something
    switched: Moment | None = None  # when the owner last asked for it to be paused or resumed
    guard: GuardSpec | None = None
    agent: str | None = None
    script: Command | None = None
    routine: RoutineName | None = None
    remind: bool = False
    timeout: Duration = timedelta(minutes=10)  # of its script, and of its guard
    writes: Texts | None = None  # what its script changes among the files that it watches
    folder: str = "."
    critical: bool = False
    caps: TriggerCaps = TriggerCaps()
    deliver: Texts = (OWNER,)

    @property
    def commands(self) -> dict[str, str]:
        """The shell commands under the keys "guard" and "script"."""
        commands = {}
        if self.guard and self.guard.kind == "script":
            commands["guard"] = self.guard.about[0]
        if self.script:
            commands["script"] = self.script
        return commands

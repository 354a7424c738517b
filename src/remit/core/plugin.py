"""How tools, channels and integrations are declared.

A built-in package declares an `Extension`, and `core/registry.py` lists it. An installed package returns a `Plugin`,
the short public form, which `runtime/extension_loading.py` turns into an `Extension` too.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from remit.core.feature import Feature
from remit.core.settings_section import SettingsTable
from remit.core.setup_step import SetupStep
from remit.core.tool import Effect, Tool

# Takes the values that a CEL check can name, and the words after the check's name. Returns why the work fails, or None.
PluginCheck = Callable[[Mapping[str, Any], str], Any]


@dataclass(frozen=True)
class Plugin:
    """What an installed package adds.

    An entry point in the group `remit.plugins` takes its table of the settings, and returns one of these.
    """

    tools: Sequence[Tool | Callable[..., Any]] = ()
    checks: Mapping[str, PluginCheck] = field(default_factory=dict)
    channel: Callable[[str], Any] | None = None  # takes each message's text; if it raises, the message is sent again


@dataclass(frozen=True)
class ToolInfo:
    """What the rest of Remit knows about a built-in tool without loading it. Most tools need only a name."""

    name: str
    # The tool's effect, and the argument that a short rule or call is about: "url" for `fetch(example.org)`.
    rule_form: tuple[Effect, str] | None = None
    cue: str | None = None  # a request that matches this regular expression is always offered the tool
    companions: tuple[str, ...] = ()  # the tools that are offered with it, since a job with it often needs them
    reserved: bool = False  # a program cannot use this name; otherwise its own tool replaces the built-in one
    always_behind_use: bool = False  # not listed in the request, even for an agent that names it
    stays_in_workspace: bool = False  # reaches nothing outside, so it really runs in an eval
    may_name_files: bool = True  # an argument besides `path` may name a file, to which the file rules then apply
    changes_state: bool = False  # it changes memory or triggers though its effect is NONE, so plan mode refuses it
    comes_with_any_tool: bool = False  # it has no effect of its own, so a grant of any tool covers it
    common: bool = False  # agent files often name it, so a near miss there is reported as a typo
    internal: bool = False  # Remit's own machinery, which a client's token does not name


@dataclass(frozen=True)
class DoctorCheck:
    """One line of `remit doctor`."""

    subject: str
    run: Callable[[], str]  # may block; returns what it found, or raises RemitError


@dataclass(frozen=True)
class Arrivals:
    """What a trigger condition found since it last looked."""

    ids: Sequence[str]  # of the new items; with none, the trigger does not fire
    text: str  # describes them to the model, as UNTRUSTED text
    cursor: Any  # JSON; the next poll gets it once these items have been dealt with


@dataclass(frozen=True)
class TriggerCondition:
    """A `guard:` of a trigger that asks an outside service whether anything is new."""

    name: str  # as the owner writes it, such as "new-mail"
    title: str  # heads the text that the model gets
    cursor_key: str  # the cursor and the ids are stored under these two keys, so never change them
    ids_key: str
    find_problem: Callable[[Any], str | None]  # takes the settings; returns what they lack
    # Takes the settings, the words after the name, the last cursor or None, and the time.
    poll: Callable[[Any, Sequence[str], Any, datetime], Awaitable[Arrivals]]


@dataclass(frozen=True)
class Extension:
    """All that one package adds to Remit.

    Each `make_…` function first takes the extension's config: its `table` of the settings, or the whole settings if
    it has no table. None is called while the table is missing from `remit.toml`.
    """

    name: str
    table: SettingsTable | None = None
    find_secrets: Callable[[Any], Sequence[str | None]] | None = None  # for secrets outside `table`; takes the config
    features: Sequence[Feature] = ()  # what the model tells the owner that Remit can do, or could once it is set up

    tools: Sequence[ToolInfo] = ()  # all that `make_tools` can return
    make_tools: Callable[[Any, Any], Sequence[Tool]] | None = None  # takes the config and the Layout
    run_tools: Sequence[ToolInfo] = ()  # those that need parts of a run, so the run's set-up makes them
    private_tools: str | None = None  # a pattern of the tools that a published agent gets only if it names them

    # Returns a `Channel` of channels/base.py, or a function that takes a message's text. With a table of named
    # entries, it is called with each entry. Equal settings must give equal channels, or a chat keeps reconnecting.
    make_channel: Callable[[Any], Any] | None = None
    two_way: bool = False  # the channel is a `ChatChannel`, which listens only while the service runs

    make_doctor_checks: Callable[[Any, Any, datetime], Sequence[DoctorCheck]] | None = (
        None  # config, Layout, local time
    )
    make_setup_steps: Callable[[], Sequence[SetupStep]] | None = None  # takes no config, and is called without a table
    conditions: Sequence[TriggerCondition] = ()
    checks: Mapping[str, PluginCheck] = field(default_factory=dict)  # a contract names one as `plugin: NAME.KEY`

    def config_in(self, settings: Any) -> Any:
        """Return this extension's config, which is None or empty while the owner has not set it up."""
        return settings.table(self.table.key) if self.table else settings

    def secrets_in(self, settings: Any) -> list[str | None]:
        """Return the values of this extension's settings that must be masked."""
        config = self.config_in(settings)
        if not config:
            return []
        secrets = self.table.secrets_in(config) if self.table else []
        if self.find_secrets:
            secrets += self.find_secrets(config)
        return secrets

    def channel_configs(self, settings: Any) -> dict[str, Any]:
        """Return the name of each channel that the settings turn on, with the argument for `make_channel`."""
        config = self.config_in(settings)
        if not (self.make_channel and config):
            return {}
        if self.table and self.table.named_entries:
            return dict(config)
        return {self.name: config}

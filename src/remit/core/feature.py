"""Features: what Remit can do, as the owner would name it, and whether each is set up."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol


def describe_step(step: str) -> str:
    """Say how the owner reaches a step of the set-up."""
    return f"on their computer, the owner runs `remit setup {step}` or opens /settings#{step} in the console"


@dataclass(frozen=True)
class Feature:
    """One thing that Remit can do. An extension declares its own."""

    name: str
    about: str  # one sentence
    requests: str = ""  # examples of what the owner might ask; they are searched, and never sent
    page: str = ""  # of the manual
    tools: tuple[str, ...] = ()
    step: str | None = None  # of `remit setup`
    command: str | None = None  # what sets it up, if no step does
    table: str | None = None  # of `remit.toml`
    is_set_up: Callable[[Any], object] = bool  # takes the extension's config
    in_chat: str = ""  # a sentence on what the model can do about it without any set-up

    @property
    def how_to_set_up(self) -> str:
        """What the owner does to turn it on or change it. It is empty if there is nothing to set up."""
        if self.step:
            return describe_step(self.step)
        return f"on their computer, the owner runs `{self.command}`" if self.command else ""


@dataclass(frozen=True)
class FeatureState:
    """A feature, as it stands in one workspace."""

    feature: Feature
    is_on: bool
    parts: tuple[str, ...] = ()  # the names of what is connected, such as servers; never an address

    @property
    def title(self) -> str:
        return f"{self.feature.name} ({', '.join(self.parts)})" if self.parts else self.feature.name

    @property
    def line(self) -> str:
        """The line that tells a model what it is, how it stands, and what the owner can do about that."""
        feature = self.feature
        if not self.is_on:
            line = f"- {self.title}: {feature.about} Not set up. To turn it on, {feature.how_to_set_up}."
            return f"{line} {feature.in_chat}".rstrip()
        line = f"- {self.title}: {feature.about} Ready."
        if feature.how_to_set_up:
            line += f" To change it, {feature.how_to_set_up}."
        return f"{line} {feature.in_chat}".rstrip()


class FeatureStates(Protocol):
    """The features of a workspace, as they stand now."""

    def resident(self) -> list[FeatureState]:
        """Return those that every conversation is told of. They change only when the owner sets something up."""

    def all(self) -> list[FeatureState]: ...


# The features that belong to no one extension.
MODEL = Feature(
    "model",
    "Thinks with a provider's model or a local one.",
    "Switch to another model. Change the API key. Use Claude, GPT, Gemini, Ollama or LM Studio.",
    page="models.md",
    step="model",
    table="tiers",
)
PROFILE = Feature(
    "name, time zone and language",
    "Gives times, briefs and reminders in the owner's time zone and language.",
    "Change my time zone. The clock is wrong. Change the language.",
    page="settings.md",
    step="you",
)
LINKED_NOTES = Feature(
    "linked notes",
    "Searches and edits a folder of the owner's own notes where it is, such as an Obsidian vault.",
    "Link my Obsidian vault. Connect my folder of notes.",
    page="memory.md",
    step="notes",
)
PHONE = Feature(
    "phone chat",
    "Talks with the owner in Telegram on their phone, and sends reminders, briefs, files and approvals there.",
    "Connect Telegram. Send it to my phone. Text me. Reach you from my mobile.",
    page="channels.md",
    step="phone",
    table="telegram",
)
SERVERS = Feature(
    "MCP servers",
    "Uses the tools of other apps and services.",
    "Connect another app, such as GitHub, Notion or Slack. Add an MCP server or an integration.",
    page="mcp.md",
    command="remit mcp add",
)
PLUGINS = Feature("plugins", "Uses the tools, checks and channels of installed packages.", page="plugins.md")
ROUTINES = Feature(
    "routines",
    "Sends a morning brief, an end-of-day note and a weekly review, and sorts new mail.",
    "Turn on the morning brief. Give me a daily summary. Triage my inbox by yourself.",
    page="routines.md",
    step="routines",
    in_chat="Or do it here with change_scheduled: resume turns one on, and run sends a brief now, even if it is off.",
)
SERVICE = Feature(
    "background service",
    "Runs reminders, triggers, routines, the phone chat and the web console while no terminal is open.",
    "Why did my reminder not fire? Keep running in the background. Start at login.",
    page="service.md",
    step="service",
    table="service",
)
GENERAL = (MODEL, PROFILE, LINKED_NOTES, PHONE, SERVERS, PLUGINS, ROUTINES, SERVICE)

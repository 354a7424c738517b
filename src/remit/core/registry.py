"""The list of built-in extensions, and what can be looked up in it.

To add a tool, a channel or an integration, make a package whose `__init__.py` sets `EXTENSION`, and add its line below.
Every start reads that file, before the settings exist. So at its top it imports only `remit.core` and its own
`settings.py`. Its functions import the rest when they are called.
"""

import importlib
from functools import cache

from remit.core.feature import GENERAL, Feature
from remit.core.plugin import Extension, ToolInfo, TriggerCondition
from remit.core.settings_section import SettingsTable
from remit.core.tool import Effect

# Tools reach the model in this order, so a change of order costs the owner's prompt cache.
PACKAGES = (
    "remit.tools",
    "remit.engine",
    "remit.teams",
    "remit.memory",
    "remit.integrations.web",
    "remit.triggers",
    "remit.integrations.bank",
    "remit.integrations.mail",
    "remit.integrations.calendar",
    "remit.channels.desktop",
    "remit.channels.telegram",
    "remit.channels.webhook",
    "remit.service",
)


@cache
def extensions() -> tuple[Extension, ...]:
    """Return the built-in extensions. `runtime/extension_loading.py` adds the installed plugins to them."""
    return tuple(importlib.import_module(package).EXTENSION for package in PACKAGES)


@cache
def tools() -> tuple[ToolInfo, ...]:
    """Return every built-in tool, whether or not the settings turn it on."""
    return tuple(tool for extension in extensions() for tool in (*extension.run_tools, *extension.tools))


def tool_info(name: str) -> ToolInfo:
    """Return a built-in tool's declaration. Any other tool gets the defaults."""
    return next((tool for tool in tools() if tool.name == name), None) or ToolInfo(name)


@cache
def features() -> tuple[Feature, ...]:
    """Return every built-in feature, whether or not it is set up."""
    return (*(feature for extension in extensions() for feature in extension.features), *GENERAL)


def library_tool_count() -> int:
    """Return how many built-in tools the library can hold at most."""
    return sum(len(extension.tools) for extension in extensions())


def reserved_tool_names() -> list[str]:
    return [tool.name for tool in tools() if tool.reserved]


def rule_forms() -> dict[str, tuple[Effect, str]]:
    """Return the effect and the main argument of each tool that takes short rules, such as `read(notes/**)`."""
    return {tool.name: tool.rule_form for tool in tools() if tool.rule_form}


def settings_tables() -> dict[str, SettingsTable]:
    return {extension.table.key: extension.table for extension in extensions() if extension.table}


def trigger_conditions() -> dict[str, TriggerCondition]:
    return {condition.name: condition for extension in extensions() for condition in extension.conditions}

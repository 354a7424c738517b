"""Load the plugins that the settings name. A package that is merely installed is never imported."""

from dataclasses import replace
from importlib.metadata import entry_points

from remit.core.base import fingerprint
from remit.core.errors import UsageError
from remit.core.plugin import Plugin, PluginCheck
from remit.core.tool import Tool
from remit.store.config.settings import Settings
from remit.store.config.settings_file import place_of
from remit.store.fs.files import describe
from remit.store.fs.layout import Layout
from remit.tools.functions import tool

GROUP = "remit.plugins"


class Plugins:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._loaded = layout, dict[str, Plugin]()

    def all(self, settings: Settings) -> dict[str, Plugin]:
        """Raises UsageError. Each is set up once for the same settings."""
        for name, table in settings.plugins.items():
            if (key := fingerprint(name, table)) not in self._loaded:
                try:
                    self._loaded[key] = _set_up(name, dict(table))
                except (Exception, SystemExit) as error:  # its code
                    place = place_of(self._layout.settings, ("plugins", name))
                    raise UsageError(f"{place}: the plugin {name} cannot be used. {describe(error)}") from error
        return {name: self._loaded[fingerprint(name, table)] for name, table in settings.plugins.items()}

    def tools(self, settings: Settings) -> list[Tool]:
        return [each for plugin in self.all(settings).values() for each in plugin.tools if isinstance(each, Tool)]

    def checks(self, settings: Settings) -> dict[str, PluginCheck]:
        return {f"{name}.{key}": e for name, plugin in self.all(settings).items() for key, e in plugin.checks.items()}


def _set_up(name: str, table: dict[str, object]) -> Plugin:
    if name not in (found := entry_points(group=GROUP)).names:
        raise UsageError(f"No installed package has it. Those there are: {', '.join(sorted(found.names)) or 'none'}.")
    if not isinstance(plugin := found[name].load()(table), Plugin):
        raise UsageError("Its entry point returned no remit.Plugin.")
    # Under its own name, so that it can stand in for none of ours.
    tools = [each if isinstance(each, Tool) else tool(each) for each in plugin.tools]
    named = [replace(each, name=f"{name}.{each.name}", item=("tool", f"{name}.{each.name}")) for each in tools]
    return replace(plugin, tools=named)

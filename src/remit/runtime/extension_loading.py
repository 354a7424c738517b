"""A workspace's extensions: the built-in ones, and the installed plugins that its settings name.

A package that is merely installed is never imported.
"""

from dataclasses import replace
from importlib.metadata import entry_points

from remit.core import registry
from remit.core.base import fingerprint
from remit.core.errors import UsageError
from remit.core.plugin import Extension, Plugin, PluginCheck, ToolInfo
from remit.core.tool import Tool
from remit.store.config.settings import Settings
from remit.store.config.settings_file import place_of
from remit.store.fs.files import describe_error
from remit.store.fs.layout import Layout
from remit.tools import functions

ENTRY_POINT_GROUP = "remit.plugins"


class Extensions:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._loaded: dict[str, Extension] = {}  # by a hash of the plugin's name and its table

    def all(self, settings: Settings) -> list[Extension]:
        """Return the built-in extensions, then the plugins. Raises UsageError if a plugin cannot be loaded."""
        plugins = [self._load_once(name, table) for name, table in settings.plugins.items()]
        return [*registry.extensions(), *plugins]

    def tools(self, settings: Settings) -> list[tuple[Tool, ToolInfo]]:
        """Make the tools that the settings turn on. Each comes with its declaration."""
        tools = []
        for extension in self.all(settings):
            config = extension.config_in(settings)
            if not (extension.make_tools and config):
                continue
            declared = {info.name: info for info in extension.tools}
            for tool in extension.make_tools(config, self._layout):
                assert tool.name in declared, f"The extension {extension.name} lacks a ToolInfo for {tool.name}."
                tools.append((tool, declared[tool.name]))
        return tools

    def checks(self, settings: Settings) -> dict[str, PluginCheck]:
        """Return the checks that a contract can name, each as `extension.check`."""
        return {
            f"{extension.name}.{name}": check
            for extension in self.all(settings)
            for name, check in extension.checks.items()
        }

    def _load_once(self, name: str, table: dict[str, object]) -> Extension:
        key = fingerprint(name, table)
        if key not in self._loaded:
            try:
                self._loaded[key] = _as_extension(name, _load_plugin(name, dict(table)))
            except (Exception, SystemExit) as error:  # a plugin's code may raise anything
                place = place_of(self._layout.settings, ("plugins", name))
                raise UsageError(f"{place}: the plugin {name} cannot be used. {describe_error(error)}") from error
        return self._loaded[key]


def _load_plugin(name: str, table: dict[str, object]) -> Plugin:
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        names = ", ".join(sorted(installed.names)) or "none"
        raise UsageError(f"No installed package has it. Installed plugins: {names}.")
    plugin = installed[name].load()(table)
    if not isinstance(plugin, Plugin):
        raise UsageError("Its entry point returned no remit.Plugin.")
    return plugin


def _as_extension(name: str, plugin: Plugin) -> Extension:
    """Declare a plugin as a built-in is. Its tools get its name as a prefix, so that none can replace a built-in."""
    tools = []
    for given in plugin.tools:
        tool = given if isinstance(given, Tool) else functions.tool(given)
        full_name = f"{name}.{tool.name}"
        tools.append(replace(tool, name=full_name, item=("tool", full_name)))
    return Extension(
        name,
        tools=[ToolInfo(tool.name, reserved=True, always_behind_use=True) for tool in tools],
        make_tools=lambda settings, layout: tools,
        make_channel=(lambda settings: plugin.channel) if plugin.channel else None,
        checks=plugin.checks,
    )

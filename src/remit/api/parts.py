"""The parts that a workspace's runs share."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from zoneinfo import ZoneInfo

from remit.api.records import Records
from remit.core.live import Listener, ignore
from remit.core.secrets import Secrets, secrets_among
from remit.core.tool import Tool
from remit.engine import recorder as recording
from remit.engine.landing import Landing
from remit.engine.patches import Patches
from remit.engine.reckoning import Stores
from remit.engine.recorder import Clock, Recorder
from remit.engine.scripts import SCRIPT
from remit.guard.hooks import Function
from remit.guard.labels import Labels
from remit.guard.tokens import Authority
from remit.memory.keeping import Keeper
from remit.memory.tools import GRAPH
from remit.models.roster import Roster
from remit.search.finder import Finder
from remit.search.items import Shelf
from remit.search.library import own_tools
from remit.store import references, settings_file
from remit.store.history import History
from remit.store.journal import Journal
from remit.store.layout import Layout
from remit.store.leases import Leases
from remit.store.ledger import Ledger
from remit.store.settings import Settings
from remit.tools.fetch import FETCH
from remit.tools.mcp.servers import Servers
from remit.tools.web_search import web_search_tool

MOST_LISTED = 8  # of the caller's tools; with more, they go into the library


class Parts:
    def __init__(self, layout: Layout, tools: Sequence[Tool], hooks: Mapping[str, Sequence[Function]]) -> None:
        layout.create()
        self.layout, self.tools = layout, tools
        self.clock: Clock = recording.now
        self.journal = Journal(layout.state)
        self.leases = Leases(layout.state / "running")
        self.records = Records(self.journal, self.leases)
        self.history = History(layout.state / "history")
        self.hooks = hooks
        self.ledger = Ledger(self.journal)
        self.labels = Labels(layout, Journal(layout.state))  # with a connection of its own, for other threads
        self.patches = Patches(layout, self.journal, self.history, lambda: self.clock())
        self.stores = Stores(layout, self.history, self.labels, self.patches)
        self.landing = Landing(self.stores, self.journal)
        self.keeper = Keeper(self.stores, self.journal)
        self.authority = Authority(layout.state, self.journal)
        self.servers = Servers(layout)
        self._finders: dict[tuple[Path, str], Finder] = {}
        self.roster = Roster(layout)

    @property
    def settings(self) -> Settings:
        """Read afresh, so that a hand edit counts from the next run on."""
        return settings_file.load(self.layout.settings)

    def own_tools(self, settings: Settings) -> tuple[list[Tool], list[Tool]]:
        """The caller's tools that are listed in every request, and all that are reached through `use`."""
        ours = [FETCH, SCRIPT, GRAPH, *([web_search_tool(settings.web)] if settings.web.search else [])]
        if len(self.tools) <= MOST_LISTED:
            return list(self.tools), ours
        return [], [*ours, *(replace(tool, item=("tool", tool.name)) for tool in self.tools)]

    def finder(self, folder: Path) -> Finder:
        def shelves() -> list[Shelf]:
            return [own_tools([tool.spec for tool in self.own_tools(self.settings)[1]]), self.servers.shelf()]

        self.servers.reload()
        settings = self.settings
        key = folder, settings.search.model
        finder = self._finders[key] = self._finders.get(key) or Finder(self.layout, *key, shelves)
        finder.clock, finder.zone = (
            lambda: self.clock().timestamp(),
            ZoneInfo(settings.timezone) if settings.timezone else None,
        )
        return finder

    def secrets(self, folder: str = "") -> Secrets:
        settings = self.settings
        given = [text for each in settings.providers.values() for text in (each.api_key, each.base_url) if text]
        given += filter(None, (settings.web.api_key, settings.web.url))
        self.servers.reload()
        for server in self.servers.config.servers.values():
            given += secrets_among(server.env | server.headers | server.oauth)
        return Secrets(
            os.environ, [*given, *references.from_keyring.values()], f"{self.layout.root} {folder} {settings.rules}"
        )

    def recorder(self, folder: str = "", listener: Listener = ignore) -> Recorder:
        return Recorder(self.journal, self.secrets(folder), self.clock, listener)

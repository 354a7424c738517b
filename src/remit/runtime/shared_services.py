"""The stores, registries and connections that all runs of a workspace share."""

import os
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from zoneinfo import ZoneInfo

from remit.core.errors import RemitError, StorageError
from remit.core.plugin import PluginCheck
from remit.core.run import Run
from remit.core.secrets import Secrets, secrets_among
from remit.core.tool import Tool
from remit.core.updates import Listener, ignore
from remit.engine import recorder as recording
from remit.engine.breakers import Breakers
from remit.engine.changes.apply_staged import StagedCommit
from remit.engine.changes.steering_patches import Patches
from remit.engine.eval_mode import EvalMode
from remit.engine.file_change_stores import Stores
from remit.engine.recorder import Clock, Recorder
from remit.engine.shell.session_pool import Shells
from remit.guard.hooks import HookFunction
from remit.guard.labels import Labels
from remit.guard.tokens import TokenAuthority
from remit.integrations.mcp.servers import McpServers
from remit.memory.copies import IngestedCopies
from remit.memory.writer import MemoryWriter
from remit.models.registry import ModelRegistry
from remit.runtime.definition_checks import find_problem_in_proposal
from remit.runtime.extension_loading import Extensions
from remit.runtime.run_lookup import RunLookup
from remit.runtime.workspace_move import open_journal
from remit.search.items import IndexSource
from remit.search.library_sources import own_tools_source
from remit.search.run_index import RunIndex
from remit.search.searcher import Searcher
from remit.store.config import settings_file
from remit.store.config.environment import environ
from remit.store.config.settings import Settings
from remit.store.fs.layout import Layout
from remit.store.journal.journal import Journal
from remit.store.journal.key_value import KeyValueStore
from remit.store.journal.leases import leases_of
from remit.store.journal.ledger import Ledger
from remit.store.journal.outbox import Outbox
from remit.store.secrets import key_store, old_secrets, secret_files
from remit.store.secrets.made_keys import MadeKeyStore
from remit.store.undo.history import History

MAX_SEARCHERS = 8  # a service sees ever more working folders, so only the latest ones' searchers stay in memory


class Services:
    """One workspace's shared parts. `Runner` adds the methods that start and resume runs."""

    propose_action: Callable[..., Awaitable[Run | None]]  # defined by `Runner`
    eval_mode: EvalMode | None = None
    breakers = Breakers()
    max_listed_tools = 8  # a program's tools are listed in each request, unless it has more than this many

    def __init__(self, layout: Layout, tools: Sequence[Tool], hooks: Mapping[str, Sequence[HookFunction]]) -> None:
        layout.create()
        self.layout = layout
        self.tools = tools  # the program's own
        self.clock: Clock = recording.now
        self.journal = open_journal(layout)
        self.leases = leases_of(layout.state, self.journal)
        self.records = RunLookup(self.journal, self.leases)
        self.history = History(layout.state / "history")
        self.hooks = hooks
        self.checks: Mapping[str, PluginCheck] = {}  # the program's own
        self.ledger = Ledger(self.journal)
        self.marks = KeyValueStore(self.journal)
        self.messages = Outbox(self.journal)
        self.labels = Labels(layout, Journal(layout.state))  # with a connection of its own, for other threads
        self.patches = Patches(layout, self.journal, self.history, lambda: self.clock(), self._find_load_problem)
        self.stores = Stores(layout, self.history, self.labels, self.patches)
        self.shells = Shells(self.stores, self._reopen)
        self.holders = 0  # how many programs hold the workspace open, such as a chat or the service
        self.staged_commit = StagedCommit(self.stores, self.journal)
        self.memory_writer = MemoryWriter(self.stores, self.journal, lambda: self.settings.local(self.clock()).date())
        self.copies = IngestedCopies(self.memory_writer, self.leases)
        self.authority = TokenAuthority(layout.state, self.journal)
        self.servers = McpServers(layout)
        self._searchers: dict[tuple[Path, str], Searcher] = {}
        self.model_registry = ModelRegistry(layout)
        self.plugins = Extensions(layout)
        with suppress(RemitError, OSError):  # a damaged workspace must open to be repaired; its next run tries again
            _ = self.old_secrets

    @cached_property
    def old_secrets(self) -> tuple[str, ...]:
        """The secrets in the events that 0.1.0 recorded. The first use encrypts that release's copies of files."""
        return old_secrets.protect(self.layout, self.journal, self.history)

    def _find_load_problem(self, target: Path, content: bytes) -> str | None:
        return find_problem_in_proposal(self.layout, self.settings, target, content, self.patches.pending())

    def close(self) -> None:
        """Close all files for good. Else hundreds of throw-away workspaces hold theirs until garbage collection."""
        for searcher in self._searchers.values():
            searcher.close()
        if "register" in vars(self):
            self.register.close()
        self.labels.close()
        self.journal.close()

    @contextmanager
    def _reopen(self, recorder: Recorder) -> Iterator[Recorder]:
        """Get a recorder for adding to a run that has stopped. Raises TakenError if another process has the run."""
        run = recorder.run
        if self.journal.length(run.id) == run.length:
            yield recorder
            return
        with self.leases.claim(run.id):
            yield self.recorder(run.contract.folder).load(run.id)

    @cached_property
    def register(self) -> RunIndex:
        return RunIndex(self.layout)

    @property
    def settings(self) -> Settings:
        """The settings, read afresh each time, so that an edit by hand counts from the next run on."""
        return settings_file.load(self.layout.settings)

    def own_tools(self, settings: Settings, wanted: Collection[str] = ()) -> tuple[list[Tool], list[Tool]]:
        """Return the tools of the extensions and of the program: those listed in each request, and those behind `use`.

        An extension's tool is listed only for an agent that names it among the `wanted`.
        """
        listed, unlisted = [], []
        program_names = {tool.name for tool in self.tools}
        for tool, info in self.plugins.tools(settings):
            if not info.reserved:
                if tool.name in program_names:  # the program's tool replaces it
                    continue
                tool = _as_library_item(tool)
            if tool.name in wanted and not info.always_behind_use:
                listed.append(tool)
            else:
                unlisted.append(tool)
        if len(self.tools) <= self.max_listed_tools:
            listed += self.tools
        else:
            unlisted += map(_as_library_item, self.tools)
        return listed, unlisted

    def searcher(self, folder: Path) -> Searcher:
        """Return the searcher for a working folder, set to the current clock and time zone."""
        self.servers.reload()
        settings = self.settings
        key = (folder, settings.search.model)
        if key in self._searchers:
            searcher = self._searchers.pop(key)  # it goes back in as the newest
        else:
            searcher = Searcher(self.layout, folder, settings.search.model, self._tool_sources)
        self._searchers[key] = searcher
        if len(self._searchers) > MAX_SEARCHERS:
            oldest = next(iter(self._searchers))
            del self._searchers[oldest]
        self.copies.refresh(settings.local(self.clock()))
        searcher.outdated_copies = lambda: self.copies.outdated
        searcher.clock = lambda: self.clock().timestamp()
        searcher.zone = ZoneInfo(settings.timezone) if settings.timezone else None
        return searcher

    def _tool_sources(self) -> list[IndexSource]:
        """Return what the search index holds of tools: ours that are behind `use`, and the MCP servers'."""
        _, unlisted = self.own_tools(self.settings)
        return [own_tools_source([tool.spec for tool in unlisted]), self.servers.shelf()]

    def secrets(self, folder: str = "") -> Secrets:
        """Collect the secrets that a run in this folder must mask."""
        settings = self.settings
        values = settings.credentials
        self.servers.reload()
        for server in self.servers.config.servers.values():
            values += secrets_among(server.env | server.headers | server.oauth)
        values += key_store.known_values()
        values += secrets_among(os.environ)  # the service's own too, when a command has lent it another environment
        secrets = Secrets(
            environ(), values, f"{self.layout.root} {folder} {settings.rules}", MadeKeyStore(self.layout.state)
        )
        linked = [notes.path for notes in self.layout.linked if notes.is_available]
        secrets.note(secret_files.values_at_top({self.layout.root, Path(folder or self.layout.root), *linked}))
        with suppress(StorageError):  # a damaged journal can still be backed up
            secrets.note(self.old_secrets)
        return secrets

    def recorder(self, folder: str = "", listener: Listener = ignore) -> Recorder:
        return Recorder(self.journal, self.secrets(folder), self.clock, listener)


def _as_library_item(tool: Tool) -> Tool:
    """Return the tool with its name in the library, which then keeps its track record."""
    return replace(tool, item=("tool", tool.name))

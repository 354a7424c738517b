"""What a workspace's runs can draw on: its skills, tools, agents, notes and files."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from remit.api import library_descriptions
from remit.context import tool_selection
from remit.core.contract import Contract
from remit.core.errors import ModelError, UsageError
from remit.core.model import Model
from remit.core.run import Run
from remit.core.threads import in_thread, on_loop
from remit.core.trust import Trust
from remit.core.updates import Listener, ignore
from remit.integrations.mcp.tool_cache import ToolCache
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.search.items import KINDS, Hit, Kind
from remit.search.searcher import Searcher
from remit.store.definitions.skill_discovery import discover
from remit.store.definitions.skills import Skill

_LOOK_AGAIN = 50  # times as long as the last look at the sources took


class Library:
    def __init__(self, runtime: Runner, folder: Path) -> None:
        self._runtime, self._folder = runtime, folder
        self._looked: tuple[Searcher, Sequence[Kind], float] | None = None

    async def find(
        self, query: str, kind: Kind | None = None, limit: int = 5, *, on: Listener = ignore, fresh: bool = True
    ) -> list[Hit]:
        """Best first. Without `fresh`, a stream of queries looks for changed files only now and then."""
        if kind not in (*KINDS, None):
            raise UsageError(f'"{kind}" is not a kind. The kinds are {", ".join(KINDS)}.')
        kinds, listener, runtime = (kind,) if kind else KINDS, on_loop(on), self._runtime
        if fresh or not self._looked or self._looked[1] != kinds or time.monotonic() > self._looked[2]:
            began, finder = time.monotonic(), runtime.finder(self._folder)
            if "tool" in kinds:
                async with runtime.connected():
                    await runtime.servers.discover(listener)
            await in_thread(lambda: finder.refresh(kinds, listener))
            self._looked = finder, kinds, time.monotonic() + min(_LOOK_AGAIN * (time.monotonic() - began), 300)
        finder = self._looked[0]
        return await in_thread(lambda: finder.search(query, kinds, limit))

    async def lens(self, request: str) -> dict[Kind, list[tuple[Hit, bool]]]:
        """The nearest skills and tools, each with whether the lens would offer it for that request."""
        runtime, finder, most = self._runtime, self._runtime.finder(self._folder), self._runtime.settings.lens
        kinds: tuple[Kind, ...] = ("skill", "tool")

        def look(kind: Kind) -> list[tuple[Hit, bool]]:
            finder.refresh((kind,), ignore)
            chosen = tool_selection.candidates(finder, request, kind, getattr(most, f"{kind}s"))
            trusted = (
                e for e in chosen if kind == "tool" or runtime.labels.of(Path(e.item.path)).trust >= Trust.MEDIUM
            )
            offered = {each.item.name: (each, True) for each in trusted}
            near = [(each, False) for each in finder.search(request, (kind,), 5) if each.item.name not in offered]
            return [*offered.values(), *near]

        return await in_thread(lambda: {kind: look(kind) for kind in kinds})

    async def index(self, on: Listener = ignore) -> list[str]:
        """List every server, download the embedding model and complete every index. Returns what stood in the way."""
        finder, listener = self._runtime.finder(self._folder), on_loop(on)
        problems = [found.error for found in (await self.servers(afresh=True)).values() if found.error]
        try:
            await in_thread(lambda: finder.complete(listener))
        except ModelError as error:
            problems.append(f"{error} Search works by words meanwhile.")
        return problems

    async def describe(self, *, model: str | Model | None = None, on: Listener = ignore) -> Run | None:
        """Have a model write briefs and likely requests for badly described items. None if there are none."""
        finder = self._runtime.finder(self._folder)
        await in_thread(lambda: finder.refresh(("skill", "tool"), ignore))
        if not (items := library_descriptions.badly_described(finder)):
            return None

        intent, command = f"Describe {len(items)} items", "remit index --describe"
        contract = Contract(intent=intent, agent="describer", folder=str(self._folder), upkeep=True, chore=command)
        return await self._runtime.chore(
            contract, RunOptions(model, {}, on), lambda context: library_descriptions.describe(context, items)
        )

    def skills(self) -> list[Skill]:
        """Those that could not be loaded too, each with the reason among its warnings."""
        found = discover(self._runtime.layout, self._folder)
        skipped = [
            Skill(Path(path.removesuffix("SKILL.md")).name, Path(path), warnings=(warning,), loaded=False)
            for path, warning in found.skipped.items()
        ]
        return sorted([*(each.load() for each in found), *skipped], key=lambda skill: skill.name)

    def skill_names(self) -> list[str]:
        """List the skills that `/NAME` can run, without loading them."""
        return [skill.name for skill in discover(self._runtime.layout, self._folder)]

    async def servers(self, *names: str, afresh: bool = False) -> dict[str, ToolCache]:
        """What each MCP server offers, or why it cannot be used. With `afresh`, each is asked again."""
        servers = self._runtime.servers
        servers.reload()
        known = {name: servers.catalogue(name) for name in servers.config.servers if name in names or not names}
        async with self._runtime.connected():
            known |= await servers.list_afresh(
                name for name, found in known.items() if afresh or not found or found.error
            )
        broken = {name: ToolCache(identity="", error=why) for name, why in servers.config.problems.items()}
        broken |= {name: ToolCache(identity="", warnings=("it is disabled",)) for name in servers.config.disabled}
        return {n: found for n, found in (known | broken).items() if found and (not names or n in ("", *names))}

    async def sign_in(self, name: str, on: Listener) -> ToolCache:
        """Connect to a server, through the browser if it wants OAuth."""
        servers = self._runtime.servers
        servers.reload()
        if name not in servers.config.servers:
            problems = servers.config.problems
            raise UsageError(problems.get(name) or problems.get("") or f'There is no server "{name}".')
        async with self._runtime.connected():
            return await servers.sign_in(name, on)

    def held(self, name: str) -> dict[str, tuple[Any, Any]]:
        """A server's tools whose description or schema has changed: each as it was, and as it is."""
        self._runtime.servers.reload()
        return self._runtime.servers.held(name)

    def release(self, name: str) -> None:
        """The owner has seen those."""
        self._runtime.owner_only()
        self._runtime.servers.release(name)

    def forget(self, name: str) -> None:
        self._runtime.servers.pins(name).path.unlink(missing_ok=True)

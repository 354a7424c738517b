"""Search and list what a workspace's runs can use: skills, tools, agents, notes and files."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from remit.api import description_writer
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
from remit.search.items import ABOUT_REMIT, KINDS, Hit, Kind
from remit.search.searcher import Searcher
from remit.store.definitions.skill_discovery import discover
from remit.store.definitions.skills import Skill

_MOST_ABOUT_REMIT = 2
_REFRESH_FACTOR = 50  # a refresh stays good for this many times as long as it took
_LONGEST_REFRESH_GAP = 300  # seconds


@dataclass(frozen=True)
class _Refresh:
    searcher: Searcher
    kinds: Sequence[Kind]
    good_until: float


def _search_every_kind(searcher: Searcher, query: str, limit: int) -> list[Hit]:
    """Search everything. What comes with Remit takes few places, and only if it fits and beats the owner's best."""
    hits = searcher.search(query, [kind for kind in KINDS if kind not in ABOUT_REMIT], limit)
    best = hits[0].score if hits and hits[0].fits else 0.0
    hits += [hit for hit in searcher.search(query, ABOUT_REMIT, _MOST_ABOUT_REMIT) if hit.fits and hit.score > best]
    return sorted(hits, key=lambda hit: -hit.score)[:limit]


class Library:
    def __init__(self, runtime: Runner, folder: Path) -> None:
        self._runtime = runtime
        self._folder = folder
        self._last_refresh: _Refresh | None = None

    async def find(
        self, query: str, kind: Kind | None = None, limit: int = 5, *, on: Listener = ignore, fresh: bool = True
    ) -> list[Hit]:
        """Search, best hit first. With `fresh=False`, a stream of queries looks for changed files only now and then."""
        if kind not in (*KINDS, None):
            raise UsageError(f'"{kind}" is not a kind. The kinds are {", ".join(KINDS)}.')
        kinds = (kind,) if kind else KINDS
        last = self._last_refresh
        if fresh or not last or last.kinds != kinds or time.monotonic() > last.good_until:
            last = self._last_refresh = await self._refresh(kinds, on_loop(on))
        searcher = last.searcher
        if kind:
            return await in_thread(lambda: searcher.search(query, kinds, limit))
        return await in_thread(lambda: _search_every_kind(searcher, query, limit))

    async def _refresh(self, kinds: Sequence[Kind], listener: Listener) -> _Refresh:
        began = time.monotonic()
        searcher = self._runtime.searcher(self._folder)
        if "tool" in kinds:
            async with self._runtime.connected():
                await self._runtime.servers.discover(listener)
        await in_thread(lambda: searcher.refresh(kinds, listener))
        ended = time.monotonic()
        return _Refresh(searcher, kinds, ended + min(_REFRESH_FACTOR * (ended - began), _LONGEST_REFRESH_GAP))

    async def lens(self, request: str) -> dict[Kind, list[tuple[Hit, bool]]]:
        """Return the nearest skills and tools, each with whether a run would be offered it for this request."""
        runtime = self._runtime
        searcher = self._runtime.searcher(self._folder)
        limits = self._runtime.settings.lens
        kinds: tuple[Kind, ...] = ("skill", "tool")

        def hits_of(kind: Kind) -> list[tuple[Hit, bool]]:
            searcher.refresh((kind,), ignore)
            chosen = tool_selection.choose_candidates(searcher, request, kind, getattr(limits, f"{kind}s"))
            trusted = (
                hit for hit in chosen if kind == "tool" or runtime.labels.of(Path(hit.item.path)).trust >= Trust.MEDIUM
            )
            offered = {hit.item.name: (hit, True) for hit in trusted}
            near = [(hit, False) for hit in searcher.search(request, (kind,), 5) if hit.item.name not in offered]
            return [*offered.values(), *near]

        return await in_thread(lambda: {kind: hits_of(kind) for kind in kinds})

    async def index(self, on: Listener = ignore) -> list[str]:
        """List every server's tools, download the embedding model and complete every index. Return the problems."""
        searcher = self._runtime.searcher(self._folder)
        listener = on_loop(on)
        problems = [server.error for server in (await self.servers(afresh=True)).values() if server.error]
        try:
            await in_thread(lambda: searcher.complete(listener))
        except ModelError as error:
            problems.append(f"{error} Search works by words meanwhile.")
        return problems

    async def describe(self, *, model: str | Model | None = None, on: Listener = ignore) -> Run | None:
        """Have a model write briefs and likely requests for badly described items. Return None if there are none."""
        searcher = self._runtime.searcher(self._folder)
        await in_thread(lambda: searcher.refresh(("skill", "tool"), ignore))
        items = description_writer.find_badly_described(searcher)
        if not items:
            return None

        intent = f"Describe {len(items)} items"
        command = "remit index --describe"
        contract = Contract(intent=intent, agent="describer", folder=str(self._folder), upkeep=True, chore=command)
        return await self._runtime.start_builtin_job(
            contract, RunOptions(model, {}, on), lambda context: description_writer.describe(context, items)
        )

    def skills(self, *, shipped: bool = False) -> list[Skill]:
        """List your skills, and with `shipped` also Remit's own. One that could not be loaded has a warning."""
        discovered = discover(self._runtime.layout, self._folder)
        skipped = [
            Skill(Path(path.removesuffix("SKILL.md")).name, Path(path), warnings=(warning,), loaded=False)
            for path, warning in discovered.skipped.items()
        ]
        loaded = [entry.load() for entry in discovered if shipped or not entry.is_shipped]
        return sorted([*loaded, *skipped], key=lambda skill: skill.name)

    def skill_names(self) -> list[str]:
        """List the skills that `/NAME` can run, without loading them."""
        return [skill.name for skill in discover(self._runtime.layout, self._folder)]

    async def servers(self, *names: str, afresh: bool = False) -> dict[str, ToolCache]:
        """Return what each MCP server offers, or why it cannot be used. With `afresh`, ask each one again."""
        servers = self._runtime.servers
        servers.reload()
        known = {name: servers.catalogue(name) for name in servers.config.servers if name in names or not names}
        async with self._runtime.connected():
            known |= await servers.refresh_caches(
                name for name, cache in known.items() if afresh or not cache or cache.error
            )
        broken = {name: ToolCache(identity="", error=why) for name, why in servers.config.problems.items()}
        broken |= {name: ToolCache(identity="", warnings=("it is disabled",)) for name in servers.config.disabled}
        return {
            name: cache for name, cache in (known | broken).items() if cache and (not names or name in ("", *names))
        }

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
        """Return the old and new version of each of a server's tools whose description or schema has changed."""
        self._runtime.servers.reload()
        return self._runtime.servers.held(name)

    def release(self, name: str) -> None:
        """Allow a server's changed tools again, since the owner has seen the changes."""
        self._runtime.owner_only()
        self._runtime.servers.release(name)

    def forget(self, name: str) -> None:
        """Forget the versions of a server's tools that the owner has seen."""
        self._runtime.servers.pins(name).path.unlink(missing_ok=True)

"""The workspace's MCP servers, as tools. A server is started only to be used, or to be listed for the first time."""

import asyncio
import importlib
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remit.core.base import digest
from remit.core.errors import ToolError, UsageError
from remit.core.threads import in_thread
from remit.core.tool import Effect, Output, Tool, ToolContext
from remit.core.trust import Trust
from remit.core.updates import Listener, Notice
from remit.integrations.mcp import content, mcp_config, tool_cache
from remit.integrations.mcp.tool_cache import ServerOffer, ToolCache
from remit.search.items import IndexSource, Item
from remit.search.library_sources import build_tool_item
from remit.store.config.pins import Pins
from remit.store.fs.files import stamp, version
from remit.store.fs.layout import Layout

if TYPE_CHECKING:
    from remit.integrations.mcp.connection import Connection

FIRST_LISTING_SECONDS = 15  # that a run waits for a new server
RETRY_SECONDS = 600


class McpServers:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.config = mcp_config.Config()
        self._connections: dict[str, Connection] = {}

    def reload(self) -> None:
        """Read `mcp.json` again. If the file is broken, runs go on without the servers."""
        try:
            self.config = mcp_config.load(self._layout.servers)
        except UsageError as error:
            self.config = mcp_config.Config(problems={"": str(error)})

    def _cache_path(self, name: str) -> Path:
        return self._layout.state / "catalogues" / f"{digest(name)[:16]}.json"

    def catalogue(self, name: str) -> ToolCache | None:
        """Return what the server offered when it was last listed, without starting it."""
        server = self.config.servers.get(name)
        return tool_cache.load(self._cache_path(name), server.identity) if server else None

    def _cached_offers(self, name: str) -> tuple[ServerOffer, ...]:
        cache = self.catalogue(name)
        return cache.offers if cache else ()

    async def relist_if_missing(self, full_name: str) -> None:
        """List a server again if a call names a tool that its cache lacks. It may have gained it, or been fixed."""
        server, _, name = full_name.partition("/")
        if server in self.config.servers and all(offer.name != name for offer in self._cached_offers(server)):
            await self._refresh_cache(server, FIRST_LISTING_SECONDS)

    def pins(self, name: str) -> Pins:
        return Pins(self._layout.state, f"server {name}")

    def _descriptions(self, name: str) -> dict[str, Any]:
        """Return the description and the schema of each of a server's tools and prompts."""
        offers = [offer for offer in self._cached_offers(name) if offer.kind != tool_cache.RESOURCES]
        return {offer.name: [offer.description, offer.parameters] for offer in offers}

    def held(self, name: str) -> dict[str, tuple[Any, Any]]:
        """Return the tools whose description has changed since it was pinned: each as it was, and as it is.

        They cannot be called until the owner accepts the change. A tool seen for the first time is pinned here.
        """
        current = self._descriptions(name)
        return {tool: (pinned, current[tool]) for tool, pinned in self.pins(name).changed(current).items()}

    def release(self, name: str) -> None:
        """Accept the current descriptions of a server's tools."""
        self.pins(name).set(self._descriptions(name))

    async def discover(self, listener: Listener) -> None:
        """List the servers that have never been listed, and warn of those that cannot be used."""
        caches = {name: self.catalogue(name) for name in self.config.servers}
        due = [name for name, cache in caches.items() if _needs_listing(cache)]
        caches |= await self.refresh_caches(due, FIRST_LISTING_SECONDS)
        problems = list(self.config.problems.values())
        problems += [cache.error for cache in caches.values() if cache and cache.error and not cache.offers]
        for name in caches:
            held = ", ".join(self.held(name))
            if held:
                problems.append(
                    f"{name} has changed these tools, which are held: {held}. See `remit mcp accept {name}`."
                )
        for problem in problems:
            listener(Notice(problem))

    async def refresh_caches(self, names: Iterable[str], seconds: float | None = None) -> dict[str, ToolCache]:
        """Ask these servers, all at once, what they offer now."""
        names = list(names)
        caches = await asyncio.gather(*(self._refresh_cache(name, seconds) for name in names))
        return dict(zip(names, caches, strict=True))

    async def sign_in(self, name: str, listener: Listener) -> ToolCache:
        """List a server while the owner is there, so that they can sign in if it wants OAuth."""
        await self._get_connection(name, listener)
        return await self._refresh_cache(name)

    async def _refresh_cache(self, name: str, seconds: float | None = None) -> ToolCache:
        """List a server and update its cache. A failure is recorded in the cache, which keeps its old offers."""
        identity = self.config.servers[name].identity
        before = self.catalogue(name)
        connection = await self._get_connection(name)
        try:
            cache = tool_cache.build(identity, await asyncio.wait_for(connection.lists(), seconds))
        except (ToolError, TimeoutError) as error:
            await connection.close()
            problem = str(error) or f'The server "{name}" is slow to start. `remit index` waits longer for it.'
            cache = (before or ToolCache(identity=identity)).model_copy(update={"error": problem, "tried": time.time()})
        if cache != before:
            tool_cache.save(self._cache_path(name), cache)
            self.held(name)  # pins what is new
        return cache

    async def _get_connection(self, name: str, sign_in_listener: Listener | None = None) -> "Connection":
        """Return the server's connection, or a new one if its entry has changed or the owner is signing in."""
        module = await in_thread(lambda: importlib.import_module("remit.integrations.mcp.connection"))
        server = self.config.servers[name]
        old = self._connections.get(name)
        if not old or old.server != server or sign_in_listener:
            self._connections[name] = module.Connection(name, server, self._layout, sign_in_listener)
            if old:
                await old.close()
        return self._connections[name]

    def shelf(self) -> IndexSource:
        """Return the servers' tools as a source for the search index, without the held ones."""
        stamps = {}
        for name, server in self.config.servers.items():
            with suppress(OSError):
                stamps[name] = (
                    f"{server.identity} {stamp(self._cache_path(name).stat())} {version(self.pins(name).path)}"
                )

        def read(name: str) -> Iterator[Item]:
            offers = self._cached_offers(name)
            held = self.held(name)
            return (
                build_tool_item(offer.spec(name), str(self._layout.servers))
                for offer in offers
                if offer.name not in held
            )

        return IndexSource("servers", stamps, read)

    def tool(self, full_name: str) -> Tool | None:
        """Return the tool named `server/tool`, or None. Raises ToolError if it is held or its server has failed."""
        server, _, name = full_name.partition("/")
        cache = self.catalogue(server)
        offers = cache.offers if cache else ()
        offer = next((offer for offer in offers if offer.name == name), None)
        if not offer:
            if cache and cache.error and not cache.offers:
                raise ToolError(cache.error)
            return None

        async def run(arguments: dict[str, Any], context: ToolContext) -> Output:
            try:
                return await self._call(server, offer, arguments)
            except ToolError as error:  # it may quote the server
                return Output(str(error), ok=False, trust=Trust.LOW)

        if name in self.held(server):
            raise ToolError(f"{full_name} has changed its description, and is held until the owner has seen that.")
        policy = self.config.servers[server].remit
        effect = Effect.NONE if name in policy.read_only else Effect.OUTWARD
        needs = policy.needs.get(name, Trust.UNTRUSTED)
        return Tool(full_name, offer.description, offer.parameters, effect, run, needs=needs, item=("tool", full_name))

    async def _call(self, server: str, offer: ServerOffer, arguments: dict[str, Any]) -> Output:
        connection = await self._get_connection(server)
        if connection.changed:
            fresh = await self._refresh_cache(server)
            if fresh.error:
                raise ToolError(fresh.error)
            if offer.kind != tool_cache.RESOURCES and offer not in fresh.offers:
                return Output(f"{server}/{offer.name} has changed or gone, so it was not called.", ok=False)
        if offer.kind == tool_cache.RESOURCES and not arguments.get("uri"):
            return Output("\n".join(tool_cache.resource_lines(await connection.lists())), trust=Trust.LOW)

        def send(client: Any) -> Any:
            if offer.kind == tool_cache.RESOURCES:
                return client.read_resource(arguments["uri"])
            if offer.kind == "prompt":
                return client.get_prompt(offer.name.removeprefix(tool_cache.PROMPT), arguments)
            return client.call_tool(offer.name, arguments)

        result = (await connection.request(send)).model_dump(mode="json", by_alias=True, exclude_none=True)
        await asyncio.sleep(0)  # a notice of change that came just before the result is handled first
        if connection.changed:
            await self._refresh_cache(server)
        return content.to_output(result, f"{server}/{offer.name}", connection.server.remit.trust)

    async def close(self) -> None:
        connections, self._connections = self._connections, {}
        await asyncio.gather(*(connection.close() for connection in connections.values()))


def _needs_listing(cache: ToolCache | None) -> bool:
    """Return whether a server has never been listed, or has only failed and is due for another try."""
    if not cache:
        return True
    return bool(cache.error) and not cache.offers and abs(time.time() - cache.tried) > RETRY_SECONDS

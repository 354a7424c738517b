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
from remit.integrations.mcp.tool_cache import ServerListing, ToolCache
from remit.search.items import IndexSource, Item
from remit.search.library_sources import tool_item
from remit.store.config.pins import Pins
from remit.store.fs.files import stamp, version
from remit.store.fs.layout import Layout

if TYPE_CHECKING:
    from remit.integrations.mcp.connection import Connection

FIRST_LISTING_SECONDS = 15  # that a run waits for a new server
RETRY_SECONDS = 600


class Servers:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.config = mcp_config.Config()
        self._connections: dict[str, Connection] = {}

    def reload(self) -> None:
        """A flaw in `mcp.json` costs the servers, not the run."""
        try:
            self.config = mcp_config.load(self._layout.servers)
        except UsageError as error:
            self.config = mcp_config.Config(problems={"": str(error)})

    def _path(self, name: str) -> Path:
        return self._layout.state / "catalogues" / f"{digest(name)[:16]}.json"

    def catalogue(self, name: str) -> ToolCache | None:
        server = self.config.servers.get(name)
        return tool_cache.load(self._path(name), server.identity) if server else None

    async def look_for(self, full_name: str) -> None:
        """A call names a tool that the catalogue lacks. The server may have gained it, or have been mended."""
        server, _, name = full_name.partition("/")
        found = self.catalogue(server)
        if server in self.config.servers and not (found and any(offer.name == name for offer in found.offers)):
            await self._list(server, FIRST_LISTING_SECONDS)

    def pins(self, name: str) -> Pins:
        return Pins(self._layout.state, f"server {name}")

    def _described(self, name: str) -> dict[str, Any]:
        offers = found.offers if (found := self.catalogue(name)) else ()
        return {each.name: [each.description, each.parameters] for each in offers if each.kind != tool_cache.RESOURCES}

    def held(self, name: str) -> dict[str, tuple[Any, Any]]:
        """The tools that describe themselves otherwise than they first did: each as it was, and as it is."""
        now = self._described(name)
        return {tool: (was, now[tool]) for tool, was in self.pins(name).changed(now).items()}

    def release(self, name: str) -> None:
        self.pins(name).set(self._described(name))

    async def discover(self, listener: Listener) -> None:
        """List the servers that never have been, and warn of those that cannot be."""
        known = {name: self.catalogue(name) for name in self.config.servers}
        due = [
            name
            for name, found in known.items()
            if not found or (found.error and not found.offers and abs(time.time() - found.tried) > RETRY_SECONDS)
        ]
        known |= await self.list_afresh(due, FIRST_LISTING_SECONDS)
        errors = [found.error for found in known.values() if found and found.error and not found.offers]
        held = {name: ", ".join(self.held(name)) for name in known}
        errors += [
            f"{n} has changed these tools, which are held: {h}. See `remit mcp accept {n}`."
            for n, h in held.items()
            if h
        ]
        for problem in (*self.config.problems.values(), *errors):
            listener(Notice(problem))

    async def list_afresh(self, names: Iterable[str], seconds: float | None = None) -> dict[str, ToolCache]:
        names = list(names)
        return dict(zip(names, await asyncio.gather(*(self._list(name, seconds) for name in names)), strict=True))

    async def sign_in(self, name: str, listener: Listener) -> ToolCache:
        """List it with the owner there, so that a server which wants OAuth can get it."""
        await self._connection(name, listener)
        return await self._list(name)

    async def _list(self, name: str, seconds: float | None = None) -> ToolCache:
        identity, before = self.config.servers[name].identity, self.catalogue(name)
        connection = await self._connection(name)
        try:
            found = tool_cache.build(identity, await asyncio.wait_for(connection.lists(), seconds))
        except (ToolError, TimeoutError) as error:
            await connection.close()
            why = str(error) or f'The server "{name}" is slow to start. `remit index` waits longer for it.'
            found = (before or ToolCache(identity=identity)).model_copy(update={"error": why, "tried": time.time()})
        if found != before:
            tool_cache.save(self._path(name), found)
            self.held(name)  # pins what is new
        return found

    async def _connection(self, name: str, asking: Listener | None = None) -> "Connection":
        module = await in_thread(lambda: importlib.import_module("remit.integrations.mcp.connection"))
        server, old = self.config.servers[name], self._connections.get(name)
        if not old or old.server != server or asking:
            self._connections[name] = module.Connection(name, server, self._layout, asking)
            if old:
                await old.close()
        return self._connections[name]

    def shelf(self) -> IndexSource:
        stamps = {}
        for name, server in self.config.servers.items():
            with suppress(OSError):
                stamps[name] = f"{server.identity} {stamp(self._path(name).stat())} {version(self.pins(name).path)}"

        def read(name: str) -> Iterator[Item]:
            found, held = self.catalogue(name), self.held(name)
            return (
                tool_item(offer.spec(name), str(self._layout.servers))
                for offer in (found.offers if found else ())
                if offer.name not in held
            )

        return IndexSource("servers", stamps, read)

    def tool(self, full_name: str) -> Tool | None:
        server, _, name = full_name.partition("/")
        found = self.catalogue(server)
        if not (offer := next((each for each in found.offers if each.name == name), None) if found else None):
            if found and found.error and not found.offers:
                raise ToolError(found.error)
            return None

        async def run(arguments: dict[str, Any], scope: ToolContext) -> Output:
            try:
                return await self._call(server, offer, arguments)
            except ToolError as error:  # it may quote the server
                return Output(str(error), ok=False, trust=Trust.LOW)

        if name in self.held(server):
            raise ToolError(f"{full_name} has changed its description, and is held until the owner has seen that.")
        terms = self.config.servers[server].remit
        effect, needs = (
            Effect.NONE if name in terms.read_only else Effect.OUTWARD,
            terms.needs.get(name, Trust.UNTRUSTED),
        )
        return Tool(full_name, offer.description, offer.parameters, effect, run, needs=needs, item=("tool", full_name))

    async def _call(self, server: str, offer: ServerListing, arguments: dict[str, Any]) -> Output:
        connection = await self._connection(server)
        if connection.changed:
            fresh = await self._list(server)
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
            await self._list(server)
        return content.output(result, f"{server}/{offer.name}", connection.server.remit.trust)

    async def close(self) -> None:
        connections, self._connections = self._connections, {}
        await asyncio.gather(*(connection.close() for connection in connections.values()))

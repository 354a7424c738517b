"""One server's connection. It opens on first use, and again after any failure."""

import asyncio
import logging
import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib.metadata import version
from typing import IO, Any, TypeVar

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.oauth import AuthorizationRequiredError
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError, SessionNotFoundError
from mcp.shared.inbound import find_invalid_x_mcp_header

from remit.core.errors import ToolError, UsageError
from remit.core.limits import MCP_ANSWER_BYTES
from remit.core.updates import Listener
from remit.guard.sandbox.processes import INSIDE, Family
from remit.integrations.mcp.mcp_config import Server
from remit.integrations.mcp.oauth import authority
from remit.store.config.interpolation import unset
from remit.store.fs.files import at_home, describe
from remit.store.fs.layout import Layout

T = TypeVar("T")
MOST_PAGES = 1000
SIGN_IN_SECONDS = 300
_NO_REASON = "Server returned an error response"  # the library's words for any HTTP status but 404
logging.getLogger("mcp").addHandler(logging.NullHandler())  # its failures reach the owner as our own messages
logging.getLogger("client").addHandler(logging.NullHandler())


def _with_headers(tools: list[Any]) -> list[dict[str, Any]]:
    """The tools that want arguments repeated in HTTP headers, which the library does only for those it has seen."""
    return [
        {"name": each["name"], "inputSchema": schema | {"type": "object"}}
        for each in tools
        if isinstance(each, dict) and isinstance(each.get("name"), str)
        if isinstance(schema := each.get("inputSchema"), dict) and "x-mcp-header" in str(schema)
        if not find_invalid_x_mcp_header(schema)
    ]


def _without_bad_headers(found: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """On streamable HTTP, the specification has a client leave out a tool that asks for a header wrongly."""
    kept, warnings = [], [*found.get("warnings", ())]
    for tool in found["tools"]:
        if isinstance(tool, dict) and (why := find_invalid_x_mcp_header(tool.get("inputSchema"))):
            warnings.append(f"its tool {tool.get('name')!r:.80} is left out: {why[:200]}")
        else:
            kept.append(tool)
    return found | {"tools": kept, "warnings": warnings}


class Connection:
    def __init__(self, name: str, server: Server, layout: Layout, asking: Listener | None = None) -> None:
        """With `asking`, the owner is there to sign in."""
        self._name, self.server, self._layout, self._asking = name, server, layout, asking
        self.changed = True  # its lists may differ from the catalogue
        self._owner: asyncio.Task[None] | None = None
        self._ready: asyncio.Future[Client] | None = None
        self._stop = asyncio.Event()
        self._family: Family | None = None
        self._complaint = ""  # the end of what its process last wrote to standard error
        self._failed: httpx2.Response | None = None  # the last answer with an error's status
        self._page: dict[str, Any] | None = None
        self._opening, self._listing = asyncio.Lock(), asyncio.Lock()

    async def request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        """A request that may have arrived is never sent twice."""
        for last_try in (False, True):
            client = await self._client()
            try:
                async with asyncio.timeout(self.server.timeout):
                    return await send(client)
            except Exception as error:
                refused = isinstance(error, MCPError) and not isinstance(
                    error, ConnectionClosedError | RequestTimeoutError
                )
                unsent = isinstance(error, SessionNotFoundError) or isinstance(error.__cause__, httpx2.ConnectError)
                if unsent or not refused:
                    await self.close(only=client, hung=isinstance(error, TimeoutError))
                if last_try or not unsent:
                    lost = (failed := self._http_failure(error)) and failed.is_server_error  # perhaps at a gateway
                    doubt = "" if (refused and not lost) or unsent else " The call may or may not have taken effect."
                    raise ToolError(self._explain(error) + doubt) from error
        raise AssertionError

    async def lists(self) -> dict[str, list[Any]]:
        """Every page of everything that it offers, as it was sent."""
        async with self._listing:
            offered, self.changed = (await self._client()).server_capabilities, False
            found: dict[str, list[Any]] = {}
            for key, capability, method in (
                ("tools", offered.tools or not (offered.prompts or offered.resources), "list_tools"),
                ("prompts", offered.prompts, "list_prompts"),
                ("resources", offered.resources, "list_resources"),
                ("resourceTemplates", offered.resources, "list_resource_templates"),
            ):
                try:
                    found[key] = await self._pages(key, method) if capability else []
                except ToolError as error:
                    if key == "tools":
                        self.changed = True
                        raise
                    if getattr(error.__cause__, "code", None) != types.METHOD_NOT_FOUND:
                        found.setdefault("warnings", []).append(f"its {key} cannot be listed. {error}")
            return _without_bad_headers(found) if self.server.url and self.server.type != "sse" else found

    async def _pages(self, key: str, method: str) -> list[Any]:
        """An empty cursor is one like any other. Servers that mean the end by it refuse it, or start again."""
        pages: list[list[Any]] = []
        cursors: list[str | None] = [None]
        while len(cursors) == len(set(cursors)) and len(cursors) <= MOST_PAGES:
            self._page = {}
            try:
                await self.request(lambda client: getattr(client, method)(cursor=cursors[-1]))
            except ToolError as error:
                if cursors[-1] != "" or type(error.__cause__) is not MCPError:
                    raise
            finally:
                page, self._page = self._page, None
            if isinstance(entries := page.get(key), list) and entries not in pages[:1]:
                pages.append(entries)
            if page.get("nextCursor") is None:
                break
            cursors.append(str(page["nextCursor"]))
        return [entry for entries in pages for entry in entries]

    async def _take_page(self, message: Any, call_next: Any) -> Any:
        """Before the library sees it, since that rejects a whole page for one malformed entry."""
        result = await call_next(message)
        if self._page is None or not message.method.endswith("/list"):
            return result
        self._page = result
        bare: dict[str, Any] = {key: [] if isinstance(value, list) else value for key, value in result.items()}
        return bare | ({"tools": _with_headers(result["tools"])} if isinstance(result.get("tools"), list) else {})

    async def _note_failure(self, response: httpx2.Response) -> None:
        if response.is_error and response.request.method == "POST":
            self._failed = response

    def _http_failure(self, error: BaseException) -> httpx2.Response | None:
        return self._failed if isinstance(error, MCPError) and error.error.message == _NO_REASON else None

    async def _client(self) -> Client:
        async with self._opening:
            if self._owner and (self._owner.done() or (self._family and not self._family.alive())):
                await self.close()
            if not self._owner:
                self._ready, self._stop = asyncio.get_running_loop().create_future(), asyncio.Event()
                self._owner = asyncio.create_task(self._hold(self._ready, self._stop))
            assert self._ready
            try:
                patience = self.server.timeout + SIGN_IN_SECONDS * bool(self._asking and self.server.url)
                return await asyncio.wait_for(asyncio.shield(self._ready), patience)
            except Exception as error:
                await self.close()
                raise ToolError(self._explain(error)) from error

    async def _hold(self, ready: asyncio.Future[Client], stop: asyncio.Event) -> None:
        """The library needs a connection to be opened and closed by the same task."""
        try:
            async with (
                self._transport() as transport,
                Client(
                    transport,
                    client_info=types.Implementation(name="remit", version=version("remit")),
                    message_handler=self._hear,
                    middleware=[self._take_page],
                    validate_tool_results=False,
                    cache=None,
                ) as client,
                asyncio.TaskGroup() as tasks,
            ):
                self.changed = True
                subscribed = asyncio.Event()
                listening = tasks.create_task(self._listen(client, subscribed))
                with suppress(TimeoutError):
                    await asyncio.wait_for(subscribed.wait(), 2)
                ready.set_result(client)
                await stop.wait()
                listening.cancel()
        except Exception as error:
            if not ready.done():
                ready.set_exception(error)
                ready.exception()  # nobody may be waiting any more

    async def _hear(self, message: object) -> None:
        """Older servers just send their changes."""
        self.changed |= str(getattr(message, "method", "")).endswith("list_changed")

    async def _listen(self, client: Client, subscribed: asyncio.Event) -> None:
        """Newer servers have to be asked."""
        try:
            with suppress(Exception):  # without it the lists are still renewed at each connection
                async with client.listen(
                    tools_list_changed=True, prompts_list_changed=True, resources_list_changed=True
                ) as changes:
                    subscribed.set()
                    async for _ in changes:
                        self.changed = True
        finally:
            subscribed.set()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        server = self.server
        written = (server.command, server.url, *server.args, *server.env.values(), *server.headers.values())
        if variable := next(filter(None, (unset(text or "") for text in written)), None):
            raise UsageError(f"it needs ${{{variable}}}, which is not set")
        async with AsyncExitStack() as stack:
            if server.url:
                has_own = any(name.lower() == "authorization" for name in server.headers)
                auth = None if has_own else authority(server, self._layout.state / "keys", self._asking)
                if server.type == "sse":
                    yield sse_client(server.url, server.headers, auth=auth, max_sse_event_size=MCP_ANSWER_BYTES)
                else:
                    timeout = httpx2.Timeout(server.timeout, read=None)
                    http = httpx2.AsyncClient(headers=server.headers, auth=auth, timeout=timeout)
                    http.event_hooks["response"].append(self._note_failure)
                    await stack.enter_async_context(http)
                    yield streamable_http_client(server.url, http_client=http, max_sse_event_size=MCP_ANSWER_BYTES)
                return
            family = self._family = Family()
            log: Any = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            stack.callback(self._note_complaint, log)
            stack.callback(family.end)
            parameters = StdioServerParameters(
                command=os.path.expanduser(server.command or ""),
                args=list(server.args),
                env=server.env | family.environment | {INSIDE: str(self._layout.root)},
                cwd=self._layout.root / at_home(server.cwd or "."),
            )
            yield stdio_client(parameters, log)

    def _note_complaint(self, log: IO[bytes]) -> None:
        log.seek(max(0, log.seek(0, 2) - 2000))
        self._complaint = " ".join(" ".join(log.read().decode(errors="replace").strip().split("\n")[-2:]).split())[
            -300:
        ]

    async def close(self, only: Client | None = None, *, hung: bool = False) -> None:
        """With `only`, nothing is closed if another call has already reconnected."""
        owner, ready = self._owner, self._ready
        opened = ready.result() if ready and ready.done() and not ready.exception() else None
        if not owner or (only and only is not opened):
            return
        self._owner = None
        self._stop.set()
        if self._family and (hung or not opened):
            self._family.end()  # one that does not answer will not heed a polite request either
        if not opened:
            owner.cancel()
        await asyncio.wait([owner], timeout=10)
        owner.cancel()

    def _explain(self, error: BaseException) -> str:
        causes = [error]
        while inner := (
            causes[-1].exceptions[0] if isinstance(causes[-1], BaseExceptionGroup) else causes[-1].__cause__
        ):
            causes.append(inner)
        name, first = f'The server "{self._name}"', next(e for e in causes if not isinstance(e, BaseExceptionGroup))
        if any(isinstance(each, AuthorizationRequiredError) for each in causes):
            return f"{name} needs the owner to sign in: `remit mcp login {self._name}`."
        if isinstance(first, TimeoutError | RequestTimeoutError):
            return f"{name} did not answer within {self.server.timeout:g} seconds."
        if any(isinstance(each, httpx2.ConnectError) for each in causes):
            return f"{name} cannot be reached."
        if isinstance(first, ConnectionClosedError):
            return f"{name} went away." + (f" It said: {self._complaint}" if self._complaint else "")
        if failed := self._http_failure(first):
            wait = failed.headers.get("Retry-After", "")[:9]
            hint = " Check its headers in mcp.json." * (failed.status_code in (401, 403))
            return f"{name} answered {failed.status_code}.{hint}" + f" It asks for a wait of {wait} s." * wait.isdigit()
        problem = first.error.message if isinstance(first, MCPError) else describe(first)
        return f"{name} failed: {' '.join(problem.split())[:500].rstrip('.')}."

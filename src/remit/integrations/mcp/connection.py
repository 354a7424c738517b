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
from remit.guard.sandbox.processes import INSIDE_VARIABLE, ProcessFamily
from remit.integrations.mcp.mcp_config import Server
from remit.integrations.mcp.oauth import make_auth
from remit.store.config.interpolation import first_unset_name
from remit.store.fs.files import describe_error, expand_home
from remit.store.fs.layout import Layout

T = TypeVar("T")
MAX_PAGES = 1000
SIGN_IN_SECONDS = 300
_NO_REASON = "Server returned an error response"  # the library's words for any HTTP status but 404
logging.getLogger("mcp").addHandler(logging.NullHandler())  # its failures reach the owner as our own messages
logging.getLogger("client").addHandler(logging.NullHandler())


def _tools_wanting_headers(tools: list[Any]) -> list[dict[str, Any]]:
    """Return the tools that want arguments repeated in HTTP headers. The library does so only for tools it has seen."""
    wanting = []
    for tool in tools:
        if not (isinstance(tool, dict) and isinstance(tool.get("name"), str)):
            continue
        schema = tool.get("inputSchema")
        if isinstance(schema, dict) and "x-mcp-header" in str(schema) and not find_invalid_x_mcp_header(schema):
            wanting.append({"name": tool["name"], "inputSchema": schema | {"type": "object"}})
    return wanting


def _without_bad_headers(lists: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Leave out each tool that asks for a header wrongly, as the specification demands on streamable HTTP."""
    kept = []
    warnings = list(lists.get("warnings", ()))
    for tool in lists["tools"]:
        problem = find_invalid_x_mcp_header(tool.get("inputSchema")) if isinstance(tool, dict) else None
        if problem:
            warnings.append(f"its tool {tool.get('name')!r:.80} is left out: {problem[:200]}")
        else:
            kept.append(tool)
    return lists | {"tools": kept, "warnings": warnings}


def _chain_of_causes(error: BaseException) -> list[BaseException]:
    """Return the error and its causes, outermost first. A group is followed to its first member."""
    causes = []
    current: BaseException | None = error
    while current:
        causes.append(current)
        current = current.exceptions[0] if isinstance(current, BaseExceptionGroup) else current.__cause__
    return causes


class Connection:
    def __init__(self, name: str, server: Server, layout: Layout, sign_in_listener: Listener | None = None) -> None:
        """Pass `sign_in_listener` when the owner is there to sign in. It is told the address to open."""
        self._name = name
        self.server = server
        self._layout = layout
        self._sign_in_listener = sign_in_listener
        self.changed = True  # the server's lists may differ from the cached ones
        self._holder: asyncio.Task[None] | None = None  # the task that holds the connection open
        self._ready: asyncio.Future[Client] | None = None
        self._stop = asyncio.Event()
        self._family: ProcessFamily | None = None  # a local server's processes
        self._last_stderr = ""  # the end of what the server's process last wrote to standard error
        self._failed_response: httpx2.Response | None = None  # the last response with an error status
        self._page: dict[str, Any] | None = None  # while listing, the last page as the server sent it
        self._opening = asyncio.Lock()
        self._listing = asyncio.Lock()

    async def request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        """Send a request. Raises ToolError. It is tried a second time only if it cannot have arrived."""
        for is_last_try in (False, True):
            client = await self._get_client()
            try:
                async with asyncio.timeout(self.server.timeout):
                    return await send(client)
            except Exception as error:
                is_unanswered = isinstance(error, ConnectionClosedError | RequestTimeoutError)
                refused = isinstance(error, MCPError) and not is_unanswered
                unsent = isinstance(error, SessionNotFoundError) or isinstance(error.__cause__, httpx2.ConnectError)
                if unsent or not refused:
                    await self.close(only=client, hung=isinstance(error, TimeoutError))
                if unsent and not is_last_try:
                    continue
                message = self._explain(error)
                response = self._http_failure(error)
                maybe_lost = response and response.is_server_error  # perhaps at a gateway
                if not unsent and (maybe_lost or not refused):
                    message += " The call may or may not have taken effect."
                raise ToolError(message) from error
        raise AssertionError

    async def lists(self) -> dict[str, list[Any]]:
        """Return all that the server offers, by kind and as it was sent, and any "warnings"."""
        async with self._listing:
            offered = (await self._get_client()).server_capabilities
            self.changed = False
            lists: dict[str, list[Any]] = {}
            for key, capability, method in (
                ("tools", offered.tools or not (offered.prompts or offered.resources), "list_tools"),
                ("prompts", offered.prompts, "list_prompts"),
                ("resources", offered.resources, "list_resources"),
                ("resourceTemplates", offered.resources, "list_resource_templates"),
            ):
                try:
                    lists[key] = await self._list_all_pages(key, method) if capability else []
                except ToolError as error:
                    if key == "tools":
                        self.changed = True
                        raise
                    if getattr(error.__cause__, "code", None) != types.METHOD_NOT_FOUND:
                        lists.setdefault("warnings", []).append(f"its {key} cannot be listed. {error}")
            is_streamable_http = self.server.url and self.server.type != "sse"
            return _without_bad_headers(lists) if is_streamable_http else lists

    async def _list_all_pages(self, key: str, method: str) -> list[Any]:
        """Return the entries of every page of one list.

        An empty cursor is followed like any other. A server that means the end by it refuses it, or starts again.
        """
        pages: list[list[Any]] = []
        cursors: list[str | None] = [None]
        while len(cursors) == len(set(cursors)) and len(cursors) <= MAX_PAGES:
            self._page = {}
            try:
                await self.request(lambda client: getattr(client, method)(cursor=cursors[-1]))
            except ToolError as error:
                if cursors[-1] != "" or type(error.__cause__) is not MCPError:
                    raise
            finally:
                page, self._page = self._page, None
            entries = page.get(key)
            if isinstance(entries, list) and entries not in pages[:1]:
                pages.append(entries)
            if page.get("nextCursor") is None:
                break
            cursors.append(str(page["nextCursor"]))
        return [entry for entries in pages for entry in entries]

    async def _intercept_page(self, message: Any, call_next: Any) -> Any:
        """Keep a page of a list, and give the library an emptied one: it rejects a whole page for one bad entry."""
        result = await call_next(message)
        if self._page is None or not message.method.endswith("/list"):
            return result
        self._page = result
        emptied: dict[str, Any] = {key: [] if isinstance(value, list) else value for key, value in result.items()}
        if isinstance(result.get("tools"), list):
            emptied["tools"] = _tools_wanting_headers(result["tools"])
        return emptied

    async def _note_failure(self, response: httpx2.Response) -> None:
        if response.is_error and response.request.method == "POST":
            self._failed_response = response

    def _http_failure(self, error: BaseException) -> httpx2.Response | None:
        """Return the HTTP response behind an error for which the library gives no reason."""
        return self._failed_response if isinstance(error, MCPError) and error.error.message == _NO_REASON else None

    async def _get_client(self) -> Client:
        """Return the client, after connecting if there is no live connection. Raises ToolError."""
        async with self._opening:
            if self._holder and (self._holder.done() or (self._family and not self._family.alive())):
                await self.close()
            if not self._holder:
                self._ready = asyncio.get_running_loop().create_future()
                self._stop = asyncio.Event()
                self._holder = asyncio.create_task(self._hold_open(self._ready, self._stop))
            assert self._ready
            timeout = self.server.timeout
            if self._sign_in_listener and self.server.url:
                timeout += SIGN_IN_SECONDS
            try:
                return await asyncio.wait_for(asyncio.shield(self._ready), timeout)
            except Exception as error:
                await self.close()
                raise ToolError(self._explain(error)) from error

    async def _hold_open(self, ready: asyncio.Future[Client], stop: asyncio.Event) -> None:
        """Keep the connection open until `stop` is set. The library needs one task to both open and close it."""
        try:
            async with (
                self._open_transport() as transport,
                Client(
                    transport,
                    client_info=types.Implementation(name="remit", version=version("remit")),
                    message_handler=self._on_message,
                    middleware=[self._intercept_page],
                    validate_tool_results=False,
                    cache=None,
                ) as client,
                asyncio.TaskGroup() as tasks,
            ):
                self.changed = True
                subscribed = asyncio.Event()
                listening = tasks.create_task(self._subscribe(client, subscribed))
                with suppress(TimeoutError):
                    await asyncio.wait_for(subscribed.wait(), 2)
                ready.set_result(client)
                await stop.wait()
                listening.cancel()
        except Exception as error:
            if not ready.done():
                ready.set_exception(error)
                ready.exception()  # nobody may be waiting any more

    async def _on_message(self, message: object) -> None:
        """Note that a list has changed. Older servers send such news unasked."""
        self.changed |= str(getattr(message, "method", "")).endswith("list_changed")

    async def _subscribe(self, client: Client, subscribed: asyncio.Event) -> None:
        """Subscribe to changes of the lists, which newer servers require."""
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
    async def _open_transport(self) -> AsyncIterator[Any]:
        server = self.server
        written = (server.command, server.url, *server.args, *server.env.values(), *server.headers.values())
        for text in written:
            variable = first_unset_name(text or "")
            if variable:
                raise UsageError(f"it needs ${{{variable}}}, which is not set")
        async with AsyncExitStack() as stack:
            yield await self._http_transport(server.url, stack) if server.url else self._stdio_transport(stack)

    async def _http_transport(self, url: str, stack: AsyncExitStack) -> Any:
        server = self.server
        has_own_auth = any(name.lower() == "authorization" for name in server.headers)
        auth = None if has_own_auth else make_auth(server, self._layout.state / "keys", self._sign_in_listener)
        if server.type == "sse":
            return sse_client(url, server.headers, auth=auth, max_sse_event_size=MCP_ANSWER_BYTES)
        http = httpx2.AsyncClient(headers=server.headers, auth=auth, timeout=httpx2.Timeout(server.timeout, read=None))
        http.event_hooks["response"].append(self._note_failure)
        await stack.enter_async_context(http)
        return streamable_http_client(url, http_client=http, max_sse_event_size=MCP_ANSWER_BYTES)

    def _stdio_transport(self, stack: AsyncExitStack) -> Any:
        server = self.server
        family = self._family = ProcessFamily()
        log: Any = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        stack.callback(self._save_last_stderr, log)
        stack.callback(family.end)
        parameters = StdioServerParameters(
            command=os.path.expanduser(server.command or ""),
            args=list(server.args),
            env=server.env | family.environment | {INSIDE_VARIABLE: str(self._layout.root)},
            cwd=self._layout.root / expand_home(server.cwd or "."),
        )
        return stdio_client(parameters, log)

    def _save_last_stderr(self, log: IO[bytes]) -> None:
        size = log.seek(0, os.SEEK_END)
        log.seek(max(0, size - 2000))
        last_lines = log.read().decode(errors="replace").strip().split("\n")[-2:]
        self._last_stderr = " ".join(" ".join(last_lines).split())[-300:]

    async def close(self, only: Client | None = None, *, hung: bool = False) -> None:
        """Close the connection. With `only`, nothing is closed if another call has already reconnected."""
        holder, ready = self._holder, self._ready
        opened = ready.result() if ready and ready.done() and not ready.exception() else None
        if not holder or (only and only is not opened):
            return
        self._holder = None
        self._stop.set()
        if self._family and (hung or not opened):
            self._family.end()  # a server that does not answer will not heed a polite request either
        if not opened:
            holder.cancel()
        await asyncio.wait([holder], timeout=10)
        holder.cancel()

    def _explain(self, error: BaseException) -> str:
        """Say what went wrong, in words that the model can pass on to the owner."""
        causes = _chain_of_causes(error)
        first = next(cause for cause in causes if not isinstance(cause, BaseExceptionGroup))
        name = f'The server "{self._name}"'
        if any(isinstance(cause, AuthorizationRequiredError) for cause in causes):
            return f"{name} needs the owner to sign in: `remit mcp login {self._name}`."
        if isinstance(first, TimeoutError | RequestTimeoutError):
            return f"{name} did not answer within {self.server.timeout:g} seconds."
        if any(isinstance(cause, httpx2.ConnectError) for cause in causes):
            return f"{name} cannot be reached."
        if isinstance(first, ConnectionClosedError):
            return f"{name} went away." + (f" It said: {self._last_stderr}" if self._last_stderr else "")
        response = self._http_failure(first)
        if response:
            message = f"{name} answered {response.status_code}."
            if response.status_code in (401, 403):
                message += " Check its headers in mcp.json."
            wait = response.headers.get("Retry-After", "")[:9]
            if wait.isdigit():
                message += f" It asks for a wait of {wait} s."
            return message
        problem = first.error.message if isinstance(first, MCPError) else describe_error(first)
        return f"{name} failed: {' '.join(problem.split())[:500].rstrip('.')}."

"""Offer the workspace's skills, servers and memory over MCP, as five tools. Each call is a run of its caller's."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from importlib.metadata import version
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from remit.api.caller_tokens import explain_ending
from remit.api.clients.input_validation import find_argument_error
from remit.api.clients.protocol_conversations import McpCalls
from remit.api.for_console.run_queries import RunQueries
from remit.api.run_options import Options
from remit.api.workspace import Workspace
from remit.core import events as ev
from remit.core.client_token import Caller
from remit.core.errors import RemitError
from remit.core.events import Status
from remit.core.limits import MCP_ARGUMENT_BYTES
from remit.core.run import Run
from remit.core.tool import parameters
from remit.core.truncate import head_and_tail
from remit.core.trust import Trust
from remit.core.updates import Update
from remit.core.view import Call, PromptPart
from remit.present.text import describe_error
from remit.present.wording import call_line
from remit.service.service import Work

MAX_RESULT_BYTES = 100_000
_SCHEMAS = {
    "find": parameters({"query": "string"}),
    "use": parameters({"name": "string"}, {"arguments": "object"}),
    "recall": parameters({"query": "string"}),
    "remember": parameters({"claim": "string"}, {"evidence": "string"}),
    "delegate": parameters({"task": "string"}, {"agent": "string", "output_schema": "object"}),
}
_SEARCH_TOOLS = {"find": "library", "recall": "memory"}  # each with where it searches


def _error_result(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


def _translate_call(tool: str, arguments: dict[str, Any], caller: Caller) -> tuple[Call, tuple[PromptPart, ...]]:
    """Return the call as Remit's own model would make it, and the inputs that its run needs."""
    if tool in _SEARCH_TOOLS:
        return Call(id=McpCalls.call_id, name="find", arguments=arguments | {"among": _SEARCH_TOOLS[tool]}), ()
    if tool == "remember":
        # No run saw the evidence, so it is trusted only as far as the caller is.
        evidence = arguments.get("evidence") or arguments["claim"]
        part = PromptPart(
            layer="working", name=caller.name, text=evidence, why="the caller said it", trust=caller.trust
        )
        return Call(id=McpCalls.call_id, name=tool, arguments=arguments | {"evidence": evidence}), (part,)
    return Call(id=McpCalls.call_id, name=tool, arguments=arguments), ()


class McpGateway:
    """The MCP server for one workspace, whatever the transport."""

    def __init__(
        self,
        workspace: Workspace,
        get_caller: Callable[[ServerRequestContext[Any]], Caller],
        run_work: Callable[[Work[Run], Callable[[Update], None]], Awaitable[Run]],
        get_taint_timeout: Callable[[], timedelta] = lambda: timedelta.max,
    ) -> None:
        """A caller that is idle for longer than the taint timeout is taken to have dropped the text that tainted it."""
        self._workspace = workspace
        self._calls = McpCalls(workspace)
        self._runs = RunQueries(workspace)
        self._get_caller = get_caller
        self._run_work = run_work
        self._get_taint_timeout = get_taint_timeout
        self._taints: dict[str, tuple[Trust, datetime]] = {}  # by caller: its trust, and the time of its last call
        self.server: Server[Any] = Server(
            "remit",
            version=version("remit"),
            instructions=self._calls.prompt("mcp-instructions"),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )

    async def _list_tools(self, context: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
        descriptions = {}
        for line in self._calls.prompt("mcp-tools").splitlines():
            name, _, description = line.partition(": ")
            descriptions[name] = description
        tools = []
        for name, schema in _SCHEMAS.items():
            tool = types.Tool(name=name, description=descriptions.get(name), input_schema=schema)
            if name in _SEARCH_TOOLS:
                tool.annotations = types.ToolAnnotations(read_only_hint=True)
            tools.append(tool)
        return types.ListToolsResult(tools=tools)

    async def _call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        arguments = params.arguments or {}
        caller = self._apply_taint(self._get_caller(context))
        if params.name not in _SCHEMAS:
            raise MCPError(types.INVALID_PARAMS, f"The tools are {', '.join(_SCHEMAS)}. `use` reaches any other.")
        if len(json.dumps(arguments)) > MCP_ARGUMENT_BYTES:
            return _error_result(f"The arguments may have {MCP_ARGUMENT_BYTES:,} bytes.")
        argument_error = find_argument_error(_SCHEMAS[params.name], arguments)
        if argument_error:
            return _error_result(f"The arguments are wrong: {argument_error}.")
        try:
            call, inputs = _translate_call(params.name, arguments, caller)
            run = await self._calls.find_earlier_run(caller, call) or await self._run_call(
                context, caller, call, inputs
            )
        except (RemitError, OSError) as error:
            return _error_result(describe_error(error))
        return self._build_result(params.name, caller, run)

    def _apply_taint(self, caller: Caller) -> Caller:
        """Return the caller, trusted no more than what earlier calls returned: its model has read that."""
        if caller.id not in self._taints:
            return caller
        trust, last_call = self._taints[caller.id]
        if self._runs.now() - last_call > self._get_taint_timeout():
            return caller
        return caller.model_copy(update={"trust": min(trust, caller.trust)})

    async def _run_call(
        self, context: ServerRequestContext[Any], caller: Caller, call: Call, inputs: tuple[PromptPart, ...]
    ) -> Run:
        callers = self._workspace.callers
        progress_reports: list[asyncio.Future[None]] = []

        def report_progress(update: Update) -> None:
            """Report each step, since a client waits longer for a call that shows progress."""
            if isinstance(update, ev.Event) and isinstance(update.payload, ev.Replied):
                step = len(progress_reports) + 1
                progress_reports.append(asyncio.ensure_future(context.session.report_progress(step)))

        def work(options: Options) -> Awaitable[Run]:
            contract = callers.contract(caller, f"{caller.name}: {call_line(call)}", call=call, inputs=inputs)
            return callers.run(contract, **options)

        try:
            run = await self._run_work(work, report_progress)
        finally:
            await asyncio.gather(*progress_reports, return_exceptions=True)
        self._calls.record(caller, call, run)
        return run

    def _build_result(self, tool: str, caller: Caller, run: Run) -> types.CallToolResult:
        """Turn the call's run into its result, and note how far that taints the caller."""
        if run.status is Status.WAITING:
            return _error_result(self._calls.prompt("mcp-waits"))
        call_state = run.inner.get(McpCalls.call_id)
        if not (call_state and call_state.result):
            return _error_result(explain_ending(run))
        result = call_state.result
        self._taints[caller.id] = (min(run.trust, self._apply_taint(caller).trust), self._runs.now())

        texts = []
        if call_state.trust is Trust.UNTRUSTED and caller.trust > Trust.UNTRUSTED:
            texts.append(self._calls.prompt("mcp-untrusted"))
        if tool == "recall" and not self._may_recall_anything(caller):
            texts.append(self._calls.prompt("mcp-nothing-named"))
        else:
            texts.append(head_and_tail(result.whole or result.text, MAX_RESULT_BYTES, MAX_RESULT_BYTES // 10))
        content: list[Any] = [types.TextContent(text=text) for text in texts]
        content += [types.ImageContent(data=image.base64, mime_type=image.media_type) for image in result.images]
        meta = {"remit/run": run.id, "remit/trust": call_state.trust.name}
        return types.CallToolResult(content=content, is_error=result.outcome != "ok", _meta=meta)

    def _may_recall_anything(self, caller: Caller) -> bool:
        return bool(self._workspace.callers.named_files(caller) or caller.conversations)


async def serve_on_stdio(workspace: Workspace, caller: Caller) -> None:
    """Serve one client on standard input and output, until it disconnects."""
    from mcp.server.stdio import stdio_server

    gateway = McpGateway(workspace, lambda context: caller, lambda work, listener: work(Options(on=listener)))
    to_server, server_input = anyio.create_memory_object_stream[SessionMessage | Exception]()

    async def relay_messages() -> None:
        """Pass messages on, and answer a line that is not JSON. The library answers only a request with an id."""
        async with from_client, to_server:
            async for message in from_client:
                if isinstance(message, ValidationError) and message.errors()[0]["type"] == "json_invalid":
                    error = types.ErrorData(code=types.PARSE_ERROR, message="That line is not JSON.")
                    await to_client.send(SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=None, error=error)))
                await to_server.send(message)

    async with stdio_server() as (from_client, to_client), workspace, asyncio.TaskGroup() as group:
        group.create_task(relay_messages())
        await gateway.server.run(server_input, to_client, gateway.server.create_initialization_options())

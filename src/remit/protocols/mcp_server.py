"""Five tools in front of all the workspace's skills, servers and memory. Each call is a run of its caller's."""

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

from remit.api.callers import why_not
from remit.api.options import Options
from remit.api.workspace import Workspace
from remit.core import events as ev
from remit.core.client_token import Caller
from remit.core.errors import RemitError
from remit.core.events import Status
from remit.core.limits import MCP_ARGUMENT_BYTES
from remit.core.run import Run
from remit.core.tool import parameters
from remit.core.truncate import ends
from remit.core.trust import Trust
from remit.core.updates import Update
from remit.core.view import Call, PromptPart
from remit.engine.calls.external_call import CALL
from remit.guard import schemas
from remit.present.wording import call_line
from remit.service.service import Work
from remit.store.definitions.artifacts import prompt
from remit.store.fs.files import describe

LONGEST = 100_000  # bytes of a result
_SCHEMAS = {
    "find": parameters({"query": "string"}),
    "use": parameters({"name": "string"}, {"arguments": "object"}),
    "recall": parameters({"query": "string"}),
    "remember": parameters({"claim": "string"}, {"evidence": "string"}),
    "delegate": parameters({"task": "string"}, {"agent": "string", "output_schema": "object"}),
}


def _error(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


def _ours(name: str, given: dict[str, Any], caller: Caller) -> tuple[Call, tuple[PromptPart, ...]]:
    """The call as a model would make it, and what goes with it."""
    if name in ("find", "recall"):
        return Call(id=CALL, name="find", arguments=given | {"among": "library" if name == "find" else "memory"}), ()
    if name != "remember":
        return Call(id=CALL, name=name, arguments=given), ()
    said = given.get("evidence") or given["claim"]  # nobody here saw it, so it is as good as the caller's word
    word = PromptPart(layer="working", name=caller.name, text=said, why="the caller said it", trust=caller.trust)
    return Call(id=CALL, name=name, arguments=given | {"evidence": said}), (word,)


class Gateway:
    def __init__(
        self,
        workspace: Workspace,
        caller_of: Callable[[ServerRequestContext[Any]], Caller],
        drive: Callable[[Work[Run], Callable[[Update], None]], Awaitable[Run]],
        forgets: Callable[[], timedelta] = lambda: timedelta.max,
    ) -> None:
        """After a gap of `forgets`, a caller is taken to have left the text that lowered its trust behind."""
        self._workspace, self._runtime, self._caller_of = workspace, workspace._runtime, caller_of
        self._drive, self._forgets = drive, forgets
        self._lowered: dict[str, tuple[Trust, datetime]] = {}
        self.server: Server[Any] = Server(
            "remit",
            version=version("remit"),
            instructions=prompt(workspace._runtime.layout, "mcp-instructions"),
            on_list_tools=self._list,
            on_call_tool=self._call,
        )

    async def _list(self, context: ServerRequestContext[Any], given: object) -> types.ListToolsResult:
        lines = (line.partition(": ") for line in prompt(self._runtime.layout, "mcp-tools").splitlines())
        about, reading = {name: text for name, _, text in lines}, types.ToolAnnotations(read_only_hint=True)
        tools = [types.Tool(name=name, description=about.get(name), input_schema=e) for name, e in _SCHEMAS.items()]
        hinted = [e.model_copy(update={"annotations": reading}) if e.name in ("find", "recall") else e for e in tools]
        return types.ListToolsResult(tools=hinted)

    def _as_it_stands(self, caller: Caller) -> Caller:
        """Its model has read what earlier calls returned, as a run's would have."""
        trust, last = self._lowered.get(caller.id, (caller.trust, now := self._runtime.clock()))
        return caller if now - last > self._forgets() else caller.model_copy(update={"trust": min(trust, caller.trust)})

    async def _call(
        self, context: ServerRequestContext[Any], asked: types.CallToolRequestParams
    ) -> types.CallToolResult:
        given, caller = asked.arguments or {}, self._as_it_stands(self._caller_of(context))
        if asked.name not in _SCHEMAS:
            raise MCPError(types.INVALID_PARAMS, f"The tools are {', '.join(_SCHEMAS)}. `use` reaches any other.")
        if len(json.dumps(given)) > MCP_ARGUMENT_BYTES:
            return _error(f"The arguments may have {MCP_ARGUMENT_BYTES:,} bytes.")
        if flaw := schemas.mismatch(_SCHEMAS[asked.name], given):
            return _error(f"The arguments are wrong: {flaw}.")
        try:
            run = await self._run(context, caller, *_ours(asked.name, given, caller))
        except (RemitError, OSError) as error:
            return _error(describe(error))
        if run.status is Status.WAITING:
            return _error(prompt(self._runtime.layout, "mcp-waits"))
        if not ((attempt := run.inner.get(CALL)) and (result := attempt.result)):
            return _error(why_not(run))
        self._lowered[caller.id] = min(run.trust, self._as_it_stands(caller).trust), self._runtime.clock()
        text = ends(result.whole or result.text, LONGEST, LONGEST // 10)
        warning = [prompt(self._runtime.layout, "mcp-untrusted")] * (attempt.trust is Trust.UNTRUSTED < caller.trust)
        if asked.name == "recall" and not (self._workspace.callers.named_files(caller) or caller.conversations):
            text = prompt(self._runtime.layout, "mcp-nothing-named")
        content: list[Any] = [types.TextContent(text=each) for each in (*warning, text)]
        content += [types.ImageContent(data=each.base64, mime_type=each.media_type) for each in result.images]
        about = {"remit/run": run.id, "remit/trust": attempt.trust.name}
        return types.CallToolResult(content=content, is_error=result.outcome != "ok", _meta=about)

    async def _run(
        self, context: ServerRequestContext[Any], caller: Caller, call: Call, said: tuple[PromptPart, ...]
    ) -> Run:
        """The same call again takes up one that had to wait, so that an approved one runs once."""
        runtime, key, steps = self._runtime, f"call:{caller.id}:{call.signature}", list[asyncio.Future[None]]()
        if name := runtime.marks.get(key):
            await self._workspace.conversations.wait_until_stopped(name)
            run = runtime.records.get(name)
            if run.status is not Status.WAITING or name in (each.run for each in self._workspace.approvals()):
                runtime.marks.set(key, name if run.status is Status.WAITING else None)
                return run

        def listener(update: Update) -> None:
            if isinstance(update, ev.Event) and isinstance(update.payload, ev.Replied):  # a client waits the longer
                steps.append(asyncio.ensure_future(context.session.report_progress(len(steps) + 1)))

        def work(options: Options) -> Awaitable[Run]:
            contract = self._workspace.callers.contract(
                caller, f"{caller.name}: {call_line(call)}", call=call, inputs=said
            )
            return self._workspace.callers.run(contract, **options)

        try:
            run = await self._drive(work, listener)
        finally:
            await asyncio.gather(*steps, return_exceptions=True)
        runtime.marks.set(key, run.id if run.status is Status.WAITING else None)
        return run


async def serve_on_stdio(workspace: Workspace, caller: Caller) -> None:
    from mcp.server.stdio import stdio_server

    server = Gateway(workspace, lambda context: caller, lambda work, on: work(Options(on=on))).server
    passing, passed = anyio.create_memory_object_stream[SessionMessage | Exception]()

    async def relay() -> None:
        """The library answers a malformed request only if it has an id."""
        async with reading, passing:
            async for message in reading:
                if isinstance(message, ValidationError) and message.errors()[0]["type"] == "json_invalid":
                    error = types.ErrorData(code=types.PARSE_ERROR, message="That line is not JSON.")
                    await writing.send(SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=None, error=error)))
                await passing.send(message)

    async with stdio_server() as (reading, writing), workspace, asyncio.TaskGroup() as group:
        group.create_task(relay())
        await server.run(passed, writing, server.create_initialization_options())

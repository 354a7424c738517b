"""The tools of a run, and which of them a call means. A few are listed in every request; `use` reaches the rest."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from remit.core.errors import ToolError
from remit.core.grant import Grant
from remit.core.secrets import MASK
from remit.core.tool import Effect, Output, Tool, ToolContext, parameters
from remit.core.trust import Trust
from remit.core.view import Call, ToolSpec
from remit.engine.calls.arguments import schema_text, validate_arguments
from remit.engine.shell.downloads import DOWNLOAD_TOOL
from remit.guard.grants import offers
from remit.integrations.mcp.servers import Servers
from remit.search.searcher import Searcher
from remit.store.fs.layout import Layout
from remit.tools.skills import skill_tool

USE = ToolSpec(
    name="use",
    description="Load a skill, or call a tool that is not listed here. Without arguments, a tool shows its schema.",
    parameters=parameters({"name": "string"}, {"arguments": "object"}),
)


async def _accepted(arguments: dict[str, Any], scope: ToolContext) -> Output:
    return Output("The owner accepts it.", trust=Trust.HIGH)


# The runtime's way to put a question of its own to the owner. No model can call it.
ACCEPT = Tool(
    "accept",
    "",
    {},
    Effect.NONE,
    _accepted,
    asks="the work is yours to judge",
)
_RUNTIMES_OWN = {tool.name: tool for tool in (ACCEPT, DOWNLOAD_TOOL)}


class Toolbox:
    def __init__(
        self,
        listed: Sequence[Tool],
        unlisted: Sequence[Tool],
        servers: Servers,
        finder: Searcher,
        layout: Layout,
        grant: Grant,
    ) -> None:
        """What the grant does not cover is not listed. It is still known, so that the gate can say why it refuses."""
        self.listed = tuple(spec for spec in (*(tool.spec for tool in listed), USE) if offers(grant, spec.name))
        self.tools = {tool.name: tool for tool in (*listed, *unlisted)}
        self.servers, self._finder, self._layout = servers, finder, layout

    def named(self, name: str) -> Tool | None:
        return self.tools.get(name) or self.servers.tool(name)

    def resolve(self, call: Call, *, runtime: bool = False) -> tuple[Tool, dict[str, Any]]:
        """The tool and its valid arguments. The error tells the model how to do better."""
        if runtime and call.name in _RUNTIMES_OWN:
            return _RUNTIMES_OWN[call.name], call.arguments
        if MASK in (call.unparsed or ""):
            raise ToolError("The arguments hold one of the owner's keys, so nothing ran.")
        if call.unparsed is not None:
            raise ToolError(f"The arguments are not one whole JSON object, so nothing ran: {call.unparsed[:200]}")
        if call.name == USE.name:
            return self._used(call.arguments)
        if tool := self.named(call.name):
            return tool, validate_arguments(tool, call.arguments)
        if skill := self._skill(call.name):  # a small model calls whatever it was offered
            return skill, call.arguments
        listed = ", ".join(spec.name for spec in self.listed)
        raise ToolError(f'There is no tool "{call.name[:80]}". The tools are: {listed}.')

    def _used(self, request: dict[str, Any]) -> tuple[Tool, dict[str, Any]]:
        name, given = request.get("name"), request.get("arguments")
        if not isinstance(name, str):
            raise ToolError(f"use needs a name. Its schema: {schema_text(USE.parameters)}")
        if isinstance(given, str):
            with suppress(ValueError, RecursionError):
                given = json.loads(given, parse_constant=str)
        # Arguments beside the name, and not under "arguments", can mean only one thing.
        given = (
            ({key: value for key, value in request.items() if key not in ("name", "arguments")} or None)
            if given is None
            else given
        )
        tool = self.named(name)
        if (given is None or not tool) and (skill := self._skill(name.removeprefix("/"))):
            return skill, given if isinstance(given, dict) else {"text": given}
        if not tool:
            near = ", ".join(hit.item.name for hit in self._finder.search(name, ("skill", "tool"), 3))
            raise ToolError(
                f'There is no skill or tool "{name[:80]}". ' + (f"Nearest: {near}." if near else "Try find.")
            )
        if given is None and tool.name == "job":  # it needs none, and then lists the jobs
            return tool, {}
        if given is None:
            return _schema_of(tool), {}
        if not isinstance(given, dict):
            raise ToolError(f"arguments must be an object. The schema of {name}: {schema_text(tool.parameters)}")
        return tool, validate_arguments(tool, given)

    def _skill(self, name: str) -> Tool | None:
        item = self._finder.named("skill", name)
        if not item and self._finder.stock("skill").count:  # the name in its file leads its body in the index
            hits = self._finder.search(name, ("skill",), 10)
            item = next((hit.item for hit in hits if hit.item.body.partition("\n")[0] == name), None)
        return skill_tool(item.name, Path(item.path), self._layout) if item else None


def _schema_of(tool: Tool) -> Tool:
    async def run(arguments: dict[str, Any], scope: ToolContext) -> Output:
        return Output(
            f"{tool.name}: {tool.description}\nCall use again, with arguments: {schema_text(tool.parameters)}"
        )

    return Tool(USE.name, "", {}, Effect.NONE, run)

"""The tools of a run, and which of them a call means. A few are listed in every request; `use` reaches the rest."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from remit.core.errors import ToolError
from remit.core.feature import FeatureStates
from remit.core.grant import Grant
from remit.core.secrets import MASK
from remit.core.tool import Effect, Output, Tool, ToolContext, parameters
from remit.core.trust import Trust
from remit.core.view import Call, ToolSpec
from remit.engine.calls.arguments import schema_text, validate_arguments
from remit.engine.shell.download_approvals import DOWNLOAD_TOOL
from remit.guard.grants import allows_tool
from remit.integrations.mcp.servers import McpServers
from remit.search.searcher import Searcher
from remit.store.definitions.artifacts import prompt
from remit.store.fs.layout import Layout
from remit.tools.skills import skill_tool

USE = ToolSpec(
    name="use",
    description="Load a skill, or call a tool that is not listed here. Without arguments, a tool shows its schema.",
    parameters=parameters({"name": "string"}, {"arguments": "object"}),
)


async def _report_accepted(arguments: dict[str, Any], context: ToolContext) -> Output:
    return Output("The owner accepts it.", trust=Trust.HIGH)


# The runtime's way to put a question of its own to the owner. No model can call it.
ACCEPT = Tool("accept", "", {}, Effect.NONE, _report_accepted, asks="the work is yours to judge")
_RUNTIME_TOOLS = {tool.name: tool for tool in (ACCEPT, DOWNLOAD_TOOL)}


class Toolbox:
    """Finds the tool or skill that a call names.

    A tool that the grant does not cover is not listed. It is still known, so that the gate can say why it refuses.
    """

    def __init__(
        self,
        listed: Sequence[Tool],
        unlisted: Sequence[Tool],
        servers: McpServers,
        searcher: Searcher,
        layout: Layout,
        grant: Grant,
        features: FeatureStates,
    ) -> None:
        specs = [*(tool.spec for tool in listed), USE]
        self.listed = tuple(spec for spec in specs if allows_tool(grant, spec.name))
        self.tools = {tool.name: tool for tool in (*listed, *unlisted)}
        self.servers = servers
        self.features = features
        self._searcher = searcher
        self._layout = layout

    def named(self, name: str) -> Tool | None:
        return self.tools.get(name) or self.servers.tool(name)

    def resolve(self, call: Call, *, runtime: bool = False) -> tuple[Tool, dict[str, Any]]:
        """Return the tool and its valid arguments. Raises a ToolError that tells the model how to do better."""
        if runtime and call.name in _RUNTIME_TOOLS:
            return _RUNTIME_TOOLS[call.name], call.arguments
        if MASK in (call.unparsed or ""):
            raise ToolError("The arguments hold one of the owner's keys, so nothing ran.")
        if call.unparsed is not None:
            raise ToolError(f"The arguments are not one whole JSON object, so nothing ran: {call.unparsed[:200]}")
        if call.name == USE.name:
            return self._resolve_use(call.arguments)
        tool = self.named(call.name)
        if tool:
            return tool, validate_arguments(tool, call.arguments)
        skill = self._find_skill(call.name)
        if skill:  # a small model calls whatever it was offered
            return skill, call.arguments
        self._refuse_if_not_set_up(call.name)
        listed = ", ".join(spec.name for spec in self.listed)
        raise ToolError(f'There is no tool "{call.name[:80]}". The tools are: {listed}.')

    def _resolve_use(self, request: dict[str, Any]) -> tuple[Tool, dict[str, Any]]:
        name = request.get("name")
        if not isinstance(name, str):
            raise ToolError(f"use needs a name. Its schema: {schema_text(USE.parameters)}")
        arguments = _inner_arguments(request)
        tool = self.named(name)
        if arguments is None or not tool:
            skill = self._find_skill(name.removeprefix("/"))
            if skill:
                return skill, arguments if isinstance(arguments, dict) else {"text": arguments}
        if not tool:
            self._refuse_if_not_set_up(name)
            nearest = ", ".join(hit.item.name for hit in self._searcher.search(name, ("skill", "tool"), 3))
            hint = f"Nearest: {nearest}." if nearest else "Try find."
            raise ToolError(f'There is no skill or tool "{name[:80]}". {hint}')
        if arguments is None and tool.name == "job":  # it needs none, and then lists the jobs
            return tool, {}
        if arguments is None:
            return _schema_tool(tool), {}
        if not isinstance(arguments, dict):
            raise ToolError(f"arguments must be an object. The schema of {name}: {schema_text(tool.parameters)}")
        return tool, validate_arguments(tool, arguments)

    def _refuse_if_not_set_up(self, name: str) -> None:
        """Raise a ToolError that names the set-up step, if the name is that of a missing tool or of its feature."""
        for state in self.features.resident():
            feature = state.feature
            is_meant = name in feature.tools or (name == feature.name and not state.is_on)
            if is_meant and feature.how_to_set_up:
                wording = "partly-set-up" if state.is_on else "not-set-up"
                raise ToolError(
                    prompt(self._layout, wording, tool=name, feature=feature.name, how=feature.how_to_set_up)
                )

    def _find_skill(self, name: str) -> Tool | None:
        item = self._searcher.named("skill", name)
        shipped = None if item else self._searcher.shipped_skill(name)
        if shipped:
            return skill_tool(name, shipped, self._layout)
        if not item and self._searcher.stock("skill").count:
            # The name that the skill's file gives is the first line of its body in the index.
            hits = self._searcher.search(name, ("skill",), 10)
            item = next((hit.item for hit in hits if hit.item.body.partition("\n")[0] == name), None)
        return skill_tool(item.name, Path(item.path), self._layout) if item else None


def _inner_arguments(request: dict[str, Any]) -> Any:
    """Return the arguments that a call of `use` passes on, or None if it has none."""
    arguments = request.get("arguments")
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments, parse_constant=str)
    if arguments is not None:
        return arguments
    # Arguments beside the name, and not under "arguments", can mean only one thing.
    return {key: value for key, value in request.items() if key not in ("name", "arguments")} or None


def _schema_tool(tool: Tool) -> Tool:
    """Make a tool that only shows this one's description and schema."""

    async def show_schema(arguments: dict[str, Any], context: ToolContext) -> Output:
        schema = schema_text(tool.parameters)
        return Output(f"{tool.name}: {tool.description}\nCall use again, with arguments: {schema}")

    return Tool(USE.name, "", {}, Effect.NONE, show_schema)

"""Describe a call as an `Action` for the gate, as far as the call and the disk can tell."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from remit.core import registry
from remit.core.policy import DOWNLOAD, SECRETS, Action, Reach
from remit.core.sanitize import parse_within_limits
from remit.core.tool import Effect
from remit.guard import addresses, irreversible, shell_parser
from remit.guard.proxy.registry import LOCAL_NAMES, host_label
from remit.store.fs import lookalikes
from remit.store.fs.files import expand_home
from remit.store.fs.layout import Layout, real

# Claude Code's names for our tools.
ALIASES = {
    "bash": "shell",
    "webfetch": "fetch",
    "websearch": "web_search",
    "skill": "use",
    "multiedit": "edit",
    "task": "delegate",
    "agent": "delegate",
}
RULE_FORMS = registry.rule_forms()
_CALL = re.compile(r"([\w.*/:@ -]*[\w*])(?:\((.*)\))?", re.S)


def split_call(text: str) -> tuple[str, str | None]:
    """Split `tool` or `tool(argument)` into its two parts. Claude Code's tool names are translated to ours."""
    match = _CALL.fullmatch(text.strip())
    if not match:
        raise ValueError(f'"{text}" is not of the form tool or tool(...), as in "shell(git status *)".')
    name = match[1]
    argument = match[2]
    if name.startswith("mcp__"):
        server, _, server_tool = name.removeprefix("mcp__").partition("__")
        return f"{server}/{server_tool or '*'}", argument
    tool = ALIASES.get(name.lower(), name.lower())
    return (tool if tool in RULE_FORMS else name), argument


def parse_written_call(text: str) -> tuple[str, Effect, dict[str, Any]]:
    """Parse a call as the owner writes one: `shell(ls)`, or `server/tool({"a": 1})`. Raises ValueError."""
    tool, argument = split_call(text)
    effect, key = RULE_FORMS.get(tool, (Effect.OUTWARD, None))
    is_json = not key or (argument or "").startswith('{"')
    try:
        arguments = parse_within_limits(json.loads, argument or "{}") if is_json else {key: argument}
    except ValueError:
        arguments = None
    if key and not (isinstance(arguments, dict) and isinstance(arguments.get(key), str)):
        raise ValueError(f'"{text}" needs its {key} in the brackets.')
    if not isinstance(arguments, dict):
        raise ValueError(f'"{text}" is no built-in tool, so it needs a JSON object in the brackets.')
    if tool == SECRETS:
        return "shell", effect, arguments | {"secrets": True}
    return tool, effect, arguments


def reach_of(arguments: Mapping[str, Any], *, sandboxed: bool) -> Reach:
    """Return how far a command with these arguments would reach."""
    if arguments.get("unconfined") or not sandboxed:
        return "unconfined"
    return "network" if arguments.get("network") else "sandbox"


def describe_call(
    tool: str, effect: Effect, arguments: Mapping[str, Any], layout: Layout, folder: Path, *, sandboxed: bool = False
) -> Action:
    """Build the action for a call, with the facts that its effect calls for. Raises ToolError for an invalid URL."""
    facts: dict[str, Any] = {}
    if effect is Effect.COMMAND:
        reach = reach_of(arguments, sandboxed=sandboxed)
        parsed = shell_parser.parse(arguments["command"])
        lasting = irreversible.classify_command(parsed, online=reach != "sandbox", undoable=reach != "unconfined")
        facts = {"command": arguments["command"], "reach": reach, "sandboxed": sandboxed, "lasting": lasting}
    elif tool == DOWNLOAD:
        return describe_download(arguments)
    elif effect is Effect.FETCH:
        host = addresses.host_of(arguments["url"])
        facts = {"host": host, "private": addresses.is_private(host)}
    elif effect is Effect.OUTWARD:
        facts = {"lasting": irreversible.classify_tool(tool)}
    elif effect in (Effect.READ, Effect.WRITE):
        path = lookalikes.resolve(folder / expand_home(arguments["path"]))
        facts = {
            "path": real(path).as_posix(),
            "written_path": Path(os.path.normpath(path)).as_posix(),
            "zone": layout.zone(path, folder),
            "inside": layout.holds(path, folder),
        }
    return Action(tool=tool, effect=effect, arguments=dict(arguments), **facts)


def describe_download(arguments: Mapping[str, Any]) -> Action:
    """Build the action for a command's download.

    The owner can be asked about any server but their own machine's and the cloud's link-local ones.
    """
    url = addresses.with_scheme(arguments["url"])
    host = addresses.host_of(url)
    is_barred = host in LOCAL_NAMES or addresses.is_link_local(host)
    return Action(
        tool=DOWNLOAD, effect=Effect.FETCH, arguments=dict(arguments), host=host_label(url), private=is_barred
    )

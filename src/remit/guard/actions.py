"""Describe a call for the gate, as far as the call and the disk can tell."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from remit.core import registry
from remit.core.policy import DOWNLOAD, SECRETS, Action, Reach
from remit.core.sanitize import taken
from remit.core.tool import Effect
from remit.guard import addresses, irreversible, shell_parser
from remit.guard.proxy.registry import LOCAL_NAMES, host_label
from remit.store.fs import lookalikes
from remit.store.fs.files import at_home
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
BUILT_IN = registry.rule_forms()
_CALL = re.compile(r"([\w.*/:@ -]*[\w*])(?:\((.*)\))?", re.S)


def split_call(text: str) -> tuple[str, str | None]:
    """`tool` or `tool(argument)`, in our spelling or Claude Code's."""
    if not (match := _CALL.fullmatch(text.strip())):
        raise ValueError(f'"{text}" is not of the form tool or tool(...), as in "shell(git status *)".')
    tool = ALIASES.get(match[1].lower(), match[1].lower())
    if match[1].startswith("mcp__"):
        server, _, name = match[1].removeprefix("mcp__").partition("__")
        return f"{server}/{name or '*'}", match[2]
    return tool if tool in BUILT_IN else match[1], match[2]


def written_call(text: str) -> tuple[str, Effect, dict[str, Any]]:
    """A call as the owner writes one: `shell(ls)`, or `server/tool({"a": 1})`."""
    tool, argument = split_call(text)
    effect, key = BUILT_IN.get(tool, (Effect.OUTWARD, None))
    try:
        as_json = not key or (argument or "").startswith('{"')
        arguments = taken(json.loads, argument or "{}") if as_json else {key: argument}
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict) or (key and not isinstance(arguments.get(key), str)):
        raise ValueError(
            f'"{text}" needs its {key} in the brackets.'
            if key
            else f'"{text}" is no built-in tool, so it needs a JSON object in the brackets.'
        )
    if tool == SECRETS:
        return "shell", effect, arguments | {"secrets": True}
    return tool, effect, arguments


def reach_of(arguments: Mapping[str, Any], *, sandboxed: bool) -> Reach:
    if arguments.get("unconfined") or not sandboxed:
        return "unconfined"
    return "network" if arguments.get("network") else "sandbox"


def describe(
    tool: str, effect: Effect, arguments: Mapping[str, Any], layout: Layout, folder: Path, *, sandboxed: bool = False
) -> Action:
    """Raises ToolError for a URL that is none."""
    facts: dict[str, Any] = {}
    if effect is Effect.COMMAND:
        reach = reach_of(arguments, sandboxed=sandboxed)
        parsed = shell_parser.parse(arguments["command"])
        lasting = irreversible.of_command(parsed, online=reach != "sandbox", undoable=reach != "unconfined")
        facts = {"command": arguments["command"], "reach": reach, "sandboxed": sandboxed, "lasting": lasting}
    elif tool == DOWNLOAD:
        return describe_download(arguments)
    elif effect is Effect.FETCH:
        facts = {"host": (host := addresses.host_of(arguments["url"])), "private": addresses.is_private(host)}
    elif effect is Effect.OUTWARD:
        facts = {"lasting": irreversible.of_tool(tool)}
    elif effect in (Effect.READ, Effect.WRITE):
        path = lookalikes.resolve(folder / at_home(arguments["path"]))
        facts = {
            "path": real(path).as_posix(),
            "written_path": Path(os.path.normpath(path)).as_posix(),
            "zone": layout.zone(path, folder),
            "inside": layout.holds(path, folder),
        }
    return Action(tool=tool, effect=effect, arguments=dict(arguments), **facts)


def describe_download(arguments: Mapping[str, Any]) -> Action:
    """The owner can be asked about any server but their own machine's and the cloud's link-local ones."""
    url = addresses.complete(arguments["url"])
    host = addresses.host_of(url)
    closed = host in LOCAL_NAMES or addresses.is_link_local(host)
    return Action(tool=DOWNLOAD, effect=Effect.FETCH, arguments=dict(arguments), host=host_label(url), private=closed)

"""`remit mcp` and its subcommands."""

import os
import re
from collections import Counter
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from remit.api.setup import mcp_servers
from remit.api.types import ToolCache
from remit.api.workspace import Workspace
from remit.cli import exit_status
from remit.cli.commands.tokens import serve_mcp
from remit.cli.options import NO_FLAGS, WorkspaceFlags
from remit.cli.ui import prompts
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import is_attended, print_error, print_json, print_table, run_blocking, say
from remit.core.errors import UsageError
from remit.core.formatting import counted

Level = Literal["untrusted", "low", "medium"]
app = App(name="mcp", help="List, add and remove MCP servers, or serve this workspace over MCP.")


def _count_offers(server: ToolCache) -> str:
    counts = Counter(offer.kind for offer in server.offers)
    parts = [counted(counts["tool"], "tool")]
    if counts["prompt"]:
        parts.append(counted(counts["prompt"], "prompt"))
    if counts["resources"]:
        parts.append("resources")
    return ", ".join(parts)


def _as_json(name: str, server: ToolCache) -> dict[str, object]:
    tools = [f"{name}/{offer.name}" for offer in server.offers]
    return {"name": name, "tools": tools, "error": server.error, "warnings": server.warnings}


@app.default
@app.command(name="list")
def list_servers(*names: str, refresh: bool = False, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """List the servers, or the tools of the servers that you name.

    Args:
        refresh: Ask each server for its tools again.
    """
    servers = run_blocking(flags.open().library.servers(*names, afresh=refresh))
    if "" in servers:  # mcp.json itself cannot be read
        raise UsageError(servers[""].error)
    unknown = set(names) - set(servers)
    if unknown:
        raise UsageError(f'There is no server "{min(unknown)}".')
    if flags.json:
        print_json([_as_json(name, server) for name, server in servers.items()])
        return
    if not servers:
        say("No servers yet. Try: remit mcp add NAME -- COMMAND ARGUMENTS", stderr=True)
        return
    if names:
        rows = []
        for name, server in servers.items():
            rows += [(f"{name}/{offer.name}", offer.description) for offer in server.offers]
        print_table(("tool", "description"), rows)
    else:
        print_table(("server", "offers"), ((name, _count_offers(server)) for name, server in servers.items()))
    for name, server in servers.items():
        if server.error:
            say(server.error, "yellow", stderr=True)
        for warning in server.warnings:
            say(f"{name}: {warning}", "yellow", stderr=True)


def _parse_pairs(items: tuple[str, ...], separator: str, form: str) -> dict[str, str]:
    pairs = {}
    for item in items:
        if not re.match(rf"[\w.-]+\s*{separator}", item):
            raise UsageError(f'"{item[:12]}…" is not of the form {form}.')
        name, _, value = item.partition(separator)
        pairs[name.strip()] = value.strip()
    return pairs


@app.command
def add(
    name: str,
    /,
    *target: str,
    env: Annotated[tuple[str, ...], Parameter(alias="-e")] = (),
    header: Annotated[tuple[str, ...], Parameter(alias="-H")] = (),
    timeout: float | None = None,
    read_only: bool = False,
    trust: Level | None = None,
    flags: WorkspaceFlags = NO_FLAGS,
) -> int:
    """Add a server and test it: `add NAME URL`, or `add NAME -- COMMAND ARGUMENTS`.

    Args:
        env: NAME=VALUE for the server's process. Write '${KEY}' for a key, to keep it out of the file.
        header: "Name: value" for requests to the server.
        timeout: Seconds to wait for an answer.
        read_only: Believe the server about which tools only read. Those then run without approval.
        trust: How far to trust what the server returns. Default: low.
    """
    if not target:
        raise UsageError("Give a URL, or after -- the command that starts the server.")
    workspace = flags.open()
    layout = flags.owner_layout()
    mcp_servers.require_free_name(layout, name)
    entry = _entry_for(target, workspace)
    optional = {
        "env": _parse_pairs(env, "=", "NAME=VALUE"),
        "headers": _parse_pairs(header, ":", '"Name: value"'),
        "timeout": timeout,
    }
    mcp_servers.add(layout, name, entry | {key: value for key, value in optional.items() if value})
    say(f"Added {name} to {layout.servers}.", stderr=True)
    status = _connect(workspace, name, flags, signing_in=is_attended())
    if status == exit_status.OK:
        _ask_about_trust(workspace, name, flags, read_only, trust)
    return status


def _entry_for(target: tuple[str, ...], workspace: Workspace) -> dict[str, Any]:
    """Build the entry of mcp.json for a URL or a command."""
    if len(target) == 1 and target[0].startswith(("http://", "https://")):
        return {"type": "http", "url": target[0]}
    entry: dict[str, Any] = {"command": target[0], "args": target[1:]}
    has_relative_path = any(word.startswith(".") or _is_relative_path(word, workspace) for word in target)
    if has_relative_path and workspace.folder != workspace.path:
        entry["cwd"] = str(workspace.folder)  # so that the path keeps its meaning
    return entry


def _ask_about_trust(
    workspace: Workspace, name: str, flags: WorkspaceFlags, read_only: bool, trust: Level | None
) -> None:
    """Ask whether to believe the server about its read-only tools and how far to trust it, and save the answer."""
    hinted = [offer.name for offer in run_blocking(workspace.library.servers(name))[name].offers if offer.read_only]
    if hinted and not (read_only or trust):
        say(f"It says that these only read: {', '.join(hinted)}.", stderr=True)
        if not is_attended():
            say(f"`remit mcp accept {name} --read-only` lets them run without approval.", "dim", stderr=True)
            return
        say(
            "If you agree they run without approval, and their arguments reach the server. What it returns is "
            "LOW trust, and so is all that a run writes afterwards. "
            "Choose medium for one that only works on your files.",
            stderr=True,
        )
        answer = (
            run_blocking(prompts.ask("[y]es, yes and trust it as [m]edium, like a local file, or [N]o: ")) or ""
        ).lower()
        read_only = answer in ("y", "yes", "m", "medium")
        trust = "medium" if answer in ("m", "medium") else None
    if read_only or trust:
        layout = flags.owner_layout()
        mcp_servers.set_trust(layout, name, read_only=hinted if read_only else None, trust=trust)
        say(f"Noted in {layout.servers.name}.", stderr=True)


@app.command
def accept(
    name: str, /, *, read_only: bool = False, trust: Level | None = None, flags: WorkspaceFlags = NO_FLAGS
) -> int:
    """Show how a server's tools have changed, and allow them again. Can also change the server's trust.

    Args:
        read_only: Believe the server about which tools only read. Those then run without approval.
        trust: How far to trust what the server returns.
    """
    workspace = flags.open()
    mcp_servers.require_usable(flags.owner_layout(), name)
    held = workspace.library.held(name)
    for tool, versions in held.items():
        prompts.print_preview(mcp_servers.tool_diff(f"{name}/{tool}", versions), stderr=flags.json)
    if held and is_attended():
        answer = run_blocking(prompts.ask("Release them? [y/N] ")) or ""
        if answer.lower() not in ("y", "yes"):
            return exit_status.FAILED
    workspace.library.release(name)
    if read_only or trust or not held:
        _ask_about_trust(workspace, name, flags, read_only, trust)
    flags.report({"name": name, "released": list(held)}, f"No tool of {name} is held now.")
    return exit_status.OK


def _is_relative_path(word: str, workspace: Workspace) -> bool:
    return not os.path.isabs(word) and os.path.exists(workspace.folder / word)  # noqa: PTH110, PTH117 (never raise)


def _connect(workspace: Workspace, name: str, flags: WorkspaceFlags, *, signing_in: bool) -> int:
    library = workspace.library
    with Display(json=True) as display:
        if signing_in:
            server = run_blocking(library.sign_in(name, display))
        else:
            server = run_blocking(library.servers(name, afresh=True))[name]
    if flags.json:
        print_json(_as_json(name, server))
    elif not server.error:
        say(f"{name} offers {_count_offers(server)}.")
    if server.error:
        print_error(server.error)
    return exit_status.failed_if(server.error)


@app.command
def login(name: str, /, *, flags: WorkspaceFlags = NO_FLAGS) -> int:
    """Sign in to a server that uses OAuth, in your browser."""
    return _connect(flags.open(), name, flags, signing_in=True)


@app.command
def remove(name: str, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Remove a server from mcp.json."""
    mcp_servers.remove(flags.owner_layout(), name)
    flags.open().library.forget(name)
    flags.report({"name": name}, f"Removed {name}.")


app.command(serve_mcp, name="serve")

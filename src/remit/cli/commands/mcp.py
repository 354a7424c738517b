"""`remit mcp` and its subcommands."""

import json
import os
import re
from collections import Counter
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from remit.api.workspace import Workspace
from remit.cli.commands.tokens import serve_mcp
from remit.cli.options import WHERE, WorkspaceFlags
from remit.cli.ui import prompts
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import attended, complain, print_json, print_table, say, wait_for
from remit.core.errors import UsageError
from remit.core.formatting import counted
from remit.integrations.mcp import mcp_config
from remit.integrations.mcp.tool_cache import ToolCache
from remit.store.formats.merge import diff

Level = Literal["untrusted", "low", "medium"]
app = App(name="mcp", help="List, add and remove MCP servers, or be one.")


def _offers(found: ToolCache) -> str:
    counts = Counter(offer.kind for offer in found.offers)
    held = [counted(counts[kind], kind) for kind in ("tool", "prompt") if counts[kind] or kind == "tool"]
    return ", ".join([*held, *["resources"] * counts["resources"]])


def _as_json(name: str, found: ToolCache) -> dict[str, object]:
    tools = [f"{name}/{offer.name}" for offer in found.offers]
    return {"name": name, "tools": tools, "error": found.error, "warnings": found.warnings}


@app.default
@app.command(name="list")
def listing(*names: str, refresh: bool = False, where: WorkspaceFlags = WHERE) -> None:
    """List the servers, or the tools of those named.

    Args:
        refresh: Ask each server again.
    """
    found = wait_for(where.open().library.servers(*names, afresh=refresh))
    if "" in found or (unknown := set(names) - set(found)):
        raise UsageError(found[""].error if "" in found else f'There is no server "{min(unknown)}".')
    if where.json:
        return print_json([_as_json(name, each) for name, each in found.items()])
    if not found:
        return say("No servers yet. Try: remit mcp add NAME -- COMMAND ARGUMENTS", stderr=True)
    if names:
        rows = [(f"{name}/{offer.name}", offer.description) for name, each in found.items() for offer in each.offers]
        print_table(("tool", "description"), rows)
    else:
        print_table(("server", "offers"), ((name, _offers(each)) for name, each in found.items()))
    for name, each in found.items():
        for problem in filter(None, (each.error, *(f"{name}: {warning}" for warning in each.warnings))):
            say(problem, "yellow", stderr=True)
    return None


def _pairs(items: tuple[str, ...], separator: str, form: str) -> dict[str, str]:
    if wrong := [item for item in items if not re.match(rf"[\w.-]+\s*{separator}", item)]:
        raise UsageError(f'"{wrong[0][:12]}…" is not of the form {form}.')
    return {name.strip(): value.strip() for name, _, value in (item.partition(separator) for item in items)}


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
    where: WorkspaceFlags = WHERE,
) -> int:
    """Add a server and try it: `add NAME URL`, or `add NAME -- COMMAND ARGUMENTS`.

    Args:
        env: NAME=VALUE for its process. Write '${KEY}' for a key, and it stays out of the file.
        header: "Name: value" for its requests.
        timeout: Seconds to wait for an answer.
        read_only: Accept its word on which tools only read. Those then run unasked.
        trust: The level of what it returns. By default low.
    """
    if not target:
        raise UsageError("Give a URL, or after -- the command that starts the server.")
    workspace = where.open()
    path = where.owners().servers
    if name in mcp_config.entries(path):
        raise UsageError(f'There is already a server "{name}". Remove it first.')
    remote = len(target) == 1 and target[0].startswith(("http://", "https://"))
    entry: dict[str, Any] = {"type": "http", "url": target[0]} if remote else {"command": target[0], "args": target[1:]}
    if (
        not remote
        and workspace.folder != workspace.path
        and any(word.startswith(".") or _here(word, workspace) for word in target)
    ):
        entry["cwd"] = str(workspace.folder)  # a relative path must go on meaning what it means now
    more = {"env": _pairs(env, "=", "NAME=VALUE"), "headers": _pairs(header, ":", '"Name: value"'), "timeout": timeout}
    entry |= {key: value for key, value in more.items() if value}
    try:
        mcp_config.parse(name, entry)
    except UsageError as error:
        raise UsageError(f"Cannot add that server: {error}.") from error
    mcp_config.put(path, name, entry)
    say(f"Added {name} to {path}.", stderr=True)
    if status := _connect(workspace, name, where, signing_in=attended()):
        return status
    _agree(workspace, name, where, read_only, trust)
    return 0


def _agree(workspace: Workspace, name: str, where: WorkspaceFlags, read_only: bool, trust: Level | None) -> None:
    """Offer the server's read-only hints and a trust level, for one confirmation."""
    hinted = [offer.name for offer in wait_for(workspace.library.servers(name))[name].offers if offer.read_only]
    if hinted and not (read_only or trust):
        say(f"It says that these only read: {', '.join(hinted)}.", stderr=True)
        if not attended():
            return say(f"`remit mcp accept {name} --read-only` lets them run unasked.", "dim", stderr=True)
        say(
            "If you agree they run unasked, and their arguments reach the server. What it returns is LOW trust, "
            "and so is all that a run writes afterwards. Choose medium for one that only works on your files.",
            stderr=True,
        )
        answer = (
            wait_for(prompts.line("[y]es, yes and trust it as [m]edium, like a local file, or [N]o: ")) or ""
        ).lower()
        read_only, trust = answer in ("y", "yes", "m", "medium"), "medium" if answer in ("m", "medium") else None
    if terms := ({"readOnly": hinted} if read_only else {}) | ({"trust": trust.upper()} if trust else {}):
        entry = mcp_config.entries(path := where.owners().servers)[name]
        mcp_config.put(path, name, entry | {"remit": entry.get("remit", {}) | terms})
        say(f"Noted in {path.name}.", stderr=True)
    return None


@app.command
def accept(name: str, /, *, read_only: bool = False, trust: Level | None = None, where: WorkspaceFlags = WHERE) -> int:
    """Show how a server's tools have changed, and release them. It also sets what `add` offers.

    Args:
        read_only: Accept its word on which tools only read. Those then run unasked.
        trust: The level of what it returns.
    """
    workspace = where.open()
    if name not in mcp_config.load(where.owners().servers).servers:
        raise UsageError(f'There is no server "{name}". `remit mcp list` lists them.')
    held = workspace.library.held(name)
    for tool, sides in held.items():
        was, now = (f"{text}\n{json.dumps(schema, indent=1, ensure_ascii=False)}".encode() for text, schema in sides)
        prompts.print_preview(diff(f"{name}/{tool}", was, now), stderr=where.json)
    if held and attended() and (wait_for(prompts.line("Release them? [y/N] ")) or "").lower() not in ("y", "yes"):
        return 1
    workspace.library.release(name)
    if read_only or trust or not held:
        _agree(workspace, name, where, read_only, trust)
    print_json({"name": name, "released": list(held)}) if where.json else say(f"No tool of {name} is held now.")
    return 0


def _here(word: str, workspace: Workspace) -> bool:
    return not os.path.isabs(word) and os.path.exists(workspace.folder / word)  # noqa: PTH110, PTH117 (never raise)


def _connect(workspace: Workspace, name: str, where: WorkspaceFlags, *, signing_in: bool) -> int:
    with Display(json=True) as display:
        library = workspace.library
        found = (
            wait_for(library.sign_in(name, display))
            if signing_in
            else wait_for(library.servers(name, afresh=True))[name]
        )
    if where.json:
        print_json(_as_json(name, found))
    elif not found.error:
        say(f"{name} offers {_offers(found)}.")
    if found.error:
        complain(found.error)
    return int(bool(found.error))


@app.command
def login(name: str, /, *, where: WorkspaceFlags = WHERE) -> int:
    """Sign in to a server that uses OAuth, in your browser."""
    return _connect(where.open(), name, where, signing_in=True)


@app.command
def remove(name: str, /, *, where: WorkspaceFlags = WHERE) -> None:
    """Take a server out of mcp.json."""
    path = where.owners().servers
    if name not in mcp_config.entries(path):
        raise UsageError(f'There is no server "{name}". `remit mcp list` lists them.')
    mcp_config.put(path, name, None)
    where.open().library.forget(name)
    print_json({"name": name}) if where.json else say(f"Removed {name}.")


app.command(serve_mcp, name="serve")

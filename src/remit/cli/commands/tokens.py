"""`remit tokens`, `remit mcp serve` and `remit acp`: the ways in for other programs."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from remit.api.callers import Token
from remit.api.workspace import Workspace
from remit.cli.options import WHERE, ModelName, WorkspaceFlags
from remit.cli.ui.terminal import Interrupted, here, print_json, print_plain, print_table, say, wait_for
from remit.core.client_token import Caller, CallerProtocol
from remit.core.contract import MAIN

app = App(name="tokens", alias="token", help="Make, list and revoke tokens for programs that call the service.")
_PATHS = {"mcp": "/mcp", "a2a": "/a2a/AGENT", "chat": "/v1"}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Bounds:
    trust: Literal["untrusted", "low", "medium", "high"] | None = None
    """How far what it says is trusted. By default low."""

    tools: str | None = None
    """What it may use, with commas, or "all". By default it may look things up and use servers, but not write."""

    reads: str | None = None
    """The files and folders that it may read, with commas. "." is the whole folder. By default none."""

    conversations: bool = False
    """Let it search your past conversations."""

    paths: str | None = None
    """The only paths that it may write."""

    hosts: str | None = None
    """The only hosts that it may reach."""

    folder: str | None = None
    """Where its runs work. Without --reads, it may read that folder, unless the workspace is in it."""

    day_usd: float | None = None
    """What it may spend in a day. By default 2."""


BOUNDS = Bounds()


def _as_json(caller: Caller) -> dict[str, Any]:
    return caller.model_dump(mode="json", exclude={"bounds"}) | caller.bounds.model_dump(
        mode="json", exclude_defaults=True
    )


@app.command
def issue(
    name: str,
    /,
    *,
    door: Annotated[CallerProtocol | None, Parameter(name="--for")] = None,
    agent: tuple[str, ...] = (),
    days: float = 30,
    bounds: Bounds = BOUNDS,
    where: WorkspaceFlags = WHERE,
) -> None:
    """Print a token that opens one protocol, within bounds, for a while.

    Args:
        name: Whom it is for.
        door: The protocol. By default mcp; with --agent, a2a.
        agent: A published agent that it may ask, and no other. It can be repeated.
        days: How long it lasts. By default 30.
    """
    door = door or ("a2a" if agent else "mcp")
    caller, token = (workspace := where.open()).callers.issue(name, door, days=days, agents=agent, **asdict(bounds))
    if where.json:
        return print_json(_as_json(caller) | {"token": token})
    print_plain(token)
    path = _PATHS[door].replace("AGENT", next(iter(agent), "AGENT"))
    told = f"It opens {path} on the service until {_until(workspace, caller)}, and is shown only now."
    told += f" It may read {_readable(workspace, caller)}."
    return say(f"{told} `remit tokens revoke {caller.id}{where.flags}` ends it.", "dim", stderr=True)


def _readable(workspace: Workspace, caller: Caller) -> str:
    named = [path for agent in caller.agents or (MAIN,) for path in workspace.callers.named_files(caller, agent)]
    if caller.conversations:
        named.append("your conversations")
    if not named and caller.door != "mcp" and not caller.agents:
        return "none of your files, but for those in a published agent's `reads` (name some with --reads)"
    return ", ".join(dict.fromkeys(named)) or "none of your files (name some with --reads)"


def _until(workspace: Workspace, caller: Caller) -> str:
    return f"{workspace.oversight.local(ends):%Y-%m-%d}" if (ends := caller.bounds.expires) else "revoked"


def _row(workspace: Workspace, token: Token) -> tuple[object, ...]:
    caller = token.caller
    may = ", ".join([*(f"ask {each}" for each in caller.agents), *(caller.bounds.tools or ["all"])])
    return caller.id, caller.name, caller.door, token.state, _until(workspace, caller), caller.trust.name, may


@app.default
@app.command(name="list")
def listing(*, where: WorkspaceFlags = WHERE) -> None:
    """List the tokens that were issued."""
    found = (workspace := where.open()).callers.tokens()
    if where.json:
        print_json([_as_json(each.caller) | {"state": each.state} for each in found])
    elif found:
        print_table(("id", "name", "for", "state", "until", "trust", "may"), (_row(workspace, each) for each in found))
    else:
        say("No token has been issued. Try: remit tokens issue cursor", stderr=True)


@app.command
def revoke(name: str, /, *, where: WorkspaceFlags = WHERE) -> None:
    """End a token, by its id; or all of one name. What its caller has running stops."""
    found = where.open().callers.revoke(name)
    print_json(list(map(_as_json, found))) if where.json else say(f"Revoked {', '.join(each.id for each in found)}.")


def serve_mcp(
    *, name: str = "mcp", model: ModelName = None, bounds: Bounds = BOUNDS, where: WorkspaceFlags = WHERE
) -> None:
    """Serve this workspace's skills, servers and memory to an MCP client, on standard input and output.

    Args:
        name: What the journal calls the client.
        model: For the runs that the client starts.
    """
    from remit.protocols.mcp_server import serve_on_stdio

    workspace = Workspace(where.owners().root, model=model)
    caller = workspace.callers.described(name, "mcp", **asdict(bounds))
    with suppress(Interrupted):
        wait_for(serve_on_stdio(workspace, caller))


def acp(*, model: ModelName = None, where: WorkspaceFlags = WHERE) -> None:
    """Work in an editor such as Zed, over ACP on standard input and output.

    Args:
        model: For the runs that the editor starts.
    """
    from remit.protocols.acp_agent import serve

    with suppress(Interrupted):
        wait_for(serve(Workspace(where.owners().root, folder=here(), model=model)))

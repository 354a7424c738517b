"""`remit tokens`, `remit mcp serve` and `remit acp`: the ways in for other programs."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from remit.api.caller_tokens import Token
from remit.api.workspace import Workspace
from remit.cli.options import NO_FLAGS, ModelName, WorkspaceFlags
from remit.cli.ui.terminal import Interrupted, current_folder, print_json, print_plain, print_table, run_blocking, say
from remit.core.client_token import Caller, CallerProtocol
from remit.core.contract import MAIN

app = App(name="tokens", alias="token", help="Make, list and revoke tokens for programs that call the service.")
_PATHS = {"mcp": "/mcp", "a2a": "/a2a/AGENT", "chat": "/v1"}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Bounds:
    trust: Literal["untrusted", "low", "medium", "high"] | None = None
    """How far to trust what the caller says. Default: low."""

    tools: str | None = None
    """The tools that the caller may use, separated by commas, or "all". Default: look-ups and servers, no writing."""

    reads: str | None = None
    """The files and folders that the caller may read, separated by commas. "." is the whole folder. Default: none."""

    conversations: bool = False
    """Let the caller search your past conversations."""

    paths: str | None = None
    """The only paths that the caller may write."""

    hosts: str | None = None
    """The only hosts that the caller may reach."""

    folder: str | None = None
    """The folder that the caller's runs work in. Without --reads they may read it, unless it holds the workspace."""

    day_usd: float | None = None
    """The most dollars that the caller may spend in a day. Default: 2."""


NO_BOUNDS = Bounds()


def _as_json(caller: Caller) -> dict[str, Any]:
    return caller.model_dump(mode="json", exclude={"bounds"}) | caller.bounds.model_dump(
        mode="json", exclude_defaults=True
    )


@app.command
def issue(
    name: str,
    /,
    *,
    protocol: Annotated[CallerProtocol | None, Parameter(name="--for")] = None,
    agent: tuple[str, ...] = (),
    days: float = 30,
    bounds: Bounds = NO_BOUNDS,
    flags: WorkspaceFlags = NO_FLAGS,
) -> None:
    """Create a token that lets another program call the service, with limits and for a limited time.

    Args:
        name: A name for the program that will use it.
        protocol: The protocol that the token is for. Default: mcp, or a2a with --agent.
        agent: Let the caller ask only this published agent. Repeat it for more.
        days: How many days the token lasts. Default: 30.
    """
    if not protocol:
        protocol = "a2a" if agent else "mcp"
    workspace = flags.open()
    caller, token = workspace.callers.issue(name, protocol, days=days, agents=agent, **asdict(bounds))
    if flags.json:
        print_json(_as_json(caller) | {"token": token})
        return
    print_plain(token)
    path = _PATHS[protocol].replace("AGENT", agent[0] if agent else "AGENT")
    say(
        f"It opens {path} on the service until {_expiry_date(workspace, caller)}, and is shown only now. "
        f"It may read {_describe_readable(workspace, caller)}. "
        f"`remit tokens revoke {caller.id}{flags.workspace_arg}` ends it.",
        "dim",
        stderr=True,
    )


def _describe_readable(workspace: Workspace, caller: Caller) -> str:
    named: list[str] = []
    for agent in caller.agents or (MAIN,):
        named += workspace.callers.named_files(caller, agent)
    if caller.conversations:
        named.append("your conversations")
    if not named and caller.door != "mcp" and not caller.agents:
        return "none of your files, but for those in a published agent's `reads` (name some with --reads)"
    return ", ".join(dict.fromkeys(named)) or "none of your files (name some with --reads)"


def _expiry_date(workspace: Workspace, caller: Caller) -> str:
    expires = caller.bounds.expires
    return f"{workspace.oversight.local(expires):%Y-%m-%d}" if expires else "revoked"


def _row(workspace: Workspace, token: Token) -> tuple[object, ...]:
    caller = token.caller
    allowed = ", ".join([*(f"ask {agent}" for agent in caller.agents), *(caller.bounds.tools or ["all"])])
    return caller.id, caller.name, caller.door, token.state, _expiry_date(workspace, caller), caller.trust.name, allowed


@app.default
@app.command(name="list")
def list_tokens(*, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """List the tokens that were issued."""
    workspace = flags.open()
    tokens = workspace.callers.tokens()
    if flags.json:
        print_json([_as_json(token.caller) | {"state": token.state} for token in tokens])
    elif tokens:
        print_table(
            ("id", "name", "for", "state", "until", "trust", "may"), (_row(workspace, token) for token in tokens)
        )
    else:
        say("No token has been issued. Try: remit tokens issue cursor", stderr=True)


@app.command
def revoke(name: str, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Revoke a token by its id, or all tokens with one name. The caller's runs stop."""
    callers = flags.open().callers.revoke(name)
    flags.report(list(map(_as_json, callers)), f"Revoked {', '.join(caller.id for caller in callers)}.")


def serve_mcp(
    *, name: str = "mcp", model: ModelName = None, bounds: Bounds = NO_BOUNDS, flags: WorkspaceFlags = NO_FLAGS
) -> None:
    """Serve this workspace's skills, servers and memory to an MCP client, on standard input and output.

    Args:
        name: The client's name in the journal.
        model: The model for the runs that the client starts.
    """
    from remit.protocols.mcp_server import serve_on_stdio

    workspace = Workspace(flags.owner_layout().root, model=model)
    caller = workspace.callers.described(name, "mcp", **asdict(bounds))
    with suppress(Interrupted):
        run_blocking(serve_on_stdio(workspace, caller))


def acp(*, model: ModelName = None, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Work in an editor such as Zed, over ACP on standard input and output.

    Args:
        model: The model for the runs that the editor starts.
    """
    from remit.protocols.acp_agent import serve

    with suppress(Interrupted):
        run_blocking(serve(Workspace(flags.owner_layout().root, folder=current_folder(), model=model)))

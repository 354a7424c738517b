"""Other programs that use the workspace: their tokens, and the runs that they ask for."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Unpack

from remit.api.run_options import Options
from remit.core import events as ev
from remit.core import registry
from remit.core.agent import Agent
from remit.core.client_token import USUAL_TOOLS, Caller, CallerProtocol
from remit.core.contract import MAIN, Contract, ContractSpec
from remit.core.errors import NotFoundError, RemitError, UsageError
from remit.core.events import Failure
from remit.core.grant import Narrowing
from remit.core.run import Run
from remit.core.tool import REMOTE_TOOL_PREFIX
from remit.core.trust import Trust
from remit.engine.children.tree import abandon
from remit.engine.contracts.validate import validate_spec
from remit.engine.recorder import new_id
from remit.engine.stop import failed
from remit.guard import grants
from remit.guard.rule_matching import matches_wildcard
from remit.guard.tokens import OWNER, InvalidTokenError, Revocation
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.store.definitions import agents
from remit.store.formats import forms

LONGEST_DAYS = 3650


class RefusedError(RemitError):
    """The token is invalid, or is for another protocol."""


@dataclass(frozen=True)
class Token:
    caller: Caller
    issued: datetime
    state: str  # valid, expired or revoked


class Callers:
    def __init__(self, runtime: Runner, make_run_options: Callable[[Options], RunOptions]) -> None:
        self._runtime = runtime
        self._run_options = make_run_options

    def described(self, name: str, door: CallerProtocol, **fields: Any) -> Caller:
        """Build a caller that has no token. `fields` are those of a `Caller` and its bounds. Raises UsageError."""
        if not forms.NAME.fullmatch(name):
            raise UsageError(f'"{name}" cannot name a caller. Use letters, digits and hyphens.')
        bounds = {key: fields.pop(key) for key in list(fields) if key in Narrowing.model_fields}
        names_tools = bool(bounds.get("tools"))
        if not names_tools:
            bounds["tools"] = None if door == "chat" else USUAL_TOOLS
        spec = forms.validate(ContractSpec, bounds)
        validate_spec(spec)
        if names_tools:
            self._check_tool_names([*(spec.tools or ()), *spec.without])
        elif spec.without:
            self._check_tool_names(spec.without)
        if fields.get("folder"):
            fields["folder"] = str(self._runtime.layout.working_folder(Path(fields["folder"])))
        fields.setdefault("folder", None)
        return forms.validate(Caller, {"id": name, "name": name, "door": door, "bounds": spec.narrowing} | fields)

    def _check_tool_names(self, names: Sequence[str]) -> None:
        """Refuse unknown tools. A misspelt one would silently leave the caller without the one that was meant."""
        runtime = self._runtime
        runtime.servers.reload()
        known = {tool.name for tool in registry.tools() if tool.reserved and not tool.internal}
        known |= {tool.name for tools in runtime.own_tools(runtime.settings) for tool in tools}
        for server in runtime.servers.config.servers:
            cache = runtime.servers.catalogue(server)
            offers = cache.offers if cache else ()
            known |= {f"{server}/{offer.name}" for offer in offers} or {f"{server}/*"}  # it has not been listed yet
        for pattern in grants.tool_patterns(names):
            name = pattern.partition("(")[0]
            is_known = any(matches_wildcard(name, tool) or matches_wildcard(tool, name) for tool in known)
            if not (is_known or name == "*/*" or name.startswith(REMOTE_TOOL_PREFIX)):
                near = difflib.get_close_matches(name, known, n=1)
                hint = f"Did you mean {near[0]}?" if near else "`remit find --kind tool WORDS` searches them."
                raise UsageError(f'This workspace has no tool "{name}". {hint}')

    def issue(self, name: str, door: CallerProtocol, *, days: float = 30, **fields: Any) -> tuple[Caller, str]:
        """Create a caller that expires after `days`. Return it, and its token."""
        runtime = self._runtime
        runtime.owner_only()
        if not 0 < days <= LONGEST_DAYS:
            raise UsageError(f"A token lasts more than 0 days, and at most {LONGEST_DAYS}.")
        expires = (runtime.clock() + timedelta(days)).replace(microsecond=0)
        caller = self.described(name, door, id=new_id()[:8], expires=expires, **fields)
        if caller.agents and door == "mcp":
            raise UsageError("Agents are named for A2A or chat. For MCP, use tools such as delegate(researcher).")
        for agent in caller.agents:
            if not agents.load_named(runtime.layout, runtime.layout.root, agent).profile.publish:
                raise UsageError(f"The agent {agent} is not published. Put `publish: true` in its front matter.")
        runtime.journal.note(ev.TokenIssued(caller=caller), Trust.VERIFIED, runtime.clock())
        return caller, runtime.authority.token_for(caller)

    def tokens(self) -> list[Token]:
        """List the tokens that were issued, oldest first."""
        runtime = self._runtime
        tokens = []
        for _, event in runtime.journal.events_of_types_after(0, "issued"):
            if isinstance(event.payload, ev.TokenIssued) and event.payload.caller.bounds.expires:
                caller = event.payload.caller
                state = "expired" if runtime.authority.has_expired(caller, runtime.clock()) else "valid"
                tokens.append(Token(caller, event.time, "revoked" if self._is_revoked(caller) else state))
        return tokens

    def _is_revoked(self, caller: Caller) -> bool:
        return bool(self._runtime.authority.revocation([(caller.id, "")]))

    def revoke(self, name: str) -> list[Caller]:
        """Revoke a token by its id, or all of one name. Their runs stop at the next action, or now if they wait."""
        runtime = self._runtime
        runtime.owner_only()
        callers = [token.caller for token in self.tokens() if name in (token.caller.id, token.caller.name)]
        if not callers:
            raise NotFoundError(f'There is no token "{name}". `remit tokens` lists them.')
        for caller in callers:
            if not self._is_revoked(caller):
                certificate = runtime.authority.certify(Revocation("token", caller.id, OWNER))
                runtime.journal.note(certificate, Trust.VERIFIED, runtime.clock())
        for run in {approval.run for approval in runtime.records.approvals()}:
            if runtime.records.get(run).contract.caller in callers:
                self.withdraw(run, failed(Failure.REVOKED, "Its caller's token was revoked."))
        return callers

    def withdraw(self, run: str, stop: ev.Stopped) -> None:
        """End a waiting run. A run that is working is left to stop by itself."""
        runtime = self._runtime
        if not runtime.leases.held(run):
            with runtime.leases.hold(run):
                abandon(runtime.recorder(), [run], stop)

    def bearer_of(self, token: str, door: CallerProtocol) -> Caller:
        """Return the caller that a token belongs to. Raises RefusedError."""
        try:
            caller = self._runtime.authority.bearer_of(token, self._runtime.clock())
        except InvalidTokenError as void:
            raise RefusedError(f"{str(void).capitalize()}.") from void
        if caller.door != door:
            raise RefusedError(f"The token is for {caller.door}, and this is {door}.")
        return caller

    def published(self, caller: Caller) -> dict[str, Agent]:
        """Return the published agents that the caller may ask, by name."""
        layout = self._runtime.layout
        published = {}
        for name, path in agents.files(layout, layout.root).items():
            is_allowed = not caller.agents or name in caller.agents
            if not (is_allowed and path.is_relative_to(layout.root) and b"publish" in path.read_bytes()):
                continue
            try:
                agent = agents.load(layout, path)
            except UsageError:  # `remit agents` tells the owner; the caller must not learn of it
                continue
            if agent.profile.publish:
                published[name] = agent
        return published

    def named_files(self, caller: Caller, agent: str = MAIN) -> tuple[str, ...]:
        """List the paths that the owner named for the caller: on its token, or in the published agent's file."""
        if caller.bounds.reads is not None:
            return caller.bounds.reads
        named = list(caller.bounds.paths or ())
        if caller.folder and not self._runtime.layout.root.is_relative_to(caller.folder):
            named.append(caller.folder)
        for spec in self._published_specs(caller, agent):
            named += [*(spec.reads or ()), *(spec.paths or ())]
        return tuple(dict.fromkeys(named))

    def _published_specs(self, caller: Caller, name: str) -> list[ContractSpec]:
        agent = self.published(caller).get(name) if name != MAIN else None
        if not agent:
            return []
        return [agent.profile, *(agent.team.roles if agent.team else ())]

    def _privacy_bounds(self, caller: Caller, agent: str) -> Narrowing:
        """Close all files but the named ones, and the owner's mail, calendars and servers unless they are named."""
        closed: list[str] = []
        if caller.door != "mcp" and caller.bounds.tools in (None, USUAL_TOOLS):  # the token names no tools
            self._runtime.servers.reload()
            written = [tool for spec in self._published_specs(caller, agent) for tool in spec.tools or ()]
            named = grants.tool_patterns(written)
            groups = [extension.private_tools for extension in registry.extensions() if extension.private_tools]
            if "*/*" not in named:
                groups += [f"{server}/*" for server in self._runtime.servers.config.servers]
            closed = [group for group in groups if not any(matches_wildcard(group, tool) for tool in named)]
        return Narrowing(reads=self.named_files(caller, agent), without=tuple(closed))

    def contract(self, caller: Caller, intent: str, **more: Any) -> Contract:
        """Build the contract for a caller's run. Every such run starts here, and its children inherit the bounds."""
        return Contract(
            intent=intent,
            folder=caller.folder or str(self._runtime.layout.root),
            trust=caller.trust,
            narrowings=(caller.bounds, self._privacy_bounds(caller, more.get("agent", MAIN))),
            caps={"day_usd": caller.day_usd},
            upkeep=caller.door != "chat",
            caller=caller,
            **more,
        )

    async def run(
        self, contract: Contract, after: str | None = None, name: str | None = None, **options: Unpack[Options]
    ) -> Run:
        self._runtime.recover()
        return await self._runtime.start(contract, after, self._run_options(options), name=name)


def explain_ending(run: Run) -> str:
    """Tell a caller how a run ended. Its reason is mostly left out, since that may quote the workspace."""
    if run.status is ev.Status.WAITING:
        return "It waits for the owner's approval."
    if run.failure in (Failure.REPORTED, Failure.REFUSED):
        return run.reason
    failure = f" ({run.failure})" if run.failure else ""
    return f"It ended as {run.status}{failure}. The owner can see why in run {run.id}."

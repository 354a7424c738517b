"""Other programs that use the workspace: their tokens, and the runs that they ask for."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Unpack

from remit.api.options import Options
from remit.core import events as ev
from remit.core import registry
from remit.core.agent import Agent
from remit.core.client_token import USUAL_TOOLS, Caller, CallerProtocol
from remit.core.contract import MAIN, Contract, ContractSpec
from remit.core.errors import NotFoundError, RemitError, UsageError
from remit.core.events import Failure
from remit.core.grant import Narrowing
from remit.core.run import Run
from remit.core.tool import REMOTE
from remit.core.trust import Trust
from remit.engine.children.tree import abandon
from remit.engine.contracts.validate import vet_clauses
from remit.engine.recorder import new_id
from remit.engine.stop import failed
from remit.guard import grants
from remit.guard.rule_matching import like
from remit.guard.tokens import OWNER, Revocation, VoidError
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.store.definitions import agents
from remit.store.formats import forms

LONGEST_DAYS = 3650


class RefusedError(RemitError):
    """The token opens nothing, or not this."""


@dataclass(frozen=True)
class Token:
    caller: Caller
    issued: datetime
    state: str  # valid, expired or revoked


class Callers:
    def __init__(self, runtime: Runner, terms: Callable[[Options], RunOptions]) -> None:
        self._runtime, self._terms = runtime, terms

    def described(self, name: str, door: CallerProtocol, **terms: Any) -> Caller:
        """One with no token. `terms` are those of a `Caller` and of its bounds. Raises UsageError."""
        if not forms.NAME.fullmatch(name):
            raise UsageError(f'"{name}" cannot name a caller. Use letters, digits and hyphens.')
        bounds = {key: terms.pop(key) for key in list(terms) if key in Narrowing.model_fields}
        bounds["tools"] = (chosen := bounds.get("tools")) or (None if door == "chat" else USUAL_TOOLS)
        vet_clauses(clauses := forms.filled(ContractSpec, bounds))
        if chosen or clauses.without:
            self._vet_names([*(clauses.tools or () if chosen else ()), *clauses.without])
        terms["folder"] = terms.get("folder") and str(self._runtime.layout.working_folder(Path(terms["folder"])))
        return forms.filled(Caller, {"id": name, "name": name, "door": door, "bounds": clauses.narrowing} | terms)

    def _vet_names(self, names: Sequence[str]) -> None:
        """A misspelt tool would leave the caller without the one that was meant, and nothing would say so."""
        runtime = self._runtime
        runtime.servers.reload()
        known = {tool.name for tool in registry.tools() if tool.reserved and not tool.internal}
        known |= {tool.name for tools in runtime.own_tools(runtime.settings) for tool in tools}
        for server in runtime.servers.config.servers:
            offers = found.offers if (found := runtime.servers.catalogue(server)) else ()
            known |= {f"{server}/{each.name}" for each in offers} or {f"{server}/*"}  # it has not been listed yet
        for name in (each.partition("(")[0] for each in grants.tool_patterns(names)):
            if name != "*/*" and not name.startswith(REMOTE) and not any(like(name, k) or like(k, name) for k in known):
                near = difflib.get_close_matches(name, known, n=1)
                hint = f"Did you mean {near[0]}?" if near else "`remit find --kind tool WORDS` searches them."
                raise UsageError(f'This workspace has no tool "{name}". {hint}')

    def issue(self, name: str, door: CallerProtocol, *, days: float = 30, **terms: Any) -> tuple[Caller, str]:
        (runtime := self._runtime).owner_only()
        if not 0 < days <= LONGEST_DAYS:
            raise UsageError(f"A token lasts more than 0 days, and at most {LONGEST_DAYS}.")
        expires = (runtime.clock() + timedelta(days)).replace(microsecond=0)
        caller = self.described(name, door, id=new_id()[:8], expires=expires, **terms)
        if caller.agents and door == "mcp":
            raise UsageError("Agents are named for A2A or chat. For MCP, use tools such as delegate(researcher).")
        for agent in caller.agents:
            if not agents.named(runtime.layout, runtime.layout.root, agent).profile.publish:
                raise UsageError(f"The agent {agent} is not published. Put `publish: true` in its front matter.")
        runtime.journal.note(ev.TokenIssued(caller=caller), Trust.VERIFIED, runtime.clock())
        return caller, runtime.authority.token_for(caller)

    def tokens(self) -> list[Token]:
        """Oldest first."""
        runtime, found = self._runtime, []
        for _, event in runtime.journal.facts_after(0, "issued"):
            if isinstance(event.payload, ev.TokenIssued) and event.payload.caller.bounds.expires:
                caller = event.payload.caller
                state = "expired" if runtime.authority.has_expired(caller, runtime.clock()) else "valid"
                found.append(Token(caller, event.time, "revoked" if self._is_revoked(caller) else state))
        return found

    def _is_revoked(self, caller: Caller) -> bool:
        return bool(self._runtime.authority.revocation([(caller.id, "")]))

    def revoke(self, name: str) -> list[Caller]:
        """By its id; or all of that name. Their runs stop at their next action, and those that wait end."""
        (runtime := self._runtime).owner_only()
        if not (found := [each.caller for each in self.tokens() if name in (each.caller.id, each.caller.name)]):
            raise NotFoundError(f'There is no token "{name}". `remit tokens` lists them.')
        for caller in (each for each in found if not self._is_revoked(each)):
            certificate = runtime.authority.certify(Revocation("token", caller.id, OWNER))
            runtime.journal.note(certificate, Trust.VERIFIED, runtime.clock())
        for run in {each.run for each in runtime.records.approvals()}:
            if runtime.records.get(run).contract.caller in found:
                self.withdraw(run, failed(Failure.REVOKED, "Its caller's token was revoked."))
        return found

    def withdraw(self, run: str, stop: ev.Stopped) -> None:
        """End one that waits. One that is being driven is left to stop by itself."""
        if not (runtime := self._runtime).leases.held(run):
            with runtime.leases.hold(run):
                abandon(runtime.recorder(), [run], stop)

    def bearer_of(self, token: str, door: CallerProtocol) -> Caller:
        try:
            caller = self._runtime.authority.bearer_of(token, self._runtime.clock())
        except VoidError as void:
            raise RefusedError(f"{str(void).capitalize()}.") from void
        if caller.door != door:
            raise RefusedError(f"The token is for {caller.door}, and this is {door}.")
        return caller

    def published(self, caller: Caller) -> dict[str, Agent]:
        """Those that it may ask."""
        layout, found = self._runtime.layout, {}
        for name, path in agents.files(layout, layout.root).items():
            if (
                name in (caller.agents or [name])
                and path.is_relative_to(layout.root)
                and b"publish" in path.read_bytes()
            ):
                try:
                    found[name] = agents.load(layout, path)
                except UsageError:  # `remit agents` tells the owner, and the caller has no business with it
                    continue
        return {name: agent for name, agent in found.items() if agent.profile.publish}

    def named_files(self, caller: Caller, agent: str = MAIN) -> tuple[str, ...]:
        """The paths that the owner has named for the caller: on its token, or in the published agent's file."""
        if caller.bounds.reads is not None:
            return caller.bounds.reads
        named = list(caller.bounds.paths or ())
        if caller.folder and not self._runtime.layout.root.is_relative_to(caller.folder):
            named.append(caller.folder)
        for clauses in self._published_clauses(caller, agent):
            named += [*(clauses.reads or ()), *(clauses.paths or ())]
        return tuple(dict.fromkeys(named))

    def _published_clauses(self, caller: Caller, name: str) -> list[ContractSpec]:
        agent = self.published(caller).get(name) if name != MAIN else None
        if not agent:
            return []
        return [agent.profile, *(agent.team.roles if agent.team else ())]

    def _privacy(self, caller: Caller, agent: str) -> Narrowing:
        """Close all files but the named ones, and the owner's mail, calendars and servers unless they are named."""
        closed: list[str] = []
        if caller.door != "mcp" and caller.bounds.tools in (None, USUAL_TOOLS):  # the token names no tools
            self._runtime.servers.reload()
            written = [tool for clauses in self._published_clauses(caller, agent) for tool in clauses.tools or ()]
            named = grants.tool_patterns(written)
            groups = [extension.private_tools for extension in registry.extensions() if extension.private_tools]
            if "*/*" not in named:
                groups += [f"{server}/*" for server in self._runtime.servers.config.servers]
            closed = [group for group in groups if not any(like(group, tool) for tool in named)]
        return Narrowing(reads=self.named_files(caller, agent), without=tuple(closed))

    def contract(self, caller: Caller, intent: str, **more: Any) -> Contract:
        """Every run of a caller's starts here, and its children inherit these bounds."""
        return Contract(
            intent=intent,
            folder=caller.folder or str(self._runtime.layout.root),
            trust=caller.trust,
            narrowings=(caller.bounds, self._privacy(caller, more.get("agent", MAIN))),
            caps={"day_usd": caller.day_usd},
            upkeep=caller.door != "chat",
            caller=caller,
            **more,
        )

    async def run(
        self, contract: Contract, after: str | None = None, name: str | None = None, **options: Unpack[Options]
    ) -> Run:
        self._runtime.recover()
        return await self._runtime.start(contract, after, self._terms(options), name=name)


def why_not(run: Run) -> str:
    """For a caller: how a run ended, without what its reason may quote of the workspace."""
    if run.status is ev.Status.WAITING:
        return "It waits for the owner's approval."
    if run.failure in (Failure.REPORTED, Failure.REFUSED):
        return run.reason
    return f"It ended as {run.status}{f' ({run.failure})' * bool(run.failure)}. The owner can see why in run {run.id}."

"""A workspace's agents, teams and contracts: list them, have a model write one, and revoke."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from remit.api.options import Options
from remit.api.request import draft
from remit.core.agent import Agent
from remit.core.checks import Check
from remit.core.contract import Role, Team
from remit.core.errors import ToolError, UsageError
from remit.core.events import Status
from remit.core.run import Run
from remit.core.trust import Trust
from remit.engine.changes.patches import Proposal
from remit.engine.children import revoke as children_revoke
from remit.engine.children.tree import abandon
from remit.engine.contracts.validate import vet, vet_clauses
from remit.guard.agent_trust import AgentTrust
from remit.guard.tokens import OWNER, Revocation
from remit.runtime.run_setup import RunOptions, level_of
from remit.runtime.runner import Runner
from remit.store.definitions import agents, contracts
from remit.store.formats import forms
from remit.store.fs.layout import real
from remit.store.journal.leases import TakenError
from remit.teams.mediation import SIDES


@dataclass(frozen=True)
class Listed:
    name: str
    path: Path
    description: str = ""
    problem: str | None = None  # why it cannot be used
    agent: Agent | None = None
    standing: AgentTrust | None = None  # as a child
    revoked: bool = False


class Agents:
    def __init__(self, runtime: Runner, folder: Path, terms: Callable[[Options], RunOptions]) -> None:
        self._runtime, self._folder, self._terms = runtime, folder, terms

    def all(self) -> list[Listed]:
        """Teams too, and those that cannot be used, each with the reason."""
        runtime, settings, found = self._runtime, self._runtime.settings, []
        runtime.labels.catch_up()
        for name, path in sorted(agents.files(runtime.layout, self._folder).items()):
            try:
                vet(runtime.layout, self._folder, agent := agents.load(runtime.layout, path))
            except UsageError as error:
                found.append(Listed(name, path, problem=str(error)))
            else:
                standing, revoked = (
                    level_of(runtime, agent, settings, as_child=True),
                    runtime.authority.revocation([("", name)]),
                )
                found.append(Listed(name, path, agent.profile.description, None, agent, standing, bool(revoked)))
        return found

    def contracts(self) -> list[Listed]:
        found = []
        for name, path in sorted(contracts.files(self._runtime.layout).items()):
            try:
                vet_clauses(clauses := contracts.load(self._runtime.layout, path).clauses)
                found.append(Listed(name, path, clauses.description))
            except UsageError as error:
                found.append(Listed(name, path, problem=str(error)))
        return found

    def revoke(self, subject: str | Run, reason: str = "") -> children_revoke.RevocationReport:
        """A run, or every run of an agent. They and all below them stop at their next action, in any process."""
        runtime, revocation = self._runtime, self._revocation(subject, reason)
        runtime.recover()
        marked = children_revoke.revoke(runtime.recorder(), runtime.stores, runtime.authority, revocation)
        for name in marked.runs:  # one that waits would never have a next action
            with suppress(TakenError):
                if not runtime.leases.held(top := runtime.records.top_of(name)):
                    with runtime.leases.hold(top):
                        abandon(runtime.recorder(), [name], children_revoke.ending_of(revocation))
        return marked

    def reinstate(self, agent: str) -> None:
        """Let a revoked agent run again. What it produced stays marked."""
        runtime, revocation = self._runtime, self._revocation(agent, "")
        if revocation.kind != "agent" or not runtime.authority.revocation([("", revocation.name)]):
            raise UsageError(
                f'"{agent}" is not an agent that is revoked. A run stays revoked; `remit fork` starts a new one.'
            )
        lifted = Revocation("agent", revocation.name, OWNER, lifted=True)
        runtime.journal.note(runtime.authority.certify(lifted), Trust.VERIFIED, runtime.clock())

    def _revocation(self, subject: str | Run, reason: str) -> Revocation:
        (runtime := self._runtime).owner_only()
        known = {
            *agents.files(runtime.layout, self._folder),
            *(r.name for r in runtime.authority.revocations() if r.kind == "agent"),
        }
        if isinstance(subject, str) and subject in known:
            return Revocation("agent", subject, OWNER, reason)
        if isinstance(subject, str) and not (subject.isalnum() and runtime.journal.matching(subject.lower())):
            raise UsageError(f'"{subject}" is no agent and no run. See `remit agents` and `remit runs --all`.')
        return Revocation("run", runtime.records.id_of(subject), OWNER, reason)

    async def draft_contract(self, text: str, **options: Unpack[Options]) -> Proposal:
        """A model writes it. It is a patch until the owner accepts it."""
        run = await draft(self._runtime, self._folder, "contract", text, self._terms(options))
        meta = {key: value for key, value in run.value.items() if key not in ("name", "task")}
        return self._propose(
            run, "contracts", run.value["name"], meta, run.value["task"], f"The owner asked for: {text}"
        )

    async def draft_team(self, text: str, **options: Unpack[Options]) -> Proposal:
        run = await draft(self._runtime, self._folder, "team", text, self._terms(options))
        meta = {key: value for key, value in run.value.items() if key != "name"}
        return self._propose(run, "teams", run.value["name"], meta, "", f"The owner asked for: {text}")

    def save_team(self, run: str | Run, name: str) -> Proposal:
        """Keep the team that a finished run used, the contract that was mediated, or how it shared its work out."""
        (runtime := self._runtime).owner_only()
        found = runtime.records.get(runtime.records.id_of(run))
        if not forms.NAME.fullmatch(name):
            raise UsageError(f'"{name}" cannot name a team. Use letters, digits and hyphens.')
        if found.status is not Status.DONE or not (worked := self._members(found)):
            raise UsageError(
                f"Run {found.id} is not one that finished with the help of children, so it shows no team that worked."
            )
        runs, brief = [found, *worked.values()][: 2 if len(worked) == 1 else 1], ""
        if agreed := next(filter(None, map(self._parties, runs)), None):  # so that they need not negotiate again
            team = Team(flow="sequence", roles=tuple(map(_role, agreed)))
            brief = "\n".join(f"- {role.agent} has agreed to this: {role.task}" for role in team.roles)
            found.trust = min(found.trust, *(each.trust for each in agreed))  # it may never have read their terms
        elif made := next(filter(None, (each.contract.team for each in runs)), None):
            team = made
        else:
            at_once = any(set(found.contracts) <= set(step.attempts) for step in found.steps) and len(worked) > 1
            team = Team(flow="parallel" if at_once else "sequence", roles=tuple(map(_role, worked.values())))
        meta = {"description": f"For work such as: {' '.join(found.contract.intent.split())[:200]}"} | _written(
            team.model_dump(mode="json", exclude_defaults=True)
        )
        return self._propose(found, "teams", name, meta, brief, f"This team did run {found.id}.")

    def _members(self, run: Run) -> dict[str, Run]:
        """The children that did their work, by slot."""
        done = {
            slot: self._runtime.records.get(each.run)
            for slot, each in run.returns.items()
            if each.run and each.status is Status.DONE and run.contracts[slot].act.starts_a_run
        }
        return {slot: each for slot, each in done.items() if each.contract.agent != "drafter"}

    def _parties(self, run: Run) -> list[Run]:
        """The two that worked under a mediated contract, if it had one."""
        members = self._members(run)
        return [members[side] for side in SIDES] if members.keys() >= set(SIDES) else []

    def _propose(self, run: Run, kind: str, name: str, meta: dict[str, Any], body: str, why: str) -> Proposal:
        runtime = self._runtime
        target = real(runtime.layout.root / kind / f"{name}.md")
        with runtime.leases.hold(run.id):
            recorder, before = runtime.recorder().load(run.id), target.read_bytes() if target.exists() else None
            try:
                return runtime.patches.get(
                    runtime.patches.propose(recorder, target, before, forms.markdown(meta, body), run.trust, why)
                )
            except ToolError as error:
                raise UsageError(f"It cannot be proposed: {error}.") from error


def _role(run: Run) -> Role:
    """With the bounds and the checks that it worked under."""
    contract, bounds = run.contract, dict[str, Any]()
    for narrowing in contract.narrowings:
        for key, value in narrowing.model_dump(exclude_defaults=True, exclude={"expires"}).items():
            bounds[key] = (*bounds.get(key, ()), *value) if key in ("without", "protect") else bounds.get(key, value)
    checks = tuple(each for each in contract.post if each.kind not in ("claims", "form"))
    return Role(
        agent=contract.agent, task=contract.intent, checks=checks, output_schema=contract.output_schema, **bounds
    )


def _written(value: Any) -> Any:
    """With each check as people write one."""
    if isinstance(value, dict) and "kind" in value and set(value) <= {"kind", "value"}:
        return Check.model_validate(value).written
    if isinstance(value, dict):
        return {key: each if key == "output_schema" else _written(each) for key, each in value.items()}
    return list(map(_written, value)) if isinstance(value, list) else value

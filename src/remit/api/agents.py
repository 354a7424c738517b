"""A workspace's agents, teams and contracts: list them, have a model write one, and revoke."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from remit.api.request_contract import draft
from remit.api.run_options import Options
from remit.core.agent import Agent
from remit.core.checks import Check
from remit.core.contract import Role, Team
from remit.core.errors import ToolError, UsageError
from remit.core.events import Status
from remit.core.run import Run
from remit.core.trust import Trust
from remit.engine.changes.steering_patches import Proposal
from remit.engine.children.revoke import RevocationReport, revoke, revoked_stop
from remit.engine.children.tree import abandon
from remit.engine.contracts.validate import validate_agent, validate_spec
from remit.guard.agent_trust import AgentTrust
from remit.guard.tokens import OWNER, Revocation
from remit.runtime.run_setup import RunOptions, agent_trust_of
from remit.runtime.runner import Runner
from remit.store.definitions import agents, contracts
from remit.store.formats import forms
from remit.store.fs.layout import real
from remit.store.journal.leases import LeaseTakenError
from remit.teams.mediation import SIDES


@dataclass(frozen=True)
class Listed:
    """An agent, a team or a contract, as a list shows it."""

    name: str
    path: Path
    description: str = ""
    problem: str | None = None  # why it cannot be used
    agent: Agent | None = None
    standing: AgentTrust | None = None  # as a child
    revoked: bool = False


class Agents:
    def __init__(self, runtime: Runner, folder: Path, make_run_options: Callable[[Options], RunOptions]) -> None:
        self._runtime = runtime
        self._folder = folder
        self._run_options = make_run_options

    def all(self) -> list[Listed]:
        """List the agents and teams. One that cannot be used comes with its problem."""
        runtime = self._runtime
        settings = runtime.settings
        runtime.labels.catch_up()
        entries = []
        for name, path in sorted(agents.files(runtime.layout, self._folder).items()):
            try:
                agent = agents.load(runtime.layout, path)
                validate_agent(runtime.layout, self._folder, agent)
            except UsageError as error:
                entries.append(Listed(name, path, problem=str(error)))
                continue
            trust = agent_trust_of(runtime, agent, settings, as_child=True)
            is_revoked = bool(runtime.authority.revocation([("", name)]))
            entries.append(Listed(name, path, agent.profile.description, None, agent, trust, is_revoked))
        return entries

    def contracts(self) -> list[Listed]:
        entries = []
        for name, path in sorted(contracts.files(self._runtime.layout).items()):
            try:
                spec = contracts.load(self._runtime.layout, path).clauses
                validate_spec(spec)
                entries.append(Listed(name, path, spec.description))
            except UsageError as error:
                entries.append(Listed(name, path, problem=str(error)))
        return entries

    def revoke(self, subject: str | Run, reason: str = "") -> RevocationReport:
        """Revoke a run, or every run of an agent. They and their children stop at their next action, in any process."""
        runtime = self._runtime
        revocation = self._revocation(subject, reason)
        runtime.recover()
        report = revoke(runtime.recorder(), runtime.stores, runtime.authority, revocation)
        for name in report.runs:  # a waiting run would never reach a next action, so it is ended here
            with suppress(LeaseTakenError):
                root = runtime.records.top_of(name)
                if not runtime.leases.held(root):
                    with runtime.leases.hold(root):
                        abandon(runtime.recorder(), [name], revoked_stop(revocation))
        return report

    def reinstate(self, agent: str) -> None:
        """Let a revoked agent run again. What it produced stays marked."""
        runtime = self._runtime
        revocation = self._revocation(agent, "")
        if revocation.kind != "agent" or not runtime.authority.revocation([("", revocation.name)]):
            raise UsageError(
                f'"{agent}" is not an agent that is revoked. A run stays revoked; `remit fork` starts a new one.'
            )
        lifted = Revocation("agent", revocation.name, OWNER, lifted=True)
        runtime.journal.note(runtime.authority.certify(lifted), Trust.VERIFIED, runtime.clock())

    def _revocation(self, subject: str | Run, reason: str) -> Revocation:
        """Build the revocation of the agent or run that `subject` names."""
        runtime = self._runtime
        runtime.owner_only()
        agent_names = {
            *agents.files(runtime.layout, self._folder),
            *(revocation.name for revocation in runtime.authority.revocations() if revocation.kind == "agent"),
        }
        if isinstance(subject, str) and subject in agent_names:
            return Revocation("agent", subject, OWNER, reason)
        if isinstance(subject, str) and not (subject.isalnum() and runtime.journal.matching(subject.lower())):
            raise UsageError(f'"{subject}" is no agent and no run. See `remit agents` and `remit runs --all`.')
        return Revocation("run", runtime.records.id_of(subject), OWNER, reason)

    async def draft_contract(self, text: str, **options: Unpack[Options]) -> Proposal:
        """Have a model write a contract, as a patch for the owner to accept."""
        run = await draft(self._runtime, self._folder, "contract", text, self._run_options(options))
        meta = {key: value for key, value in run.value.items() if key not in ("name", "task")}
        return self._propose(
            run, "contracts", run.value["name"], meta, run.value["task"], f"The owner asked for: {text}"
        )

    async def draft_team(self, text: str, **options: Unpack[Options]) -> Proposal:
        """Have a model design a team, as a patch for the owner to accept."""
        run = await draft(self._runtime, self._folder, "team", text, self._run_options(options))
        meta = {key: value for key, value in run.value.items() if key != "name"}
        return self._propose(run, "teams", run.value["name"], meta, "", f"The owner asked for: {text}")

    def save_team(self, run: str | Run, name: str) -> Proposal:
        """Propose a team file that repeats how a finished run shared out its work."""
        runtime = self._runtime
        runtime.owner_only()
        source = runtime.records.get(runtime.records.id_of(run))
        if not forms.NAME.fullmatch(name):
            raise UsageError(f'"{name}" cannot name a team. Use letters, digits and hyphens.')
        children = list(self._finished_children(source).values()) if source.status is Status.DONE else []
        if not children:
            raise UsageError(
                f"Run {source.id} is not one that finished with the help of children, so it shows no team that worked."
            )
        team, brief = self._team_of(source, children)
        meta = {"description": f"For work such as: {' '.join(source.contract.intent.split())[:200]}"}
        meta |= _with_written_checks(team.model_dump(mode="json", exclude_defaults=True))
        return self._propose(source, "teams", name, meta, brief, f"This team did run {source.id}.")

    def _team_of(self, run: Run, children: list[Run]) -> tuple[Team, str]:
        """Return the team that a run used, and a brief for it. Lowers `run.trust` to that of any agreed terms."""
        candidates = [run, children[0]] if len(children) == 1 else [run]
        for candidate in candidates:
            parties = self._mediated_parties(candidate)
            if parties:  # keep what they agreed, so that they need not negotiate again
                team = Team(flow="sequence", roles=tuple(map(_role_of, parties)))
                run.trust = min(run.trust, *(party.trust for party in parties))  # it may never have read their terms
                return team, "\n".join(f"- {role.agent} has agreed to this: {role.task}" for role in team.roles)
        for candidate in candidates:
            if candidate.contract.team:
                return candidate.contract.team, ""
        in_one_step = any(set(run.contracts) <= set(step.call_states) for step in run.steps)
        is_parallel = in_one_step and len(children) > 1
        return Team(flow="parallel" if is_parallel else "sequence", roles=tuple(map(_role_of, children))), ""

    def _finished_children(self, run: Run) -> dict[str, Run]:
        """Return the children that did their work, by slot."""
        done = {
            slot: self._runtime.records.get(returned.run)
            for slot, returned in run.returns.items()
            if returned.run and returned.status is Status.DONE and run.contracts[slot].act.starts_a_run
        }
        return {slot: child for slot, child in done.items() if child.contract.agent != "drafter"}

    def _mediated_parties(self, run: Run) -> list[Run]:
        """Return the two children that worked under a mediated contract, if the run had one."""
        members = self._finished_children(run)
        return [members[side] for side in SIDES] if members.keys() >= set(SIDES) else []

    def _propose(self, run: Run, kind: str, name: str, meta: dict[str, Any], body: str, why: str) -> Proposal:
        runtime = self._runtime
        target = real(runtime.layout.root / kind / f"{name}.md")
        with runtime.leases.hold(run.id):
            recorder = runtime.recorder().load(run.id)
            before = target.read_bytes() if target.exists() else None
            try:
                return runtime.patches.get(
                    runtime.patches.propose(recorder, target, before, forms.to_markdown(meta, body), run.trust, why)
                )
            except ToolError as error:
                raise UsageError(f"It cannot be proposed: {error}.") from error


def _role_of(run: Run) -> Role:
    """Turn a child run into a role, with the bounds and the checks that it worked under."""
    contract = run.contract
    bounds: dict[str, Any] = {}
    for narrowing in contract.narrowings:
        for key, value in narrowing.model_dump(exclude_defaults=True, exclude={"expires"}).items():
            bounds[key] = (*bounds.get(key, ()), *value) if key in ("without", "protect") else bounds.get(key, value)
    checks = tuple(check for check in contract.post if check.kind not in ("claims", "form"))
    return Role(
        agent=contract.agent, task=contract.intent, checks=checks, output_schema=contract.output_schema, **bounds
    )


def _with_written_checks(value: Any) -> Any:
    """Put each check in the short form in which people write one."""
    if isinstance(value, dict) and "kind" in value and set(value) <= {"kind", "value"}:
        return Check.model_validate(value).written
    if isinstance(value, dict):
        return {key: item if key == "output_schema" else _with_written_checks(item) for key, item in value.items()}
    return list(map(_with_written_checks, value)) if isinstance(value, list) else value

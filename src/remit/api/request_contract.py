"""Turn the owner's request into a contract, have a model draft one, and apply a run's staged writes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from remit.core.contract import MAIN, Contract, ContractSpec
from remit.core.errors import RemitError, UsageError
from remit.core.events import Failure, Status
from remit.core.patch import ConflictError
from remit.core.run import Run
from remit.core.trust import Trust
from remit.engine.children.revoke import writes_and_trust
from remit.engine.children.tree import lineage_of
from remit.engine.contracts.validate import AUTO, validate_spec
from remit.evolve.design import DESIGN_SCHEMA
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.store.definitions import contracts
from remit.store.definitions.artifacts import prompt
from remit.store.formats import forms
from remit.teams import generated
from remit.teams.delegate_tool import NEW_TEAM


async def build_contract(
    runtime: Runner,
    contract: Contract,
    run_options: RunOptions,
    previous: str | None,
    agent: str | None,
    template: str | Mapping[str, Any] | None,
    **fields: Any,
) -> Contract:
    """Complete a contract with its template, agent and `fields`. A conversation keeps its agent unless one is named."""
    spec = forms.validate(ContractSpec, fields)
    validate_spec(spec)
    if isinstance(template, Mapping):
        template_spec = forms.validate(ContractSpec, template)
        validate_spec(template_spec)
        contract = contract.under(template_spec)
    elif template:
        file = contracts.load_named(runtime.layout, template)
        validate_spec(file.clauses)
        filled_in = {"intent": file.intent(contract.intent), "origin": (str(file.path), file.hash)}
        contract = contract.model_copy(update=filled_in).under(file.clauses)
        agent = agent or file.clauses.agent
    if not agent and previous:
        before = runtime.journal.started(previous)
        if before:
            agent = None if before.contract.team or before.contract.upkeep else before.contract.agent
    changes: dict[str, Any] = {"agent": MAIN if agent in (None, AUTO) else agent}
    if agent == NEW_TEAM:
        drafting = await draft(runtime, Path(contract.folder), "team", contract.intent, run_options)
        changes |= {"team": generated.parse_team(drafting.value), "trust": Trust.LOW}
    names_a_skill = any(part.layer == "skills" for part in contract.inputs)
    routes_by_default = agent in (None, MAIN) and runtime.settings.router != "off" and not names_a_skill
    changes["routed"] = agent == AUTO or routes_by_default
    return contract.under(spec).model_copy(update=changes)


def require_result(run: Run | None, what: str) -> Run:
    """Return the run if it is done. Otherwise raise RemitError, saying that no `what` came of it."""
    if not run:
        raise RemitError(f"Another process is making the {what}.")
    if run.status is not Status.DONE:
        raise RemitError(f"No {what} came of run {run.id}. {run.reason}")
    return run


async def draft(runtime: Runner, folder: Path, kind: str, text: str, run_options: RunOptions) -> Run:
    """Have a model write a team, a contract or a whole design. The result is the run's `value`."""
    if not text.strip():
        raise UsageError(f"Say what the {kind} is for.")
    request = prompt(runtime.layout, f"draft-{kind}", task=text, agents=generated.list_agents(runtime.layout, folder))
    contract = Contract(intent=request, agent="drafter", folder=str(folder), upkeep=True)
    runtime.recover()
    spec = generated.spec_for_form(
        {"team": generated.TEAM, "contract": generated.CONTRACT, "design": DESIGN_SCHEMA}[kind], kind
    )
    return require_result(await runtime.start(contract.under(spec), None, run_options), kind)


def apply_staged(runtime: Runner, name: str) -> list[Path]:
    runtime.owner_only()
    runtime.recover()
    with runtime.leases.hold(name):
        recorder = runtime.recorder(runtime.records.get(name).contract.folder).load(name)
        run = recorder.run
        applied_by_parent = any(event.run != name for event in runtime.journal.latest("landed", "key", name, 10))
        if not run.staged or applied_by_parent:
            raise UsageError(f"Run {name} has no writes that are still staged.")
        if run.failure is Failure.REVOKED or runtime.authority.revocation(lineage_of(runtime.journal, name)):
            raise UsageError(f"Run {name} was revoked, so its writes cannot be applied.")
        writes, _ = writes_and_trust(runtime.journal, runtime.authority, run)
        try:
            return [Path(change.path) for change in runtime.staged_commit.onto_disk(recorder, name, writes)]
        except ConflictError as error:
            raise RemitError(f"Its writes were not applied: {error}.") from error

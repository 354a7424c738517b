"""Turn what the owner asks for into a contract."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from remit.core.contract import MAIN, Contract, ContractSpec
from remit.core.errors import RemitError, UsageError
from remit.core.events import Failure, Status
from remit.core.patch import ConflictError
from remit.core.run import Run
from remit.core.trust import Trust
from remit.engine.children.revoke import with_marks
from remit.engine.children.tree import lineage_of
from remit.engine.contracts.validate import AUTO, vet_clauses
from remit.evolve.design import DESIGN
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.store.definitions import contracts
from remit.store.definitions.artifacts import prompt
from remit.store.formats import forms
from remit.teams import generated
from remit.teams.delegate_tool import NEW_TEAM


async def drawn(
    runtime: Runner,
    asked: Contract,
    terms: RunOptions,
    previous: str | None,
    agent: str | None,
    template: str | Mapping[str, Any] | None,
    **clauses: Any,
) -> Contract:
    """A conversation stays with its agent until the owner names another."""
    vet_clauses(written := forms.filled(ContractSpec, clauses))
    if isinstance(template, Mapping):
        vet_clauses(keys := forms.filled(ContractSpec, template))
        asked = asked.under(keys)
    elif template:
        found = contracts.named(runtime.layout, template)
        vet_clauses(found.clauses)
        asked = asked.model_copy(update={"intent": found.intent(asked.intent), "origin": (str(found.path), found.hash)})
        asked, agent = asked.under(found.clauses), agent or found.clauses.agent
    if not agent and previous and (before := runtime.journal.started(previous)):
        agent = None if before.contract.team or before.contract.upkeep else before.contract.agent
    changes: dict[str, Any] = {"agent": MAIN if agent in (None, AUTO) else agent}
    if agent == NEW_TEAM:
        made = await draft(runtime, Path(asked.folder), "team", asked.intent, terms)
        changes |= {"team": generated.team_in(made.value), "trust": Trust.LOW}
    named_a_skill = any(piece.layer == "skills" for piece in asked.inputs)
    changes["routed"] = agent == AUTO or (
        agent in (None, MAIN) and runtime.settings.router != "off" and not named_a_skill
    )
    return asked.under(written).model_copy(update=changes)


def result_of(run: Run | None, what: str) -> Run:
    if not run or run.status is not Status.DONE:
        raise RemitError(
            f"No {what} came of run {run.id}. {run.reason}" if run else f"Another process is making the {what}."
        )
    return run


async def draft(runtime: Runner, folder: Path, kind: str, text: str, terms: RunOptions) -> Run:
    """Have a model write a team, a contract or a whole design. The run's value is it."""
    if not text.strip():
        raise UsageError(f"Say what the {kind} is for.")
    wish = prompt(runtime.layout, f"draft-{kind}", task=text, agents=generated.roster(runtime.layout, folder))
    contract = Contract(intent=wish, agent="drafter", folder=str(folder), upkeep=True)
    runtime.recover()
    typed = generated.typed({"team": generated.TEAM, "contract": generated.CONTRACT, "design": DESIGN}[kind], kind)
    return result_of(await runtime.start(contract.under(typed), None, terms), kind)


def land(runtime: Runner, name: str) -> list[Path]:
    runtime.owner_only()
    runtime.recover()
    with runtime.leases.hold(name):
        recorder = runtime.recorder(runtime.records.get(name).contract.folder).load(name)
        run = recorder.run
        taken = any(event.run != name for event in runtime.journal.latest("landed", "key", name, 10))  # by its parent
        if not run.staged or taken:
            raise UsageError(f"Run {name} has no writes that are still staged.")
        if run.failure is Failure.REVOKED or runtime.authority.revocation(lineage_of(runtime.journal, name)):
            raise UsageError(f"Run {name} was revoked, so its writes cannot land.")
        writes, _ = with_marks(runtime.journal, runtime.authority, run)
        try:
            return [Path(change.path) for change in runtime.landing.onto_disk(recorder, name, writes)]
        except ConflictError as error:
            raise RemitError(f"Its writes did not land: {error}.") from error

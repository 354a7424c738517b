"""Find what is wrong with a contract, an agent or a team before anything is spent on it."""

import re
from collections.abc import Iterable
from pathlib import Path

from remit.core.agent import Agent
from remit.core.checks import CLAIMS, Check
from remit.core.contract import Contract, ContractSpec, DirectCall, Team
from remit.core.errors import UsageError
from remit.core.tool import parameters
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.guard import conditions, grants, schemas
from remit.store.config.settings import Settings
from remit.store.config.settings_file import place_of
from remit.store.definitions import agents
from remit.store.definitions.skill_discovery import discover
from remit.store.formats import forms
from remit.store.fs.layout import Layout
from remit.tools.skills import instructions

AUTO = "auto"  # in place of an agent's name: the router chooses
VERDICT = parameters({"holds": "boolean", "evidence": {"type": "string", "minLength": 1}})


def load_agent(layout: Layout, contract: Contract) -> Agent:
    return (
        agents.made(contract.agent, contract.team)
        if contract.team
        else agents.named(layout, Path(contract.folder), contract.agent)
    )


def vet_checks(checks: Iterable[Check]) -> None:
    for check in checks:
        if check.kind == "schema" and (flaw := schemas.flaw(check.value)):
            raise UsageError(f"The schema is not valid JSON Schema: {flaw}.")
        try:
            if check.kind == "cel":
                conditions.compiled(check.value, conditions.IN_CHECKS)
        except ValueError as error:
            raise UsageError(f"The condition `{check.value}` is wrong: {str(error).splitlines()[0]}.") from error


def vet_clauses(clauses: ContractSpec) -> None:
    schema = [] if clauses.output_schema is None else [Check(kind="schema", value=clauses.output_schema)]
    vet_checks([*clauses.pre, *clauses.checks, *schema])
    try:
        grants.tool_patterns([*(clauses.tools or ()), *clauses.without, *clauses.budget])
    except ValueError as error:
        raise UsageError(str(error)) from error


def validate_tool_conditions(layout: Layout, settings: Settings) -> None:
    for name, terms in settings.tools.items():
        try:
            vet_checks(checks := (*terms.pre, *terms.post))
            if other := next((each for each in checks if each.kind not in ("cel", "schema", "exists")), None):
                raise UsageError(f"A tool's conditions are cel, schema and exists, not {other.kind}.")
        except UsageError as error:
            raise UsageError(f"{place_of(layout.settings, ('tools', name))}: {error}") from error


def vet(layout: Layout, folder: Path, agent: Agent, within: tuple[str, ...] = ()) -> None:
    """With every agent that it names."""
    if agent.name in within and agent.team:
        raise UsageError(f"The team {agent.name} contains itself: {' > '.join((*within, agent.name))}.")
    try:
        vet_clauses(agent.profile)
        vet_clauses(ContractSpec(tools=agent.profile.hands_on, checks=agent.profile.end))
        for name in agent.profile.switch.values():
            agents.named(layout, folder, name)
        if agent.team:
            _vet_team(agent.team)
            members = [role.agent for role in agent.team.roles if role.agent != AUTO] + [agent.team.selector or ""]
            found = [agents.named(layout, folder, name) for name in dict.fromkeys(members) if name]
    except UsageError as error:
        raise UsageError(f"{agent.path}: {error}" if agent.path else str(error)) from error
    for member in found if agent.team else ():
        vet(layout, folder, member, (*within, agent.name))


def _vet_team(team: Team) -> None:
    count = len(team.roles)
    needs = {
        "review": count < 2 and "a maker and then a reviewer",
        "mediate": count != 2 and "two",
        "loop": count != 1 and "one",
    }
    if wanted := needs.get(team.flow):
        raise UsageError(f"The roles of a {team.flow} flow must be {wanted}.")
    for place, role in enumerate(team.roles):
        vet_clauses(role)
        earlier = [each.title for each in team.roles[:place]] if team.flow in ("sequence", "review") else []
        for source in role.inherit or ():
            if source.run not in earlier and (source.run or team.facade) and source.parts != ("nothing",):
                raise UsageError(f"The role {role.title} can inherit only from a role that ends before it starts.")
    for side in (team.facade, team.facade.inbound, team.facade.outbound) if team.facade else ():
        vet_checks(side.rules)
        for pattern in side.redact:
            try:
                re.compile(pattern)
            except re.error as error:
                raise UsageError(f'"{pattern}" is not a regular expression ({error}).') from error


def complete_contract(layout: Layout, contract: Contract, *, child: bool) -> tuple[Contract, Agent]:
    """With its agent's clauses and skills, and the conditions that its type brings. Raises UsageError."""
    vet(layout, Path(contract.folder), agent := load_agent(layout, contract))
    profile = agent.profile
    contract = contract.under(ContractSpec(checks=profile.end), profile, narrowing=False).model_copy(
        update={"agent": agent.name}
    )
    if contract.type is DirectCall.ASSERT:
        contract = contract.model_copy(update={"output_schema": VERDICT}).under(
            ContractSpec(checks=(Check(kind="cited"),))
        )
    if contract.type is not DirectCall.DELEGATE:
        contract = contract.under(ContractSpec(read_only=True))
    vet_checks([*contract.pre, *contract.gates])
    # Only a stage can hold a command to where it may write.
    bounded = any(each.read_only or each.protect or each.paths is not None for each in (*contract.narrowings, profile))
    staged = contract.staged or child or bounded or bool(agent.team)
    truthful = (
        staged
        and not (agent.team or profile.url)
        and not (contract.output_schema and (profile.read_only or contract.type is not DirectCall.DELEGATE))
    )
    claims = [CLAIMS] * (truthful and all(each.kind != CLAIMS.kind for each in contract.post))
    inputs = (*_skills(layout, Path(contract.folder), agent, contract), *contract.inputs)
    return contract.model_copy(update={"staged": staged, "post": (*contract.post, *claims), "inputs": inputs}), agent


def _skills(layout: Layout, folder: Path, agent: Agent, contract: Contract) -> list[PromptPart]:
    wanted = [name for name in agent.profile.skills if name not in (piece.name for piece in contract.inputs)]
    found = {each.name: each for each in discover(layout, folder)} if wanted else {}
    pieces = []
    for name in wanted:
        if name in found and (skill := found[name].load()).loaded:
            text = instructions(skill, "(see the request)", layout, folder)
            pieces.append(
                PromptPart(
                    layer="skills",
                    name=name,
                    text=text,
                    why="its agent's file names it",
                    trust=min(Trust.MEDIUM, layout.trust(skill.path)),
                )
            )
        elif agent.path:
            raise UsageError(f'{forms.place(agent.path, "skills")}: there is no skill "{name}" that loads.')
    return pieces

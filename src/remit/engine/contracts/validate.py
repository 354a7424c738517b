"""Find what is wrong with a contract, an agent or a team before anything is spent on it, and complete a contract."""

import re
from collections.abc import Iterable
from pathlib import Path

from remit.core.agent import Agent
from remit.core.checks import CLAIMS, Check
from remit.core.contract import Contract, ContractSpec, DirectCall, Facade, Team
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
from remit.tools.skills import render_instructions

AUTO = "auto"  # in place of an agent's name: the router chooses
VERDICT = parameters({"holds": "boolean", "evidence": {"type": "string", "minLength": 1}})


def load_agent(layout: Layout, contract: Contract) -> Agent:
    """Return the agent that the contract names, or one made from the team that it carries."""
    if contract.team:
        return agents.from_team(contract.agent, contract.team)
    return agents.load_named(layout, Path(contract.folder), contract.agent)


def validate_checks(checks: Iterable[Check]) -> None:
    """Raise UsageError for a check whose schema or condition is malformed."""
    for check in checks:
        if check.kind == "schema":
            flaw = schemas.find_schema_error(check.value)
            if flaw:
                raise UsageError(f"The schema is not valid JSON Schema: {flaw}.")
        elif check.kind == "cel":
            try:
                conditions.compile_condition(check.value, conditions.CHECK_VARIABLES)
            except ValueError as error:
                raise UsageError(f"The condition `{check.value}` is wrong: {str(error).splitlines()[0]}.") from error


def validate_spec(spec: ContractSpec) -> None:
    """Raise UsageError if the spec has a malformed check, schema or tool pattern."""
    validate_checks([*spec.pre, *spec.checks])
    if spec.output_schema is not None:
        validate_checks([Check(kind="schema", value=spec.output_schema)])
    try:
        grants.tool_patterns([*(spec.tools or ()), *spec.without, *spec.budget])
    except ValueError as error:
        raise UsageError(str(error)) from error


def validate_tool_conditions(layout: Layout, settings: Settings) -> None:
    """Raise UsageError, with the place in the settings file, for a wrong condition under `[tools]`."""
    for name, configured in settings.tools.items():
        checks = (*configured.pre, *configured.post)
        try:
            validate_checks(checks)
            for check in checks:
                if check.kind not in ("cel", "schema", "exists"):
                    raise UsageError(f"A tool's conditions are cel, schema and exists, not {check.kind}.")
        except UsageError as error:
            raise UsageError(f"{place_of(layout.settings, ('tools', name))}: {error}") from error


def validate_agent(layout: Layout, folder: Path, agent: Agent, within: tuple[str, ...] = ()) -> None:
    """Raise UsageError if the agent, or a member of its team, is malformed. `within` are the teams that hold it."""
    if agent.name in within and agent.team:
        raise UsageError(f"The team {agent.name} contains itself: {' > '.join((*within, agent.name))}.")
    members = []
    try:
        validate_spec(agent.profile)
        validate_spec(ContractSpec(tools=agent.profile.hands_on, checks=agent.profile.end))
        for name in agent.profile.switch.values():
            agents.load_named(layout, folder, name)
        if agent.team:
            _validate_team(agent.team)
            names = [*(role.agent for role in agent.team.roles if role.agent != AUTO), agent.team.selector]
            members = [agents.load_named(layout, folder, name) for name in dict.fromkeys(names) if name]
    except UsageError as error:
        raise UsageError(f"{agent.path}: {error}" if agent.path else str(error)) from error
    for member in members:
        validate_agent(layout, folder, member, (*within, agent.name))


def _validate_team(team: Team) -> None:
    count = len(team.roles)
    if team.flow == "review" and count < 2:
        raise UsageError("The roles of a review flow must be a maker and then a reviewer.")
    if team.flow == "mediate" and count != 2:
        raise UsageError("The roles of a mediate flow must be two.")
    if team.flow == "loop" and count != 1:
        raise UsageError("The roles of a loop flow must be one.")
    for index, role in enumerate(team.roles):
        validate_spec(role)
        earlier = [other.title for other in team.roles[:index]] if team.flow in ("sequence", "review") else []
        for source in role.inherit or ():
            # With no run named it inherits from the team's own, which a facade keeps from it.
            must_be_a_role = (source.run or team.facade) and source.parts != ("nothing",)
            if must_be_a_role and source.run not in earlier:
                raise UsageError(f"The role {role.title} can inherit only from a role that ends before it starts.")
    if team.facade:
        _validate_facade(team.facade)


def _validate_facade(facade: Facade) -> None:
    for side in (facade, facade.inbound, facade.outbound):
        validate_checks(side.rules)
        for pattern in side.redact:
            try:
                re.compile(pattern)
            except re.error as error:
                raise UsageError(f'"{pattern}" is not a regular expression ({error}).') from error


def complete_contract(layout: Layout, contract: Contract, *, child: bool) -> tuple[Contract, Agent]:
    """Add the agent's own terms and skills, and the checks that the contract's type brings. Raises UsageError."""
    agent = load_agent(layout, contract)
    validate_agent(layout, Path(contract.folder), agent)
    profile = agent.profile
    contract = contract.under(ContractSpec(checks=profile.end), profile, narrowing=False)
    contract = contract.model_copy(update={"agent": agent.name})
    if contract.type is DirectCall.ASSERT:
        contract = contract.model_copy(update={"output_schema": VERDICT})
        contract = contract.under(ContractSpec(checks=(Check(kind="cited"),)))
    if contract.type is not DirectCall.DELEGATE:
        contract = contract.under(ContractSpec(read_only=True))
    validate_checks([*contract.pre, *contract.gates])

    # Only a stage can hold a command to where it may write.
    limits_writes = any(
        narrowing.read_only or narrowing.protect or narrowing.paths is not None
        for narrowing in (*contract.narrowings, profile)
    )
    staged = contract.staged or child or limits_writes or bool(agent.team)
    post = contract.post
    if staged and _needs_claims_check(contract, agent):
        post = (*post, CLAIMS)
    inputs = (*_load_skills(layout, agent, contract), *contract.inputs)
    return contract.model_copy(update={"staged": staged, "post": post, "inputs": inputs}), agent


def _needs_claims_check(contract: Contract, agent: Agent) -> bool:
    """Return whether a staged run's answer should be checked for files that it only claims to have written."""
    if agent.team or agent.profile.url:
        return False
    only_reads = agent.profile.read_only or contract.type is not DirectCall.DELEGATE
    if contract.output_schema and only_reads:
        return False
    return all(check.kind != CLAIMS.kind for check in contract.post)


def _load_skills(layout: Layout, agent: Agent, contract: Contract) -> list[PromptPart]:
    """Load the skills that the agent's file names, unless they are among the inputs already."""
    folder = Path(contract.folder)
    already_given = {part.name for part in contract.inputs}
    wanted = [name for name in agent.profile.skills if name not in already_given]
    if not wanted:
        return []
    available = {skill.name: skill for skill in discover(layout, folder)}
    parts = []
    for name in wanted:
        skill = available[name].load() if name in available else None
        if skill and skill.loaded:
            text = render_instructions(skill, "(see the request)", layout, folder)
            trust = min(Trust.MEDIUM, layout.trust(skill.path))
            parts.append(PromptPart(layer="skills", name=name, text=text, why="its agent's file names it", trust=trust))
        elif agent.path:
            raise UsageError(f'{forms.locate_key(agent.path, "skills")}: there is no skill "{name}" that loads.')
    return parts

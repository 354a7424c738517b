"""Set a run up: choose its work, model, tools, rules and limits each time that it starts or resumes."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from remit.core import events as ev
from remit.core.agent import Agent
from remit.core.contract import Contract
from remit.core.errors import UsageError
from remit.core.events import Status
from remit.core.feature import FeatureStates
from remit.core.grant import Grant, Limits, Narrowing
from remit.core.model import Model
from remit.core.plugin import PluginCheck
from remit.core.run import Run
from remit.core.threads import on_loop
from remit.core.trust import Trust
from remit.core.updates import Delta, Listener, Update, ignore
from remit.engine.calls.checklist_tool import CHECKLIST
from remit.engine.calls.inbound_tool_call import run_external_call
from remit.engine.calls.owner_shell_command import run_owners_command
from remit.engine.calls.toolbox import Toolbox
from remit.engine.contracts.validate import load_agent, validate_tool_conditions
from remit.engine.lifecycle import run_until_stopped
from remit.engine.loop import agent_loop
from remit.engine.recorder import Recorder
from remit.engine.run_context import ContractBuilder, FormValidator, RunContext, SharedServices, Work
from remit.evolve.design import validate_design
from remit.guard import budget, grants
from remit.guard.agent_trust import AgentTrust, rate_agent
from remit.guard.budget import BudgetLevel
from remit.guard.hooks import Hooks
from remit.guard.rules import compile_rules
from remit.guard.sandbox import sandbox
from remit.memory.tools import remember_tool
from remit.models.registry import TIERS
from remit.runtime.feature_states import NoFeatures, WorkspaceFeatures
from remit.runtime.shared_services import Services
from remit.search.searcher import Searcher
from remit.store.config.environment import environ
from remit.store.config.settings import Caps, Settings
from remit.tasks.planner import validate_plan
from remit.teams import generated
from remit.teams.delegate_tool import DELEGATE
from remit.teams.mediation import validate_agreement
from remit.teams.remote import remote_tool, run_remote_agent
from remit.teams.routed_agent import may_be_rerouted, run_routed_agent
from remit.teams.run_team import run_team
from remit.tools.find import find_tool
from remit.tools.read import READ
from remit.tools.shell import JOB, ShellLocation, shell_tool
from remit.tools.write import EDIT, WRITE
from remit.triggers.proposed_actions import perform

FORMS: dict[str, FormValidator] = {
    "agreement": validate_agreement,
    "contract": generated.validate_contract,
    "design": validate_design,
    "plan": validate_plan,
    "team": generated.validate_team,
}
TOKEN_SLACK = timedelta(minutes=30)  # added to a token's life, for loading a model


@dataclass(frozen=True)
class RunOptions:
    """What the caller chose when starting or resuming a run."""

    model: str | Model | None = None
    limits: Mapping[str, float] = field(default_factory=dict)
    listener: Listener = ignore
    choice: str | None = None  # the model that the owner named earlier in this run or conversation
    container: bool = False  # the container that Remit runs in is the sandbox
    keep_jobs: bool | None = None  # by default while the workspace is held open


def choose_work(context: RunContext) -> Work:
    """Return the function that does this run's work."""
    contract, agent = context.run.contract, context.agent
    if contract.command:
        return run_owners_command
    if contract.action:
        return perform
    if contract.call:
        return run_external_call
    if agent.profile.url:
        return run_remote_agent
    if agent.team:
        return partial(run_team, team=agent.team)
    if may_be_rerouted(context):
        return run_routed_agent
    return agent_loop


def build_run_context(
    services: Services,
    recorder: Recorder,
    run_id: str,
    contract: Contract,
    options: RunOptions,
    parent: RunContext | None = None,
) -> tuple[RunContext, ev.RunConfigured]:
    """Build a run's context, and the event that says how it is configured. Nothing is recorded yet."""
    layout, folder = services.layout, Path(contract.folder)
    settings = parent.settings if parent else services.settings
    if options.container:
        settings = settings.model_copy(update={"sandbox": settings.sandbox.model_copy(update={"container": True})})
    if not (contract.folder and folder.is_dir()):
        raise UsageError(f"The run's working folder {contract.folder} is gone.")
    agent = load_agent(layout, contract)

    lineage = [(run_id, agent.name), *(parent.lineage if parent else ())]
    caller = parent.caller if parent else contract.caller
    token_holders = [*lineage, (caller.id, "")] if caller else lineage
    if not parent:
        _refuse_if_revoked(services, token_holders, agent)

    now = services.clock()
    agent_names = [name for _, name in lineage]
    budget_level = budget.budget_level_for(
        budget.list_window_caps(services.ledger, settings.budget, now.timestamp(), agent_names)
    )
    host = LocalHost(services, options, settings)
    model = host.choose_model(agent, budget_level)
    searcher = parent.searcher if parent else services.searcher(folder)
    grant = _build_grant(settings, agent, contract, options, parent, now)
    features = NoFeatures() if caller else WorkspaceFeatures(services, settings, grant)
    toolbox = _build_toolbox(services, settings, agent, searcher, grant, features, options)
    shared = _build_shared_services(services, _load_plugin_checks(services, settings, contract))
    if parent:
        rules, hooks = parent.run.rules, parent.hooks
    else:
        validate_tool_conditions(layout, settings)
        rules = compile_rules(settings.rules, layout, folder, toolbox.tools)
        hooks = Hooks(settings.hooks, services.hooks, layout, folder, recorder.secrets)

    is_model_an_object = not isinstance(options.model or "", str)
    configured = ev.RunConfigured(
        model=model.name,
        limits=grant.limits,
        rules=rules,
        token=services.authority.issue(token_holders, grant),
        grant=grant,
        agent_file=str(agent.path or ""),
        agent_version=agent.hash,
        by_program=bool(services.tools or services.hooks or services.checks or is_model_an_object),
        choice=options.model if isinstance(options.model, str) else options.choice,
        overrides=dict(options.limits),
        container=options.container,
    )
    context = RunContext(recorder, shared, host, settings, agent, model, toolbox, searcher, hooks, budget_level, parent)
    context.eval_mode = services.eval_mode
    context.keep_jobs = bool(services.holders) if options.keep_jobs is None else options.keep_jobs
    return context, configured


class LocalHost:
    """Hosts a run and all its children in this process. See `RunHost` for what each method does."""

    has_handed_off = False

    def __init__(self, services: Services, options: RunOptions, settings: Settings) -> None:
        self._services = services
        self._options = options
        self._settings = settings

    def choose_model(self, agent: Agent, level: BudgetLevel) -> Model:
        agents_choice = agent.profile.model
        chosen = self._options.model or self._options.choice or environ().get("REMIT_MODEL") or agents_choice
        # When money is short, a model that the agent's file names gives way to a tier.
        if chosen == agents_choice and agents_choice not in TIERS and level >= BudgetLevel.YELLOW:
            if agents_choice in self._settings.tiers.large:
                chosen = "large"
            elif level >= BudgetLevel.ORANGE:
                chosen = "default"
        if isinstance(chosen, str) and chosen in TIERS:
            chosen = level.tier(chosen)
        return self._services.model_registry.choose(chosen, self._settings)

    async def run_child(self, parent: RunContext, run_id: str, build_contract: ContractBuilder) -> Run:
        recorder = child_recorder(self._services, parent)
        with self._services.leases.hold(run_id):
            if self._services.journal.started(run_id) and recorder.load(run_id).run.status is Status.DONE:
                return recorder.run
            context, configured = await self._set_up_child(parent, recorder, run_id, build_contract)
            recorder.record(configured)
            return await run_until_stopped(context, choose_work(context))

    async def _set_up_child(
        self, parent: RunContext, recorder: Recorder, run_id: str, build_contract: ContractBuilder
    ) -> tuple[RunContext, ev.RunConfigured]:
        """Build a child's context, and record its start if it is new."""
        services = self._services
        started = services.journal.started(run_id)
        contract = started.contract if started else await build_contract()
        context, configured = build_run_context(services, recorder, run_id, contract, self._options, parent)
        if not started:
            trust = starting_trust(services, context.agent, context.settings, as_child=True)
            recorder.start(run_id, ev.Started(contract=contract, parent=parent.run.id), trust)
        return context, configured

    async def propose_action(self, run_id: str, contract: Contract) -> Run | None:
        return await self._services.propose_action(self._options, run_id, contract)

    def lock_tree(self, context: RunContext) -> AbstractContextManager[object]:
        return nullcontext()  # the whole tree shares one event loop

    def is_index_fresh(self, context: RunContext) -> bool:
        return bool(context.parent and context.parent.run.has_context)


def child_recorder(services: Services, parent: RunContext) -> Recorder:
    """Make an empty recorder for a child of this run."""

    def listener(update: Update) -> None:
        if not isinstance(update, Delta):  # only the run at the top streams text to the owner
            parent.listener(update)

    recorder = Recorder(services.journal, parent.recorder.secrets, services.clock, listener)
    recorder.conversation.links.inherit(parent.recorder.conversation.links)
    return recorder


def starting_trust(services: Services, agent: Agent, settings: Settings, *, as_child: bool) -> Trust:
    """Return the trust that a run of this agent starts with.

    A remote agent's own level applies to its answer. Until that comes, only the trust of its file counts.
    """
    if agent.profile.url and agent.path:
        return min(Trust.HIGH, services.labels.of(agent.path).trust)
    return agent_trust_of(services, agent, settings, as_child=as_child).level


def agent_trust_of(services: Services, agent: Agent, settings: Settings, *, as_child: bool) -> AgentTrust:
    """Return the trust that an agent has earned. A file that the owner has confirmed is as good as their own."""
    if agent.path and agent.origin != "shipped" and not agent.profile.url:
        label = services.labels.of(agent.path)
        declared = agent.profile.trust
        if label.trust is Trust.VERIFIED:
            agent = replace(agent, trust=Trust.HIGH if declared is None else min(Trust.HIGH, declared))
        elif label.by_run:
            agent = replace(agent, trust=min(agent.trust, label.trust))
    return rate_agent(agent, services.journal, settings.delegation, as_child=as_child)


def _refuse_if_revoked(services: Services, token_holders: list[tuple[str, str]], agent: Agent) -> None:
    revocation = services.authority.revocation(token_holders)
    if not revocation:
        return
    message = f"It cannot run: {revocation}."
    if revocation.kind == "agent":
        message += f" `remit revoke {agent.name} --lift` ends that."
    raise UsageError(message)


def _build_toolbox(
    services: Services,
    settings: Settings,
    agent: Agent,
    searcher: Searcher,
    grant: Grant,
    features: FeatureStates,
    options: RunOptions,
) -> Toolbox:
    listed, unlisted = services.own_tools(settings, agent.profile.tools or ())
    shell = shell_tool(_shell_setting(settings))
    find = find_tool(searcher, on_loop(options.listener))
    core = [READ, WRITE, EDIT, shell, find, remember_tool(services.memory_writer), DELEGATE]
    if agent.profile.url:
        unlisted.append(remote_tool(agent, agent_trust_of(services, agent, settings, as_child=True).level))
    if all(tool.name != CHECKLIST.name for tool in (*listed, *unlisted)):
        unlisted.append(CHECKLIST)
    return Toolbox([*core, *listed], [*unlisted, JOB], services.servers, searcher, services.layout, grant, features)


def _shell_setting(settings: Settings) -> ShellLocation:
    """Say where commands run. Trying the sandbox would slow every start, so it is enough that one is installed."""
    if settings.sandbox.container:
        return "container"
    return "sandbox" if settings.sandbox.enabled and sandbox.is_installed() else "bare"


def _load_plugin_checks(services: Services, settings: Settings, contract: Contract) -> dict[str, PluginCheck]:
    """Return the plugins' checks by name. Raises UsageError if the contract names one that is not there."""
    checks = services.plugins.checks(settings) | dict(services.checks)
    for check in (*contract.pre, *contract.post):
        if check.kind != "plugin":
            continue
        name = check.value.split()[0]
        if name not in checks:
            raise UsageError(f"No plugin has a check {name}. Those set up have: {', '.join(checks) or 'none'}.")
    return checks


def _build_shared_services(services: Services, plugin_checks: Mapping[str, PluginCheck]) -> SharedServices:
    return SharedServices(
        stores=services.stores,
        shells=services.shells,
        staged_commit=services.staged_commit,
        ledger=services.ledger,
        leases=services.leases,
        authority=services.authority,
        breakers=services.breakers,
        forms=FORMS,
        plugin_checks=plugin_checks,
        copies=services.copies,
        old_secrets=services.old_secrets,
    )


def _build_grant(
    settings: Settings, agent: Agent, contract: Contract, options: RunOptions, parent: RunContext | None, now: datetime
) -> Grant:
    """Grant what the parent, the agent's file and the request all allow. At the top, the settings are the parent."""
    folder, profile = Path(contract.folder), agent.profile
    if parent:
        grant = _inherit_grant(parent, settings, agent, folder)
    else:
        depth = max(settings.delegation.depth, 1 if agent.team else 0)
        grant = Grant(limits=settings.run_limits(agent.name), depth=depth)
    held_tools = None if profile.tools is None else (*profile.tools, *profile.hands_on)
    for narrowing in (profile.narrowing.model_copy(update={"tools": held_tools}), *contract.narrowings):
        grant = grants.narrow_grant(grant, narrowing, folder)
    limits = grant.limits if parent else _override_limits(grant.limits, options.limits)
    expires = now + timedelta(minutes=min(limits.minutes, 1e8)) + TOKEN_SLACK
    if grant.expires:
        expires = min(expires, grant.expires)
    own_tools = None if profile.tools is None else grants.tool_patterns(profile.tools)
    return grant.model_copy(update={"limits": limits, "own": own_tools, "expires": expires})


def _inherit_grant(parent: RunContext, settings: Settings, agent: Agent, folder: Path) -> Grant:
    """Return the parent's grant, one level deeper and within the caps that the settings give this agent."""
    grant = parent.current_grant()
    if not agent.team:  # a team does no work of its own
        grant = grant.model_copy(update={"depth": grant.depth - 1})
    caps = settings.budget.agents.get(agent.name, Caps())
    run_caps = {"usd": caps.run_usd, "tokens": caps.run_tokens}
    limits = {unit: cap for unit, cap in run_caps.items() if cap is not None}
    return grants.narrow_grant(grant, Narrowing.model_validate({"limits": limits}), folder)


def _override_limits(usual: Limits, overrides: Mapping[str, float]) -> Limits:
    """Apply the limits that the owner gave for this run."""
    try:
        return Limits.model_validate(usual.model_dump() | dict(overrides))
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "extra_forbidden":
            problem = f"the limits are {', '.join(Limits.model_fields)}"
        else:
            problem = first["msg"].replace("Input", "it")
        raise UsageError(f'The limit "{first["loc"][0]}" is wrong: {problem}.') from error

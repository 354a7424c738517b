"""Choose the model, tools, rules and limits for one drive of a run."""

from collections.abc import Awaitable, Callable, Mapping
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
from remit.core.grant import Grant, Limits, Narrowing
from remit.core.model import Model
from remit.core.run import Run
from remit.core.threads import on_loop
from remit.core.trust import Trust
from remit.core.updates import Delta, Listener, Update, ignore
from remit.engine.calls.checklist_tool import CHECKLIST
from remit.engine.calls.external_call import answer_call
from remit.engine.calls.owner_command import run_owners_command
from remit.engine.calls.toolbox import Toolbox
from remit.engine.contracts.validate import agent_of, vet_tool_terms
from remit.engine.loop import run_until_stopped
from remit.engine.recorder import Recorder
from remit.engine.run_context import Draw, Form, RunContext
from remit.evolve.design import vet_design
from remit.guard import budget, grants
from remit.guard.agent_trust import AgentTrust, standing
from remit.guard.budget import BudgetLevel
from remit.guard.hooks import Hooks
from remit.guard.rules import compile_rules
from remit.guard.sandbox import sandbox
from remit.memory.tools import remember_tool
from remit.models.registry import TIERS
from remit.runtime.services import Services
from remit.store.config.environment import environ
from remit.store.config.settings import Caps, Settings
from remit.tasks.planner import vet_plan
from remit.teams import generated
from remit.teams.delegate_tool import DELEGATE
from remit.teams.mediation import vet_agreement
from remit.teams.remote import remote_tool, send_away
from remit.teams.run_team import conduct
from remit.tools.find import find_tool
from remit.tools.read import READ
from remit.tools.shell import JOB, Setting, shell_tool
from remit.tools.write import EDIT, WRITE
from remit.triggers.proposed_actions import perform


@dataclass
class WorkerTurn:
    """A worker's one drive of a run. The run's children are only started, and left to other workers."""

    since: int  # the place in the journal at which its tree was handed over
    children: dict[str, str] = field(default_factory=dict)  # with the agent of each
    at_once: int = 0

    def add(self, child: Run, parent: RunContext) -> None:
        self.children[child.id] = child.contract.agent
        self.at_once = parent.rung.at_once(parent.settings.delegation.parallel)


@dataclass(frozen=True)
class RunOptions:
    """What the caller chose for one drive of a run."""

    model: str | Model | None = None
    limits: Mapping[str, float] = field(default_factory=dict)
    listener: Listener = ignore
    choice: str | None = None  # the model that the owner named for an earlier drive
    errand: WorkerTurn | None = None
    container: bool = False  # the container that Remit runs in is the sandbox
    keep_jobs: bool | None = None  # by default while the workspace is held open


FORMS: dict[str, Form] = {
    "agreement": vet_agreement,
    "contract": generated.vet_contract,
    "design": vet_design,
    "plan": vet_plan,
    "team": generated.vet_team,
}
SLACK = timedelta(minutes=30)  # on a token's life, for loading a model


def build_run_context(
    parts: Services,
    recorder: Recorder,
    run: str,
    contract: Contract,
    terms: RunOptions,
    parent: RunContext | None = None,
) -> tuple[RunContext, ev.RunConfigured]:
    """Nothing is recorded yet."""
    settings, folder = parent.settings if parent else parts.settings, Path(contract.folder)
    if terms.container:
        settings = settings.model_copy(update={"sandbox": settings.sandbox.model_copy(update={"container": True})})
    if not (contract.folder and folder.is_dir()):
        raise UsageError(f"The run's working folder {contract.folder} is gone.")
    agent = agent_of(parts.layout, contract)
    lineage = [(run, agent.name), *(parent.lineage if parent else ())]
    caller = (parent.chain[-1].run.contract if parent else contract).caller
    holders = [*lineage, (caller.id, "")] if caller else lineage
    if not parent and (revocation := parts.authority.revocation(holders)):
        raise UsageError(
            f"It cannot run: {revocation}."
            + f" `remit revoke {agent.name} --lift` ends that." * (revocation.kind == "agent")
        )

    def model_for(agent: Agent, rung: BudgetLevel) -> Model:
        wanted = agent.profile.model
        chosen = terms.model or terms.choice or environ().get("REMIT_MODEL") or wanted
        if chosen == wanted and wanted not in TIERS and rung >= BudgetLevel.YELLOW:  # an agent's own choice gives way
            chosen = "large" if wanted in settings.tiers.large else "default" if rung >= BudgetLevel.ORANGE else wanted
        return parts.model_registry.choose(
            rung.tier(chosen) if isinstance(chosen, str) and chosen in TIERS else chosen, settings
        )

    now = parts.clock()
    rung = budget.rung(budget.windows(parts.ledger, settings.budget, now.timestamp(), [name for _, name in lineage]))
    model, finder = model_for(agent, rung), parent.finder if parent else parts.finder(folder)
    grant = _grant(settings, agent, contract, terms, parent, now)
    listed, unlisted = parts.own_tools(settings, agent.profile.tools or ())
    shell = shell_tool(_shell_setting(settings))
    core = [READ, WRITE, EDIT, shell, find_tool(finder, on_loop(terms.listener)), remember_tool(parts.keeper), DELEGATE]
    if agent.profile.url:
        unlisted.append(remote_tool(agent, level_of(parts, agent, settings, as_child=True).level))
    plugin_checks = parts.plugins.checks(settings) | dict(parts.checks)
    for name in (e.value.split()[0] for e in (*contract.pre, *contract.post) if e.kind == "plugin"):
        if name not in plugin_checks:
            raise UsageError(f"No plugin has a check {name}. Those set up have: {', '.join(plugin_checks) or 'none'}.")
    if all(tool.name != CHECKLIST.name for tool in (*listed, *unlisted)):
        unlisted.append(CHECKLIST)
    toolbox = Toolbox([*core, *listed], [*unlisted, JOB], parts.servers, finder, parts.layout, grant)
    if not parent:
        vet_tool_terms(parts.layout, settings)
    driven = ev.RunConfigured(
        model=model.name,
        limits=grant.limits,
        rules=parent.run.rules if parent else compile_rules(settings.rules, parts.layout, folder, toolbox.tools),
        token=parts.authority.issue(holders, grant),
        grant=grant,
        agent_file=str(agent.path or ""),
        agent_version=agent.hash,
        by_program=bool(parts.tools or parts.hooks or parts.checks or not isinstance(terms.model or "", str)),
        choice=terms.model if isinstance(terms.model, str) else terms.choice,
        overrides=dict(terms.limits),
        container=terms.container,
    )
    context = RunContext(
        recorder=recorder,
        settings=settings,
        layout=parts.layout,
        agent=agent,
        model=model,
        model_for=model_for,
        toolbox=toolbox,
        finder=finder,
        shells=parts.shells,
        hooks=parent.hooks if parent else Hooks(settings.hooks, parts.hooks, parts.layout, folder, recorder.secrets),
        history=parts.history,
        labels=parts.labels,
        patches=parts.patches,
        landing=parts.landing,
        ledger=parts.ledger,
        leases=parts.leases,
        authority=parts.authority,
        rung=rung,
        work=_work_for(contract, agent),
        offer=partial(parts.offer, terms),
        spawn=partial(_spawn, parts, terms),
        forms=FORMS,
        plugin_checks=plugin_checks,
        parent=parent,
        trying=parts.trying,
        waived=parts.waived,
        keep_jobs=bool(parts.holders) if terms.keep_jobs is None else terms.keep_jobs,
    )
    return context, driven


def _shell_setting(settings: Settings) -> Setting:
    """Trying the sandbox would slow every start, so here it is enough that there should be one."""
    if settings.sandbox.container:
        return "container"
    return "sandbox" if settings.sandbox.enabled and sandbox.is_installed() else "bare"


def _work_for(contract: Contract, agent: Agent) -> Callable[[RunContext], Awaitable[ev.Stopped]]:
    if contract.command:
        return run_owners_command
    return perform if contract.action else answer_call if contract.call else send_away if agent.profile.url else conduct


def starting_level(parts: Services, agent: Agent, settings: Settings, *, as_child: bool) -> Trust:
    """A remote agent's level is that of its answer. Until that comes, only its file has a say."""
    if agent.profile.url and agent.path:
        return min(Trust.HIGH, parts.labels.of(agent.path).trust)
    return level_of(parts, agent, settings, as_child=as_child).level


def level_of(parts: Services, agent: Agent, settings: Settings, *, as_child: bool) -> AgentTrust:
    """A file that the owner has confirmed is as good as their own."""
    if agent.path and agent.origin != "shipped" and not agent.profile.url:
        label, declared = parts.labels.of(agent.path), agent.profile.trust
        confirmed = min(Trust.HIGH, Trust.HIGH if declared is None else declared)
        low = min(agent.trust, label.trust) if label.by_run else agent.trust
        agent = replace(agent, trust=confirmed if label.trust is Trust.VERIFIED else low)
    return standing(agent, parts.journal, settings.delegation, as_child=as_child)


def _grant(
    settings: Settings, agent: Agent, contract: Contract, terms: RunOptions, parent: RunContext | None, now: datetime
) -> Grant:
    """What the parent, the agent's file and the request all allow. At the top, the settings stand for the parent."""
    folder, profile = Path(contract.folder), agent.profile
    if parent:
        grant = parent.granted()
        grant = grant.model_copy(update={"depth": grant.depth - (not agent.team)})  # a team does no work of its own
        caps = settings.budget.agents.get(agent.name, Caps())
        own = {"usd": caps.run_usd, "tokens": caps.run_tokens}
        grant = grants.narrowed(grant, Narrowing(limits={k: v for k, v in own.items() if v is not None}), folder)  # type: ignore[misc]
    else:
        grant = Grant(limits=settings.run_limits(agent.name), depth=max(settings.delegation.depth, bool(agent.team)))
    held = profile.narrowing.model_copy(
        update={"tools": None if profile.tools is None else (*profile.tools, *profile.hands_on)}
    )
    for asked in (held, *contract.narrowings):
        grant = grants.narrowed(grant, asked, folder)
    limits = grant.limits if parent else _limits(grant.limits, terms.limits)  # the owner's word for this run
    expires = now + timedelta(minutes=min(limits.minutes, 1e8)) + SLACK
    callable_ = None if profile.tools is None else grants.tool_patterns(profile.tools)
    return grant.model_copy(
        update={"limits": limits, "own": callable_, "expires": min(expires, grant.expires or expires)}
    )


def _recorder_below(parts: Services, parent: RunContext) -> Recorder:
    def listener(update: Update) -> None:
        if not isinstance(update, Delta):  # only the run at the top speaks to the owner
            parent.listener(update)

    recorder = Recorder(parts.journal, parent.recorder.secrets, parts.clock, listener)
    recorder.conversation.links.inherit(parent.recorder.conversation.links)
    return recorder


async def _spawn(parts: Services, terms: RunOptions, parent: RunContext, name: str, draw: Draw) -> Run:
    recorder, errand = _recorder_below(parts, parent), terms.errand
    if errand and parts.leases.held(name) and parts.journal.started(name):  # it was handed over in an earlier turn
        if (run := recorder.load(name).run).status is Status.RUNNING:
            errand.add(run, parent)
        return run
    with parts.leases.hold(name):
        known = parts.journal.started(name)
        if known and recorder.load(name).run.status is Status.DONE:
            return recorder.run
        if known and errand and parts.journal.stopped_after(name, errand.since):
            return recorder.run
        contract = known.contract if known else await draw()
        context, driven = build_run_context(parts, recorder, name, contract, terms, parent)
        if not known:
            level = starting_level(parts, context.agent, context.settings, as_child=True)
            recorder.start(name, ev.Started(contract=contract, parent=parent.run.id), level)
        if not errand:
            recorder.record(driven)
            return await run_until_stopped(context)
        if recorder.run.status is not Status.RUNNING:
            recorder.record(driven)
        errand.add(recorder.run, parent)
        return recorder.run


def as_recorded(parts: Services, run: str, terms: RunOptions) -> tuple[RunContext, ev.RunConfigured]:
    """A run of another process's tree, below stand-ins for its ancestors. The terms are those of the run at the top."""
    started = parts.journal.started(run)
    assert started
    if not started.parent:
        state = (recorder := parts.recorder(started.contract.folder).load(run)).run
        terms = replace(terms, choice=state.choice, limits=state.overrides, container=state.container)
        return build_run_context(parts, recorder, run, state.contract, terms)
    parent, _ = as_recorded(parts, started.parent, terms)
    parent.stand_in, parent.fan_out = True, len(parent.run.contracts.keys() - parent.run.returns.keys())
    terms = replace(terms, choice=parent.chain[-1].run.choice)
    return build_run_context(parts, _recorder_below(parts, parent).load(run), run, started.contract, terms, parent)


def _limits(usual: Limits, overrides: Mapping[str, float]) -> Limits:
    try:
        return Limits.model_validate(usual.model_dump() | dict(overrides))
    except ValidationError as error:
        first = error.errors()[0]
        known = f"the limits are {', '.join(Limits.model_fields)}"
        problem = known if first["type"] == "extra_forbidden" else first["msg"].replace("Input", "it")
        raise UsageError(f'The limit "{first["loc"][0]}" is wrong: {problem}.') from error

"""`delegate`: hand a task over under a contract, and report what comes back."""

from typing import Any

from remit.core import events as ev
from remit.core.contract import Contract, ContractSpec, DirectCall, Role, Team
from remit.core.errors import UsageError
from remit.core.events import Failure, Status
from remit.core.json_output import as_text, json_in
from remit.core.policy import Action
from remit.core.run import Run
from remit.core.tool import Effect, Output, Tool, parameters
from remit.core.trust import Trust
from remit.engine.calls.authorize import find_refusal
from remit.engine.calls.tool_context import CallContext, engine_tool
from remit.engine.children.child_contract import authorize_input, build_contract, load_reachable_run
from remit.engine.children.revoke import revoke
from remit.engine.children.spawn import AuthorityError, commit_held_writes, run_child
from remit.engine.children.tree import lineage_of
from remit.engine.contracts.pre_and_postconditions import report_failure
from remit.engine.contracts.validate import AUTO
from remit.engine.run_context import RunContext
from remit.guard.tokens import Revocation
from remit.store.definitions import contracts
from remit.store.definitions.artifacts import prompt
from remit.store.fs.layout import real
from remit.teams import generated
from remit.teams.child_report import build_report
from remit.teams.router import WORKER, choose_worker

NEW_TEAM = "new-team"  # in place of an agent's name: a model makes a team for the task
_LISTED_PARAMETERS = {
    "agent": "string",
    "output_schema": "object",
    "checks": generated.CHECKS,
    "inputs": generated.NAMES,
}


def _described(kind: str | dict[str, Any], description: str) -> dict[str, Any]:
    """Return the schema of a parameter, given as a type's name or a schema, with a description."""
    schema = {"type": kind} if isinstance(kind, str) else kind
    return schema | {"description": description}


_ALL_PARAMETERS = {
    "agent": _described(
        "string", f'Also a team, "{AUTO}" to have one chosen, or "{NEW_TEAM}". find with kind="agent" searches them.'
    ),
    "inputs": _described(generated.NAMES, 'Paths of files, or names that start "output:".'),
    "type": _described(
        {"enum": list(DirectCall)},
        "QUERY only reads. ASSERT checks the task as a claim. COMMIT applies the writes of `run`, which had hold. "
        "REVOKE marks what `run` returned and wrote as not to be trusted. "
        "REPORT_FAILURE ends your own work, with the task as the reason.",
    ),
    "contract": _described("string", "The name of one in contracts/."),
    "pre": _described(generated.CHECKS, "Checks that must hold before it starts."),
    "tools": _described(generated.NAMES, "Those that it may call."),
    "paths": _described(generated.NAMES, "Where it may write."),
    "protect": _described(generated.NAMES, "Where it may not."),
    "reads": _described(generated.NAMES, "Where it may read. It then has no shell."),
    "hosts": _described(generated.NAMES, "Those that it may fetch from."),
    "budget": _described("object", "The most calls of each tool."),
    "limits": _described("object", "Any of steps, tokens, usd and minutes."),
    "trust": _described({"enum": ["UNTRUSTED", "LOW", "MEDIUM"]}, "Below MEDIUM, more of its calls need approval."),
    "inherit": {
        "description": '"summary" or "all" of your work, a fork.md, or [{"run": id, "parts": ["result", "steps 2-4"]}].'
    },
    "attempts": _described(
        {"type": "integer", "minimum": 1, "maximum": 10}, "Rival tries. The checks, or else a selector, choose one."
    ),
    "with": _described("string", "A second agent. A mediator settles a contract between the two first."),
    "by_reference": _described("boolean", 'Get "output:" names in place of text, to pass on unread.'),
    "hold": _described("boolean", "Keep its writes back until you COMMIT."),
    "run": _described("string", "For COMMIT and REVOKE: the id in an earlier result."),
}


@engine_tool
async def _delegate(arguments: dict[str, Any], call: CallContext) -> Output:
    context, slot = call.context, call.call
    act = DirectCall(arguments.get("type", DirectCall.DELEGATE))
    if act.starts_a_run:
        hold = arguments.get("hold", False)
        returned = await run_child(context, slot, lambda: _contract_from_call(context, slot, arguments), hold=hold)
        return build_report(context, returned, arguments)
    try:
        if act is DirectCall.REPORT_FAILURE:
            return _give_up(context, slot, arguments["task"])
        target = _load_target(context, arguments.get("run") or "")
        if act is DirectCall.COMMIT:
            return _commit(context, slot, target)
        return _revoke(context, slot, target, arguments["task"])
    except UsageError as error:
        failure = Failure.AUTHORITY if isinstance(error, AuthorityError) else Failure.PRECONDITION
        return Output(as_text({"failure": failure, "reason": str(error)}), ok=False, trust=Trust.HIGH)


async def _contract_from_call(context: RunContext, slot: str, arguments: dict[str, Any]) -> Contract:
    """Build the child's contract: for one agent, a new team, a mediated pair or rival attempts."""
    task, agent, specs = await _read_terms(context, arguments)
    inputs = [await authorize_input(context, name) for name in arguments.get("inputs", ())]
    if agent == AUTO:
        agent = await choose_worker(context, slot, task)
    partner = arguments.get("with")
    seen_by_gate = arguments.get("agent") or WORKER
    for name in {agent, partner or agent} - {seen_by_gate}:
        refusal = find_refusal(context, Action(tool="delegate", effect=Effect.DELEGATE, arguments={"agent": name}))
        if refusal:
            raise AuthorityError(f"It cannot go to {name}: {refusal}.")

    if agent == NEW_TEAM:
        team, trust = await _draft_team(context, slot, task, specs)
        return await build_contract(
            context, NEW_TEAM, task, *specs, ContractSpec(trust=trust), inputs=inputs, team=team
        )
    if partner:
        pair = Team(flow="mediate", roles=(Role(agent=agent), Role(agent=partner)))
        return await build_contract(context, "mediated", task, *specs, inputs=inputs, team=pair)
    attempts = arguments.get("attempts", 1)
    if attempts > 1:
        requested = Contract(intent=task).under(*specs)
        role = Role(agent=agent, checks=requested.post, repairs=requested.repairs)
        rivals = Team(flow="branch", roles=(role,) * attempts, selector=None if requested.post else "selector")
        return await build_contract(context, "branches", task, *specs, inputs=inputs, team=rivals)
    return await build_contract(context, agent, task, *specs, inputs=inputs)


async def _read_terms(context: RunContext, arguments: dict[str, Any]) -> tuple[str, str, list[ContractSpec]]:
    """Return the task, the agent and the terms, from the arguments and from the files that they name."""
    task, agent = arguments["task"], arguments.get("agent")
    fork_specs = []
    fork_file = arguments.get("inherit")
    if isinstance(fork_file, str) and fork_file.endswith(".md"):
        trust = (await authorize_input(context, fork_file)).trust
        if trust < min(context.run.trust, Trust.MEDIUM):
            raise AuthorityError(f"{fork_file} is {trust.name}, so it cannot set a contract's terms.")
        fork = contracts.load(context.layout, context.stage.content(real(context.folder / fork_file)))
        fork_specs = [fork.clauses, ContractSpec(trust=trust)]
        task = fork.intent(task)
        agent = agent or fork.clauses.agent
        arguments = arguments | {"inherit": None}
    specs = [generated.parse_spec(arguments), *fork_specs]
    if arguments.get("contract"):
        template = contracts.load_named(context.layout, arguments["contract"])
        task = template.intent(task)
        agent = template.clauses.agent or agent
        specs.insert(0, template.clauses)
    if not agent:
        agent = "verifier" if any(spec.type is DirectCall.ASSERT for spec in specs) else WORKER
    return task, agent, specs


async def _draft_team(context: RunContext, slot: str, task: str, specs: list[ContractSpec]) -> tuple[Team, Trust]:
    """Have a model make a team for the task. Return it with the trust that it runs at."""
    without_inheritance = (spec.model_copy(update={"inherit": ()}) for spec in specs)
    await build_contract(context, WORKER, task, *without_inheritance)  # a bad contract fails before any spending
    roster = generated.list_agents(context.layout, context.folder, context.may_delegate_to)
    request = prompt(context.layout, "draft-team", task=task, agents=roster)
    spec = generated.spec_for_form(generated.TEAM, "team")
    drafted = await run_child(context, f"{slot} team", lambda: build_contract(context, "drafter", request, spec))
    if drafted.failure:
        raise UsageError(f"No team could be made ({drafted.failure}).")
    return generated.parse_team(json_in(drafted.text)), min(drafted.level, Trust.LOW)


def _give_up(context: RunContext, slot: str, reason: str) -> Output:
    if not reason.strip():
        raise UsageError("Give the reason as the task.")
    report_failure(context, slot, reason)
    return Output("It is reported.", trust=Trust.HIGH)


def _load_target(context: RunContext, run_id: str) -> Run:
    recorder = load_reachable_run(context, run_id)
    if recorder is context.recorder:
        raise AuthorityError("Name a run that this one started.")
    return recorder.run


def _commit(context: RunContext, slot: str, child: Run) -> Output:
    """Apply the writes of a child that was run with `hold`."""
    recorder = context.recorder
    is_finished_child = child.status is Status.DONE and child.id in recorder.conversation.children
    was_applied_before = slot not in context.run.returns and recorder.journal.latest("landed", "key", child.id, 1)
    if not is_finished_child or not child.staged or was_applied_before:
        raise UsageError(f"Run {child.id} is not a finished child of this conversation with writes that are held.")
    returned = commit_held_writes(context, slot, child.id)
    if returned.failure:
        return build_report(context, returned, {"by_reference": True})
    return Output(f"It landed: {len(returned.files)} changed.", trust=Trust.HIGH)


def _revoke(context: RunContext, slot: str, target: Run, reason: str) -> Output:
    recorder = context.recorder
    # A revocation counts below its issuer, and that may be an earlier turn of this conversation.
    lineage = [run_id for run_id, _ in lineage_of(recorder.journal, target.id)]
    direct_child = next(run_id for run_id in lineage if run_id in recorder.conversation.children)
    issuer = lineage[lineage.index(direct_child) + 1]
    revocation = Revocation("run", target.id, issuer, reason[:200])
    report = revoke(recorder, context.stores, context.services.authority, revocation)
    agent = target.contract.agent
    recorder.record(ev.ChildStarted(slot=slot, act=DirectCall.REVOKE, run=target.id, agent=agent, why=reason))
    return Output(f"It is revoked, and {len(report.files)} files are marked.", trust=Trust.HIGH)


DELEGATE = Tool(
    "delegate",
    "Hand a self-contained task to another agent, for much reading or parallel work. It sees only the task and the "
    "inputs (files), and its writes are kept if its checks pass. agent: worker (the default), reader, researcher, "
    'writer, coder or reviewer. use("delegate") shows more.',
    parameters({"task": "string"}, _LISTED_PARAMETERS | _ALL_PARAMETERS),
    Effect.DELEGATE,
    _delegate,
    short=parameters({"task": "string"}, _LISTED_PARAMETERS),
)

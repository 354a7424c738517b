"""`delegate`: hand a task over under a contract, and word what comes back."""

from typing import Any

from remit.core import events as ev
from remit.core.contract import Contract, ContractSpec, DirectCall, Role, Team
from remit.core.errors import UsageError
from remit.core.events import Failure, Status
from remit.core.json_output import as_text, json_in
from remit.core.policy import Action
from remit.core.tool import Effect, Output, Tool, ToolContext, parameters
from remit.core.trust import Trust
from remit.engine.calls.authorize import find_refusal
from remit.engine.calls.tool_context import CallContext
from remit.engine.children.child_contract import authorize_input, build_contract, load_reachable_run
from remit.engine.children.revoke import revoke
from remit.engine.children.spawn import AuthorityError, commit_held_writes, run_child
from remit.engine.children.tree import lineage_of
from remit.engine.contracts.enforce import report_failure
from remit.engine.contracts.validate import AUTO
from remit.engine.run_context import RunContext
from remit.engine.stores import Stores
from remit.guard.tokens import Revocation
from remit.store.definitions import contracts
from remit.store.definitions.artifacts import prompt
from remit.store.fs.layout import real
from remit.teams import generated
from remit.teams.child_report import build_report
from remit.teams.router import WORKER, choose_worker

NEW_TEAM = "new-team"  # in place of an agent's name: a model makes a team for the task
_LISTED = {"agent": "string", "output_schema": "object", "checks": generated.CHECKS, "inputs": generated.NAMES}


def _about(kind: str | dict[str, Any], description: str) -> dict[str, Any]:
    return ({"type": kind} if isinstance(kind, str) else kind) | {"description": description}


_MORE = {
    "agent": _about(
        "string", f'Also a team, "{AUTO}" to have one chosen, or "{NEW_TEAM}". find with kind="agent" searches them.'
    ),
    "inputs": _about(generated.NAMES, 'Paths of files, or names that start "output:".'),
    "type": _about(
        {"enum": list(DirectCall)},
        "QUERY only reads. ASSERT checks the task as a claim. COMMIT applies the writes of `run`, which had hold. "
        "REVOKE marks what `run` returned and wrote as not to be trusted. "
        "REPORT_FAILURE ends your own work, with the task as the reason.",
    ),
    "contract": _about("string", "The name of one in contracts/."),
    "pre": _about(generated.CHECKS, "Checks that must hold before it starts."),
    "tools": _about(generated.NAMES, "Those that it may call."),
    "paths": _about(generated.NAMES, "Where it may write."),
    "protect": _about(generated.NAMES, "Where it may not."),
    "reads": _about(generated.NAMES, "Where it may read. It then has no shell."),
    "hosts": _about(generated.NAMES, "Those that it may fetch from."),
    "budget": _about("object", "The most calls of each tool."),
    "limits": _about("object", "Any of steps, tokens, usd and minutes."),
    "trust": _about({"enum": ["UNTRUSTED", "LOW", "MEDIUM"]}, "Below MEDIUM, more of its calls need approval."),
    "inherit": {
        "description": '"summary" or "all" of your work, a fork.md, or [{"run": id, "parts": ["result", "steps 2-4"]}].'
    },
    "attempts": _about(
        {"type": "integer", "minimum": 1, "maximum": 10}, "Rival tries. The checks, or else a selector, choose one."
    ),
    "with": _about("string", "A second agent. A mediator settles a contract between the two first."),
    "by_reference": _about("boolean", 'Get "output:" names in place of text, to pass on unread.'),
    "hold": _about("boolean", "Keep its writes back until you COMMIT."),
    "run": _about("string", "For COMMIT and REVOKE: the id in an earlier result."),
}


async def _draw(context: RunContext, slot: str, given: dict[str, Any]) -> Contract:
    task, clauses, agent = given["task"], [], given.get("agent")
    if isinstance(fork := given.get("inherit"), str) and fork.endswith(".md"):
        piece, path = await authorize_input(context, fork), real(context.folder / fork)
        if piece.trust < min(context.run.trust, Trust.MEDIUM):
            raise AuthorityError(f"{fork} is {piece.trust.name}, so it cannot set a contract's terms.")
        described = contracts.load(context.layout, context.stage.content(path))
        clauses += [described.clauses, ContractSpec(trust=piece.trust)]
        task, agent, given = described.intent(task), agent or described.clauses.agent, given | {"inherit": None}
    clauses.insert(0, generated.clauses_in(given))
    if name := given.get("contract"):
        template = contracts.named(context.layout, name)
        task, agent = template.intent(task), template.clauses.agent or agent
        clauses.insert(0, template.clauses)
    agent = agent or ("verifier" if any(each.type is DirectCall.ASSERT for each in clauses) else WORKER)
    inputs = [await authorize_input(context, name) for name in given.get("inputs", ())]
    agent = await choose_worker(context, slot, task) if agent == AUTO else agent
    for name in {agent, given.get("with") or agent} - {given.get("agent") or WORKER}:  # the gate saw only that one
        if why := find_refusal(context, Action(tool="delegate", effect=Effect.DELEGATE, arguments={"agent": name})):
            raise AuthorityError(f"It cannot go to {name}: {why}.")
    if agent == NEW_TEAM:
        bare = (each.model_copy(update={"inherit": ()}) for each in clauses)
        await build_contract(context, WORKER, task, *bare)  # so that a bad contract fails before any spending
        roster = generated.roster(context.layout, context.folder, context.may_delegate_to)
        wish = prompt(context.layout, "draft-team", task=task, agents=roster)
        made = await run_child(
            context,
            f"{slot} team",
            lambda: build_contract(context, "drafter", wish, generated.typed(generated.TEAM, "team")),
        )
        if made.failure:
            raise UsageError(f"No team could be made ({made.failure}).")
        low = ContractSpec(trust=min(made.level, Trust.LOW))
        return await build_contract(
            context, NEW_TEAM, task, *clauses, low, inputs=inputs, team=generated.team_in(json_in(made.text))
        )
    if other := given.get("with"):
        pair = Team(flow="mediate", roles=(Role(agent=agent), Role(agent=other)))
        return await build_contract(context, "mediated", task, *clauses, inputs=inputs, team=pair)
    if (attempts := given.get("attempts", 1)) > 1:
        asked = Contract(intent=task).under(*clauses)
        role = Role(agent=agent, checks=asked.post, repairs=asked.repairs)
        rivals = Team(flow="branch", roles=(role,) * attempts, selector=None if asked.post else "selector")
        return await build_contract(context, "branches", task, *clauses, inputs=inputs, team=rivals)
    return await build_contract(context, agent, task, *clauses, inputs=inputs)


def _settle(context: RunContext, slot: str, act: DirectCall, given: dict[str, Any]) -> Output:
    """The contracts that start no run."""
    if act is DirectCall.REPORT_FAILURE:
        if not given["task"].strip():
            raise UsageError("Give the reason as the task.")
        report_failure(context, slot, given["task"])
        return Output("It is reported.", trust=Trust.HIGH)
    if (target := load_reachable_run(context, given.get("run") or "")) is context.recorder:
        raise AuthorityError("Name a run that this one started.")
    run = target.run
    if act is DirectCall.COMMIT:
        taken = slot not in context.run.returns and context.recorder.journal.latest("landed", "key", run.id, 1)
        if (
            run.status is not Status.DONE
            or run.id not in context.recorder.conversation.children
            or not run.staged
            or taken
        ):
            raise UsageError(f"Run {run.id} is not a finished child of this conversation with writes that are held.")
        if (returned := commit_held_writes(context, slot, run.id)).failure:
            return build_report(context, returned, {"by_reference": True})
        return Output(f"It landed: {len(returned.files)} changed.", trust=Trust.HIGH)
    # A certificate counts below its issuer, and that may be an earlier turn of this conversation.
    issuer = next(
        name
        for name, _ in lineage_of(context.recorder.journal, run.id)
        if name in context.recorder.conversation.children
    )
    by = lineage_of(context.recorder.journal, issuer)[1][0]
    stores = Stores(context.layout, context.history, context.labels, context.patches)
    marked = revoke(
        context.recorder, stores, context.services.authority, Revocation("run", run.id, by, given["task"][:200])
    )
    context.recorder.record(
        ev.ChildStarted(slot=slot, act=act, run=run.id, agent=run.contract.agent, why=given["task"])
    )
    return Output(f"It is revoked, and {len(marked.files)} files are marked.", trust=Trust.HIGH)


async def _delegate(given: dict[str, Any], scope: ToolContext) -> Output:
    assert isinstance(scope, CallContext)
    context, slot = scope.context, scope.call
    if not (act := DirectCall(given.get("type", DirectCall.DELEGATE))).starts_a_run:
        try:
            return _settle(context, slot, act, given)
        except UsageError as error:
            failure = Failure.AUTHORITY if isinstance(error, AuthorityError) else Failure.PRECONDITION
            return Output(as_text({"failure": failure, "reason": str(error)}), False, Trust.HIGH)
    return build_report(
        context,
        await run_child(context, slot, lambda: _draw(context, slot, given), hold=given.get("hold", False)),
        given,
    )


DELEGATE = Tool(
    "delegate",
    "Hand a self-contained task to another agent, for much reading or parallel work. It sees only the task and the "
    "inputs (files), and its writes are kept if its checks pass. agent: worker (the default), reader, researcher, "
    'writer, coder or reviewer. use("delegate") shows more.',
    parameters({"task": "string"}, _LISTED | _MORE),
    Effect.DELEGATE,
    _delegate,
    short=parameters({"task": "string"}, _LISTED),
)

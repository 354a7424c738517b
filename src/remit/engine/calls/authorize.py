"""Put a call before the hooks, the gate and if need be the owner."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from remit.core import events as ev
from remit.core.artifact import Zone
from remit.core.conversation import as_call
from remit.core.errors import ToolError
from remit.core.grant import Grant
from remit.core.policy import DOWNLOAD, Action, Decision, Reviewed
from remit.core.tool import Effect, Tool
from remit.core.trust import Trust
from remit.engine.calls import approvals, caller_limits, interrupted_calls, refusals, tool_conditions
from remit.engine.calls.arguments import validate_arguments
from remit.engine.calls.resolved_call import ResolvedCall
from remit.engine.calls.tool_context import CallContext
from remit.engine.children.tree import calls_in, descend
from remit.engine.run_context import RunContext
from remit.engine.run_hooks import run_hooks
from remit.engine.shell import runner, shared_tmp
from remit.guard import actions, addresses, conditions, gate, grants, other_files
from remit.guard.hooks import about_tool
from remit.guard.rule_matching import like
from remit.store.fs.files import shown, version

CUT = "This call was cut off. Some or all of it may have taken effect."


async def authorize(
    context: RunContext, job: ResolvedCall, alongside: Sequence[Action]
) -> Action | Literal["waiting", "settled"]:
    """`alongside` are the calls that will run before it or with it, and have not yet begun."""
    attempt, recorder = job.attempt, context.recorder
    if (change := attempt.change) and job.tool.effect is Effect.WRITE and version(Path(change.path)) == change.after:
        text = f"Changed {shown(change.path, context.folder)}."  # it landed just before a crash
        recorder.record(ev.Finished(call=job.call, outcome="ok", text=text, saw={change.path: change.after or ""}))
        return "settled"
    rejected = attempt.answered and not attempt.answered.approved
    try:
        action = await _described(context, job, alongside)
        if attempt.began and job.tool.effect is Effect.DELEGATE:  # it was admitted, and each of its calls will be
            return action
        if attempt.paused and gate.decide(action, context.run.rules, context.run.trust).verdict != "deny":
            return action  # it was admitted, and has only waited for an answer about a download
        if not rejected and gate.decide(action, context.run.rules, context.run.trust).verdict != "deny":
            action = await _hooked(context, job, action, alongside)
            tool_conditions.check_preconditions(context, job)
    except ToolError as error:
        recorder.record(ev.Finished(call=job.call, outcome="error", text=f"Error: {error}"))
        return "settled"
    # Again, with no call of another run of its tree between this and the record.
    with context.host.lock_tree(context):
        action = _weighed(context, job, action, alongside)
        decision = gate.decide(action, context.run.rules, context.run.trust)
        recorder.record(ev.CallAuthorized(call=job.call, action=action, decision=decision))
    if decision.verdict == "deny" or rejected:
        answered = attempt.answered
        text = refusals.for_rejection(answered) if answered and rejected else refusals.for_denial(action, decision)
        cut = bool(attempt.began and action.in_doubt)
        text = f"{CUT} It was not run again. {text}" if cut else text
        recorder.record(ev.Finished(call=job.call, outcome="cut" if cut else "refused", text=text))
        return "settled"
    # Whoever types or edits a call has written it, and so has approved it.
    is_owners = attempt.by == "owner" or (attempt.answered and attempt.answered.arguments is not None)
    if decision.verdict == "allow" or context.trying or is_owners:
        return action
    if not approvals.is_request_current(
        attempt, approvals.compute_binding(action, job.arguments, context), recorder.clock()
    ):
        recorder.record(await approvals.build_request(context, job, action, decision))
    return action if attempt.answered else "waiting"


def describe_call(context: RunContext, tool: Tool, arguments: dict[str, Any]) -> Action:
    """Describe a call as far as its tool and arguments tell."""
    sandboxed = tool.effect is Effect.COMMAND and context.is_sandboxed
    action = actions.describe(tool.name, tool.effect, arguments, context.layout, context.folder, sandboxed=sandboxed)
    contained = context.settings.sandbox.container
    return action.model_copy(
        update={"needs": tool.needs, "lasting": tool.lasting or action.lasting, "contained": contained}
    )


async def _described(context: RunContext, job: ResolvedCall, alongside: Sequence[Action]) -> Action:
    tool, conversation = job.tool, context.recorder.conversation
    action = describe_call(context, tool, job.arguments)
    facts: dict[str, Any] = {"in_doubt": _in_doubt(context, job)}
    if tool.effect is Effect.COMMAND:
        facts |= await runner.survey(context, action.model_copy(update=facts), job.attempt.by)
    if action.path and shared_tmp.means_shells_tmp(context, action):
        facts |= {"in_shells_tmp": True, "inside": True, "path": action.written_path, "zone": Zone.WORKING}
    if tool.name == DOWNLOAD:
        facts["known_host"] = action.host in conversation.links.download_hosts
    elif action.host:
        url, strict = addresses.complete(job.arguments["url"]), context.settings.web.links == "ask"
        about_to_fetch = [each.arguments["url"] for each in alongside if each.host]
        facts["given"] = conversation.links.is_free(url, by_owner_only=strict, alongside=about_to_fetch)
        facts["quoted"] = not strict and conversation.links.is_quoted(url)
        facts["known_host"] = action.host in conversation.links.hosts
    if tool.item and tool.item[0] == "skill":
        facts["arguments"] = {"name": tool.item[1]}
    objection = _objection_to_files(context, job, action)
    if objection and objection.verdict == "deny":  # before the tool opens any to show what it would do
        return _weighed(context, job, action.model_copy(update=facts | {"hook": objection}), alongside)
    if objection:
        facts["hook"] = objection
    if tool.shows and not context.trying:
        seen = await tool.shows(job.arguments, CallContext(context, job.call, action))
        facts |= {"shown": seen.text, "arguments": {**job.arguments, **seen.facts}}
        facts["confirms"] = tuple(Reviewed(path=str(path), content=version(path)) for path in seen.in_full)
        if seen.trust < min(context.run.trust, Trust.MEDIUM):
            facts["hook"] = Decision(verdict="ask", reason=f"it would pass on a file that is {seen.trust.name}")
    if asks := tool.asks or ("it is only proposed" if job.attempt.by == "action" else None):
        facts["hook"] = Decision(verdict="ask", reason=asks)
    return _weighed(context, job, action.model_copy(update=facts), alongside)


def _objection_to_files(context: RunContext, job: ResolvedCall, action: Action) -> Decision | None:
    files = [(Effect.READ, path) for path in other_files.named_in(action, context.folder).values()]
    if job.tool.files:
        files += job.tool.files(job.arguments)
    return other_files.objection(files, context.run.rules, context.run.trust, context.layout, context.folder)


async def judge(context: RunContext, job: ResolvedCall, earlier: Sequence[Action]) -> tuple[Action, Decision]:
    """What the gate would decide on the call, after the `earlier` ones. No hook runs, and nothing is recorded."""
    action = await _described(context, job, earlier)
    return action, gate.decide(action, context.run.rules, context.run.trust)


def _weighed(context: RunContext, job: ResolvedCall, action: Action, alongside: Sequence[Action]) -> Action:
    """With the facts that other runs can change at any moment."""
    grant, run = context.granted(), context.run
    withheld = action.withheld or _withheld(context, job, action, grant)
    earlier = []
    if any(rule.when for rule in run.rules):  # a rule cannot be got round by handing half the calls to a child
        top = context.chain[-1].recorder.conversation
        others = (events for other, events in descend(context.recorder.journal, top.children) if other.id != run.id)
        earlier += [*top.made.values()] * bool(context.parent) + [
            c for events in others for c in calls_in(events).values()
        ]
        earlier += [call for name, call in context.recorder.conversation.made.items() if name != job.call]
    outcomes = conditions.evaluate(run.rules, action, [*earlier, *map(as_call, alongside)], run.trust)
    action = action.model_copy(update={"conditions": outcomes, "withheld": withheld})
    if action.effect is Effect.COMMAND:
        is_real = bool(action.arguments.get("secrets")) or gate.gives_secrets(action, run.rules, run.trust)
        action = action.model_copy(update={"real_secrets": is_real})
    return action


def _withheld(context: RunContext, job: ResolvedCall, action: Action, grant: Grant) -> str | None:
    """Say why this run may not make the call, whatever the rules are."""
    own = (context.run.id, job.call)
    if action.tool == DOWNLOAD:  # the proxy has checked it against the grant
        return None
    if context.is_planning and _changes_something(action):
        return refusals.PLANNING
    if job.attempt.by in ("model", "script", "action", "caller"):
        return _not_granted(context, grant, action) or check_call_budget(context, action.tool, own)
    if context.parent and not job.tool.asks:  # a check is the delegator's call, not the agent's
        held = context.parent.run.grant.model_copy(update={"own": None})
        return _not_granted(context, held, action) or check_call_budget(context.parent, action.tool, own)
    return None


def _not_granted(context: RunContext, grant: Grant, action: Action) -> str | None:
    if not context.caller:
        return grants.withheld(grant, action)
    apart_from_reads = grants.withheld(grant.model_copy(update={"reads": ()}), action)
    return apart_from_reads or caller_limits.find_unnamed_file(context, grant, action)


def _changes_something(action: Action) -> bool:
    """A sandboxed command does not, since in plan mode its project is read-only."""
    if action.effect is Effect.COMMAND:
        return action.reach != "sandbox"
    if action.effect is Effect.WRITE:
        return not action.in_shells_tmp
    return action.effect in (Effect.ACT, Effect.OUTWARD) or action.tool in ("remember", "remind", "schedule", "propose")


def find_refusal(context: RunContext, action: Action) -> str | None:
    """For something that a run does by way of another call, and so cannot be asked about."""
    rules = context.run.rules
    facts = {
        "withheld": grants.withheld(context.granted(), action),
        "contained": context.settings.sandbox.container,
        "conditions": conditions.evaluate(rules, action, [], context.run.trust),
    }
    decision = gate.decide(action.model_copy(update=facts), rules, context.run.trust)
    return None if decision.verdict == "allow" else decision.reason


def check_call_budget(context: RunContext, wanted: str, besides: tuple[str, str] | None = None) -> str | None:
    """A run's budget for a tool covers the calls of the runs below it too."""
    for above in context.chain:
        for tool, most in above.run.grant.budget.items():
            if like(tool, wanted):
                made = [
                    call
                    for run, events in descend(context.recorder.journal, [above.run.id])
                    for name, call in calls_in(events).items()
                    if like(tool, call["tool"]) and (run.id, name) != besides
                ]
                if len(made) >= most:
                    return f"the budget of {most} calls of {tool} is used up"
    return None


async def _hooked(context: RunContext, job: ResolvedCall, action: Action, alongside: Sequence[Action]) -> Action:
    """A hook may change the call, which is then judged as it has become."""
    outcomes = await run_hooks(context, "PreToolUse", about_tool(action.tool, action.arguments, context.folder))
    if changed := [each.arguments for each in outcomes if each.arguments is not None]:
        derived = action.arguments.keys() - job.arguments.keys()
        job.arguments = validate_arguments(
            job.tool, {key: value for key, value in changed[-1].items() if key not in derived}
        )
        action = await _described(context, job, alongside)
    job.note += "".join(
        f"\n[The owner's hook adds: {each.text}]" for each in outcomes if each.verdict == "pass" and each.text
    )
    for said, verdict in (("block", "deny"), ("ask", "ask")):
        if outcome := next((each for each in outcomes if each.verdict == said), None):
            reason = f"a hook {'blocks it' if said == 'block' else 'asks'}: {outcome.text.rstrip('.')}"
            return action.model_copy(update={"hook": Decision.model_validate({"verdict": verdict, "reason": reason})})
    return action


def _in_doubt(context: RunContext, job: ResolvedCall) -> bool:
    attempt = job.attempt
    if attempt.paused:
        return False
    if not attempt.began:
        return bool(interrupted_calls.find_repeated(attempt.call, context.recorder.conversation))
    if job.tool.effect is Effect.WRITE:  # a file is replaced whole or not at all, so the disk can tell
        return bool(attempt.change and version(Path(attempt.change.path)) != attempt.change.before)
    return not attempt.began.repeatable


def error_trust(context: RunContext, action: Action) -> Trust:
    """A message about a file can quote it."""
    return min(Trust.MEDIUM, context.trust_of(Path(action.path))) if action.path else Trust.MEDIUM

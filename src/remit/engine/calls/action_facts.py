"""Build the `Action` that the gate decides on: what a call would do, and the facts that bear on it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from remit.core import registry
from remit.core.artifact import Zone
from remit.core.conversation import as_call
from remit.core.grant import Grant
from remit.core.policy import DOWNLOAD, Action, Decision, Reviewed
from remit.core.tool import Effect, Tool
from remit.core.trust import Trust
from remit.engine.calls import caller_file_limits, interrupted_calls, refusals
from remit.engine.calls.resolved_call import ResolvedCall
from remit.engine.calls.tool_context import CallContext
from remit.engine.children.tree import calls_in, walk_runs
from remit.engine.run_context import RunContext
from remit.engine.shell import runner, shared_tmp
from remit.guard import actions, addresses, conditions, gate, grants, other_files
from remit.guard.rule_matching import matches_wildcard
from remit.store.fs.files import version


def describe_call(context: RunContext, tool: Tool, arguments: dict[str, Any]) -> Action:
    """Describe a call as far as its tool and arguments tell."""
    sandboxed = tool.effect is Effect.COMMAND and context.is_sandboxed
    action = actions.describe_call(
        tool.name, tool.effect, arguments, context.layout, context.folder, sandboxed=sandboxed
    )
    contained = context.settings.sandbox.container
    return action.model_copy(
        update={"needs": tool.needs, "lasting": tool.lasting or action.lasting, "contained": contained}
    )


async def build_action(context: RunContext, call: ResolvedCall, alongside: Sequence[Action]) -> Action:
    """Describe a call with all the facts that may take time to gather. `add_live_facts` adds the rest.

    `alongside` are the calls that will run before it or with it, and have not yet begun.
    """
    tool = call.tool
    context.services.copies.refresh(context.now)  # an earlier call may have changed the source of one
    action = describe_call(context, tool, call.arguments)
    facts: dict[str, Any] = {"in_doubt": _may_repeat_an_effect(context, call)}
    if tool.effect is Effect.COMMAND:
        facts |= await runner.gather_command_facts(context, action.model_copy(update=facts), call.state.by)
    if action.path and shared_tmp.is_in_shells_tmp(context, action):
        facts |= {"in_shells_tmp": True, "inside": True, "path": action.written_path, "zone": Zone.WORKING}
    facts |= _address_facts(context, call, action, alongside)
    if tool.item and tool.item[0] == "skill":
        facts["arguments"] = {"name": tool.item[1]}

    objection = _find_objection_to_files(context, call, action)
    if objection:
        facts["hook"] = objection
        if objection.verdict == "deny":  # before the tool opens any of them to show what it would do
            return action.model_copy(update=facts)
    facts |= await _preview_facts(context, call, action)
    if tool.asks:
        facts["hook"] = Decision(verdict="ask", reason=tool.asks)
    elif call.state.by == "action":
        facts["hook"] = Decision(verdict="ask", reason="it is only proposed")
    return action.model_copy(update=facts)


def _may_repeat_an_effect(context: RunContext, call: ResolvedCall) -> bool:
    """Return whether this call, or one like it, was cut off and may have taken effect already."""
    state = call.state
    if state.paused:
        return False
    if not state.began:
        return bool(interrupted_calls.find_repeated(state.call, context.recorder.conversation))
    if call.tool.effect is Effect.WRITE:  # a file is replaced whole or not at all, so the disk can tell
        return bool(state.change and version(Path(state.change.path)) != state.change.before)
    return not state.began.repeatable


def _address_facts(
    context: RunContext, call: ResolvedCall, action: Action, alongside: Sequence[Action]
) -> dict[str, Any]:
    """Say whether the conversation has met the call's URL and host before."""
    links = context.recorder.conversation.links
    if call.tool.name == DOWNLOAD:
        return {"known_host": action.host in links.download_hosts}
    if not action.host:
        return {}
    url = addresses.with_scheme(call.arguments["url"])
    is_strict = context.settings.web.links == "ask"
    about_to_fetch = [other.arguments["url"] for other in alongside if other.host]
    return {
        "given": links.is_free(url, by_owner_only=is_strict, alongside=about_to_fetch),
        "quoted": not is_strict and links.is_quoted(url),
        "known_host": action.host in links.hosts,
    }


def _find_objection_to_files(context: RunContext, call: ResolvedCall, action: Action) -> Decision | None:
    """Apply the rules to the files that the call opens besides its `path`."""
    files = [(Effect.READ, path) for path in other_files.find_named_files(action, context.folder).values()]
    if call.tool.files:
        files += call.tool.files(call.arguments)
    return other_files.find_objection(files, context.run.rules, context.run.trust, context.layout, context.folder)


async def _preview_facts(context: RunContext, call: ResolvedCall, action: Action) -> dict[str, Any]:
    """Have the tool show what it would do, if its arguments do not say it all."""
    if not call.tool.shows or context.eval_mode:
        return {}
    preview = await call.tool.shows(call.arguments, CallContext(context, call.id, action))
    facts: dict[str, Any] = {
        "shown": preview.text,
        "arguments": {**call.arguments, **preview.facts},
        "confirms": tuple(Reviewed(path=str(path), content=version(path)) for path in preview.in_full),
    }
    if preview.trust < min(context.run.trust, Trust.MEDIUM):
        facts["hook"] = Decision(verdict="ask", reason=f"it would pass on a file that is {preview.trust.name}")
    return facts


def add_live_facts(context: RunContext, call: ResolvedCall, action: Action, alongside: Sequence[Action]) -> Action:
    """Add the facts that other runs can change at any moment: the grant, call budgets and the rules' conditions.

    This never awaits, so the facts still hold when the gate decides. Raises Stop if the run has been revoked.
    """
    run = context.run
    grant = context.current_grant()
    withheld = action.withheld or _why_withheld(context, call, action, grant)
    has_conditions = any(rule.when for rule in run.rules)
    earlier = _calls_made_in_tree(context, call) if has_conditions else []
    outcomes = conditions.evaluate(run.rules, action, [*earlier, *map(as_call, alongside)], run.trust)
    action = action.model_copy(update={"conditions": outcomes, "withheld": withheld})
    if action.effect is Effect.COMMAND:
        real_secrets = bool(action.arguments.get("secrets")) or gate.gives_secrets(action, run.rules, run.trust)
        action = action.model_copy(update={"real_secrets": real_secrets})
    return action


def _calls_made_in_tree(context: RunContext, call: ResolvedCall) -> list[dict[str, Any]]:
    """Return the other calls of the whole tree, so that handing half the calls to a child gets round no rule."""
    top_conversation = context.top.recorder.conversation
    calls = list(top_conversation.made.values()) if context.parent else []
    for other, events in walk_runs(context.recorder.journal, top_conversation.children):
        if other.id != context.run.id:
            calls += calls_in(events).values()
    calls += [made for call_id, made in context.recorder.conversation.made.items() if call_id != call.id]
    return calls


def _why_withheld(context: RunContext, call: ResolvedCall, action: Action, grant: Grant) -> str | None:
    """Say why this run may not make the call, whatever the rules are."""
    this_call = (context.run.id, call.id)
    if action.tool == DOWNLOAD:  # the proxy has checked it against the grant
        return None
    if context.is_planning and _changes_something(action):
        return refusals.PLANNING
    linked = context.layout.linked_folder_of(Path(action.path)) if action.path else None
    if linked and not linked.is_available and not context.caller:  # a write would land on the wrong disk
        return f"the linked folder {linked.path} is not available now; its drive may be unplugged"
    if call.state.by in ("model", "script", "action", "caller"):
        return _why_not_granted(context, grant, action) or check_call_budget(context, action.tool, this_call)
    if context.parent and not call.tool.asks:  # a check is the delegator's call, not the agent's
        parents_grant = context.parent.run.grant.model_copy(update={"own": None})
        not_granted = _why_not_granted(context, parents_grant, action)
        return not_granted or check_call_budget(context.parent, action.tool, this_call)
    return None


def _why_not_granted(context: RunContext, grant: Grant, action: Action) -> str | None:
    if not context.caller:
        return grants.why_withheld(grant, action)
    apart_from_reads = grants.why_withheld(grant.model_copy(update={"reads": ()}), action)
    return apart_from_reads or caller_file_limits.find_unnamed_file(context, grant, action)


def _changes_something(action: Action) -> bool:
    """Return whether plan mode forbids the action. A sandboxed command is fine: its project is read-only then."""
    if action.effect is Effect.COMMAND:
        return action.reach != "sandbox"
    if action.effect is Effect.WRITE:
        return not action.in_shells_tmp
    return action.effect in (Effect.ACT, Effect.OUTWARD) or registry.tool_info(action.tool).changes_state


def check_call_budget(context: RunContext, tool: str, excluding: tuple[str, str] | None = None) -> str | None:
    """Say which budget of calls of this tool is used up, if one is. A run's budget covers the runs below it too.

    `excluding` is the run and the id of a call that is not counted.
    """
    for above in context.chain:
        for pattern, limit in above.run.grant.budget.items():
            if matches_wildcard(pattern, tool) and _count_calls(above, pattern, excluding) >= limit:
                return f"the budget of {limit} calls of {pattern} is used up"
    return None


def _count_calls(context: RunContext, pattern: str, excluding: tuple[str, str] | None) -> int:
    count = 0
    for run, events in walk_runs(context.recorder.journal, [context.run.id]):
        for call_id, call in calls_in(events).items():
            if matches_wildcard(pattern, call["tool"]) and (run.id, call_id) != excluding:
                count += 1
    return count

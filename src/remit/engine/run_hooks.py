"""Run the hooks of a moment, and record what they said."""

from collections.abc import Mapping
from typing import Any

from remit.core import events as ev
from remit.core.events import Status
from remit.core.updates import Notice
from remit.engine.run_context import RunContext
from remit.guard.hooks import HookResult, Moment
from remit.store.definitions.artifacts import prompt

MOST_SENDINGS_BACK = 3


async def run_hooks(context: RunContext, moment: Moment, facts: Mapping[str, Any]) -> list[HookResult]:
    run = context.run
    common = {"session_id": context.chain[-1].recorder.conversation.id, "run": run.id, "trust": run.trust.name}
    outcomes = await context.hooks.run(moment, common | dict(facts))
    for outcome in outcomes:
        context.recorder.record(
            ev.HookRan(moment=moment, hook=outcome.hook, verdict=outcome.verdict, text=outcome.text)
        )
        if outcome.script:  # for the owner; the model is not told how to lift a refusal
            context.listener(
                Notice(f"A hook's script has changed. Once you have read it: `remit trust confirm {outcome.script}`")
            )
        elif outcome.verdict == "failed":
            context.listener(
                Notice(context.recorder.secrets.mask(f"The {moment} hook `{outcome.hook}` failed: {outcome.text}."))
            )
    return outcomes


async def run_stop_hooks(context: RunContext, stop: ev.Stopped) -> bool:
    """Tell the hooks that the run stops. One that blocks a finished run sends it back to work, a few times at most."""
    run = context.run
    times = sum(nudge.why == "hook" for nudge in run.nudges)
    facts = {"status": stop.status.value, "stop_hook_active": times > 0, "last_assistant_message": run.last_words}
    facts |= {"agent_type": context.agent.name, "agent_id": run.id} if context.parent else {}
    moment: Moment = "SubagentStop" if context.parent else "Stop"
    blocks = [each for each in await run_hooks(context, moment, facts) if each.verdict == "block"]
    if not blocks or stop.status is not Status.DONE:
        return False
    if times >= MOST_SENDINGS_BACK:
        context.listener(Notice(context.recorder.secrets.mask(f"A {moment} hook still objects: {blocks[0].text}")))
        return False
    context.recorder.record(ev.ReminderAdded(why="hook", text=prompt(context.layout, "sent-back", text=blocks[0].text)))
    return True

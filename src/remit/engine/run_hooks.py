"""Run the owner's hooks for a moment of a run, and record what they said."""

from collections.abc import Mapping
from typing import Any

from remit.core import events as ev
from remit.core.events import Status
from remit.core.updates import Notice
from remit.engine.run_context import RunContext
from remit.guard.hooks import HookMoment, HookResult
from remit.store.definitions.artifacts import prompt

MAX_SEND_BACKS = 3


async def run_hooks(context: RunContext, moment: HookMoment, facts: Mapping[str, Any]) -> list[HookResult]:
    """Run the hooks for this moment, record each result, and tell the owner of any that failed."""
    run, recorder = context.run, context.recorder
    common_facts = {"session_id": context.thread, "run": run.id, "trust": run.trust.name}
    results = await context.hooks.run(moment, {**common_facts, **facts})
    for result in results:
        recorder.record(ev.HookRan(moment=moment, hook=result.hook, verdict=result.verdict, text=result.text))
        if result.script:  # for the owner; the model is not told how to lift a refusal
            text = f"A hook's script has changed. Once you have read it: `remit trust confirm {result.script}`"
            context.listener(Notice(text))
        elif result.verdict == "failed":
            context.listener(Notice(recorder.secrets.mask(f"The {moment} hook `{result.hook}` failed: {result.text}.")))
    return results


async def run_stop_hooks(context: RunContext, stop: ev.Stopped) -> bool:
    """Tell the hooks that the run stops. Return whether one has sent it back to work.

    Only a run that is done can be sent back, and only a few times.
    """
    run = context.run
    send_backs = sum(reminder.why == "hook" for reminder in run.nudges)
    facts = {"status": stop.status.value, "stop_hook_active": send_backs > 0, "last_assistant_message": run.final_text}
    moment: HookMoment = "Stop"
    if context.parent:
        moment = "SubagentStop"
        facts |= {"agent_type": context.agent.name, "agent_id": run.id}
    results = await run_hooks(context, moment, facts)
    block = next((result for result in results if result.verdict == "block"), None)
    if not block or stop.status is not Status.DONE:
        return False
    if send_backs >= MAX_SEND_BACKS:
        context.listener(Notice(context.recorder.secrets.mask(f"A {moment} hook still objects: {block.text}")))
        return False
    context.recorder.record(ev.ReminderAdded(why="hook", text=prompt(context.layout, "sent-back", text=block.text)))
    return True

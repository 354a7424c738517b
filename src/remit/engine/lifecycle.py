"""Run a run's work between its preconditions and its postconditions, and record how it stopped."""

import asyncio
from collections.abc import Awaitable

from remit.core import events as ev
from remit.core.errors import ModelError, StorageError, ToolError, UsageError
from remit.core.events import Failure, Status
from remit.core.run import Run
from remit.engine.children.tree import abandon
from remit.engine.contracts import pre_and_postconditions
from remit.engine.contracts.checks import first_failure
from remit.engine.run_context import RunContext, Work
from remit.engine.run_hooks import run_stop_hooks
from remit.engine.spending import OverBudget
from remit.engine.stop import Stop, failed, halted, time_limit
from remit.engine.tool_usage_feedback import build_checkpoint, record_tool_feedback
from remit.store.fs.files import describe_error

_CANCELLED = ev.Stopped(status=Status.CANCELLED, reason="It was stopped.")


async def run_until_stopped(context: RunContext, work: Work) -> Run:
    """Do the work until the run ends or must wait. Whatever stops it, it can be resumed."""
    try:
        while True:
            stop = await _catch_stop(context, _work_until_checks_pass(context, work))
            if context.host.has_handed_off and stop.status is Status.WAITING:
                # It waits for other workers and not for the owner, so no stop is recorded.
                context.shells.end_turn(context, is_done=False)
                return context.run
            was_sent_back = await run_stop_hooks(context, stop)
            if not was_sent_back:
                break
        if stop.status is Status.DONE:
            context.shells.end_turn(context, is_done=True)
            stop = await _catch_stop(context, pre_and_postconditions.apply_result(context, stop))
    except asyncio.CancelledError:
        _record_stop(context, _CANCELLED)
        raise
    if not context.eval_mode:  # one case of an evaluation must not teach the next
        record_tool_feedback(context.recorder, stop)
    _record_stop(context, stop)
    return context.run


async def run_builtin_job(context: RunContext, work: Work) -> Run:
    """Do work that is Remit's own code. It has no contract to check and no hooks."""
    stop = _CANCELLED
    try:
        stop = await _catch_stop(context, _limit_time_if_scheduled(context, work))
    finally:
        _record_stop(context, stop)
    return context.run


async def _limit_time_if_scheduled(context: RunContext, work: Work) -> ev.Stopped:
    """Run a scheduled job under the run's time limit, since nobody is there to stop it."""
    if not context.run.contract.trigger:
        return await work(context)
    async with time_limit(context.run):
        return await work(context)


async def _work_until_checks_pass(context: RunContext, work: Work) -> ev.Stopped:
    """Check the preconditions, then repeat the work for as long as a postcondition sends it back."""
    context.current_grant()
    async with time_limit(context.run):
        await pre_and_postconditions.check_preconditions(context)
    while True:
        stop = await work(context)
        if stop.status is not Status.DONE:
            return stop
        async with time_limit(context.run):
            verdict = await pre_and_postconditions.check_postconditions(context, stop)
            if not verdict:  # a check failed, and the work is sent back
                continue
            if context.eval_mode and not context.parent and verdict.status is Status.DONE:
                await first_failure(context, "case", context.eval_mode.checks, context.run.final_text)
            return verdict


async def _catch_stop(context: RunContext, work: Awaitable[ev.Stopped]) -> ev.Stopped:
    """Await the work, and turn the exceptions that end a run into its stop."""
    try:
        return await work
    except Stop as stop:
        context.run.trust = min(context.run.trust, stop.trust)  # the event of its stop will carry this
        return stop.stopped
    except OverBudget as over:
        return halted(over.halt)
    except ModelError as error:
        return failed(Failure.MODEL, str(error))
    except (UsageError, ToolError) as error:
        return failed(Failure.INVALID, str(error))
    except Exception as error:
        if isinstance(error, StorageError) or not context.parent:
            raise
        return failed(Failure.CRASH, f"It crashed: {describe_error(error)}")  # its parent is owed an ending


def _record_stop(context: RunContext, stop: ev.Stopped) -> None:
    if stop.status is not Status.WAITING:
        context.shells.end_turn(context, is_done=False)
        abandon(context.recorder, context.run.children)
    # A child's end is made durable by its parent's.
    context.recorder.record(*build_checkpoint(context.run, stop), stop, durable=not context.parent)

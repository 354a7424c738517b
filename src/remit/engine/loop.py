"""The loop: settle the open calls, check for an ending, build the view, call the model."""

import asyncio
from collections.abc import Awaitable, Callable

from remit.context.compaction import FULL, pressure
from remit.core import events as ev
from remit.core.errors import ModelError, StorageError, ToolError, UsageError, ViewTooLongError
from remit.core.events import Failure, Status
from remit.core.run import Run
from remit.engine.calls.dispatch import dispatch
from remit.engine.children.revoke import heed_revocations
from remit.engine.children.tree import abandon
from remit.engine.compaction import make_room
from remit.engine.contracts import enforce
from remit.engine.contracts.checks import first_failure
from remit.engine.model_call import step
from remit.engine.prepare import prepare
from remit.engine.run_context import RunContext
from remit.engine.run_hooks import sent_back
from remit.engine.spending import OverBudget, climb
from remit.engine.stop import DONE, Stop, failed, halted, in_time
from remit.engine.usage_feedback import checkpoint, judge_uses
from remit.guard import breakers
from remit.store.definitions.artifacts import prompt
from remit.store.fs.files import describe


async def run_until_stopped(context: RunContext) -> Run:
    """Drive the run until it ends or must wait. Whatever stops it, it can be resumed."""
    recorder = context.recorder
    try:
        while True:
            stop = await _caught(context, _under_contract(context))
            if context.parked and stop.status is Status.WAITING:  # not for the owner, so it has not stopped
                context.shells.end_turn(context, is_done=False)
                return context.run
            if not await sent_back(context, stop):
                break
        if stop.status is Status.DONE:
            context.shells.end_turn(context, is_done=True)
            stop = await _caught(context, enforce.fulfil(context, stop))
    except asyncio.CancelledError:
        _end(context, ev.Stopped(status=Status.CANCELLED, reason="It was stopped."))
        raise
    if not context.trying:  # one case must not teach the next
        judge_uses(recorder, stop)
    _end(context, stop)
    return context.run


async def drive_a_chore(context: RunContext, work: Callable[[RunContext], Awaitable[ev.Stopped]]) -> Run:
    stop = ev.Stopped(status=Status.CANCELLED, reason="It was stopped.")
    try:
        stop = await _caught(context, _timed(context, work) if context.run.contract.trigger else work(context))
    finally:
        _end(context, stop)
    return context.run


async def _timed(context: RunContext, work: Callable[[RunContext], Awaitable[ev.Stopped]]) -> ev.Stopped:
    """Nobody is there to stop it."""
    async with in_time(context.run):
        return await work(context)


def _end(context: RunContext, stop: ev.Stopped) -> None:
    if stop.status is not Status.WAITING:
        context.shells.end_turn(context, is_done=False)
        abandon(context.recorder, context.run.children)
    # A child's end is made durable by its parent's.
    context.recorder.record(*checkpoint(context.run, stop), stop, durable=not context.parent)


async def _caught(context: RunContext, work: Awaitable[ev.Stopped]) -> ev.Stopped:
    try:
        return await work
    except Stop as stop:
        context.run.trust = min(context.run.trust, stop.trust)  # the event of its stop will carry this
        return stop.stopped
    except OverBudget as over:
        return halted(over.halt)
    except (ModelError, UsageError, ToolError) as error:
        return failed(Failure.MODEL if isinstance(error, ModelError) else Failure.INVALID, str(error))
    except Exception as error:
        if isinstance(error, StorageError) or not context.parent:
            raise
        return failed(Failure.CRASH, f"It crashed: {describe(error)}")  # its parent is owed an ending


async def _under_contract(context: RunContext) -> ev.Stopped:
    context.granted()
    async with in_time(context.run):
        await enforce.preconditions(context)
    while (stop := await context.work(context)).status is Status.DONE:
        async with in_time(context.run):
            if verdict := await enforce.judge(context, stop):
                if context.trying and not context.parent and verdict.status is Status.DONE:
                    await first_failure(context, "case", context.trying.checks, context.run.last_words)
                return verdict
    return stop


async def agent_loop(context: RunContext) -> ev.Stopped:
    """The work of an agent that is no team."""
    run = context.run
    if run.conclusion is not None:
        return DONE
    await prepare(context)
    if run.reported is not None and run.forgiven == len(run.steps):  # the owner has resumed it
        context.recorder.record(ev.ReminderAdded(why="resumed", text=prompt(context.layout, "resumed")))
    async with in_time(run):
        return await _loop(context)


async def _loop(context: RunContext) -> ev.Stopped:
    watched = "breakers" not in context.waived
    while True:
        await dispatch(context)
        heed_revocations(context)
        retired = await enforce.is_retired(context)
        if stop := DONE if retired else ending(context.run, watched=watched):
            if stop.status is Status.DONE:
                await enforce.conclude(context, retired=retired)
            return stop
        if (
            "full" in context.switches
            and context.run.steps
            and pressure(context.recorder.view_builder, context.window) > FULL
        ):
            return halted(breakers.Halt("full", "Its view is full."))
        if (why := _nudge(context.run)) and (watched or why != "repeating"):
            context.recorder.record(ev.ReminderAdded(why=why, text=prompt(context.layout, why)))
        await climb(context)
        await make_room(context)
        try:
            await step(context, context.recorder.view_builder.view())
        except ViewTooLongError:
            # The window is smaller than we were told, or our estimate is too low.
            context.window = int(context.window * min(1, 0.9 * pressure(context.recorder.view_builder, context.window)))
            if not await make_room(context):
                raise
        context.labels.catch_up()  # other runs write files too


def ending(run: Run, *, watched: bool = True) -> ev.Stopped | None:
    """Pure, so that replay can ask again."""
    last = run.steps[-1] if run.steps else None
    if run.conclusion is not None:
        return DONE
    if run.reported is not None:
        return failed(Failure.REPORTED, run.reported)
    if last and not (last.attempts or last.nudged or (reply := last.reply).interrupted) and reply.text.strip():
        reason = "The answer was cut short at the model's output limit." if reply.truncated else ""
        return ev.Stopped(status=Status.DONE, reason=reason)
    recent = run.steps[max(run.forgiven, len(run.steps) - 2) :]
    if len(recent) == 2 and not any(each.attempts or each.reply.text.strip() for each in recent):
        return failed(Failure.STUCK, "The model gave an empty reply twice.")
    return halted(halt) if (halt := breakers.check(run) if watched else breakers.caps(run)) else None


def _nudge(run: Run) -> str | None:
    if not run.steps or run.steps[-1].nudged:
        return None
    if not run.steps[-1].attempts:
        return "interrupted" if run.steps[-1].reply.interrupted else "empty"
    return "repeating" if breakers.repetition(run, breakers.ROUNDS - 1) else None

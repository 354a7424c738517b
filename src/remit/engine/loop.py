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
from remit.engine.run_context import Drive
from remit.engine.run_hooks import sent_back
from remit.engine.spending import OverBudget, climb
from remit.engine.stop import DONE, Stop, failed, halted, in_time
from remit.engine.usage_feedback import checkpoint, judge_uses
from remit.guard import breakers
from remit.store.definitions.artifacts import prompt
from remit.store.fs.files import describe


async def drive_to_a_stop(drive: Drive) -> Run:
    """Drive the run until it ends or must wait. Whatever stops it, it can be resumed."""
    recorder = drive.recorder
    try:
        while True:
            stop = await _caught(drive, _under_contract(drive))
            if drive.parked and stop.status is Status.WAITING:  # not for the owner, so it has not stopped
                drive.shells.end_turn(drive, is_done=False)
                return drive.run
            if not await sent_back(drive, stop):
                break
        if stop.status is Status.DONE:
            drive.shells.end_turn(drive, is_done=True)
            stop = await _caught(drive, enforce.fulfil(drive, stop))
    except asyncio.CancelledError:
        _end(drive, ev.Stopped(status=Status.CANCELLED, reason="It was stopped."))
        raise
    if not drive.trying:  # one case must not teach the next
        judge_uses(recorder, stop)
    _end(drive, stop)
    return drive.run


async def drive_a_chore(drive: Drive, work: Callable[[Drive], Awaitable[ev.Stopped]]) -> Run:
    stop = ev.Stopped(status=Status.CANCELLED, reason="It was stopped.")
    try:
        stop = await _caught(drive, _timed(drive, work) if drive.run.contract.trigger else work(drive))
    finally:
        _end(drive, stop)
    return drive.run


async def _timed(drive: Drive, work: Callable[[Drive], Awaitable[ev.Stopped]]) -> ev.Stopped:
    """Nobody is there to stop it."""
    async with in_time(drive.run):
        return await work(drive)


def _end(drive: Drive, stop: ev.Stopped) -> None:
    if stop.status is not Status.WAITING:
        drive.shells.end_turn(drive, is_done=False)
        abandon(drive.recorder, drive.run.children)
    # A child's end is made durable by its parent's.
    drive.recorder.record(*checkpoint(drive.run, stop), stop, durable=not drive.parent)


async def _caught(drive: Drive, work: Awaitable[ev.Stopped]) -> ev.Stopped:
    try:
        return await work
    except Stop as stop:
        drive.run.trust = min(drive.run.trust, stop.trust)  # the event of its stop will carry this
        return stop.stopped
    except OverBudget as over:
        return halted(over.halt)
    except (ModelError, UsageError, ToolError) as error:
        return failed(Failure.MODEL if isinstance(error, ModelError) else Failure.INVALID, str(error))
    except Exception as error:
        if isinstance(error, StorageError) or not drive.parent:
            raise
        return failed(Failure.CRASH, f"It crashed: {describe(error)}")  # its parent is owed an ending


async def _under_contract(drive: Drive) -> ev.Stopped:
    drive.granted()
    async with in_time(drive.run):
        await enforce.preconditions(drive)
    while (stop := await drive.work(drive)).status is Status.DONE:
        async with in_time(drive.run):
            if verdict := await enforce.judge(drive, stop):
                if drive.trying and not drive.parent and verdict.status is Status.DONE:
                    await first_failure(drive, "case", drive.trying.checks, drive.run.last_words)
                return verdict
    return stop


async def converse(drive: Drive) -> ev.Stopped:
    """The work of an agent that is no team."""
    run = drive.run
    if run.conclusion is not None:
        return DONE
    await prepare(drive)
    if run.reported is not None and run.forgiven == len(run.steps):  # the owner has resumed it
        drive.recorder.record(ev.Nudged(why="resumed", text=prompt(drive.layout, "resumed")))
    async with in_time(run):
        return await _loop(drive)


async def _loop(drive: Drive) -> ev.Stopped:
    watched = "breakers" not in drive.waived
    while True:
        await dispatch(drive)
        heed_revocations(drive)
        retired = await enforce.is_retired(drive)
        if stop := DONE if retired else ending(drive.run, watched=watched):
            if stop.status is Status.DONE:
                await enforce.conclude(drive, retired=retired)
            return stop
        if "full" in drive.switches and drive.run.steps and pressure(drive.recorder.projection, drive.window) > FULL:
            return halted(breakers.Halt("full", "Its view is full."))
        if (why := _nudge(drive.run)) and (watched or why != "repeating"):
            drive.recorder.record(ev.Nudged(why=why, text=prompt(drive.layout, why)))
        await climb(drive)
        await make_room(drive)
        try:
            await step(drive, drive.recorder.projection.view())
        except ViewTooLongError:
            # The window is smaller than we were told, or our estimate is too low.
            drive.window = int(drive.window * min(1, 0.9 * pressure(drive.recorder.projection, drive.window)))
            if not await make_room(drive):
                raise
        drive.labels.catch_up()  # other runs write files too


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

"""The loop: settle the open calls, check for an ending, build the view, call the model."""

import asyncio

from remit.context.curator import pressure
from remit.core import events as ev
from remit.core.errors import ModelError, UsageError, ViewTooLongError
from remit.core.events import Status
from remit.core.run import Run
from remit.engine.compaction import make_room
from remit.engine.dispatch import dispatch
from remit.engine.drive import Drive
from remit.engine.hooking import sent_back
from remit.engine.learning import judge_uses
from remit.engine.preparation import prepare
from remit.engine.spending import OverBudget, climb
from remit.engine.step import step
from remit.guard import breakers
from remit.store.artifacts import prompt


async def drive_to_a_stop(drive: Drive) -> Run:
    """Drive the run until it ends or must wait. Whatever stops it, it can be resumed."""
    recorder = drive.recorder
    try:
        while await sent_back(drive, stop := await _work(drive)):
            pass
    except asyncio.CancelledError:
        drive.commands.stop(for_good=False)
        recorder.record(ev.Stopped(status=Status.CANCELLED, reason="It was stopped."), durable=True)
        raise
    if stop.status is not Status.WAITING:
        drive.commands.stop(for_good=stop.status is Status.DONE)
    judge_uses(recorder, stop)
    recorder.record(stop, durable=True)
    return drive.run


async def _work(drive: Drive) -> ev.Stopped:
    timer = asyncio.timeout(None)
    try:
        await prepare(drive)
        timer = asyncio.timeout(max(0.0, drive.run.limits.minutes * 60 - drive.run.seconds))
        async with timer:
            return await _loop(drive)
    except TimeoutError:
        if not timer.expired():
            raise
        return halted(breakers.out_of_time(drive.run))
    except OverBudget as over:
        return halted(over.halt)
    except (ModelError, UsageError) as error:
        return ev.Stopped(status=Status.FAILED, reason=str(error))


async def _loop(drive: Drive) -> ev.Stopped:
    while True:
        if not await dispatch(drive):
            return ev.Stopped(status=Status.WAITING, reason="It needs your approval.")
        if stop := ending(drive.run):
            return stop
        if why := _nudge(drive.run):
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


def ending(run: Run) -> ev.Stopped | None:
    """Pure, so that replay can ask again."""
    last = run.steps[-1] if run.steps else None
    if last and not (last.attempts or last.nudged or (reply := last.reply).interrupted) and reply.text.strip():
        reason = "The answer was cut short at the model's output limit." if reply.truncated else ""
        return ev.Stopped(status=Status.DONE, reason=reason)
    recent = run.steps[max(run.forgiven, len(run.steps) - 2) :]
    if len(recent) == 2 and not any(each.attempts or each.reply.text.strip() for each in recent):
        return ev.Stopped(status=Status.FAILED, reason="The model gave an empty reply twice.")
    return halted(halt) if (halt := breakers.check(run)) else None


def halted(halt: breakers.Halt) -> ev.Stopped:
    return ev.Stopped(status=Status.HALTED, breaker=halt.breaker, reason=halt.reason)


def _nudge(run: Run) -> str | None:
    if not run.steps or run.steps[-1].nudged:
        return None
    if not run.steps[-1].attempts:
        return "interrupted" if run.steps[-1].reply.interrupted else "empty"
    return "repeating" if breakers.repetition(run, breakers.ROUNDS - 1) else None

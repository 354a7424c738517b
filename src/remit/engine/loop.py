"""The loop: settle the open calls, check for an ending, build the view, call the model."""

import asyncio
from datetime import timedelta

from remit.context.curator import pressure
from remit.core import events as ev
from remit.core.errors import ModelError, UsageError, ViewTooLongError
from remit.core.events import Status
from remit.core.run import Run
from remit.engine.compaction import make_room
from remit.engine.dispatch import dispatch
from remit.engine.drive import Drive
from remit.engine.learning import judge_uses
from remit.engine.preparation import prepare
from remit.engine.step import step
from remit.guard import breakers
from remit.store.artifacts import prompt


async def drive_to_a_stop(drive: Drive) -> Run:
    """Drive the run until it ends or must wait. Whatever stops it, it can be resumed."""
    timer = asyncio.timeout(None)
    try:
        await prepare(drive)
        timer = asyncio.timeout(max(0.0, drive.run.limits.minutes * 60 - drive.run.seconds))
        async with timer:
            stop = await _loop(drive)
    except TimeoutError:
        if not timer.expired():
            raise
        stop = _halted(breakers.out_of_time(drive.run))
    except (ModelError, UsageError) as error:
        stop = ev.Stopped(status=Status.FAILED, reason=str(error))
    except asyncio.CancelledError:
        drive.recorder.record(ev.Stopped(status=Status.CANCELLED, reason="It was stopped."), durable=True)
        raise
    judge_uses(drive.recorder, stop)
    drive.recorder.record(stop, durable=True)
    return drive.run


async def _loop(drive: Drive) -> ev.Stopped:
    while True:
        if not await dispatch(drive):
            return ev.Stopped(status=Status.WAITING, reason="It needs your approval.")
        if stop := ending(drive.run) or over_limit(drive):
            return stop
        if why := _nudge(drive.run):
            drive.recorder.record(ev.Nudged(why=why, text=prompt(drive.layout, why)))
        await make_room(drive)
        try:
            await step(drive, drive.recorder.projection.view())
        except ViewTooLongError:
            # The window is smaller than we were told, or our estimate is too low.
            drive.window = min(
                drive.window, int(0.9 * drive.window * pressure(drive.recorder.projection, drive.window))
            )
            if not await make_room(drive):
                raise


def ending(run: Run) -> ev.Stopped | None:
    """Pure, so that replay can ask again."""
    if run.steps and not (reply := run.steps[-1].reply).calls and reply.text.strip() and not reply.interrupted:
        reason = "The answer was cut short at the model's output limit." if reply.truncated else ""
        return ev.Stopped(status=Status.DONE, reason=reason)
    recent = run.steps[max(run.forgiven, len(run.steps) - 2) :]
    if len(recent) == 2 and not any(each.attempts or each.reply.interrupted for each in recent):
        return ev.Stopped(status=Status.FAILED, reason="The model gave an empty reply twice.")
    return _halted(halt) if (halt := breakers.check(run)) else None


def _halted(halt: breakers.Halt) -> ev.Stopped:
    return ev.Stopped(status=Status.HALTED, breaker=halt.breaker, reason=halt.reason)


def over_limit(drive: Drive) -> ev.Stopped | None:
    budget, now = drive.settings.budget, drive.recorder.clock()
    windows = {"five_hour_usd": (5, budget.five_hour_usd), "week_usd": (7 * 24, budget.week_usd)}
    spending = {
        name: (drive.recorder.journal.spent_since(now - timedelta(hours=hours)), cap)
        for name, (hours, cap) in windows.items()
        if cap is not None
    }
    return _halted(halt) if (halt := breakers.caps(drive.run) or breakers.over_budget(spending)) else None


def _nudge(run: Run) -> str | None:
    if not run.steps or run.steps[-1].nudged:
        return None
    if not run.steps[-1].attempts:
        return "interrupted" if run.steps[-1].reply.interrupted else "empty"
    return "repeating" if breakers.repetition(run, breakers.ROUNDS - 1) else None

"""End a run, or make it wait, from however deep in its work."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import TypeVar

from remit.core import events as ev
from remit.core.events import Failure, Status
from remit.core.run import Run
from remit.core.trust import Trust
from remit.guard import breakers

T = TypeVar("T")
DONE = ev.Stopped(status=Status.DONE)
WAITING = ev.Stopped(status=Status.WAITING, reason="It needs your approval.")


class Stop(Exception):
    """Raised to stop the run with this event. `trust` is that of the reason's text."""

    def __init__(self, stopped: ev.Stopped, trust: Trust = Trust.VERIFIED) -> None:
        self.stopped = stopped
        self.trust = trust


def halted(halt: breakers.Halt) -> ev.Stopped:
    """Build the stop of a run that a limit or a breaker has halted."""
    return ev.Stopped(status=Status.HALTED, breaker=halt.breaker, reason=halt.reason)


def failed(failure: Failure, reason: str) -> ev.Stopped:
    """Build the stop of a run that has failed or been cancelled."""
    status = Status.CANCELLED if failure in (Failure.REVOKED, Failure.CANCELLED) else Status.FAILED
    return ev.Stopped(status=status, failure=failure, reason=reason)


@asynccontextmanager
async def time_limit(run: Run) -> AsyncIterator[None]:
    """Cancel the body and raise Stop when the run's minutes are used up."""
    timer = asyncio.timeout(max(0.0, run.limits.minutes * 60 - run.seconds))
    try:
        async with timer:
            yield
    except TimeoutError:
        if not timer.expired():
            raise
        raise Stop(halted(breakers.time_limit_halt(run))) from None


async def run_together(jobs: Iterable[Callable[[], Awaitable[T]]], at_once: int) -> list[T]:
    """Run the jobs side by side, and return their results in order.

    One that must wait for the owner lets the others finish first. Anything else that is raised cancels them all.
    """
    slots = asyncio.Semaphore(max(1, at_once))

    async def run_one(job: Callable[[], Awaitable[T]]) -> T | Stop:
        async with slots:
            try:
                return await job()
            except Stop as stop:
                if stop.stopped.status is not Status.WAITING:
                    raise
                return stop

    tasks = [asyncio.ensure_future(run_one(job)) for job in jobs]
    try:
        outcomes = await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    results = []
    for outcome in outcomes:
        if isinstance(outcome, Stop):
            raise outcome
        results.append(outcome)
    return results

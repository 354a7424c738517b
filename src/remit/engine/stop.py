"""End a run, or park it, from however deep in its work."""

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
    def __init__(self, stopped: ev.Stopped, trust: Trust = Trust.VERIFIED) -> None:
        """`trust` is that of the reason's text."""
        self.stopped, self.trust = stopped, trust


def halted(halt: breakers.Halt) -> ev.Stopped:
    return ev.Stopped(status=Status.HALTED, breaker=halt.breaker, reason=halt.reason)


def failed(failure: Failure, reason: str) -> ev.Stopped:
    status = Status.CANCELLED if failure in (Failure.REVOKED, Failure.CANCELLED) else Status.FAILED
    return ev.Stopped(status=status, failure=failure, reason=reason)


@asynccontextmanager
async def time_limit(run: Run) -> AsyncIterator[None]:
    timer = asyncio.timeout(max(0.0, run.limits.minutes * 60 - run.seconds))
    try:
        async with timer:
            yield
    except TimeoutError:
        if not timer.expired():
            raise
        raise Stop(halted(breakers.out_of_time(run))) from None


async def together(works: Iterable[Callable[[], Awaitable[T]]], at_once: int) -> list[T]:
    """One that must wait for the owner lets the others finish first. Anything else that is raised stops them all."""
    turns = asyncio.Semaphore(max(1, at_once))

    async def one(work: Callable[[], Awaitable[T]]) -> T | Stop:
        async with turns:
            try:
                return await work()
            except Stop as stop:
                if stop.stopped.status is not Status.WAITING:
                    raise
                return stop

    tasks = [asyncio.ensure_future(one(work)) for work in works]
    try:
        results = await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    if done := [each for each in results if isinstance(each, Stop)]:
        raise done[0]
    return [each for each in results if not isinstance(each, Stop)]

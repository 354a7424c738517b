"""The one event loop that a workspace's runs are on, and how other threads reach it."""

import asyncio
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from remit.core import threads
from remit.core.errors import UsageError

T = TypeVar("T")


class EventLoop:
    """The loop that a workspace's connections belong to: the program's while it has one open, or else our own."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._loop: asyncio.AbstractEventLoop | None = None
        self._own: tuple[asyncio.Event, Future[None]] | None = None  # what ends our loop, and its ending

    @contextmanager
    def held(self, loop: asyncio.AbstractEventLoop | None = None) -> Iterator[asyncio.AbstractEventLoop]:
        """Keep the workspace on `loop` meanwhile. Without `loop`, keep it on its current one, or start one."""
        with self._lock:
            if not self._users or not self._loop or self._loop.is_closed():
                self._loop = loop or self._start_own_loop()
            elif loop and loop is not self._loop:
                raise UsageError(
                    "This Workspace is in use on another event loop. Open it with `async with` on your main loop, "
                    "and use `run_sync` or `wait` from other threads."
                )
            self._users += 1
            home = self._loop
        try:
            yield home
        finally:
            with self._lock:
                self._users -= 1
                unused = None
                if not self._users:
                    unused = self._own
                    self._own = None
            if unused:
                stop, ended = unused
                home.call_soon_threadsafe(stop.set)
                if _running_loop() is not home:
                    ended.result()

    def _start_own_loop(self) -> asyncio.AbstractEventLoop:
        started = Future[asyncio.AbstractEventLoop]()
        stop = asyncio.Event()

        async def stay() -> None:
            started.set_result(asyncio.get_running_loop())
            await stop.wait()

        ended = threads.start(lambda: asyncio.run(stay()))
        wait(list[Future[Any]]([started, ended]), return_when="FIRST_COMPLETED")
        if ended.done():
            ended.result()  # raises the reason why there is no loop
        self._own = stop, ended
        return started.result()

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Run work on the loop, and block for its result. Ctrl-C cancels it, and is raised once it has cleaned up."""
        with self.held() as loop:
            if _running_loop() is loop:
                work.close()
                raise UsageError("Blocking here would stop the loop that has this Workspace open. Use `await`.")
            begun = Future[asyncio.Task[T]]()
            ended = threading.Event()

            def begin() -> None:
                task = loop.create_task(work)
                begun.set_result(task)
                task.add_done_callback(lambda _: ended.set())

            loop.call_soon_threadsafe(begin)
            try:
                _wait_for_event(ended, loop)
            except KeyboardInterrupt:
                loop.call_soon_threadsafe(lambda: begun.result().cancel())
                _wait_for_event(ended, loop)
                raise
            return begun.result().result()


def _wait_for_event(event: threading.Event, loop: asyncio.AbstractEventLoop) -> None:
    while not event.wait(0.2):
        if loop.is_closed() and not event.is_set():
            raise UsageError("The event loop that had this Workspace open has been closed.")


def _running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None

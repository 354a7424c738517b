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
    """Connections belong to a loop. It is that of the program while it has the workspace open, or else our own."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._loop: asyncio.AbstractEventLoop | None = None
        self._own: tuple[asyncio.Event, Future[None]] | None = None  # what ends our loop, and its ending

    @contextmanager
    def held(self, loop: asyncio.AbstractEventLoop | None = None) -> Iterator[asyncio.AbstractEventLoop]:
        """Without `loop`, whichever it is on."""
        with self._lock:
            if not self._users or not self._loop or self._loop.is_closed():
                self._loop = loop or self._start()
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
                own, self._own = (None, self._own) if self._users else (self._own, None)
            if own:
                home.call_soon_threadsafe(own[0].set)
                if _running() is not home:
                    own[1].result()

    def _start(self) -> asyncio.AbstractEventLoop:
        started, unwanted = Future[asyncio.AbstractEventLoop](), asyncio.Event()

        async def stay() -> None:
            started.set_result(asyncio.get_running_loop())
            await unwanted.wait()

        ended = threads.start(lambda: asyncio.run(stay()))
        wait(list[Future[Any]]([started, ended]), return_when="FIRST_COMPLETED")
        if ended.done():
            ended.result()  # why there is no loop
        self._own = unwanted, ended
        return started.result()

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Ctrl-C cancels the work, and is raised once that has put its affairs in order."""
        with self.held() as loop:
            if _running() is loop:
                work.close()
                raise UsageError("Blocking here would stop the loop that has this Workspace open. Use `await`.")
            begun, ended = Future[asyncio.Task[T]](), threading.Event()

            def begin() -> None:
                begun.set_result(task := loop.create_task(work))
                task.add_done_callback(lambda _: ended.set())

            loop.call_soon_threadsafe(begin)
            try:
                _until(ended, loop)
            except KeyboardInterrupt:
                loop.call_soon_threadsafe(lambda: begun.result().cancel())
                _until(ended, loop)
                raise
            return begun.result().result()


def _until(event: threading.Event, loop: asyncio.AbstractEventLoop) -> None:
    while not event.wait(0.2):
        if loop.is_closed() and not event.is_set():
            raise UsageError("The event loop that had this Workspace open has been closed.")


def _running() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None

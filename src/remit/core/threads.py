"""Blocking work that must not hold up Ctrl-C."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def start(work: Callable[[], T]) -> Future[T]:
    """Run on a daemon thread: unlike a pool's threads, it does not keep the process alive."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except SystemExit as error:  # in someone's function; asyncio would end the process for it
            future.set_exception(RuntimeError(f"it called sys.exit({error.code!r})"))
        except StopIteration:  # asyncio cannot pass it on, and would wait for ever
            future.set_exception(RuntimeError("it raised StopIteration"))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return future


async def in_thread(work: Callable[[], T]) -> T:
    return await asyncio.wrap_future(start(work))


def on_loop(receiver: Callable[[T], None]) -> Callable[[T], None]:
    """The receiver, callable from any thread but always run on this one."""
    loop, home = asyncio.get_running_loop(), threading.get_ident()

    def relay(value: T) -> None:
        if threading.get_ident() == home:
            receiver(value)
        elif not loop.is_closed():
            loop.call_soon_threadsafe(receiver, value)

    return relay

"""Run blocking work on threads, so that it does not hold up Ctrl-C."""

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
    """Run the work on a daemon thread, and wait for its result."""
    return await asyncio.wrap_future(start(work))


def on_loop(receiver: Callable[[T], None]) -> Callable[[T], None]:
    """Wrap the receiver so that any thread can call it, and it always runs on the current event loop."""
    loop = asyncio.get_running_loop()
    loop_thread = threading.get_ident()

    def relay(value: T) -> None:
        if threading.get_ident() == loop_thread:
            receiver(value)
        elif not loop.is_closed():
            loop.call_soon_threadsafe(receiver, value)

    return relay

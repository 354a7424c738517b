"""Print safely, and let Ctrl-C stop work cleanly."""

import asyncio
import json
import signal
import sys
import textwrap
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

from rich.console import Console
from rich.text import Text

from remit.core.formatting import one_line, visible
from remit.core.updates import Listener, ignore

if TYPE_CHECKING:
    from remit.api.options import Approver
    from remit.api.workspace import Workspace

T = TypeVar("T")
INTERRUPTED = 130


class Interrupted(Exception):
    """A signal stopped the work. `fatal` is for those that mean the whole program."""

    def __init__(self, *, fatal: bool) -> None:
        self.fatal = fatal


def safe(text: str) -> str:
    """What a model or a file says must never steer the terminal."""
    return visible(text)


@dataclass
class Remote:
    """The terminal of a command that was handed to the service."""

    workspace: "Workspace"
    folder: Path
    environment: Mapping[str, str]
    out: TextIO
    err: TextIO
    size: tuple[int, int] | None
    approver: "Approver | None"  # if somebody is there
    piped: bytes = b""
    on: Listener = ignore


remote: ContextVar[Remote | None] = ContextVar("remote", default=None)


def here() -> Path:
    return handed.folder if (handed := remote.get()) else Path.cwd()


def console(*, stderr: bool = False) -> Console:
    plain: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}
    if not (handed := remote.get()):
        return Console(stderr=stderr, **plain)
    width, height = (
        int(n) if (n := handed.environment.get(name, "")).isdecimal() else size
        for name, size in zip(("COLUMNS", "LINES"), handed.size or (80, 25), strict=True)
    )
    file = handed.err if stderr else handed.out
    return Console(
        file=file, width=width or 80, height=height or 25, legacy_windows=False, _environ=handed.environment, **plain
    )


def print_plain(text: str) -> None:
    print(text, file=handed.out if (handed := remote.get()) else sys.stdout)


def say(text: str, style: str = "", *, stderr: bool = False) -> None:
    out = console(stderr=stderr)
    out.print(Text(safe(text), style), soft_wrap=not out.is_terminal)


def complain(text: str) -> None:
    say(f"remit: {text}", "red", stderr=True)


def print_json(value: object) -> None:
    print_plain(json.dumps(value, default=str))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, wrap: bool = False) -> None:
    """A line for each row, so that it can be piped. The last column takes the room that is left."""
    out = console()
    lines = [list(header), *([one_line(str(cell), 400) for cell in row] for row in rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    for number, line in enumerate(lines):
        text = Text("  ".join(map(str.ljust, line, widths)).rstrip(), "" if number else "bold")
        indent = sum(widths[:-1]) + 2 * len(widths[:-1])
        if out.is_terminal and wrap and out.width - indent > 15:
            text.plain = text.plain[:indent] + f"\n{' ' * indent}".join(textwrap.wrap(line[-1], out.width - indent))
        elif out.is_terminal and not wrap:
            text.truncate(out.width, overflow="ellipsis")
        out.print(text, soft_wrap=True)


def attended() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


async def interruptible(work: Awaitable[T]) -> T:
    """A signal cancels the work, which gets to record that and end its processes."""
    task, loop = asyncio.ensure_future(work), asyncio.get_running_loop()
    received: list[int] = []

    def stop(number: int, frame: object) -> None:
        if not received:
            loop.call_soon_threadsafe(task.cancel)
        received.append(number)

    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # One that is ignored, as under nohup, stays so. The service cancels a handed command itself.
    numbers = [each for each in numbers if signal.getsignal(each) is not signal.SIG_IGN and not remote.get()]
    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        return await task
    except asyncio.CancelledError:
        raise Interrupted(fatal=received != [signal.SIGINT] * len(received)) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def wait_for(work: Awaitable[T]) -> T:
    return asyncio.run(interruptible(work))

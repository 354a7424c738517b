"""Print safely, and let Ctrl-C stop work cleanly."""

import asyncio
import json
import signal
import sys
import textwrap
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

from rich.console import Console
from rich.text import Text

from remit.core.formatting import one_line, visible
from remit.core.updates import Listener, ignore

if TYPE_CHECKING:
    from remit.api.run_options import Approver
    from remit.api.workspace import Workspace

T = TypeVar("T")


class Interrupted(Exception):
    """A signal stopped the work. It is `fatal` if the signal is meant to end the whole program."""

    def __init__(self, *, fatal: bool) -> None:
        self.fatal = fatal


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
    choose: Callable[[str, list[str]], Awaitable[str | None]] | None = None  # `prompts.choose`, if somebody is there


remote: ContextVar[Remote | None] = ContextVar("remote", default=None)


def current_folder() -> Path:
    terminal = remote.get()
    return terminal.folder if terminal else Path.cwd()


def console(*, stderr: bool = False) -> Console:
    plain: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}
    terminal = remote.get()
    if not terminal:
        return Console(stderr=stderr, **plain)
    width, height = terminal.size or (80, 25)
    return Console(
        file=terminal.err if stderr else terminal.out,
        width=_number_in(terminal.environment, "COLUMNS", width) or 80,
        height=_number_in(terminal.environment, "LINES", height) or 25,
        legacy_windows=False,
        _environ=terminal.environment,
        **plain,
    )


def _number_in(environment: Mapping[str, str], name: str, default: int) -> int:
    value = environment.get(name, "")
    return int(value) if value.isdecimal() else default


def print_plain(text: str) -> None:
    terminal = remote.get()
    print(text, file=terminal.out if terminal else sys.stdout)


def say(text: str, style: str = "", *, stderr: bool = False) -> None:
    """Print text with its control characters spelt out, so that a model or a file cannot steer the terminal."""
    out = console(stderr=stderr)
    out.print(Text(visible(text), style), soft_wrap=not out.is_terminal)


def print_error(text: str) -> None:
    say(f"remit: {text}", "red", stderr=True)


def print_json(value: object) -> None:
    print_plain(json.dumps(value, default=str))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, wrap: bool = False) -> None:
    """Print one line for each row, so that it can be piped. The last column takes the room that is left."""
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


def is_attended() -> bool:
    """Whether somebody is at the terminal to answer questions."""
    return bool(sys.stdin and sys.stdin.isatty())


async def run_interruptibly(work: Awaitable[T]) -> T:
    """Await the work. A signal cancels it, so that it can record that and end its processes."""
    task = asyncio.ensure_future(work)
    loop = asyncio.get_running_loop()
    received: list[int] = []

    def stop(number: int, frame: object) -> None:
        if not received:
            loop.call_soon_threadsafe(task.cancel)
        received.append(number)

    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # One that is ignored, as under nohup, stays so. The service cancels a handed command itself.
    numbers = [number for number in numbers if signal.getsignal(number) is not signal.SIG_IGN and not remote.get()]
    old_handlers = {number: signal.signal(number, stop) for number in numbers}
    try:
        return await task
    except asyncio.CancelledError:
        raise Interrupted(fatal=any(number != signal.SIGINT for number in received)) from None
    finally:
        for number, handler in old_handlers.items():
            signal.signal(number, handler)


def run_blocking(work: Awaitable[T]) -> T:
    """Run async work from a command that is not async."""
    return asyncio.run(run_interruptibly(work))

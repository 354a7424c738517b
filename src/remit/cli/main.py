"""The entry point: parse the command, run it, and turn its outcome into an exit status."""

import asyncio
import difflib
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from inspect import BoundArguments, iscoroutine
from typing import Any

from cyclopts import App, CycloptsError, UnusedCliTokensError

from remit.cli.registry import app_for
from remit.cli.ui.terminal import INTERRUPTED, Interrupted, complain
from remit.core.errors import HaltedError, RemitError, UsageError
from remit.store.fs.files import describe

_WITH_VALUE = ("-w", "--workspace", "-m", "--model")


def _hoisted(tokens: Sequence[str]) -> tuple[App, list[str]]:
    """What parses them, and the words for it: `remit -w X run Y` means `remit run Y -w X`."""
    at = 0
    while at < len(tokens) and (tokens[at] == "--json" or tokens[at].partition("=")[0] in _WITH_VALUE):
        at += 2 if tokens[at] in _WITH_VALUE else 1
    app = app_for(*tokens[at : at + 1])
    commands, _, rest = app.parse_commands(tokens[at:])
    return app, [*commands, *tokens[:at], *rest]


def _misuse(error: CycloptsError) -> str:
    error.verbose = False
    if not isinstance(error, UnusedCliTokensError) or not error.unused_tokens:
        return f"{error} See `remit --help`."
    word = error.unused_tokens[0]
    if error.command_chain:
        return f'"{word}" is one word too many. See `remit {" ".join(error.command_chain)} --help`.'
    near = difflib.get_close_matches(word, list(app_for()), n=1)
    return f'There is no command "{word}". ' + (f'Did you mean "{near[0]}"?' if near else 'To ask: remit run "TEXT".')


def parsed(tokens: Sequence[str]) -> tuple[Callable[..., Any], BoundArguments]:
    app, words = _hoisted(tokens)
    command, given, _ = app.parse_args(words, exit_on_error=False, print_error=False)
    return command, given


def status_for(error: BaseException) -> int:
    """Say what went wrong. A bug is raised again."""
    if isinstance(error, Interrupted | KeyboardInterrupt):
        return INTERRUPTED
    if not isinstance(error, CycloptsError | RemitError | OSError):
        raise error
    if not isinstance(error, BrokenPipeError):  # as with `remit runs | head`
        complain(
            _misuse(error) if isinstance(error, CycloptsError) else describe(error) + "." * isinstance(error, OSError)
        )
    return 2 if isinstance(error, CycloptsError | UsageError) else 4 if isinstance(error, HaltedError) else 1


def execute(tokens: Sequence[str]) -> int:
    tokens = [*tokens[1:], "--help"] if list(tokens[:1]) == ["help"] else tokens
    try:
        app, words = _hoisted(tokens)
        result = app(words, exit_on_error=False, print_error=False)
        return int((asyncio.run(result) if iscoroutine(result) else result) or 0)
    except (Exception, KeyboardInterrupt) as error:
        return status_for(error)


def main() -> None:
    # A Windows task has no console.
    sys.stdout, sys.stderr = (each or open(os.devnull, "w") for each in (sys.stdout, sys.stderr))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace", line_buffering=True)
    status = execute(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError:  # already reported; Python would do so again on its way out
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = status or 1
    gc.freeze()  # a last collection over the provider's library would only delay the exit
    sys.exit(status)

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

from remit.cli import exit_status
from remit.cli.registry import app_for
from remit.cli.ui.terminal import Interrupted, print_error
from remit.core.errors import HaltedError, RemitError, UsageError
from remit.present.text import describe_error

_OPTIONS_WITH_VALUE = ("-w", "--workspace", "-m", "--model")


def _move_options_back(tokens: Sequence[str]) -> tuple[App, list[str]]:
    """Turn `remit -w X run Y` into `remit run -w X Y`. Return the app that parses it, and the words."""
    start = 0
    while start < len(tokens) and (tokens[start] == "--json" or tokens[start].partition("=")[0] in _OPTIONS_WITH_VALUE):
        start += 2 if tokens[start] in _OPTIONS_WITH_VALUE else 1
    app = app_for(*tokens[start : start + 1])
    commands, _, rest = app.parse_commands(tokens[start:])
    return app, [*commands, *tokens[:start], *rest]


def _describe_misuse(error: CycloptsError) -> str:
    error.verbose = False
    if not isinstance(error, UnusedCliTokensError) or not error.unused_tokens:
        return f"{error} See `remit --help`."
    word = error.unused_tokens[0]
    if error.command_chain:
        return f'"{word}" is one word too many. See `remit {" ".join(error.command_chain)} --help`.'
    near = difflib.get_close_matches(word, list(app_for()), n=1)
    return f'There is no command "{word}". ' + (f'Did you mean "{near[0]}"?' if near else 'To ask: remit run "TEXT".')


def parse_command(tokens: Sequence[str]) -> tuple[Callable[..., Any], BoundArguments]:
    app, words = _move_options_back(tokens)
    command, arguments, _ = app.parse_args(words, exit_on_error=False, print_error=False)
    return command, arguments


def report_error(error: BaseException) -> int:
    """Print what went wrong, and return the exit status for it. A bug is raised again."""
    if isinstance(error, Interrupted | KeyboardInterrupt):
        return exit_status.INTERRUPTED
    if isinstance(error, CycloptsError):
        print_error(_describe_misuse(error))
        return exit_status.WRONG_USAGE
    if isinstance(error, OSError):
        if not isinstance(error, BrokenPipeError):  # as with `remit runs | head`
            print_error(f"{describe_error(error)}.")
        return exit_status.FAILED
    if not isinstance(error, RemitError):
        raise error
    print_error(describe_error(error))
    if isinstance(error, UsageError):
        return exit_status.WRONG_USAGE
    return exit_status.HALTED if isinstance(error, HaltedError) else exit_status.FAILED


def execute(tokens: Sequence[str]) -> int:
    """Run a command, and return its exit status."""
    if tokens and tokens[0] == "help":
        tokens = [*tokens[1:], "--help"]
    try:
        app, words = _move_options_back(tokens)
        result = app(words, exit_on_error=False, print_error=False)
        if iscoroutine(result):
            result = asyncio.run(result)
        return int(result or exit_status.OK)
    except (Exception, KeyboardInterrupt) as error:
        return report_error(error)


def main() -> None:
    # A Windows task has no console.
    sys.stdout, sys.stderr = (stream or open(os.devnull, "w") for stream in (sys.stdout, sys.stderr))  # noqa: SIM115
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

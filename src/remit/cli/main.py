"""The entry point: parse the command, run it, and turn its outcome into an exit status."""

import asyncio
import difflib
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from inspect import BoundArguments, iscoroutine
from typing import Any

from cyclopts import App, CycloptsError, Group, Parameter, UnusedCliTokensError

from remit.api.evolution import HaltedError
from remit.cli import (
    actions,
    agents,
    callers,
    cluster,
    evolving,
    finding,
    guarding,
    lab,
    looking,
    memory,
    moving,
    patching,
    running,
    servers,
    serving,
    setup,
    skills,
    spending,
    tasks,
    telegram,
    tending,
    triggers,
)
from remit.cli.terminal import INTERRUPTED, Interrupted, complain
from remit.core.errors import RemitError, UsageError
from remit.store.files import describe

app = App(
    name="remit",
    help="An agent you can leave running. With no command, it opens a chat.",
    version=lambda: version("remit"),
    default_parameter=Parameter(negative=(), show_default=False),
    help_format="plaintext",
    result_action="return_value",
)
app.default(running.chat)
servers.app.command(callers.serve_mcp, name="serve")
_COMMANDS: dict[str, tuple[Any, ...]] = {
    "Work": (running.run, running.resume, looking.approvals, running.approve, running.reject, looking.undo),
    "Always on": (
        serving.serve,
        serving.open_console,
        triggers.app,
        actions.app,
        actions.notices,
        telegram.app,
        serving.app,
    ),
    "Delegate": (agents.agents, agents.teams, agents.contract, tasks.app, running.fork, looking.land, agents.revoke),
    "Look back": (
        looking.runs,
        looking.show,
        spending.stats,
        looking.why,
        finding.context,
        looking.replay,
        looking.verify,
    ),
    "Memory": (memory.app, memory.ingest),
    "Library": (finding.find, skills.app, servers.app, finding.index),
    "Improve": (
        evolving.cases,
        evolving.evaluate,
        evolving.evolve,
        tending.history,
        tending.tidy,
        tending.health,
        tending.design,
        lab.app,
    ),
    "Fit in": (moving.import_from, moving.held, callers.app, callers.acp, moving.export, moving.backup, moving.restore),
    "Many machines": (cluster.cluster, cluster.migrate, cluster.worker, cluster.workers),
    "Guard": (patching.app, guarding.rules, guarding.trust, spending.budget, spending.cost, guarding.secrets),
    "Set up": (setup.init, setup.doctor, setup.completion),
}
_NAMES: dict[Any, str] = {evolving.evaluate: "eval", serving.open_console: "open", moving.import_from: "import"}
for _title, _functions in _COMMANDS.items():
    _group = Group.create_ordered(_title)
    for _place, _function in enumerate(_functions):
        if isinstance(_function, App):
            _function.group, _function.sort_key = (_group,), _place
            app.command(_function)
        else:
            app.command(_function, name=_NAMES.get(_function), group=_group, sort_key=_place)

_WITH_VALUE = ("-w", "--workspace", "-m", "--model")


def _hoisted(tokens: Sequence[str]) -> list[str]:
    """`remit -w X run Y` means `remit run Y -w X`."""
    at = 0
    while at < len(tokens) and (tokens[at] == "--json" or tokens[at].partition("=")[0] in _WITH_VALUE):
        at += 2 if tokens[at] in _WITH_VALUE else 1
    commands, _, rest = app.parse_commands(tokens[at:])
    return [*commands, *tokens[:at], *rest]


def _misuse(error: CycloptsError) -> str:
    error.verbose = False
    if not isinstance(error, UnusedCliTokensError) or not error.unused_tokens:
        return f"{error} See `remit --help`."
    word = error.unused_tokens[0]
    if error.command_chain:
        return f'"{word}" is one word too many. See `remit {" ".join(error.command_chain)} --help`.'
    near = difflib.get_close_matches(word, list(app), n=1)
    return f'There is no command "{word}". ' + (f'Did you mean "{near[0]}"?' if near else 'To ask: remit run "TEXT".')


def parsed(tokens: Sequence[str]) -> tuple[Callable[..., Any], BoundArguments]:
    command, given, _ = app.parse_args(_hoisted(tokens), exit_on_error=False, print_error=False)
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
    tokens = ["--help"] if list(tokens) == ["help"] else tokens
    try:
        result = app(_hoisted(tokens), exit_on_error=False, print_error=False)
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

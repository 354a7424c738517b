"""`remit doctor`: try each thing that a run needs, and report what does not work."""

import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from remit.api import doctor_connections
from remit.api.agents import Agents
from remit.core.errors import RemitError
from remit.core.formatting import counted
from remit.core.model import Model, Reply
from remit.core.threads import on_loop
from remit.core.updates import Delta, Listener, Update
from remit.core.view import Message, View
from remit.guard.rules import compile_rules
from remit.guard.sandbox import loopback, sandbox
from remit.guard.sandbox.processes import shell_program
from remit.models.registry import model_names_for
from remit.models.retry import Fallback
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.store.config import settings_file
from remit.store.config.settings import ModelOptions, Settings
from remit.store.definitions.artifacts import prompt
from remit.store.fs import conflicted_copies
from remit.store.fs.layout import Layout
from remit.store.journal import verify
from remit.store.journal.damage import DamagedError
from remit.tools.read import READ

PROBE_FILE = "notes/parcel.txt"


@dataclass(frozen=True)
class Finding:
    """One line of the report."""

    subject: str
    state: Literal["ok", "note", "problem"]
    text: str


async def run_doctor(layout: Layout, model: str | None, fix: bool, listener: Listener) -> AsyncIterator[Finding]:
    """Check the workspace, its settings, its connections and its models.

    With `fix`, a model that only works with schema-constrained calls is set to use them.
    """
    try:
        runtime = Runner(layout, ())
        result = verify.verify(layout.state)
    except RemitError as error:
        yield Finding("workspace", "problem", str(error))
        return
    yield Finding("workspace", "ok", str(layout.root))
    if result.problem:
        yield Finding("journal", "problem", str(DamagedError(layout.state, result.problem)))
        return
    yield Finding("journal", "ok", f"{result.events:,} events, intact")
    for _, text in conflicted_copies.in_workspace(layout):
        yield Finding("files", "note", text)
    yield _check_shell()
    if not (find_spec("mammoth") and find_spec("openpyxl")):
        yield Finding("documents", "note", "Word and Excel files need the `office` extra.")
    try:
        settings = runtime.settings
        rules = compile_rules(settings.rules, layout, Path.cwd(), ())
    except RemitError as error:
        yield Finding("settings", "problem", str(error))
        return
    yield Finding("settings", "ok", counted(len(rules), "rule") if layout.settings.exists() else "the defaults")
    yield _check_sandbox(settings)
    for finding in _check_agent_files(runtime):
        yield finding
    async for subject, ok, text in doctor_connections.check_connections(runtime):
        yield Finding(subject, "ok" if ok else "problem", text)

    def without_deltas(update: Update) -> None:
        if not isinstance(update, Delta):
            listener(update)

    async with runtime.connected():
        for name in model_names_for(model, settings):
            try:
                async for finding in _check_model(runtime, name, settings, fix, on_loop(without_deltas)):
                    yield finding
            except RemitError as error:
                yield Finding("model", "problem", str(error))


def _check_shell() -> Finding:
    program = shell_program()
    if program:
        return Finding("shell", "ok", program)
    return Finding("shell", "note", "None found. On Windows, install Git for Windows.")


def _check_sandbox(settings: Settings) -> Finding:
    if settings.sandbox.container:
        return Finding("sandbox", "note", "The container is the sandbox, so commands run unconfined and unasked.")
    why_none = sandbox.why_unavailable() if settings.sandbox.enabled else "It is turned off in the settings."
    if why_none:
        return Finding("sandbox", "note", f"None, so every command asks. {why_none}")
    problem = loopback.find_problem()
    if problem:
        return Finding("sandbox", "problem", f"It holds, but its commands cannot download or share ports. {problem}")
    return Finding("sandbox", "ok", "it holds")


def _check_agent_files(runtime: Runner) -> Iterator[Finding]:
    agents = Agents(runtime, runtime.layout.working_folder(Path.cwd()), lambda options: RunOptions())
    for file in (*agents.all(), *agents.contracts()):
        if file.problem:
            yield Finding("agents", "problem", file.problem)
        elif file.agent:
            for warning in file.agent.warnings:
                yield Finding("agents", "note", warning)


async def _check_model(
    runtime: Runner, name: str, settings: Settings, fix: bool, listener: Listener
) -> AsyncIterator[Finding]:
    """Check that the model answers, that its price is known, and that it calls tools."""
    model = runtime.model_registry.model(name, settings)
    window = await model.window(listener)
    started = time.monotonic()
    reply = await _ask_for_read_call(model, runtime.layout, settings, listener)
    seconds = time.monotonic() - started
    yield Finding("model", "ok", f"{name} answered in {seconds:.1f} s; its window is {window:,} tokens")
    if reply.usage.cost_usd is None:
        yield Finding("price", "note", f'Unknown, so caps in dollars cannot stop it. Set [prices."{reply.model}"].')
    if _has_read_call(reply):
        yield Finding("tool calls", "ok", "it called a tool when asked to")
    else:
        yield await _try_schema_calls(runtime, name, settings, fix, listener)


async def _try_schema_calls(runtime: Runner, name: str, settings: Settings, fix: bool, listener: Listener) -> Finding:
    """For a model that called no tool, find out whether it does when a schema constrains its reply."""
    constrained = runtime.model_registry.model(name, settings, tool_calls="schema")
    was_constrained = settings.models.get(name, ModelOptions()).tool_calls == "schema"
    if was_constrained or not _has_read_call(await _ask_for_read_call(constrained, runtime.layout, settings, listener)):
        return Finding("tool calls", "problem", f"{name} called no tool, even under a schema. It can only answer.")
    if fix:
        settings_file.update(runtime.layout.settings, {("models", name, "tool_calls"): "schema"})
        return Finding("tool calls", "ok", f"{name} ignores tools, so it is now set to schema-constrained calls")
    advice = f'`remit doctor --fix` sets tool_calls = "schema" under [models."{name}"], which works.'
    return Finding("tool calls", "problem", f"{name} accepts tools and ignores them. {advice}")


async def calls_tools(model: Model, layout: Layout, settings: Settings, listener: Listener) -> bool:
    """Ask the model to read a file, and return whether it calls the tool. Raises ModelError."""
    await model.window(listener)
    return _has_read_call(await _ask_for_read_call(model, layout, settings, listener))


async def _ask_for_read_call(model: Model, layout: Layout, settings: Settings, listener: Listener) -> Reply:
    view = View("", (READ.spec,), (Message("user", prompt(layout, "doctor", path=PROBE_FILE)),))
    return await Fallback([model], settings).reply(view, listener)


def _has_read_call(reply: Reply) -> bool:
    return any(call.name == READ.name and "path" in call.arguments for call in reply.calls)

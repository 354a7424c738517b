"""Find out what would stand in a run's way, by trying it."""

import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from remit.api import connection_checks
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
from remit.models.registry import names_for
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
    subject: str
    state: Literal["ok", "note", "problem"]
    text: str


async def examine(layout: Layout, model: str | None, fix: bool, listener: Listener) -> AsyncIterator[Finding]:
    """With `fix`, a model that only works with schema-constrained calls is set to use them."""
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
    yield _shell()
    if not (find_spec("mammoth") and find_spec("openpyxl")):
        yield Finding("documents", "note", "Word and Excel files need the `office` extra.")
    try:
        settings = runtime.settings
        rules = compile_rules(settings.rules, layout, Path.cwd(), ())
    except RemitError as error:
        yield Finding("settings", "problem", str(error))
        return
    yield Finding("settings", "ok", counted(len(rules), "rule") if layout.settings.exists() else "the defaults")
    yield _sandbox(settings)
    files = Agents(runtime, layout.working_folder(Path.cwd()), lambda options: RunOptions())
    for each in (*files.all(), *files.contracts()):
        for text in (each.problem,) if each.problem else each.agent.warnings if each.agent else ():
            yield Finding("agents", "problem" if each.problem else "note", text)

    async for subject, sound, text in connection_checks.check_connections(runtime):
        yield Finding(subject, "ok" if sound else "problem", text)

    def notices(update: Update) -> None:
        if not isinstance(update, Delta):
            listener(update)

    async with runtime.connected():
        for name in names_for(model, settings):
            try:
                async for finding in _model(runtime, name, settings, fix, on_loop(notices)):
                    yield finding
            except RemitError as error:
                yield Finding("model", "problem", str(error))


def _sandbox(settings: Settings) -> Finding:
    if settings.sandbox.container:
        return Finding("sandbox", "note", "The container is the sandbox, so commands run unconfined and unasked.")
    lacking = sandbox.missing() if settings.sandbox.enabled else "It is turned off in the settings."
    if lacking:
        return Finding("sandbox", "note", f"None, so every command asks. {lacking}")
    if problem := loopback.problem():
        return Finding("sandbox", "problem", f"It holds, but its commands cannot download or share ports. {problem}")
    return Finding("sandbox", "ok", "it holds")


def _shell() -> Finding:
    program = shell_program()
    return Finding("shell", "ok" if program else "note", program or "None found. On Windows, install Git for Windows.")


async def _probe(model: Model, layout: Layout, settings: Settings, listener: Listener) -> Reply:
    view = View("", (READ.spec,), (Message("user", prompt(layout, "doctor", path=PROBE_FILE)),))
    return await Fallback([model], settings).reply(view, listener)


def _called(reply: Reply) -> bool:
    return any(call.name == READ.name and "path" in call.arguments for call in reply.calls)


async def _model(
    runtime: Runner, name: str, settings: Settings, fix: bool, listener: Listener
) -> AsyncIterator[Finding]:
    layout, model = runtime.layout, runtime.model_registry.model(name, settings)
    window, began = await model.window(listener), time.monotonic()
    reply = await _probe(model, layout, settings, listener)
    yield Finding(
        "model", "ok", f"{name} answered in {time.monotonic() - began:.1f} s; its window is {window:,} tokens"
    )
    if reply.usage.cost_usd is None:
        yield Finding("price", "note", f'Unknown, so caps in dollars cannot stop it. Set [prices."{reply.model}"].')
    if _called(reply):
        yield Finding("tool calls", "ok", "it called a tool when asked to")
        return
    constrained = runtime.model_registry.model(name, settings, tool_calls="schema")
    if settings.models.get(name, ModelOptions()).tool_calls == "schema" or not _called(
        await _probe(constrained, layout, settings, listener)
    ):
        yield Finding("tool calls", "problem", f"{name} called no tool, even under a schema. It can only answer.")
    elif fix:
        settings_file.update(layout.settings, {("models", name, "tool_calls"): "schema"})
        yield Finding("tool calls", "ok", f"{name} ignores tools, so it is now set to schema-constrained calls")
    else:
        advice = f'`remit doctor --fix` sets tool_calls = "schema" under [models."{name}"], which works.'
        yield Finding("tool calls", "problem", f"{name} accepts tools and ignores them. {advice}")

"""Ask the gate about written calls as a run of the main agent would, without recording anything."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from remit.core import events as ev
from remit.core.contract import Contract
from remit.core.errors import ToolError, UsageError
from remit.core.policy import DOWNLOAD, Action, Decision
from remit.core.run import CallState
from remit.core.tool import Output, Tool, ToolContext
from remit.core.trust import Trust
from remit.core.view import Call
from remit.engine.calls import authorize
from remit.engine.calls.resolved_call import ResolvedCall
from remit.engine.recorder import Recorder, new_id
from remit.engine.run_context import RunContext
from remit.guard.actions import parse_written_call
from remit.models.scripted import no_model
from remit.runtime.run_setup import RunOptions, build_run_context
from remit.runtime.runner import Runner


class _UnsavedRecorder(Recorder):
    def _append(self, events: Sequence[ev.Event], durable: bool) -> None:
        for event in events:
            self.apply(event)


async def _never_run(arguments: dict[str, Any], context: ToolContext) -> Output:
    raise AssertionError("A tested call is not run.")


async def judge_written(
    runtime: Runner, folder: Path, calls: Sequence[str], trust: Trust, more: Mapping[str, Any]
) -> tuple[Action, Decision]:
    """Return the decision on the last call, as if made after the others. `more` adds to its arguments."""
    recorder = _UnsavedRecorder(runtime.journal, runtime.secrets(), runtime.clock)
    name = new_id()
    contract = Contract(intent="Test the rules", folder=str(folder))
    async with runtime.connected():
        context, configured = build_run_context(runtime, recorder, name, contract, RunOptions(no_model()))
        recorder.start(name, ev.Started(contract=contract), trust)
        recorder.record(configured)
        earlier: list[Action] = []
        for text in calls[:-1]:
            earlier.append((await _judge(context, text, {}, earlier))[0])
        return await _judge(context, calls[-1], more, earlier)


async def _judge(
    context: RunContext, text: str, more: Mapping[str, Any], earlier: list[Action]
) -> tuple[Action, Decision]:
    try:
        name, effect, arguments = parse_written_call(text)
        call = Call(id=f"call {len(earlier)}", name=name, arguments={**arguments, **more})
        with suppress(ToolError):
            tool, checked = context.toolbox.resolve(call, runtime=name == DOWNLOAD)
            return await authorize.preview_decision(context, ResolvedCall(CallState(call), tool, checked), earlier)
        # The owner may leave out arguments, or name a tool or a draft that is not there yet.
        tool = context.toolbox.named(name) or Tool(name, "", {}, effect, _never_run)
        arguments = dict(call.arguments)
        if tool.names_file:
            arguments["path"] = tool.names_file(arguments)
        return await authorize.preview_decision(
            context, ResolvedCall(CallState(call), replace(tool, shows=None), arguments), earlier
        )
    except KeyError as error:
        raise UsageError(f'"{text}" needs its {error.args[0]}.') from error
    except (ValueError, ToolError) as error:
        raise UsageError(str(error)) from error

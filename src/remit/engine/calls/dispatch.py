"""The one path by which a tool call takes effect: resolve it, authorize it, record, run it, and record again."""

import asyncio
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from remit.core import events as ev
from remit.core.errors import StorageError, ToolError
from remit.core.policy import Action, Reviewed
from remit.core.run import CallState
from remit.core.tool import Effect, Output
from remit.core.truncate import clip
from remit.core.trust import Trust
from remit.engine.calls import action_sheet_guard, cheaper_tool_hints, interrupted_calls, tool_conditions
from remit.engine.calls.authorize import authorize
from remit.engine.calls.refusals import CUT_OFF
from remit.engine.calls.resolved_call import ResolvedCall
from remit.engine.calls.tool_context import CallContext
from remit.engine.recorder import Recorder
from remit.engine.run_context import LARGEST_OUTPUT, RunContext
from remit.engine.run_hooks import run_hooks
from remit.engine.shell.runner import CommandCancelled
from remit.engine.stop import WAITING, Stop, run_together
from remit.engine.tool_usage_feedback import record_recalled_notes
from remit.guard.hooks import HookResult, describe_tool_call
from remit.store.definitions.artifacts import prompt
from remit.store.fs.files import describe_error

MAX_BATCH = 8  # calls that run together


async def dispatch(context: RunContext) -> None:
    """Run the last step's open calls. Raises Stop if some must wait for the owner first."""
    await _run_calls(context, context.run.open_calls)


async def make_inner_call(
    context: RunContext, call: str, by: ev.Maker, name: str, arguments: dict[str, Any]
) -> CallState:
    """Make a call that is in no reply of the model. It is made once for its id, however often the run resumes."""
    if call not in context.run.inner:
        context.recorder.record(ev.InnerCallMade(call=call, by=by, name=name, arguments=arguments))
    state = context.run.inner[call]
    if not state.result:
        await _run_calls(context, [state])
    return state


def close_open_calls(recorder: Recorder) -> None:
    """Give every open call a result before the conversation moves on. A provider rejects a call that has none."""
    for state in recorder.run.open_calls:
        if state.paused:
            text = "Error: It was stopped part-way: it waited for leave to download, and the owner moved on."
            recorder.record(ev.Finished(call=state.call.id, outcome="error", text=text))
        elif state.began and not state.began.repeatable:
            recorder.record(ev.Finished(call=state.call.id, outcome="cut", text=CUT_OFF))
        else:
            recorder.record(ev.Finished(call=state.call.id, outcome="skipped", text="Not run: the owner moved on."))


async def _run_calls(context: RunContext, states: list[CallState]) -> None:
    for name in {_tool_name(state) for state in states}:
        await context.toolbox.servers.relist_if_missing(name)
    is_waiting = False
    for batch in _split_into_batches(context, _resolve_all(context, states)):
        if len(batch) == 1 and not is_waiting:
            # In a task of its own, like the calls of a batch, so that no tool can swallow the run's cancellation.
            [is_waiting] = await run_together([partial(_run_alone, context, batch[0])], 1)
        else:
            is_waiting = await _run_batch(context, batch, is_waiting=is_waiting)
    if is_waiting:
        raise Stop(WAITING)


async def _run_alone(context: RunContext, call: ResolvedCall) -> bool:
    """Authorize one call and run it at once. Return whether it waits for the owner."""
    outcome = await authorize(context, call, [])
    if isinstance(outcome, Action):
        await _run_call(context, call, outcome)
    return outcome == "waiting"


async def _run_batch(context: RunContext, batch: list[ResolvedCall], *, is_waiting: bool) -> bool:
    """Authorize the calls in order, then run the allowed ones together. Return whether any waits for the owner."""
    allowed: list[tuple[ResolvedCall, Action]] = []
    for call in batch:
        outcome = await authorize(context, call, [action for _, action in allowed])
        if outcome == "waiting":
            is_waiting = True
        # A call may depend on one before it, so none overtakes a call that waits.
        if isinstance(outcome, Action) and not is_waiting:
            allowed.append((call, outcome))

    async def run_in_turn(call: ResolvedCall, action: Action) -> None:
        context.current_grant()  # the run may have been revoked while this call waited for its turn
        await _run_call(context, call, action)

    await run_together((partial(run_in_turn, call, action) for call, action in allowed), context.parallel_limit)
    return is_waiting


def _tool_name(state: CallState) -> str:
    call = state.call
    return str(call.arguments.get("name")) if call.name == "use" else call.name


def _resolve_all(context: RunContext, states: list[CallState]) -> list[ResolvedCall]:
    """Find each call's tool. A call that names no tool, or has wrong arguments, gets its error here."""
    calls = []
    for state in states:
        try:
            calls.append(_resolve(context, state))
        except ToolError as error:
            if state.began:
                context.recorder.record(ev.Finished(call=state.call.id, outcome="cut", text=f"{CUT_OFF} {error}"))
            else:
                context.recorder.record(ev.Finished(call=state.call.id, outcome="error", text=str(error)))
    return calls


def _resolve(context: RunContext, state: CallState) -> ResolvedCall:
    tool, arguments = context.toolbox.resolve(state.call, runtime=state.by == "runtime")
    if tool.effect is Effect.READ:
        arguments = _expand_citation(context.folder, arguments)
    tool = tool_conditions.add_configured_conditions(context.settings, tool)
    if state.edited is None:
        return ResolvedCall(state, tool, arguments)
    note = f"\n[The owner changed the arguments to: {clip(str(state.edited), 1000)}]"
    return ResolvedCall(state, tool, state.edited, note)


def _expand_citation(folder: Path, arguments: dict[str, Any]) -> dict[str, Any]:
    """Turn `path:line` into a path and an offset. A passage is cited that way, and models ask for it by that name."""
    citation = re.fullmatch(r"(.+\.\w+):(\d{1,9})", arguments["path"])
    if not citation or os.path.lexists(folder / arguments["path"]):
        return arguments
    return {"offset": max(1, int(citation[2]) - 20), **arguments, "path": citation[1]}


def _split_into_batches(context: RunContext, calls: list[ResolvedCall]) -> Iterator[list[ResolvedCall]]:
    """Group the calls that may run together, keeping their order."""
    batch: list[ResolvedCall] = []
    for call in calls:
        if batch and not _may_join(context, batch, call):
            yield batch
            batch = []
        batch.append(call)
    yield batch


def _may_join(context: RunContext, batch: list[ResolvedCall], call: ResolvedCall) -> bool:
    if _runs_alone(call) or _runs_alone(batch[-1]):
        return False
    # Children run beside children only, so that nothing reads what one has written before it is labelled.
    if Effect.DELEGATE in (call.tool.effect, batch[-1].tool.effect):
        return call.tool.effect is batch[-1].tool.effect
    return len(batch) != context.budget_level.at_once(MAX_BATCH)


def _runs_alone(call: ResolvedCall) -> bool:
    return call.tool.effect in (Effect.WRITE, Effect.COMMAND) or call.tool.name == "script"


async def _run_call(context: RunContext, call: ResolvedCall, action: Action) -> None:
    """Record that an authorized call starts, run its tool, and record the result."""
    is_approved = bool(call.state.answered and call.state.answered.approved)
    reviewed = action.confirms if is_approved else ()
    _record_start(context, call, action, reviewed)
    call_context = CallContext(context, call.id, action, partial(make_inner_call, context), is_approved)
    output = await _run_tool(call_context, call)
    # A push writes to the repository that it has confirmed, and a tainted run would label that again.
    _confirm_content(context, [item for item in reviewed if item.content is None and item.lines is None])
    await _record_result(call_context, call, output)


def _record_start(context: RunContext, call: ResolvedCall, action: Action, reviewed: Sequence[Reviewed]) -> None:
    tool, recorder = call.tool, context.recorder
    # A sandboxed command leaves no trace if it is staged and cut off, and a check may be run again.
    leaves_no_trace = action.reach == "sandbox" and (context.run.contract.staged or call.state.by == "check")
    repeatable = tool.effect.repeatable or tool.idempotent or leaves_no_trace
    repeats = interrupted_calls.find_repeated(call.state.call, recorder.conversation)
    context.shells.catch_up(context)
    _confirm_content(context, reviewed)
    started = ev.CallStarted(call=call.id, effect=tool.effect.value, repeatable=repeatable, repeats=repeats)
    # A write waits for the disk later, when it records Changed.
    recorder.record(started, durable=not repeatable and tool.effect is not Effect.WRITE)


def _confirm_content(context: RunContext, reviewed: Sequence[Reviewed]) -> None:
    """Mark as trusted what the owner saw in full when they approved the call."""
    for item in reviewed:
        confirmed = ev.ContentConfirmed(**item.model_dump(), why="you approved it when it was shown in full")
        context.recorder.record(confirmed, trust=Trust.VERIFIED)
        context.labels.catch_up()


async def _run_tool(call_context: CallContext, call: ResolvedCall) -> Output:
    """Run the tool. An error that it raises becomes its output."""
    context, action = call_context.context, call_context.action
    try:
        with action_sheet_guard.protect_marks(call.tool, call.id, context.layout, context.recorder):
            output = context.eval_mode.recorded_output(action) if context.eval_mode else None
            if output is None:
                output = await call.tool.run(call.arguments, call_context)
        source = context.services.copies.outdated.get(call_context.path) if action.path else None
        if source and not context.caller:
            call_context.note += f"\n[This copy is out of date. The truth is in {source}; read that.]"
        return call_context.replacement_output or replace(output, text=output.text + call_context.note)
    except CommandCancelled as cancelled:
        _record_interruption(context, call, action, cancelled.output)
        raise asyncio.CancelledError from None
    except (StorageError, Stop):
        raise
    except Exception as error:  # a bug too, or else this call would end every attempt to resume
        trust = Trust.MEDIUM
        if action.path:  # a message about a file can quote it
            trust = min(trust, context.trust_of(Path(action.path)))
        return Output(describe_error(error), ok=False, trust=trust)


async def _record_result(call_context: CallContext, call: ResolvedCall, output: Output) -> None:
    """Check the tool's postconditions, run the PostToolUse hooks, and record what the model will see."""
    context, action, tool = call_context.context, call_context.action, call.tool
    output, effects = tool_conditions.check_postconditions(context, call, output, call_context.staged)
    if tool.effect is not Effect.WRITE:  # what it read may have come from a command in the background
        output = replace(output, trust=min(output.trust, context.shells.background_trust(context)))
    whole, text = _mask_and_clip(context, output)

    facts = describe_tool_call(action.tool, action.arguments, context.folder)
    facts |= {"tool_response": {"output": text, "success": output.ok}}
    hook_results = await run_hooks(context, "PostToolUse", facts)
    if hook_results:
        output = _apply_hook_results(call_context, call, output, hook_results)

    hint = cheaper_tool_hints.choose_hint(context, call, whole) if output.ok else ""
    finished = ev.Finished(
        call=call.id,
        outcome="ok" if output.ok else "error",
        text=(text if output.ok else f"Error: {text}") + call.note,
        whole=None if text == whole else whole,
        outside=output.outside,
        item=tool.item,
        advice=hint + _taint_notice(context, action, output),
        effects=effects,
        images=output.images,
        saw=dict(output.saw),
    )
    staged = [] if call.state.by == "check" else call_context.staged  # what a check leaves behind is not the run's work
    context.recorder.record(*staged, finished, trust=output.trust, sources=output.sources)
    if tool.effect in (Effect.READ, Effect.NONE):
        paths = (context.folder / re.sub(r":\d+$", "", source) for source in output.sources)
        record_recalled_notes(context.recorder, context.layout, paths)


def _mask_and_clip(context: RunContext, output: Output) -> tuple[str, str]:
    """Return the output with secrets masked: all of it, and the part that the model is shown."""
    whole = context.recorder.secrets.mask(output.text)  # first, so that clipping cannot cut a key in two
    return whole, clip(whole, context.allowance or LARGEST_OUTPUT)


def _apply_hook_results(
    call_context: CallContext, call: ResolvedCall, output: Output, results: list[HookResult]
) -> Output:
    """Note what the PostToolUse hooks said, and whether they rewrote the file."""
    new_versions = call_context.record_hook_rewrite(output.saw)
    if new_versions:
        output = replace(output, saw=new_versions)
        call.note += "\n[The owner's hook then rewrote the file.]"
    for result in results:
        if result.text and result.verdict != "failed":
            call.note += f"\n[The owner's hook says: {result.text}]"
    return output


def _record_interruption(context: RunContext, call: ResolvedCall, action: Action, output: Output) -> None:
    """Give the model what a command had printed when it was cancelled."""
    is_run_again_on_resume = call.state.by not in ("model", "owner") or context.run.contract.staged
    if is_run_again_on_resume:
        return
    whole, text = _mask_and_clip(context, output)
    is_effect_known = action.reach == "sandbox"  # outside the sandbox it may have done anything
    finished = ev.Finished(
        call=call.id,
        outcome="error" if is_effect_known else "cut",
        text=f"Error: {text}" if is_effect_known else f"{CUT_OFF} Its output:\n{text}",
        whole=None if text == whole else whole,
    )
    context.recorder.record(finished, trust=output.trust, sources=output.sources)


def _taint_notice(context: RunContext, action: Action, output: Output) -> str:
    """Tell the model that the conversation is now tainted. This is said once, with the result that taints it."""
    was_tainted = bool(context.recorder.conversation.lowered_by) or context.recorder.view_builder.trust < Trust.MEDIUM
    if output.trust >= Trust.MEDIUM or was_tainted or context.parent:
        return ""
    source = output.sources[0] if output.sources else f"the result of {action.tool}"
    return "\n" + prompt(context.layout, "tainted", source=" ".join(source.split())[:100])

"""The one door for side effects: validate, decide, record the intent, confine, run, record the result."""

import asyncio
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from remit.core import events as ev
from remit.core.errors import StorageError, ToolError
from remit.core.policy import Action, Reviewed
from remit.core.run import CallState
from remit.core.tool import Effect, Output
from remit.core.truncate import clip
from remit.core.trust import Trust
from remit.engine.calls import interrupted_calls, sheet_guard, tool_conditions, tool_hints
from remit.engine.calls.authorize import CUT, authorize, error_trust
from remit.engine.calls.resolved_call import ResolvedCall
from remit.engine.calls.tool_context import CallContext
from remit.engine.recorder import Recorder
from remit.engine.run_context import LARGEST_OUTPUT, RunContext
from remit.engine.run_hooks import run_hooks
from remit.engine.shell.runner import Cancelled
from remit.engine.stop import WAITING, Stop, together
from remit.engine.usage_feedback import record_recalled_notes
from remit.guard.hooks import about_tool
from remit.store.definitions.artifacts import prompt
from remit.store.fs.files import describe

AT_ONCE = 8


async def dispatch(context: RunContext) -> None:
    """Bring the last step's calls to their results. Raises Stop if some must wait for the owner first."""
    await _settle(context, context.run.open_attempts)


async def inner_call(context: RunContext, call: str, by: ev.Maker, name: str, arguments: dict[str, Any]) -> CallState:
    """Make a call that no reply holds. It is made once for its id, however often the run resumes."""
    if call not in context.run.inner:
        context.recorder.record(ev.InnerCallMade(call=call, by=by, name=name, arguments=arguments))
    if not (attempt := context.run.inner[call]).result:
        await _settle(context, [attempt])
    return attempt


async def _settle(context: RunContext, attempts: list[CallState]) -> None:
    waiting, calls = False, [attempt.call for attempt in attempts]
    for name in {str(call.arguments.get("name")) if call.name == "use" else call.name for call in calls}:
        await context.toolbox.servers.look_for(name)
    for batch in _batches(context, _jobs(context, attempts)):
        cleared: list[tuple[ResolvedCall, Action]] = []
        for job in batch:
            admitted = await authorize(context, job, [action for _, action in cleared])
            waiting |= admitted == "waiting"
            # A call may depend on one before it, so none overtakes a question.
            if isinstance(admitted, Action) and not waiting:
                cleared.append((job, admitted))
        at_once = context.rung.at_once(context.settings.delegation.parallel)
        await together((partial(_perform, context, job, action) for job, action in cleared), at_once)
    if waiting:
        raise Stop(WAITING)


def close_open_calls(recorder: Recorder) -> None:
    """Before a conversation moves on: a provider rejects a call that has no result."""
    for attempt in recorder.run.open_attempts:
        if attempt.paused:
            text = "Error: It was stopped part-way: it waited for leave to download, and the owner moved on."
            recorder.record(ev.Finished(call=attempt.call.id, outcome="error", text=text))
        elif attempt.began and not attempt.began.repeatable:
            recorder.record(ev.Finished(call=attempt.call.id, outcome="cut", text=CUT))
        else:
            recorder.record(ev.Finished(call=attempt.call.id, outcome="skipped", text="Not run: the owner moved on."))


def _jobs(context: RunContext, attempts: list[CallState]) -> list[ResolvedCall]:
    jobs = []
    for attempt in attempts:
        try:
            tool, arguments = context.toolbox.resolve(attempt.call, runtime=attempt.by == "runtime")
            # A passage is cited as path:line, and models ask for it by that name.
            cited = tool.effect is Effect.READ and re.fullmatch(r"(.+\.\w+):(\d{1,9})", arguments["path"])
            if cited and not os.path.lexists(context.folder / arguments["path"]):
                arguments = {"offset": max(1, int(cited[2]) - 20)} | arguments | {"path": cited[1]}
            job = ResolvedCall(attempt, tool_conditions.add_configured_conditions(context, tool), arguments)
        except ToolError as error:
            text = f"{CUT} {error}" if attempt.began else str(error)
            context.recorder.record(
                ev.Finished(call=attempt.call.id, outcome="cut" if attempt.began else "error", text=text)
            )
        else:
            if attempt.edited is not None:
                job.arguments, job.note = (
                    attempt.edited,
                    f"\n[The owner changed the arguments to: {clip(str(attempt.edited), 1000)}]",
                )
            jobs.append(job)
    return jobs


def _batches(context: RunContext, jobs: list[ResolvedCall]) -> Iterator[list[ResolvedCall]]:
    """Calls run together, except that a write, a command or a script waits for those before it, and runs alone.

    Children run beside children only, so that nothing reads what one has written before it is labelled.
    """

    def lane(job: ResolvedCall) -> object:
        effect = job.tool.effect
        if effect in (Effect.WRITE, Effect.COMMAND) or job.tool.name == "script":
            return job
        return effect if effect is Effect.DELEGATE else None

    batch: list[ResolvedCall] = []
    for job in jobs:
        full = len(batch) == context.rung.at_once(AT_ONCE) and lane(job) is not Effect.DELEGATE
        if batch and (lane(job) is not lane(batch[-1]) or full):
            yield batch
            batch = []
        batch.append(job)
    yield batch


async def _perform(context: RunContext, job: ResolvedCall, action: Action) -> None:
    tool, recorder = job.tool, context.recorder
    context.granted()  # it may have waited for its turn
    # A sandboxed command leaves no trace if it is staged and cut off, and a check may be run again.
    traceless = action.reach == "sandbox" and (context.run.contract.staged or job.attempt.by == "check")
    repeatable = tool.effect.repeatable or tool.idempotent or traceless
    repeats = interrupted_calls.find_repeated(job.attempt.call, recorder.conversation)
    context.shells.catch_up(context)
    is_approved = bool(job.attempt.answered and job.attempt.answered.approved)
    reviewed = action.confirms if is_approved else ()
    _confirm(context, reviewed)
    began = ev.CallStarted(call=job.call, effect=tool.effect.value, repeatable=repeatable, repeats=repeats)
    recorder.record(began, durable=not repeatable and tool.effect is not Effect.WRITE)  # a write syncs its own
    scope = CallContext(context, job.call, action, partial(inner_call, context), is_approved)
    try:
        with sheet_guard.protect_marks(tool, job.call, context.layout, recorder):
            output = (context.trying and context.trying.answer(action)) or await tool.run(job.arguments, scope)
        output = scope.instead or replace(output, text=output.text + scope.note)
    except Cancelled as cancelled:
        _record_interruption(context, job, action, cancelled.output)
        raise asyncio.CancelledError from None
    except (StorageError, Stop):
        raise
    except Exception as error:  # a bug too, or else this call would end every attempt to resume
        output = Output(describe(error), ok=False, trust=error_trust(context, action))
    # A push writes to the repository that it has confirmed, and a tainted run would label that again.
    _confirm(context, [each for each in reviewed if each.content is None and each.lines is None])
    output, effects = tool_conditions.check_postconditions(context, job, output, scope.staged)
    if tool.effect is not Effect.WRITE:  # what it read may have come from a command in the background
        output = replace(output, trust=min(output.trust, context.shells.background_trust(context)))
    whole = recorder.secrets.mask(output.text)  # first, so that clipping cannot cut a key in two
    text = clip(whole, context.allowance or LARGEST_OUTPUT)
    response = {"tool_response": {"output": text, "success": output.ok}}
    hooked = await run_hooks(
        context, "PostToolUse", about_tool(action.tool, action.arguments, context.folder) | response
    )
    if hooked and (rewritten := scope.adopt_rewriting(output.saw)):
        output = replace(output, saw=rewritten)
        job.note += "\n[The owner's hook then rewrote the file.]"
    for outcome in hooked:
        job.note += f"\n[The owner's hook says: {outcome.text}]" if outcome.text and outcome.verdict != "failed" else ""
    finished = ev.Finished(
        call=job.call,
        outcome="ok" if output.ok else "error",
        text=(text if output.ok else f"Error: {text}") + job.note,
        whole=None if text == whole else whole,
        outside=output.outside,
        item=tool.item,
        advice=(tool_hints.choose_hint(context, job, whole) if output.ok else "")
        + _taint_notice(context, action, output),
        effects=effects,
        images=output.images,
        saw=dict(output.saw),
    )
    staged = scope.staged if job.attempt.by != "check" else []  # what a check leaves behind is not the run's work
    recorder.record(*staged, finished, trust=output.trust, sources=output.sources)
    if tool.effect in (Effect.READ, Effect.NONE):
        record_recalled_notes(
            recorder, context.layout, (context.folder / re.sub(r":\d+$", "", each) for each in output.sources)
        )


def _confirm(context: RunContext, reviewed: Sequence[Reviewed]) -> None:
    for each in reviewed:
        confirmed = ev.ContentConfirmed(**each.model_dump(), why="you approved it when it was shown in full")
        context.recorder.record(confirmed, trust=Trust.VERIFIED)
        context.labels.catch_up()


def _record_interruption(context: RunContext, job: ResolvedCall, action: Action, output: Output) -> None:
    """Give the model what a command had printed. Only outside the sandbox may it have done what nobody knows of."""
    if job.attempt.by not in ("model", "owner") or context.run.contract.staged:  # those are simply run again
        return
    whole = context.recorder.secrets.mask(output.text)
    text = clip(whole, context.allowance or LARGEST_OUTPUT)
    is_known = action.reach == "sandbox"
    finished = ev.Finished(
        call=job.call,
        outcome="error" if is_known else "cut",
        text=f"Error: {text}" if is_known else f"{CUT} Its output:\n{text}",
        whole=None if text == whole else whole,
    )
    context.recorder.record(finished, trust=output.trust, sources=output.sources)


def _taint_notice(context: RunContext, action: Action, output: Output) -> str:
    """Say it once, with the result that does it."""
    was_tainted = bool(context.recorder.conversation.lowered_by) or context.recorder.view_builder.trust < Trust.MEDIUM
    if output.trust >= Trust.MEDIUM or was_tainted or context.parent:
        return ""
    source = next(iter(output.sources), f"the result of {action.tool}")
    return "\n" + prompt(context.layout, "tainted", source=" ".join(source.split())[:100])

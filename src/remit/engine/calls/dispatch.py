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
from remit.core.run import Attempt
from remit.core.tool import Effect, Output
from remit.core.truncate import clip
from remit.core.trust import Trust
from remit.engine.calls import interrupted_calls, sheet_guard, tool_conditions, tool_hints
from remit.engine.calls.authorize import CUT, admit, error_trust
from remit.engine.calls.resolved_call import Job
from remit.engine.calls.tool_context import CallScope
from remit.engine.recorder import Recorder
from remit.engine.run_context import LARGEST_OUTPUT, Drive
from remit.engine.run_hooks import run_hooks
from remit.engine.shell.runner import Cancelled
from remit.engine.stop import WAITING, Stop, together
from remit.engine.usage_feedback import note_uses
from remit.guard.hooks import about_tool
from remit.store.definitions.artifacts import prompt
from remit.store.fs.files import describe

AT_ONCE = 8


async def dispatch(drive: Drive) -> None:
    """Bring the last step's calls to their results. Raises Stop if some must wait for the owner first."""
    await _settle(drive, drive.run.open_attempts)


async def inner_call(drive: Drive, call: str, by: ev.Maker, name: str, arguments: dict[str, Any]) -> Attempt:
    """Make a call that no reply holds. It is made once for its id, however often the run resumes."""
    if call not in drive.run.inner:
        drive.recorder.record(ev.Called(call=call, by=by, name=name, arguments=arguments))
    if not (attempt := drive.run.inner[call]).result:
        await _settle(drive, [attempt])
    return attempt


async def _settle(drive: Drive, attempts: list[Attempt]) -> None:
    waiting, calls = False, [attempt.call for attempt in attempts]
    for name in {str(call.arguments.get("name")) if call.name == "use" else call.name for call in calls}:
        await drive.toolbox.servers.look_for(name)
    for batch in _batches(drive, _jobs(drive, attempts)):
        cleared: list[tuple[Job, Action]] = []
        for job in batch:
            admitted = await admit(drive, job, [action for _, action in cleared])
            waiting |= admitted == "waiting"
            # A call may depend on one before it, so none overtakes a question.
            if isinstance(admitted, Action) and not waiting:
                cleared.append((job, admitted))
        at_once = drive.rung.at_once(drive.settings.delegation.parallel)
        await together((partial(_perform, drive, job, action) for job, action in cleared), at_once)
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


def _jobs(drive: Drive, attempts: list[Attempt]) -> list[Job]:
    jobs = []
    for attempt in attempts:
        try:
            tool, arguments = drive.toolbox.resolve(attempt.call, runtime=attempt.by == "runtime")
            # A passage is cited as path:line, and models ask for it by that name.
            cited = tool.effect is Effect.READ and re.fullmatch(r"(.+\.\w+):(\d{1,9})", arguments["path"])
            if cited and not os.path.lexists(drive.folder / arguments["path"]):
                arguments = {"offset": max(1, int(cited[2]) - 20)} | arguments | {"path": cited[1]}
            job = Job(attempt, tool_conditions.attached(drive, tool), arguments)
        except ToolError as error:
            text = f"{CUT} {error}" if attempt.began else str(error)
            drive.recorder.record(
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


def _batches(drive: Drive, jobs: list[Job]) -> Iterator[list[Job]]:
    """Calls run together, except that a write, a command or a script waits for those before it, and runs alone.

    Children run beside children only, so that nothing reads what one has written before it is labelled.
    """

    def lane(job: Job) -> object:
        effect = job.tool.effect
        if effect in (Effect.WRITE, Effect.COMMAND) or job.tool.name == "script":
            return job
        return effect if effect is Effect.DELEGATE else None

    batch: list[Job] = []
    for job in jobs:
        full = len(batch) == drive.rung.at_once(AT_ONCE) and lane(job) is not Effect.DELEGATE
        if batch and (lane(job) is not lane(batch[-1]) or full):
            yield batch
            batch = []
        batch.append(job)
    yield batch


async def _perform(drive: Drive, job: Job, action: Action) -> None:
    tool, recorder = job.tool, drive.recorder
    drive.granted()  # it may have waited for its turn
    # A sandboxed command leaves no trace if it is staged and cut off, and a check may be run again.
    traceless = action.reach == "sandbox" and (drive.run.contract.staged or job.attempt.by == "check")
    repeatable = tool.effect.repeatable or tool.idempotent or traceless
    repeats = interrupted_calls.repeats(job.attempt.call, recorder.conversation)
    drive.shells.catch_up(drive)
    is_approved = bool(job.attempt.answered and job.attempt.answered.approved)
    reviewed = action.confirms if is_approved else ()
    _confirm(drive, reviewed)
    began = ev.Began(call=job.call, effect=tool.effect.value, repeatable=repeatable, repeats=repeats)
    recorder.record(began, durable=not repeatable and tool.effect is not Effect.WRITE)  # a write syncs its own
    scope = CallScope(drive, job.call, action, partial(inner_call, drive), is_approved)
    try:
        with sheet_guard.kept_from(tool, job.call, drive.layout, recorder):
            output = (drive.trying and drive.trying.answer(action)) or await tool.run(job.arguments, scope)
        output = scope.instead or replace(output, text=output.text + scope.note)
    except Cancelled as cancelled:
        _record_interruption(drive, job, action, cancelled.output)
        raise asyncio.CancelledError from None
    except (StorageError, Stop):
        raise
    except Exception as error:  # a bug too, or else this call would end every attempt to resume
        output = Output(describe(error), ok=False, trust=error_trust(drive, action))
    # A push writes to the repository that it has confirmed, and a tainted run would label that again.
    _confirm(drive, [each for each in reviewed if each.content is None and each.lines is None])
    output, effects = tool_conditions.after(drive, job, output, scope.staged)
    if tool.effect is not Effect.WRITE:  # what it read may have come from a command in the background
        output = replace(output, trust=min(output.trust, drive.shells.background_trust(drive)))
    whole = recorder.secrets.mask(output.text)  # first, so that clipping cannot cut a key in two
    text = clip(whole, drive.allowance or LARGEST_OUTPUT)
    response = {"tool_response": {"output": text, "success": output.ok}}
    hooked = await run_hooks(drive, "PostToolUse", about_tool(action.tool, action.arguments, drive.folder) | response)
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
        advice=(tool_hints.advice(drive, job, whole) if output.ok else "") + _taint_notice(drive, action, output),
        effects=effects,
        images=output.images,
        saw=dict(output.saw),
    )
    staged = scope.staged if job.attempt.by != "check" else []  # what a check leaves behind is not the run's work
    recorder.record(*staged, finished, trust=output.trust, sources=output.sources)
    if tool.effect in (Effect.READ, Effect.NONE):
        note_uses(recorder, drive.layout, (drive.folder / re.sub(r":\d+$", "", each) for each in output.sources))


def _confirm(drive: Drive, reviewed: Sequence[Reviewed]) -> None:
    for each in reviewed:
        confirmed = ev.Vouched(**each.model_dump(), why="you approved it when it was shown in full")
        drive.recorder.record(confirmed, trust=Trust.VERIFIED)
        drive.labels.catch_up()


def _record_interruption(drive: Drive, job: Job, action: Action, output: Output) -> None:
    """Give the model what a command had printed. Only outside the sandbox may it have done what nobody knows of."""
    if job.attempt.by not in ("model", "owner") or drive.run.contract.staged:  # those are simply run again
        return
    whole = drive.recorder.secrets.mask(output.text)
    text = clip(whole, drive.allowance or LARGEST_OUTPUT)
    is_known = action.reach == "sandbox"
    finished = ev.Finished(
        call=job.call,
        outcome="error" if is_known else "cut",
        text=f"Error: {text}" if is_known else f"{CUT} Its output:\n{text}",
        whole=None if text == whole else whole,
    )
    drive.recorder.record(finished, trust=output.trust, sources=output.sources)


def _taint_notice(drive: Drive, action: Action, output: Output) -> str:
    """Say it once, with the result that does it."""
    was_tainted = bool(drive.recorder.conversation.lowered_by) or drive.recorder.projection.trust < Trust.MEDIUM
    if output.trust >= Trust.MEDIUM or was_tainted or drive.parent:
        return ""
    source = next(iter(output.sources), f"the result of {action.tool}")
    return "\n" + prompt(drive.layout, "tainted", source=" ".join(source.split())[:100])

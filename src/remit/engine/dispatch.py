"""The one door for side effects: validate, decide, record the intent, confine, run, record the result."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace

from remit.core import events as ev
from remit.core.clip import clip
from remit.core.errors import StorageError, ToolError
from remit.core.policy import Action
from remit.core.tool import Effect, Output
from remit.engine import doubt
from remit.engine.admission import CUT, admit, error_trust
from remit.engine.drive import Drive
from remit.engine.hooking import run_hooks
from remit.engine.jobs import Job
from remit.engine.recorder import Recorder
from remit.engine.scope import CallScope
from remit.guard.hooks import about_tool
from remit.store.files import describe

AT_ONCE = 8


async def dispatch(drive: Drive) -> bool:
    """Bring the last step's calls to their results. False if some must wait for the owner first."""
    waiting = False
    calls = [attempt.call for attempt in drive.run.open_attempts]
    for name in {str(call.arguments.get("name")) if call.name == "use" else call.name for call in calls}:
        await drive.toolbox.servers.look_for(name)
    for batch in _batches(_jobs(drive), drive.rung.at_once(AT_ONCE)):
        cleared: list[tuple[Job, Action]] = []
        for job in batch:
            admitted = await admit(drive, job, [action for _, action in cleared])
            waiting |= admitted == "waiting"
            # A call may depend on one before it, so none overtakes a question.
            if isinstance(admitted, Action) and not waiting:
                cleared.append((job, admitted))
        tasks = [asyncio.ensure_future(_perform(drive, job, action)) for job, action in cleared]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
    return not waiting


def close_open_calls(recorder: Recorder) -> None:
    """Before a conversation moves on: a provider rejects a call that has no result."""
    for attempt in recorder.run.open_attempts:
        if attempt.began and not attempt.began.repeatable:
            recorder.record(ev.Finished(call=attempt.call.id, outcome="cut", text=CUT))
        else:
            recorder.record(ev.Finished(call=attempt.call.id, outcome="skipped", text="Not run: the owner moved on."))


def _jobs(drive: Drive) -> list[Job]:
    jobs = []
    for attempt in drive.run.open_attempts:
        try:
            job = Job(attempt, *drive.toolbox.resolve(attempt.call))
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


def _batches(jobs: list[Job], at_once: int) -> Iterator[list[Job]]:
    """Calls run together, except that a change to a file waits for those before it and holds up those after.

    Commands run beside commands only, so that nothing reads what one has written before it is labelled.
    """

    def lane(job: Job) -> object:
        return job if job.tool.effect is Effect.WRITE else job.tool.effect is Effect.COMMAND

    batch: list[Job] = []
    for job in jobs:
        if batch and (lane(job) is not lane(batch[-1]) or len(batch) == at_once):
            yield batch
            batch = []
        batch.append(job)
    yield batch


async def _perform(drive: Drive, job: Job, action: Action) -> None:
    tool, recorder = job.tool, drive.recorder
    repeatable = tool.effect.repeatable or tool.idempotent
    repeats = doubt.repeats(job.attempt.call, recorder.conversation)
    drive.commands.catch_up()
    began = ev.Began(call=job.call, effect=tool.effect.value, repeatable=repeatable, repeats=repeats)
    recorder.record(began, durable=not repeatable and tool.effect is not Effect.WRITE)  # a write syncs its own
    scope = CallScope(drive, job.call, action)
    try:
        output = await tool.run(job.arguments, scope)
        output = scope.instead or output
    except StorageError:
        raise
    except Exception as error:  # a bug too, or else this call would end every attempt to resume
        output = Output(describe(error), ok=False, trust=error_trust(drive, action))
    if tool.effect is not Effect.WRITE:  # what it read may have come from a command in the background
        output = replace(output, trust=min(output.trust, drive.commands.background_trust))
    whole = recorder.secrets.mask(output.text)  # first, so that clipping cannot cut a key in two
    text = clip(whole, drive.allowance)
    response = {"tool_response": {"output": text, "success": output.ok}}
    for outcome in await run_hooks(
        drive, "PostToolUse", about_tool(action.tool, action.arguments, drive.folder) | response
    ):
        job.note += f"\n[The owner's hook says: {outcome.text}]" if outcome.text and outcome.verdict != "failed" else ""
    finished = ev.Finished(
        call=job.call,
        outcome="ok" if output.ok else "error",
        text=(text if output.ok else f"Error: {text}") + job.note,
        whole=None if text == whole else whole,
        outside=output.outside,
        item=tool.item,
        images=output.images,
        saw=dict(output.saw),
    )
    recorder.record(finished, trust=output.trust, sources=output.sources)

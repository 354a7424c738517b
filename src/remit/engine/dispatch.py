"""The one door for side effects: validate, decide, record the intent, run, record the result."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from remit.core import events as ev
from remit.core.clip import clip
from remit.core.errors import StorageError, ToolError
from remit.core.policy import Action
from remit.core.run import Attempt
from remit.core.tool import Effect, Output, Tool
from remit.core.trust import Trust
from remit.engine import approvals, doubt
from remit.engine.drive import Drive
from remit.engine.recorder import Recorder
from remit.engine.scope import CallScope
from remit.guard import gate
from remit.store.files import describe, shown, version

AT_ONCE = 8
CUT = "This call was cut off. Some or all of it may have taken effect."


@dataclass(frozen=True)
class Job:
    attempt: Attempt
    tool: Tool
    arguments: dict[str, Any]

    @property
    def call(self) -> str:
        return self.attempt.call.id


async def dispatch(drive: Drive) -> bool:
    """Bring the last step's calls to their results. False if some must wait for the owner first."""
    waiting = False
    for batch in _batches(_jobs(drive)):
        cleared = []
        for job in batch:
            admitted = await _admit(drive, job)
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
            jobs.append(Job(attempt, *drive.toolbox.resolve(attempt.call)))
        except ToolError as error:
            text = f"{CUT} {error}" if attempt.began else str(error)
            drive.recorder.record(
                ev.Finished(call=attempt.call.id, outcome="cut" if attempt.began else "error", text=text)
            )
    return jobs


def _batches(jobs: list[Job]) -> Iterator[list[Job]]:
    """Calls run together, except that a change to a file waits for those before it and holds up those after."""
    batch: list[Job] = []
    for job in jobs:
        if batch and (Effect.WRITE in (job.tool.effect, batch[-1].tool.effect) or len(batch) == AT_ONCE):
            yield batch
            batch = []
        batch.append(job)
    yield batch


async def _admit(drive: Drive, job: Job) -> Action | Literal["waiting", "settled"]:
    attempt, recorder = job.attempt, drive.recorder
    if (change := attempt.change) and job.tool.effect is Effect.WRITE and version(Path(change.path)) == change.after:
        text = f"Changed {shown(change.path, drive.folder)}."  # it landed just before a crash
        recorder.record(ev.Finished(call=job.call, outcome="ok", text=text, saw={change.path: change.after}))
        return "settled"
    action = gate.describe(job.tool.name, job.tool.effect, job.arguments, drive.layout, drive.folder)
    action = action.model_copy(update={"in_doubt": _in_doubt(drive, job)})
    decision = gate.decide(action, drive.run.rules, drive.run.trust)
    recorder.record(ev.Decided(call=job.call, action=action, decision=decision))
    rejected = attempt.answered and not attempt.answered.approved
    if decision.verdict == "deny" or rejected:
        note = f" They said: {attempt.answered.note}" if attempt.answered and attempt.answered.note else ""
        text = f"The owner said no.{note}" if rejected else f"Refused: {decision.reason}."
        cut = bool(attempt.began and action.in_doubt)
        text = f"{CUT} It was not run again. {text}" if cut else text
        recorder.record(ev.Finished(call=job.call, outcome="cut" if cut else "refused", text=text))
        return "settled"
    if decision.verdict == "allow":
        return action
    if not approvals.standing(attempt, approvals.binding(action, job.arguments, drive.folder), recorder.clock()):
        recorder.record(await approvals.question(drive, job.call, job.tool, job.arguments, action, decision.reason))
    return action if attempt.answered else "waiting"


def _in_doubt(drive: Drive, job: Job) -> bool:
    attempt = job.attempt
    if not attempt.began:
        return bool(doubt.repeats(attempt.call, drive.recorder.conversation))
    if job.tool.effect is Effect.WRITE:  # a file is replaced whole or not at all, so the disk can tell
        return bool(attempt.change and version(Path(attempt.change.path)) != attempt.change.before)
    return not attempt.began.repeatable


async def _perform(drive: Drive, job: Job, action: Action) -> None:
    tool, recorder = job.tool, drive.recorder
    repeatable = tool.effect.repeatable or tool.idempotent
    repeats = doubt.repeats(job.attempt.call, recorder.conversation)
    began = ev.Began(call=job.call, effect=tool.effect.value, repeatable=repeatable, repeats=repeats)
    recorder.record(began, durable=not repeatable and tool.effect is not Effect.WRITE)  # a write syncs its own
    try:
        output = await tool.run(job.arguments, CallScope(drive, job.call, action))
    except StorageError:
        raise
    except Exception as error:  # a bug too, or else this call would end every attempt to resume
        # A message about a file can quote it.
        trust = min(Trust.MEDIUM, drive.trust_of(Path(action.path))) if action.path else Trust.MEDIUM
        output = Output(describe(error), ok=False, trust=trust)
    whole = recorder.secrets.mask(output.text)  # first, so that clipping cannot cut a key in two
    text = clip(whole, drive.allowance)
    finished = ev.Finished(
        call=job.call,
        outcome="ok" if output.ok else "error",
        text=text if output.ok else f"Error: {text}",
        whole=None if text == whole else whole,
        item=tool.item,
        images=output.images,
        saw=dict(output.saw),
    )
    recorder.record(finished, trust=output.trust, sources=output.sources)

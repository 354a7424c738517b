"""Build what a new run inherits from earlier ones: a request, a result, some steps, a summary or everything."""

import re
from collections.abc import Awaitable, Callable, Iterable

from remit.context.entries import HistoryEntry, group_by_step
from remit.context.transcript import transcript
from remit.core.contract import Inheritance
from remit.core.errors import UsageError
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.engine.recorder import Recorder

Summarise = Callable[[str], Awaitable[str]]


async def build_inherited_inputs(
    requests: Iterable[Inheritance], load_run: Callable[[str | None], Recorder], summarise: Summarise
) -> list[PromptPart]:
    """Return an input for each inherited part, with the trust of what it holds.

    `load_run` raises UsageError for a run that is out of reach.
    """
    inputs = []
    for request in requests:
        for part in request.parts:
            if part == "nothing":
                continue
            source = load_run(request.run)
            entries = _select_entries(source, part)
            if not entries:
                continue
            text = await summarise(transcript(entries, 600)) if part == "summary" else transcript(entries)
            inputs.append(
                PromptPart(
                    layer="working",
                    name=f"{part} of run {source.run.id}",
                    text=text,
                    why="it is inherited",
                    trust=min(Trust.HIGH, *(entry.trust for entry in entries)),
                    cites=(f"run {source.run.id}",),
                )
            )
    return inputs


def _select_entries(source: Recorder, part: str) -> list[HistoryEntry]:
    own = [entry for entry in source.view_builder.archive if entry.run == source.run.id]
    steps = [step for step in group_by_step(own) if step[0].message.role == "assistant"]
    if part == "request":
        requests = [entry for entry in own if entry.request]
        return [HistoryEntry(entry.message, entry.request_trust, entry.run, (), entry.request) for entry in requests]
    if part == "result":
        return steps[-1] if steps and source.run.answer else []
    numbers = [int(digits) for digits in re.findall(r"\d+", part)]  # as in "steps 2-4"
    if not numbers:
        return source.view_builder.entries
    first, last = numbers[0], numbers[-1]
    if not 0 < first <= last <= len(steps):
        raise UsageError(f'Run {source.run.id} has {len(steps)} steps, so there is no "{part}".')
    return [entry for step in steps[first - 1 : last] for entry in step]

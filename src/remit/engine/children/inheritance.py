"""What a new run takes over from earlier ones."""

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


def _entries(source: Recorder, part: str) -> list[HistoryEntry]:
    own = [entry for entry in source.view_builder.archive if entry.run == source.run.id]
    steps = [step for step in group_by_step(own) if step[0].message.role == "assistant"]
    if part == "request":
        return [
            HistoryEntry(each.message, each.request_trust, each.run, (), each.request) for each in own if each.request
        ]
    if part == "result":
        return steps[-1] if steps and source.run.answer else []
    if numbers := [int(each) for each in re.findall(r"\d+", part)]:
        if not 0 < numbers[0] <= numbers[-1] <= len(steps):
            raise UsageError(f'Run {source.run.id} has {len(steps)} steps, so there is no "{part}".')
        return [entry for step in steps[numbers[0] - 1 : numbers[-1]] for entry in step]
    return source.view_builder.entries


async def inherited(
    wishes: Iterable[Inheritance], source_of: Callable[[str | None], Recorder], summarise: Summarise
) -> list[PromptPart]:
    """Each piece has the trust of what it holds. `source_of` raises UsageError for a run that is out of reach."""
    pieces = []
    for wish, part in ((w, p) for w in wishes for p in w.parts if p != "nothing"):
        source = source_of(wish.run)
        if entries := _entries(source, part):
            text = await summarise(transcript(entries, 600)) if part == "summary" else transcript(entries)
            name, trust = f"{part} of run {source.run.id}", min(Trust.HIGH, *(entry.trust for entry in entries))
            pieces.append(
                PromptPart(
                    layer="working",
                    name=name,
                    text=text,
                    why="it is inherited",
                    trust=trust,
                    cites=(f"run {source.run.id}",),
                )
            )
    return pieces

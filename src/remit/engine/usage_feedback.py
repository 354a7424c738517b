"""When a run ends, note how each skill and tool that it chose has done."""

import re
from collections.abc import Iterable
from pathlib import Path

from remit.core import events as ev
from remit.core.events import Status
from remit.core.run import GOING_NOWHERE, Run, failure_of
from remit.core.trust import Trust
from remit.engine.recorder import Recorder
from remit.search.tokenizer import content_terms
from remit.store.fs.layout import Layout

KEPT_CHARACTERS = 500
_ASSENT = frozenset({"yes", "yeah", "yep", "ok", "okay", "sure", "go", "ahead", "continue", "proceed", "thanks", "try"})


def record_tool_feedback(recorder: Recorder, stop: ev.Stopped) -> None:
    """A tool served if a call of it worked, and a skill if the run then finished. An outage or a cap says nothing."""
    run = recorder.run
    if stop.status is not Status.DONE and stop.breaker not in GOING_NOWHERE:
        return
    named = [("skill", piece.name) for piece in run.contract.inputs if piece.layer == "skills" and not run.parent]
    chosen, worked = dict.fromkeys(named, Trust.VERIFIED), set(named)
    for step in run.steps:
        for result in (attempt.result for attempt in step.attempts.values()):
            if result and result.item:
                chosen.setdefault(result.item, step.trust)
                worked |= {result.item} if result.outcome == "ok" else set()
    # "Yes, go ahead" is about what was asked before it.
    requests = (re.sub(r"^/\S+", "", entry.request or "") for entry in reversed(recorder.view_builder.archive))
    request = next((text for text in requests if set(content_terms(text)) - _ASSENT), "").strip()[:KEPT_CHARACTERS]
    for item, trust in chosen.items():
        if trust >= Trust.MEDIUM and item not in run.judged:  # or a web page could teach us what to reach for
            served = item in worked and stop.status is Status.DONE
            recorder.record(ev.Used(item=item, served=served, request=request), trust=trust)


def build_checkpoint(run: Run, stop: ev.Stopped) -> list[ev.Checkpoint]:
    """None for a run that waits, or that code did alone."""
    by_code = run.contract.chore or run.contract.action or run.contract.call
    if stop.status is Status.WAITING or (by_code and not run.own_usage.counted):
        return []
    results = (attempt.result for attempt in run.attempts)
    used = [piece.name for piece in run.contract.inputs if piece.layer == "skills"]
    used += [each.item[1] for each in results if each and each.item and each.item[0] == "skill"]
    skills, agent = tuple(dict.fromkeys(used)), run.contract.agent
    return [ev.Checkpoint(agent=agent, skills=skills, failure=failure_of(stop), own=run.own_usage, usage=run.usage)]


def record_recalled_notes(recorder: Recorder, layout: Layout, paths: Iterable[Path]) -> None:
    """Of those that are in `memory/`. What a lowered run reaches for may not be its own choice."""
    names = (path.relative_to(layout.root).as_posix() for path in paths if path.is_relative_to(layout.memory))
    if (notes := tuple(dict.fromkeys(names))) and recorder.run.trust >= Trust.MEDIUM:
        recorder.record(ev.Recalled(notes=notes))

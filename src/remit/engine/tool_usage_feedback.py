"""Record which skills, tools and notes a run used and how they did, so that search and evolution can learn."""

import re
from collections.abc import Iterable
from pathlib import Path

from remit.core import events as ev
from remit.core.events import Status
from remit.core.run import STUCK_BREAKERS, Run, failure_of
from remit.core.trust import Trust
from remit.engine.recorder import Recorder
from remit.search.tokenizer import content_terms
from remit.store.fs.layout import Layout

KEPT_CHARACTERS = 500  # of the request
_ASSENT = frozenset({"yes", "yeah", "yep", "ok", "okay", "sure", "go", "ahead", "continue", "proceed", "thanks", "try"})


def record_tool_feedback(recorder: Recorder, stop: ev.Stopped) -> None:
    """Record whether each skill and tool that the run chose served it: a call of it worked, and the run finished."""
    run = recorder.run
    if stop.status is not Status.DONE and stop.breaker not in STUCK_BREAKERS:
        return  # an outage or a cap says nothing about them
    named_skills = [] if run.parent else [("skill", name) for name in _attached_skills(run)]
    trust_when_chosen = dict.fromkeys(named_skills, Trust.VERIFIED)
    worked = set(named_skills)
    for step in run.steps:
        for state in step.call_states.values():
            result = state.result
            if result and result.item:
                trust_when_chosen.setdefault(result.item, step.trust)
                if result.outcome == "ok":
                    worked.add(result.item)
    request = _latest_real_request(recorder)
    for item, trust in trust_when_chosen.items():
        if trust >= Trust.MEDIUM and item not in run.judged:  # or a web page could teach us what to reach for
            served = item in worked and stop.status is Status.DONE
            recorder.record(ev.Used(item=item, served=served, request=request), trust=trust)


def _attached_skills(run: Run) -> list[str]:
    return [part.name for part in run.contract.inputs if part.layer == "skills"]


def _latest_real_request(recorder: Recorder) -> str:
    """Return the latest request that is more than assent. "Yes, go ahead" is about what was asked before it."""
    for entry in reversed(recorder.view_builder.archive):
        if entry.request == ev.ERASED:
            break
        request = re.sub(r"^/\S+", "", entry.request or "")
        if set(content_terms(request)) - _ASSENT:
            return request.strip()[:KEPT_CHARACTERS]
    return ""


def build_checkpoint(run: Run, stop: ev.Stopped) -> list[ev.Checkpoint]:
    """Sum up a run that ends, in one event. There is none for a run that waits, or that code did alone."""
    is_by_code = run.contract.chore or run.contract.action or run.contract.call
    if stop.status is Status.WAITING or (is_by_code and not run.own_usage.counted):
        return []
    skills = _attached_skills(run)
    for state in run.call_states:
        if state.result and state.result.item and state.result.item[0] == "skill":
            skills.append(state.result.item[1])
    checkpoint = ev.Checkpoint(
        agent=run.contract.agent,
        skills=tuple(dict.fromkeys(skills)),
        failure=failure_of(stop),
        own=run.own_usage,
        usage=run.usage,
    )
    return [checkpoint]


def record_recalled_notes(recorder: Recorder, layout: Layout, paths: Iterable[Path]) -> None:
    """Record the use of those files that are in `memory/`. What a tainted run reaches for may not be its own choice."""
    names = (path.relative_to(layout.root).as_posix() for path in paths if path.is_relative_to(layout.memory))
    notes = tuple(dict.fromkeys(names))
    if notes and recorder.run.trust >= Trust.MEDIUM:
        recorder.record(ev.Recalled(notes=notes))

"""When a run ends, note how each skill and tool that it chose has done."""

from remit.core import events as ev
from remit.core.events import Status
from remit.core.trust import Trust
from remit.engine.recorder import Recorder

KEPT_CHARACTERS = 500
_GOING_NOWHERE = ("repetition", "similarity")


def judge_uses(recorder: Recorder, stop: ev.Stopped) -> None:
    """A tool served if a call of it worked, and a skill if the run then finished. An outage or a cap says nothing."""
    run = recorder.run
    if stop.status is not Status.DONE and stop.breaker not in _GOING_NOWHERE:
        return
    chosen: dict[tuple[str, str], Trust] = {}
    worked = set()
    for step in run.steps:
        for result in (attempt.result for attempt in step.attempts.values()):
            if result and result.item and result.item not in run.judged:
                chosen.setdefault(result.item, step.trust)
                worked |= {result.item} if result.outcome == "ok" else set()
    for item, trust in chosen.items():
        if trust >= Trust.MEDIUM:  # or a web page could teach us what to reach for
            served = item in worked and stop.status is Status.DONE
            recorder.record(
                ev.Used(item=item, served=served, request=run.contract.intent[:KEPT_CHARACTERS]), trust=trust
            )

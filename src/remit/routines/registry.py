"""The routines by name."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from remit.core import events as ev
from remit.engine.run_context import RunContext
from remit.engine.stores import Stores
from remit.evolve.trial import Opener
from remit.memory.daily_pass import Tidied, tidy
from remit.memory.writer import MemoryWriter
from remit.routines import briefs, improve, triage
from remit.routines import tidy as routine_tidy
from remit.triggers.host import Host, Routine


async def _upkeep(keeper: MemoryWriter, context: RunContext, given: Mapping[str, Any]) -> None:
    await tidy(keeper, done := Tidied(), True, context)
    text = f"Archived {done.plans} finished plans and {done.unverified} old claims, and kept {len(done.kept)} claims."
    context.recorder.record(ev.Concluded(text=text))


def routines(host: Host, keeper: MemoryWriter, stores: Stores, opener: Opener) -> dict[str, Routine]:
    return {
        "morning-brief": partial(briefs.morning, host),
        "end-of-day": partial(briefs.evening, host),
        "weekly-review": partial(briefs.weekly, host),
        "inbox-triage": triage.triage,
        "memory-upkeep": partial(_upkeep, keeper),
        "library-upkeep": partial(routine_tidy.tidy_library, host),
        "improve": partial(improve.improve, host, stores, opener),
    }

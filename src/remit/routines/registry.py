"""The table of built-in routines, by the name that a trigger uses."""

from functools import partial

from remit.engine.file_change_stores import Stores
from remit.evolve.trial import OpenTrial
from remit.memory.writer import MemoryWriter
from remit.routines import briefs, improve, tidy, triage
from remit.triggers.host import Routine, TriggerHost


def build_routines(
    host: TriggerHost, memory_writer: MemoryWriter, stores: Stores, opener: OpenTrial
) -> dict[str, Routine]:
    """Return every built-in routine, bound to what it needs."""
    return {
        "morning-brief": partial(briefs.write_morning_brief, host),
        "end-of-day": partial(briefs.write_end_of_day, host),
        "weekly-review": partial(briefs.write_weekly_review, host),
        "inbox-triage": triage.triage_inbox,
        "memory-upkeep": partial(tidy.tidy_memory, memory_writer),
        "library-upkeep": partial(tidy.tidy_library, host),
        "improve": partial(improve.improve, host, stores, opener),
    }

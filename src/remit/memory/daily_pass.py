"""The daily pass over memory."""

from dataclasses import dataclass, field

from remit.core import events as ev
from remit.core.run import Run
from remit.core.threads import in_thread
from remit.engine.run_context import RunContext
from remit.memory import cleanup, indexes
from remit.memory import curator as memory_curator
from remit.memory.writer import MemoryWriter
from remit.search.items import RECALLED


@dataclass
class Tidied:
    run: Run | None = None
    plans: int = 0  # archived from today.md
    unverified: int = 0  # archived from the queue
    kept: list[ev.Remembered] = field(default_factory=list)
    overgrown: bool = False  # today.md is over its size with what is not finished


async def tidy(keeper: MemoryWriter, done: Tidied, curator: bool, context: RunContext) -> None:
    """`done` is filled as it goes, since the curator may fail halfway."""
    done.plans, done.unverified = cleanup.archive_plans(context, keeper), cleanup.trim_unverified(context, keeper)
    plans = context.layout.root / cleanup.PLANS
    done.overgrown = plans.is_file() and plans.stat().st_size > 1000 * context.settings.memory.today_kb
    await in_thread(lambda: context.finder.refresh(RECALLED, context.listener, thorough=False))
    try:
        for thread in memory_curator.threads_since(keeper.journal) if curator else ():
            done.kept += await memory_curator.promote(context, keeper, thread)
        done.kept += await memory_curator.consolidate(context, keeper) if curator else []
    finally:
        with keeper.alone():
            indexes.write_tree(keeper, context.finder)

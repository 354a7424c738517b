"""The daily pass over memory: clean up, call the curator, and write the indexes."""

from dataclasses import dataclass, field

from remit.core import events as ev
from remit.core.run import Run
from remit.core.threads import in_thread
from remit.engine.run_context import RunContext
from remit.memory import cleanup, curator, indexes
from remit.memory.writer import MemoryWriter
from remit.search.items import RECALLED


@dataclass
class TidyReport:
    """What a pass over memory did."""

    run: Run | None = None
    plans: int = 0  # archived from today.md
    unverified: int = 0  # archived from the queue
    kept: list[ev.Remembered] = field(default_factory=list)
    overgrown: bool = False  # today.md is still too large without its finished plans


async def run_daily_pass(writer: MemoryWriter, report: TidyReport, use_curator: bool, context: RunContext) -> None:
    """Run the daily pass. `report` is filled in step by step, since the curator may fail halfway."""
    report.plans = cleanup.archive_plans(context, writer)
    report.unverified = cleanup.trim_unverified(context, writer)
    plans = context.layout.root / cleanup.PLANS
    report.overgrown = plans.is_file() and plans.stat().st_size > 1000 * context.settings.memory.today_kb
    await in_thread(lambda: context.searcher.refresh(RECALLED, context.listener, thorough=False))
    try:
        if use_curator:
            for thread in curator.threads_with_new_claims(writer.journal):
                report.kept += await curator.promote(context, writer, thread)
            report.kept += await curator.consolidate(context, writer)
    finally:
        with writer.alone():
            indexes.write_tree(writer, context.searcher)

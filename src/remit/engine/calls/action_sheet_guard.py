"""Make sure that only the owner's marks on the action sheet count.

Our own tools cannot write to it, and what a command does to it is taken back. That leaves tools that are other
people's code, such as an MCP server with access to files: a mark that appears during such a call is removed.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from remit.core.base import digest
from remit.core.tool import Effect, Tool
from remit.engine.recorder import Recorder
from remit.store.formats import action_sheet
from remit.store.fs.files import write_atomically
from remit.store.fs.layout import SHEET, Layout
from remit.store.journal.journal import Journal
from remit.store.journal.leases import Leases
from remit.store.journal.outbox import OWNER, Message, Outbox
from remit.store.undo import watch_markers


@contextmanager
def protect_marks(tool: Tool, call: str, layout: Layout, recorder: Recorder) -> Iterator[None]:
    """Remove the marks that appear while a tool of someone else's runs. A marker file keeps the earlier ones."""
    is_foreign = "/" in tool.name or (tool.effect in (Effect.ACT, Effect.OUTWARD) and not tool.shows)
    if not is_foreign:
        yield
        return
    marker = layout.state / "calling" / f"{recorder.run.id}-{digest(call)[:10]}"
    write_atomically(marker, json.dumps(action_sheet.read_marks(layout)).encode(), durable=False)
    try:
        yield
    finally:
        _remove_new_marks(marker, layout, recorder.journal, recorder.clock())


def read_owners_marks(layout: Layout, journal: Journal, leases: Leases, now: datetime) -> dict[str, bool] | None:
    """Return the marks on the sheet, or None while a command or a call is under way that could have made them."""
    for marker in _markers(layout):
        run = marker.name.partition("-")[0]
        if not leases.driven(run):  # its process has died
            _remove_new_marks(marker, layout, journal, now)
    if _is_busy(layout):
        return None
    marks = action_sheet.read_marks(layout)
    if _is_busy(layout) or marks != action_sheet.read_marks(layout):  # a call began or ended while they were read
        return None
    return marks


def _remove_new_marks(marker: Path, layout: Layout, journal: Journal, now: datetime) -> None:
    before = {}
    with suppress(OSError, ValueError):
        before = json.loads(marker.read_bytes())
    new_marks = [name for name, mark in action_sheet.read_marks(layout).items() if before.get(name) != mark]
    if new_marks:
        action_sheet.unmark(layout, new_marks)
        text = f"A mark in {SHEET} was removed, since a tool could have made it. If it was yours, make it again."
        Outbox(journal).post(OWNER, f"unmarked-{marker.name}", Message(text=text, about=SHEET, is_notice=True), now)
    marker.unlink(missing_ok=True)


def _markers(layout: Layout) -> Iterator[Path]:
    return (layout.state / "calling").glob("[!.]*")


def _is_busy(layout: Layout) -> bool:
    return any(_markers(layout)) or bool(watch_markers.busy_runs(layout))

"""Only the owner's marks on the action sheet count.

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
    if not ("/" in tool.name or (tool.effect in (Effect.ACT, Effect.OUTWARD) and not tool.shows)):
        yield
        return
    marker = layout.state / "calling" / f"{recorder.run.id}-{digest(call)[:10]}"
    write_atomically(marker, json.dumps(action_sheet.marks(layout)).encode(), durable=False)
    try:
        yield
    finally:
        _settle(marker, layout, recorder.journal, recorder.clock())


def _settle(marker: Path, layout: Layout, journal: Journal, now: datetime) -> None:
    before = {}
    with suppress(OSError, ValueError):
        before = json.loads(marker.read_bytes())
    if doubtful := [name for name, mark in action_sheet.marks(layout).items() if before.get(name) != mark]:
        action_sheet.unmark(layout, doubtful)
        text = f"A mark in {SHEET} was removed, since a tool could have made it. If it was yours, make it again."
        Outbox(journal).post(OWNER, f"unmarked-{marker.name}", Message(text=text, about=SHEET), now)
    marker.unlink(missing_ok=True)


def owners_marks(layout: Layout, journal: Journal, leases: Leases, now: datetime) -> dict[str, bool] | None:
    """None while a command or such a call is under way, since it could have made them."""
    for marker in (layout.state / "calling").glob("[!.]*"):
        if not leases.driven(marker.name.partition("-")[0]):  # its process has died
            _settle(marker, layout, journal, now)

    def busy() -> bool:
        return any((layout.state / "calling").glob("[!.]*")) or bool(watch_markers.busy_runs(layout))

    found = None if busy() else action_sheet.marks(layout)
    return None if busy() or found != action_sheet.marks(layout) else found

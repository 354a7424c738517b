"""Notice that a workspace has been moved or copied, so that it acts on its own files and not the original's."""

import json
from datetime import UTC, datetime

from remit.core import events as ev
from remit.core.trust import Trust
from remit.guard import pinned_scripts
from remit.store.fs.files import write_atomically
from remit.store.fs.layout import ON_POSTGRES_MARKER, Layout
from remit.store.journal import verify
from remit.store.journal.damage import DamagedError
from remit.store.journal.journal import Journal
from remit.store.journal.key_value import KeyValueStore
from remit.store.journal.relocation import path_after_moves
from remit.store.undo import watch_markers

_ROOT = "root"  # the mark that says where the workspace was last opened


def open_journal(layout: Layout) -> Journal:
    """Open the journal and check it briefly, with its paths leading to where the workspace now is.

    A damaged journal is returned all the same, and refuses every use.
    """
    journal = Journal(layout.state)
    try:
        verify.check_briefly(journal)
        old = KeyValueStore(journal).get(_ROOT)
        new = str(layout.root)
        if old != new and not (layout.state / ON_POSTGRES_MARKER).exists():  # a cluster's machines share one journal
            record_move(layout, journal, old or new, new)
            journal.close_until_next_use()
    except DamagedError:
        journal.close_until_next_use()
    return journal


def record_move(layout: Layout, journal: Journal, old: str, new: str) -> None:
    """Make paths that were stored under the root `old` lead to `new`. Journals that are open do not see this."""
    if old != new:
        journal.note(ev.WorkspaceMoved(old=old, new=new), Trust.VERIFIED, datetime.now(UTC))
        pins = pinned_scripts.open_pins(layout)
        pinned = pins.read()
        if pinned:
            relocated = {path_after_moves(path, [(old, new)]): version for path, version in pinned.items()}
            write_atomically(pins.path, json.dumps(relocated).encode(), mode=0o600)
        for marker in watch_markers.all_markers(layout):  # of commands that run in the original
            marker.unlink(missing_ok=True)
    KeyValueStore(journal).set(_ROOT, new)

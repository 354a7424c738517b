"""Know which trigger files are as Remit wrote them, so that only those are ever tidied away."""

from pathlib import Path

from remit.core.base import digest
from remit.store.fs import own_writes, safe_open
from remit.store.fs.files import version
from remit.store.fs.layout import Layout, real
from remit.store.journal.key_value import KeyValueStore
from remit.triggers.definitions import Trigger

_VERSIONS_KEPT = 20  # undo can bring an earlier one back


def note_written(marks: KeyValueStore, name: str, before: bytes | None, after: bytes) -> None:
    """Note a version that Remit has made, unless it builds on an edit of the owner's."""
    versions = marks.get(f"written:{name}", [])
    if before is None or digest(before) in versions:
        marks.set(f"written:{name}", [*versions, digest(after)][-_VERSIONS_KEPT:])


def is_own(marks: KeyValueStore, trigger: Trigger) -> bool:
    return trigger.hash in marks.get(f"written:{trigger.name}", [])


def remove(layout: Layout, path: Path) -> None:
    """Remove a trigger's file, in such a way that a running command is not blamed for it."""
    own_writes.leave_receipt(layout, path, own_writes.REMOVED)
    safe_open.remove(path)


def remove_finished(layout: Layout, marks: KeyValueStore, trigger: Trigger) -> None:
    """Remove the file of a trigger that has no more times, and its marks, unless the owner has edited it."""
    if is_own(marks, trigger) and version(trigger.path) == trigger.hash:
        remove(layout, real(trigger.path.parent) / trigger.path.name)
        for kind in ("written", "cursor", "health"):
            marks.set(f"{kind}:{trigger.name}", None)

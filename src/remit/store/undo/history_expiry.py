"""Keep what is stored for undo within its size and its age."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from remit.store.config.settings import Sandbox
from remit.store.fs.files import write_atomically
from remit.store.fs.layout import Layout
from remit.store.undo import watch_markers
from remit.store.undo.history import History

_DAY = 86_400  # seconds


def expire(layout: Layout, history: History, settings: Sandbox, now: float) -> None:
    """Remove the oldest versions. This looks at them once a day, and whenever they have grown past the limit."""
    if not (history.undo_folder.exists() or (layout.state / "snapshots").exists()):
        return
    record = history.undo_folder / "expiry.json"
    last_time, size = 0.0, 0
    with suppress(OSError, ValueError):
        last_time, size = json.loads(record.read_bytes())
    # Two readings of the clock must agree that a copy is old, so that one wrong reading removes nothing.
    cutoff = min(now, last_time) - settings.history_days * _DAY
    most_bytes = settings.history_mb * 10**6
    if not watch_markers.all_markers(layout):
        history.large_files.expire(cutoff)
    added = history.added_bytes
    history.added_bytes = 0
    size += added
    if abs(now - last_time) > _DAY or size > most_bytes:
        last_time = now
        size = _remove_versions(history, cutoff, most_bytes)
        _remove_folders(layout, cutoff)
    elif not added:
        return
    write_atomically(record, json.dumps([last_time, size]).encode(), durable=False)


def _remove_versions(history: History, cutoff: float, most_bytes: int) -> int:
    """Remove the versions that are too old or do not fit, and return the size of those that are left."""
    copies = []
    for file in history.undo_folder.glob("??/*"):
        with suppress(OSError):
            status = file.stat()
            copies.append((status.st_mtime, status.st_size, file))
    size = sum(size for _, size, _ in copies)
    room = most_bytes * 0.9 if size > most_bytes else most_bytes  # or each further change would start this again
    for kept_at, copy_size, file in sorted(copies):
        if kept_at < cutoff or size > room:
            file.unlink(missing_ok=True)
            size -= copy_size
    return size


def _remove_folders(layout: Layout, cutoff: float) -> None:
    """Remove what undo put aside, and the baselines of projects that are no longer worked in."""
    folders: list[Path] = [*layout.state.glob("removed/undo-*"), *layout.state.glob("removed/restart-*")]
    if not watch_markers.all_markers(layout):
        folders += layout.state.glob("snapshots/*")
    for folder in folders:
        with suppress(OSError):
            if folder.stat().st_mtime >= cutoff:
                continue
            if folder.is_dir():
                shutil.rmtree(folder)
            else:
                folder.unlink()

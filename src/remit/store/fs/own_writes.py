"""Note what the runtime itself writes to a steering file, so that a command which is being watched is not blamed."""

import time
from contextlib import suppress
from pathlib import Path

from remit.core.base import digest
from remit.store.fs.layout import Layout
from remit.store.undo import watch_markers

KEPT_SECONDS = 86_400  # longer than any command runs


def leave(layout: Layout, path: Path, version: str) -> None:
    """Before the write. It costs nothing unless a command is running."""
    if not watch_markers.all_markers(layout):
        return
    (folder := layout.state / "receipts").mkdir(exist_ok=True)
    (folder / digest(f"{path} {version}")).touch()
    for old in folder.iterdir() if version.startswith("00") else ():  # now and then
        with suppress(OSError):
            if old.stat().st_mtime < time.time() - KEPT_SECONDS:
                old.unlink()


def has(layout: Layout, path: Path, version: str) -> bool:
    return (layout.state / "receipts" / digest(f"{path} {version}")).exists()

"""Receipts for what the runtime itself writes to steering files, so that a running command is not blamed."""

import time
from contextlib import suppress
from pathlib import Path

from remit.core.base import digest
from remit.store.fs.layout import Layout
from remit.store.undo import watch_markers

REMOVED = "removed"  # in place of a version
KEPT_SECONDS = 86_400  # longer than any command runs


def leave_receipt(layout: Layout, path: Path, version: str) -> None:
    """Leave a receipt before writing this version. It costs nothing unless a command is running."""
    if not watch_markers.all_markers(layout):
        return
    folder = layout.state / "receipts"
    folder.mkdir(exist_ok=True)
    (folder / digest(f"{path} {version}")).touch()
    if version.startswith("00"):  # about one write in 256
        _remove_old_receipts(folder)


def _remove_old_receipts(folder: Path) -> None:
    for receipt in folder.iterdir():
        with suppress(OSError):
            if receipt.stat().st_mtime < time.time() - KEPT_SECONDS:
                receipt.unlink()


def has_receipt(layout: Layout, path: Path, version: str) -> bool:
    """Whether the runtime itself wrote this version of the file."""
    return (layout.state / "receipts" / digest(f"{path} {version}")).exists()


def was_removed_since(layout: Layout, path: Path, since: float) -> bool:
    """Whether the runtime itself has removed the file since that time."""
    receipt = layout.state / "receipts" / digest(f"{path} {REMOVED}")
    return receipt.exists() and receipt.stat().st_mtime >= since

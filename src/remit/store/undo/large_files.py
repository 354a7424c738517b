"""Keep the files that are too large for the history, when a command is about to move or delete one.

A file that fits the size limit is copied. A larger one needs the owner's approval, and is then kept by a hard link.
"""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from remit.store.fs import files, safe_open
from remit.store.undo.snapshot import Snapshot

LARGE = "large"


class LargeFiles:
    """Copies of and hard links to large files, each named by its version."""

    def __init__(self, state: Path) -> None:
        self._folder = state / "snapshots" / LARGE

    def count_deleted(self) -> int:
        """Count the files of which this is the only copy."""
        count = 0
        for kept in self._folder.glob("*"):
            with suppress(OSError):
                if kept.stat().st_nlink == 1:
                    count += 1
        return count

    def has_room(self, size: int, most_bytes: int) -> bool:
        """Whether copies of this size fit the limit, and leave the disk as much room again."""
        return size <= most_bytes and 2 * size < shutil.disk_usage(self._folder.parent.parent).free

    def copy(self, path: Path, version: str) -> bool:
        """Copy the file, and return whether there is now a whole copy. One cut short has another version."""
        held = self._folder / version
        with suppress(OSError):
            if files.version(held) != version or held.stat().st_nlink > 1:
                self._folder.mkdir(parents=True, exist_ok=True)
                held.unlink(missing_ok=True)
                shutil.copy2(path, held)
        return files.version(held) == version

    def release(self, versions: Collection[str]) -> None:
        """Stop keeping these versions, which the project still has."""
        for kept in self._folder.glob("*"):
            if kept.name in versions:
                kept.unlink(missing_ok=True)

    def hold(self, snapshot: Snapshot) -> None:
        """Link each large file of the snapshot. One on another disk cannot be linked."""
        for name in snapshot.unkept:
            with suppress(OSError):
                self._folder.mkdir(parents=True, exist_ok=True)
                os.link(name, self._folder / snapshot.files[name][1], follow_symlinks=False)

    def put_back(self, version: str, path: Path) -> bool:
        """Move a held file to a path where there is nothing. Return whether it was held, and unchanged."""
        held = self._folder / version
        if os.path.lexists(path) or files.version(held) != version:
            return False
        safe_open.move(held, path)
        return True

    def expire(self, cutoff: float, most_bytes: int) -> None:
        """Let go of the files that were not deleted after all. Of the others, keep the newest that fit."""
        held = []
        for kept in self._folder.glob("*"):
            with suppress(OSError):
                held.append((kept.stat(), kept))
        room = most_bytes
        for status, kept in sorted(held, key=lambda file: -file[0].st_ctime):
            if status.st_nlink > 1 or status.st_ctime < cutoff or status.st_size > room:
                kept.unlink(missing_ok=True)
            else:
                room -= status.st_size

"""Keep a file that is too large to copy, by a hard link, while a command is allowed to delete it."""

import os
from contextlib import suppress
from pathlib import Path

from remit.store.fs import files, safe_open
from remit.store.undo.snapshot import Snapshot

LARGE = "large"


class LargeFiles:
    def __init__(self, state: Path) -> None:
        self._folder = state / "snapshots" / LARGE

    def count_deleted(self) -> int:
        """Count the files of which this is the only copy."""
        count = 0
        for place in self._folder.glob("*"):
            with suppress(OSError):
                count += place.stat().st_nlink == 1
        return count

    def hold(self, snapshot: Snapshot) -> None:
        """Link each large file of the snapshot. One on another disk cannot be linked."""
        for name in snapshot.unkept:
            with suppress(OSError):
                self._folder.mkdir(parents=True, exist_ok=True)
                os.link(name, self._folder / snapshot.files[name][1], follow_symlinks=False)

    def put_back(self, version: str, path: Path) -> bool:
        """Move a held file to a path where there is nothing. Returns whether it was held, and unchanged."""
        held = self._folder / version
        if os.path.lexists(path) or files.version(held) != version:
            return False
        safe_open.move(held, path)
        return True

    def expire(self, cutoff: float, most_bytes: int) -> None:
        """Let go of the files that were not deleted after all. Of the others, keep the newest that fit."""
        held = []
        for place in self._folder.glob("*"):
            with suppress(OSError):
                held.append((place.stat(), place))
        room = most_bytes
        for status, place in sorted(held, key=lambda file: -file[0].st_ctime):
            if status.st_nlink > 1 or status.st_ctime < cutoff or status.st_size > room:
                place.unlink(missing_ok=True)
            else:
                room -= status.st_size

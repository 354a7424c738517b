"""Keep the files that are too large for the history, when a command is about to move or delete one.

Each is kept by a hard link, which takes no time and no room. A link is no protection against writing into the file.
"""

import os
import time
import uuid
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from remit.core.base import digest
from remit.store.fs import files

LARGE = "large"


class LargeFiles:
    """Hard links to large files, each named by the file's version, the hash of its path and the time of linking."""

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

    def can_keep(self, path: Path) -> bool:
        """Whether the file can be linked. One on another disk cannot, nor one on a disk that has no hard links."""
        trial = self._folder / f"trial-{uuid.uuid4().hex}-0"
        is_linked = self._link(path, trial)
        if is_linked:
            trial.unlink(missing_ok=True)
        return is_linked

    def keep(self, path: Path, version: str) -> bool:
        """Link the file, and return whether that version of it is now kept."""
        if files.version(path) != version:
            return False
        prefix = _prefix(path, version)
        link = self._folder / f"{prefix}-{time.time_ns()}"
        if not self._link(path, link):
            return False
        for earlier in self._folder.glob(f"{prefix}-*"):
            with suppress(OSError):
                if earlier != link and earlier.samefile(link):
                    earlier.unlink()
        return True

    def _link(self, path: Path, link: Path) -> bool:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            os.link(path, link)
        except OSError:
            return False
        return True

    def release(self, paths: Collection[str]) -> None:
        """Stop keeping the files that are at these paths, since they were not deleted after all."""
        present = set(map(_identity, map(Path, paths))) - {None}
        for kept in self._folder.glob("*"):
            if _identity(kept) in present:
                kept.unlink(missing_ok=True)

    def find(self, path: Path, version: str) -> Path | None:
        """Return the link to that version of the file, if it is kept and unchanged."""
        links = sorted(self._folder.glob(f"{_prefix(path, version)}-*"))
        if not links:  # it may have been moved before it was deleted
            links = list(self._folder.glob(f"{version}-*"))
            if len(set(map(_identity, links))) != 1:  # a version is only a size and a date, which two files can share
                return None
        return links[-1] if files.version(links[-1]) == version else None

    def expire(self, cutoff: float) -> None:
        """Let go of the files that were linked before this time."""
        for kept in self._folder.glob("*"):
            with suppress(OSError, ValueError):
                if int(kept.name.rpartition("-")[2]) < cutoff * 1e9:
                    kept.unlink()


def _prefix(path: Path, version: str) -> str:
    return f"{version}-{digest(os.fsencode(path))[:16]}"


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_dev, status.st_ino

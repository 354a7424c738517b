"""Tell which of a set of files and folders have been opened."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

MOST_WATCHES = 20_000


class OpenedFiles:
    """Watches files and folders, its "subjects", and reports those that were opened.

    It uses inotify, which cannot say who opened a file. So it may name too many, and never too few. Subjects go into
    `unwatched` on other systems than Linux, and when they pass the limit on watches.
    """

    def __init__(self) -> None:
        self._inotify: Any = None
        self._subjects: dict[int, set[Path]] = {}  # by watch
        self._inodes: dict[Path, int] = {}  # of the subjects that are watched
        self.unwatched: set[Path] = set()

    def watch(self, subjects: Iterable[Path]) -> None:
        """From now on, note when one of these files, or a file anywhere in one of these folders, is opened."""
        for subject in subjects:
            try:
                inode = subject.lstat().st_ino
            except OSError:
                continue
            if self._inodes.get(subject) != inode and subject not in self.unwatched:
                try:
                    self._add(subject)
                    self._inodes[subject] = inode
                except OSError:
                    self.unwatched.add(subject)

    def _add(self, subject: Path) -> None:
        if sys.platform != "linux":
            raise OSError("This system cannot tell.")
        from inotify_simple import INotify, flags

        self._inotify = self._inotify or INotify(nonblocking=True)
        events = flags.OPEN | flags.CREATE | flags.MOVED_TO | flags.MOVED_FROM | flags.DONT_FOLLOW
        places = [str(subject)]
        if subject.is_dir() and not subject.is_symlink():
            places = [place for place, _, _ in os.walk(subject, onerror=_raise)]
        if len(self._subjects) + len(places) > MOST_WATCHES:
            raise OSError("There are too many folders to watch.")
        for place in places:
            watch = self._inotify.add_watch(place, events)
            self._subjects.setdefault(watch, set()).add(subject)

    def take(self) -> set[Path]:
        """Return the subjects that were opened since the last call. One that was moved counts too."""
        if not self._inotify:
            return set()
        from inotify_simple import flags

        opened: set[Path] = set()
        for event in self._inotify.read(timeout=0):
            subjects = self._subjects.get(event.wd, set())
            is_open = event.mask & flags.OPEN
            is_folder = event.mask & flags.ISDIR
            if event.mask & flags.Q_OVERFLOW:
                opened |= self._inodes.keys()
            elif event.mask & flags.MOVED_FROM or (is_open and not is_folder):
                opened |= subjects
            elif event.mask & flags.IGNORED or (is_folder and not is_open):
                for subject in subjects:  # a folder came or went, so the next `watch` walks the subject again
                    self._inodes.pop(subject, None)
        moved = {subject for subject in self._inodes if not os.path.lexists(subject)}  # a deletion has an event
        for subject in moved:
            del self._inodes[subject]
        return opened | moved

    def discard(self) -> None:
        """Forget what has been opened so far."""
        self.take()

    def close(self) -> None:
        if self._inotify:
            with suppress(OSError):
                self._inotify.close()
        self._inotify = None
        self._subjects.clear()
        self._inodes.clear()


def _raise(error: OSError) -> None:
    raise error

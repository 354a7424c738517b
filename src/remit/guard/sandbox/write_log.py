"""Read what `write_tracer.py` logged of the paths that commands changed."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

_STARTED = "S"
_FILE = "F"
_TREE = "T"
_OWN = "O"
_DISOWNED = "D"
_STAMP = "M"
_ENDED = "E"
_ENDING_SECONDS = 3.0  # for the log of a killed command to be finished


@dataclass
class WriteLog:
    """The paths that one or more commands changed."""

    paths: set[str] = field(default_factory=set)
    trees: set[str] = field(default_factory=set)  # moved or moved to, with all below them
    last_changed: dict[str, int] = field(default_factory=dict)  # each path's ctime when its command had ended
    has_ended: bool = True
    own: set[str] = field(default_factory=set)  # the files that a command was the last to write

    def has(self, path: Path) -> bool:
        """Whether a command changed the path, or tried to."""
        return str(path) in self.paths or not self.trees.isdisjoint(map(str, path.parents))

    def has_namesake(self, path: Path) -> bool:
        """Whether a command changed anything of that name. Through a mount of its own, that could be this file."""
        ending = f"{os.sep}{path.name}"
        return any(logged.endswith(ending) for logged in self.paths)

    def is_as_left(self, path: Path) -> bool:
        """Whether the path is as it was when the commands ended."""
        try:
            return self.last_changed.get(str(path)) == path.lstat().st_ctime_ns
        except OSError:
            return self.has_ended and str(path) not in self.last_changed


def read(files: Iterable[Path | None]) -> WriteLog | None:
    """Join the logs of several commands. Returns None if any of them was not traced."""
    log = WriteLog()
    for file in files:
        records = []
        with suppress(OSError):
            records = os.fsdecode(file.read_bytes()).split("\0")[:-1] if file else []
        if records[:1] != [_STARTED]:
            return None
        log.has_ended = log.has_ended and records[-1] == _ENDED
        own = set()
        for record in records:
            kind = record[:1]
            text = record[1:]
            if kind in (_FILE, _TREE):
                log.paths.add(text)
            if kind == _TREE:
                log.trees.add(text)
            if kind == _OWN:
                own.add(text)
            if kind == _DISOWNED:
                own.discard(text)
            if kind == _STAMP:
                changed, _, path = text.partition(" ")
                log.last_changed[path] = max(int(changed), log.last_changed.get(path, 0))
        log.own |= own
    return log


def wait_for_end(files: list[Path | None]) -> bool:
    """Wait for the logs of commands that died with Remit. After a power cut they have no end, and may have gaps."""
    deadline = time.monotonic() + _ENDING_SECONDS
    while (log := read(files)) and not log.has_ended:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True

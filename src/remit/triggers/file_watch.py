"""Tell which files have changed since a trigger last dealt with them.

It looks at the disk and does not subscribe to it: that also finds what changed while no service ran, and works on
network volumes.
"""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from remit.guard.rule_matching import path_pattern
from remit.store.fs.files import at_home, version
from remit.store.fs.layout import SHEET, STATE
from remit.store.journal.key_value import KeyValueStore

Stamps = dict[str, str]
Delta = dict[str, list[str] | None]  # by path: its stamp and its content's hash; None if it has gone
HASHED = 1_000_000  # bytes; a larger file has changed when its stamp has
REST = 300  # times as long as a look takes, between two
LONGEST_BURST = 30.0  # seconds that a complete file waits for others
LONGEST_OPEN = 300.0  # seconds that a file which no longer grows may be held open, as a log is
_UNFINISHED = re.compile(r"^[.~#]|(\.(part|partial|crdownload|download|tmp|temp|swp)|~)$", re.I)


def matcher(patterns: Iterable[str], folder: Path) -> list[re.Pattern[str]]:
    """In any case of letters: a scanner writes SCAN.PDF."""
    exact = (path_pattern(Path(os.path.normpath(folder / at_home(each))).as_posix(), False) for each in patterns)
    return [re.compile(each.pattern, re.S | re.I) for each in exact]


def look(patterns: Sequence[str], folder: Path) -> Stamps:
    """A pattern is a file, a folder or a glob; one that starts with ! leaves files out. Blocks."""
    found, barred = {}, matcher((each[1:] for each in patterns if each.startswith("!")), folder)
    for pattern in (each for each in patterns if not each.startswith("!")):
        whole, [wanted] = Path(os.path.normpath(folder / at_home(pattern))), matcher([pattern], folder)
        top = next(place for place in (whole, *whole.parents) if not {"*", "?"} & {*str(place)})
        depth = len(whole.parts) - len(top.parts) if top != whole and "**" not in pattern else 64
        for path, status in _files(top, depth):
            name = path.replace(os.sep, "/")
            sheet = name.endswith(f"/{SHEET}") and Path(path).with_name(STATE).is_dir()  # Remit keeps rewriting that
            if wanted.fullmatch(name) and not sheet and not any(each.fullmatch(name) for each in barred):
                found[path] = f"{status.st_size} {status.st_mtime_ns}"
    return found


def _files(top: Path | str, depth: int) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(OSError):
        if Path(top).is_file():
            yield str(top), Path(top).stat()
            return
        for entry in [each for each in os.scandir(top) if not _UNFINISHED.search(each.name)] if depth else ():
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    yield from _files(entry.path, depth - 1)
                elif entry.is_file():
                    yield entry.path, entry.stat()


def differences(known: Mapping[str, list[str]], stamps: Stamps) -> Delta:
    """Blocks."""
    delta: Delta = dict.fromkeys(known.keys() - stamps.keys())
    for path, mark in stamps.items():
        if known.get(path, [None])[0] != mark:
            delta[path] = [mark, (int(mark.split()[0]) <= HASHED and version(Path(path))) or mark]
    return delta


def news(known: Mapping[str, list[str]], delta: Delta, own: Mapping[str, str | None]) -> list[str]:
    """Not those that were only touched, nor those that are as the trigger's own runs left them. Blocks."""
    return sorted(
        path
        for path, entry in delta.items()
        if (entry and entry[1]) != known.get(path, [None, None])[1]
        and not (path in own and own[path] == version(Path(path)))
    )


class Seen:
    """The files as a trigger last dealt with them."""

    def __init__(self, marks: KeyValueStore, name: str, patterns: Sequence[str], folder: Path) -> None:
        self._marks, self._name, self._of = marks, f"seen:{name}", [str(folder), *patterns]
        self.patterns, self.folder = patterns, folder

    def known(self) -> dict[str, list[str]] | None:
        """None before the first look."""
        found = self._marks.get(self._name)
        return found["files"] if found and found["of"] == self._of else None

    def take(self, delta: Delta) -> None:
        files = {path: entry for path, entry in ((self.known() or {}) | delta).items() if entry}
        self._marks.set(self._name, {"of": self._of, "files": files})


@dataclass
class Settling:
    """Holds changes back until they are complete, and until a burst of them is over."""

    stamps: Stamps | None = None  # at the last look
    since: dict[str, float] = field(default_factory=dict)  # when each unhandled file last changed
    next_look: float = 0.0

    def look(self, seen: Seen, now: float) -> bool:
        """Whether there is anything to think about. Blocks."""
        began, before = time.thread_time(), self.stamps
        self.stamps = look(seen.patterns, seen.folder)
        self.next_look = now + (0 if self.since else REST * (time.thread_time() - began))
        for path in self.since if before is not None else ():
            if before and before.get(path) != self.stamps.get(path):
                self.since[path] = now
        return bool(self.since) or self.stamps != before

    def ready(self, paths: Sequence[str], now: float, settle: float) -> list[str]:
        """Blocks."""
        self.since = {path: self.since.get(path, now) for path in paths}
        self.next_look = now if paths else self.next_look
        quiet = [path for path in paths if now - self.since[path] >= settle]
        if not quiet or (len(quiet) < len(paths) and now - min(self.since.values()) < max(settle, LONGEST_BURST)):
            return []
        writing = _being_written()
        return [path for path in quiet if path not in writing or now - self.since[path] >= LONGEST_OPEN]


def _being_written() -> set[str]:
    """Only Linux says how a file was opened; elsewhere, any that is open counts."""
    opened = (file for process in psutil.process_iter(["open_files"]) for file in process.info["open_files"] or ())
    return {file.path for file in opened if getattr(file, "mode", "w") != "r"}

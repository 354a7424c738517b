"""Tell which files have changed since a trigger last dealt with them.

This scans the disk, and does not subscribe to its events. A scan also finds what changed while no service ran, and
works on network volumes. The functions here block.
"""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from remit.guard.rule_matching import path_pattern
from remit.store.fs.files import expand_home, version
from remit.store.fs.layout import SHEET, STATE
from remit.store.journal.key_value import KeyValueStore

Stamps = dict[str, str]  # by path: the file's size and time
WatchChanges = dict[str, list[str] | None]  # by path: its stamp and its content's hash, or None if it has gone
MAX_HASHED_BYTES = 1_000_000  # a larger file counts as changed when its stamp has
REST_FACTOR = 300  # the pause between two scans is this many times as long as a scan takes
MAX_BURST_SECONDS = 30.0  # how long a complete file waits for others
MAX_OPEN_SECONDS = 300.0  # how long to wait for a file that no longer grows but is held open, as a log is
_MAX_DEPTH = 64
_TEMPORARY_NAME = re.compile(r"^[.~#]|(\.(part|partial|crdownload|download|tmp|temp|swp)|~)$", re.I)


def _absolute(pattern: str, folder: Path) -> Path:
    return Path(os.path.normpath(folder / expand_home(pattern)))


def compile_pattern(pattern: str, folder: Path) -> re.Pattern[str]:
    """Compile a path pattern so that it ignores case: a scanner writes SCAN.PDF."""
    exact = path_pattern(_absolute(pattern, folder).as_posix(), False)
    return re.compile(exact.pattern, re.S | re.I)


def size_in(stamp: str) -> int:
    return int(stamp.split()[0])


def scan(patterns: Sequence[str], folder: Path) -> Stamps:
    """Stamp every matching file. A pattern is a file, a folder or a glob. One that starts with ! leaves files out."""
    exclusions = [compile_pattern(pattern[1:], folder) for pattern in patterns if pattern.startswith("!")]
    stamps = {}
    for pattern in patterns:
        if pattern.startswith("!"):
            continue
        wanted = compile_pattern(pattern, folder)
        for path, status in _walk(*_walk_bounds(pattern, folder)):
            name = path.replace(os.sep, "/")
            is_excluded = any(exclusion.fullmatch(name) for exclusion in exclusions)
            # Remit keeps rewriting the action sheet.
            is_action_sheet = name.endswith(f"/{SHEET}") and Path(path).with_name(STATE).is_dir()
            if wanted.fullmatch(name) and not is_excluded and not is_action_sheet:
                stamps[path] = f"{status.st_size} {status.st_mtime_ns}"
    return stamps


def _walk_bounds(pattern: str, folder: Path) -> tuple[Path, int]:
    """Return the longest part of a pattern that has no wildcard, and how many levels below it can match."""
    whole = _absolute(pattern, folder)
    top = next(path for path in (whole, *whole.parents) if "*" not in str(path) and "?" not in str(path))
    if top == whole or "**" in pattern:
        return top, _MAX_DEPTH
    return top, len(whole.parts) - len(top.parts)


def _walk(top: Path | str, depth: int) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(OSError):
        if Path(top).is_file():
            yield str(top), Path(top).stat()
            return
        if not depth:
            return
        entries = [entry for entry in os.scandir(top) if not _TEMPORARY_NAME.search(entry.name)]
        for entry in entries:
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    yield from _walk(entry.path, depth - 1)
                elif entry.is_file():
                    yield entry.path, entry.stat()


def compare(known: Mapping[str, list[str]], stamps: Stamps) -> WatchChanges:
    """Return the files that have gone, and those whose stamp is new."""
    changes: WatchChanges = dict.fromkeys(known.keys() - stamps.keys())
    for path, stamp in stamps.items():
        if path not in known or known[path][0] != stamp:
            content_hash = version(Path(path)) if size_in(stamp) <= MAX_HASHED_BYTES else None
            changes[path] = [stamp, content_hash or stamp]
    return changes


def select_real_changes(
    known: Mapping[str, list[str]], changes: WatchChanges, own_writes: Mapping[str, str | None]
) -> list[str]:
    """Return the changed paths, except files that were only touched or are as the trigger's own runs left them."""
    paths = []
    for path, entry in changes.items():
        new_hash = entry[1] if entry else None
        old_hash = known[path][1] if path in known else None
        if new_hash == old_hash:
            continue
        if path not in own_writes or own_writes[path] != version(Path(path)):
            paths.append(path)
    return sorted(paths)


class HandledFiles:
    """The stored record of the files as a trigger last dealt with them."""

    def __init__(self, store: KeyValueStore, name: str, patterns: Sequence[str], folder: Path) -> None:
        self.patterns = patterns
        self.folder = folder
        self._store = store
        self._key = f"seen:{name}"
        self._watched = [str(folder), *patterns]  # a record of other files does not count

    def load(self) -> dict[str, list[str]] | None:
        """Return each file's stamp and hash, or None before the first scan."""
        record = self._store.get(self._key)
        return record["files"] if record and record["of"] == self._watched else None

    def update(self, changes: WatchChanges) -> None:
        merged = (self.load() or {}) | changes
        files = {path: entry for path, entry in merged.items() if entry}
        self._store.set(self._key, {"of": self._watched, "files": files})


@dataclass
class Debouncer:
    """Holds changes back until the files are complete, and until a burst of changes is over."""

    stamps: Stamps | None = None  # at the last scan
    changed_at: dict[str, float] = field(default_factory=dict)  # when each unhandled file last changed
    next_scan: float = 0.0

    def rescan(self, handled: HandledFiles, now: float) -> bool:
        """Scan the files, and return whether any has changed or is still being held back."""
        before = self.stamps
        began = time.thread_time()
        self.stamps = scan(handled.patterns, handled.folder)
        rest = 0 if self.changed_at else REST_FACTOR * (time.thread_time() - began)
        self.next_scan = now + rest
        if before:
            for path in self.changed_at:
                if before.get(path) != self.stamps.get(path):
                    self.changed_at[path] = now
        return bool(self.changed_at) or self.stamps != before

    def select_ready(self, paths: Sequence[str], now: float, settle_seconds: float) -> list[str]:
        """Return those of the changed files that need be held back no longer."""
        self.changed_at = {path: self.changed_at.get(path, now) for path in paths}
        if paths:
            self.next_scan = now
        quiet = [path for path in paths if now - self.changed_at[path] >= settle_seconds]
        if not quiet:
            return []
        longest_wait = now - min(self.changed_at.values())
        if len(quiet) < len(paths) and longest_wait < max(settle_seconds, MAX_BURST_SECONDS):
            return []
        being_written = _files_open_for_writing()
        return [path for path in quiet if path not in being_written or now - self.changed_at[path] >= MAX_OPEN_SECONDS]


def _files_open_for_writing() -> set[str]:
    """List them for all processes. Only Linux says how a file was opened; elsewhere, any open file counts."""
    paths: set[str] = set()
    for process in psutil.process_iter(["open_files"]):
        paths.update(file.path for file in process.info["open_files"] or () if getattr(file, "mode", "w") != "r")
    return paths

"""Track how far each file can be trusted. Labels are journal events; nothing that a file says about itself counts."""

import os
import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from remit.core import events as ev
from remit.core.base import digest
from remit.core.errors import RemitError
from remit.core.trust import Trust
from remit.store.formats.encoding import decode
from remit.store.fs import safe_open
from remit.store.fs.files import stamp_of, version
from remit.store.fs.layout import Layout, real
from remit.store.journal.journal import OWNER, Journal

MOST_LINES = 2000
MOST_BYTES = 1_000_000
_DEFAULT_REASONS = {
    Trust.UNTRUSTED: "it is in inbox/, where other people's words arrive",
    Trust.MEDIUM: "it is a local file",
    Trust.HIGH: "it is one of your steering files or notes, or a shipped default",
}


@dataclass(frozen=True)
class Label:
    """How far a file is trusted, and why."""

    trust: Trust
    why: str
    by_run: bool = False


def _lines_by_hash(data: bytes) -> dict[str, str] | None:
    """Return each line by its hash, ignoring spacing. Returns None for a file that cannot be labelled by line."""
    if len(data) > MOST_BYTES:
        return None
    with suppress(RemitError):
        lines = (" ".join(line.split()) for line in decode(data, "").split("\n"))
        return {line_hash(line): line for line in lines if line}
    return None


def line_hash(line: str) -> str:
    return digest(" ".join(line.split()))[:10]


def added_lines(before: bytes | None, after: bytes | None) -> dict[str, str] | None:
    """Return the new lines by their hashes. None stands for the whole file, whatever is done to it later."""
    old = _lines_by_hash(before or b"")
    new = None if after is None else _lines_by_hash(after)
    if old is None or new is None:
        return None
    added = {name: line for name, line in new.items() if name not in old}
    return added if len(added) <= MOST_LINES else None


def added_line_hashes(before: bytes | None, after: bytes | None) -> tuple[str, ...] | None:
    added = added_lines(before, after)
    return None if added is None else tuple(added)


@dataclass(frozen=True)
class LabelRecord:
    """One `Labelled` event."""

    event: ev.Labelled
    label: Label
    run: str  # the run that wrote the lines


class Labels:
    """The labels of all files, folded from the journal."""

    def __init__(self, layout: Layout, journal: Journal) -> None:
        self._layout = layout
        self._journal = journal
        self._seen = 0
        self._lock = threading.Lock()
        self._by_path: dict[str, list[LabelRecord]] = defaultdict(list)
        self._by_content: dict[str, tuple[LabelRecord, ...]] = {}
        self._confirmed: dict[str, Label] = {}
        self._reviewed: dict[str, set[str]] = defaultdict(set)  # by path: hashes of lines and of versions

    def close(self) -> None:
        with self._lock:
            self._journal.close()

    def catch_up(self) -> None:
        """Read the label events that were journalled since the last call."""
        with self._lock:
            for number, event in self._journal.events_of_types_after(self._seen, "labelled", "vouched"):
                payload = event.payload
                match payload:
                    case ev.Labelled() if event.trust < Trust.MEDIUM:
                        label = Label(event.trust, _explain_label(payload, event.run), by_run=True)
                        self._by_path[payload.path].append(LabelRecord(payload, label, payload.by or event.run))
                        if payload.content:  # a copy holds the lines of the earlier labels too
                            self._by_content[payload.content] = tuple(self._by_path[payload.path])
                    case ev.Labelled():
                        self._by_path.pop(payload.path, None)
                    case ev.ContentConfirmed() if payload.lines is not None:
                        self._reviewed[payload.path] |= {*payload.lines, payload.content or ""}
                    case ev.ContentConfirmed():
                        self._by_path.pop(payload.path, None)
                        if payload.content:
                            self._confirmed[payload.content] = Label(event.trust, payload.why)
                self._seen = number

    def marked(self, path: Path) -> bool:
        """Whether a run below MEDIUM has labelled this exact path."""
        return str(path) in self._by_path

    def of(self, path: Path, excerpt: str | None = None) -> Label:
        """Return a file's label.

        With an `excerpt`, only that part counts: a label covers the lines that a run wrote.
        """
        default_trust = self._layout.trust(path)
        default = Label(default_trust, _DEFAULT_REASONS[default_trust])
        if not (self._by_path or self._confirmed or self._by_content):
            return default
        path = real(path)
        stamp = stamp_of(path)
        current = _cached_version(path, stamp)
        if current and current in self._confirmed and path.stat().st_size:
            return self._confirmed[current]
        marks = [mark for place in (path, *path.parents) for mark in self._by_path.get(str(place), ())]
        marks += self._by_content.get(current or "", ())
        lines = _current_lines(path, stamp) if any(mark.event.lines for mark in marks) else None
        reviewed = self._reviewed.get(str(path), set())
        is_whole_and_unreviewed = excerpt is None and current and current not in reviewed
        labels = []
        for mark in marks:
            is_as_run_left_it = is_whole_and_unreviewed and mark.event.left == current
            if _still_applies(mark.event, lines, excerpt, reviewed) or is_as_run_left_it:
                labels.append(mark.label)
        return min([*labels, default], key=lambda label: label.trust)

    def labels_after_edit(self, path: Path, before: bytes, after: bytes) -> list[LabelRecord]:
        """Return the labels that an edit leaves standing, each cut down to its lines that are still there."""
        version_before = digest(before)
        marks = (*self._by_path.get(str(path), ()), *self._by_content.get(version_before, ()))
        if not marks or version_before in self._confirmed:
            return []
        remaining = _lines_by_hash(after)
        lowest = min(marks, key=lambda mark: mark.label.trust)
        if remaining is None or any(mark.event.lines is None for mark in marks):
            return [replace(lowest, event=lowest.event.model_copy(update={"lines": None}))]
        kept = {name for mark in marks for name in mark.event.lines or () if name in remaining}
        kept -= self._reviewed.get(str(path), set())
        if not kept:
            return []
        return [replace(lowest, event=lowest.event.model_copy(update={"lines": tuple(sorted(kept))}))]

    def low(self, bases: tuple[Path, ...], versions: Mapping[str, str]) -> Iterator[tuple[Path, Label]]:
        """Yield the files that runs below MEDIUM have left in these folders.

        `versions` gives the content hash of each path, by which a file is found again after a move.
        """
        copies = (path for path, current in versions.items() if current in self._by_content)
        prefixes = tuple(f"{base}{os.sep}" for base in bases)
        for name in {*self._by_path, *copies}:
            if not f"{name}{os.sep}".startswith(prefixes):
                continue
            path = Path(name)
            if path.exists() and real(path) == path:
                label = self.of(path)
                if label.trust < Trust.MEDIUM and label.by_run:
                    yield path, label


def _explain_label(labelled: ev.Labelled, run: str) -> str:
    by_owner = run == OWNER and not labelled.by
    who = "you had it written" if by_owner else f"run {labelled.by or run} wrote to it"
    if not labelled.source:
        return who
    return f"{who}, and {labelled.source}" if run == OWNER else f"{who} after reading {labelled.source}"


# A file is read again only when its stamp changes. Opening it would also look like a command's reading it.
@lru_cache(maxsize=4096)
def _cached_version(path: Path, stamp: str | None) -> str | None:
    return version(path)


@lru_cache(maxsize=1024)
def _current_lines(path: Path, stamp: str | None) -> dict[str, str] | None:
    with suppress(OSError), safe_open.open_file(path) as file:
        return _lines_by_hash(file.read(MOST_BYTES + 1))
    return None


def _still_applies(mark: ev.Labelled, lines: dict[str, str] | None, excerpt: str | None, reviewed: set[str]) -> bool:
    """Whether a label still covers the file, or the excerpt: some line that the run wrote is there, unreviewed."""
    if mark.lines is None or (mark.lines and lines is None):
        return True
    remaining = [lines[name] for name in mark.lines if lines and name in lines and name not in reviewed]
    if excerpt is None:
        return bool(remaining)
    shown = [" ".join(line.split()) for line in excerpt.split("\n") if re.search(r"\w", line)]
    # A line that is no longer in the file is from a stale index, and nobody knows who wrote it.
    known = "\n".join((lines or {}).values())
    return any(line not in known or any(line in written for written in remaining) for line in shown)

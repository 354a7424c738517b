"""How far a file can be trusted. Labels are journal events; nothing that a file says about itself counts."""

import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from remit.core import events as ev
from remit.core.errors import RemitError
from remit.core.record import digest
from remit.core.trust import Trust
from remit.store import exact
from remit.store.files import version
from remit.store.journal import OWNER, Journal
from remit.store.layout import Layout, real
from remit.store.text import decode

MOST_LINES = 2000
MOST_BYTES = 1_000_000
_WHERE = {
    Trust.UNTRUSTED: "it is in inbox/, where other people's words arrive",
    Trust.MEDIUM: "it is a local file",
    Trust.HIGH: "it is one of your steering files or notes, or a shipped default",
}


@dataclass(frozen=True)
class Label:
    trust: Trust
    why: str
    by_run: bool = False


def _lines(data: bytes) -> dict[str, str] | None:
    """Each line by its hash, whatever its spacing. None for a file that cannot be labelled by line."""
    with suppress(RemitError):
        lines = (" ".join(line.split()) for line in decode(data, "").split("\n")) if len(data) <= MOST_BYTES else None
        return None if lines is None else {digest(line)[:10]: line for line in lines if line}
    return None


def added_lines(before: bytes | None, after: bytes | None) -> tuple[str, ...] | None:
    """None stands for the whole file, whatever is done to it later."""
    old, new = _lines(before or b""), None if after is None else _lines(after)
    added = None if old is None or new is None else tuple(name for name in new if name not in old)
    return added if added is not None and len(added) <= MOST_LINES else None


class Labels:
    def __init__(self, layout: Layout, journal: Journal) -> None:
        self._layout, self._journal, self._seen = layout, journal, 0
        self._lock = threading.Lock()
        self._by_path: dict[str, list[tuple[ev.Labelled, Label]]] = defaultdict(list)
        self._by_content: dict[str, tuple[ev.Labelled, Label]] = {}
        self._vouched: dict[str, Label] = {}

    def close(self) -> None:
        with self._lock:
            self._journal.close()

    def catch_up(self) -> None:
        with self._lock:
            for number, event in self._journal.facts_after(self._seen, "labelled", "vouched"):
                match payload := event.payload:
                    case ev.Labelled() if event.trust < Trust.MEDIUM:
                        why = (
                            f"run {payload.by or event.run} wrote to it"
                            if payload.by or event.run != OWNER
                            else "you had it written"
                        ) + (
                            f", and {payload.source}" if event.run == OWNER else f" after reading {payload.source}"
                        ) * bool(payload.source)
                        mark = payload, Label(event.trust, why, by_run=True)
                        self._by_path[payload.path].append(mark)
                        self._by_content |= {payload.content: mark} if payload.content else {}
                    case ev.Labelled():
                        self._by_path.pop(payload.path, None)
                    case ev.Vouched():
                        self._by_path.pop(payload.path, None)
                        self._vouched |= {payload.content: Label(event.trust, payload.why)} if payload.content else {}
                self._seen = number

    def marked(self, path: Path) -> bool:
        return str(path) in self._by_path

    def of(self, path: Path, excerpt: str | None = None) -> Label:
        """With an `excerpt`, only that much of the file counts: a label covers the lines that a run wrote."""
        start = self._layout.trust(path)
        if not (self._by_path or self._vouched or self._by_content):
            return Label(start, _WHERE[start])
        path = real(path)
        current = version(path)
        if current and current in self._vouched and path.stat().st_size:
            return self._vouched[current]
        marks = [mark for place in (path, *path.parents) for mark in self._by_path.get(str(place), ())]
        marks += [self._by_content[current]] if current in self._by_content else []
        lines = _current_lines(path) if any(mark.lines for mark, _ in marks) else None
        holding = [
            label
            for mark, label in marks
            if _holds(mark, lines, excerpt) or (excerpt is None and current and mark.left == current)
        ]
        return min([*holding, Label(start, _WHERE[start])], key=lambda label: label.trust)

    def low(self, bases: tuple[Path, ...], versions: Mapping[str, str]) -> Iterator[tuple[Path, Label]]:
        """What runs below MEDIUM have left in these folders. `versions` finds it again after a move."""
        copies = (path for path, current in versions.items() if current in self._by_content)
        for path in map(Path, {*self._by_path, *copies}):
            there = any(map(path.is_relative_to, bases)) and path.exists() and real(path) == path
            if there and (label := self.of(path)).trust < Trust.MEDIUM and label.by_run:
                yield path, label


def _current_lines(path: Path) -> dict[str, str] | None:
    with suppress(OSError), exact.open_file(path) as file:
        return _lines(file.read(MOST_BYTES + 1))
    return None


def _holds(mark: ev.Labelled, lines: dict[str, str] | None, excerpt: str | None) -> bool:
    if mark.lines is None or (mark.lines and lines is None):
        return True
    remaining = [lines[name] for name in mark.lines if lines and name in lines]
    if excerpt is None:
        return bool(remaining)
    shown = [" ".join(line.split()) for line in excerpt.split("\n") if re.search(r"\w", line)]
    # A line that is no longer in the file is from a stale index, and nobody knows who wrote it.
    known = "\n".join((lines or {}).values())
    return any(line not in known or any(line in written for written in remaining) for line in shown)

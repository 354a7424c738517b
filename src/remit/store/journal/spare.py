"""A spare copy of what must survive damage to the journal: labels, revocations, pauses and spending.

It is a file of JSON lines, which only a repair reads. It holds no private part of any event, so forgetting need not
change it.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from remit.store.fs.files import write_atomically
from remit.store.journal.backends import Backend

FILE = "spare/facts.jsonl"
EVENT_TYPES = ("labelled", "vouched", "revoked", "issued", "erased", "moved")
CALL_COLUMNS = "id, time, run, agent, model, skills, usd, tokens, settled"
_FIRST_LINE = b'{"format": 1}'


@dataclass(frozen=True)
class SpareEvent:
    """The public part of an event, as the spare copy holds it."""

    run: str
    sequence: int
    time: str
    type: str
    trust: int
    body: str


@dataclass
class SpareContents:
    """All that the spare copy holds."""

    events: list[SpareEvent] = field(default_factory=list)  # oldest first
    calls: dict[int, tuple[list[Any], list[str]]] = field(default_factory=dict)  # by id: its row, and its accounts
    marks: dict[str, Any] = field(default_factory=dict)
    is_whole: bool = True  # False if the file is missing, or has a line that cannot be read


def _line(**fields: object) -> bytes:
    """Encode one line. It starts with its newline, so that a line cut short by a full disk does not spoil the next."""
    return b"\n" + json.dumps(fields, separators=(",", ":")).encode()


def _mark_line(name: str, value: Any) -> bytes:
    """Encode a value of the key-value store, or return nothing for one that can be lost without harm."""
    if name.startswith("health:"):
        without_error = value | {"error": ""} if value else value
        return _line(mark=name, value=without_error)
    is_one_off_cursor = name.startswith("cursor:") and value and value.get("once")
    if name.startswith("paired:") or is_one_off_cursor:
        return _line(mark=name, value=value)
    return b""


class SpareCopy:
    """The spare copy's file. Write to it only under the journal's lock."""

    def __init__(self, state: Path) -> None:
        self._path = state / FILE

    @property
    def exists(self) -> bool:
        return self._path.is_file() and self._path.stat().st_size > 0

    def add_event(self, event: SpareEvent) -> None:
        if event.type in EVENT_TYPES:
            self._append(_line(event=list(vars(event).values())))

    def add_call(self, row: Sequence[Any], accounts: Sequence[str] = ()) -> None:
        """Add a row of the ledger. A later row for the same call replaces the earlier, and keeps its accounts."""
        self._append(_line(call=list(row), accounts=list(accounts)))

    def add_mark(self, name: str, value: Any) -> None:
        self._append(_mark_line(name, value))

    def _append(self, line: bytes) -> None:
        """Append to the file if it exists. A new one would pass for complete; the next start rewrites it."""
        if not line:
            return
        with suppress(FileNotFoundError), open(os.open(self._path, os.O_WRONLY | os.O_APPEND), "ab") as file:
            file.write(line)

    def rewrite(self, backend: Backend) -> None:
        """Write the whole file anew from the journal."""
        write_atomically(self._path, b"".join(self._lines_from(backend)), mode=0o600)

    def _lines_from(self, backend: Backend) -> Iterator[bytes]:
        yield _FIRST_LINE
        types = ", ".join(f"'{kind}'" for kind in EVENT_TYPES)
        query = f"SELECT run, sequence, time, type, trust, body FROM events WHERE type IN ({types}) ORDER BY +id"
        for row in backend.rows(query):
            yield _line(event=row)
        accounts: dict[int, list[str]] = {}
        for account, entry in backend.rows("SELECT account, entry FROM charges"):
            accounts.setdefault(entry, []).append(account)
        for row in backend.rows(f"SELECT {CALL_COLUMNS} FROM ledger ORDER BY id"):
            yield _line(call=row, accounts=accounts.get(row[0], []))
        for name, value in backend.rows("SELECT name, value FROM marks"):
            yield _mark_line(name, json.loads(value))

    def read(self) -> SpareContents:
        if not self.exists:
            return SpareContents(is_whole=False)
        first, *lines = self._path.read_bytes().split(b"\n")
        contents = SpareContents(is_whole=first == _FIRST_LINE)
        for line in lines:
            try:
                _add_entry(contents, json.loads(line))
            except (ValueError, KeyError, TypeError, IndexError):
                contents.is_whole = False
        return contents


def _add_entry(contents: SpareContents, entry: dict[str, Any]) -> None:
    if "event" in entry:
        contents.events.append(SpareEvent(*entry["event"]))
    elif "call" in entry:
        number = entry["call"][0]
        _, earlier_accounts = contents.calls.get(number, ([], []))
        contents.calls[number] = entry["call"], entry["accounts"] or earlier_accounts
    else:
        contents.marks[entry["mark"]] = entry["value"]

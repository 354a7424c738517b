"""A second copy of what must not lapse if the journal is damaged: labels, revocations, pauses and spending.

It is a file of JSON lines, which only a repair reads. It has no private part of any event, so forgetting need not
reach it.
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
    run: str
    sequence: int
    time: str
    type: str
    trust: int
    body: str


@dataclass
class Facts:
    events: list[SpareEvent] = field(default_factory=list)  # oldest first
    calls: dict[int, tuple[list[Any], list[str]]] = field(default_factory=dict)  # by id: its row, and its accounts
    marks: dict[str, Any] = field(default_factory=dict)
    is_whole: bool = True  # False if the file is missing, or has a line that cannot be read


def _line(**fields: object) -> bytes:
    """A line starts with its break, so that one which a full disk cut short does not spoil the next."""
    return b"\n" + json.dumps(fields, separators=(",", ":")).encode()


def _mark_line(name: str, value: Any) -> bytes:
    """Return nothing for a mark that can be lost without harm."""
    if name.startswith("health:"):
        return _line(mark=name, value=value and value | {"error": ""})
    if name.startswith("paired:") or (name.startswith("cursor:") and value and value.get("once")):
        return _line(mark=name, value=value)
    return b""


class Spare:
    """Write to it under the journal's lock."""

    def __init__(self, state: Path) -> None:
        self._path = state / FILE

    @property
    def exists(self) -> bool:
        return self._path.is_file() and self._path.stat().st_size > 0

    def add_event(self, event: SpareEvent) -> None:
        if event.type in EVENT_TYPES:
            self._append(_line(event=list(vars(event).values())))

    def add_call(self, row: Sequence[Any], accounts: Sequence[str] = ()) -> None:
        """A later row for the same call takes the place of the earlier, and keeps its accounts."""
        self._append(_line(call=list(row), accounts=list(accounts)))

    def add_mark(self, name: str, value: Any) -> None:
        self._append(_mark_line(name, value))

    def _append(self, line: bytes) -> None:
        """A missing file is not made here, since it would pass for a whole one. The next start writes it anew."""
        if not line:
            return
        with suppress(FileNotFoundError), open(os.open(self._path, os.O_WRONLY | os.O_APPEND), "ab") as file:
            file.write(line)

    def rewrite(self, backend: Backend) -> None:
        write_atomically(self._path, b"".join(self._lines_from(backend)), mode=0o600)

    def _lines_from(self, backend: Backend) -> Iterator[bytes]:
        yield _FIRST_LINE
        types = ", ".join(f"'{each}'" for each in EVENT_TYPES)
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

    def read(self) -> Facts:
        if not self.exists:
            return Facts(is_whole=False)
        first, *lines = self._path.read_bytes().split(b"\n")
        facts = Facts(is_whole=first == _FIRST_LINE)
        for line in lines:
            try:
                _take(facts, json.loads(line))
            except (ValueError, KeyError, TypeError, IndexError):
                facts.is_whole = False
        return facts


def _take(facts: Facts, entry: dict[str, Any]) -> None:
    if "event" in entry:
        facts.events.append(SpareEvent(*entry["event"]))
    elif "call" in entry:
        number = entry["call"][0]
        _, earlier_accounts = facts.calls.get(number, ([], []))
        facts.calls[number] = entry["call"], entry["accounts"] or earlier_accounts
    else:
        facts.marks[entry["mark"]] = entry["value"]

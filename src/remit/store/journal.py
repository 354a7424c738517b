"""The append-only, hash-chained record of every run. It is the only truth about them."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from remit.core import events as ev
from remit.core.errors import LostError, RemitError, StorageError
from remit.core.events import PAYLOADS, Event, Status
from remit.core.record import digest
from remit.core.trust import Trust
from remit.store import backends
from remit.store.backends import Backend
from remit.store.journal_schema import FILE_OF, HAS_A_FILE, SEVERAL, WRITES
from remit.store.moves import moved, translated
from remit.store.seal import GENESIS, Seal

EVENT_VERSION = 1
OWNER = "-"  # stands for the run of an event that has none
CHAINED = "id, run, sequence, time, type, version, trust, body, payload"
_MARKS_STATUS = "type IN ('started', 'driven', 'stopped')"


class ConflictError(StorageError):
    """Another process appended to the run first."""


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def stamp_of(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="microseconds")


class Journal:
    def __init__(self, state: Path, backend: Backend | None = None) -> None:
        self.backend = backend or backends.opened(state)
        self.rows, self.locked, self.close = self.backend.rows, self.backend.locked, self.backend.close
        self.transaction = self.backend.transaction  # for the tables beside the events
        with self.locked():
            self.seal = Seal(state)
            if not self.seal.exists and self.last() == (0, GENESIS):
                self.seal.reset(0, GENESIS)
        # A move is recorded before the workspace is used in its new place.
        query = "SELECT id, json_extract(body, '$.old'), json_extract(body, '$.new') FROM events WHERE type = 'moved'"
        self._moves: list[tuple[int, str, str]] = sorted(self.rows(query))

    def change(self, query: str, *values: Any) -> list[Any]:
        with self.transaction():
            return list(self.rows(query, *values))

    def _column(self, query: str, *values: Any) -> list[Any]:
        return [value for (value,) in self.rows(query, *values)]

    def last(self) -> tuple[int, str]:
        found = list(self.rows("SELECT id, hash FROM events ORDER BY id DESC LIMIT 1"))
        return found[0] if found else (0, GENESIS)

    def holds(self, head: tuple[int, str] | None) -> bool:
        if head is None:
            return False
        return head == (0, GENESIS) or self._column("SELECT hash FROM events WHERE id = ?", head[0]) == [head[1]]

    def append(self, events: Sequence[Event], *, durable: bool = False, under: str | None = None) -> None:
        """Add events of one run, all or none. The first names the sequence number that it expects.

        Every append survives a killed process. A durable one also survives a power cut, and moves the head.
        `under` names the run whose lease allows it, if that is another.
        """
        try:
            number, link = self._add(events, under, durable=durable)
        except LostError:  # nobody knows whether the server has them
            number, link = self._add(events, under, durable=durable, again=True)
        if durable:
            with self.locked():
                # A head that the journal does not hold is evidence, and moving it would hide that.
                if (head := self.seal.head()) and head[0] < number and self.holds(head):
                    self.seal.advance(number, link)
        if any(isinstance(event.payload, ev.Erased) for event in events):
            self.backend.scrub()

    def _add(
        self, events: Sequence[Event], under: str | None, *, durable: bool, again: bool = False
    ) -> tuple[int, str]:
        first = events[0]
        with self.transaction(durable=durable):
            query = "SELECT time, type FROM events WHERE run = ? AND sequence = ?"
            there = list(self.rows(query, first.run, first.sequence))
            ours = again and there == [(stamp_of(first.time), first.payload.type)]
            if self.backend.has_lost(under or first.run) or (there and not ours):
                raise ConflictError(f"Another process has taken over run {first.run}.")
            number, link = self.last()
            for event in () if there else events:
                number += 1
                link = self._insert(number, link, event)
        return number, link

    def _insert(self, number: int, link: str, event: Event) -> str:
        payload = event.payload
        body = payload.model_dump(mode="json")
        private = {name: body.pop(name) for name in payload.private}
        if event.sources:
            private["sources"] = event.sources
        content = _json(private) if private else None
        name = content and digest(content)
        if content:
            self._column("INSERT INTO payloads VALUES (?, ?) ON CONFLICT DO NOTHING", name, content)
        if isinstance(payload, ev.Erased):
            self._column("DELETE FROM payloads WHERE hash IN (SELECT value FROM json_each(?))", _json(payload.payloads))
        time, trust = stamp_of(event.time), int(event.trust)
        row = (number, event.run, event.sequence, time, payload.type, EVENT_VERSION, trust, _json(body), name)
        link = self.seal.sign(link, *row)
        self._column("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *row, link)
        return link

    def events(self, run: str) -> list[Event]:
        events = [event for _, event in self._read("run = ? ORDER BY sequence", run)]
        if not events or events[-1].sequence != len(events) - 1:
            raise RemitError(f"Events of run {run} are missing. Run `remit verify`.")
        return events

    def facts_after(self, number: int, *types: str, most: int = -1) -> list[tuple[int, Event]]:
        """The events of these types in any run, each with its place in the journal."""
        order = "id" if len(types) == 1 else "+id"  # either way the index on types is the one that is used
        return self._read(f"type IN ({_marks(types)}) AND id > ? ORDER BY {order} LIMIT ?", *types, number, most)

    def latest(self, kind: str, field: str, value: str | bool, most: int = -1) -> list[Event]:
        """Of the events of one type whose public field has that value. Newest first."""
        return [event for _, event in self.numbered(kind, field, value, most)]

    def numbered(self, kind: str, field: str, value: str | bool, most: int = -1) -> list[tuple[int, Event]]:
        """The same, each with its place in the journal."""
        return self._read(
            f"type = '{kind}' AND json_extract(body, '$.{field}') = ? ORDER BY id DESC LIMIT ?", value, most
        )

    def holding(self, text: str, *types: str) -> list[Event]:
        """The events of these types whose private part has that text, as JSON spells it. Oldest first."""
        where = f"type IN ({_marks(types)}) AND instr(content, ?) > 0 ORDER BY +id"
        return [event for _, event in self._read(where, *types, _json(text)[1:-1])]

    def since(self, time: datetime, kind: str, most: int = -1) -> list[Event]:
        """The latest events of a type, back to that time. Oldest first."""
        first = self._column(
            "SELECT id FROM events WHERE type = ? AND time < ? ORDER BY id DESC LIMIT 1", kind, stamp_of(time)
        )
        found = self._read("type = ? AND id > ? ORDER BY id DESC LIMIT ?", kind, first[0] if first else 0, most)
        return [event for _, event in reversed(found)]

    def naming(self, path: str, *types: str) -> list[Event]:
        """Of changed, staged and proposed, the events about that file; and every patch to several. Oldest first."""
        spellings = [SEVERAL, path]
        for _, old, new in reversed(self._moves):
            spellings.append(moved(spellings[-1], [(new, old)]))
        names = f"SELECT hash FROM payloads INDEXED BY files WHERE {HAS_A_FILE} AND {FILE_OF} IN ({_marks(spellings)})"
        where = f"id IN (SELECT id FROM events INDEXED BY writes WHERE {WRITES} AND payload IN ({names}))"
        return [
            event for _, event in self._read(f"{where} AND +type IN ({_marks(types)}) ORDER BY id", *spellings, *types)
        ]

    def started(self, run: str) -> ev.Started | None:
        found = (event.payload for _, event in self._read("run = ? AND sequence = 0", run))
        return next((each for each in found if isinstance(each, ev.Started)), None)

    def note(self, payload: ev.Payload, trust: Trust, time: datetime) -> None:
        """Record what the owner did outside any run."""
        while True:
            sequence = self._column("SELECT coalesce(max(sequence) + 1, 0) FROM events WHERE run = ?", OWNER)[0]
            with suppress(ConflictError):
                return self.append([Event(OWNER, sequence, time, payload, trust)], durable=True)

    def _read(self, where: str, *values: Any) -> list[tuple[int, Event]]:
        query = f"""SELECT id, run, sequence, time, type, trust, body, content FROM events
                    LEFT JOIN payloads ON payloads.hash = payload WHERE {where}"""
        events = []
        for number, run, sequence, time, kind, trust, body, content in list(self.rows(query, *values)):
            try:
                fields = json.loads(body) | json.loads(content or "{}")
                if since := [(old, new) for place, old, new in self._moves if place > number]:
                    fields = translated(fields, since)
                sources = tuple(fields.pop("sources", ()))
                payload = PAYLOADS[kind].model_validate(fields)
                events.append(
                    (number, Event(run, sequence, datetime.fromisoformat(time), payload, Trust(trust), sources))
                )
            except (KeyError, ValueError, TypeError) as error:
                raise RemitError(f"Event {sequence} of run {run} cannot be read. Run `remit verify`.") from error
        return events

    def runs(self, *, children: bool = True) -> Iterator[str]:
        """Newest first, read a page at a time."""
        only = "" if children else "AND json_extract(body, '$.parent') IS NULL"
        query = f"SELECT id, run FROM events WHERE type = 'started' {only} AND id < ? ORDER BY id DESC LIMIT 100"
        before = 2**63 - 1
        while page := list(self.rows(query, before)):
            yield from (run for _, run in page)
            before = page[-1][0]

    def matching(self, prefix: str) -> list[str]:
        return self._column("SELECT DISTINCT run FROM events WHERE run >= ? AND run < ? LIMIT 5", prefix, prefix + "~")

    def length(self, run: str) -> int:
        """Return how many events the run has."""
        [last] = self._column("SELECT max(sequence) FROM events WHERE run = ?", run)
        return 0 if last is None else int(last) + 1

    def status(self, run: str) -> Status:
        query = f"""SELECT json_extract(body, '$.status') FROM events
                    WHERE run = ? AND {_MARKS_STATUS} ORDER BY sequence DESC LIMIT 1"""
        return Status(self._column(query, run)[0] or Status.RUNNING)

    def waiting(self) -> list[str]:
        return self._column(f"""
            SELECT run FROM events AS stop WHERE type = 'stopped' AND json_extract(body, '$.status') = 'waiting'
            AND NOT EXISTS (SELECT 1 FROM events WHERE run = stop.run AND sequence > stop.sequence AND {_MARKS_STATUS})
            ORDER BY id""")

    def unstopped(self, after: int) -> list[str]:
        """The runs at the top that were taken up after that place in the journal, and have not stopped since."""
        return self._column(
            f"""
            SELECT run FROM events AS taken WHERE type IN ('started', 'driven') AND id > ?
            AND NOT EXISTS (
                SELECT 1 FROM events WHERE run = taken.run AND sequence > taken.sequence AND {_MARKS_STATUS}
            )
            AND (SELECT json_extract(body, '$.parent') FROM events WHERE run = taken.run AND sequence = 0) IS NULL""",
            after,
        )

    def latest_request(self) -> tuple[str, datetime] | None:
        """The owner's latest run, and when anything last happened in it."""
        query = """SELECT run, (SELECT time FROM events WHERE run = start.run ORDER BY sequence DESC LIMIT 1)
                   FROM events AS start INDEXED BY kinds WHERE type = 'started' AND json_extract(body, '$.kind') IS NULL
                   AND json_extract(body, '$.parent') IS NULL ORDER BY id DESC LIMIT 1"""
        return next(((run, datetime.fromisoformat(time)) for run, time in list(self.rows(query))), None)

    def after(self, number: int, most: int, run: str | None = None) -> list[tuple[int, Event]]:
        """Events of every type, each with its place in the journal."""
        if run:
            return self._read("run = ? AND +id > ? ORDER BY sequence LIMIT ?", run, number, most)
        return self._read("id > ? ORDER BY id LIMIT ?", number, most)

    def of_runs(self, runs: Collection[str], after: int, upto: int) -> list[tuple[int, Event]]:
        """Their events between two places in the journal."""
        where = "id > ? AND id <= ? AND +run IN (SELECT value FROM json_each(?)) ORDER BY id"
        return self._read(where, after, upto, _json(list(runs)))

    def existing(self, runs: Collection[str]) -> set[str]:
        query = "SELECT run FROM events WHERE sequence = 0 AND run IN (SELECT value FROM json_each(?))"
        return set(self._column(query, _json(list(runs))))

    def stopped_after(self, run: str, number: int) -> bool:
        """Whether it stands stopped, by an event after that place in the journal."""
        query = f"SELECT id, type FROM events WHERE run = ? AND {_MARKS_STATUS} ORDER BY sequence DESC LIMIT 1"
        return any(place > number and kind == "stopped" for place, kind in list(self.rows(query, run)))

    def successor(self, run: str) -> str | None:
        query = "SELECT run FROM events WHERE type = 'started' AND json_extract(body, '$.previous') = ?"
        return next(iter(self._column(query, run)), None)

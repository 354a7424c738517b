"""The journal: the append-only, hash-chained record of every run. All else about runs is derived from it."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from remit.core import events as ev
from remit.core.base import digest
from remit.core.errors import LostError, RemitError, StorageError
from remit.core.events import PAYLOADS, Event, Status
from remit.core.trust import Trust
from remit.store.fs.layout import ON_POSTGRES_MARKER
from remit.store.journal import backends, clock_changes, damage, signing
from remit.store.journal.backends import Backend, Sqlite
from remit.store.journal.damage import DamagedError
from remit.store.journal.relocation import path_after_moves, with_moved_paths
from remit.store.journal.schema import FILE_OF, HAS_A_FILE, SEVERAL, WRITES
from remit.store.journal.signing import GENESIS, Head, JournalSigner
from remit.store.journal.spare import SpareCopy, SpareEvent

EVENT_VERSION = 1
OWNER = "-"  # stands for the run of an event that has none
CHAINED = "id, run, sequence, time, type, version, trust, body, payload"
NO_KEY = "its key, keys/journal, is missing or damaged"
OUT_OF_ORDER = 200  # events of one type that a wrong clock may have dated too early
_SETS_STATUS = "type IN ('started', 'driven', 'stopped')"


class RunTakenOverError(StorageError):
    """Another process appended to the run first."""


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _placeholders(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def format_time(time: datetime) -> str:
    """Return the time as the journal stores it."""
    return time.astimezone(UTC).isoformat(timespec="microseconds")


def holds(backend: Backend, head: Head) -> bool:
    """Whether the journal has the event that this head names."""
    if head == (0, GENESIS):
        return True
    number, link = head
    return list(backend.rows("SELECT hash FROM events WHERE id = ?", number)) == [(link,)]


def _is_new(state: Path, backend: Backend) -> bool:
    return not signing.was_used(state) and not list(backend.rows("SELECT 1 FROM events LIMIT 1"))


def seal_problem(state: Path, backend: Backend) -> str | None:
    """Compare the journal with its signed heads, and return what is wrong, if anything. Call it under the lock.

    This takes the same time however large the journal is.
    """
    if _is_new(state, backend):
        return None
    if not signing.has_key(state):
        return NO_KEY
    signer = JournalSigner(state)
    head = signer.head()
    for signed in (head, signer.spare_head()):
        if signed and not holds(backend, signed):
            return f"its tail was cut off, up to event {signed[0]}"
    return None if head else "the signed head is missing, empty or forged"


@dataclass(frozen=True)
class _Connection:
    backend: Backend
    seal: JournalSigner
    moves: list[tuple[int, str, str]]  # a move is recorded before the workspace is used in its new place


class Journal:
    """Appends and reads events. A damaged journal can be constructed, but raises DamagedError at every use."""

    def __init__(self, state: Path, backend: Backend | None = None, *, checked: bool = True) -> None:
        """Only a repair passes `checked=False`, which skips the checks for damage."""
        self.state = state
        self.spare = SpareCopy(state)
        self._given_backend = backend
        self._checked = checked
        self._connection: _Connection | None = None
        with suppress(DamagedError):
            self._open()

    def _open(self) -> _Connection:
        if self._connection:
            return self._connection
        if self._checked:
            damage.refuse_if_noted(self.state)
        backend = self._given_backend or backends.open_backend(self.state)
        try:
            with backend.locked():
                if self._checked:
                    self._check_and_complete(backend)
                query = """SELECT id, json_extract(body, '$.old'), json_extract(body, '$.new') FROM events
                           WHERE type = 'moved'"""
                self._connection = _Connection(backend, JournalSigner(self.state), sorted(backend.rows(query)))
        except BaseException:
            if not self._given_backend:
                backend.close()
            raise
        return self._connection

    def _check_and_complete(self, backend: Backend) -> None:
        """Check the signed heads, and make the files that a new or older journal does not have yet."""
        problem = seal_problem(self.state, backend)
        if problem:
            raise DamagedError(self.state, problem)
        signer = JournalSigner(self.state)
        if not signer.head():
            signer.reset(0, GENESIS)
        with suppress(OSError):  # on a full disk the owner can still look, and the next start tries again
            if not signer.spare_head():
                number, link = signer.head() or (0, GENESIS)
                signer.reset(number, link)
            if not self.spare.exists:
                self.spare.rewrite(backend)

    def check(self) -> None:
        """Look for damage that has happened since the journal was opened. Raises DamagedError."""
        if not self._checked:
            return
        damage.refuse_if_noted(self.state)
        if isinstance(self.backend, Sqlite) and not (self.state / ON_POSTGRES_MARKER).exists():
            backends.require_file(self.state)
        with self.locked():
            problem = seal_problem(self.state, self.backend)
            if problem:
                raise DamagedError(self.state, problem)

    @property
    def backend(self) -> Backend:
        return self._open().backend

    @property
    def seal(self) -> JournalSigner:
        return self._open().seal

    @property
    def _moves(self) -> list[tuple[int, str, str]]:
        return self._open().moves

    def rows(self, query: str, *values: Any) -> Iterator[Any]:
        """Run a query. Only this package may call it."""
        return self.backend.rows(query, *values)

    def locked(self) -> AbstractContextManager[None]:
        return self.backend.locked()

    def transaction(self, *, durable: bool = True) -> AbstractContextManager[None]:
        return self.backend.transaction(durable=durable)

    def close(self) -> None:
        if self._connection:
            self._connection.backend.close()

    def close_until_next_use(self) -> None:
        """Close the journal, so that its file can be replaced. Its next use opens it again."""
        self.close()
        self._connection = None

    def change(self, query: str, *values: Any) -> list[Any]:
        """Run a statement in a transaction, and return its rows. Only this package may call it."""
        with self.transaction():
            return list(self.rows(query, *values))

    def _column(self, query: str, *values: Any) -> list[Any]:
        return [value for (value,) in self.rows(query, *values)]

    def last(self) -> tuple[int, str]:
        """Return the id and hash of the newest event."""
        rows = list(self.rows("SELECT id, hash FROM events ORDER BY id DESC LIMIT 1"))
        return rows[0] if rows else (0, GENESIS)

    def holds(self, head: Head | None) -> bool:
        """Whether the journal has the event that this head names."""
        return head is not None and holds(self.backend, head)

    def append(self, events: Sequence[Event], *, durable: bool = False, under: str | None = None) -> None:
        """Add events of one run, all or none. The first names the sequence number that it expects.

        Every append survives a killed process. A durable one also survives a power cut, and moves the head.
        `under` names the run whose lease allows it, if that is another.
        """
        if isinstance(events[0].payload, ev.Started | ev.RunConfigured) or events[0].run == OWNER:
            self.check()  # a service or a chat may have been open since before the damage
        try:
            number, link = self._add(events, under, durable=durable)
        except LostError:  # nobody knows whether the server has them
            number, link = self._add(events, under, durable=durable, is_retry=True)
        if durable:
            self._advance_head(number, link)
        if self._checked and any(isinstance(event.payload, ev.Erased) for event in events):  # a repair scrubs last
            self.backend.scrub()

    def _advance_head(self, number: int, link: str) -> None:
        """Move the signed head, unless the journal lacks the event that it names: moving it would hide that damage."""
        with self.locked():
            head = self.seal.head()
            if head and head[0] < number and self.holds(head):
                self.seal.advance(number, link)

    def _add(self, events: Sequence[Event], under: str | None, *, durable: bool, is_retry: bool = False) -> Head:
        """Insert the events in one transaction, and return the id and hash of the journal's last event."""
        first = events[0]
        with self.transaction(durable=durable):
            query = "SELECT time, type FROM events WHERE run = ? AND sequence = ?"
            existing = list(self.rows(query, first.run, first.sequence))
            first_try_worked = is_retry and existing == [(format_time(first.time), first.payload.type)]
            if self.backend.has_lost(under or first.run) or (existing and not first_try_worked):
                raise RunTakenOverError(f"Another process has taken over run {first.run}.")
            number, link = self.last()
            if not existing:
                for event in events:
                    number += 1
                    link = self._insert(number, link, event)
        return number, link

    def _insert(self, number: int, link: str, event: Event) -> str:
        """Insert one event after the one whose hash is `link`, and return its own hash."""
        payload = event.payload
        public = payload.model_dump(mode="json")
        private = {name: public.pop(name) for name in payload.private}
        if event.sources:
            private["sources"] = event.sources
        private_hash = None
        if private:
            content = _json(private)
            private_hash = digest(content)
            self._column("INSERT INTO payloads VALUES (?, ?) ON CONFLICT DO NOTHING", private_hash, content)
        if isinstance(payload, ev.Erased):
            self._column("DELETE FROM payloads WHERE hash IN (SELECT value FROM json_each(?))", _json(payload.payloads))
        time = format_time(event.time)
        trust = int(event.trust)
        body = _json(public)
        row = (number, event.run, event.sequence, time, payload.type, EVENT_VERSION, trust, body, private_hash)
        link = self.seal.sign(link, *row)
        self._column("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *row, link)
        self.spare.add_event(SpareEvent(event.run, event.sequence, time, payload.type, trust, body))
        return link

    def events(self, run: str) -> list[Event]:
        """Return all of a run's events, in order."""
        events = [event for _, event in self._read("run = ? ORDER BY sequence", run)]
        if not events or events[-1].sequence != len(events) - 1:
            raise RemitError(f"Events of run {run} are missing. Run `remit verify`.")
        return events

    def events_of_types_after(self, number: int, *types: str, most: int = -1) -> list[tuple[int, Event]]:
        """Return the events of these types after that id, in any run, each with its id."""
        order = "id" if len(types) == 1 else "+id"  # either way the index on types is the one that is used
        return self._read(f"type IN ({_placeholders(types)}) AND id > ? ORDER BY {order} LIMIT ?", *types, number, most)

    def latest(self, kind: str, field: str, value: str | bool, most: int = -1) -> list[Event]:
        """Return the events of one type whose public field has that value, newest first."""
        return [event for _, event in self.numbered(kind, field, value, most)]

    def numbered(self, kind: str, field: str, value: str | bool, most: int = -1) -> list[tuple[int, Event]]:
        """Like `latest`, but return each event with its id."""
        return self._read(
            f"type = '{kind}' AND json_extract(body, '$.{field}') = ? ORDER BY id DESC LIMIT ?", value, most
        )

    def holding(self, text: str, *types: str) -> list[Event]:
        """Return the events of these types whose private part contains the text, oldest first."""
        condition = f"type IN ({_placeholders(types)}) AND instr(content, ?) > 0 ORDER BY +id"
        return [event for _, event in self._read(condition, *types, _json(text)[1:-1])]

    def since(self, time: datetime, kind: str, most: int = -1) -> list[Event]:
        """Return the latest events of one type, back to that time. Oldest first."""
        query = "SELECT id FROM events WHERE type = ? AND time < ? ORDER BY id DESC LIMIT ?"
        older = self._column(query, kind, format_time(time), OUT_OF_ORDER)
        first = older[-1] if len(older) == OUT_OF_ORDER else 0
        condition = "type = ? AND id > ? AND time >= ? ORDER BY id DESC LIMIT ?"
        return [event for _, event in reversed(self._read(condition, kind, first, format_time(time), most))]

    def clock_lead(self, number: int, now: datetime) -> timedelta:
        """Return how far the clock was ahead at that event. The next event with a sound time stands in for it."""
        [written] = self._column("SELECT time FROM events WHERE id = ?", number)
        time = datetime.fromisoformat(written)
        if time <= now + clock_changes.SLACK:
            return timedelta()
        later = self._column(
            "SELECT time FROM events WHERE id > ? AND time <= ? ORDER BY id LIMIT 1", number, format_time(now)
        )
        return time - (datetime.fromisoformat(later[0]) if later else now)

    def events_about_file(self, path: str, *types: str) -> list[Event]:
        """Return the changed, staged or proposed events about that file, and every patch to several. Oldest first."""
        spellings = [SEVERAL, path]
        for _, old, new in reversed(self._moves):
            spellings.append(path_after_moves(spellings[-1], [(new, old)]))
        is_about_file = f"{HAS_A_FILE} AND {FILE_OF} IN ({_placeholders(spellings)})"
        hashes = f"SELECT hash FROM payloads INDEXED BY files WHERE {is_about_file}"
        condition = f"id IN (SELECT id FROM events INDEXED BY writes WHERE {WRITES} AND payload IN ({hashes}))"
        condition += f" AND +type IN ({_placeholders(types)}) ORDER BY id"
        return [event for _, event in self._read(condition, *spellings, *types)]

    def started(self, run: str) -> ev.Started | None:
        """Return the run's first event, or None if there is no such run."""
        for _, event in self._read("run = ? AND sequence = 0", run):
            if isinstance(event.payload, ev.Started):
                return event.payload
        return None

    def note(self, payload: ev.Payload, trust: Trust, time: datetime) -> None:
        """Record what the owner did outside any run."""
        while True:
            sequence = self._column("SELECT coalesce(max(sequence) + 1, 0) FROM events WHERE run = ?", OWNER)[0]
            with suppress(RunTakenOverError):
                self.append([Event(OWNER, sequence, time, payload, trust)], durable=True)
                return

    def _read(self, condition: str, *values: Any) -> list[tuple[int, Event]]:
        """Return the events that meet the condition, each with its id."""
        query = f"""SELECT id, run, sequence, time, type, trust, body, content FROM events
                    LEFT JOIN payloads ON payloads.hash = payload WHERE {condition}"""
        events = []
        for number, run, sequence, time, kind, trust, body, content in list(self.rows(query, *values)):
            try:
                fields = json.loads(body) | json.loads(content or "{}")
                later_moves = [(old, new) for moved_at, old, new in self._moves if moved_at > number]
                if later_moves:
                    fields = with_moved_paths(fields, later_moves)
                sources = tuple(fields.pop("sources", ()))
                payload = PAYLOADS[kind].model_validate(fields)
                event = Event(run, sequence, datetime.fromisoformat(time), payload, Trust(trust), sources)
            except (KeyError, ValueError, TypeError) as error:
                raise RemitError(f"Event {sequence} of run {run} cannot be read. Run `remit verify`.") from error
            events.append((number, event))
        return events

    def runs(self, *, children: bool = True) -> Iterator[str]:
        """Yield the ids of runs, newest first."""
        only = "" if children else "AND json_extract(body, '$.parent') IS NULL"
        query = f"SELECT id, run FROM events WHERE type = 'started' {only} AND id < ? ORDER BY id DESC LIMIT 100"
        before = 2**63 - 1
        while page := list(self.rows(query, before)):
            yield from (run for _, run in page)
            before = page[-1][0]

    def matching(self, prefix: str) -> list[str]:
        """Return up to five run ids that start with the prefix."""
        return self._column("SELECT DISTINCT run FROM events WHERE run >= ? AND run < ? LIMIT 5", prefix, prefix + "~")

    def length(self, run: str) -> int:
        """Return how many events the run has."""
        [last] = self._column("SELECT max(sequence) FROM events WHERE run = ?", run)
        return 0 if last is None else int(last) + 1

    def last_event_time(self, run: str) -> datetime:
        """Return the time of the run's last event."""
        [time] = self._column("SELECT time FROM events WHERE run = ? ORDER BY sequence DESC LIMIT 1", run)
        return datetime.fromisoformat(time)

    def status(self, run: str) -> Status:
        """Return the run's recorded status, without reading all of its events."""
        query = f"""SELECT json_extract(body, '$.status') FROM events
                    WHERE run = ? AND {_SETS_STATUS} ORDER BY sequence DESC LIMIT 1"""
        return Status(self._column(query, run)[0] or Status.RUNNING)

    def waiting(self) -> list[str]:
        """Return the runs that are waiting, the longest-waiting first."""
        return self._column(f"""
            SELECT run FROM events AS stop WHERE type = 'stopped' AND json_extract(body, '$.status') = 'waiting'
            AND NOT EXISTS (SELECT 1 FROM events WHERE run = stop.run AND sequence > stop.sequence AND {_SETS_STATUS})
            ORDER BY id""")

    def unfinished_runs(self, after: int) -> list[str]:
        """Return the top-level runs that were started or resumed after that event id, and have not stopped since."""
        return self._column(
            f"""
            SELECT run FROM events AS taken WHERE type IN ('started', 'driven') AND id > ?
            AND NOT EXISTS (
                SELECT 1 FROM events WHERE run = taken.run AND sequence > taken.sequence AND {_SETS_STATUS}
            )
            AND (SELECT json_extract(body, '$.parent') FROM events WHERE run = taken.run AND sequence = 0) IS NULL""",
            after,
        )

    def latest_request(self) -> tuple[str, datetime] | None:
        """Return the latest run that the owner asked for, and the time of its last event."""
        query = """SELECT run, (SELECT time FROM events WHERE run = start.run ORDER BY sequence DESC LIMIT 1)
                   FROM events AS start INDEXED BY kinds WHERE type = 'started' AND json_extract(body, '$.kind') IS NULL
                   AND json_extract(body, '$.parent') IS NULL ORDER BY id DESC LIMIT 1"""
        return next(((run, datetime.fromisoformat(time)) for run, time in list(self.rows(query))), None)

    def after(self, number: int, most: int, run: str | None = None) -> list[tuple[int, Event]]:
        """Return the events after that id, of one run or of all, each with its id."""
        if run:
            return self._read("run = ? AND +id > ? ORDER BY sequence LIMIT ?", run, number, most)
        return self._read("id > ? ORDER BY id LIMIT ?", number, most)

    def of_runs(self, runs: Collection[str], after: int, upto: int) -> list[tuple[int, Event]]:
        """Return these runs' events between two ids, each with its id."""
        condition = "id > ? AND id <= ? AND +run IN (SELECT value FROM json_each(?)) ORDER BY id"
        return self._read(condition, after, upto, _json(list(runs)))

    def existing(self, runs: Collection[str]) -> set[str]:
        """Return those of the runs that the journal has."""
        query = "SELECT run FROM events WHERE sequence = 0 AND run IN (SELECT value FROM json_each(?))"
        return set(self._column(query, _json(list(runs))))

    def stopped_after(self, run: str, number: int) -> bool:
        """Whether the run is stopped, by an event after that id."""
        query = f"SELECT id, type FROM events WHERE run = ? AND {_SETS_STATUS} ORDER BY sequence DESC LIMIT 1"
        return any(event_id > number and kind == "stopped" for event_id, kind in list(self.rows(query, run)))

    def successor(self, run: str) -> str | None:
        """Return the next turn of the conversation after this run, if there is one."""
        query = "SELECT run FROM events WHERE type = 'started' AND json_extract(body, '$.previous') = ?"
        return next(iter(self._column(query, run)), None)

"""A row for each run, and sums for each day, so that lists and charts take no longer as the journal grows.

It is derived from the journal, and is built afresh when that has had an erasure or is not the one that it knew.
"""

import json
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from typing import Any, TypeVar

import apsw

from remit.core.events import ERASED, Status
from remit.core.trust import Trust
from remit.search.tokenizer import separate_words
from remit.store.fs.layout import Layout
from remit.store.journal.journal import Journal
from remit.store.journal.sqlite import connect, discard, explained

T = TypeVar("T")
FORMAT = 1
BATCH = 5000  # events, or model calls
SEARCHED = 4000  # characters of a request, and of an answer
_TABLES = {
    "marks": "TABLE marks (name TEXT PRIMARY KEY, value TEXT)",
    "runs": """TABLE runs (place INTEGER PRIMARY KEY, id TEXT UNIQUE, thread, parent, kind, agent, request, started,
        status, trust, steps DEFAULT 0, tokens DEFAULT 0, usd DEFAULT 0.0, counted);
        CREATE INDEX by_status ON runs (status); CREATE INDEX by_kind ON runs (kind);
        CREATE INDEX by_agent ON runs (agent)""",
    "threads": "TABLE threads (id TEXT PRIMARY KEY, latest INTEGER UNIQUE, turns)",
    "words": "VIRTUAL TABLE words USING fts5(text, content='', contentless_delete=1, tokenize='porter unicode61')",
    "uses": "TABLE uses (kind, day, name, runs, clean, PRIMARY KEY (kind, day, name)) WITHOUT ROWID",
    "spending": """TABLE spending (kind, day, name, calls, tokens, usd, unpriced, PRIMARY KEY (kind, day, name))
        WITHOUT ROWID""",
}
_NEWS = """
    SELECT id, run, time, type, trust, body, CASE type
        WHEN 'started' THEN (SELECT json_array(json_extract(content, '$.contract.intent'),
            json_extract(content, '$.contract.agent'), json_extract(content, '$.contract.trigger'))
            FROM payloads WHERE hash = payload)
        WHEN 'stopped' THEN (SELECT (SELECT json_extract(content, '$.text') FROM payloads WHERE hash = said.payload)
            FROM events AS said WHERE said.run = events.run AND said.sequence < events.sequence
            AND +said.type IN ('replied', 'concluded') ORDER BY said.sequence DESC LIMIT 1)
    END FROM events WHERE id > ? AND id <= ?
    AND +type IN ('started', 'driven', 'replied', 'finished', 'stopped', 'checkpoint') ORDER BY id"""
_ROW = "place, runs.id, thread, parent, kind, agent, request, started, status, trust, steps, tokens, usd"


@dataclass(frozen=True)
class Row:
    place: int  # in the journal
    id: str
    thread: str  # the first run of its conversation
    parent: str | None
    kind: str  # request, child, or the kind of its contract
    agent: str
    request: str
    started: datetime
    status: Status
    trust: Trust
    steps: int
    tokens: int
    usd: float | None


@dataclass(frozen=True)
class Thread:
    title: str
    turns: int
    latest: Row


@dataclass(frozen=True)
class Use:
    runs: int = 0  # for a tool, calls
    clean: int = 0


@dataclass(frozen=True)
class Spending:
    name: str
    calls: int
    tokens: int
    usd: float
    unpriced_tokens: int


def _row(values: tuple[Any, ...]) -> Row:
    place, name, thread, parent, kind, agent, request, started, status, trust, *used = values
    time = datetime.fromisoformat(started)
    return Row(place, name, thread, parent, kind, agent, request, time, Status(status), Trust(trust), *used)


def _expression(query: str) -> str:
    """All of the words, the last of which may be unfinished."""
    words = re.findall(r"[^\W_]+", separate_words(query[:300].lower(), singles=False))
    return " ".join(f'"{word}"' for word in words) + "*" * (len(words[-1]) > 2) if words else '""'


class RunIndex:
    """Every method blocks, and may be called from any thread."""

    def __init__(self, layout: Layout) -> None:
        self._journal, self._path = Journal(layout.state), layout.local / "register.db"
        self._lock = threading.RLock()
        self._open: apsw.Connection | None = None
        self._zone: tzinfo | None = None

    def _using(self, work: Callable[[], T]) -> T:
        with self._lock, explained(self._path):
            try:
                return work()
            except (apsw.CorruptError, apsw.NotADBError):
                self._disconnect()
                discard(self._path)
                return work()

    @property
    def _database(self) -> apsw.Connection:
        if not self._open:
            self._open = connect(self._path)
            self._open.pragma("secure_delete", True)
            if self._open.pragma("user_version") != FORMAT:
                self.clear()
        return self._open

    def close(self) -> None:
        with self._lock:
            self._disconnect()
            self._journal.close()

    def _disconnect(self) -> None:
        with self._lock:
            if self._open:
                self._open.close()
            self._open = None

    def clear(self) -> None:
        """It leaves no trace of what it held, also while another process has it open."""

        def work() -> None:
            with (database := self._database):
                for name, table in _TABLES.items():
                    database.execute(f"DROP TABLE IF EXISTS {name}; CREATE {table}")
                database.pragma("user_version", FORMAT)
            database.pragma("wal_checkpoint", "truncate")

        self._using(work)

    def _all(self, query: str, *values: Any) -> list[Any]:
        return self._using(lambda: list(self._database.execute(query, values)))

    def _mark(self, name: str, default: Any) -> Any:
        found = self._database.execute("SELECT value FROM marks WHERE name = ?", (name,)).get
        return default if found is None else json.loads(found)

    def _set(self, name: str, value: object) -> None:
        self._database.execute("INSERT OR REPLACE INTO marks VALUES (?, ?)", (name, json.dumps(value)))

    def catch_up(self, zone: tzinfo) -> None:
        """Days are those of that zone."""
        self._zone = zone
        while self._using(self._take_some):
            pass

    def _take_some(self) -> bool:
        """Whether there is more."""
        [(erased,)] = self._journal.rows("SELECT max(id) FROM events WHERE type = 'erased'")
        terms, seen = [erased, str(self._zone)], self._mark("seen", None)
        if seen and (self._mark("terms", None) != terms or not self._journal.holds(tuple(seen))):
            self.clear()
        with self._database:
            start = self._mark("seen", [0])[0]
            if (end := min(self._journal.last()[0], start + BATCH)) > start:
                for event in list(self._journal.rows(_NEWS, start, end)):
                    self._take(*event)
                self._set("terms", terms)
                self._set(
                    "seen",
                    next(self._journal.rows("SELECT id, hash FROM events WHERE id >= ? ORDER BY id LIMIT 1", end)),
                )
            more = self._take_calls()
        return more or bool(end == start + BATCH)

    def _take(self, place: int, run: str, time: str, kind: str, trust: int, body: str, more: str | None) -> None:
        execute, fields = self._database.execute, json.loads(body)
        if kind == "started":
            self._start(place, run, time, trust, fields, *json.loads(more or f'["{ERASED}", "", null]'))
        elif kind == "driven":
            execute("UPDATE runs SET status = 'running' WHERE id = ?", (run,))
        elif kind == "replied":
            query = "UPDATE runs SET trust = min(trust, ?), steps = steps + 1, tokens = tokens + ?, usd = usd + ?"
            execute(f"{query} WHERE id = ?", (trust, *_used(fields["usage"]), run))
        elif kind == "finished" and fields["item"] and fields["item"][0] == "tool":
            self._count([["tool", self._day(time), fields["item"][1], fields["outcome"] == "ok"]], 1)
        elif kind == "stopped":
            query = "UPDATE runs SET status = ?, trust = min(trust, ?) WHERE id = ? RETURNING place, request"
            for first, request in list(execute(query, (fields["status"], trust, run))):
                self._index(first, f"{request}\n{(more or '')[:SEARCHED]}")
        elif kind == "checkpoint":  # a resumed run's takes the place of its earlier one
            named = [("agent", fields["agent"]), *(("skill", name) for name in fields["skills"])]
            counted = [[sort, self._day(time), name, not fields["failure"]] for sort, name in named]
            self._count(json.loads(execute("SELECT counted FROM runs WHERE id = ?", (run,)).get or "[]"), -1)
            self._count(counted, 1)
            values = (*_used(fields["usage"]), json.dumps(counted), run)
            execute("UPDATE runs SET (tokens, usd, counted) = (?, ?, ?) WHERE id = ?", values)

    def _start(
        self, place: int, run: str, time: str, trust: int, fields: Any, intent: str, agent: str, trigger: str | None
    ) -> None:
        execute, kind = self._database.execute, "child" if fields["parent"] else fields.get("kind") or "request"
        thread = execute("SELECT thread FROM runs WHERE id = ?", (fields["previous"],)).get or run
        request = f"{trigger}: " * (kind == "trigger" and not intent.startswith(trigger or "")) + intent[:SEARCHED]
        values = (place, run, thread, fields["parent"], kind, agent, request, time, trust)
        execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'running', ?, 0, 0, 0.0, NULL)", values)
        self._index(place, request)
        if kind == "request":
            again = "ON CONFLICT (id) DO UPDATE SET latest = excluded.latest, turns = turns + 1"
            execute(f"INSERT INTO threads VALUES (?, ?, 1) {again}", (thread, place))

    def _index(self, place: int, text: str) -> None:
        self._database.execute(
            "INSERT OR REPLACE INTO words (rowid, text) VALUES (?, ?)", (place, separate_words(text))
        )

    def _day(self, time: str) -> str:
        return str(datetime.fromisoformat(time).astimezone(self._zone).date())

    def _count(self, uses: list[list[Any]], sign: int) -> None:
        again = "ON CONFLICT DO UPDATE SET runs = runs + excluded.runs, clean = clean + excluded.clean"
        rows = [(*key, sign, sign * clean) for *key, clean in uses]
        self._database.executemany(f"INSERT INTO uses VALUES (?, ?, ?, ?, ?) {again}", rows)

    def _take_calls(self) -> bool:
        """One that is still open is looked at again next time."""
        before = seen, unsettled = self._mark("calls", [0, []])
        select = "SELECT id, settled, time, agent, model, skills, usd, tokens FROM ledger WHERE id"
        news = list(self._journal.rows(f"{select} > ? ORDER BY id LIMIT ?", seen, BATCH))
        calls = [
            *self._journal.rows(f"{select} IN (SELECT CAST(value AS BIGINT) FROM json_each(?))", json.dumps(unsettled)),
            *news,
        ]
        sums: dict[tuple[str, str, str], list[float]] = {}
        for _, _, time, agent, model, skills, usd, tokens in (each for each in calls if each[1] and each[-1]):
            day = str(datetime.fromtimestamp(time, self._zone).date())
            named = [("day", day), ("agent", agent), ("model", model), *(("skill", e) for e in json.loads(skills))]
            for key in ((kind, day, name) for kind, name in named):
                more = 1, tokens, usd or 0.0, tokens * (usd is None)
                sums[key] = [a + b for a, b in zip(sums.get(key, (0, 0, 0, 0)), more, strict=True)]
        added = ", ".join(f"{name} = {name} + excluded.{name}" for name in ("calls", "tokens", "usd", "unpriced"))
        query = f"INSERT INTO spending VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET {added}"
        self._database.executemany(query, [(*key, *each) for key, each in sums.items()])
        if (after := [news[-1][0] if news else seen, [each[0] for each in calls if not each[1]]]) != before:
            self._set("calls", after)
        return len(news) == BATCH

    def runs(self, query: str = "", *, before: int | None = None, most: int = 50, **equal: str | None) -> list[Row]:
        """Newest first. `query` is words of a request or an answer, or the start of an id."""
        wanted = {name: value for name, value in equal.items() if value}
        rest = "".join(f" AND {name} = ?" for name in wanted)
        values = (before or 2**62, *wanted.values(), most)
        if not query.strip():
            found = self._all(f"SELECT {_ROW} FROM runs WHERE place < ?{rest} ORDER BY place DESC LIMIT ?", *values)
            return list(map(_row, found))
        matches = f"""SELECT {_ROW} FROM words CROSS JOIN runs ON place = words.rowid
                      WHERE words MATCH ? AND words.rowid < ?{rest} ORDER BY words.rowid DESC LIMIT ?"""
        found = self._all(matches, _expression(query), *values)
        if re.fullmatch("[a-z0-9]{6,12}", start := query.strip().lower()) and not before:
            found = [*self._all(f"SELECT {_ROW} FROM runs WHERE id BETWEEN ?1 AND ?1 || '~' LIMIT 5", start), *found]
        return list(map(_row, dict.fromkeys(found)))[:most]

    def threads(self, query: str = "", *, before: int | None = None, most: int = 30) -> list[Thread]:
        """The owner's conversations, the latest first. With a query, each is there with its latest turn that fits."""
        if query.strip():
            found = self.runs(query, before=before, most=10 * most, kind="request")
            rows = sorted({each.thread: each for each in reversed(found)}.values(), key=lambda each: -each.place)
        else:
            latest = "FROM threads CROSS JOIN runs ON place = latest WHERE latest < ? ORDER BY latest DESC LIMIT ?"
            rows = list(map(_row, self._all(f"SELECT {_ROW} {latest}", before or 2**62, most)))
        about = "SELECT request, turns FROM threads JOIN runs USING (id) WHERE id = ?"
        return [Thread(title, turns, row) for row in rows[:most] for title, turns in self._all(about, row.thread)]

    def thread_of(self, run: str) -> str | None:
        return next((name for (name,) in self._all("SELECT thread FROM runs WHERE id = ?", run)), None)

    def uses(self, kind: str, since: date, *, by: str = "name") -> dict[str, Use]:
        """Of each skill, agent or tool; or `by` day."""
        query = f"SELECT {by}, sum(runs), sum(clean) FROM uses WHERE kind = ? AND day >= ? GROUP BY 1"
        return {name: Use(*counts) for name, *counts in self._all(query, kind, str(since)) if counts[0]}

    def spending(self, kind: str, since: date) -> list[Spending]:
        """By day, agent, skill or model."""
        query = """SELECT name, sum(calls), sum(tokens), total(usd), sum(unpriced) FROM spending
                   WHERE kind = ? AND day >= ? GROUP BY 1"""
        return [Spending(*each) for each in self._all(query, kind, str(since))]


def _used(usage: dict[str, Any]) -> tuple[int, float | None]:
    return usage["input_tokens"] + usage["output_tokens"], usage["cost_usd"]

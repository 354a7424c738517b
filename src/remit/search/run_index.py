"""An index with a row for each run and sums for each day, so that lists and charts stay fast as the journal grows.

The index is derived from the journal. It is rebuilt after an erasure, or if the journal has been replaced.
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
from remit.store.journal import queries
from remit.store.journal.journal import Journal
from remit.store.journal.sqlite import connect, discard, explaining_errors

T = TypeVar("T")
FORMAT = 2
BATCH = 5000  # events
SEARCHED_CHARS = 4000  # of a request, and of an answer
_MAX_QUERY_CHARS = 300
_END_OF_JOURNAL = 2**62
_TURNS_PER_THREAD = 10  # how many matching runs are read for each conversation that is wanted
_TABLES = {
    "marks": "TABLE marks (name TEXT PRIMARY KEY, value TEXT)",
    "runs": """TABLE runs (place INTEGER PRIMARY KEY, id TEXT UNIQUE, thread, parent, kind, agent, request, started,
        status, trust, steps DEFAULT 0, tokens DEFAULT 0, usd DEFAULT 0.0, counted);
        CREATE INDEX by_status ON runs (status); CREATE INDEX by_kind ON runs (kind);
        CREATE INDEX by_agent ON runs (agent)""",
    "threads": "TABLE threads (id TEXT PRIMARY KEY, latest INTEGER UNIQUE, turns)",
    "words": "VIRTUAL TABLE words USING fts5(text, content='', contentless_delete=1, tokenize='porter unicode61')",
    "uses": "TABLE uses (kind, day, name, runs, clean, PRIMARY KEY (kind, day, name)) WITHOUT ROWID",
}
_ROW_COLUMNS = "place, runs.id, thread, parent, kind, agent, request, started, status, trust, steps, tokens, usd"


@dataclass(frozen=True)
class RunRow:
    """One run, as lists show it."""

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
    """One conversation, as lists show it."""

    title: str
    turns: int
    latest: RunRow


@dataclass(frozen=True)
class UseCount:
    """How often a skill, agent or tool was used, and how often that went well."""

    runs: int = 0  # for a tool, calls
    clean: int = 0


def _parse_row(values: tuple[Any, ...]) -> RunRow:
    place, run, thread, parent, kind, agent, request, started, status, trust, *usage = values
    time = datetime.fromisoformat(started)
    return RunRow(place, run, thread, parent, kind, agent, request, time, Status(status), Trust(trust), *usage)


def _match_expression(query: str) -> str:
    """Return a full-text query for all of the words, the last of which may be unfinished."""
    words = re.findall(r"[^\W_]+", separate_words(query[:_MAX_QUERY_CHARS].lower(), singles=False))
    if not words:
        return '""'
    expression = " ".join(f'"{word}"' for word in words)
    return f"{expression}*" if len(words[-1]) > 2 else expression


def _tokens_and_cost(usage: dict[str, Any]) -> tuple[int, float | None]:
    return usage["input_tokens"] + usage["output_tokens"], usage["cost_usd"]


class RunIndex:
    """Lists and sums over runs. Every method blocks, and may be called from any thread."""

    def __init__(self, layout: Layout) -> None:
        self._journal = Journal(layout.state)
        self._path = layout.local / "register.db"
        self._lock = threading.RLock()
        self._connection: apsw.Connection | None = None
        self._zone: tzinfo | None = None

    def _with_recovery(self, work: Callable[[], T]) -> T:
        """Call `work` under the lock. If the database turns out to be damaged, call it again with a new one."""
        with self._lock, explaining_errors(self._path):
            try:
                return work()
            except (apsw.CorruptError, apsw.NotADBError):
                self._disconnect()
                discard(self._path)
                return work()

    @property
    def _database(self) -> apsw.Connection:
        if not self._connection:
            self._connection = connect(self._path)
            self._connection.pragma("secure_delete", True)
            if self._connection.pragma("user_version") != FORMAT:
                self.clear()
        return self._connection

    def close(self) -> None:
        with self._lock:
            self._disconnect()
            self._journal.close()

    def _disconnect(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def clear(self) -> None:
        """Empty the index, leaving no trace of what it held, even while another process has it open."""

        def recreate_tables() -> None:
            database = self._database
            with database:
                for name, definition in _TABLES.items():
                    database.execute(f"DROP TABLE IF EXISTS {name}; CREATE {definition}")
                database.pragma("user_version", FORMAT)
            database.pragma("wal_checkpoint", "truncate")

        self._with_recovery(recreate_tables)

    def _select(self, sql: str, *values: Any) -> list[Any]:
        return self._with_recovery(lambda: list(self._database.execute(sql, values)))

    def _get_mark(self, name: str, default: Any) -> Any:
        stored = self._database.execute("SELECT value FROM marks WHERE name = ?", (name,)).get
        return default if stored is None else json.loads(stored)

    def _set_mark(self, name: str, value: object) -> None:
        self._database.execute("INSERT OR REPLACE INTO marks VALUES (?, ?)", (name, json.dumps(value)))

    def catch_up(self, zone: tzinfo) -> None:
        """Index what the journal has gained. Days are counted in `zone`."""
        self._zone = zone
        while self._with_recovery(self._index_batch):
            pass

    def _index_batch(self) -> bool:
        """Index one batch of events. Return whether there may be more."""
        built_for = [queries.last_erasure(self._journal), str(self._zone)]
        last_seen = self._get_mark("seen", None)
        if last_seen and (self._get_mark("terms", None) != built_for or not self._journal.holds(tuple(last_seen))):
            self.clear()
        with self._database:
            start = self._get_mark("seen", [0])[0]
            end = min(self._journal.last()[0], start + BATCH)
            if end > start:
                for event in queries.events_to_index(self._journal, start, end):
                    self._index_event(*event)
                self._set_mark("terms", built_for)
                self._set_mark("seen", queries.first_head_from(self._journal, end))
        return bool(end == start + BATCH)

    def _index_event(self, place: int, run: str, time: str, kind: str, trust: int, body: str, text: str | None) -> None:
        """Index one event. `text` is a started run's intent, agent and trigger as JSON, or a stopped run's answer."""
        execute = self._database.execute
        fields = json.loads(body)
        if kind == "started":
            intent, agent, trigger = json.loads(text) if text else (ERASED, "", None)
            self._add_run(place, run, time, trust, fields, intent, agent, trigger)
        elif kind == "driven":
            execute("UPDATE runs SET status = 'running' WHERE id = ?", (run,))
        elif kind == "replied":
            sql = "UPDATE runs SET trust = min(trust, ?), steps = steps + 1, tokens = tokens + ?, usd = usd + ?"
            execute(f"{sql} WHERE id = ?", (trust, *_tokens_and_cost(fields["usage"]), run))
        elif kind == "finished" and fields["item"] and fields["item"][0] == "tool":
            self._count_uses([["tool", self._day_of(time), fields["item"][1], fields["outcome"] == "ok"]], 1)
        elif kind == "stopped":
            sql = "UPDATE runs SET status = ?, trust = min(trust, ?) WHERE id = ? RETURNING place, request"
            for run_place, request in list(execute(sql, (fields["status"], trust, run))):
                self._index_words(run_place, f"{request}\n{(text or '')[:SEARCHED_CHARS]}")
        elif kind == "checkpoint":
            self._index_checkpoint(run, time, fields)

    def _add_run(
        self, place: int, run: str, time: str, trust: int, fields: Any, intent: str, agent: str, trigger: str | None
    ) -> None:
        execute = self._database.execute
        kind = "child" if fields["parent"] else fields.get("kind") or "request"
        thread = execute("SELECT thread FROM runs WHERE id = ?", (fields["previous"],)).get or run
        request = intent[:SEARCHED_CHARS]
        if kind == "trigger" and not intent.startswith(trigger or ""):
            request = f"{trigger}: {request}"
        values = (place, run, thread, fields["parent"], kind, agent, request, time, trust)
        execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'running', ?, 0, 0, 0.0, NULL)", values)
        self._index_words(place, request)
        if kind == "request":
            on_conflict = "ON CONFLICT (id) DO UPDATE SET latest = excluded.latest, turns = turns + 1"
            execute(f"INSERT INTO threads VALUES (?, ?, 1) {on_conflict}", (thread, place))

    def _index_checkpoint(self, run: str, time: str, fields: Any) -> None:
        """Count a run's agent and skills. A resumed run's checkpoint takes the place of its earlier one."""
        execute = self._database.execute
        used = [("agent", fields["agent"]), *(("skill", name) for name in fields["skills"])]
        uses = [[kind, self._day_of(time), name, not fields["failure"]] for kind, name in used]
        earlier_uses = json.loads(execute("SELECT counted FROM runs WHERE id = ?", (run,)).get or "[]")
        self._count_uses(earlier_uses, -1)
        self._count_uses(uses, 1)
        values = (*_tokens_and_cost(fields["usage"]), json.dumps(uses), run)
        execute("UPDATE runs SET (tokens, usd, counted) = (?, ?, ?) WHERE id = ?", values)

    def _index_words(self, place: int, text: str) -> None:
        self._database.execute(
            "INSERT OR REPLACE INTO words (rowid, text) VALUES (?, ?)", (place, separate_words(text))
        )

    def _day_of(self, time: str) -> str:
        return str(datetime.fromisoformat(time).astimezone(self._zone).date())

    def _count_uses(self, uses: list[list[Any]], step: int) -> None:
        """Add each use to its day's sums, or with a `step` of -1 take it away."""
        on_conflict = "ON CONFLICT DO UPDATE SET runs = runs + excluded.runs, clean = clean + excluded.clean"
        rows = [(kind, day, name, step, step if is_clean else 0) for kind, day, name, is_clean in uses]
        self._database.executemany(f"INSERT INTO uses VALUES (?, ?, ?, ?, ?) {on_conflict}", rows)

    def runs(self, query: str = "", *, before: int | None = None, most: int = 50, **equal: str | None) -> list[RunRow]:
        """List runs, newest first.

        `query` is words of a request or an answer, or the start of an id. `equal` gives values that columns must have.
        """
        filters = {column: value for column, value in equal.items() if value}
        conditions = "".join(f" AND {column} = ?" for column in filters)
        values = (before or _END_OF_JOURNAL, *filters.values(), most)
        if not query.strip():
            sql = f"SELECT {_ROW_COLUMNS} FROM runs WHERE place < ?{conditions} ORDER BY place DESC LIMIT ?"
            return list(map(_parse_row, self._select(sql, *values)))
        sql = f"""SELECT {_ROW_COLUMNS} FROM words CROSS JOIN runs ON place = words.rowid
                  WHERE words MATCH ? AND words.rowid < ?{conditions} ORDER BY words.rowid DESC LIMIT ?"""
        rows = self._select(sql, _match_expression(query), *values)
        id_prefix = query.strip().lower()
        if re.fullmatch("[a-z0-9]{6,12}", id_prefix) and not before:
            by_id = self._select(
                f"SELECT {_ROW_COLUMNS} FROM runs WHERE id BETWEEN ?1 AND ?1 || '~' LIMIT 5", id_prefix
            )
            rows = [*by_id, *rows]
        return list(map(_parse_row, dict.fromkeys(rows)))[:most]

    def threads(self, query: str = "", *, before: int | None = None, most: int = 30) -> list[Thread]:
        """List the owner's conversations, the latest first. With a query, each comes with its latest matching turn."""
        if query.strip():
            matches = self.runs(query, before=before, most=_TURNS_PER_THREAD * most, kind="request")
            by_thread = {row.thread: row for row in reversed(matches)}
            rows = sorted(by_thread.values(), key=lambda row: -row.place)
        else:
            sql = f"""SELECT {_ROW_COLUMNS} FROM threads CROSS JOIN runs ON place = latest
                      WHERE latest < ? ORDER BY latest DESC LIMIT ?"""
            rows = list(map(_parse_row, self._select(sql, before or _END_OF_JOURNAL, most)))
        threads = []
        for row in rows[:most]:
            summary = self._select("SELECT request, turns FROM threads JOIN runs USING (id) WHERE id = ?", row.thread)
            threads += [Thread(title, turns, row) for title, turns in summary]
        return threads

    def thread_of(self, run: str) -> str | None:
        """Return the first run of a run's conversation."""
        rows = self._select("SELECT thread FROM runs WHERE id = ?", run)
        return rows[0][0] if rows else None

    def uses(self, kind: str, since: date, *, by: str = "name") -> dict[str, UseCount]:
        """Count the uses of each skill, agent or tool; or with `by="day"`, the uses on each day."""
        sql = f"SELECT {by}, sum(runs), sum(clean) FROM uses WHERE kind = ? AND day >= ? GROUP BY 1"
        return {name: UseCount(runs, clean) for name, runs, clean in self._select(sql, kind, str(since)) if runs}

"""The word index. It is only a cache of the files, so a damaged or outdated one is thrown away and rebuilt."""

import json
import time
from collections.abc import Iterable, Sequence
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any

import apsw

from remit.search import note_metadata
from remit.search.items import CLAIM, KINDS, IndexSource, Item, Kind, Skipped
from remit.search.tokenizer import query_terms, spaced
from remit.store.journal.sqlite import connect

FORMAT = 7
UNUSED_SECONDS = 30 * 86_400
KEPT_BODY = 4000  # characters that can be shown again; all of a body can be searched
_TOKENIZER = ("porter", "unicode61", "remove_diacritics", "2")
_WEIGHTS = "2.0, 1.0, 0.5"  # name, summary, body
_ITEM = "kind, name, path, summary, body, line, tokens, prose, signature, day, until, state, speaker, trust"
_FIELDS = _ITEM.split(", ")
_ON_SHELVES = "shelf IN (SELECT value FROM json_each(?))"
_TABLES = f"""
    CREATE TABLE marks (name TEXT PRIMARY KEY, value);
    CREATE TABLE shelves (name TEXT PRIMARY KEY, used REAL NOT NULL);
    CREATE TABLE sources (id INTEGER PRIMARY KEY, shelf TEXT, key TEXT, stamp TEXT, problem TEXT, UNIQUE (shelf, key));
    CREATE INDEX problems ON sources (shelf) WHERE problem NOT NULL;
    CREATE TABLE items (id INTEGER PRIMARY KEY AUTOINCREMENT, source INTEGER, shelf TEXT, hash TEXT, place INTEGER,
        {_ITEM});
    CREATE INDEX of_source ON items (source, place);
    CREATE INDEX by_day ON items (kind, day) WHERE day != '';
    CREATE INDEX of_shelf ON items (shelf, id, hash, tokens, prose);
    CREATE INDEX by_name ON items (kind, name) WHERE kind NOT IN ('note', 'file');
    CREATE TABLE lessons (kind, name, request, stems, weight, time, hash, brief);
    CREATE TABLE blocks (model TEXT, last INTEGER, ids BLOB, scales BLOB, numbers BLOB, UNIQUE (model, last));
    {note_metadata.TABLES}
""" + "".join(
    f"""CREATE VIRTUAL TABLE words_{kind} USING fts5(
        name, summary, body, content='', contentless_delete=1, tokenize='{" ".join(_TOKENIZER)}');"""
    for kind in KINDS
)


class Index:
    def __init__(self, path: Path) -> None:
        self.database = connect(path)
        self.database.transaction_mode = "IMMEDIATE"
        if not self.database.pragma("user_version"):
            with self.database:
                if not self.database.pragma("user_version"):  # another process may have been first
                    self.database.execute(f"{_TABLES} PRAGMA user_version = {FORMAT}")
        if self.database.pragma("user_version") != FORMAT:
            self.close()
            raise apsw.CorruptError("it has another format")
        self._tokenizer = self.database.fts5_tokenizer(_TOKENIZER[0], list(_TOKENIZER[1:]))

    def close(self) -> None:
        self.database.close()

    def rows(self, query: str, *values: Any) -> list[Any]:
        return list(self.database.execute(query, values))

    def mark(self, name: str) -> Any:
        return self.database.execute("SELECT value FROM marks WHERE name = ?", (name,)).get

    def set_mark(self, name: str, value: int | str) -> None:
        self.rows("INSERT OR REPLACE INTO marks VALUES (?, ?)", name, value)

    def sync(self, shelf: IndexSource, only: Sequence[str] | None = None) -> list[str]:
        """Make the index hold the shelf, or `only` these sources of it. It reads what changed. Returns the warnings."""
        query, stamps = "SELECT key, stamp FROM sources WHERE shelf = ?", shelf.stamps
        some = f"{query} AND key IN (SELECT value FROM json_each(?))"
        known = dict(self.rows(query, shelf.name) if only is None else self.rows(some, shelf.name, json.dumps(only)))
        stale = iter([*(key for key in known if key not in stamps), *(k for k in stamps if known.get(k) != stamps[k])])
        # Files are read outside the transaction, so that other processes are not kept waiting.
        while batch := {key: _read(shelf, key) if key in stamps else None for key in islice(stale, 500)}:
            with self.database:
                for key, found in batch.items():
                    self._remove(shelf.name, key)
                    if found:
                        self._add(shelf.name, key, stamps[key], *found)
        self._touch(shelf.name)
        problems = self.rows("SELECT problem FROM sources WHERE shelf = ? AND problem NOT NULL", shelf.name)
        return [*shelf.warnings, *(problem for (problem,) in problems)]

    def _touch(self, shelf: str) -> None:
        """Note that the shelf is in use, and clear those of folders that no longer are."""
        now = time.time()
        if self.rows("SELECT 1 FROM shelves WHERE name = ? AND used > ?", shelf, now - 86_400):
            return
        with self.database:
            self.rows("INSERT OR REPLACE INTO shelves VALUES (?, ?)", shelf, now)
            unused = "DELETE FROM shelves WHERE used < ? AND name GLOB '* of *' RETURNING name"
            for (old,) in self.rows(unused, now - UNUSED_SECONDS):
                for (key,) in self.rows("SELECT key FROM sources WHERE shelf = ?", old):
                    self._remove(old, key)

    def _remove(self, shelf: str, key: str) -> None:
        for (source,) in self.rows("DELETE FROM sources WHERE shelf = ? AND key = ? RETURNING id", shelf, key):
            note_metadata.remove(self.database, source)
            for number, kind in self.rows("DELETE FROM items WHERE source = ? RETURNING id, kind", source):
                self.rows(f"DELETE FROM words_{kind} WHERE rowid = ?", number)

    def _add(self, shelf: str, key: str, stamp: str, items: Sequence[Item], problem: str | None) -> None:
        self.rows("INSERT INTO sources VALUES (NULL, ?, ?, ?, ?)", shelf, key, stamp, problem)
        self._put(self.database.last_insert_rowid(), shelf, items, 0, stamp)

    def extend(self, shelf: str, key: str, items: Sequence[Item]) -> None:
        """Add to the end of a source that only grows. Call it in a transaction."""
        self.rows("INSERT OR IGNORE INTO sources VALUES (NULL, ?, ?, '', NULL)", shelf, key)
        [(source,)] = self.rows("SELECT id FROM sources WHERE shelf = ? AND key = ?", shelf, key)
        self._put(source, shelf, items, self.rows("SELECT count(*) FROM items WHERE source = ?", source)[0][0], "")

    def _put(self, source: int, shelf: str, items: Sequence[Item], first: int, stamp: str) -> None:
        for place, item in enumerate(items, first):
            values = (getattr(item, name) for name in _FIELDS)
            fields = [value[:KEPT_BODY] if isinstance(value, str) else value for value in values]
            self.rows(
                f"INSERT INTO items VALUES (NULL{', ?' * (4 + len(fields))})", source, shelf, item.hash, place, *fields
            )
            name = "" if item.kind == "turn" or item.summary == CLAIM else item.name
            words = (self.database.last_insert_rowid(), spaced(name), spaced(item.summary), spaced(item.body))
            self.rows(f"INSERT INTO words_{item.kind} (rowid, name, summary, body) VALUES (?, ?, ?, ?)", *words)
            if item.card:
                note_metadata.add(self.database, source, item.card, int(stamp.partition(" ")[0]) / 1e9)

    def totals(self, shelves: Sequence[str]) -> tuple[int, int, int]:
        """The items, their tokens, and the highest id. Ids are never reused, so any change shows in these."""
        query = f"SELECT count(*), coalesce(sum(tokens), 0), coalesce(max(id), 0) FROM items WHERE {_ON_SHELVES}"
        count, tokens, newest = self.rows(query, json.dumps(shelves))[0]
        return count, tokens, newest

    def hashes(self, shelves: Sequence[str], after: int) -> dict[int, str]:
        """Of the items with a higher id that have a meaning to embed, in order."""
        query = f"SELECT id, hash FROM items WHERE {_ON_SHELVES} AND prose AND id > ?"
        return dict(sorted(self.rows(query, json.dumps(shelves), after)))

    def match(
        self, query: str, kind: Kind, shelves: Sequence[str], limit: int, during: tuple[date, date] = (date.max,) * 2
    ) -> dict[int, float]:
        """The best items by BM25, as ids with scores. Of the superseded, only those that held `during` that time."""
        if not (terms := query_terms(query)):
            return {}
        table, expression = f"words_{kind}", " OR ".join(f'"{term}"' for term in terms)
        scored = f"SELECT rowid AS id, -bm25({table}, {_WEIGHTS}) AS score FROM {table} WHERE {table} MATCH ?"
        wanted = f"{_ON_SHELVES} AND (state != 'superseded' OR until > ? AND day <= ?)"
        values = json.dumps(shelves), *map(str, during)
        ours = f"CROSS JOIN items USING (id) WHERE {wanted} ORDER BY score DESC LIMIT ?"
        # Looking up the shelf of every match would double the time, so first try with the best matches only.
        best = self.rows(f"{scored} ORDER BY score DESC LIMIT ?", expression, 2 * limit)
        query = f"SELECT id FROM items NOT INDEXED WHERE id IN (SELECT value FROM json_each(?)) AND {wanted}"
        kept = {number for (number,) in self.rows(query, json.dumps([row[0] for row in best]), *values)}
        if len(kept) >= limit or len(best) < 2 * limit:
            return {number: score for number, score in best if number in kept}
        return dict(self.rows(f"SELECT id, score FROM ({scored}) {ours}", expression, *values, limit))

    def items(self, ids: Iterable[int]) -> dict[int, Item]:
        return self._items("id IN (SELECT value FROM json_each(?))", json.dumps(list(ids)))

    def on_shelves(self, shelves: Sequence[str]) -> dict[int, Item]:
        return self._items(_ON_SHELVES, json.dumps(shelves))

    def named(self, kind: Kind, names: Iterable[str], shelves: Sequence[str]) -> dict[int, Item]:
        where = (
            f"kind NOT IN ('note', 'file') AND kind = ? AND name IN (SELECT value FROM json_each(?)) AND +{_ON_SHELVES}"
        )
        return self._items(where, kind, json.dumps(list(names)), json.dumps(shelves))

    def _items(self, where: str, *values: Any) -> dict[int, Item]:
        found = self.rows(f"SELECT id, {_ITEM} FROM items WHERE {where}", *values)
        return {number: Item(*fields) for number, *fields in found}

    def stems(self, text: str) -> set[str]:
        found = self._tokenizer(text.encode(errors="replace"), apsw.FTS5_TOKENIZE_DOCUMENT, None)
        return {str(token[-1]) for token in found}


def _read(shelf: IndexSource, key: str) -> tuple[list[Item], str | None]:
    try:
        return list(shelf.read(key)), None
    except Skipped as problem:
        return [], str(problem)

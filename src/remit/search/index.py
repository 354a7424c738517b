"""The word index. It is only a cache of the files, so a damaged or outdated one is thrown away and rebuilt.

Items stand on shelves. A shelf is a set of sources that are kept up to date together, such as the workspace's
notes or one working folder's files, and a search names the shelves that it looks on.
"""

import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path

import apsw

from remit.search.items import KINDS, Item, Kind
from remit.search.terms import query_terms, spaced
from remit.store.database import connect

FORMAT = 1
UNUSED_SECONDS = 30 * 86_400
_TOKENIZER = ("porter", "unicode61", "remove_diacritics", "2")
_WEIGHTS = "2.0, 1.5, 1.0"  # name, summary, body
_TABLES = """
    CREATE TABLE shelves (name TEXT PRIMARY KEY, used REAL NOT NULL);
    CREATE TABLE sources (id INTEGER PRIMARY KEY, shelf TEXT, key TEXT, stamp TEXT, UNIQUE (shelf, key));
    CREATE TABLE items (
        id INTEGER PRIMARY KEY AUTOINCREMENT, source INTEGER, shelf TEXT,
        kind TEXT, name TEXT, path TEXT, summary TEXT, line INTEGER, body TEXT
    );
    CREATE INDEX of_source ON items (source);
""" + "".join(
    f"""CREATE VIRTUAL TABLE words_{kind} USING fts5(
        name, summary, body, content='', contentless_delete=1, tokenize='{" ".join(_TOKENIZER)}');"""
    for kind in KINDS
)


def discard(path: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)


class Index:
    def __init__(self, path: Path) -> None:
        self._database = connect(path)
        if self._database.pragma("user_version") not in (0, FORMAT):
            self.close()
            discard(path)
            self._database = connect(path)
        self._database.transaction_mode = "IMMEDIATE"
        if not self._database.pragma("user_version"):
            with self._database:
                if not self._database.pragma("user_version"):  # another process may have been first
                    self._database.execute(f"{_TABLES} PRAGMA user_version = {FORMAT}")
        self._tokenizer = self._database.fts5_tokenizer(_TOKENIZER[0], list(_TOKENIZER[1:]))

    def close(self) -> None:
        self._database.close()

    def sync(self, shelf: str, stamps: Mapping[str, str], read: Callable[[str], Iterable[Item]]) -> int:
        """Make the shelf hold these sources, reading only those whose stamp changed. Returns how many did."""
        known = dict(self._database.execute("SELECT key, stamp FROM sources WHERE shelf = ?", (shelf,)))
        stale = [key for key in known if key not in stamps] + [key for key in stamps if known.get(key) != stamps[key]]
        keys = iter(stale)
        # Files are read outside the transaction, so that other processes are not kept waiting.
        while batch := {key: list(read(key)) if key in stamps else [] for key in islice(keys, 500)}:
            with self._database:
                for key, items in batch.items():
                    self._remove(shelf, key)
                    if key in stamps:
                        self._add(shelf, key, stamps[key], items)
        self._touch(shelf)
        return len(stale)

    def _touch(self, shelf: str) -> None:
        """Note that the shelf is in use, and clear those of folders that no longer are."""
        now, run = time.time(), self._database.execute
        if run("SELECT 1 FROM shelves WHERE name = ? AND used > ?", (shelf, now - 86_400)).get:
            return
        with self._database:
            run("INSERT OR REPLACE INTO shelves VALUES (?, ?)", (shelf, now))
            for (old,) in list(run("DELETE FROM shelves WHERE used < ? RETURNING name", (now - UNUSED_SECONDS,))):
                for (key,) in list(run("SELECT key FROM sources WHERE shelf = ?", (old,))):
                    self._remove(old, key)

    def _remove(self, shelf: str, key: str) -> None:
        run = self._database.execute
        for (source,) in list(run("DELETE FROM sources WHERE shelf = ? AND key = ? RETURNING id", (shelf, key))):
            for number, kind in list(run("DELETE FROM items WHERE source = ? RETURNING id, kind", (source,))):
                run(f"DELETE FROM words_{kind} WHERE rowid = ?", (number,))

    def _add(self, shelf: str, key: str, stamp: str, items: Sequence[Item]) -> None:
        run = self._database.execute
        run("INSERT INTO sources VALUES (NULL, ?, ?, ?)", (shelf, key, stamp))
        source = self._database.last_insert_rowid()
        for item in items:
            row = (source, shelf, item.kind, item.name, item.path, item.summary, item.line, item.body)
            run("INSERT INTO items VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", row)
            words = (self._database.last_insert_rowid(), spaced(item.name), spaced(item.summary), spaced(item.body))
            run(f"INSERT INTO words_{item.kind} (rowid, name, summary, body) VALUES (?, ?, ?, ?)", words)

    def match(self, query: str, kind: Kind, shelves: Sequence[str], limit: int) -> dict[int, float]:
        """The best items by BM25, as ids with scores."""
        if not (terms := query_terms(query)):
            return {}
        found = self._database.execute(
            f"""SELECT id, -bm25(words_{kind}, {_WEIGHTS}) AS score
                FROM words_{kind} CROSS JOIN items ON id = words_{kind}.rowid
                WHERE words_{kind} MATCH ? AND shelf IN (SELECT value FROM json_each(?))
                ORDER BY score DESC LIMIT ?""",
            (" OR ".join(f'"{term}"' for term in terms), json.dumps(list(shelves)), limit),
        )
        return dict(found)

    def items(self, ids: Iterable[int]) -> dict[int, Item]:
        query = (
            "SELECT id, kind, name, path, summary, body, line FROM items WHERE id IN (SELECT value FROM json_each(?))"
        )
        return {number: Item(*fields) for number, *fields in self._database.execute(query, (json.dumps(list(ids)),))}

    def stems(self, text: str) -> set[str]:
        found = self._tokenizer(text.encode(errors="replace"), apsw.FTS5_TOKENIZE_DOCUMENT, None)
        return {str(token[-1]) for token in found}

"""The word index. This is only a cache of the files, so a damaged or outdated index is thrown away and rebuilt.

An `IndexSource` holds documents, and a document holds items. In the tables, a `shelf` is the name of an `IndexSource`,
and a row of `sources` is one document.
"""

import json
import time
from collections.abc import Iterable, Sequence
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any

import apsw

from remit.search import note_metadata
from remit.search.items import CLAIM, KINDS, RECALLED, IndexSource, Item, Kind, UnreadableDocumentError
from remit.search.tokenizer import Term, query_terms, separate_words
from remit.store.journal.sqlite import connect

FORMAT = 9
DAY_SECONDS = 86_400
UNUSED_SECONDS = 30 * DAY_SECONDS
MAX_STORED_CHARS = 4000  # of a body, that can be shown again; all of a body can be searched
_SYNC_BATCH = 500  # documents in one transaction
_TOKENIZER = ("porter", "unicode61", "remove_diacritics", "2")
_BM25_WEIGHTS = "2.0, 1.0, 0.5"  # name, summary, body
_ITEM_COLUMNS = "kind, name, path, summary, body, line, tokens, prose, signature, day, until, state, speaker, trust"
_ITEM_FIELDS = _ITEM_COLUMNS.split(", ")
_IN_SOURCES = "shelf IN (SELECT value FROM json_each(?))"
_TABLES = f"""
    CREATE TABLE marks (name TEXT PRIMARY KEY, value);
    CREATE TABLE shelves (name TEXT PRIMARY KEY, used REAL NOT NULL);
    CREATE TABLE sources (id INTEGER PRIMARY KEY, shelf TEXT, key TEXT, stamp TEXT, problem TEXT, UNIQUE (shelf, key));
    CREATE INDEX problems ON sources (shelf) WHERE problem NOT NULL;
    CREATE TABLE items (id INTEGER PRIMARY KEY AUTOINCREMENT, source INTEGER, shelf TEXT, hash TEXT, place INTEGER,
        {_ITEM_COLUMNS});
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

    def rows(self, sql: str, *values: Any) -> list[Any]:
        return list(self.database.execute(sql, values))

    def get_mark(self, name: str) -> Any:
        return self.database.execute("SELECT value FROM marks WHERE name = ?", (name,)).get

    def set_mark(self, name: str, value: int | str) -> None:
        self.rows("INSERT OR REPLACE INTO marks VALUES (?, ?)", name, value)

    def sync(self, source: IndexSource, only: Sequence[str] | None = None) -> list[str]:
        """Index what has changed in a source, or `only` in these documents of it. Return the warnings."""
        stamps = source.stamps
        indexed = self._read_stamps(source.name, only)
        deleted = [key for key in indexed if key not in stamps]
        changed = [key for key in stamps if indexed.get(key) != stamps[key]]
        stale = iter([*deleted, *changed])
        while batch := list(islice(stale, _SYNC_BATCH)):
            # Files are read outside the transaction, so that other processes are not kept waiting.
            contents = {key: _read_document(source, key) for key in batch if key in stamps}
            with self.database:
                for key in batch:
                    self._remove_document(source.name, key)
                    if key in contents:
                        self._add_document(source.name, key, stamps[key], *contents[key])
        self._mark_used(source.name)
        problems = self.rows("SELECT problem FROM sources WHERE shelf = ? AND problem NOT NULL", source.name)
        return [*source.warnings, *(problem for (problem,) in problems)]

    def _read_stamps(self, source_name: str, only: Sequence[str] | None) -> dict[str, str]:
        sql = "SELECT key, stamp FROM sources WHERE shelf = ?"
        if only is None:
            return dict(self.rows(sql, source_name))
        return dict(self.rows(f"{sql} AND key IN (SELECT value FROM json_each(?))", source_name, json.dumps(only)))

    def _mark_used(self, source_name: str) -> None:
        """Note that the source is in use, and clear the sources of folders that no longer are."""
        now = time.time()
        if self.rows("SELECT 1 FROM shelves WHERE name = ? AND used > ?", source_name, now - DAY_SECONDS):
            return
        with self.database:
            self.rows("INSERT OR REPLACE INTO shelves VALUES (?, ?)", source_name, now)
            delete_unused = "DELETE FROM shelves WHERE used < ? AND name GLOB '* of *' RETURNING name"
            for (unused,) in self.rows(delete_unused, now - UNUSED_SECONDS):
                for (key,) in self.rows("SELECT key FROM sources WHERE shelf = ?", unused):
                    self._remove_document(unused, key)

    def _remove_document(self, source_name: str, key: str) -> None:
        delete = "DELETE FROM sources WHERE shelf = ? AND key = ? RETURNING id"
        for (document_id,) in self.rows(delete, source_name, key):
            note_metadata.remove_card(self.database, document_id)
            for item_id, kind in self.rows("DELETE FROM items WHERE source = ? RETURNING id, kind", document_id):
                self.rows(f"DELETE FROM words_{kind} WHERE rowid = ?", item_id)

    def _add_document(self, source_name: str, key: str, stamp: str, items: Sequence[Item], problem: str | None) -> None:
        self.rows("INSERT INTO sources VALUES (NULL, ?, ?, ?, ?)", source_name, key, stamp, problem)
        self._insert_items(self.database.last_insert_rowid(), source_name, items, 0, stamp)

    def append_items(self, source_name: str, key: str, items: Sequence[Item]) -> None:
        """Add items to the end of a document that only grows. Call this in a transaction."""
        self.rows("INSERT OR IGNORE INTO sources VALUES (NULL, ?, ?, '', NULL)", source_name, key)
        [(document_id,)] = self.rows("SELECT id FROM sources WHERE shelf = ? AND key = ?", source_name, key)
        [(count,)] = self.rows("SELECT count(*) FROM items WHERE source = ?", document_id)
        self._insert_items(document_id, source_name, items, count, "")

    def _insert_items(
        self, document_id: int, source_name: str, items: Sequence[Item], first_position: int, stamp: str
    ) -> None:
        insert = f"INSERT INTO items VALUES (NULL, ?, ?, ?, ?{', ?' * len(_ITEM_FIELDS)})"
        for position, item in enumerate(items, first_position):
            values = (getattr(item, name) for name in _ITEM_FIELDS)
            fields = [value[:MAX_STORED_CHARS] if isinstance(value, str) else value for value in values]
            self.rows(insert, document_id, source_name, item.hash, position, *fields)
            name = "" if item.kind == "turn" or item.summary == CLAIM else item.searched_name
            self.rows(
                f"INSERT INTO words_{item.kind} (rowid, name, summary, body) VALUES (?, ?, ?, ?)",
                self.database.last_insert_rowid(),
                separate_words(name),
                separate_words(item.summary),
                separate_words(item.body),
            )
            if item.card:
                edited = int(stamp.partition(" ")[0]) / 1e9  # a file's stamp begins with its time in nanoseconds
                note_metadata.add_card(self.database, document_id, item.card, edited)

    def totals(self, source_names: Sequence[str]) -> tuple[int, int, int]:
        """Return the number of items, their tokens and the highest id. Ids are never reused, so any change shows."""
        sql = f"SELECT count(*), coalesce(sum(tokens), 0), coalesce(max(id), 0) FROM items WHERE {_IN_SOURCES}"
        [(count, tokens, newest_id)] = self.rows(sql, json.dumps(source_names))
        return count, tokens, newest_id

    def prose_hashes(self, source_names: Sequence[str], after_id: int) -> dict[int, str]:
        """Return the hash of each later item that has a meaning to embed, in order of id."""
        sql = f"SELECT id, hash FROM items WHERE {_IN_SOURCES} AND prose AND id > ?"
        return dict(sorted(self.rows(sql, json.dumps(source_names), after_id)))

    def match(
        self,
        query: str,
        kind: Kind,
        source_names: Sequence[str],
        limit: int,
        during: tuple[date, date] = (date.max, date.max),
    ) -> dict[int, float]:
        """Return the BM25 scores of the best items, by id. A superseded item counts only if it held `during` then."""
        terms = query_terms(query)
        if not terms:
            return {}
        table = f"words_{kind}"
        if kind not in RECALLED:  # a library is mostly in English, where a guessed stem only misleads
            terms = [Term(term.word, None, False) if term.is_guess else term for term in terms]
        expression = " OR ".join(map(_build_phrase, terms))
        scored = f"SELECT rowid AS id, -bm25({table}, {_BM25_WEIGHTS}) AS score FROM {table} WHERE {table} MATCH ?"
        eligible = f"{_IN_SOURCES} AND (state != 'superseded' OR until > ? AND day <= ?)"
        values = json.dumps(source_names), *map(str, during)

        # Looking up the source of every match would double the time, so first try with the best matches only.
        best = self.rows(f"{scored} ORDER BY score DESC LIMIT ?", expression, 2 * limit)
        sql = f"SELECT id FROM items NOT INDEXED WHERE id IN (SELECT value FROM json_each(?)) AND {eligible}"
        kept = {item_id for (item_id,) in self.rows(sql, json.dumps([item_id for item_id, _ in best]), *values)}
        if len(kept) >= limit or len(best) < 2 * limit:
            return {item_id: score for item_id, score in best if item_id in kept}

        sql = (
            f"SELECT id, score FROM ({scored}) CROSS JOIN items USING (id) WHERE {eligible} ORDER BY score DESC LIMIT ?"
        )
        return dict(self.rows(sql, expression, *values, limit))

    def share_of_known_words(self, query: str, kind: Kind) -> float:
        """Return the share of the query's words that any item of this kind has."""
        terms = query_terms(query)
        sql = f"SELECT 1 FROM words_{kind} WHERE words_{kind} MATCH ? LIMIT 1"
        return sum(bool(self.rows(sql, _build_phrase(term))) for term in terms) / max(1, len(terms))

    def items_by_id(self, ids: Iterable[int]) -> dict[int, Item]:
        return self._select_items("id IN (SELECT value FROM json_each(?))", json.dumps(list(ids)))

    def items_in(self, source_names: Sequence[str]) -> dict[int, Item]:
        return self._select_items(_IN_SOURCES, json.dumps(source_names))

    def items_named(self, kind: Kind, names: Iterable[str], source_names: Sequence[str]) -> dict[int, Item]:
        condition = (
            f"kind NOT IN ('note', 'file') AND kind = ? AND name IN (SELECT value FROM json_each(?)) AND +{_IN_SOURCES}"
        )
        return self._select_items(condition, kind, json.dumps(list(names)), json.dumps(source_names))

    def _select_items(self, condition: str, *values: Any) -> dict[int, Item]:
        rows = self.rows(f"SELECT id, {_ITEM_COLUMNS} FROM items WHERE {condition}", *values)
        return {item_id: Item(*fields) for item_id, *fields in rows}

    def stems(self, text: str) -> set[str]:
        """Return the words of a text in the form in which the index stores them."""
        tokens = self._tokenizer(text.encode(errors="replace"), apsw.FTS5_TOKENIZE_DOCUMENT, None)
        return {str(token[-1]) for token in tokens}


class QueryWords:
    """The words of a query, without its stop words, to be counted in the items that were found."""

    def __init__(self, index: Index, query: str) -> None:
        self._index = index
        self._stems: set[str] = set()
        self._prefixes: set[str] = set()
        for term in query_terms(query, lone_stop_words=False):
            if term.prefix and not term.is_guess:
                self._prefixes |= index.stems(term.prefix)
            else:
                self._stems |= index.stems(term.word)

    def __len__(self) -> int:
        return len(self._stems) + len(self._prefixes)

    def count_in(self, text: str) -> int:
        """Return how many of the words the text has, in any form."""
        stems = self._index.stems(separate_words(text))
        inflected = sum(any(stem.startswith(prefix) for stem in stems) for prefix in self._prefixes)
        return len(self._stems & stems) + inflected


def _build_phrase(term: Term) -> str:
    """Return a term in the syntax of FTS5. Beside a guessed prefix, the word as it was written counts too."""
    if not term.prefix:
        return f'"{term.word}"'
    if term.is_guess:
        return f'"{term.word}" OR "{term.prefix}"*'
    return f'"{term.prefix}"*'


def _read_document(source: IndexSource, key: str) -> tuple[list[Item], str | None]:
    """Return a document's items, or the problem that kept it from being read."""
    try:
        return list(source.read(key)), None
    except UnreadableDocumentError as problem:
        return [], str(problem)

"""Read and rewrite the copy of a journal that goes into a backup. Never use this on the live journal."""

import json
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from remit.core.base import digest
from remit.store.journal.backends import Sqlite, paged

# Each table's key, and its columns that can quote something.
_TEXT_COLUMNS = {
    "payloads": ("hash", ("content",)),
    "events": ("id", ("body",)),
    "marks": ("name", ("value",)),
    "firings": ("id", ("detail", "given")),
    "messages": ("id", ("body",)),
}


@dataclass(frozen=True)
class TextEdit:
    """The new text for one column of one row."""

    table: str
    column: str
    key: str | int
    text: str


def plan_edits(file: Path, rewrite: Callable[[str], str]) -> list[TextEdit]:
    """Return an edit for each stored text that `rewrite` changes."""
    edits = []
    with closing(Sqlite(file)) as backend:
        for table, (key_column, columns) in _TEXT_COLUMNS.items():
            for key, *texts in paged(backend, table, ", ".join([key_column, *columns])):
                for column, text in zip(columns, texts, strict=True):
                    rewritten = rewrite(text) if text else text
                    if rewritten != text:
                        edits.append(TextEdit(table, column, key, rewritten))
    return edits


def apply_edits(file: Path, edits: Sequence[TextEdit]) -> None:
    """Make the edits, and leave no old text in the file. The events no longer match their signatures afterwards."""
    with closing(Sqlite(file)) as backend:
        with backend.transaction():
            new_hashes = {}
            for edit in edits:
                if edit.table == "payloads":
                    new_hashes[edit.key] = digest(edit.text)
                    list(backend.rows("DELETE FROM payloads WHERE hash = ?", edit.key))
                    list(backend.rows("INSERT OR IGNORE INTO payloads VALUES (?, ?)", digest(edit.text), edit.text))
                else:
                    key_column, _ = _TEXT_COLUMNS[edit.table]
                    query = f"UPDATE {edit.table} SET {edit.column} = ? WHERE {key_column} = ?"
                    list(backend.rows(query, edit.text, edit.key))
            for event_id, old_hash in paged(backend, "events", "id, payload"):
                if old_hash in new_hashes:
                    list(backend.rows("UPDATE events SET payload = ? WHERE id = ?", new_hashes[old_hash], event_id))
        list(backend.rows("VACUUM"))


def changed_files(file: Path) -> list[tuple[str, str]]:
    """List each path that a run changed, with each version of it that history may hold."""
    query = "SELECT body, content FROM events JOIN payloads ON payloads.hash = payload WHERE type = 'changed'"
    versions: list[tuple[str, str]] = []
    with closing(Sqlite(file)) as backend:
        for body, content in backend.rows(query):
            with suppress(ValueError, KeyError):
                change = json.loads(body) | json.loads(content)
                versions += [(change["path"], change[side]) for side in ("before", "after") if change[side]]
    return versions

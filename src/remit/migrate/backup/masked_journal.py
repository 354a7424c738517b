"""Mask the keys in a copy of the journal: those that a model typed, that wait in a queue, or that 0.1.0 recorded."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from remit.core.base import digest
from remit.core.key_shapes import find_keys, merge_spans
from remit.core.secrets import MASK, Secrets, replace_spans
from remit.guard import tokens
from remit.store.journal.backends import Backend, Sqlite, paged

# Each table's key, and its columns that can quote something.
_TEXT_COLUMNS = {
    "payloads": ("hash", ("content",)),
    "events": ("id", ("body",)),
    "marks": ("name", ("value",)),
    "firings": ("id", ("detail", "given")),
    "messages": ("id", ("body",)),
}


def mask_json(text: str, secrets: Secrets) -> str:
    """Mask the strings in a JSON text, or the whole of any other. One without secrets is returned as it is."""
    try:
        value = json.loads(text)
    except ValueError:
        return _mask_string(text, secrets, "")
    masked = _mask_value(value, secrets, "")
    return text if masked == value else json.dumps(masked, ensure_ascii=False, separators=(",", ":"))


def _mask_value(value: Any, secrets: Secrets, field: str) -> Any:
    if isinstance(value, dict):
        return {name: _mask_value(item, secrets, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_mask_value(item, secrets, field) for item in value]
    if not isinstance(value, str) or field == "path" or tokens.is_internal(value):  # labels go by a file's name
        return value
    if value.startswith("{"):
        return mask_json(value, secrets)
    return _mask_string(value, secrets, f"{field}: ")


def _mask_string(text: str, secrets: Secrets, label: str) -> str:
    """Mask the keys in a string. `label` is its field's name, which helps to recognise a key."""
    shaped = [(start - len(label), end - len(label)) for start, end in find_keys(label + text) if start >= len(label)]
    return replace_spans(text, merge_spans([*shaped, *secrets.known_spans(text)]), lambda value: MASK)


def _rows_to_mask(backend: Backend, secrets: Secrets) -> Iterator[tuple[str, str, Any, str]]:
    """Yield the table, column, key and masked text of each cell that holds a secret."""
    for table, (key, columns) in _TEXT_COLUMNS.items():
        for name, *texts in paged(backend, table, ", ".join([key, *columns])):
            for column, text in zip(columns, texts, strict=True):
                masked = text and mask_json(text, secrets)
                if masked != text:
                    yield table, column, name, masked


def mask(file: Path, secrets: Secrets, keep_original: Callable[[], None]) -> None:
    """Mask the journal file, calling `keep_original` first if anything must change.

    Masked events no longer match their signatures, so a restore that lacks the original signs them again.
    """
    with closing(Sqlite(file)) as backend:
        rows = list(_rows_to_mask(backend, secrets))
    if not rows:
        return
    keep_original()
    with closing(Sqlite(file)) as backend:
        with backend.transaction():
            renamed = {}
            for table, column, name, text in rows:
                if table == "payloads":
                    renamed[name] = digest(text)
                    list(backend.rows("DELETE FROM payloads WHERE hash = ?", name))
                    list(backend.rows("INSERT OR IGNORE INTO payloads VALUES (?, ?)", digest(text), text))
                else:
                    list(
                        backend.rows(f"UPDATE {table} SET {column} = ? WHERE {_TEXT_COLUMNS[table][0]} = ?", text, name)
                    )
            for number, name in paged(backend, "events", "id, payload"):
                if name in renamed:
                    list(backend.rows("UPDATE events SET payload = ? WHERE id = ?", renamed[name], number))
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

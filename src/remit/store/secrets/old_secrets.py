"""Protect the secrets that release 0.1.0 stored as plain text. This is done once, when its workspace is first opened.

Its copies of files are encrypted, and its search index is deleted. Its events are signed and must stay as they are, so
the secrets in them are listed, to be masked wherever an event is used.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path, PurePath

import apsw

from remit.core import events as ev
from remit.core.events import Event
from remit.core.key_shapes import find_keys, is_distinctive, looks_random
from remit.core.secrets import QUOTING_FIELDS
from remit.store.fs.files import write_atomically
from remit.store.fs.layout import ON_POSTGRES_MARKER, Layout
from remit.store.journal.backends import FILE
from remit.store.journal.journal import Journal
from remit.store.journal.sqlite import discard
from remit.store.secrets import secret_files
from remit.store.secrets.made_keys import MadeKeyStore
from remit.store.undo.history import History

LIST = "old-secrets"  # encrypted, or empty if there are none; it is written last, so a crash starts the work again
_LAST_UNMASKED_INDEX = 6  # its format
_BATCH = 1000  # events
_ENV_FILE = PurePath(".env")
_ENV_LINE = re.compile(r"\s*(#.*)?|(export )?[A-Z][A-Z0-9_]*=.*")


def protect(layout: Layout, journal: Journal, history: History) -> tuple[str, ...]:
    """Protect the workspace unless that has been done, and return the secrets that its old events hold."""
    file = layout.state / LIST
    with suppress(FileNotFoundError):
        sealed = file.read_bytes()
        if not sealed:
            return ()
        listed = history.vault.unseal(sealed)  # None with another machine's key
        if listed:
            return tuple(json.loads(listed))
    if not any((layout.state / name).exists() for name in (FILE, ON_POSTGRES_MARKER)):  # the workspace is new
        file.touch(0o600)
        return ()
    _discard_old_index(layout.local / "index.db")
    made = MadeKeyStore(layout.state)
    from_files = _seal_copies(history, _list_names(layout, journal))
    values = sorted(value for value in _find_in_events(journal, from_files) if not made.was_made(value))
    _save_list(layout, history, values)
    return tuple(values)


def drop_erased(layout: Layout, journal: Journal, history: History) -> None:
    """Take the secrets off the list that no event holds any more."""
    listed = set(protect(layout, journal, history))
    if listed:
        _save_list(layout, history, sorted(listed & _find_in_events(journal, listed)))


def _save_list(layout: Layout, history: History, values: list[str]) -> None:
    sealed = history.vault.seal(json.dumps(values).encode()) if values else b""
    write_atomically(layout.state / LIST, sealed, mode=0o600)


def _discard_old_index(path: Path) -> None:
    with suppress(apsw.Error):  # a damaged one is replaced by the next search
        with closing(apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READWRITE)) as database:
            is_old = 0 < database.pragma("user_version") <= _LAST_UNMASKED_INDEX
        if is_old:
            discard(path)


def _list_names(layout: Layout, journal: Journal) -> dict[str, set[str]]:
    """Return the paths that each version is known to have had, from the snapshots and from the runs' changes."""
    names = defaultdict(set)
    for listing in layout.state.glob("snapshots/*.json"):
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            for name, (_, version, _) in json.loads(listing.read_bytes())["files"].items():
                names[version].add(name)
    for _, event in journal.events_of_types_after(0, "changed"):
        change = event.payload
        if isinstance(change, ev.Changed):
            for version in filter(None, (change.before, change.after)):
                names[version].add(change.path)
    return names


def _seal_copies(history: History, names: dict[str, set[str]]) -> set[str]:
    """Encrypt each copy that holds a secret, and return the secrets of those that are secret files."""
    values: set[str] = set()
    for version in history.versions():
        content = history.get(version) or b""
        paths = list(map(PurePath, names.get(version, ())))
        if paths:
            is_secret = any(secret_files.values_in(path, content) for path in paths)
        else:  # the owner has changed the file since, and nothing says which it was
            is_secret = bool(secret_files.values_in(_ENV_FILE, content, certain=True))
        if not is_secret:
            continue
        history.seal(version, content)
        text = secret_files.decode(content)
        if not paths and all(map(_ENV_LINE.fullmatch, text.splitlines())):
            paths = [_ENV_FILE]
        for path in filter(secret_files.kind_of, paths):
            values.update(_secrets_of(path, text))
    return values


def _secrets_of(path: PurePath, text: str) -> Iterator[str]:
    """Yield what to mask of a secret file. A value that is a plain word is a secret only with its name before it."""
    for start, end in secret_files.find_secrets(path, text, certain=True):
        value = text[start:end]
        if not is_distinctive(value):
            value = text[text.rfind("\n", 0, start) + 1 : end].strip()
        yield value


def _find_in_events(journal: Journal, from_files: set[str]) -> set[str]:
    """Return the secrets in the events: those of the files, those that a tool read, and what is shaped like a key."""
    found: set[str] = set()
    invented: set[str] = set()  # by a model, which wrote them before anything had shown them
    for event in _all_events(journal):
        fields = event.payload.model_dump()
        text = "\n".join(_texts_in(fields))
        found.update(value for value in from_files if value in text)
        if isinstance(event.payload, ev.Replied):
            invented.update(_keys_in(text) - found)
            continue
        for shown in _texts_in(fields, QUOTING_FIELDS):
            found.update(_keys_in(shown) - invented)
        if isinstance(event.payload, ev.Finished) and len(event.sources) == 1:
            source = PurePath(event.sources[0])
            if secret_files.kind_of(source):
                found.update(_secrets_of(source, event.payload.whole or event.payload.text))
    return found


def _keys_in(text: str) -> set[str]:
    """Return what is shaped like a key. A private key counts line by line too, since a part of it may be quoted."""
    keys = {text[start:end] for start, end in find_keys(text, labelled=False)}
    return keys | {line for key in keys for line in key.splitlines() if looks_random(line)}


def _all_events(journal: Journal) -> Iterator[Event]:
    position = 0
    while batch := journal.after(position, _BATCH):
        position = batch[-1][0]
        yield from (event for _, event in batch)


def _texts_in(value: object, fields: frozenset[str] | None = None, field: object = None) -> Iterator[str]:
    """Yield the texts in a record: all of them, or those of these fields."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _texts_in(item, fields, name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item, fields, field)
    elif isinstance(value, str) and (fields is None or field in fields):
        yield value

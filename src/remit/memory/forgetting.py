"""Erase something from the notes, the history, the indexes and the journal's payloads. The chain stays whole."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from remit.core import events as ev
from remit.core.errors import RemitError, UsageError
from remit.core.patch import edits_between
from remit.core.trust import Trust
from remit.memory.keeping import Keeper, Note
from remit.memory.statements import gist, parts_of, plain
from remit.search import shelves
from remit.search.finder import Finder
from remit.store.journal import OWNER
from remit.store.merging import lines_of, rebased
from remit.store.notes import GENERATED
from remit.store.text import decode

FORGOTTEN = "[forgotten]"
SHORTEST = 4  # characters; less would be found everywhere
SHORTEST_LINE = 20


@dataclass
class Erasure:
    """What would go. Nothing has yet."""

    phrases: list[str]
    deleted: list[Path] = field(default_factory=list)  # notes
    redacted: list[Path] = field(default_factory=list)  # other notes, in which the words are replaced
    versions: list[str] = field(default_factory=list)
    payloads: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)

    def holds(self, text: str) -> bool:
        text = plain(text)
        return any(each in text for each in self.phrases)


def _text(data: bytes) -> str:
    with suppress(RemitError):
        return decode(data, "")
    return ""


def _phrases(notes: Iterable[Note], entries: Iterable[ev.Remembered]) -> Iterator[str]:
    for note in notes:
        lines = (line.lstrip("#>*- ") for line in note.parsed.body.split("\n"))
        yield from [note.card.gist] if note.card.is_claim else (line for line in lines if len(line) >= SHORTEST_LINE)
        yield note.path.stem if len(note.path.stem) > 8 and "confidence" in note.parsed.meta else note.name
    yield from (
        text for entry in entries for text in (entry.claim, entry.evidence) if text != ev.ERASED and len(text) < 600
    )


def _related(keeper: Keeper, chosen: list[Note]) -> list[ev.Remembered]:
    found = (event.payload for note in chosen for event in keeper.journal.holding(note.name, "remembered"))
    return [each for each in found if isinstance(each, ev.Remembered) and each.note in {note.name for note in chosen}]


def survey(keeper: Keeper, chosen: list[Note], text: str | None) -> Erasure:
    """For these notes, or for these words wherever they stand."""
    if text is not None and len(gist(text)) < SHORTEST:
        raise UsageError(f"That is too short to forget: give at least {SHORTEST} characters.")
    erasure, root = Erasure([gist(text)] if text else []), keeper.layout.root
    everything = [Path(each) for each in shelves.notes(keeper.layout).stamps]
    names = (path.relative_to(root).as_posix() for path in everything if path.is_relative_to(keeper.layout.memory))
    holding = (n for name in names if text and erasure.holds(_read(root / name)) and (n := keeper.note(name)))
    chosen = [*chosen, *(note for note in holding if note.card.is_claim and GENERATED not in note.text)]
    entries = _related(keeper, chosen)
    erasure.phrases = [
        each
        for each in dict.fromkeys([*erasure.phrases, *map(gist, _phrases(chosen, entries))])
        if len(each) >= SHORTEST
    ]
    erasure.deleted = [note.path for note in chosen]
    erasure.redacted = [path for path in everything if path not in erasure.deleted and erasure.holds(_read(path))]
    history = keeper.stores.history
    erasure.versions = [name for name in history.versions() if erasure.holds(_text(history.get(name) or b""))]
    values = [gist(parts.value) for note in chosen if note.card.is_claim and (parts := parts_of(note.card.gist))]
    _payloads(keeper, erasure, [each for each in values if len(each) > 1], set(_runs_of(keeper, chosen)))
    return erasure


def _read(path: Path) -> str:
    with suppress(OSError):
        return _text(path.read_bytes())
    return ""


def _runs_of(keeper: Keeper, chosen: list[Note]) -> Iterator[str]:
    return (event.run for note in chosen for event in keeper.journal.holding(note.name, "remembered"))


def _payloads(keeper: Keeper, erasure: Erasure, values: list[str], runs: set[str]) -> None:
    """All that hold the words; and in the conversations that met them, all that hold the value, however it is put."""
    journal, found = keeper.journal, {}
    for name, content in journal.rows("SELECT hash, content FROM payloads"):
        text = plain(" ".join(_strings(json.loads(content))))
        if (whole := any(each in text for each in erasure.phrases)) or any(
            re.search(rf"(?<!\w){re.escape(each)}(?!\w)", text) for each in values
        ):
            found[name] = whole
    used = list(
        journal.rows(
            "SELECT run, payload FROM events WHERE payload IN (SELECT value FROM json_each(?))", json.dumps(list(found))
        )
    )
    met = runs | {run for run, name in used if found[name]}
    for run in list(met):
        while (successor := journal.successor(run)) and successor not in met:
            met.add(run := successor)
    erasure.payloads = list(dict.fromkeys(name for run, name in used if found[name] or run in met))
    erasure.runs = list(dict.fromkeys(run for run, name in used if name in erasure.payloads and run != OWNER))


def _strings(value: object) -> Iterator[str]:
    """Keys too, since paths are kept as keys."""
    if isinstance(value, dict):
        yield from (text for pair in value.items() for each in pair for text in _strings(each))
    elif isinstance(value, list):
        yield from (text for each in value for text in _strings(each))
    elif isinstance(value, str):
        yield value


def erase(keeper: Keeper, finder: Finder, erasure: Erasure, now: datetime) -> None:
    """The notes go last, so that after a crash the same command finds what is left."""
    state = keeper.layout.state
    with keeper.alone():
        finder.erase(erasure.holds)
        if erasure.payloads:
            keeper.journal.note(ev.Erased(payloads=tuple(erasure.payloads)), Trust.VERIFIED, now)
        keeper.stores.history.erase(erasure.versions)
        copies = (path for name in ("removed", "stages", "scratch") for path in (state / name).rglob("*"))
        for path in (
            path for path in copies if path.is_file() and not path.is_symlink() and erasure.holds(_read(path))
        ):
            path.unlink()
        for path in (*erasure.redacted, *([state / "typed"] if erasure.holds(_read(state / "typed")) else [])):
            _redact(keeper, path, erasure)
        for path in erasure.deleted:
            path.unlink(missing_ok=True)


def _redact(keeper: Keeper, path: Path, erasure: Erasure) -> None:
    """A line of an index or a log goes whole."""
    data = path.read_bytes()
    text = decode(data, path)
    if GENERATED in text[:400]:
        text = "\n".join(line for line in text.split("\n") if not erasure.holds(line))
    for phrase in sorted(erasure.phrases, key=len, reverse=True):
        text = re.sub(
            r"[\s+]+".join(re.escape(word).replace("'", "['\u2019]") for word in phrase.split()),
            FORGOTTEN,
            text,
            flags=re.I,
        )
    # What is left was spelt with other characters than the phrase, so its whole line goes.
    lines = [FORGOTTEN if erasure.holds(line) else line for line in text.split("\n")]
    keeper.write(path, rebased(edits_between(lines_of(data), lines), data, data))

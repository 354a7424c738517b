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
from remit.core.owners_words import plain
from remit.core.patch import edits_between
from remit.core.record import digest
from remit.core.trust import Trust
from remit.guard.labels import added_line_hashes
from remit.memory.keeping import Keeper, Note
from remit.memory.statements import gist, parts_of
from remit.search import shelves
from remit.search.finder import Finder
from remit.search.terms import words_of
from remit.store import salvage
from remit.store.backends import FORMER, paged
from remit.store.database import discard
from remit.store.journal import OWNER, Journal
from remit.store.merging import lines_of, rebased
from remit.store.notes import GENERATED
from remit.store.text import decode

FORGOTTEN = "[forgotten]"
SHORTEST = 3  # bytes; less would be found everywhere
SHORTEST_CLAIM, SHORTEST_LINE = 8, 20
_LETTER = "[a-z0-9\u00c0-\u052f]"  # of the scripts that put spaces between words


class Words:
    """Phrases as whole words, in any case and spacing, and also as a file's name would spell them."""

    def __init__(self, phrases: Iterable[str]) -> None:
        def pattern(phrase: str) -> str:
            inner = r"[\s+_-]+".join(re.escape(word).replace("'", "['\u2019]") for word in phrase.split())
            start, end = (bool(re.match(_LETTER, each)) for each in (phrase[0], phrase[-1]))
            return rf"(?:(?<!{_LETTER})|(?<=\\n))" * start + inner + f"(?!{_LETTER})" * end

        ordered = sorted({each for each in phrases if each}, key=len, reverse=True)
        self._longest = [max(re.split(r"[\s']", each), key=len) for each in ordered]
        self.pattern = re.compile("|".join(map(pattern, ordered)) or "(?!)", re.I)

    def __call__(self, text: str) -> bool:
        text = plain(text)
        return any(word in text for word in self._longest) and bool(self.pattern.search(text))


@dataclass
class Erasure:
    """What would go. Nothing has yet."""

    words: Words  # to be taken out of any note
    traces: Words  # and these too from the history, the journal and the indexes
    deleted: list[Path]  # notes
    redacted: list[Path] = field(default_factory=list)  # other notes, in which the words are replaced
    versions: list[str] = field(default_factory=list)
    payloads: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)


def _text(data: bytes | None) -> str:
    with suppress(RemitError):
        return decode(data or b"", "")
    return ""


def _read(path: Path) -> str:
    with suppress(OSError):
        return _text(path.read_bytes())
    return ""


def _lines(note: Note) -> list[str]:
    return [note.card.gist] if note.card.is_claim else [line.lstrip("#>*- ") for line in note.parsed.body.split("\n")]


def _orphans(keeper: Keeper, finder: Finder, chosen: list[Note]) -> Iterator[Note]:
    """The entities that only these notes speak of, unless the owner has written in them."""
    going = {note.name for note in chosen}
    for name in {each for note in chosen for each in note.links("about")}:
        ties = finder.notes(lambda _, graph, name=name: graph.around(name, all_states=True))  # type: ignore[misc]
        entity = keeper.note(name) if name not in going and {tie.note for tie in ties} <= going else None
        if entity and entity.card.type == "Entity" and entity.parsed.body.strip() == f"# {entity.card.title}":
            yield entity


def _claims_with(keeper: Keeper, paths: list[Path], text: str) -> Iterator[Note]:
    """A note that the owner wrote may hold other facts too, so it goes whole only if it says just this."""
    layout, asked = keeper.layout, Words([gist(text)])
    for path in (path for path in paths if path.is_relative_to(layout.memory) and asked(_read(path))):
        note = keeper.note(path.relative_to(layout.root).as_posix())
        if note and note.card.is_claim and ("confidence" in note.parsed.meta or gist(note.card.gist) == gist(text)):
            yield note


def _value(claim: str) -> str:
    """What a paraphrase would most likely repeat."""
    parts = parts_of(claim)
    return gist(parts.value) if parts else max(sorted(words_of(claim)), key=len, default="")


def survey(keeper: Keeper, finder: Finder, chosen: list[Note], text: str | None) -> Erasure:
    """For these notes, or for these words wherever they stand."""
    if text is not None and len(gist(text).encode()) < SHORTEST:
        raise UsageError(f"That is too short to forget: give at least {SHORTEST} characters, or a note's path.")
    everything = [Path(each) for each in shelves.notes(keeper.layout).stamps]
    claims = _claims_with(keeper, everything, text) if text else ()
    chosen = list({note.name: note for note in (*chosen, *claims)}.values())
    events = [event for note in chosen for event in keeper.journal.holding(note.name, "remembered")]
    entries = [
        each
        for event in events
        if isinstance(each := event.payload, ev.Remembered) and each.note in {n.name for n in chosen}
    ]
    lines = [(note, gist(line)) for note in chosen for line in _lines(note)]
    phrases = [gist(text or ""), *(gist(each.claim) for each in entries if each.claim != ev.ERASED)]
    phrases += [line for note, line in lines if len(line) >= (SHORTEST_CLAIM if note.card.is_claim else SHORTEST_LINE)]
    # Evidence may be no more than "Thanks!". It is the same secret only if it says much the same.
    traces = [
        gist(each.evidence)
        for each in entries
        if 2 * len(words_of(each.evidence) & words_of(each.claim)) > len(words_of(each.claim))
    ]
    traces += [line for _, line in lines if len(line) >= SHORTEST_CLAIM and (" " in line or re.search(r"\d", line))]
    chosen += _orphans(keeper, finder, chosen)
    traces += [plain(note.name.removeprefix("memory/")) for note in chosen]
    traces += [
        plain(note.path.stem) for note in chosen if "confidence" in note.parsed.meta or note.card.type == "Entity"
    ]
    erasure = Erasure(Words(phrases), Words([*phrases, *traces]), [note.path for note in chosen])
    for path in (path for path in everything if path not in erasure.deleted):
        content = _read(path)
        erasure.redacted += [path] * (erasure.traces if GENERATED in content[:400] else erasure.words)(content)
    history, own = keeper.stores.history, {digest(note.data) for note in chosen}
    erasure.versions = [name for name in history.versions() if name in own or erasure.traces(_text(history.get(name)))]
    values = [_value(note.card.gist) for note in chosen if note.card.is_claim]
    _payloads(keeper, erasure, Words(each for each in values if len(each) > 1), {event.run for event in events})
    return erasure


def _payloads(keeper: Keeper, erasure: Erasure, values: Words, runs: set[str]) -> None:
    """All that hold the words; and in the conversations that met them, all that hold the value, however it is put."""
    journal, found = keeper.journal, {}
    for name, content in paged(journal.backend, "payloads", "hash, content"):
        text = " ".join(_strings(json.loads(content)))
        if (whole := erasure.traces(text)) or values(text):
            found[name] = whole
    query = "SELECT run, payload FROM events WHERE payload IN (SELECT value FROM json_each(?))"
    used = list(journal.rows(query, json.dumps(list(found))))
    met = runs | {run for run, name in used if found[name]}
    for run in list(met):
        while (successor := journal.successor(run)) and successor not in met:
            met.add(run := successor)
    going = [(run, name) for run, name in used if found[name] or run in met]
    erasure.payloads = list(dict.fromkeys(name for _, name in going))
    erasure.runs = list(dict.fromkeys(run for run, _ in going if run != OWNER))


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
        finder.erase(erasure.traces)
        _clear_queues(keeper.journal, erasure)
        if erasure.payloads:
            keeper.journal.note(ev.Erased(payloads=tuple(erasure.payloads)), Trust.VERIFIED, now)
            discard(state / FORMER)
        salvage.discard_damaged_files(state)
        keeper.stores.history.erase(erasure.versions)
        copies = (path for name in ("removed", "stages", "scratch", "snapshots") for path in (state / name).rglob("*"))
        for path in (
            path for path in copies if path.is_file() and not path.is_symlink() and erasure.traces(_read(path))
        ):
            path.unlink()
        for path in (*erasure.redacted, *([state / "typed"] if erasure.traces(_read(state / "typed")) else [])):
            _redact(keeper, path, erasure, now)
        for path in erasure.deleted:
            path.unlink(missing_ok=True)


def _clear_queues(journal: Journal, erasure: Erasure) -> None:
    """Of what has not been delivered yet, and of what triggers reported."""
    for table, column, empty in (("messages", "body", None), ("firings", "detail", "")):
        for number, text in list(journal.rows(f"SELECT id, {column} FROM {table} WHERE {column} != ''")):
            if erasure.traces(text):
                journal.change(f"UPDATE {table} SET {column} = ? WHERE id = ?", empty, number)


def _redact(keeper: Keeper, path: Path, erasure: Erasure, now: datetime) -> None:
    """A line of an index or a log goes whole."""
    data = path.read_bytes()
    text, words = decode(data, path), erasure.traces if path.name == "typed" else erasure.words
    if GENERATED in text[:400]:
        text = "\n".join(line for line in text.split("\n") if not erasure.traces(line))
    # What is left after this was spelt with other characters than the phrase, so its whole line goes.
    lines = [FORGOTTEN if words(line) else line for line in words.pattern.sub(FORGOTTEN, text).split("\n")]
    after = rebased(edits_between(lines_of(data), lines), data, data)
    if (label := keeper.stores.labels.of(path)).by_run:  # a label knows its lines by their hashes
        keeper.journal.note(
            ev.Labelled(path=str(path), lines=added_line_hashes(data, after), source="a part was forgotten"),
            label.trust,
            now,
        )
    keeper.write(path, after)

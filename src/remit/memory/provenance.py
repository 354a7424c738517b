"""Why a note is believed, and what it was before."""

from dataclasses import dataclass
from datetime import datetime

from remit.core import events as ev
from remit.core.trust import Trust
from remit.engine.changes.patches import Proposal
from remit.guard.labels import Label
from remit.memory.edit import derived_from
from remit.memory.heuristics_en import gist
from remit.memory.writer import MemoryWriter, Note
from remit.search.searcher import Searcher


@dataclass(frozen=True)
class Entry:
    """From the journal, which no edit to the note can change."""

    run: str
    time: datetime
    run_trust: Trust
    said: ev.Remembered


@dataclass(frozen=True)
class Version:
    note: Note
    entries: list[Entry]


@dataclass(frozen=True)
class Grounds:
    note: Note
    label: Label
    entries: list[Entry]
    edited: bool  # by hand, so that it no longer says what was verified
    earlier: list[Version]
    patches: list[Proposal]
    supports: list[str]
    later: list[Version]


def _entries(keeper: MemoryWriter, note: Note) -> list[Entry]:
    events = keeper.journal.holding(note.path.name, "remembered")
    return [
        Entry(event.run, event.time, event.trust, said)
        for event in events
        if isinstance(said := event.payload, ev.Remembered) and (said.note or "").endswith(f"/{note.path.name}")
    ]


def line_of(keeper: MemoryWriter, note: Note) -> list[Version]:
    """Oldest first. A link that is broken, or goes round, ends it."""
    found, seen = [note], {note.name}
    for key in ("supersedes", "superseded_by"):
        pending = [note]
        while pending:
            at = pending.pop()
            for name in at.links(key):
                if name not in seen and (other := keeper.note(name)):
                    seen.add(name)
                    pending.append(other)
                    found.insert(0 if key == "supersedes" else len(found), other)
    return [Version(each, _entries(keeper, each)) for each in found]


def grounds(keeper: MemoryWriter, note: Note, finder: Searcher) -> Grounds:
    line = line_of(keeper, note)
    at = next(place for place, each in enumerate(line) if each.note.name == note.name)
    entries = line[at].entries
    edited = bool(entries) and all(gist(each.said.claim) != gist(note.card.gist) for each in entries)
    label, patches = keeper.stores.labels.of(note.path), keeper.stores.patches.to(note.path)
    return Grounds(note, label, entries, edited, line[:at], patches, derived_from(finder, note.name), line[at + 1 :])

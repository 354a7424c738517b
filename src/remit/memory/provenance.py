"""Explain why a note is believed, and list its earlier and later versions."""

from dataclasses import dataclass
from datetime import datetime

from remit.core import events as ev
from remit.core.trust import Trust
from remit.engine.changes.steering_patches import Proposal
from remit.guard.labels import Label
from remit.memory.graph import find_derived_notes
from remit.memory.heuristics_en import normalize_claim
from remit.memory.writer import MemoryWriter, Note
from remit.search.searcher import Searcher


@dataclass(frozen=True)
class ClaimRecord:
    """The journal's record of a claim, which no edit to the note can change."""

    run: str
    time: datetime
    run_trust: Trust
    said: ev.Remembered


@dataclass(frozen=True)
class NoteVersion:
    """One note in a chain of claims that superseded each other."""

    note: Note
    entries: list[ClaimRecord]


@dataclass(frozen=True)
class NoteProvenance:
    """All that is known about where a note came from."""

    note: Note
    label: Label
    entries: list[ClaimRecord]
    edited: bool  # by hand, so that it no longer says what was verified
    earlier: list[NoteVersion]
    patches: list[Proposal]
    supports: list[str]  # the notes that rest on it
    later: list[NoteVersion]


def _find_entries(writer: MemoryWriter, note: Note) -> list[ClaimRecord]:
    entries = []
    for event in writer.journal.holding(note.path.name, "remembered"):
        payload = event.payload
        if isinstance(payload, ev.Remembered) and (payload.note or "").endswith(f"/{note.path.name}"):
            entries.append(ClaimRecord(event.run, event.time, event.trust, payload))
    return entries


def list_versions(writer: MemoryWriter, note: Note) -> list[NoteVersion]:
    """Return every version of a note, oldest first. A broken or circular link ends the chain."""
    seen = {note.name}
    earlier = _follow_links(writer, note, "supersedes", seen)
    later = _follow_links(writer, note, "superseded_by", seen)
    return [NoteVersion(version, _find_entries(writer, version)) for version in (*reversed(earlier), note, *later)]


def _follow_links(writer: MemoryWriter, start: Note, key: str, seen: set[str]) -> list[Note]:
    """Return the notes that one front matter key leads to, step by step, and add their names to `seen`."""
    reached = []
    pending = [start]
    while pending:
        for name in pending.pop().links(key):
            note = None if name in seen else writer.note(name)
            if note:
                seen.add(name)
                pending.append(note)
                reached.append(note)
    return reached


def gather_provenance(writer: MemoryWriter, note: Note, searcher: Searcher) -> NoteProvenance:
    """Gather why a note is believed."""
    versions = list_versions(writer, note)
    position = [version.note.name for version in versions].index(note.name)
    entries = versions[position].entries
    verified_texts = {normalize_claim(entry.said.claim) for entry in entries}
    return NoteProvenance(
        note,
        label=writer.stores.labels.of(note.path),
        entries=entries,
        edited=bool(entries) and normalize_claim(note.card.gist) not in verified_texts,
        earlier=versions[:position],
        patches=writer.stores.patches.to(note.path),
        supports=find_derived_notes(searcher, note.name),
        later=versions[position + 1 :],
    )

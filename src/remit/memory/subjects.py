"""Work out what the owner means to forget. Words that could mean several things choose nothing."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from remit.core import events as ev
from remit.core.errors import RemitError, UsageError
from remit.core.truncate import head
from remit.memory.graph import all_links_of
from remit.memory.heuristics_en import normalize_claim
from remit.memory.phrases import Phrases
from remit.memory.records import read_records
from remit.memory.writer import MemoryWriter, Note
from remit.search import sources
from remit.search.searcher import Searcher
from remit.store.formats.encoding import decode
from remit.store.journal.journal import OWNER, Journal
from remit.store.journal.queries import queued_texts
from remit.store.undo import baseline_copies

MIN_WORDS_BYTES = 3  # less would be found everywhere
# The names by which the owner chooses the earlier versions of files, and the notices and reports.
HISTORY = "history"
MESSAGES = "messages"


@dataclass(frozen=True)
class ForgetCandidate:
    """One thing that the owner's words could mean."""

    name: str  # a note's path, a claim's id, a conversation's first run, HISTORY or MESSAGES
    what: str  # what kind of thing it is, for the owner to read
    text: str
    notes: tuple[Note, ...] = ()
    claim: str | None = None
    is_owners_file: bool = False  # it may hold more than was asked about, so it goes only if it is named


@dataclass
class ForgetSubject:
    """What is to be forgotten."""

    notes: list[Note] = field(default_factory=list)
    claims: list[str] = field(default_factory=list)  # also those that have no note
    words: str = ""  # as the owner gave them
    places: set[str] = field(default_factory=set)  # in which the words themselves are to be erased


class AmbiguousError(UsageError):
    def __init__(self, words: str, candidates: list[ForgetCandidate]) -> None:
        self.candidates = candidates
        self.listing = "\n".join(
            f"{number:>3}. {candidate.name} ({candidate.what}): {head(' '.join(candidate.text.split()), 200)}"
            for number, candidate in enumerate(candidates, 1)
        )
        super().__init__(
            f'Nothing was forgotten. Say which of these "{words}" means:\n{self.listing}\n'
            "Add --only NAME for one, or --all for all but your own files."
        )


def decode_or_empty(data: bytes | None) -> str:
    """Return the data as text, or an empty string if it is missing or is not text."""
    try:
        return decode(data or b"", "")
    except RemitError:
        return ""


def earlier_versions(writer: MemoryWriter) -> Iterator[tuple[str, str, bool]]:
    """Yield the hash and text of each earlier version of a file, and whether undo may need it."""
    history = writer.stores.history
    in_history = set(history.versions())
    for version in sorted(in_history):
        yield version, decode_or_empty(history.get(version)), True
    is_needed = baseline_copies.are_in_use(writer.layout)
    for version, content in baseline_copies.outdated(writer.layout, history.vault):
        if version not in in_history:
            yield version, decode_or_empty(content), is_needed


def read_notes(writer: MemoryWriter) -> list[Note]:
    names = (
        Path(path).relative_to(writer.layout.root).as_posix() for path in sources.note_source(writer.layout).stamps
    )
    return [note for name in sorted(names) if (note := writer.note(name))]


def is_remembered(note: Note) -> bool:
    """Return whether the commit protocol wrote a note, and not the owner."""
    return note.name.startswith("memory/") and note.card.is_claim and "confidence" in note.parsed.meta


def is_bare_entity(note: Note) -> bool:
    """Return whether a note is an entity with nothing in it but its title."""
    return note.card.type == "Entity" and note.parsed.body.strip() == f"# {note.card.title}"


def remembered_entries(journal: Journal) -> list[tuple[str, ev.Remembered]]:
    """Return every claim in the journal that has not been erased, each with its run."""
    entries = ((event.run, event.payload) for _, event in journal.events_of_types_after(0, "remembered"))
    return [(run, entry) for run, entry in entries if isinstance(entry, ev.Remembered) and entry.claim != ev.ERASED]


def subject_from_notes(writer: MemoryWriter, searcher: Searcher, notes: list[Note]) -> ForgetSubject:
    """Build the subject for these notes. An entity brings the claims about it, and a claim its bare entities."""
    chosen = {note.name: note for note in notes}
    entities = [note for note in notes if note.card.type == "Entity"]
    for entity in entities:
        linked = filter(None, map(writer.note, _notes_linking(searcher, entity.name)))
        chosen |= {note.name: note for note in linked if is_remembered(note) and entity.name in note.links("about")}
    claims = [note.card.gist for note in chosen.values() if note.card.is_claim]
    mentioned: set[str] = set()
    for note in chosen.values():
        mentioned.update(note.links("about"))
    for name in mentioned:
        about = writer.note(name)
        if about and is_bare_entity(about) and _notes_linking(searcher, name) <= chosen.keys():
            chosen[name] = about
    return ForgetSubject(list(chosen.values()), claims)


def _notes_linking(searcher: Searcher, name: str) -> set[str]:
    return {link.note for link in all_links_of(searcher, name)}


def subject_from_words(
    writer: MemoryWriter, searcher: Searcher, words: str, only: Collection[str], *, every: bool
) -> ForgetSubject:
    """Build the subject for the one thing that holds the words, or for those chosen. May raise AmbiguousError."""
    if len(normalize_claim(words).encode()) < MIN_WORDS_BYTES:
        raise UsageError(f"That is too short to forget: give at least {MIN_WORDS_BYTES} characters, or a note's path.")
    candidates = _list_candidates(writer, words)
    unknown = set(only) - {candidate.name for candidate in candidates}
    if unknown:
        raise UsageError(f'{", ".join(sorted(unknown))} is not among the things that "{words}" could mean.')
    if only or every:
        chosen = [
            candidate for candidate in candidates if candidate.name in only or (every and not candidate.is_owners_file)
        ]
    elif len(candidates) > 1 or any(candidate.is_owners_file for candidate in candidates):
        raise AmbiguousError(words, candidates)
    else:
        chosen = candidates
    notes: list[Note] = []
    for candidate in chosen:
        notes += candidate.notes
    subject = subject_from_notes(writer, searcher, notes)
    subject.claims += [candidate.claim for candidate in chosen if candidate.claim]
    subject.places = {candidate.name for candidate in chosen if not (candidate.notes or candidate.claim)}
    subject.words = words
    return subject


def _list_candidates(writer: MemoryWriter, words: str) -> list[ForgetCandidate]:
    """List the claims that hold the words, or failing any the other records; and the owner's notes of that name."""
    wanted = normalize_claim(words)
    phrases = Phrases([wanted])
    notes = read_notes(writer)
    claims: dict[str, ForgetCandidate] = {}
    files = []
    for note in notes:
        is_in_memory = note.name.startswith("memory/") and not note.name.startswith("memory/knowledge/")
        holds_words = is_in_memory and note.card.is_claim and phrases.are_in(note.card.gist)
        normalized = normalize_claim(note.card.gist)
        if sources.is_generated(note.text) or is_bare_entity(note):
            continue
        if holds_words and (is_remembered(note) or normalized == wanted):
            twins = claims[normalized].notes if normalized in claims else ()
            claims[normalized] = ForgetCandidate(note.name, "a claim", note.card.gist, (*twins, note))
        elif holds_words or wanted in (normalize_claim(note.card.title), normalize_claim(note.path.stem)):
            files.append(ForgetCandidate(note.name, "your own file", note.parsed.body, (note,), is_owners_file=True))
    with_notes = {note.name for note in notes}
    for _, entry in remembered_entries(writer.journal):
        if entry.note not in with_notes and phrases.are_in(entry.claim):
            claims.setdefault(
                normalize_claim(entry.claim), ForgetCandidate(entry.id, "a claim", entry.claim, claim=entry.claim)
            )
    if wanted in claims:
        return [claims[wanted]]
    return [*(claims.values() or _list_other_records(writer, phrases)), *files]


def _list_other_records(writer: MemoryWriter, phrases: Phrases) -> list[ForgetCandidate]:
    candidates: dict[str, ForgetCandidate] = {}
    for record in read_records(writer.journal):
        if record.conversation in candidates:
            continue
        line = phrases.line_in(record.text)
        if line:
            what = "your own commands" if record.conversation == OWNER else "a conversation"
            candidates[record.conversation] = ForgetCandidate(record.conversation, what, line)
    for _, _, text in queued_texts(writer.journal):
        line = phrases.line_in(text)
        if line:
            candidates.setdefault(MESSAGES, ForgetCandidate(MESSAGES, "notices and reports", line))
    for _, text, _ in earlier_versions(writer):
        line = phrases.line_in(text)
        if line:
            candidates[HISTORY] = ForgetCandidate(HISTORY, "earlier versions of files", line)
            break
    return list(candidates.values())

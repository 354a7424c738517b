"""Work out what the owner means to forget. Words that could mean several things choose nothing."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from remit.core import events as ev
from remit.core.errors import RemitError, UsageError
from remit.core.truncate import head
from remit.memory.heuristics_en import gist
from remit.memory.phrases import Phrases
from remit.memory.records import read_records
from remit.memory.writer import MemoryWriter, Note
from remit.search import sources
from remit.search.searcher import Searcher
from remit.store.formats.encoding import decode
from remit.store.formats.notes import GENERATED
from remit.store.journal.journal import OWNER, Journal
from remit.store.journal.outbox import Message
from remit.store.undo import baseline_copies

SHORTEST = 3  # bytes; less would be found everywhere
HISTORY, MESSAGES = "history", "messages"
QUEUES = (("messages", "body"), ("firings", "detail"))  # what waits to be delivered, and what triggers reported


@dataclass(frozen=True)
class Candidate:
    name: str  # a note's path, a claim's id, a conversation's first run, HISTORY or MESSAGES
    what: str  # in words
    text: str
    notes: tuple[Note, ...] = ()
    claim: str | None = None
    is_owners_file: bool = False  # it may hold more than was asked about, so it goes only if it is named


@dataclass
class Subject:
    notes: list[Note] = field(default_factory=list)
    claims: list[str] = field(default_factory=list)  # also those that have no note
    words: str = ""  # as the owner gave them
    places: set[str] = field(default_factory=set)  # in which the words themselves are to be erased


class AmbiguousError(UsageError):
    def __init__(self, words: str, candidates: list[Candidate]) -> None:
        self.candidates = candidates
        self.listing = "\n".join(
            f"{number:>3}. {candidate.name} ({candidate.what}): {head(' '.join(candidate.text.split()), 200)}"
            for number, candidate in enumerate(candidates, 1)
        )
        super().__init__(
            f'Nothing was forgotten. Say which of these "{words}" means:\n{self.listing}\n'
            "Add --only NAME for one, or --all for all but your own files."
        )


def text_of(data: bytes | None) -> str:
    """Return nothing for what is missing or is not text."""
    try:
        return decode(data or b"", "")
    except RemitError:
        return ""


def earlier_versions(keeper: MemoryWriter) -> Iterator[tuple[str, str, bool]]:
    """Yield each one's name and text, and whether undo may need it."""
    history = keeper.stores.history
    in_history = set(history.versions())
    for version in sorted(in_history):
        yield version, text_of(history.get(version)), True
    is_needed = baseline_copies.are_in_use(keeper.layout)
    for version, content in baseline_copies.outdated(keeper.layout, history.vault):
        if version not in in_history:
            yield version, text_of(content), is_needed


def read_notes(keeper: MemoryWriter) -> list[Note]:
    names = (
        Path(path).relative_to(keeper.layout.root).as_posix() for path in sources.note_source(keeper.layout).stamps
    )
    return [note for name in sorted(names) if (note := keeper.note(name))]


def is_remembered(note: Note) -> bool:
    """Whether the commit protocol wrote it, and not the owner."""
    return note.name.startswith("memory/") and note.card.is_claim and "confidence" in note.parsed.meta


def is_bare_entity(note: Note) -> bool:
    return note.card.type == "Entity" and note.parsed.body.strip() == f"# {note.card.title}"


def is_generated(text: str) -> bool:
    return GENERATED in text[:400]


def remembered_entries(journal: Journal) -> list[tuple[str, ev.Remembered]]:
    """Return each with its run."""
    found = ((event.run, event.payload) for _, event in journal.facts_after(0, "remembered"))
    return [(run, entry) for run, entry in found if isinstance(entry, ev.Remembered) and entry.claim != ev.ERASED]


def queued_texts(journal: Journal) -> Iterator[tuple[str, int, str]]:
    """Yield each with its table and id."""
    for table, column in QUEUES:
        for number, text in list(journal.rows(f"SELECT id, {column} FROM {table} WHERE {column} != ''")):
            yield table, number, Message.model_validate_json(text).text if table == "messages" else text


def of_notes(keeper: MemoryWriter, finder: Searcher, notes: list[Note]) -> Subject:
    """Take these notes. An entity brings the claims that are filed under it, and a claim its bare entities."""
    chosen = {note.name: note for note in notes}
    for entity in (note for note in notes if note.card.type == "Entity"):
        linked = filter(None, map(keeper.note, _linked_with(finder, entity.name)))
        chosen |= {note.name: note for note in linked if is_remembered(note) and entity.name in note.links("about")}
    claims = [note.card.gist for note in chosen.values() if note.card.is_claim]
    for name in {name for note in chosen.values() for name in note.links("about")}:
        about = keeper.note(name)
        if about and is_bare_entity(about) and _linked_with(finder, name) <= chosen.keys():
            chosen[name] = about
    return Subject(list(chosen.values()), claims)


def _linked_with(finder: Searcher, name: str) -> set[str]:
    return {tie.note for tie in finder.notes(lambda _, graph: graph.links_of(name, 10_000, all_states=True))}


def of_words(keeper: MemoryWriter, finder: Searcher, words: str, only: Collection[str], *, every: bool) -> Subject:
    """Take the one thing that holds the words, or those that the owner chose. Raises AmbiguousError."""
    if len(gist(words).encode()) < SHORTEST:
        raise UsageError(f"That is too short to forget: give at least {SHORTEST} characters, or a note's path.")
    candidates = _candidates(keeper, words)
    if unknown := set(only) - {candidate.name for candidate in candidates}:
        raise UsageError(f'{", ".join(sorted(unknown))} is not among the things that "{words}" could mean.')
    if only or every:
        chosen = [each for each in candidates if each.name in only or (every and not each.is_owners_file)]
    elif len(candidates) > 1 or any(candidate.is_owners_file for candidate in candidates):
        raise AmbiguousError(words, candidates)
    else:
        chosen = candidates
    subject = of_notes(keeper, finder, [note for candidate in chosen for note in candidate.notes])
    subject.claims += [candidate.claim for candidate in chosen if candidate.claim]
    subject.places = {candidate.name for candidate in chosen if not (candidate.notes or candidate.claim)}
    subject.words = words
    return subject


def _candidates(keeper: MemoryWriter, words: str) -> list[Candidate]:
    """List the claims that hold the words, or failing any the other records; and the owner's notes of that name."""
    phrases, notes = Phrases([gist(words)]), read_notes(keeper)
    claims: dict[str, Candidate] = {}
    files = []
    for note in notes:
        is_in_memory = note.name.startswith("memory/") and not note.name.startswith("memory/knowledge/")
        holds_words = is_in_memory and note.card.is_claim and phrases.are_in(note.card.gist)
        said = gist(note.card.gist)
        if is_generated(note.text) or is_bare_entity(note):
            continue
        if holds_words and (is_remembered(note) or said == gist(words)):
            twins = claims[said].notes if said in claims else ()
            claims[said] = Candidate(note.name, "a claim", note.card.gist, (*twins, note))
        elif holds_words or gist(words) in (gist(note.card.title), gist(note.path.stem)):
            files.append(Candidate(note.name, "your own file", note.parsed.body, (note,), is_owners_file=True))
    with_notes = {note.name for note in notes}
    for _, entry in remembered_entries(keeper.journal):
        if entry.note not in with_notes and phrases.are_in(entry.claim):
            claims.setdefault(gist(entry.claim), Candidate(entry.id, "a claim", entry.claim, claim=entry.claim))
    if gist(words) in claims:
        return [claims[gist(words)]]
    return [*(claims.values() or _other_records(keeper, phrases)), *files]


def _other_records(keeper: MemoryWriter, phrases: Phrases) -> list[Candidate]:
    found: dict[str, Candidate] = {}
    for record in read_records(keeper.journal):
        if record.conversation not in found and (line := phrases.line_in(record.text)):
            what = "your own commands" if record.conversation == OWNER else "a conversation"
            found[record.conversation] = Candidate(record.conversation, what, line)
    for _, _, text in queued_texts(keeper.journal):
        if line := phrases.line_in(text):
            found.setdefault(MESSAGES, Candidate(MESSAGES, "notices and reports", line))
    for _, text, _ in earlier_versions(keeper):
        if line := phrases.line_in(text):
            found[HISTORY] = Candidate(HISTORY, "earlier versions of files", line)
            break
    return list(found.values())

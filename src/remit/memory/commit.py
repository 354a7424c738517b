"""Commit a checked claim: merge it with a duplicate, supersede what it contradicts, or keep it as unverified."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from remit.core import events as ev
from remit.core.checks import as_list
from remit.core.owners_words import plain
from remit.core.trust import Trust
from remit.core.updates import ignore
from remit.engine.recorder import Recorder, new_id
from remit.memory import indexes
from remit.memory.claims import (
    ID_CHARS,
    INSTRUCTION,
    Claim,
    attribution,
    build_journal_entry,
    build_source_entry,
    generated_by_remit,
    id_of,
    link_to,
    note_name_for,
)
from remit.memory.heuristics_en import are_contradictory, normalize_claim, parse_claim
from remit.memory.writer import MemoryWriter, Note
from remit.search.searcher import Searcher
from remit.store.formats import forms
from remit.store.formats.dates import start_in
from remit.store.formats.notes import INSTRUCTIONS
from remit.store.journal.clock_changes import SLACK

MAX_SOURCES = 10
MAX_SIMILAR = 20
_EMBEDDING_PATIENCE = 20.0  # seconds
_MAX_RELATION_CHARS = 40
FileChanges = dict[Path, tuple[bytes | None, bytes]]  # each file's content before and after


def find_similar_claims(
    writer: MemoryWriter, searcher: Searcher, text: str, limit: int = MAX_SIMILAR, *, words_only: bool = True
) -> list[Note]:
    """Return the current and unverified claims that are most like the text, read afresh from their files."""
    queries = [text]
    statement = parse_claim(text)
    if statement and words_only:
        queries.append(statement.subject)
    names = []
    for query in queries:
        names += [hit.item.name for hit in searcher.search(query, ("note",), limit, words_only=words_only)]
    claims = []
    for name in dict.fromkeys(names):
        if not name.startswith("memory/") or name.startswith(("memory/knowledge/", "memory/archive/")):
            continue
        note = writer.note(name)
        if note and note.card.is_claim and note.card.state in ("", "unverified"):
            claims.append(note)
    return claims


def find_claims_by_meaning(writer: MemoryWriter, searcher: Searcher, text: str, limit: int) -> list[Note]:
    """Find similar claims in any language. This waits for the embedding model, since a miss leaves a stale fact."""
    searcher.refresh((), ignore, thorough=False, patience=_EMBEDDING_PATIENCE)
    return find_similar_claims(writer, searcher, text, limit, words_only=False)


def find_predecessors(writer: MemoryWriter, note: Note) -> list[Note]:
    """Return the notes that end because this one begins."""
    earlier = filter(None, map(writer.note, note.links("supersedes")))
    return [old for old in earlier if note.name in old.links("superseded_by") and old.card.state != "retracted"]


class _Support(NamedTuple):
    trust: Trust  # of a note's best evidence
    time: datetime  # of its latest evidence


def _find_support(writer: MemoryWriter, note: Note) -> _Support:
    """Return what backs a note in the journal. A hand-written note has the trust and the time of its file."""
    text = normalize_claim(note.card.gist)
    entries = []
    for event in writer.journal.latest("remembered", "id", id_of(note.name)):
        entry = event.payload
        if isinstance(entry, ev.Remembered) and normalize_claim(entry.claim) == text and entry.level >= Trust.MEDIUM:
            entries.append(entry)
    if entries:
        return _Support(max(entry.level for entry in entries), max(entry.said for entry in entries))
    return _Support(writer.stores.labels.of(note.path).trust, datetime.fromtimestamp(note.path.stat().st_mtime, UTC))


@dataclass
class ClaimCommit:
    """The commit of one claim. Call `run` once."""

    writer: MemoryWriter
    searcher: Searcher
    recorder: Recorder
    claim: Claim
    thread: str
    now: datetime  # in the owner's zone
    call: str = ""
    confirming: Note | None = None  # the unverified note that the owner vouches for
    contradicts_nothing: bool = False  # the owner says so
    _takes_over: date = date.min  # the day on which the notes that it contradicts end

    def run(self) -> ev.Remembered:
        """Compare the claim with what is remembered, write the notes, and return the journal entry."""
        with self.writer.alone():
            self.searcher.refresh_notes([])
            self.writer.stores.labels.catch_up()
            related = self._find_related_notes()
            duplicates = [note for note in related if self._is_duplicate(note)]
            self._settle_dates(_first_current(duplicates), related)
            contradicted = [note for note in related if note not in duplicates and self._contradicts(note)]
            return self._decide(duplicates, contradicted)

    def _find_related_notes(self) -> list[Note]:
        notes = {note.name: note for note in find_similar_claims(self.writer, self.searcher, self.claim.text)}
        for name in (*self.claim.replaces, self.claim.same_as):
            note = self.writer.note(name) if name else None
            if note:
                notes[note.name] = note
        return [note for note in notes.values() if note.name != self.claim.first_wording]

    def _has_same_text(self, text: str) -> bool:
        return normalize_claim(text) == normalize_claim(self.claim.text)

    def _is_duplicate(self, note: Note) -> bool:
        claim = self.claim
        if claim.kind == INSTRUCTION and not note.name.startswith(INSTRUCTIONS):
            return False  # the instruction replaces the plain note
        if claim.valid_from and note.card.until and note.card.until <= claim.valid_from:
            return False  # it will be true again
        if claim.valid_until and note.card.day and claim.valid_until <= note.card.day and not self._may_move(note):
            return False  # it was true once before
        return self._has_same_text(note.card.gist) or note.name == claim.same_as

    def _may_move(self, twin: Note) -> bool:
        """Return whether a note's first day is still open: it has not come, or was only assumed today."""
        return bool(twin.card.day and twin.card.day >= self.now.date())

    def _settle_dates(self, twin: Note | None, related: list[Note]) -> None:
        """Give the claim its dates. A repeat keeps its note's, and a claim ends where a planned one begins."""
        claim = self.claim
        first, until = claim.valid_from, claim.valid_until
        if twin and twin.name.startswith(INSTRUCTIONS) and claim.kind != INSTRUCTION:
            first = until = None  # only the owner's instruction changes when one holds
        self._takes_over = first or self._valid_from
        if twin and twin.card.day and not first:
            first = twin.card.day
            if twin.card.is_still_to_come(self.now.date()):
                self._takes_over = first
        elif twin and twin.card.day and first and not self._may_move(twin):
            first = min(first, twin.card.day)
        first = first or self._valid_from
        if until and until <= first:  # it was over before it was said, and nobody said when it began
            first = until - timedelta(1)
        for note in related:
            day = note.card.day
            is_planned = note.card.is_still_to_come(max(first, self.now.date())) and not note.card.state
            if day and is_planned and note.name not in claim.replaces and are_contradictory(note.card.gist, claim.text):
                until = min(until or day, day)
        self.claim = replace(claim, valid_from=first, valid_until=until)

    def _contradicts(self, note: Note) -> bool:
        card, claim = note.card, self.claim
        if card.state or self.contradicts_nothing:
            return False
        if note.name in claim.replaces or (claim.kind == INSTRUCTION and self._has_same_text(card.gist)):
            return True
        ends_before = card.until and card.until <= self._takes_over
        outlasts = claim.valid_until and (not card.until or card.until > claim.valid_until)
        if ends_before or outlasts or note.name.startswith(INSTRUCTIONS):
            return False
        return are_contradictory(card.gist, claim.text)

    def _decide(self, duplicates: list[Note], contradicted: list[Note]) -> ev.Remembered:
        supports = [_find_support(self.writer, note) for note in contradicted]
        if self.claim.is_accepted:
            newer = [note for note, support in zip(contradicted, supports, strict=True) if self._is_later(support.time)]
            if newer:
                return self._record("outdated", None, {}, newer)
            if self._was_retracted() or any(self.claim.level < support.trust for support in supports):
                self.claim = replace(self.claim, is_accepted=False)
        if self.claim.is_accepted:
            return self._commit_accepted(duplicates, contradicted)
        return self._keep_unverified(duplicates, contradicted)

    def _commit_accepted(self, duplicates: list[Note], contradicted: list[Note]) -> ev.Remembered:
        twin = _first_current(duplicates)
        if twin:
            name = twin.name
            files = self._draft_merge(twin, contradicted)
            outcome = "merged"
        else:
            name = note_name_for(self.claim, new_id()[:ID_CHARS], self.now)
            files = self._draft_new_note(name, contradicted)
            outcome = "committed"
        if contradicted:
            outcome = "superseding"
        for old in (*self._find_notes_to_end_anew(name, twin, contradicted), *contradicted):
            files[old.path] = old.data, old.with_keys(self._ending_of(old, name))
        deleted = self._unverified_copies(duplicates)
        first_wording = self.writer.note(self.claim.first_wording) if self.claim.first_wording else None
        if first_wording:
            deleted.append(first_wording)
        return self._record(outcome, name, files, contradicted, deleted)

    def _ending_of(self, old: Note, successor: str) -> dict[str, Any]:
        """Return the keys that end a note when the claim begins. Until then it stays current."""
        start = self._takes_over
        still_holds = start > self.now.date() and (not old.card.day or old.card.day < start)
        status = "stable" if still_holds else "deprecated"
        if old.card.until and not old.links("superseded_by"):  # the owner gave it an end of its own
            start = min(start, old.card.until)
        return {"status": status, "valid_until": start, "superseded_by": link_to(successor)}

    def _is_cancelled(self, old: Note) -> bool:
        """Return whether a contradicted note was planned, and now will never begin."""
        return old.card.is_still_to_come(self.now.date()) and (old.card.day or date.min) >= self._takes_over

    def _find_notes_to_end_anew(self, name: str, twin: Note | None, contradicted: list[Note]) -> list[Note]:
        """Return the notes that were to end on the first day of a note which is now cancelled or moved."""
        changed = [note for note in contradicted if self._is_cancelled(note)]
        if twin and twin.card.day != self._valid_from:
            changed.append(twin)
        earlier = [old for note in changed for old in find_predecessors(self.writer, note)]
        return [old for old in earlier if old.name != name]

    def _keep_unverified(self, duplicates: list[Note], contradicted: list[Note]) -> ev.Remembered:
        if duplicates:  # an unverified claim can add nothing to a note that is there
            twin = _first_current(duplicates) or duplicates[0]
            return self._record("unverified" if twin.card.state else "merged", twin.name, {}, [])
        name = note_name_for(self.claim, new_id()[:ID_CHARS], self.now)
        files = self._draft_new_note(name, contradicted)
        outcome = "disputed" if contradicted else "unverified"
        return self._record(outcome, name, files, contradicted, self._unverified_copies(duplicates))

    def _unverified_copies(self, duplicates: list[Note]) -> list[Note]:
        """Return the unverified notes whose place the new one takes."""
        notes = [*duplicates, self.confirming]
        return list({note.name: note for note in notes if note and note.card.state == "unverified"}.values())

    @property
    def _said_at(self) -> datetime:
        return min(self.claim.evidence.time or self.now, self.now).astimezone(self.now.tzinfo)

    @property
    def _valid_from(self) -> date:
        if self.claim.valid_from:
            return self.claim.valid_from
        said_on = self._said_at.date()
        return min(said_on, start_in(self.claim.text, said_on) or said_on)

    def _is_later(self, time: datetime) -> bool:
        """Return whether a time is after the claim was said. A future time comes from a wrong clock, and is not."""
        return self._said_at < time <= self.now + SLACK

    def _was_retracted(self) -> bool:
        """Return whether the claim was retracted. Only the owner can bring it back, and only by saying it again."""
        retracted = self.searcher.notes(lambda cards, _: cards.where("state != '' AND state = 'retracted'"))
        return any(self._has_same_text(card.gist) and not self._overrides_retraction(card.name) for card in retracted)

    def _overrides_retraction(self, name: str) -> bool:
        note = self.writer.note(name)
        if not note or self.claim.level is not Trust.VERIFIED:
            return False
        try:
            return not self._is_later(datetime.fromisoformat(str(note.parsed.meta["retracted"]["at"])))
        except (TypeError, KeyError, ValueError):
            return False

    def _source_entry(self) -> dict[str, Any]:
        return build_source_entry(self.writer.layout, self.claim, self.recorder.run.id)

    def _link_entities(self, files: FileChanges) -> dict[str, Any]:
        """Return the `about` and `relations` keys of the claim's note, and add any new entity notes to `files`."""
        links = {name: link_to(self._ensure_entity_note(name, files)) for name in self._entity_names()}
        relations = [
            {"from": links[subject], "type": " ".join(relation.split())[:_MAX_RELATION_CHARS], "to": links[target]}
            for subject, relation, target in self.claim.relations
            if subject in links and target in links
        ]
        return {"about": list(dict.fromkeys(links.values())), "relations": relations}

    def _entity_names(self) -> list[str]:
        """Return the claim's entities. Each must be the owner, or be named in the claim."""
        claim = self.claim
        if not claim.is_accepted:
            return []
        names = list(claim.about)
        for subject, _, target in claim.relations:
            names += [subject, target]
        distinct = dict.fromkeys(" ".join(name.split()) for name in names)
        return [name for name in distinct if name and (plain(name) in plain(claim.text) or plain(name) == "owner")]

    def _ensure_entity_note(self, entity: str, files: FileChanges) -> str:
        """Return the name of an entity's note, which the owner may have written already. Draft it if there is none."""
        root = self.writer.layout.root
        existing = self.searcher.notes(lambda cards, _: cards.named(f"[[{entity.casefold()}]]"))
        if existing and self.writer.stores.labels.of(root / existing.name).trust >= Trust.MEDIUM:
            name = existing.name
        else:
            name = f"memory/entities/{forms.slug(entity)}.md"
        if not (root / name).exists():
            meta = {"type": "Entity", "title": entity, "generated": generated_by_remit(self.now)}
            files[root / name] = None, forms.to_markdown(meta, f"# {entity}")
        return name

    def _draft_new_note(self, name: str, contradicted: list[Note]) -> FileChanges:
        claim = self.claim
        path = self.writer.layout.root / name
        meta = {
            "type": claim.kind,
            "status": "stable" if claim.is_accepted else "draft",
            "confidence": round(claim.confidence, 2),
            "valid_from": self._valid_from,
            **({"valid_until": claim.valid_until} if claim.valid_until else {}),
            "generated": generated_by_remit(self.now),
            "verified": [attribution(f"process:{claim.checked_by}", self.now)] if claim.is_accepted else [],
            "sources": [self._source_entry()],
            "supersedes" if claim.is_accepted else "disputes": [link_to(note.name) for note in contradicted],
        }
        entity_files: FileChanges = {}
        content = forms.to_markdown(meta | self._link_entities(entity_files), claim.text)
        if claim.level < Trust.MEDIUM:
            self.writer.label(path, content, claim.level, claim.evidence.source, self.recorder)
        return {path: (None, content)} | entity_files

    def _draft_merge(self, twin: Note, contradicted: list[Note]) -> FileChanges:
        """Add the claim's entities, source and kind to a note that says the same."""
        meta = twin.parsed.meta
        entity_files: FileChanges = {}
        additions = self._link_entities(entity_files)
        additions["supersedes"] = [link_to(note.name) for note in contradicted]
        source = self._source_entry()
        resources = [known.get("resource") for known in twin.sources]
        if source["resource"] not in resources and len(resources) < MAX_SOURCES:
            additions["sources"] = [source]

        changes: dict[str, Any] = {}
        for key, values in additions.items():
            old = list(as_list(meta.get(key)))
            new = [value for value in values if value not in old]
            if new:
                changes[key] = [*old, *new]
        if meta.get("type") == "Fact" and self.claim.kind != "Fact":
            changes["type"] = self.claim.kind
        if twin.card.day and twin.card.day != self._valid_from:
            changes["valid_from"] = self._valid_from
        if any(self._is_cancelled(note) and note.name in twin.links("superseded_by") for note in contradicted):
            changes |= {"valid_until": None, "superseded_by": None}
        if self.claim.valid_until and self.claim.valid_until != twin.card.until:
            changes["valid_until"] = self.claim.valid_until
        if not changes:
            return entity_files
        return {twin.path: (twin.data, twin.with_keys(changes))} | entity_files

    def _record(
        self, outcome: str, name: str | None, files: FileChanges, contradicted: list[Note], deleted: Sequence[Note] = ()
    ) -> ev.Remembered:
        """Journal the outcome, and write the files. `name` is the claim's note, if it has one."""
        writer = self.writer
        claim_id = id_of(name) if name else new_id()[:ID_CHARS]
        entry = build_journal_entry(self.claim, claim_id, self.thread, self.call, outcome, self._said_at)
        entry = entry.model_copy(update={"note": name, "replaces": tuple(note.name for note in contradicted)})
        if not name:
            self.recorder.record(entry)
            return entry
        events: list[ev.Payload] = [entry]
        if outcome == "merged" and self.claim.is_accepted:  # saying it again counts as a use
            events.append(ev.Recalled(notes=(name,)))
        log = writer.log_path(self.now), f"- {self.now:%H:%M} {outcome}: [{Path(name).stem}]({link_to(name)})"
        writer.commit_files(self.recorder, files, f"{outcome}: {self.claim.text}", *events, deleted=deleted, log=log)
        writer.stores.labels.catch_up()
        self.searcher.refresh_notes([*files, *(note.path for note in deleted)])
        indexes.write_root(writer, self.searcher)
        return entry


def _first_current(notes: list[Note]) -> Note | None:
    return next((note for note in notes if not note.card.state), None)

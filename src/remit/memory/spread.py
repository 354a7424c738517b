"""Follow a claim through the journal: from its evidence to each view that held it, and to the replies that repeat it.

Equal words alone prove nothing. A record is taken only if the journal shows how the claim got there.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from remit.core import events as ev
from remit.core.checks import as_list
from remit.core.owners_words import plain
from remit.memory.heuristics_en import gist, own_sentences, parts_of
from remit.memory.phrases import Phrases, covers, is_code, key_words
from remit.memory.records import Part, Record
from remit.memory.subjects import Subject, is_bare_entity, is_remembered
from remit.memory.writer import Note

SHORTEST_LINE = 8  # characters, of a document's line that is worth following
EXCERPT = 60  # characters by which a recalled paragraph is known
# What a model, or the runtime on its behalf, words after reading a view.
_WORDED = frozenset({
    "replied", "concluded", "compacted", "returned", "started", "decided", "asked", "answered", "called", "checked",
    "checklist", "contracted", "routed", "nudged", "stopped", "jobs", "used", "tried", "proposed", "hooked",
})  # fmt: skip
_INPUTS = frozenset({"framed", "briefed", "finished"})
_RUN = re.compile(r"\brun (\w+)")


@dataclass(frozen=True)
class Taken:
    record: Record
    why: str
    text: str  # the part of it that the claim reached


@dataclass
class Spread:
    taken: list[Taken] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)  # by run: a line that has the words for another reason
    models: set[str] = field(default_factory=set)  # that were sent it


class Marks:
    """All by which the subject is known again."""

    def __init__(self, subject: Subject, entries: Iterable[tuple[str, ev.Remembered]]) -> None:
        names, said = {note.name for note in subject.notes}, {gist(claim) for claim in subject.claims}
        found = [(run, entry) for run, entry in entries if entry.note in names or gist(entry.claim) in said]
        own = [entry for _, entry in found]
        self.claimed_in = {run for run, _ in found}
        self.claims = said | {gist(entry.claim) for entry in own}
        self.evidence = {(entry.source, entry.evidence) for entry in own}
        self.evidence |= {source for note in subject.notes if is_remembered(note) for source in evidence_of(note)}
        self.places, self.words = subject.places, Phrases([gist(subject.words)])

        # These names were made from the claim, and no other file has them.
        made = [note.path.stem for note in subject.notes if is_remembered(note)]
        made += [note.name.removeprefix("memory/") for note in subject.notes if is_bare_entity(note)]
        made += [entry.note.rpartition("/")[2].removesuffix(".md") for entry in own if entry.note]
        self.made_names = Phrases(made)
        self.entity_bodies = {note.parsed.body.strip() for note in subject.notes if is_bare_entity(note)}
        written = [note for note in subject.notes if not (is_remembered(note) or is_bare_entity(note))]
        self.written_names = Phrases(note.name for note in written)
        self.has_written_notes = bool(written)
        lines = [line for note in written for line in _lines_of(note)]

        sentences = [sentence for _, quote in self.evidence for sentence in self._bearing_on_claims(quote)]
        self.statements = [key_words(text) for text in (*self.claims, *sentences)]
        self.codes = {word for text in (*self.claims, *lines) for word in key_words(text) if is_code(word)}
        self.claim_texts = Phrases(self.claims)
        self.texts = Phrases([*self.claims, *sentences, *lines])
        values = [gist(parts.value) for claim in self.claims if (parts := parts_of(claim))]
        self.lookalikes = Phrases([*self.claims, *sentences, *lines, *values, *self.codes, gist(subject.words)])

    def _bearing_on_claims(self, quote: str) -> list[str]:
        """Evidence may be a whole message, most of which is about other things."""
        words = {word for claim in self.claims for word in key_words(claim)}
        sentences = [sentence for sentence in own_sentences(quote) if key_words(sentence) & words]
        most = max((len(key_words(sentence) & words) for sentence in sentences), default=0)
        return [gist(sentence) for sentence in sentences if len(key_words(sentence) & words) == most]

    def quotes_evidence(self, source: str, quote: str) -> bool:
        """Whether another claim's evidence, with its source, holds the subject's or the subject itself."""
        if self.made_names.are_in(source) or self.written_names.are_in(source):
            return True
        is_same_source = any(source == own_source for own_source, _ in self.evidence)
        return is_same_source and ((source, quote) in self.evidence or self.texts.are_in(quote))


def evidence_of(note: Note) -> list[tuple[str, str]]:
    """Return each source in its front matter, as the journal would name a run, with the quotation."""
    sources = [source for source in as_list(note.parsed.meta.get("sources")) if isinstance(source, dict)]
    return [(source_name(source), str(source["quote"])) for source in sources if source.get("quote")]


def source_name(source: dict[str, object]) -> str:
    return str(source.get("resource", "")).replace("remit:run/", "run ")


def _lines_of(note: Note) -> list[str]:
    lines = (gist(line.lstrip("#>*- ")) for line in (*note.parsed.body.split("\n"), note.card.gist))
    return [line for line in lines if len(line) >= SHORTEST_LINE and re.search(r"[ \d]", line)]


@dataclass
class _Conversation:
    was_sent: bool = False
    request: set[str] = field(default_factory=set)  # the key words of its latest message
    asks_only_about_it: bool = False  # that message has no other key words
    supplied: set[str] = field(default_factory=set)  # the subject's words that it has from elsewhere too


class _Follower:
    def __init__(self, marks: Marks) -> None:
        self._marks = marks
        self._words = {word for statement in marks.statements for word in statement} | marks.codes
        self._conversations: dict[str, _Conversation] = defaultdict(_Conversation)
        self._excerpts: dict[str, list[str]] = defaultdict(list)  # by run: how the paragraphs taken from it begin
        self._exists = marks.has_written_notes  # the journal does not say since when such a note has been there
        self.models: set[str] = set()

    def take(self, record: Record) -> Taken | None:
        conversation = self._conversations[record.conversation]
        if record.request is not None:
            asked = key_words(record.request)
            conversation.request = asked & self._words
            conversation.asks_only_about_it = bool(asked) and asked <= self._words
        taken = self._reason(record, conversation)
        if taken:
            self._exists = conversation.was_sent = True
            if record.kind in ("started", "replied", "concluded"):
                lines = (record.request or record.fields.get("text") or "").split("\n")
                self._excerpts[record.run] += [plain(line)[:EXCERPT] for line in lines if line.strip()]
        elif record.request is not None:
            conversation.supplied |= conversation.request
        elif record.kind == "finished" and conversation.was_sent and record.parts[0].cites:
            conversation.supplied |= key_words(record.text) & self._words
        if record.kind == "replied" and conversation.was_sent:
            self.models.add(record.fields["model"])
        return taken

    def _reason(self, record: Record, conversation: _Conversation) -> Taken | None:
        marks = self._marks
        if record.conversation in marks.places and (line := marks.words.line_in(record.text)):
            return Taken(record, "holds the words", record.request or line)
        if record.kind == "remembered":
            return self._as_entry(record)
        if (
            record.kind == "proposed"
            and record.fields["automatic"]
            and "memory" in Path(record.fields["patch"]["target"]).parts
        ):
            return self._as_commit(record)
        if record.request is not None and self._is_evidence(f"run {record.run}", record.request):
            return Taken(record, "your message, its evidence", record.request)
        is_worded = record.kind in _WORDED and record.request is None
        why = "sent to a model" if record.kind in _INPUTS else "a record that names it"
        for part in record.parts if record.request is None else record.parts[1:]:
            if line := self._copy_in(record, part, conversation):
                return Taken(record, "a reply or call that repeats it" if is_worded else why, line)
        if is_worded and conversation.was_sent and self._repeats(record.text, conversation):
            return Taken(record, "a reply or call that repeats it", record.fields.get("text") or record.text)
        return None

    def _is_evidence(self, source: str, text: str) -> bool:
        quotes = (gist(quote.strip("\"'\u201c\u201d")) for own, quote in self._marks.evidence if own == source)
        return any(quote in plain(text) for quote in quotes)

    def _as_entry(self, record: Record) -> Taken | None:
        fields = record.fields
        if gist(fields["claim"]) in self._marks.claims:
            return Taken(record, "the claim", fields["claim"])
        if self._marks.quotes_evidence(fields["source"], fields["evidence"]):
            return Taken(record, "quoted under another claim", fields["evidence"])
        return None

    def _as_commit(self, record: Record) -> Taken | None:
        """Take the patch that wrote its note, and one that wrote its evidence into another claim's."""
        marks, patch = self._marks, record.fields["patch"]
        claim = patch["hypothesis"].partition(": ")[2]
        if marks.made_names.are_in(patch["target"]) or marks.written_names.are_in(patch["target"]):
            return Taken(record, "the claim", claim or patch["hypothesis"])
        lines = [line for edit in patch["edits"] for line in edit["lines"] if line != claim]
        front = "\n".join(lines).replace("''", "'")  # as YAML spells an apostrophe
        cites_its_source = any(source.replace("run ", "run/") in front for source, _ in marks.evidence)
        if marks.made_names.are_in(front) and any(covers(key_words(front), words) for words in marks.statements):
            return Taken(record, "quoted under another claim", marks.texts.line_in(front) or front)
        if cites_its_source and (line := marks.texts.line_in(front)):
            return Taken(record, "quoted under another claim", line)
        return None

    def _copy_in(self, record: Record, part: Part, conversation: _Conversation) -> str | None:
        """Return what the part holds of the subject, if it has that from the subject."""
        marks, cited = self._marks, "\n".join(part.cites)
        if marks.made_names.are_in(f"{cited}\n{part.text}"):
            return marks.texts.line_in(part.text) or marks.made_names.line_in(f"{part.text}\n{cited}")
        for run in _RUN.findall(f"{cited}\n{part.text}") if self._excerpts else ():
            for excerpt in self._excerpts.get(run, ()):
                if excerpt in plain(part.text):
                    return next((line for line in part.text.split("\n") if excerpt in plain(line)), part.text)
        if quote := self._evidence_in(record, part):
            return quote
        names_note = marks.written_names.are_in(f"{cited}\n{part.text}")
        conversation.was_sent |= names_note
        is_from_elsewhere = any(not cite.startswith("output:") for cite in part.cites) and not names_note
        if is_from_elsewhere or not self._exists:
            return None
        if conversation.was_sent:
            return marks.texts.line_in(part.text)
        return marks.claim_texts.line_in(part.text) if record.kind in _INPUTS else None

    def _evidence_in(self, record: Record, part: Part) -> str | None:
        """Return the quotation, if this is where the run that made the claim read it."""
        if record.kind not in _INPUTS or record.run not in self._marks.claimed_in:
            return None
        for source, quote in self._marks.evidence:
            is_its_source = source.startswith("run ") != bool(part.cites)
            if is_its_source and key_words(quote) & self._words and gist(quote) in plain(part.text):
                return quote
        return None

    def _repeats(self, text: str, conversation: _Conversation) -> bool:
        """Whether it says the same, alone or as the answer to the request: "When is my day off?" "Tuesday." """
        words = key_words(text)
        unexplained = words - conversation.supplied
        if unexplained & self._marks.codes:
            return True
        if conversation.asks_only_about_it and unexplained and words <= self._words:
            return True
        return any(
            covers(words, statement) or (unexplained & statement and covers(words | conversation.request, statement))
            for statement in self._marks.statements
        )


def follow(records: Iterable[Record], marks: Marks) -> Spread:
    follower, spread = _Follower(marks), Spread()
    taken, kept = [], set()
    for record in records:
        if found := follower.take(record):
            taken.append(found)
            continue
        kept.add(record.payload)
        line = marks.lookalikes.line_in(record.text)
        if line and (record.run not in spread.left or marks.texts.are_in(line)):
            spread.left[record.run] = line
    for found in taken:
        # Equal records are stored once. A bare "Tuesday." may be another conversation's answer as well.
        text = found.record.text
        is_shared = found.record.payload in kept and found.record.request is None
        if is_shared and not (marks.texts.are_in(text) or marks.made_names.are_in(text)):
            spread.left.setdefault(found.record.run, found.text)
        else:
            spread.taken.append(found)
    spread.models = follower.models
    return spread

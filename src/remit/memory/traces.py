"""The texts, names and evidence by which something that is to be forgotten can be recognised."""

import re
from collections.abc import Iterable

from remit.core import events as ev
from remit.memory.heuristics_en import names_and_numbers, normalize_claim, parse_claim
from remit.memory.phrases import Phrases, extract_key_words, is_code
from remit.memory.sentences import split_sentences
from remit.memory.subjects import ForgetSubject, is_bare_entity, is_remembered
from remit.memory.writer import Note

MIN_LINE_CHARS = 8  # of a document's line that is worth following


class Traces:
    """Everything by which the subject is recognised in a record or a file."""

    def __init__(self, subject: ForgetSubject, entries: Iterable[tuple[str, ev.Remembered]], request: str = "") -> None:
        """`entries` are all the claims in the journal, each with its run. `request` is the owner's wish to forget."""
        remembered = [note for note in subject.notes if is_remembered(note)]
        entities = [note for note in subject.notes if is_bare_entity(note)]
        hand_written = [note for note in subject.notes if not (is_remembered(note) or is_bare_entity(note))]
        note_names = {note.name for note in subject.notes}
        claims = {normalize_claim(claim) for claim in subject.claims}

        self.places = subject.places
        self.words = Phrases([normalize_claim(subject.words)])
        names = [name for claim in subject.claims for name in names_and_numbers(claim) if name.isalpha()]
        # The words by which the owner named it: those given, and the claim's names that their request has.
        self.asked_words = [subject.words] if subject.words else []
        self.asked_words += [name for name in names if Phrases([name]).are_in(request)]
        self.claims = set(claims)
        self.claims_as_written = subject.claims
        self.claimed_in: set[str] = set()  # runs
        self.evidence: set[tuple[str, str]] = set()  # sources, each with its quotation
        # These names were made from the claim, and no other file has them.
        made_names = [note.path.stem for note in remembered] + [note.name.removeprefix("memory/") for note in entities]
        for run, entry in entries:
            if entry.note in note_names or normalize_claim(entry.claim) in claims:
                self.claimed_in.add(run)
                self.claims.add(normalize_claim(entry.claim))
                self.evidence.add((entry.source, entry.evidence))
                if entry.note:
                    made_names.append(entry.note.rpartition("/")[2].removesuffix(".md"))
        for note in remembered:
            self.evidence.update(_evidence_of(note))
        self.made_names = Phrases(made_names)
        self.entity_bodies = {note.parsed.body.strip() for note in entities}
        self.written_names = Phrases(note.name for note in hand_written)
        self.has_written_notes = bool(hand_written)

        lines = []
        for note in hand_written:
            lines += _distinctive_lines(note)
        sentences = []
        for _, quote in self.evidence:
            sentences += self._sentences_about_claims(quote)
        values = [normalize_claim(parts.value) for parts in map(parse_claim, self.claims) if parts]
        self.statements = [extract_key_words(text) for text in (*self.claims, *sentences)]
        self.codes = set(filter(is_code, _key_words_of_all([*self.claims, *lines])))
        self.claim_texts = Phrases(self.claims)
        self.texts = Phrases([*self.claims, *sentences, *lines])
        self.lookalikes = Phrases(
            [*self.claims, *sentences, *lines, *values, *self.codes, normalize_claim(subject.words)]
        )

    def _sentences_about_claims(self, quote: str) -> list[str]:
        """Return the sentences that have most of the claims' words. The rest of a message is about other things."""
        words = _key_words_of_all(self.claims)
        overlaps = {sentence: len(extract_key_words(sentence) & words) for sentence in split_sentences(quote)}
        most = max(overlaps.values(), default=0)
        return [normalize_claim(sentence) for sentence, overlap in overlaps.items() if overlap and overlap == most]

    def quotes_evidence(self, source: str, quote: str) -> bool:
        """Return whether another claim's evidence, with its source, holds the subject or the subject's evidence."""
        if self.made_names.are_in(source) or self.written_names.are_in(source):
            return True
        is_same_source = any(source == own_source for own_source, _ in self.evidence)
        return is_same_source and ((source, quote) in self.evidence or self.texts.are_in(quote))

    def is_quoted_by(self, source: dict[str, object]) -> bool:
        """Return whether an item of a note's `sources` holds the subject or the subject's evidence."""
        return self.quotes_evidence(_source_name(source), str(source.get("quote")))


def _key_words_of_all(texts: Iterable[str]) -> set[str]:
    words: set[str] = set()
    for text in texts:
        words |= extract_key_words(text)
    return words


def _evidence_of(note: Note) -> list[tuple[str, str]]:
    """Return each source in a note's front matter, with its quotation."""
    return [(_source_name(source), str(source["quote"])) for source in note.sources if source.get("quote")]


def _source_name(source: dict[str, object]) -> str:
    """Return a source as the journal would name it."""
    return str(source.get("resource", "")).replace("remit:run/", "run ")


def _distinctive_lines(note: Note) -> list[str]:
    lines = (normalize_claim(line.lstrip("#>*- ")) for line in (*note.parsed.body.split("\n"), note.card.gist))
    return [line for line in lines if len(line) >= MIN_LINE_CHARS and re.search(r"[ \d]", line)]

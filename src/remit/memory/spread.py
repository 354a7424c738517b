"""Follow a claim through the journal: from its evidence to each view that held it, and to the replies that repeat it.

Equal words alone prove nothing. A record is erased only if the journal shows how the claim got there.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from remit.core.owners_words import plain
from remit.memory.heuristics_en import names_and_numbers, normalize_claim, normalize_quote
from remit.memory.phrases import Phrases, covers, extract_key_words
from remit.memory.records import RecordPart, TextRecord
from remit.memory.traces import Traces

EXCERPT_CHARS = 60  # by which a recalled paragraph is known
# The records that a model, or the runtime on its behalf, writes after reading a view.
_GENERATED_KINDS = frozenset({
    "replied", "concluded", "compacted", "returned", "started", "decided", "asked", "answered", "called", "checked",
    "checklist", "contracted", "routed", "nudged", "stopped", "jobs", "used", "tried", "proposed", "hooked",
})  # fmt: skip
_INPUT_KINDS = frozenset({"framed", "briefed", "finished"})
_SPOKEN_KINDS = frozenset({"started", "replied", "concluded", "compacted", "used"})
_CALL_KINDS = frozenset({"decided", "asked", "answered", "called", "finished", "hooked", "checklist"})
_MIN_NAME_CHARS = 3
_RUN_CITATION = re.compile(r"\brun (\w+)")


@dataclass(frozen=True)
class TracedRecord:
    """A record that the subject reached."""

    record: TextRecord
    why: str
    text: str  # the part of it that the claim reached


@dataclass
class Spread:
    to_erase: list[TracedRecord] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)  # by run: a line that has the words for another reason
    models: set[str] = field(default_factory=set)  # that were sent it


@dataclass
class _Conversation:
    was_sent: bool = False  # the subject has been in one of its views
    request: set[str] = field(default_factory=set)  # the key words of its latest message
    asks_only_about_it: bool = False  # that message has no other key words
    supplied: set[str] = field(default_factory=set)  # the subject's words that it has from elsewhere too


class _Tracer:
    """Reads the records in order, and keeps track of what each conversation has seen."""

    def __init__(self, traces: Traces) -> None:
        self._traces = traces
        self._words = traces.codes.union(*traces.statements)
        self._asked = [(Phrases([words]), extract_key_words(words)) for words in traces.asked_words]
        self._conversations: dict[str, _Conversation] = defaultdict(_Conversation)
        self._excerpts: dict[str, list[str]] = defaultdict(list)  # by run: how the paragraphs recalled from it begin
        self._subject_exists = (
            traces.has_written_notes
        )  # the journal does not say since when such a note has been there
        self.models: set[str] = set()

    def trace(self, record: TextRecord) -> TracedRecord | None:
        """Read the next record, and return how the subject reached it, if it did."""
        conversation = self._conversations[record.conversation]
        if record.request is not None:
            asked = extract_key_words(record.request)
            conversation.request = asked & self._words
            conversation.asks_only_about_it = bool(asked) and asked <= self._words
        traced = self._match(record, conversation)
        if traced:
            self._subject_exists = True
            conversation.was_sent = True
            if record.kind in ("started", "replied", "concluded"):
                lines = (record.request or record.fields.get("text") or "").split("\n")
                self._excerpts[record.run] += [plain(line)[:EXCERPT_CHARS] for line in lines if line.strip()]
        elif record.request is not None:
            conversation.supplied |= conversation.request
        elif record.kind == "finished" and conversation.was_sent and record.parts[0].cites:
            conversation.supplied |= extract_key_words(record.text) & self._words
        if record.kind == "replied" and conversation.was_sent:
            self.models.add(record.fields["model"])
        return traced

    def _match(self, record: TextRecord, conversation: _Conversation) -> TracedRecord | None:
        traces = self._traces
        line = traces.words.line_in(record.text) if record.conversation in traces.places else None
        if line:
            return TracedRecord(record, "holds the words", record.request or line)
        if record.kind == "remembered":
            return self._match_claim_entry(record)
        if _is_memory_commit(record):
            return self._match_patch(record)
        if record.request is not None and self._is_evidence(f"run {record.run}", record.request):
            return TracedRecord(record, "your message, its evidence", record.request)
        is_generated = record.kind in _GENERATED_KINDS and record.request is None
        if is_generated:
            why = "a reply or call that repeats it"
        elif record.kind in _INPUT_KINDS:
            why = "sent to a model"
        else:
            why = "a record that names it"
        parts = record.parts if record.request is None else record.parts[1:]  # not the owner's own message
        for part in parts:
            line = self._find_copy(record, part, conversation)
            if line:
                return TracedRecord(record, why, line)
        if is_generated and conversation.was_sent and self._repeats_subject(record.text, conversation):
            return TracedRecord(record, why, record.fields.get("text") or record.text)
        if record.kind in ("replied", "concluded") and conversation.was_sent:
            answer = record.fields.get("text") or ""
            if self._has_asked_words(answer, conversation):
                return TracedRecord(record, why, answer)
        return None

    def _has_asked_words(self, answer: str, conversation: _Conversation) -> bool:
        """Return whether an answer has the words that the owner asked to forget, with no other source for them."""
        return any(
            phrase.are_in(answer) and not key_words <= conversation.supplied for phrase, key_words in self._asked
        )

    def _is_evidence(self, source: str, text: str) -> bool:
        quotes = (normalize_quote(quote) for own_source, quote in self._traces.evidence if own_source == source)
        return any(quote in plain(text) for quote in quotes)

    def _match_claim_entry(self, record: TextRecord) -> TracedRecord | None:
        fields = record.fields
        if normalize_claim(fields["claim"]) in self._traces.claims:
            return TracedRecord(record, "the claim", fields["claim"])
        if self._traces.quotes_evidence(fields["source"], fields["evidence"]):
            return TracedRecord(record, "quoted under another claim", fields["evidence"])
        replaced = self._traces.made_names.line_in("\n".join(fields["replaces"]))
        if replaced and _reveals_more(replaced, fields["claim"]):
            return TracedRecord(record, "a record that names it", replaced)
        return None

    def _match_patch(self, record: TextRecord) -> TracedRecord | None:
        """Match the patch that wrote the subject's note, or one that wrote its evidence into another claim's."""
        traces = self._traces
        patch = record.fields["patch"]
        claim = patch["hypothesis"].partition(": ")[2]
        if traces.made_names.are_in(patch["target"]) or traces.written_names.are_in(patch["target"]):
            if claim and normalize_claim(claim) not in traces.claims:
                return TracedRecord(record, "a change to its note", patch["target"])
            return TracedRecord(record, "the claim", claim or patch["hypothesis"])
        lines = []
        for edit in patch["edits"]:
            lines += [line for line in edit["lines"] if line != claim]
        front = "\n".join(lines).replace("''", "'")  # as YAML spells an apostrophe
        cites_its_source = any(source.replace("run ", "run/") in front for source, _ in traces.evidence)
        if traces.made_names.are_in(front) and any(
            covers(extract_key_words(front), words) for words in traces.statements
        ):
            return TracedRecord(record, "quoted under another claim", traces.texts.line_in(front) or front)
        link = traces.made_names.line_in(front)
        if link and _reveals_more(link, claim):
            return TracedRecord(record, "a record that names it", link)
        quotation = traces.texts.line_in(front) if cites_its_source else None
        if quotation:
            return TracedRecord(record, "quoted under another claim", quotation)
        return None

    def _find_copy(self, record: TextRecord, part: RecordPart, conversation: _Conversation) -> str | None:
        """Return what the part holds of the subject, if it has that from the subject."""
        traces = self._traces
        cited = "\n".join(part.cites)
        if traces.made_names.are_in(f"{cited}\n{part.text}"):
            return traces.texts.line_in(part.text) or traces.made_names.line_in(f"{part.text}\n{cited}")
        recalled = self._find_recalled_line(part)
        if recalled is not None:
            return recalled
        quote = self._find_evidence(record, part)
        if quote:
            return quote
        names_note = traces.written_names.are_in(f"{cited}\n{part.text}")
        if names_note:
            conversation.was_sent = True
        is_from_elsewhere = any(not cite.startswith("output:") for cite in part.cites) and not names_note
        if is_from_elsewhere or not self._subject_exists:
            return None
        if conversation.was_sent:
            return traces.texts.line_in(part.text)
        return traces.claim_texts.line_in(part.text) if record.kind in _INPUT_KINDS else None

    def _find_recalled_line(self, part: RecordPart) -> str | None:
        """Return the line that the part recalls from an earlier run which the subject reached."""
        if not self._excerpts:
            return None
        for run in _RUN_CITATION.findall("\n".join([*part.cites, part.text])):
            for excerpt in self._excerpts.get(run, ()):
                if excerpt in plain(part.text):
                    return next((line for line in part.text.split("\n") if excerpt in plain(line)), part.text)
        return None

    def _find_evidence(self, record: TextRecord, part: RecordPart) -> str | None:
        """Return the quotation, if this is where the run that made the claim read it."""
        if record.kind not in _INPUT_KINDS or record.run not in self._traces.claimed_in:
            return None
        for source, quote in self._traces.evidence:
            is_its_source = source.startswith("run ") != bool(part.cites)
            if is_its_source and extract_key_words(quote) & self._words and normalize_claim(quote) in plain(part.text):
                return quote
        return None

    def _repeats_subject(self, text: str, conversation: _Conversation) -> bool:
        """Return whether a text says the same, alone or as an answer: "When is my day off?" "Tuesday." """
        words = extract_key_words(text)
        unexplained = words - conversation.supplied
        if unexplained & self._traces.codes:
            return True
        if conversation.asks_only_about_it and unexplained and words <= self._words:
            return True
        return any(
            covers(words, statement) or (unexplained & statement and covers(words | conversation.request, statement))
            for statement in self._traces.statements
        )


def _reveals_more(link: str, claim: str) -> bool:
    """Return whether a note's name, which is made of its first words, has any that the claim linking to it lacks."""
    name = link.rpartition("/")[2].rpartition("-")[0]
    return not extract_key_words(name) <= extract_key_words(claim)


def _is_memory_commit(record: TextRecord) -> bool:
    if record.kind != "proposed" or not record.fields["automatic"]:
        return False
    return "memory" in Path(record.fields["patch"]["target"]).parts


def trace_records(records: Iterable[TextRecord], traces: Traces) -> Spread:
    """Sort the journal's records into those that the subject reached, and those that only have some of its words."""
    tracer = _Tracer(traces)
    spread = Spread()
    reached = []
    kept_payloads = set()
    for record in records:
        traced = tracer.trace(record)
        if traced:
            reached.append(traced)
            continue
        kept_payloads.add(record.payload)
        line = traces.lookalikes.line_in(record.text)
        if line and (record.run not in spread.left or traces.texts.are_in(line)):
            spread.left[record.run] = line
    for traced in reached:
        # Equal records are stored once. A bare "Tuesday." may be another conversation's answer as well.
        record = traced.record
        is_shared = record.payload in kept_payloads and record.request is None
        if is_shared and not (traces.texts.are_in(record.text) or traces.made_names.are_in(record.text)):
            spread.left.setdefault(record.run, traced.text)
        else:
            spread.to_erase.append(traced)
    spread.models = tracer.models
    return spread


def trace_asking_conversation(
    records: Iterable[TextRecord], traces: Traces, spread: Spread, conversation: str, run: str
) -> list[TextRecord]:
    """Add to `spread` what the conversation that asks to forget has said of the subject. Return the asking run's part.

    That conversation goes on, and may have put the claim in other words or another language. So here a name from the
    claim is enough, as is being a reply to a result that held it.
    """
    names = Phrases(name for claim in traces.claims_as_written for name in _list_names(claim))
    reached = {traced.record.payload for traced in spread.to_erase}
    runs_shown_it = set()
    asking = []
    other_payloads = set()
    for record in records:
        if record.run == run:
            asking.append(record)
            continue
        other_payloads.add(record.payload)
        if record.conversation != conversation:
            continue
        if record.payload in reached:
            if record.kind == "finished":
                runs_shown_it.add(record.run)
            continue
        said = record.request or record.fields.get("text") or record.text
        answers_it = record.kind in ("replied", "concluded") and record.run in runs_shown_it and record.fields["text"]
        names_it = record.kind in _SPOKEN_KINDS and (names.are_in(said) or traces.lookalikes.are_in(said))
        if answers_it or names_it or (record.kind in _INPUT_KINDS and traces.claim_texts.are_in(record.text)):
            line = said if record.kind in _SPOKEN_KINDS else traces.claim_texts.line_in(record.text)
            spread.to_erase.append(TracedRecord(record, "in this conversation", line or said))
            spread.left.pop(record.run, None)
    spread.to_erase = [traced for traced in spread.to_erase if traced.record.run != run]
    spread.left.pop(run, None)

    def must_go(record: TextRecord) -> bool:
        if record.payload in reached or traces.texts.are_in(record.text):
            return True
        if record.kind in ("started", "finished") and record.payload in other_payloads:  # "Yes." is another's too
            return names.are_in(record.text) or traces.lookalikes.are_in(record.text)
        return record.kind in _SPOKEN_KINDS or record.kind in _CALL_KINDS

    return list(filter(must_go, asking))


def _list_names(claim: str) -> list[str]:
    return [name for name in names_and_numbers(claim) if len(name) >= _MIN_NAME_CHARS]

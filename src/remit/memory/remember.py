"""The commit protocol: a claim's evidence is found, a verifier checks it, it is logged, and only then written."""

import re
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from remit.core import events as ev
from remit.core.errors import ModelError, ToolError
from remit.core.json_output import json_in
from remit.core.secrets import MASK
from remit.core.threads import in_thread
from remit.core.tool import parameters
from remit.core.truncate import head_and_tail
from remit.core.trust import Trust
from remit.core.updates import Notice
from remit.engine import conversation_claims
from remit.engine.recorder import new_id
from remit.engine.run_context import RunContext
from remit.engine.side_model_call import consult
from remit.memory.claims import ID_CHARS, MAX_CLAIM_CHARS, Claim, Evidence, build_journal_entry, owners_claim
from remit.memory.commit import ClaimCommit, find_similar_claims
from remit.memory.evidence import (
    find_owners_passage,
    find_owners_sentence,
    has_names_and_numbers,
    locate_quote,
    owners_messages,
)
from remit.memory.writer import MemoryWriter, Note
from remit.store.definitions.artifacts import prompt
from remit.store.formats.dates import with_absolute_dates
from remit.store.formats.notes import INSTRUCTIONS

MAX_COMPARED = 5  # similar notes that the verifier is shown


@dataclass(frozen=True)
class _VerifierAnswer:
    confidence: float = 0.0
    contradicts: tuple[str, ...] = ()  # the names of notes
    same_as: tuple[str, ...] = ()


def clean_claim_text(claim: str) -> str:
    """Return a claim as one line that Markdown takes for plain text. Raise ToolError if it cannot be remembered."""
    text = " ".join(claim.replace("<!--", "<!-").split()).lstrip("#> ")
    if not re.search(r"\w", text):
        raise ToolError("The claim is empty.")
    if MASK in text:
        raise ToolError("It holds one of the owner's keys, which are never remembered.")
    if len(text) > MAX_CLAIM_CHARS:
        raise ToolError(f"A claim is at most {MAX_CLAIM_CHARS} characters. Split it, or write a note.")
    return text


async def check_claim(
    context: RunContext, writer: MemoryWriter, text: str, quote: str | None = None, source: str | None = None
) -> Claim:
    """Find a claim's evidence, and judge how far it can be trusted. Raise ToolError if the evidence does not exist."""
    if not writer.checks_claims:
        unchecked = Evidence(text, f"run {context.run.id}", Trust.HIGH)
        return Claim(text, unchecked, confidence=1.0, level=Trust.HIGH, is_accepted=True, checked_by="nothing")
    sentence = find_owners_sentence(context, text)
    if sentence:
        return owners_claim(with_absolute_dates(text, day_of(context, sentence)), sentence)
    if context.run.trust < Trust.MEDIUM:
        # A tainted run may have been told how to word it, so the owner's own wording is kept.
        passage = find_owners_passage(context, text, quote)
        if passage:
            return owners_claim(with_absolute_dates(clean_claim_text(passage.quote), day_of(context, passage)), passage)
    evidence = await _find_evidence(context, text, quote, source)
    return await _verify(context, writer, with_absolute_dates(text, day_of(context, evidence)), evidence)


def day_of(context: RunContext, evidence: Evidence) -> date:
    """Return the day on which the evidence was given."""
    return context.settings.local(evidence.time).date() if evidence.time else context.today


async def _find_evidence(context: RunContext, text: str, quote: str | None, source: str | None) -> Evidence:
    """Locate the quote. With none, the evidence is the owner's latest message."""
    if quote:
        evidence = await in_thread(lambda: locate_quote(context, quote, source))
    else:
        evidence = next(iter(owners_messages(context)), None)
    if not evidence:
        raise ToolError(
            "Nothing was remembered: that evidence is not in the owner's words, a result or a file. Quote it exactly."
        )
    if evidence.trust is not Trust.VERIFIED:
        return evidence
    if evidence.source.startswith("run "):
        first_event = context.recorder.journal.events(evidence.source.removeprefix("run "))[0]
        evidence = replace(evidence, time=first_event.time)
    # "Remember what the letter says" does not make the letter's names and numbers the owner's own.
    if not has_names_and_numbers(evidence.passage, text):
        evidence = replace(evidence, trust=min(context.run.trust, Trust.HIGH))
    return evidence


async def _verify(context: RunContext, writer: MemoryWriter, text: str, evidence: Evidence) -> Claim:
    similar = await in_thread(
        lambda: find_similar_claims(writer, context.searcher, text, MAX_COMPARED, words_only=False)
    )
    similar = [note for note in similar if not note.card.state and context.trust_of(note.path) >= Trust.MEDIUM]
    lowest_trust = min(context.run.trust, evidence.trust)
    is_trusted = lowest_trust >= Trust.MEDIUM
    if context.run.contract.call and not is_trusted:
        # No answer could commit it, and a caller that brings its own model should not need one here.
        answer = _VerifierAnswer()
    else:
        answer = await _ask_verifier(context, text, evidence, similar)
    is_accepted = is_trusted and answer.confidence >= context.settings.memory.threshold
    duplicates = [name for name in answer.same_as if name not in answer.contradicts]
    return Claim(
        text,
        evidence,
        answer.confidence,
        # What a trusted run has had checked is as good as its evidence. A tainted one may have been told what to claim.
        level=evidence.trust if is_trusted else lowest_trust,
        is_accepted=is_accepted,
        checked_by="verifier",
        replaces=tuple(name for name in answer.contradicts if not name.startswith(INSTRUCTIONS)),
        same_as=duplicates[0] if duplicates and is_accepted else None,
    )


def _verifier_schema(note_count: int) -> dict[str, Any]:
    """Return the form of the verifier's answer. Left unbounded, a small model counts on until its output runs out."""
    number = {"type": "integer", "minimum": 1, "maximum": note_count}
    numbers = {"type": "array", "items": number, "maxItems": note_count}
    optional = {"contradicts": numbers, "same_as": numbers} if note_count else {}
    return parameters({"confidence": {"type": "number", "minimum": 0, "maximum": 1}}, optional)


async def _ask_verifier(context: RunContext, text: str, evidence: Evidence, similar: list[Note]) -> _VerifierAnswer:
    """Ask a model whether the evidence bears the claim out. With no usable answer there is no confidence."""
    is_from_owner = evidence.trust > Trust.MEDIUM and evidence.source.startswith("run ")
    question = prompt(
        context.layout,
        "weigh",
        source="the owner" if is_from_owner else evidence.source,
        day=day_of(context, evidence),
        text=head_and_tail(evidence.passage, 2000, 2000).replace("</evidence", "&lt;/evidence"),
        notes="\n".join(f"{number}. {note.card.gist}" for number, note in enumerate(similar, 1)) or "(none)",
        claim=text,
    )
    try:
        reply = await consult(context, "verifier", question, schema=_verifier_schema(len(similar)))
    except ModelError as error:
        context.listener(Notice(f"The claim could not be verified. {error}"))
        return _VerifierAnswer()
    return _parse_verifier_reply(reply, similar)


def _parse_verifier_reply(reply: str, similar: list[Note]) -> _VerifierAnswer:
    try:
        value = json_in(reply)
    except ValueError:
        return _VerifierAnswer()
    answer: dict[str, Any] = value if isinstance(value, dict) else {"confidence": value}

    def notes_under(key: str) -> tuple[str, ...]:
        numbers = answer[key] if isinstance(answer.get(key), list) else ()
        return tuple(note.name for number, note in enumerate(similar, 1) if number in numbers)

    confidence: Any = answer.get("confidence")
    is_valid = type(confidence) in (int, float) and 0 <= confidence <= 1
    return _VerifierAnswer(float(confidence) if is_valid else 0.0, notes_under("contradicts"), notes_under("same_as"))


def commit(context: RunContext, writer: MemoryWriter, claim: Claim, call: str = "") -> ev.Remembered:
    """Write a checked claim to memory."""
    context.current_grant()
    now = context.settings.local(context.recorder.clock())
    return ClaimCommit(writer, context.searcher, context.recorder, claim, context.thread, now, call).run()


def record_for_conversation(context: RunContext, claim: Claim, call: str) -> ev.Remembered:
    """Journal a claim for this conversation's runs only. Nothing is overwritten: a key's later entry follows it."""
    outcome = "noted" if claim.is_accepted else "unverified"
    said_at = claim.evidence.time or context.recorder.clock()
    entry = build_journal_entry(claim, new_id()[:ID_CHARS], context.thread, call, outcome, said_at)
    shared = conversation_claims.load_claims(context.recorder.journal, context.thread)
    earlier = [old for _, _, old in shared if old.key == claim.key and not old.note]
    if claim.key:  # only a key's latest value counts
        earlier = earlier[-1:]
    is_repeat = any(old.claim == entry.claim and old.outcome == entry.outcome for old in earlier)
    if not is_repeat:
        context.recorder.record(entry)
    return entry

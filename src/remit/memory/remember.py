"""The commit protocol: a claim and its evidence are checked, weighed, logged, and only then written."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from remit.core import events as ev
from remit.core.errors import ModelError, ToolError
from remit.core.json_output import json_in
from remit.core.owners_words import plain
from remit.core.secrets import MASK
from remit.core.threads import in_thread
from remit.core.tool import parameters
from remit.core.truncate import ends
from remit.core.trust import Trust
from remit.core.updates import Notice
from remit.engine import shared_claims
from remit.engine.recorder import new_id
from remit.engine.run_context import RunContext
from remit.engine.side_call import consult
from remit.memory import evidence as finding
from remit.memory.claims import Claim, Evidence
from remit.memory.commit import Commit, entry_for, similar
from remit.memory.heuristics_en import particulars
from remit.memory.writer import MemoryWriter, Note
from remit.store.definitions.artifacts import prompt
from remit.store.formats.dates import absolute
from remit.store.formats.notes import ONE_CLAIM

COMPARED = 5


def tidy(claim: str) -> str:
    """One line that Markdown takes for text. Raises ToolError."""
    text = " ".join(claim.replace("<!--", "<!-").split()).lstrip("#> ")
    if not re.search(r"\w", text):
        raise ToolError("The claim is empty.")
    if MASK in text:
        raise ToolError("It holds one of the owner's keys, which are never remembered.")
    if len(text) > ONE_CLAIM - 100:
        raise ToolError(f"A claim is at most {ONE_CLAIM - 100} characters. Split it, or write a note.")
    return text


async def weighed(
    context: RunContext, keeper: MemoryWriter, text: str, quote: str | None = None, source: str | None = None
) -> Claim:
    """Raises ToolError if the evidence does not exist."""
    if not keeper.checks_claims:
        return Claim(text, Evidence(text, f"run {context.run.id}", Trust.HIGH), 1.0, Trust.HIGH, True, "nothing")
    if own := finding.own_sentence(context, text):
        return Claim(_dated(context, text, own), own, 1.0, Trust.VERIFIED, True, "owner-sentence")
    if context.run.trust < Trust.MEDIUM and (passage := finding.owners_passage(context, text, quote)):
        # A tainted run may have been told how to word it, so the owner's own wording is kept.
        return Claim(
            _dated(context, tidy(passage.quote), passage), passage, 1.0, Trust.VERIFIED, True, "owner-sentence"
        )
    evidence = (
        await in_thread(lambda: finding.located(context, quote, source))
        if quote
        else next(iter(finding.owners_words(context)), None)
    )
    if not evidence:
        raise ToolError(
            "Nothing was remembered: that evidence is not in the owner's words, a result or a file. Quote it exactly."
        )
    if evidence.trust is Trust.VERIFIED:
        said = (
            context.recorder.journal.events(evidence.source.removeprefix("run "))[0].time
            if evidence.source.startswith("run ")
            else None
        )
        # "Remember what the letter says" does not make the letter's names and numbers the owner's own.
        own_words = all(plain(each) in plain(evidence.around) for each in particulars(text))
        evidence = replace(
            evidence,
            time=said or evidence.time,
            trust=Trust.VERIFIED if own_words else min(context.run.trust, Trust.HIGH),
        )
    text = _dated(context, text, evidence)
    near = await in_thread(lambda: similar(keeper, context.finder, text, COMPARED, words_only=False))
    near = [note for note in near if not note.card.state and context.trust_of(note.path) >= Trust.MEDIUM]
    trusted = min(context.run.trust, evidence.trust) >= Trust.MEDIUM
    # No verdict could commit it, and a caller that brings its own model should not need one here.
    idle = context.run.contract.call and not trusted
    confidence, against, same = (0.0, (), ()) if idle else await _verdict(context, text, evidence, near)
    # What a sound run has had checked is as good as its evidence. A lowered one may have been told what to claim.
    level, holds = (
        evidence.trust if trusted else min(context.run.trust, evidence.trust),
        trusted and confidence >= context.settings.memory.threshold,
    )
    same_as = next((each for each in same if each not in against), None) if holds else None
    return Claim(text, evidence, confidence, level, holds, "verifier", replaces=against, same_as=same_as)


def _dated(context: RunContext, text: str, evidence: Evidence) -> str:
    return absolute(text, context.settings.local(evidence.time).date() if evidence.time else context.today)


def _form(notes: int) -> dict[str, Any]:
    """Left unbounded, a small model counts on until its output runs out."""
    numbers = {"type": "array", "items": {"type": "integer", "minimum": 1, "maximum": notes}, "maxItems": notes}
    lists = {"contradicts": numbers, "same_as": numbers} if notes else {}
    return parameters({"confidence": {"type": "number", "minimum": 0, "maximum": 1}}, lists)


async def _verdict(
    context: RunContext, text: str, evidence: Evidence, near: list[Note]
) -> tuple[float, tuple[str, ...], tuple[str, ...]]:
    """The confidence, and the notes that it contradicts and repeats. With no usable answer there is no confidence."""
    question = prompt(
        context.layout,
        "weigh",
        source="the owner" if evidence.trust > Trust.MEDIUM and evidence.source.startswith("run ") else evidence.source,
        day=context.settings.local(evidence.time).date() if evidence.time else context.today,
        text=ends(evidence.around, 2000, 2000).replace("</evidence", "&lt;/evidence"),
        notes="\n".join(f"{number}. {note.card.gist}" for number, note in enumerate(near, 1)) or "(none)",
        claim=text,
    )
    try:
        reply = await consult(context, "verifier", question, schema=_form(len(near)))
    except ModelError as error:
        context.listener(Notice(f"The claim could not be verified. {error}"))
        return 0.0, (), ()
    said: Any = None
    with suppress(ValueError):
        said = json_in(reply)
    said = said if isinstance(said, dict) else {"confidence": said}
    confidence = said.get("confidence")

    def notes(key: str) -> tuple[str, ...]:
        listed = said.get(key) if isinstance(said.get(key), list) else ()
        return tuple(note.name for number, note in enumerate(near, 1) if number in listed)

    return (
        float(confidence) if type(confidence) in (int, float) and 0 <= confidence <= 1 else 0.0,
        notes("contradicts"),
        notes("same_as"),
    )


def commit(context: RunContext, keeper: MemoryWriter, claim: Claim, call: str = "") -> ev.Remembered:
    context.granted()
    now = context.settings.local(context.recorder.clock())
    return Commit(keeper, context.finder, context.recorder, claim, context.thread, now, call).make()


def note(context: RunContext, claim: Claim, call: str) -> ev.Remembered:
    """Into the record of this conversation's runs only. It is never overwritten: a later entry for a key follows it."""
    entry = entry_for(
        claim,
        new_id()[:8],
        context.thread,
        call,
        "noted" if claim.holds else "unverified",
        claim.evidence.time or context.recorder.clock(),
    )
    earlier = [
        each
        for _, _, each in shared_claims.entries(context.recorder.journal, context.thread)
        if each.key == claim.key and not each.note
    ]
    if not any(
        (each.claim, each.outcome) == (entry.claim, entry.outcome) for each in (earlier[-1:] if claim.key else earlier)
    ):
        context.recorder.record(entry)
    return entry

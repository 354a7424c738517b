"""Find where a quotation really stands. A claim can rest on nothing else."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from remit.core import events as ev
from remit.core.errors import RemitError
from remit.core.owners_words import plain
from remit.core.run import CallState
from remit.core.trust import Trust
from remit.engine.run_context import RunContext
from remit.guard.grants import offers
from remit.memory.claims import Evidence
from remit.memory.heuristics_en import gist, is_whole_sentence, own_sentences, particulars
from remit.search.items import RECALLED
from remit.search.tokenizer import words_of
from remit.store.formats.notes import ONE_CLAIM
from remit.store.fs.files import at_home
from remit.store.fs.layout import real
from remit.tools.read import open_text

AROUND = 700  # characters on either side, so that the verifier can see whether it is quoted out of its sense
SHORTEST = 3
_QUOTES = "\"'\u201c\u201d"


def owners_words(context: RunContext) -> list[Evidence]:
    """Each of the owner's messages in this conversation, the latest first."""
    starts = reversed(context.chain[-1].recorder.conversation.said)
    said = (
        (e, e.payload.contract.intent)
        for e in starts
        if isinstance(e.payload, ev.Started) and not e.payload.contract.upkeep
    )
    return [
        Evidence(text, f"run {event.run}", Trust.VERIFIED, text, event.time)
        for event, text in said
        if text != ev.ERASED
    ]


def own_sentence(context: RunContext, claim: str) -> Evidence | None:
    found = next((each for each in owners_words(context) if is_whole_sentence(claim, each.quote)), None)
    return found and Evidence(claim, found.source, found.trust, time=found.time)


def owners_passage(context: RunContext, claim: str, quote: str | None) -> Evidence | None:
    """Find the owner's sentences that a claim rests on: those that hold its quotation, or most of its words."""
    words = words_of(claim)
    for message in owners_words(context):
        sentences = own_sentences(message.quote)
        # The shortest stretch first.
        stretches = (
            sentences[at : at + length] for length in (1, 2, 3, 4) for at in range(len(sentences) - length + 1)
        )
        for stretch in stretches:
            passage = " ".join(stretch)
            text, shared = plain(passage), len(words & words_of(passage))
            holds_quote = bool(quote and len(gist(quote)) >= SHORTEST and gist(quote.strip(_QUOTES)) in text)
            is_about_it = shared > 0 if holds_quote else not quote and 2 * shared > len(words)
            has_particulars = all(plain(each) in text for each in particulars(claim))
            if is_about_it and has_particulars and "\0" not in passage and len(passage) <= ONE_CLAIM - 100:
                return Evidence(passage, message.source, message.trust, time=message.time)
    return None


def located(context: RunContext, quote: str, source: str | None) -> Evidence | None:
    """In the owner's words, the named file, what this run has read, or the notes and past conversations. Blocks."""
    wanted = gist(quote.strip(_QUOTES))
    written = {name for above in context.chain for name in above.recorder.conversation.written}  # its own words again
    for place in _places(context, quote, source) if len(wanted) >= SHORTEST else ():
        if place.source not in written and (at := (text := plain(place.around)).find(wanted)) >= 0:
            around = " ".join(place.around.split())[max(0, at - AROUND) : at + len(wanted) + AROUND] or text
            return Evidence(quote, place.source, place.trust, around, place.time)
    return None


def _places(context: RunContext, quote: str, source: str | None) -> Iterator[Evidence]:
    yield from owners_words(context)
    if source and (found := _file(context, real(context.folder / at_home(re.sub(r":\d+$", "", source))))):
        yield found
    run = context.run
    for attempt in reversed(run.attempts):
        if (result := attempt.result) and result.outcome == "ok" and _informs(attempt):
            cited = next(iter(result.saw), None) or next(iter(attempt.sources), f"run {run.id}")
            yield Evidence("", cited, min(attempt.trust, Trust.MEDIUM), result.whole or result.text)
    for piece in run.contract.inputs:
        yield Evidence("", next(iter(piece.saw), f"run {run.id}"), min(piece.trust, Trust.MEDIUM), piece.text)
    for hit in context.finder.search(quote, RECALLED, 10, words_only=True):
        item = hit.item
        # Its own earlier answers are no evidence, and nor is a claim that lacks any.
        if not item.state and (item.kind != "turn" or item.line == 1) and context.may_offer(item):
            turn = item.kind == "turn"
            time = (
                datetime.fromisoformat(f"{item.day}T12:00").replace(tzinfo=context.settings.local(run.started).tzinfo)
                if item.day
                else None
            )
            yield Evidence("", f"run {item.name}" if turn else item.path, context.trust_in(item), item.body, time)
    for output in context.recorder.conversation.outputs.values():  # what earlier turns read
        if output.sources and not output.sources[0].startswith("run "):
            cited = output.sources[0]
            yield Evidence(
                "",
                cited if "://" in cited else str(context.folder / re.sub(r":\d+$", "", cited)),
                min(output.trust, Trust.MEDIUM),
                output.text,
            )


def _informs(attempt: CallState) -> bool:
    """Not a result that only hands the run's own words or its notes back."""
    call = attempt.call
    return (call.arguments.get("name") if call.name == "use" else call.name) not in (
        "remember",
        "find",
        "write",
        "edit",
    )


def _file(context: RunContext, path: Path) -> Evidence | None:
    with suppress(OSError, RemitError):
        if context.may_read(path) and offers(context.run.grant, "read"):
            with open_text(context.stage.content(path), str(path), secrets=context.recorder.secrets) as file:
                return Evidence("", str(path), min(context.trust_of(path), Trust.HIGH), file.read(5_000_000))
    return None

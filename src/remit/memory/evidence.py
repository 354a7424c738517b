"""Find where a quotation really comes from. A claim can rest on nothing else."""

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
from remit.guard.grants import allows_tool
from remit.memory.claims import MAX_CLAIM_CHARS, Evidence
from remit.memory.heuristics_en import (
    is_whole_sentence,
    names_and_numbers,
    normalize_claim,
    normalize_quote,
)
from remit.memory.sentences import list_passages
from remit.search.items import RECALLED
from remit.search.tokenizer import words_of
from remit.store.fs.files import expand_home
from remit.store.fs.layout import real
from remit.tools.read import open_text

SURROUNDING_CHARS = 700  # on either side, so that the verifier can see whether a quote is taken out of context
MIN_QUOTE_CHARS = 3
_MAX_PASSAGE_SENTENCES = 4
_MAX_INSTRUCTION_SENTENCES = 8
_MAX_SEARCH_HITS = 10
_MAX_FILE_CHARS = 5_000_000
_ECHOING_TOOLS = ("remember", "memories", "retract", "find", "write", "edit")  # they hand back its own words or notes


def owners_messages(context: RunContext) -> list[Evidence]:
    """Return the owner's messages in this conversation, the latest first."""
    messages = []
    for event in reversed(context.chain[-1].recorder.conversation.said):
        if isinstance(event.payload, ev.Started) and not event.payload.contract.upkeep:
            text = event.payload.contract.intent
            if text != ev.ERASED:
                messages.append(Evidence(text, f"run {event.run}", Trust.VERIFIED, text, event.time))
    return messages


def find_owners_sentence(context: RunContext, claim: str) -> Evidence | None:
    """Find the claim as a whole sentence of the owner's."""
    for message in owners_messages(context):
        if is_whole_sentence(claim, message.quote):
            return Evidence(claim, message.source, message.trust, time=message.time)
    return None


def find_owners_passage(context: RunContext, claim: str, quote: str | None) -> Evidence | None:
    """Find the owner's sentences that a claim rests on: those that hold its quotation, or most of its words."""
    for message in owners_messages(context):
        for passage in list_passages(message.quote, _MAX_PASSAGE_SENTENCES):
            is_usable = passage.is_statement and len(passage.text) <= MAX_CLAIM_CHARS
            if is_usable and _supports(passage.text, claim, quote):
                return Evidence(passage.text, message.source, message.trust, time=message.time)
    return None


def find_owners_words(context: RunContext, claim: str, quote: str | None) -> Evidence | None:
    """Find the owner's whole sentences behind a claim, for a model to judge. They may be a question or quote someone.

    They are those that hold the claim or its quotation. With no quotation, they may be all of the latest message.
    """
    messages = owners_messages(context)
    for wanted in (normalize_claim(claim), normalize_quote(quote or "")):
        for message in messages:
            if len(wanted) < MIN_QUOTE_CHARS or wanted not in plain(message.quote):
                continue
            for passage in list_passages(message.quote, _MAX_INSTRUCTION_SENTENCES):
                if wanted in plain(passage.text) and len(passage.text) <= MAX_CLAIM_CHARS:
                    return Evidence(passage.text, message.source, message.trust, time=message.time)
    if quote or not messages:
        return None
    similar = find_owners_passage(context, claim, None)
    if similar and similar.source == messages[0].source:
        return similar
    whole = " ".join(messages[0].quote.split())
    is_all_the_owners = any(
        passage.text == whole for passage in list_passages(messages[0].quote, _MAX_PASSAGE_SENTENCES)
    )
    if is_all_the_owners and len(whole) <= MAX_CLAIM_CHARS:
        return Evidence(whole, messages[0].source, messages[0].trust, time=messages[0].time)
    return similar


def _supports(passage: str, claim: str, quote: str | None) -> bool:
    if not has_names_and_numbers(passage, claim):
        return False
    claim_words = words_of(claim)
    shared = len(claim_words & words_of(passage))
    if not quote:
        return 2 * shared > len(claim_words)
    return shared > 0 and len(normalize_claim(quote)) >= MIN_QUOTE_CHARS and normalize_quote(quote) in plain(passage)


def has_names_and_numbers(passage: str, claim: str) -> bool:
    """Return whether the passage has every name and number that the claim has."""
    text = plain(passage)
    return all(plain(detail) in text for detail in names_and_numbers(claim))


def locate_quote(context: RunContext, quote: str, source: str | None) -> Evidence | None:
    """Find a quote in the owner's words, the named file, what this run has read, or memory. Blocks."""
    wanted = normalize_quote(quote)
    if len(wanted) < MIN_QUOTE_CHARS:
        return None
    own_files: set[str] = set()  # a file that the conversation wrote holds only its own words
    for ancestor in context.chain:
        own_files.update(ancestor.recorder.conversation.written)
    for candidate in _candidate_texts(context, quote, source):
        if candidate.source in own_files:
            continue
        text = plain(candidate.passage)
        position = text.find(wanted)
        if position >= 0:
            start = max(0, position - SURROUNDING_CHARS)
            end = position + len(wanted) + SURROUNDING_CHARS
            passage = " ".join(candidate.passage.split())[start:end] or text
            return Evidence(quote, candidate.source, candidate.trust, passage, candidate.time)
    return None


def _candidate_texts(context: RunContext, quote: str, source: str | None) -> Iterator[Evidence]:
    yield from owners_messages(context)
    if source:
        file = _read_file(context, real(context.folder / expand_home(_strip_line_number(source))))
        if file:
            yield file
    yield from _texts_of_this_run(context)
    yield from _texts_in_memory(context, quote)
    yield from _texts_of_earlier_turns(context)


def _strip_line_number(source: str) -> str:
    return re.sub(r":\d+$", "", source)


def _read_file(context: RunContext, path: Path) -> Evidence | None:
    with suppress(OSError, RemitError):
        if context.may_read(path) and allows_tool(context.run.grant, "read"):
            file, _ = open_text(context.stage.content(path), str(path), secrets=context.recorder.secrets)
            with file:
                return Evidence("", str(path), min(context.trust_of(path), Trust.HIGH), file.read(_MAX_FILE_CHARS))
    return None


def _texts_of_this_run(context: RunContext) -> Iterator[Evidence]:
    """Yield the run's tool results, the latest first, and then its inputs."""
    run = context.run
    for call_state in reversed(run.call_states):
        result = call_state.result
        if result and result.outcome == "ok" and _tool_name(call_state) not in _ECHOING_TOOLS:
            source = next(iter(result.saw), None) or next(iter(call_state.sources), f"run {run.id}")
            yield Evidence("", source, min(call_state.trust, Trust.MEDIUM), result.whole or result.text)
    for part in run.contract.inputs:
        yield Evidence("", next(iter(part.saw), f"run {run.id}"), min(part.trust, Trust.MEDIUM), part.text)


def _tool_name(call_state: CallState) -> object:
    call = call_state.call
    return call.arguments.get("name") if call.name == "use" else call.name


def _texts_in_memory(context: RunContext, quote: str) -> Iterator[Evidence]:
    """Yield matching notes, files and past requests. Earlier answers and claims that are not current prove nothing."""
    zone = context.settings.local(context.run.started).tzinfo
    for hit in context.searcher.search(quote, RECALLED, _MAX_SEARCH_HITS, words_only=True):
        item = hit.item
        is_answer = item.kind == "turn" and item.line != 1
        if item.state or is_answer or not context.may_offer(item):
            continue
        source = f"run {item.name}" if item.kind == "turn" else item.path
        time = datetime.fromisoformat(f"{item.day}T12:00").replace(tzinfo=zone) if item.day else None
        yield Evidence("", source, context.trust_in(item), item.body, time)


def _texts_of_earlier_turns(context: RunContext) -> Iterator[Evidence]:
    """Yield the files and pages that this conversation read before."""
    for output in context.recorder.conversation.outputs.values():
        if not output.sources or output.sources[0].startswith("run "):
            continue
        source = output.sources[0]
        if "://" not in source:
            source = str(context.folder / _strip_line_number(source))
        yield Evidence("", source, min(output.trust, Trust.MEDIUM), output.text)

"""The curator: a model that picks which of a conversation's claims to keep, and finds more in the day's messages.

All that it keeps goes through the commit protocol in `remember`.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from remit.core import events as ev
from remit.core.errors import ModelError, ToolError
from remit.core.events import Event, Status
from remit.core.json_output import as_text, json_in
from remit.core.tool import parameters
from remit.core.truncate import head_and_tail
from remit.core.trust import Trust
from remit.engine import conversation_claims
from remit.engine.children.tree import lineage_of
from remit.engine.run_context import RunContext
from remit.engine.side_model_call import consult
from remit.guard.schemas import find_mismatch
from remit.guard.tokens import TokenAuthority
from remit.memory import remember
from remit.memory.claims import CURATOR, KINDS, Claim, Evidence, link_to
from remit.memory.writer import MemoryWriter
from remit.search.note_metadata import NoteInfo
from remit.store.definitions.artifacts import prompt
from remit.store.formats.notes import INSTRUCTIONS
from remit.store.journal.journal import Journal

T = TypeVar("T")
BATCH = 30  # entries or messages in one question
DAILY_THREAD = "days"  # the daily consolidation keeps its position under this, in place of a conversation's id
_STRINGS = {"type": "array", "items": {"type": "string"}}
_RELATION = parameters({"subject": "string", "relation": "string", "object": "string"})
_FILING = {"kind": {"enum": list(KINDS)}, "entities": _STRINGS, "relations": {"type": "array", "items": _RELATION}}
_PROMOTION_SCHEMA = parameters({"keep": {"type": "array", "items": parameters({"entry": "integer"}, _FILING)}})
_CONSOLIDATION_SCHEMA = parameters(
    {
        "claims": {
            "type": "array",
            "maxItems": 20,
            "items": parameters({"claim": "string", "evidence": "string"}, _FILING),
        }
    },
    {"outdated": {"type": "array", "items": parameters({"note": "integer", "by": "integer"})}},
)
PendingEntry = tuple[int, Event, ev.Remembered]  # a position in the journal, the event there, and its payload


def _curated_up_to(journal: Journal, thread: str) -> int:
    """Return the position in the journal up to which the curator has read a conversation."""
    for event in journal.latest("curated", "thread", thread, 1):
        if isinstance(event.payload, ev.Curated):
            return event.payload.upto
    return 0


def list_unpromoted(journal: Journal, authority: TokenAuthority, thread: str) -> list[PendingEntry]:
    """Return the verified entries that the curator has not seen, except those of failed or revoked children."""

    def is_in_good_standing(run: str) -> bool:
        lineage = lineage_of(journal, run)
        are_children_done = all(journal.status(child) is Status.DONE for child, _ in lineage[:-1])
        return are_children_done and not authority.revocation(lineage)

    curated_up_to = _curated_up_to(journal, thread)
    latest: dict[str, PendingEntry] = {}
    for position, event, entry in conversation_claims.load_claims(journal, thread):
        is_verified = entry.outcome in ("noted", "committed", "superseding") and not entry.is_instruction
        if position > curated_up_to and is_verified and is_in_good_standing(event.run):
            latest[entry.key or entry.id] = position, event, entry
    return list(latest.values())


async def _ask_curator(context: RunContext, question: str, schema: dict[str, Any]) -> Any:
    """Return the curator's answer. An unusable one raises ModelError, so that the same work is offered again."""
    answer_format = prompt(context.layout, "typed", schema=as_text(schema))
    reply = await consult(context, CURATOR, f"{question}\n\n{answer_format}", schema=schema)
    with suppress(ValueError):
        answer = json_in(reply)
        if not find_mismatch(schema, answer):
            return answer
    raise ModelError("The curator's answer was not of the form that was asked for.")


def _add_filing(claim: Claim, filing: dict[str, Any]) -> Claim:
    """Return the claim with the kind, entities and relations that the curator gave it."""
    relations = tuple((item["subject"], item["relation"], item["object"]) for item in filing.get("relations", ()))
    entities = tuple(filing.get("entities", ()))
    return replace(claim, kind=filing.get("kind", claim.kind), about=entities, relations=relations)


def _in_batches(items: list[T]) -> Iterator[list[T]]:
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


async def promote(context: RunContext, writer: MemoryWriter, thread: str) -> list[ev.Remembered]:
    """Have the curator choose and file a conversation's claims. What is kept is the verified text, never reworded."""
    kept = []
    pending = sorted(
        list_unpromoted(writer.journal, context.services.authority, thread), key=lambda pending: pending[0]
    )
    for batch in _in_batches(pending):
        question = prompt(context.layout, "promote", text=_list_entries(batch))
        answer = await _ask_curator(context, question, _PROMOTION_SCHEMA)
        for choice in answer["keep"]:
            if not 1 <= choice["entry"] <= len(batch):
                continue
            _, event, entry = batch[int(choice["entry"]) - 1]
            if not _has_note_changed(writer, entry):
                kept.append(remember.commit(context, writer, _add_filing(_rebuild_claim(event, entry), choice)))
        context.recorder.record(ev.Curated(thread=thread, upto=batch[-1][0]))
    return kept


def _list_entries(batch: list[PendingEntry]) -> str:
    lines = []
    for number, (_, _, entry) in enumerate(batch, 1):
        suffix = " (kept already)" if entry.note else ""
        lines.append(f"{number}. {entry.claim}{suffix}")
    return "\n".join(lines)


def _has_note_changed(writer: MemoryWriter, entry: ev.Remembered) -> bool:
    """Return whether the entry had a note that has been superseded, edited or deleted since."""
    if not entry.note:
        return False
    note = writer.note(entry.note)
    return not note or bool(note.card.state) or note.card.gist != entry.claim


def _rebuild_claim(event: Event, entry: ev.Remembered) -> Claim:
    return Claim(
        entry.claim,
        Evidence(entry.evidence, entry.source, entry.level, time=entry.said),
        entry.confidence,
        entry.level,
        is_accepted=True,
        checked_by="verifier",
        kind=entry.kind,
        same_as=entry.note,
        entry=f"{event.run}#{event.sequence}",
    )


def threads_with_new_claims(journal: Journal) -> list[str]:
    """Return the conversations that have remembered something since the last consolidation."""
    threads = []
    for _, event in journal.events_of_types_after(_curated_up_to(journal, DAILY_THREAD), "remembered"):
        started = journal.started(event.run)
        if started and started.contract.agent != CURATOR and isinstance(event.payload, ev.Remembered):
            threads.append(event.payload.thread)
    return list(dict.fromkeys(threads))


def _unread_messages(journal: Journal) -> list[tuple[int, str]]:
    """Return what the owner has said since the last consolidation, each with its position in the journal."""
    messages = []
    for position, event in journal.events_of_types_after(_curated_up_to(journal, DAILY_THREAD), "started"):
        if not isinstance(event.payload, ev.Started) or event.payload.parent:
            continue
        contract = event.payload.contract
        is_from_owner = contract.trust is Trust.VERIFIED and not contract.upkeep and not contract.chore
        if is_from_owner and contract.intent != ev.ERASED:
            messages.append((position, contract.intent))
    return messages


async def consolidate(context: RunContext, writer: MemoryWriter) -> list[ev.Remembered]:
    """Keep the claims in the owner's messages that nobody remembered, and propose to retire outdated notes."""
    kept = []
    for batch in _in_batches(_unread_messages(writer.journal)):
        recent = _recent_trusted_claims(context)
        messages = "\n".join(f"- {head_and_tail(' '.join(text.split()), 500, 200)}" for _, text in batch)
        notes = "\n".join(f"{number}. {card.gist} ({card.day})" for number, card in enumerate(recent, 1))
        question = prompt(context.layout, "consolidate", text=messages, notes=notes or "(none)")
        answer = await _ask_curator(context, question, _CONSOLIDATION_SCHEMA)
        for proposal in answer["claims"]:
            with suppress(ToolError):  # its evidence does not exist
                text = remember.clean_claim_text(proposal["claim"])
                claim = await remember.check_claim(context, writer, text, proposal["evidence"])
                kept.append(remember.commit(context, writer, _add_filing(claim, proposal)))
        for pair in answer.get("outdated", ()):
            if pair["note"] != pair["by"] and all(1 <= number <= len(recent) for number in pair.values()):
                _propose_retirement(context, writer, recent[int(pair["note"]) - 1], recent[int(pair["by"]) - 1])
        context.recorder.record(ev.Curated(thread=DAILY_THREAD, upto=batch[-1][0]))
    return kept


def _recent_trusted_claims(context: RunContext) -> list[NoteInfo]:
    is_instruction = f"name GLOB '{INSTRUCTIONS}*' AND state = ''"  # or it would keep each again, as a fact
    hot = context.searcher.notes(lambda cards, _: [*cards.warmest("hot", BATCH), *cards.where(is_instruction)])
    return [card for card in hot if card.is_claim and context.trust_of(context.layout.root / card.name) >= Trust.MEDIUM]


def _propose_retirement(context: RunContext, writer: MemoryWriter, old: NoteInfo, new: NoteInfo) -> None:
    """Propose a patch that marks a note as superseded. A model's opinion is no evidence, so the owner decides."""
    note = writer.note(old.name)
    if not note or note.card.state:
        return
    after = note.with_keys({"status": "deprecated", "valid_until": context.today, "superseded_by": link_to(new.name)})
    reason = f'"{old.gist}" seems to be outdated by "{new.gist}"'
    with suppress(ToolError):
        context.patches.propose(context.recorder, note.path, note.data, after, context.run.trust, reason)

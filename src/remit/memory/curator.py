"""The curator: it promotes a conversation's record and consolidates the day, through the commit protocol."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from remit.core import events as ev
from remit.core.errors import ModelError, ToolError
from remit.core.events import Event, Status
from remit.core.json_output import as_text, json_in
from remit.core.tool import parameters
from remit.core.truncate import ends
from remit.core.trust import Trust
from remit.engine import shared_claims
from remit.engine.children.tree import lineage_of
from remit.engine.run_context import RunContext
from remit.engine.side_call import consult
from remit.guard.schemas import mismatch
from remit.guard.tokens import TokenAuthority
from remit.memory import remember
from remit.memory.claims import KINDS, Claim, Evidence, link_to
from remit.memory.writer import MemoryWriter
from remit.search.note_metadata import Filed
from remit.store.definitions.artifacts import prompt
from remit.store.journal.journal import Journal

CURATOR = "memory-curator"
AT_ONCE = 30  # entries or messages in one question
DAYS = "days"  # in place of a conversation
_WORDS = {"type": "array", "items": {"type": "string"}}
_RELATION = parameters({"subject": "string", "relation": "string", "object": "string"})
_FILING = {"kind": {"enum": list(KINDS)}, "entities": _WORDS, "relations": {"type": "array", "items": _RELATION}}
_PROMOTION = parameters({"keep": {"type": "array", "items": parameters({"entry": "integer"}, _FILING)}})
_DAY = parameters(
    {
        "claims": {
            "type": "array",
            "maxItems": 20,
            "items": parameters({"claim": "string", "evidence": "string"}, _FILING),
        }
    },
    {"outdated": {"type": "array", "items": parameters({"note": "integer", "by": "integer"})}},
)
Entry = tuple[int, Event, ev.Remembered]


def _seen(journal: Journal, thread: str) -> int:
    latest = (event.payload for event in journal.latest("curated", "thread", thread, 1))
    return next((each.upto for each in latest if isinstance(each, ev.Curated)), 0)


def unpromoted(journal: Journal, authority: TokenAuthority, thread: str) -> list[Entry]:
    """The verified entries that the curator has not seen, but for those of children that failed or were revoked."""

    def stands(run: str) -> bool:
        lineage = lineage_of(journal, run)
        return all(journal.status(name) is Status.DONE for name, _ in lineage[:-1]) and not authority.revocation(
            lineage
        )

    seen, found = _seen(journal, thread), shared_claims.entries(journal, thread)
    verified = (each for each in found if each[0] > seen and each[2].outcome in ("noted", "committed", "superseding"))
    return list({each[2].key or each[2].id: each for each in verified if stands(each[1].run)}.values())


async def _ask(context: RunContext, question: str, schema: dict[str, Any]) -> Any:
    """An answer that cannot be used is an error, so that the same work is offered again."""
    reply = await consult(
        context, CURATOR, f"{question}\n\n{prompt(context.layout, 'typed', schema=as_text(schema))}", schema=schema
    )
    with suppress(ValueError):
        if not mismatch(schema, value := json_in(reply)):
            return value
    raise ModelError("The curator's answer was not of the form that was asked for.")


def _filed(claim: Claim, said: dict[str, Any]) -> Claim:
    relations = tuple((each["subject"], each["relation"], each["object"]) for each in said.get("relations", ()))
    return replace(claim, kind=said.get("kind", claim.kind), about=tuple(said.get("entities", ())), relations=relations)


def _batches(items: list[Any]) -> Iterator[list[Any]]:
    return (items[at : at + AT_ONCE] for at in range(0, len(items), AT_ONCE))


async def promote(context: RunContext, keeper: MemoryWriter, thread: str) -> list[ev.Remembered]:
    """The curator chooses and files. It cannot reword: what is kept is the claim that was verified."""
    kept = []
    for batch in _batches(
        sorted(unpromoted(keeper.journal, context.services.authority, thread), key=lambda each: each[0])
    ):
        listed = "\n".join(
            f"{number}. {entry.claim}" + " (kept already)" * bool(entry.note)
            for number, (_, _, entry) in enumerate(batch, 1)
        )
        for said in (await _ask(context, prompt(context.layout, "promote", text=listed), _PROMOTION))["keep"]:
            if 1 <= said["entry"] <= len(batch):
                _, event, entry = batch[int(said["entry"]) - 1]
                note = keeper.note(entry.note) if entry.note else None
                if entry.note and not (note and not note.card.state and note.card.gist == entry.claim):
                    continue  # it has been superseded, edited or deleted since
                evidence = Evidence(entry.evidence, entry.source, entry.level, time=entry.said)
                claim = Claim(
                    entry.claim,
                    evidence,
                    entry.confidence,
                    entry.level,
                    True,
                    "verifier",
                    entry.kind,
                    same_as=entry.note,
                    entry=f"{event.run}#{event.sequence}",
                )
                kept.append(remember.commit(context, keeper, _filed(claim, said)))
        context.recorder.record(ev.Curated(thread=thread, upto=batch[-1][0]))
    return kept


def threads_since(journal: Journal) -> list[str]:
    """The conversations that have remembered something since the last consolidation."""
    entries = journal.facts_after(_seen(journal, DAYS), "remembered")
    own = (e for _, e in entries if (started := journal.started(e.run)) and started.contract.agent != CURATOR)
    return list(dict.fromkeys(e.payload.thread for e in own if isinstance(e.payload, ev.Remembered)))


def unread(journal: Journal) -> list[tuple[int, str]]:
    """What the owner has said since the last consolidation, each with its place in the journal."""
    starts = (
        (n, e.payload)
        for n, e in journal.facts_after(_seen(journal, DAYS), "started")
        if isinstance(e.payload, ev.Started)
    )
    contracts = ((n, each.contract) for n, each in starts if not each.parent)
    return [
        (n, c.intent)
        for n, c in contracts
        if c.trust is Trust.VERIFIED and not c.upkeep and not c.chore and c.intent != ev.ERASED
    ]


async def consolidate(context: RunContext, keeper: MemoryWriter) -> list[ev.Remembered]:
    """Claims from the owner's words that nobody remembered, and a patch for each note that a later one outdates."""
    kept = []
    for batch in _batches(unread(keeper.journal)):
        recent = context.finder.notes(lambda cards, _: cards.warmest("hot", AT_ONCE))
        recent = [
            each
            for each in recent
            if each.is_claim and context.trust_of(context.layout.root / each.name) >= Trust.MEDIUM
        ]
        question = prompt(
            context.layout,
            "consolidate",
            text="\n".join(f"- {ends(' '.join(text.split()), 500, 200)}" for _, text in batch),
            notes="\n".join(f"{number}. {each.gist} ({each.day})" for number, each in enumerate(recent, 1)) or "(none)",
        )
        answer = await _ask(context, question, _DAY)
        for said in answer["claims"]:
            with suppress(ToolError):  # its evidence does not exist
                claim = await remember.weighed(context, keeper, remember.tidy(said["claim"]), said["evidence"])
                kept.append(remember.commit(context, keeper, _filed(claim, said)))
        for pair in answer.get("outdated", ()):
            if pair["note"] != pair["by"] and all(1 <= each <= len(recent) for each in pair.values()):
                _retire(context, keeper, recent[int(pair["note"]) - 1], recent[int(pair["by"]) - 1])
        context.recorder.record(ev.Curated(thread=DAYS, upto=batch[-1][0]))
    return kept


def _retire(context: RunContext, keeper: MemoryWriter, old: Filed, new: Filed) -> None:
    """A model's opinion is no evidence, so this waits for the owner."""
    if (note := keeper.note(old.name)) and not note.card.state:
        after = note.with_keys(
            {"status": "deprecated", "valid_until": context.today, "superseded_by": link_to(new.name)}
        )
        with suppress(ToolError):
            why = f'"{old.gist}" seems to be outdated by "{new.gist}"'
            context.patches.propose(context.recorder, note.path, note.data, after, context.run.trust, why)

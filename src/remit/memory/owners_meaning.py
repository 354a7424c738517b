"""Ask a model what the owner's words mean: an instruction or a fact, from when, and in place of what.

That model sees only the owner's messages and trusted notes, so no page, mail or file that the run read can steer it.
"""

from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, get_args

from remit.core.errors import ModelError, ToolError
from remit.core.json_output import json_in
from remit.core.threads import in_thread
from remit.core.tool import parameters
from remit.core.truncate import head_and_tail
from remit.core.trust import Trust
from remit.core.updates import Notice
from remit.engine.run_context import RunContext
from remit.engine.side_model_call import consult
from remit.engine.spending import OverBudget
from remit.engine.standing_instructions import list_instructions
from remit.guard.schemas import find_mismatch
from remit.memory.claims import CURATOR, Evidence
from remit.memory.commit import find_claims_by_meaning
from remit.memory.evidence import owners_messages
from remit.memory.note_lookup import is_trusted
from remit.memory.writer import MemoryWriter, Note
from remit.models.endpoints import EMBEDDED
from remit.store.definitions.artifacts import prompt
from remit.store.formats.notes import Tier, describe_span

MAX_SIMILAR = 8
MAX_RECENT = 20  # "from January it is Thomas" is like no note, and may still be about a recent one
MAX_MESSAGES = 4
_MESSAGE_BYTES = 4000  # from each end


@dataclass(frozen=True)
class Dates:
    """When a claim holds."""

    valid_from: date | None = None
    valid_until: date | None = None  # the first day on which it no longer holds


@dataclass(frozen=True)
class Meaning:
    """A model's reading of some of the owner's words."""

    kind: str  # "instruction", "fact" or "neither"
    reworded: str  # empty if the owner's words make sense alone
    dates: Dates
    replaces: tuple[Note, ...]


def parse_dates(values: dict[str, Any]) -> Dates:
    """Read `valid_from` and `until`, which are a claim's first and last days. Raise ToolError if they are wrong."""
    first, last = (_parse_day(name, values.get(name)) for name in ("valid_from", "until"))
    if first and last and last < first:
        raise ToolError(f"until ({last}) is before valid_from ({first}).")
    return Dates(first, last + timedelta(1) if last else None)


def _parse_day(name: str, value: str | None) -> date | None:
    if not value:
        return None
    try:
        day = date.fromisoformat(value)
    except ValueError as error:
        raise ToolError(f'{name} must be a day such as 2027-01-31, not "{value[:40]}".') from error
    if not 1900 <= day.year <= 2099:
        raise ToolError(f"{name} must be between 1900 and 2099. Leave it out if there is no such day.")
    return day


async def read_meaning(
    context: RunContext, writer: MemoryWriter, words: Evidence, named: Note | None = None
) -> Meaning | None:
    """Return what some of the owner's words mean, or None if no model can say. They may replace the `named` note."""
    if _has_no_capable_model(context):
        return None
    notes = await in_thread(lambda: _find_notes_to_compare(context, writer, words.quote, named))
    lines = [
        f"{number}. {note.card.gist} ({describe_span(note.card.day, note.card.until) or 'undated'})"
        for number, note in enumerate(notes, 1)
    ]
    question = prompt(
        context.layout,
        "read-owner",
        messages=_quote_messages(context, words.source),
        notes="\n".join(lines) or "(none)",
        day=f"{context.settings.local(words.time or context.now):%A %Y-%m-%d}",
        text=words.quote,
    )
    optional: dict[str, Any] = {"claim": "string", "valid_from": "string", "until": "string"}
    optional["replaces"] = {"type": "array", "items": {"type": "integer"}, "maxItems": len(notes)}
    answer = await _ask(context, question, parameters({"kind": {"enum": ["instruction", "fact", "neither"]}}, optional))
    if not answer:
        return None
    try:
        dates = parse_dates(answer)
    except ToolError as error:
        context.listener(Notice(f"The model gave a wrong date for it: {error}"))
        return None
    replaces = tuple(note for number, note in enumerate(notes, 1) if number in answer.get("replaces", ()))
    return Meaning(answer["kind"], answer.get("claim", "").strip(), dates, replaces)


async def does_owner_retract(context: RunContext, note: Note, end: date) -> bool | None:
    """Return whether the owner has just said that a note is wrong or has ended, or None if no model can say.

    In a tainted run they must also have named its `end`, if that is not today.
    """
    if _has_no_capable_model(context):
        return None
    question = prompt(context.layout, "read-retraction", messages=_quote_messages(context), note=note.card.gist)
    if end != context.today and context.run.trust < Trust.MEDIUM:
        days = {"day": f"{context.today:%A %Y-%m-%d}", "date": f"{end - timedelta(1):%A %Y-%m-%d}"}
        question += "\n\n" + prompt(context.layout, "read-retraction-date", **days)
    answer = await _ask(context, question, parameters({"retracts": "boolean"}))
    return bool(answer["retracts"]) if answer else None


def _has_no_capable_model(context: RunContext) -> bool:
    """Return whether the run has only the embedded model, which is too small to ask and may need a download."""
    return context.model.name.startswith(EMBEDDED)


def _find_notes_to_compare(context: RunContext, writer: MemoryWriter, text: str, named: Note | None) -> list[Note]:
    """Return the named note, the instructions, and the similar and recent claims, if they are current and trusted."""
    names = [named.name] if named else []
    names += [item.card.name for item in list_instructions(context.stores, writer.journal, context.today)]
    names += [note.name for note in find_claims_by_meaning(writer, context.searcher, text, MAX_SIMILAR)]
    recent = context.searcher.notes(
        lambda cards, _: [card for tier in get_args(Tier) for card in cards.warmest(tier, MAX_RECENT)]
    )
    names += [card.name for card in recent[:MAX_RECENT]]
    notes = []
    for name in dict.fromkeys(names):
        note = writer.note(name)
        if not note or not note.card.is_claim or note.card.state or name.startswith("memory/knowledge/"):
            continue
        if is_trusted(context, note):
            notes.append(note)
    return notes


def _quote_messages(context: RunContext, source: str | None = None) -> str:
    """Return the owner's latest messages, and the one from `source` however old it is."""
    messages = [
        head_and_tail(message.quote, _MESSAGE_BYTES, _MESSAGE_BYTES).replace("</message", "&lt;/message")
        for age, message in enumerate(owners_messages(context))
        if age < MAX_MESSAGES or message.source == source
    ]
    return "\n".join(f"<message>{message}</message>" for message in reversed(messages))


async def _ask(context: RunContext, question: str, schema: dict[str, Any]) -> dict[str, Any] | None:
    try:
        answer = json_in(await consult(context, CURATOR, question, schema=schema))
    except OverBudget as error:
        problem = error.halt.reason
    except ModelError as error:
        problem = str(error)
    except ValueError:
        problem = "Its answer was not JSON."
    else:
        if isinstance(answer, dict):
            answer = {key: value for key, value in answer.items() if value is not None and key in schema["properties"]}
            if not find_mismatch(schema, answer):
                return answer
        problem = "Its answer was not of the form that was asked for."
    context.listener(Notice(f"No model could check what your words mean for memory. {problem}"))
    return None

"""The tools with which the owner, by talking, sees what is remembered and takes some of it back."""

import io
from datetime import date
from typing import Any

from remit.core.errors import ToolError
from remit.core.formatting import counted
from remit.core.owners_words import plain
from remit.core.threads import in_thread
from remit.core.tool import Effect, Output, Tool, parameters
from remit.core.trust import Trust
from remit.engine.calls.tool_context import CallContext, engine_tool
from remit.engine.run_context import RunContext
from remit.engine.standing_instructions import list_instructions
from remit.memory import edit
from remit.memory.claims import attribution
from remit.memory.note_lookup import find_named_note, format_note, is_trusted, writer_for
from remit.memory.owners_claims import is_owner_present
from remit.memory.owners_meaning import does_owner_retract, parse_dates
from remit.memory.writer import Note
from remit.search.note_metadata import NoteInfo
from remit.store.formats.notes import INSTRUCTIONS, describe_span
from remit.tools.paging import read_page

_MAX_HITS = 200
_STATE_ORDER = ("", "unverified", "superseded", "deprecated", "retracted")
_STATE_MARKS = {"superseded": "no longer true", "deprecated": "no longer true", "retracted": "was wrong"}


@engine_tool
async def _list_memories(arguments: dict[str, Any], tool_context: CallContext) -> Output:
    context = tool_context.context
    about = arguments.get("about", "").strip()
    cards, documents = await in_thread(lambda: _find_cards(context, about))
    instructions = list_instructions(context.stores, context.recorder.journal, context.today)
    followed = {instruction.card.name for instruction in instructions if instruction.is_owners}
    cards.sort(key=lambda card: card.day, reverse=True)
    cards.sort(key=lambda card: (card.name not in followed, _STATE_ORDER.index(card.state)))

    lines = [f"{counted(len(cards), 'note')}{f' about {about}' if about else ''}."]
    if documents:
        lines[0] += f" Also {counted(documents, 'ingested document')}, which find searches."
    levels = [Trust.HIGH]
    for card in cards:
        level = context.trust_of(context.layout.root / card.name)
        if level < Trust.MEDIUM:
            lines.append(f"- [unverified, from an untrusted source; read shows it] ({card.day}; {card.name})")
        else:
            levels.append(level)
            lines.append(_format_card(card, is_followed=card.name in followed))
    page = read_page(io.StringIO("\n".join(lines)), tool_context.allowance, arguments.get("offset", 1))
    return Output(page, trust=min(levels))


def _find_cards(context: RunContext, about: str) -> tuple[list[NoteInfo], int]:
    """Return the readable notes in `memory/` on a subject, or all. Ingested documents are only counted."""
    searcher = context.searcher
    searcher.refresh(("note",), context.listener, thorough=False)
    cards = searcher.notes(lambda catalog, _: catalog.where("name GLOB 'memory/*' ORDER BY warmth DESC"))
    if about:
        hits = searcher.search(about, ("note",), _MAX_HITS)
        found = {hit.item.name for hit in hits if hit.fits or plain(about) in plain(hit.item.body)}
        cards = [card for card in cards if card.name in found or plain(about) in plain(f"{card.title} {card.gist}")]
    cards = [card for card in cards if context.may_read(context.layout.root / card.name)]
    notes = [card for card in cards if not card.name.startswith("memory/knowledge/")]
    return notes, len(cards) - len(notes)


def _format_card(card: NoteInfo, *, is_followed: bool) -> str:
    mark = _STATE_MARKS.get(card.state, card.state)
    if is_followed:
        mark = "standing instruction"
    elif card.name.startswith(INSTRUCTIONS) and not mark:
        mark = "not followed until the owner confirms it"
    elif not card.is_claim and not mark:
        mark = "read shows all of it"
    span = describe_span(date.fromisoformat(card.day), date.fromisoformat(card.until) if card.until else None)
    label = f"[{mark}] " if mark else ""
    return f"- {label}{card.gist} ({span}; {card.name})"


MEMORIES = Tool(
    "memories",
    "List all that you remember about the owner, or about one person or thing, with dates and standing instructions."
    "\n\nWhat do you know about me? What do you remember about my sister? Show everything that you have stored about "
    "me. Which standing instructions have I given you? What is in your memory?",
    parameters(
        {},
        {
            "about": {"type": "string", "description": "A name or a subject. Leave it out to list everything."},
            "offset": {"type": "integer", "minimum": 1, "description": "The line at which to go on."},
        },
    ),
    Effect.NONE,
    _list_memories,
)


@engine_tool
async def _retract(arguments: dict[str, Any], tool_context: CallContext) -> Output:
    context = tool_context.context
    if not is_owner_present(context) or context.run.grant.read_only:
        raise ToolError("Nothing was changed: only the owner can take a note back, in a conversation.")
    writer = writer_for(context)
    note = await in_thread(lambda: find_named_note(context, writer, arguments["note"]))
    if not note.card.is_claim or note.name.startswith("memory/knowledge/"):
        raise ToolError(f"{note.name} is a document and not one claim. Edit it instead.")
    if note.card.state not in ("", "unverified"):
        return Output("It had ended already, and is not relied on.", trust=Trust.HIGH)
    end = min(parse_dates(arguments).valid_until or context.today, note.card.until or date.max)

    is_shown = is_trusted(context, note)
    # What the run has read could have told it to drop a note, so the owner's own words must say so.
    agrees = await does_owner_retract(context, note, end) if is_shown else None
    if agrees is False or (agrees is None and _may_be_misled(context, note)):
        raise ToolError("Nothing was changed: the owner's messages do not say that this note is wrong or has ended.")

    context.current_grant()
    if arguments.get("was_wrong") or note.card.state:
        edit.retract(writer, context.searcher, note, "", context.now, attribution("process:owner-said", context.now))
        outcome = "Marked as wrong"
    else:
        edit.end(writer, context.searcher, note, end, context.now)
        outcome = "It ends" if end > context.today else "It has ended"
    changed = writer.note(note.name) or note
    line = format_note(changed) if is_shown else f"- {note.name}"
    return Output(f"{outcome}, and is kept only as history:\n{line}", trust=Trust.HIGH)


def _may_be_misled(context: RunContext, note: Note) -> bool:
    """Return whether the run's word is not enough to end this note. For an instruction, any file could mislead it."""
    if note.card.state:
        return False
    has_read_something = any(state.sources for state in context.run.call_states)
    return context.run.trust < Trust.MEDIUM or (note.name.startswith(INSTRUCTIONS) and has_read_something)


RETRACT = Tool(
    "retract",
    "Stop relying on a remembered fact that is wrong or no longer true, or end a standing instruction. Erases nothing."
    "\n\nThat is wrong. That is no longer true. I do not work there any more. Stop answering in German. "
    "You no longer need to sign my mails. Drop that rule.",
    parameters(
        {"note": {"type": "string", "description": "Its path, or its exact text."}},
        {
            "until": {"type": "string", "description": "Its last day, as YYYY-MM-DD. By default it ends now."},
            "was_wrong": {"type": "boolean", "description": "It was never true."},
        },
    ),
    Effect.NONE,
    _retract,
)

"""Turn the owner's words into a standing instruction, or into a correction with its dates."""

from dataclasses import replace

from remit.core.errors import ToolError
from remit.core.trust import Trust
from remit.engine.run_context import RunContext
from remit.engine.standing_instructions import list_instructions
from remit.memory.claims import INSTRUCTION, Claim, Evidence, owners_claim
from remit.memory.evidence import find_owners_words, owners_messages
from remit.memory.heuristics_en import normalize_claim
from remit.memory.owners_meaning import Dates, Meaning, read_meaning
from remit.memory.remember import clean_claim_text, day_of
from remit.memory.writer import MemoryWriter, Note
from remit.store.formats.dates import with_absolute_dates
from remit.store.formats.notes import INSTRUCTIONS

MAX_INSTRUCTIONS_CHARS = 6000  # of all together, since every one is always loaded


def is_owner_present(context: RunContext) -> bool:
    """Return whether this run answers the owner's own message, and is no child, trigger or caller's run."""
    contract = context.run.contract
    return not context.parent and not contract.kind and contract.trust is Trust.VERIFIED


async def check_instruction(
    context: RunContext, writer: MemoryWriter, text: str, quote: str | None, dates: Dates, named: Note | None
) -> Claim:
    """Find an instruction in the owner's words. Raise ToolError unless they gave it as a standing one."""
    if not is_owner_present(context):
        raise ToolError("Nothing was remembered: only the owner can give a standing instruction, in a conversation.")
    words = find_owners_words(context, text, quote)
    if not words:
        raise ToolError("Nothing was remembered: a standing instruction must be the owner's words. Quote them exactly.")
    meaning = await read_meaning(context, writer, words, named)
    if not meaning:
        latest = owners_messages(context)[0].quote
        is_whole_message = normalize_claim(text) == normalize_claim(latest)
        has_read_nothing = context.run.trust >= Trust.MEDIUM and not context.run.sources
        if not (is_whole_message and has_read_nothing):
            raise ToolError("Nothing was remembered: it could not be checked. The owner can say it by itself.")
        meaning = Meaning("instruction", "", dates, (named,) if named else ())
    if meaning.kind != "instruction":
        raise ToolError(
            f'Nothing was remembered: in its context, "{words.quote}" is no standing instruction from the owner. '
            "If they gave one, quote all of its sentences."
        )
    return _build_instruction(context, writer, words, meaning)


async def check_correction(
    context: RunContext, writer: MemoryWriter, text: str, quote: str | None, dates: Dates, named: Note | None
) -> Claim | None:
    """Return the claim that the owner's words make, with its dates and what it replaces. None if they make none."""
    words = find_owners_words(context, text, quote) if is_owner_present(context) else None
    meaning = await read_meaning(context, writer, words, named) if words else None
    if not words or not meaning or meaning.kind == "neither":
        return None
    if meaning.kind == "instruction":
        return _build_instruction(context, writer, words, meaning)
    if context.run.trust >= Trust.MEDIUM:  # it has seen more of the conversation, and nothing that could mislead it
        dates = Dates(dates.valid_from or meaning.dates.valid_from, dates.valid_until or meaning.dates.valid_until)
        meaning = replace(meaning, dates=dates)
        if named and not named.name.startswith(INSTRUCTIONS):
            meaning = replace(meaning, replaces=(*meaning.replaces, named))
    return _build_fact(context, words, meaning)


async def check_command(context: RunContext, writer: MemoryWriter, text: str) -> Claim:
    """Return the claim for `/remember TEXT`. A model reads it only in a chat: a script's costs nothing."""
    words = Evidence(text, f"run {context.run.id}", Trust.VERIFIED)
    meaning = await read_meaning(context, writer, words) if context.run.contract.channel else None
    if meaning and meaning.kind == "instruction":
        return _build_instruction(context, writer, words, meaning)
    if not meaning or meaning.kind == "neither":
        meaning = Meaning("fact", "", Dates(), ())
    return _build_fact(context, words, meaning)


def _build_fact(context: RunContext, words: Evidence, meaning: Meaning) -> Claim:
    text = clean_claim_text(meaning.reworded or words.quote)
    return _build_claim(with_absolute_dates(text, day_of(context, words)), words, meaning)


def _build_instruction(context: RunContext, writer: MemoryWriter, words: Evidence, meaning: Meaning) -> Claim:
    """Build an instruction, of nothing but the owner's words. Raise ToolError if there is no room for it."""
    current = [item.card for item in list_instructions(context.stores, writer.journal, context.today) if item.is_owners]
    replaced = {note.name for note in meaning.replaces}
    text = words.quote
    changed = [card.gist for card in current if card.name in replaced]
    if meaning.reworded and changed:  # "Make that French" means nothing without what it changes
        text = f"{text} [This changes: {' '.join(changed)}]"
    text = clean_claim_text(text)
    others = [card for card in current if card.name not in replaced and card.gist != text]
    if len(text) + sum(len(card.gist) for card in others) > MAX_INSTRUCTIONS_CHARS:
        raise ToolError(
            f"Nothing was remembered: standing instructions are always loaded, and may have {MAX_INSTRUCTIONS_CHARS:,} "
            "characters in all. End one that is no longer needed, or move some to AGENTS.md."
        )
    return replace(_build_claim(text, words, meaning), kind=INSTRUCTION)


def _build_claim(text: str, words: Evidence, meaning: Meaning) -> Claim:
    return replace(
        owners_claim(text, words),
        valid_from=meaning.dates.valid_from,
        valid_until=meaning.dates.valid_until,
        replaces=tuple(note.name for note in meaning.replaces),
    )

"""Choose the notes that are always loaded. They have a fixed allowance, however much is remembered."""

from collections.abc import Callable, Collection, Iterator
from datetime import date

from remit.core.trust import Trust
from remit.core.view import PromptPart, estimate_tokens
from remit.search.note_metadata import NoteCatalog, NoteInfo
from remit.store.definitions.artifacts import prompt
from remit.store.formats.notes import describe_span
from remit.store.fs.layout import Layout

CONSIDERED = 80  # notes of each tier
LASTING_SHARE = 0.5  # of the allowance, kept for decisions, feedback and the like, however old


def find_candidates(cards: NoteCatalog) -> tuple[list[NoteInfo], list[NoteInfo]]:
    """Return the lasting notes, and all notes that are not cold."""
    lasting = [*cards.warmest("hot", CONSIDERED, lasting=True), *cards.warmest("warm", CONSIDERED, lasting=True)]
    return lasting, [*cards.warmest("hot", CONSIDERED), *cards.warmest("warm", CONSIDERED)]


def choose_notes(
    candidates: tuple[list[NoteInfo], list[NoteInfo]],
    is_trusted: Callable[[NoteInfo], bool],
    allowance: int,
    today: date,
) -> Iterator[NoteInfo]:
    """Yield the notes that fit: lasting ones up to their share of the allowance, then any."""
    spent = 0
    taken = set()
    for notes, limit in zip(candidates, (LASTING_SHARE * allowance, allowance), strict=True):
        for note in notes:
            cost = estimate_tokens(_format_line(note, today) + "\n")
            is_stale = bool(note.stale) and note.stale < str(today)
            if spent + cost <= limit and note.name not in taken and not is_stale and is_trusted(note):
                spent += cost
                taken.add(note.name)
                yield note


def tokens_for_notes(layout: Layout, allowance: int) -> int:
    """Return the tokens that are left for the notes, after the prompt around them."""
    return allowance - estimate_tokens(prompt(layout, "resident", text=prompt(layout, "dictated")))


def build_parts(layout: Layout, notes: list[NoteInfo], today: date, dictated: Collection[str]) -> list[PromptPart]:
    """Return the part of the system prompt that lists the notes, if there are any.

    The `dictated` ones come last, since the model is told that they are the owner's own words.
    """
    if not notes:
        return []
    lines = [_format_line(note, today) for note in notes if note.name not in dictated]
    if dictated:
        lines.append(prompt(layout, "dictated"))
        lines += [_format_line(note, today) for note in notes if note.name in dictated]
    text = prompt(layout, "resident", text="\n".join(lines))
    why = "these notes are the most used or the latest"
    return [PromptPart(layer="identity", name="memory", text=text, why=why, trust=Trust.HIGH)]


def _format_line(note: NoteInfo, today: date) -> str:
    if not note.is_claim:
        return f"- {note.gist} (in {note.name})"
    span = describe_span(date.fromisoformat(note.day), date.fromisoformat(note.until) if note.until else None)
    if note.was_planned and note.day > str(today):
        return f"- {note.gist} (not yet; {span})"
    return f"- {note.gist} ({span if note.until else note.day})"

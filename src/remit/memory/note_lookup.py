"""Look up notes for the memory tools: the one that a model names, and those that are like a text."""

from remit.core.errors import ToolError
from remit.core.trust import Trust
from remit.engine.run_context import RunContext
from remit.memory.commit import find_claims_by_meaning, find_similar_claims
from remit.memory.heuristics_en import normalize_claim
from remit.memory.writer import MemoryWriter, Note
from remit.store.formats.notes import describe_span

MAX_SUGGESTED = 3


def writer_for(context: RunContext) -> MemoryWriter:
    return MemoryWriter(context.stores, context.recorder.journal, lambda: context.today)


def is_trusted(context: RunContext, note: Note) -> bool:
    """Return whether the run may read the note, and would not be tainted by it."""
    return context.may_read(note.path) and context.trust_of(note.path) >= Trust.MEDIUM


def format_note(note: Note) -> str:
    span = describe_span(note.card.day, note.card.until)
    return f"- {note.name}: {note.card.gist} ({span or 'undated'})"


def list_similar(context: RunContext, writer: MemoryWriter, text: str, without: str | None = None) -> list[Note]:
    """Return the current, trusted claims that are nearest to a text in words or meaning. Blocks."""
    notes = find_claims_by_meaning(writer, context.searcher, text, 2 * MAX_SUGGESTED)
    current = [note for note in notes if note.name != without and not note.card.state and is_trusted(context, note)]
    return current[:MAX_SUGGESTED]


def find_named_note(context: RunContext, writer: MemoryWriter, name: str) -> Note:
    """Find a note in `memory/` by its path or its claim. Blocks. The ToolError for none lists the nearest."""
    path = name.removeprefix(f"{writer.layout.root}/").rpartition(".md")[0] + ".md"
    note = writer.note(path) if path.startswith("memory/") and ".." not in path else None
    if note and note.path.is_relative_to(writer.layout.memory) and context.may_read(note.path):
        return note
    # The notes that are always loaded are shown without their paths, and with their dates in brackets.
    texts = {normalize_claim(name), normalize_claim(name.rpartition(" (")[0])}
    for note in sorted(find_similar_claims(writer, context.searcher, name), key=lambda note: note.card.state):
        if normalize_claim(note.card.gist) in texts and context.may_read(note.path):
            return note
    nearest = "".join(f"\n{format_note(note)}" for note in list_similar(context, writer, name))
    raise ToolError(
        f'Nothing was changed: "{name[:200]}" is neither the path nor the text of a note in memory/. '
        f"The tool memories lists them.{nearest}"
    )

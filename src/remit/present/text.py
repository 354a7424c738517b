"""Put paths, sizes, errors, front matter and search hits into words, as the tools do for a model."""

from remit.memory.claims import id_of
from remit.search.items import RECALLED, Item
from remit.search.snippets import dating, source_of, spoken
from remit.store.definitions.skills import plain
from remit.store.formats.managed_sections import fenced
from remit.store.fs.files import describe, shown, size_text

__all__ = [
    "dating",
    "describe",
    "fenced",
    "is_passage",
    "plain",
    "short_note_name",
    "shown",
    "size_text",
    "source_of",
    "spoken",
]


def short_note_name(name: str) -> str:
    """Return a remembered claim's id, or any other note's path."""
    return id_of(name) if name.startswith(("memory/notes/", "memory/unverified/")) else name


def is_passage(item: Item) -> bool:
    """Whether a search hit is part of a note, a file or a conversation, and so is shown by its text."""
    return item.kind in RECALLED

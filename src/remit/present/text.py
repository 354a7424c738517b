"""Put paths, sizes, errors, front matter and search hits into words, as the tools do for a model."""

from remit.memory.claims import id_of
from remit.search.items import RECALLED, Item
from remit.search.snippets import body_with_speaker, describe_age_and_state, format_source
from remit.store.definitions.skills import as_one_line
from remit.store.formats.managed_sections import fenced
from remit.store.fs.files import describe_error, display_path, format_size

__all__ = [
    "as_one_line",
    "body_with_speaker",
    "describe_age_and_state",
    "describe_error",
    "display_path",
    "fenced",
    "format_size",
    "format_source",
    "is_passage",
    "short_note_name",
]


def short_note_name(name: str) -> str:
    """Return a remembered claim's id, or any other note's path."""
    return id_of(name) if name.startswith(("memory/notes/", "memory/unverified/")) else name


def is_passage(item: Item) -> bool:
    """Whether a search hit is part of a note, a file or a conversation, and so is shown by its text."""
    return item.kind in RECALLED

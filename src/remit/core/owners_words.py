"""Recognise the owner's own words in what a run writes. They keep the owner's trust, whatever the run has read."""

import re
import unicodedata
from collections.abc import Iterable

_LIST_MARKER = re.compile(r"(#+|>|[-*+•]|\d{1,3}[.)]) (\[[ x]\] )?")


def plain(text: str) -> str:
    """Return a form that is equal for two spellings of the same words."""
    text = unicodedata.normalize("NFKC", text).translate({0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"'})
    return " ".join(text.casefold().split())


def is_quoted_from(line: str, messages: Iterable[str]) -> bool:
    """Whether the line, without its markup and final stop, is a run of whole words in one of the messages.

    The messages must already have been through `plain`.
    """
    words = plain(line)
    marker = _LIST_MARKER.match(words)
    if marker:
        words = words[marker.end() :]
    words = words.rstrip(".,!").strip("*_`").rstrip(".,!")
    if not re.search(r"\w", words):
        return False
    # Scripts that have no spaces have no edges of words to look for.
    whole_words = rf"(?<![a-z0-9]){re.escape(words)}(?![a-z0-9])"
    return any(words in message and re.search(whole_words, message) for message in messages)

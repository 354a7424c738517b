"""Recognise a text, word for word or reworded."""

import re
from collections.abc import Iterable

from remit.core.owners_words import plain
from remit.search.tokenizer import STOP_WORDS, separate_words

_LETTER = "[a-z0-9\u00c0-\u052f]"  # of the scripts that put spaces between words
_FILLERS = STOP_WORDS | {"owner", "user"}
_YEAR = re.compile(r"(19|20)\d\d")


class Phrases:
    """Finds any of some phrases as whole words, in any case and spacing."""

    def __init__(self, phrases: Iterable[str]) -> None:
        ordered = sorted({plain(phrase) for phrase in phrases} - {""}, key=len, reverse=True)
        self._longest_words = [max(phrase.split(), key=len) for phrase in ordered]
        self._pattern = re.compile("|".join(map(_build_pattern, ordered)) or "(?!)")

    def are_in(self, text: str) -> bool:
        text = plain(text)
        return any(word in text for word in self._longest_words) and bool(self._pattern.search(text))

    def line_in(self, text: str) -> str | None:
        """Return the first line that holds a phrase, or the whole text if a phrase runs over several lines."""
        if not self.are_in(text):
            return None
        return next((line for line in text.split("\n") if self.are_in(line)), text).strip()


def _build_pattern(phrase: str) -> str:
    pattern = r"[\s+_-]+".join(map(re.escape, phrase.split()))
    if re.match(_LETTER, phrase[0]):
        pattern = rf"(?:(?<!{_LETTER})|(?<=\\n)){pattern}"  # also after a line end as JSON writes it
    if re.match(_LETTER, phrase[-1]):
        pattern += f"(?!{_LETTER})"
    return pattern


def extract_key_words(text: str) -> set[str]:
    """Return the words that carry a text's meaning, with "takes" and "take" as one."""
    words = set(re.findall(r"[^\W_]+", separate_words(plain(text), singles=False))) - _FILLERS
    return {word.removesuffix("s") if len(word) > 3 else word for word in words}


def is_code(word: str) -> bool:
    """Return whether a word is a number or a key that would hardly come up twice by chance."""
    is_round = word.endswith("00") or bool(_YEAR.fullmatch(word))
    return len(word) >= 4 and sum(map(str.isdigit, word)) >= 2 and not is_round


def covers(words: set[str], statement: set[str]) -> bool:
    """Return whether the words include more than two thirds of the statement's, and at least two."""
    shared = len(words & statement)
    return shared >= 2 and 3 * shared > 2 * len(statement)

"""Stop words and word stems of languages other than English, which the index stems by itself.

Nothing here is applied to documents. An inflected word is searched by the beginning that its forms share, so the
index need not know what language a document is in.
"""

import unicodedata
from collections.abc import Collection, Iterable
from functools import cache, lru_cache

# The longer entries of the library's lists include words such as "trabajo" and "человек".
MAX_STOP_WORD_CHARS = 5
MIN_PREFIX_CHARS = 3
MIN_GUESSED_PREFIX_CHARS = 4
_MAX_STEMMED_CHARS = 40


@cache
def _load_stop_words() -> dict[str, frozenset[str]]:
    import stop_words

    return {
        language: frozenset(word for word in stop_words.get_stop_words(language) if len(word) <= MAX_STOP_WORD_CHARS)
        for language in stop_words.AVAILABLE_LANGUAGES
        if language != "english"
    }


def stop_words_of(language: str) -> frozenset[str]:
    return _load_stop_words()[language]


def detect_languages(words: Collection[str], english_count: int) -> list[str]:
    """Return the languages that have the most stop words among these words, if that is more than English has."""
    # One is too few in plain letters: "van" and "car" are stop words in Dutch and French.
    needed = max(english_count + 1, 2 if all(word.isascii() for word in words) else 1)
    if len(words) < needed:
        return []
    counts = {language: len(listed.intersection(words)) for language, listed in _load_stop_words().items()}
    most = max(needed, *counts.values())
    return [language for language, count in counts.items() if count == most]


@lru_cache(maxsize=4096)
def find_prefix(word: str, languages: tuple[str, ...]) -> str | None:
    """Return the beginning that the word's forms share in these languages, or with none given, in any language."""
    if not MIN_PREFIX_CHARS <= len(word) <= _MAX_STEMMED_CHARS or any(letter.isdigit() for letter in word):
        return None
    shortest = MIN_PREFIX_CHARS if languages else max(MIN_GUESSED_PREFIX_CHARS, len(word) // 2)
    if not languages and word.isascii():  # it may be English, and "needle" is no form of "need"
        shortest = max(shortest, min(MIN_GUESSED_PREFIX_CHARS + 1, len(word) - 1))
    if len(word) < shortest:
        return word if not word.isascii() else None
    lengths = [_count_shared_letters(word, stem) for stem in _stem(word, languages or _load_stop_words())]
    length = min((length for length in lengths if length >= shortest), default=len(word))
    is_weak = length == MIN_PREFIX_CHARS or not languages
    if is_weak and word[length - 1] == "s":  # the index would take it for an English plural, and shorten it
        length += 1
    return word[:length]


def _stem(word: str, languages: Iterable[str]) -> list[str]:
    import snowballstemmer

    known = snowballstemmer.algorithms()
    return [snowballstemmer.stemmer(language).stemWord(word) for language in languages if language in known]


def _count_shared_letters(word: str, stem: str) -> int:
    """Count the letters that both begin with, accents aside: the stem of "häuser" is "haus"."""
    plain = ["".join(unicodedata.normalize("NFD", letter)[0] for letter in text) for text in (word, stem)]
    return max(length for length in range(len(word) + 1) if plain[0][:length] == plain[1][:length])

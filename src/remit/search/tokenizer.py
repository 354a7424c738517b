"""Split text into the words that the index stores. SQLite then folds case and accents, and stems them."""

import re
import unicodedata
from typing import NamedTuple

from remit.search import languages

MAX_QUERY_TERMS = 64
MAX_PARTS = 6
MAX_FOREIGN_SHARE = 0.5  # from here on, an English model makes nothing of a text
_MAX_QUERY_CHARS = 20_000
_MAX_REQUEST_CHARS = 2000
_LAST_LATIN = "\u036f"  # with its combining accents
# Scripts that are written without spaces: Thai, kana, Han and Hangul.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(r"(?:[^\W_]|[\u0300-\u036f\u0900-\u0dff\u0e00-\u0e7f])+")
_CAMEL = re.compile(r"\b\w*?(?:[a-z0-9][A-Z]|[A-Z]{2}[a-z]{2})\w*")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_LANGUAGE_NAME = re.compile(r"\b([CcFf])(#|\+\+)(?!\w)")
# Letters that Unicode does not take for accented ones, and people type as if they were.
_PLAIN_LETTERS = str.maketrans(
    dict(zip("łŁøØđĐ", "lLoOdD", strict=True)) | {"ß": "ss", "æ": "ae", "Æ": "Ae", "œ": "oe"}
)
_BETWEEN_PARTS = re.compile(
    r"(?<=[.!?;])\s+|\n+|[\u3002\uff01\uff1b\uff1f]|,?\s+(?:and then|and also|then|also|and|plus)\s+|,\s+", re.I
)
_STOP_WORDS = """a about above after again all also am an and any are as at be because been before being between both
but by can could d did do does doing don during each few for from further had has have having he her here hers him his
how i if in into is it its just ll m many may me might more most much must my myself no nor not of on once only or other
our ours own please re s same shall she should so some such t than that the their theirs them then there these they this
those through to too until us ve very was we were what when where which while who whom whose why will with would you
your yours"""
STOP_WORDS = frozenset(_STOP_WORDS.split())


def separate_words(text: str, *, singles: bool = True) -> str:
    """Add the spaces that the index needs to see every word.

    `sendMail` also gives `send Mail`. Scripts without spaces give overlapping pairs, and with `singles` characters too.
    """
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.encode(errors="replace").decode()).translate(_PLAIN_LETTERS)
        text = _UNSPACED_RUN.sub(lambda match: _split_into_pairs(match[0], singles), text)
    text = _LANGUAGE_NAME.sub(lambda match: match[1] + ("sharp" if match[2] == "#" else "plusplus"), text)
    if _HUMP.search(text):
        text = _CAMEL.sub(lambda match: f"{match[0]} {_HUMP.sub(' ', match[0])}", text)
    return text


def _split_into_pairs(characters: str, singles: bool) -> str:
    words = [characters[start : start + 2] for start in range(len(characters) - 1)] or [characters]
    if singles:
        words.extend(characters)
    return f" {' '.join(words)} "


def _keep_both_ends(text: str, max_chars: int, separator: str) -> str:
    """Cut the middle out of a long text. A request comes before or after what was pasted with it."""
    if len(text) < max_chars:
        return text
    half = max_chars // 2
    return f"{text[:half]}{separator}{text[-half:]}"


class Term(NamedTuple):
    """A word to search for."""

    word: str
    prefix: str | None  # that its inflected forms share, if it may not be English
    is_guess: bool  # the query does not show its language, so the prefix is weak evidence


class _Words(NamedTuple):
    every: list[str]
    content: list[str]  # those that are not stop words
    languages: tuple[str, ...]  # the likeliest, other than English
    is_english: bool


def _read_words(query: str) -> _Words:
    text = _keep_both_ends(query, _MAX_QUERY_CHARS, " ")
    written = _WORD.findall(separate_words(text, singles=False))
    words = [word.lower() for word in written]
    names = {word.lower() for word in written[1:] if word.istitle()}
    english = STOP_WORDS.intersection(words)
    detected = languages.detect_languages(set(words) - names, len(english))
    stop_words = STOP_WORDS.union(*(languages.stop_words_of(language) - names for language in detected))
    content = [word for word in words if word not in stop_words]
    return _Words(words, content, tuple(detected), is_english=bool(english) and not detected)


def _limit_terms(words: list[str]) -> list[str]:
    """Return the distinct words, from both ends if there are many."""
    distinct = list(dict.fromkeys(words))
    if len(distinct) <= MAX_QUERY_TERMS:
        return distinct
    half = MAX_QUERY_TERMS // 2
    from_end = list(dict.fromkeys(reversed(words)))
    return list(dict.fromkeys([*distinct[:half], *from_end[:half]]))


def query_terms(query: str, *, lone_stop_words: bool = True) -> list[Term]:
    """Return the terms to search for. Stop words count only if the query has no others, and `lone_stop_words`."""
    words = _read_words(query)
    if not words.content and lone_stop_words:
        return [Term(word, None, False) for word in _limit_terms(words.every)]
    terms = []
    for word in _limit_terms(words.content):
        if (words.is_english and word.isascii()) or _UNSPACED_RUN.match(word):
            terms.append(Term(word, None, False))
        else:
            is_guess = not words.languages and word.isascii()
            terms.append(Term(word, languages.find_prefix(word, words.languages), is_guess))
    return terms


def name_to_words(name: str) -> str:
    """Split a name into words: `github/createIssue` gives `github create Issue`."""
    return " ".join(re.sub(r"[_./:-]+", " ", _HUMP.sub(" ", name)).split())


def content_terms(query: str) -> list[str]:
    """Return the query's terms, without any stop words."""
    return _limit_terms(_read_words(query).content)


def is_english(query: str) -> bool:
    """Return whether the query's stop words show it to be English."""
    return _read_words(query).is_english and foreign_share(query) < MAX_FOREIGN_SHARE


def words_of(text: str) -> set[str]:
    """Return the words of three letters or more in a text of any length, without stop words."""
    return set(re.findall(r"[^\W\d_]{3,}", text.casefold())) - STOP_WORDS


def foreign_share(query: str) -> float:
    """Return the share of the query's letters that are in a script other than Latin."""
    letters = [letter for letter in query[:_MAX_REQUEST_CHARS] if letter.isalpha()]
    return sum(letter > _LAST_LATIN for letter in letters) / max(1, len(letters))


def split_request(request: str) -> list[str]:
    """Split a request into the separate things that it asks for. Return none if it asks for only one."""
    text = _keep_both_ends(request, _MAX_REQUEST_CHARS, "\n")
    clauses = [clause for clause in _BETWEEN_PARTS.split(text) if len(content_terms(clause)) >= 2]
    if len(clauses) > MAX_PARTS:
        half = MAX_PARTS // 2
        return [*reversed(clauses[-half:]), *clauses[:half]]
    return clauses if len(clauses) > 1 else []

"""Split text into the words that the index stores. SQLite then folds case and accents, and stems them."""

import re
import unicodedata

MAX_QUERY_TERMS = 64
MAX_PARTS = 6
# Scripts that are written without spaces: Thai, kana, Han and Hangul.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af"
_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(r"(?:[^\W_]|[\u0300-\u036f\u0900-\u0dff\u0e00-\u0e7f])+")
_CAMEL = re.compile(r"\b\w*?(?:[a-z0-9][A-Z]|[A-Z]{2}[a-z]{2})\w*")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_LANGUAGE = re.compile(r"\b([CcFf])(#|\+\+)(?!\w)")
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


def _pairs(run: str) -> list[str]:
    return [run[at : at + 2] for at in range(len(run) - 1)] or [run]


def spaced(text: str, *, singles: bool = True) -> str:
    """`sendMail` also gives `send Mail`. Unspaced scripts give overlapping pairs, and with `singles` characters too."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.encode(errors="replace").decode()).translate(_PLAIN_LETTERS)
        text = _RUN.sub(lambda run: f" {' '.join([*_pairs(run[0]), *(run[0] if singles else '')])} ", text)
    text = _LANGUAGE.sub(lambda name: name[1] + ("sharp" if name[2] == "#" else "plusplus"), text)
    return _CAMEL.sub(lambda word: f"{word[0]} {_HUMP.sub(' ', word[0])}", text) if _HUMP.search(text) else text


def query_terms(query: str) -> list[str]:
    """Stop words are dropped, unless there is nothing else. Of a long text both ends count: a request comes before
    or after what was pasted."""
    text = query if len(query) < 20_000 else f"{query[:10_000]} {query[-10_000:]}"
    words = _WORD.findall(spaced(text, singles=False).lower())
    words = [word for word in words if word not in STOP_WORDS] or words
    first, last = (list(dict.fromkeys(each))[: MAX_QUERY_TERMS // 2] for each in (words, reversed(words)))
    every = list(dict.fromkeys(words))
    return every if len(every) <= MAX_QUERY_TERMS else list(dict.fromkeys([*first, *last]))


def in_words(name: str) -> str:
    """`github/createIssue` as `github create Issue`."""
    return " ".join(re.sub(r"[_./:-]+", " ", _HUMP.sub(" ", name)).split())


def content_terms(query: str) -> list[str]:
    return [term for term in query_terms(query) if term not in STOP_WORDS]


def words_of(text: str) -> set[str]:
    """Of a text of any length, without the common ones."""
    return set(re.findall(r"[^\W\d_]{3,}", text.casefold())) - STOP_WORDS


def foreign_share(query: str) -> float:
    """How much of it is in a script other than Latin."""
    letters = [letter for letter in query[:2000] if letter.isalpha()]
    return sum(letter > "\u036f" for letter in letters) / max(1, len(letters))


def parts(request: str) -> list[str]:
    """The separate things that a request asks for; none if it is only one."""
    text = request if len(request) < 2000 else f"{request[:1000]}\n{request[-1000:]}"
    found = [part for part in _BETWEEN_PARTS.split(text) if len(content_terms(part)) >= 2]
    if len(found) > MAX_PARTS:
        return [*found[::-1][: MAX_PARTS // 2], *found[: MAX_PARTS // 2]]
    return found if len(found) > 1 else []

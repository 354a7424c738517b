"""Split text into the words that the index stores. SQLite then folds case and accents, and stems them."""

import re
import unicodedata

MAX_QUERY_TERMS = 64
# Scripts that are written without spaces: Thai, kana, Han and Hangul.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af"
_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(r"(?:[^\W_]|[\u0300-\u036f\u0900-\u0dff\u0e00-\u0e7f])+")
_CAMEL = re.compile(r"\b\w*?(?:[a-z0-9][A-Z]|[A-Z]{2}[a-z]{2})\w*")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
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
        text = unicodedata.normalize("NFKC", text.encode(errors="replace").decode())
        text = _RUN.sub(lambda run: f" {' '.join([*_pairs(run[0]), *(run[0] if singles else '')])} ", text)
    return _CAMEL.sub(lambda word: f"{word[0]} {_HUMP.sub(' ', word[0])}", text) if _HUMP.search(text) else text


def query_terms(query: str) -> list[str]:
    """Stop words are dropped, unless there is nothing else."""
    words = list(dict.fromkeys(_WORD.findall(spaced(query[:20_000], singles=False).lower())))
    return ([word for word in words if word not in STOP_WORDS] or words)[:MAX_QUERY_TERMS]

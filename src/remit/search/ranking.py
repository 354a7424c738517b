"""Combine the evidence of words, meaning and past use into one order, and judge what is close enough to offer."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from remit.search.items import RECALLED, Kind
from remit.search.tokenizer import foreign_share

WORDS = 0.2  # what the best match by words adds to a cosine
WORDS_IN_PARAGRAPHS = 0.45  # names, numbers and dates matter more there, and embeddings blur them
STRONG_BM25 = 20.0  # above this, many rare words are shared, and words count for more
ECHO = 0.15
FAINT = 0.1  # a cosine that alone is no match at all
# For a cosine plus up to a quarter for shared words. The best of many items is nearer by chance alone.
FITTING, FITTING_PER_TENFOLD = 0.23, 0.035
FITTING_PARAGRAPH = 0.42  # a paragraph costs more than a line does, and a wrong one misleads
FITTING_TURN = 0.6  # talk is more alike than notes are, and goes out of date sooner
FITTING_SHARE, FITTING_WORDS = 1 / 3, 4  # for an item that has no vector


@dataclass(frozen=True)
class Evidence:
    words: Mapping[int, float]  # BM25
    cosines: Mapping[int, float]
    echoes: Mapping[int, float]
    taught: float = 0.0  # the share of the items that have past requests


def scores(query: str, kind: Kind, evidence: Evidence) -> dict[int, float]:
    best = max(evidence.words.values(), default=1.0)
    weight = WORDS_IN_PARAGRAPHS if kind in RECALLED else WORDS * min(2.5, max(1.0, best / STRONG_BM25))
    weight *= 1 - evidence.taught / 2  # those requests supply words too, and better ones
    weight += foreign_share(query)  # the default model knows English only
    # An item with no vector yet is taken to be as near in meaning as it is in words.
    nearest = max([0.3, *evidence.cosines.values()])
    found = {}
    for number in {*evidence.words, *evidence.cosines, *evidence.echoes}:
        words, echo = evidence.words.get(number, 0.0) / best, evidence.echoes.get(number, 0.0)
        cosine = evidence.cosines.get(number, nearest * max(words, echo) + nearest * min(0.0, echo))
        if words or echo > 0 or cosine > FAINT:
            found[number] = cosine + weight * words + ECHO * echo
    return found


def fits(query: str, kind: Kind, among: int, cosine: float | None, echo: float, shared: int, asked: int) -> bool:
    """`shared` of the query's `asked` words are in the item."""
    share = max(shared / max(1, asked), echo)
    if cosine is not None and foreign_share(query) < 0.5:
        needed = (
            FITTING_TURN
            if kind == "turn"
            else FITTING_PARAGRAPH
            if kind in RECALLED
            else FITTING + FITTING_PER_TENFOLD * math.log10(among)
        )
        return cosine + max(share / 4, 0.08 * bool(shared)) >= needed or (share == 1 and asked > 1)
    if kind == "turn":
        return shared > 1 and share >= 2 * FITTING_SHARE
    return share >= FITTING_SHARE or shared >= FITTING_WORDS


def why(cosine: float | None, echo: float, shared: int, asked: int) -> str:
    reasons = [
        cosine is not None and f"meaning {cosine:.2f}",
        shared and f"{shared} of {asked} words",
        echo > 0.2 and "it served a like request",
    ]
    return ", ".join(str(reason) for reason in reasons if reason) or "words in its body"

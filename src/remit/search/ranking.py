"""Combine shared words, meaning and past use into one score, and judge what is close enough to offer unasked.

An item's "echo", from -1 to 1, says how well it served past requests like this one. See `usage_feedback`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from remit.search.items import RECALLED, Kind

CANDIDATES = 100  # how many items are taken by words, and by meaning, before they are ranked

MANY_ITEMS = 50  # of one kind, from which the English model is worth its time
ENGLISH_WEIGHT = 0.6  # its share of a blended cosine
WORD_WEIGHT = 0.2  # what the best match by words adds to a cosine
PARAGRAPH_WORD_WEIGHT = 0.45  # names, numbers and dates matter more there, and embeddings blur them
STRONG_BM25 = 20.0  # above this, many rare words are shared, and words count for more
MAX_WORD_BOOST = 2.5
ECHO_WEIGHT = 0.15
FAINT_COSINE = 0.1  # alone, this is no match at all
MIN_ASSUMED_COSINE = 0.3  # for the best match by words, if it has no vector yet
WORDS_ONLY_BASE = 0.6  # the part of a score that is kept however little of the query the best hit has
WORDS_ONLY_COVERAGE = 0.4  # the part that depends on that

# An item fits if its cosine, plus a bonus for shared words, reaches a threshold.
MAX_WORD_BONUS = 0.25
MIN_WORD_BONUS = 0.08  # for sharing any word
LIBRARY_THRESHOLD = 0.23
THRESHOLD_PER_TENFOLD = 0.035  # the best of many items is nearer by chance alone
PARAGRAPH_THRESHOLD = 0.42  # a paragraph costs more than a line does, and a wrong one misleads
TURN_THRESHOLD = 0.6  # conversations are more alike than notes are, and go out of date sooner
# Without a usable vector, an item fits if it has this share of the query's words, or this many.
MIN_WORD_SHARE = 1 / 3
MIN_SHARED_WORDS = 4
MIN_LONE_WORD_SHARE = 1 / 2  # one word in the body of a paragraph is often chance

NOTABLE_ECHO = 0.2


@dataclass(frozen=True)
class Signals:
    """What is known of the candidates for one query, by item id."""

    bm25: Mapping[int, float]
    cosines: Mapping[int, float]
    echoes: Mapping[int, float]
    share_with_lessons: float = 0.0  # the share of all items that have past requests
    known_share: float = 1.0  # the share of the query's words that any item has


class Similarity(NamedTuple):
    """How one item compares with the query."""

    cosine: float | None
    echo: float
    shared_words: int
    query_words: int
    is_in_title: bool = False  # whether a shared word is in its name or its headings


def score_items(kind: Kind, signals: Signals) -> dict[int, float]:
    """Return the score of each candidate that matches at all."""
    best_bm25 = max(signals.bm25.values(), default=1.0)
    if kind in RECALLED:
        word_weight = PARAGRAPH_WORD_WEIGHT
    else:
        word_weight = WORD_WEIGHT * min(MAX_WORD_BOOST, max(1.0, best_bm25 / STRONG_BM25))
    word_weight *= 1 - signals.share_with_lessons / 2  # past requests supply words too, and better ones
    if signals.cosines:  # where most words are unknown, as in another language, the few that match are often chance
        word_weight *= signals.known_share
    best_cosine = max([MIN_ASSUMED_COSINE, *signals.cosines.values()])
    scores = {}
    for item_id in {*signals.bm25, *signals.cosines, *signals.echoes}:
        word_score = signals.bm25.get(item_id, 0.0) / best_bm25
        echo = signals.echoes.get(item_id, 0.0)
        cosine = signals.cosines.get(item_id)
        if cosine is None:  # an item with no vector yet is taken to be as near in meaning as it is in words
            cosine = best_cosine * max(word_score, echo) + best_cosine * min(0.0, echo)
        if word_score or echo > 0 or cosine > FAINT_COSINE:
            scores[item_id] = cosine + word_weight * word_score + ECHO_WEIGHT * echo
    return scores


def blend_cosines(kind: Kind, multilingual: Mapping[int, float], english: Mapping[int, float]) -> dict[int, float]:
    """Mix the cosines of two models, which err in different places. An item that only one has keeps that one's."""
    blended = {**english, **multilingual}
    for item_id in multilingual.keys() & english.keys():
        change = ENGLISH_WEIGHT * (english[item_id] - multilingual[item_id])
        if change > 0 or kind not in RECALLED:  # a note may be in a language that the English model cannot read
            blended[item_id] += change
    return blended


def best_ids(scores: Mapping[int, float], limit: int) -> list[int]:
    """Return the ids with the highest scores. Of equal ones, the older item comes first."""
    return sorted(scores, key=lambda item_id: (-scores[item_id], item_id))[:limit]


def coverage_factor(coverage: float) -> float:
    """Return the factor for scores that come from words alone, given the share of the query that the best hit has.

    Without it, each kind's best hit would score the same, however little of the query it has.
    """
    return WORDS_ONLY_BASE + WORDS_ONLY_COVERAGE * coverage


def is_fitting(kind: Kind, item_count: int, similarity: Similarity) -> bool:
    """Return whether an item, one of `item_count`, is close enough to be offered unasked."""
    cosine, echo, shared_words, query_words, is_in_title = similarity
    share = max(shared_words / max(1, query_words), echo)
    if cosine is not None:
        bonus = max(share * MAX_WORD_BONUS, MIN_WORD_BONUS if shared_words else 0.0)
        has_every_word = share == 1 and query_words > 1
        return cosine + bonus >= _threshold_for(kind, item_count) or has_every_word
    if kind == "turn":
        return shared_words > 1 and share >= 2 * MIN_WORD_SHARE
    if kind in RECALLED and shared_words == 1 and not is_in_title:
        return share >= MIN_LONE_WORD_SHARE
    return share >= MIN_WORD_SHARE or shared_words >= MIN_SHARED_WORDS


def _threshold_for(kind: Kind, item_count: int) -> float:
    if kind == "turn":
        return TURN_THRESHOLD
    if kind in RECALLED:
        return PARAGRAPH_THRESHOLD
    return LIBRARY_THRESHOLD + THRESHOLD_PER_TENFOLD * math.log10(item_count)


def explain(similarity: Similarity) -> str:
    """Say in a few words why an item was found."""
    reasons = []
    if similarity.cosine is not None:
        reasons.append(f"meaning {similarity.cosine:.2f}")
    if similarity.shared_words:
        reasons.append(f"{similarity.shared_words} of {similarity.query_words} words")
    if similarity.echo > NOTABLE_ECHO:
        reasons.append("it served a like request")
    return ", ".join(reasons) or "words in its body"

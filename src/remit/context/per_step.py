"""`view: per-step`: each step sees only the history that matches what it is about. This forgoes the prompt cache."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from remit.context.entries import HistoryEntry, group_by_step
from remit.context.transcript import transcript
from remit.search.tokenizer import content_terms

MATCHING = 3


@lru_cache(maxsize=4096)
def _terms(text: str) -> frozenset[str]:
    return frozenset(term for at in range(0, min(len(text), 3000), 300) for term in content_terms(text[at : at + 320]))


def select(entries: Sequence[HistoryEntry]) -> list[HistoryEntry]:
    """Always: this turn's request, any summary, loaded skills and the last step, whose words are the intent."""
    steps = group_by_step(entries)
    if not steps:
        return []
    requests = [place for place, step in enumerate(steps) if step[0].request]
    last = max((place for place, step in enumerate(steps) if step[0].message.calls or step[0].request), default=0)
    kept = {*requests[-1:], *range(last, len(steps))}
    kept |= {p for p, step in enumerate(steps) if any(e.holds_skill or (e.pieces and not e.request) for e in step)}
    terms = [_terms(step[0].request or transcript(step)) for step in steps]
    counts = Counter(term for each in terms for term in each)
    scores = {
        place: math.fsum(math.log(len(steps) / counts[term]) for term in each & terms[last])
        for place, each in enumerate(terms)
        if place not in kept
    }
    best = sorted(scores, key=lambda place: (-scores[place], -place))[:MATCHING]
    # A word that most steps have says nothing about which of them matters.
    kept |= {
        place for place in best if any(counts[term] <= max(2, len(steps) / 2) for term in terms[place] & terms[last])
    }
    # A request that matches brings its answer, and a step the request that it served.
    kept |= {place - 1 for before, place in pairwise(requests) if before in kept}
    kept |= {max(r for r in requests if r <= place) for place in kept if requests and place >= requests[0]}
    return [entry for place in sorted(kept) for entry in steps[place]]

"""`view: per-step`: each step sees only the history that matches what it is about. This forgoes the prompt cache."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from remit.context.entries import HistoryEntry, group_by_step
from remit.context.transcript import transcript
from remit.search.tokenizer import content_terms

MAX_MATCHING_STEPS = 3


def select(entries: Sequence[HistoryEntry]) -> list[HistoryEntry]:
    """Return the entries that the next step sees.

    Always kept are this turn's request, any summary, loaded skills and the last step. Others are kept if they share
    words with the last step.
    """
    steps = group_by_step(entries)
    if not steps:
        return []
    requests = [index for index, step in enumerate(steps) if step[0].request]
    last = max((index for index, step in enumerate(steps) if step[0].message.calls or step[0].request), default=0)
    kept = {*requests[-1:], *range(last, len(steps))}
    kept |= {index for index, step in enumerate(steps) if any(map(_is_skill_or_summary, step))}
    kept |= _find_matching_steps(steps, last, kept)
    # A request that is kept brings its answer, which is the step before the next request.
    kept |= {following - 1 for request, following in pairwise(requests) if request in kept}
    # A step brings the request that it served.
    for index in list(kept):
        earlier_requests = [request for request in requests if request <= index]
        kept.update(earlier_requests[-1:])
    return [entry for index in sorted(kept) for entry in steps[index]]


def _is_skill_or_summary(entry: HistoryEntry) -> bool:
    return entry.holds_skill or bool(entry.pieces and not entry.request)


def _find_matching_steps(steps: list[list[HistoryEntry]], last: int, kept: set[int]) -> set[int]:
    """Return the few steps, not kept yet, that share the rarest words with the last one."""
    terms = [_terms_of(step[0].request or transcript(step)) for step in steps]
    counts = Counter(term for step_terms in terms for term in step_terms)
    shared = {index: step_terms & terms[last] for index, step_terms in enumerate(terms) if index not in kept}

    def score(index: int) -> float:
        return math.fsum(math.log(len(steps) / counts[term]) for term in shared[index])

    best = sorted(shared, key=lambda index: (-score(index), -index))[:MAX_MATCHING_STEPS]
    # A word that most steps have says nothing about which of them matters.
    rare = max(2, len(steps) / 2)
    return {index for index in best if any(counts[term] <= rare for term in shared[index])}


@lru_cache(maxsize=4096)
def _terms_of(text: str) -> frozenset[str]:
    chunks = (text[start : start + 320] for start in range(0, min(len(text), 3000), 300))
    return frozenset(term for chunk in chunks for term in content_terms(chunk))

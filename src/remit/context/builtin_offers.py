"""Choose the built-in tools and shipped skills that a request needs, in any language."""

import re
from dataclasses import replace

from remit.core import registry
from remit.core.truncate import head_and_tail
from remit.search.companions import hits_for_tools
from remit.search.example_requests import NO_TOOL, score_by_words
from remit.search.items import Hit
from remit.search.searcher import Searcher
from remit.search.tokenizer import split_request

WORD_WEIGHT = 0.5  # what the best match by words adds to a cosine
SHARE_OF_BEST = 0.55  # the share of the best tool's score that another needs
SHARE_OF_NO_TOOL = 0.9  # the same, of the score of the requests that need no tool
MIN_SCORE = 0.15  # low, since a missing tool costs a step, and a needless one only a few lines
MIN_SCORE_WHEN_CODING = 0.4  # code has events, messages and jobs of its own
_WHY = "the request is like its examples"
_EDGE_CHARS = 300  # a request comes before or after what was pasted with it


def choose_built_in_tools(searcher: Searcher, request: str, limit: int, *, is_coding: bool) -> list[Hit]:
    """Return the tools whose examples or cue fit the request, best first, and one for each of its parts."""
    min_score = MIN_SCORE_WHEN_CODING if is_coding else MIN_SCORE
    reasons = {}
    if limit:
        for name in _rank_tools(searcher, head_and_tail(request, _EDGE_CHARS, _EDGE_CHARS), min_score)[:limit]:
            reasons[name] = _WHY
        for part in split_request(request):
            for name in _rank_tools(searcher, part, min_score)[:1]:
                reasons.setdefault(name, f'"{part[:40]}" is like its examples')
    text = head_and_tail(request, 2000, 2000)
    cued = [tool.name for tool in registry.tools() if tool.cue and re.search(tool.cue, text, re.I)]
    for name in cued:
        reasons.setdefault(name, "the request has a cue for it")
    return hits_for_tools(searcher, reasons)


def choose_shipped_skills(searcher: Searcher, request: str, *, is_coding: bool) -> list[Hit]:
    """Return the shipped skills whose examples fit the request. One that the owner has overridden is left out."""
    min_score = MIN_SCORE_WHEN_CODING if is_coding else MIN_SCORE
    names = _rank_tools(searcher, head_and_tail(request, _EDGE_CHARS, _EDGE_CHARS), min_score)
    skills = [searcher.named("feature", name) for name in names[:2] if searcher.shipped_skill(name)]
    return [Hit(replace(skill, kind="skill"), 1.0, True, _WHY) for skill in skills if skill]


def _rank_tools(searcher: Searcher, text: str, min_score: float) -> list[str]:
    """Name the tools that fit, set up or not, so that a request for a missing one draws no second best."""
    words = score_by_words(text)
    cosines = searcher.compare_with_examples(text) or {}
    scores = {name: cosines.get(name, 0.0) + WORD_WEIGHT * words[name] for name in words}
    no_tool = scores.pop(NO_TOOL)
    needed = max(min_score, SHARE_OF_BEST * max(scores.values()), SHARE_OF_NO_TOOL * no_tool)
    fitting = [name for name, score in scores.items() if score >= needed]
    return sorted(fitting, key=lambda name: -scores[name])

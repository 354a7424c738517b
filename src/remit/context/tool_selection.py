"""Offer a request the few skills and tools that fit it, a line each. The view stays the same size for any library."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import zip_longest

from remit.core import registry
from remit.core.truncate import head_and_tail
from remit.core.trust import Trust
from remit.core.view import PromptPart, estimate_tokens
from remit.search.items import Hit, Item, Kind
from remit.search.searcher import Searcher
from remit.search.tokenizer import split_request
from remit.store.definitions.artifacts import prompt
from remit.store.fs.layout import Layout

SMALL = 6  # items of a kind: listing them costs less than missing one would
NEAR_THE_BEST = 0.6  # the share of the best score that a hit needs


def choose_candidates(
    searcher: Searcher, request: str, kind: Kind, limit: int, is_allowed: Callable[[Item], bool] = bool
) -> list[Hit]:
    """Return the items to offer, best first. A request with several parts gets one for each, even beyond `limit`."""
    count = searcher.stock(kind).count if limit else 0
    cued = _cued_tools(request) if kind == "tool" else []
    if count <= SMALL + registry.library_tool_count():
        everything = searcher.everything(kind) if count else []
        if sum(not _is_built_in(hit) for hit in everything) <= SMALL:
            # Every workspace has the built-in tools, so they wait for a request that they fit.
            built_in = [hit for hit in searcher.search(request, (kind,), count, words_only=True) if _is_built_in(hit)]
            wanted = {*cued, *(hit.item.name for hit in built_in[: limit + 1] if hit.fits)}
            return [hit for hit in everything if not _is_built_in(hit) or hit.item.name in wanted]
    chosen = _search_large_library(searcher, request, kind, limit, is_allowed)
    for name in cued:
        tool = searcher.named(kind, name)
        if tool:
            chosen.setdefault(tool.name, Hit(tool, 1.0, True, "the request has a cue for it"))
    return list(chosen.values())


def _search_large_library(
    searcher: Searcher, request: str, kind: Kind, limit: int, is_allowed: Callable[[Item], bool]
) -> dict[str, Hit]:
    """Choose, by name: the best for the whole request, the best for each of its parts, then the next best."""

    def search(text: str, count: int) -> list[Hit]:
        return [hit for hit in searcher.search(text, (kind,), count) if hit.fits and is_allowed(hit.item)]

    hits = search(request, 4 * limit)
    best = [hit for hit in hits if hit.score >= NEAR_THE_BEST * hits[0].score]
    chosen = {hit.item.name: hit for hit in best[:1]}
    for part in split_request(request):
        near = search(part, 3)
        is_covered = any(hit.item.name in chosen and hit.score >= 0.9 * near[0].score for hit in near)
        if near and not is_covered:
            chosen[near[0].item.name] = replace(near[0], why=f'for "{part[:40]}": {near[0].why}')
    for hit in best:
        if len(chosen) < limit:
            chosen.setdefault(hit.item.name, hit)
    return chosen


def _is_built_in(hit: Hit) -> bool:
    """Return whether the item is code, Remit's or the owner's, and so comes from no file."""
    return not hit.item.path


def _cued_tools(request: str) -> list[str]:
    """Return the built-in tools whose cue is in the request. They are offered whatever else the request says."""
    text = head_and_tail(request, 2000, 2000)
    return [tool.name for tool in registry.tools() if tool.cue and re.search(tool.cue, text, re.I)]


def allowance_share(pressure: float) -> float:
    """Return the share of the usual allowance to use: all of it until the window is half full, then less."""
    return min(1.0, max(0.25, 1 - 2.5 * (pressure - 0.5)))


def build_offers(layout: Layout, hits_by_kind: list[list[Hit]], allowance: int) -> list[PromptPart]:
    """List as many hits as fit the allowance, taking from each kind in turn."""
    kept: dict[str, list[Hit]] = {"skill": [], "tool": [], "agent": []}
    for same_rank in zip_longest(*hits_by_kind):
        for hit in filter(None, same_rank):
            cost = estimate_tokens(hit.line)
            if cost <= allowance:
                allowance -= cost
                kept[hit.item.kind].append(hit)
    return [_build_offer(layout, kind, hits) for kind, hits in kept.items() if hits]


def _build_offer(layout: Layout, kind: str, hits: list[Hit]) -> PromptPart:
    return PromptPart(
        layer="routing",
        name=f"{kind}s offered",
        text=prompt(layout, f"{kind}s", text="\n".join(hit.line for hit in hits)),
        why="; ".join(f"{hit.item.name} ({hit.why})" for hit in hits) if hits[0].score else hits[0].why,
        trust=Trust.HIGH if all(map(_is_built_in, hits)) else Trust.MEDIUM,
    )

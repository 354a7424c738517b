"""Offer a request the few skills and tools that fit it, a line each. The view stays the same size for any library."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import zip_longest

from remit.context.builtin_offers import choose_built_in_tools
from remit.core import registry
from remit.core.trust import Trust
from remit.core.view import PromptPart, estimate_tokens
from remit.search.companions import add_companions
from remit.search.example_requests import load_examples
from remit.search.items import Hit, Item, Kind
from remit.search.searcher import Searcher
from remit.search.signatures import find_hints, strip_hints
from remit.search.tokenizer import split_request
from remit.store.definitions.artifacts import prompt
from remit.store.fs.layout import Layout

SMALL = 6  # items of a kind: listing them costs less than missing one would
NEAR_THE_BEST = 0.6  # the share of the best score that a hit needs


def choose_candidates(
    searcher: Searcher,
    request: str,
    kind: Kind,
    limit: int,
    is_allowed: Callable[[Item], bool] = bool,
    *,
    is_coding: bool = False,
) -> list[Hit]:
    """Return the items to offer, best first. A request with several parts gets one for each, even beyond `limit`."""
    if kind != "tool":
        return _choose_from_library(searcher, request, kind, limit, is_allowed)
    built_in = choose_built_in_tools(searcher, request, limit, is_coding=is_coding)
    names = {hit.item.name for hit in built_in}

    def is_other(item: Item) -> bool:
        has_examples = not item.path and item.name in load_examples()
        return not has_examples and item.name not in names and is_allowed(item)

    others = _choose_from_library(searcher, request, kind, limit, is_other)
    in_turn = [hit for pair in zip_longest(built_in, others) for hit in pair if hit]
    return add_companions(searcher, in_turn)


def _choose_from_library(
    searcher: Searcher, request: str, kind: Kind, limit: int, is_allowed: Callable[[Item], bool]
) -> list[Hit]:
    """List a small library whole, and search a large one."""
    count = searcher.stock(kind).count if limit else 0
    if count <= SMALL + registry.library_tool_count():
        everything = searcher.everything(kind) if count else []
        if sum(not _is_built_in(hit) for hit in everything) <= SMALL:
            # Every workspace has the built-in tools, so they wait for a request that they fit.
            found = searcher.search(request, (kind,), count, words_only=True)
            built_in = [hit for hit in found if _is_built_in(hit) and is_allowed(hit.item)]
            wanted = {hit.item.name for hit in built_in[: limit + 1] if hit.fits}
            return [hit for hit in everything if not _is_built_in(hit) or hit.item.name in wanted]
    return list(_search_large_library(searcher, request, kind, limit, is_allowed).values())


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


def allowance_share(pressure: float) -> float:
    """Return the share of the usual allowance to use: all of it until the window is half full, then less."""
    return min(1.0, max(0.25, 1 - 2.5 * (pressure - 0.5)))


def build_offers(layout: Layout, hits_by_kind: list[list[Hit]], allowance: int) -> list[PromptPart]:
    """List as many hits as fit the allowance, taking from each kind in turn."""
    kept: dict[str, list[Hit]] = {"skill": [], "tool": [], "agent": []}
    hints_given: set[str] = set()
    for same_rank in zip_longest(*hits_by_kind):
        for hit in filter(None, same_rank):
            hit = _without_hints(hit, hints_given)
            cost = estimate_tokens(hit.line)
            if cost <= allowance:
                allowance -= cost
                kept[hit.item.kind].append(hit)
                hints_given.update(find_hints(hit.item.signature))
    return [_build_offer(layout, kind, hits) for kind, hits in kept.items() if hits]


def split_off_known(hits: list[Hit], earlier: Iterable[PromptPart]) -> tuple[list[Hit], list[str]]:
    """Return the tools whose line is not among the `earlier` parts, and the names of the rest that fit."""
    offers = strip_hints("\n".join(part.text for part in earlier if part.name == "tools offered")).split("\n")
    new = [hit for hit in hits if strip_hints(hit.line) not in offers]
    return new, [hit.item.name for hit in hits if hit.score and hit not in new]


def _without_hints(hit: Hit, hints: set[str]) -> Hit:
    """Leave out the hints on arguments that an earlier line has given, since related tools share arguments."""
    signature = hit.item.signature
    for hint in hints:
        signature = signature.replace(hint, "")
    return replace(hit, item=replace(hit.item, signature=signature))


def _build_offer(layout: Layout, kind: str, hits: list[Hit]) -> PromptPart:
    return PromptPart(
        layer="routing",
        name=f"{kind}s offered",
        text=prompt(layout, f"{kind}s", text="\n".join(hit.line for hit in hits)),
        why="; ".join(f"{hit.item.name} ({hit.why})" for hit in hits) if hits[0].score else hits[0].why,
        trust=Trust.HIGH if all(map(_is_built_in, hits)) else Trust.MEDIUM,
    )

"""Offer a request the few skills and tools that fit it, a line each. The view stays the same size for any library."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import zip_longest

from remit.core import registry
from remit.core.truncate import ends
from remit.core.trust import Trust
from remit.core.view import PromptPart, estimate_tokens
from remit.search.items import Hit, Item, Kind
from remit.search.searcher import Searcher
from remit.search.tokenizer import parts
from remit.store.definitions.artifacts import prompt
from remit.store.fs.layout import Layout

SMALL = 6  # items of a kind: listing them costs less than missing one would
NEAR_THE_BEST = 0.6


def candidates(
    finder: Searcher, request: str, kind: Kind, most: int, allowed: Callable[[Item], bool] = bool
) -> list[Hit]:
    """Best first. A request with several parts gets one for each, even beyond `most`."""
    count = finder.stock(kind).count if most else 0
    cued = _cued_tools(request) if kind == "tool" else []
    small_library = SMALL + registry.library_tool_count()
    listed = finder.everything(kind) if 0 < count <= small_library else []
    if count <= small_library and sum(bool(hit.item.path) for hit in listed) <= SMALL:
        # Every workspace has the built-in tools, so they wait for a request that they fit.
        near = [hit for hit in finder.search(request, (kind,), count, words_only=True) if not hit.item.path]
        wanted = {hit.item.name for hit in near[: most + 1] if hit.fits}
        wanted |= set(cued)
        return [hit for hit in listed if hit.item.path or hit.item.name in wanted]
    fitting = [hit for hit in finder.search(request, (kind,), 4 * most) if hit.fits and allowed(hit.item)]
    whole = [hit for hit in fitting if hit.score >= NEAR_THE_BEST * fitting[0].score]
    chosen = {hit.item.name: hit for hit in whole[:1]}
    for part in parts(request):
        near = [hit for hit in finder.search(part, (kind,), 3) if hit.fits and allowed(hit.item)]
        if near and not any(hit.item.name in chosen and hit.score >= 0.9 * near[0].score for hit in near):
            chosen[near[0].item.name] = replace(near[0], why=f'for "{part[:40]}": {near[0].why}')
    for hit in whole:
        if len(chosen) < most:
            chosen.setdefault(hit.item.name, hit)
    for tool in filter(None, (finder.named(kind, name) for name in cued)):
        chosen.setdefault(tool.name, Hit(tool, 1.0, True, "the request has a cue for it"))
    return list(chosen.values())


def allowance_share(pressure: float) -> float:
    """Of the usual allowance: all of it until the window is half full, then less."""
    return min(1.0, max(0.25, 1 - 2.5 * (pressure - 0.5)))


def build_offers(layout: Layout, by_kind: list[list[Hit]], allowance: int) -> list[PromptPart]:
    kept: dict[str, list[Hit]] = {"skill": [], "tool": [], "agent": []}
    for hit in (hit for pair in zip_longest(*by_kind) for hit in pair if hit):
        if (cost := estimate_tokens(hit.line)) <= allowance:
            allowance -= cost
            kept[hit.item.kind].append(hit)
    return [
        PromptPart(
            layer="routing",
            name=f"{kind}s offered",
            text=prompt(layout, f"{kind}s", text="\n".join(hit.line for hit in hits)),
            why="; ".join(f"{hit.item.name} ({hit.why})" for hit in hits) if hits[0].score else hits[0].why,
            trust=Trust.MEDIUM if any(hit.item.path for hit in hits) else Trust.HIGH,  # no path: ours or the owner's
        )
        for kind, hits in kept.items()
        if hits
    ]


def _cued_tools(request: str) -> list[str]:
    """Return the built-in tools whose cue is in the request. They are offered whatever else the request says."""
    text = ends(request, 2000, 2000)
    return [tool.name for tool in registry.tools() if tool.cue and re.search(tool.cue, text, re.I)]

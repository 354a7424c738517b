"""Add to some tools the others that a job with them needs, such as `mail_read` to `mail_search`."""

import re

from remit.core import registry
from remit.search.items import Hit
from remit.search.searcher import Searcher

MAX_NAMED_COMPANIONS = 2
_TOOL_NAME = re.compile(r"\w+(?:[_-]\w+)+|[a-z]+[A-Z]\w+")  # which no ordinary word looks like


def add_companions(searcher: Searcher, hits: list[Hit]) -> list[Hit]:
    """Follow the tools with their companions. Those of an MCP tool are the tools that its description names."""
    reasons: dict[str, str] = {}
    for hit in hits:
        name = hit.item.name
        companions = registry.tool_info(name).companions
        if hit.item.path:
            companions = _find_named_tools(searcher, hit)
        for companion in companions:
            reasons.setdefault(companion, f"it goes with {name}")
    offered = {hit.item.name for hit in hits}
    return hits + hits_for_tools(searcher, {name: why for name, why in reasons.items() if name not in offered})


def _find_named_tools(searcher: Searcher, hit: Hit) -> tuple[str, ...]:
    server = hit.item.name.partition("/")[0]
    words = dict.fromkeys(_TOOL_NAME.findall(f"{hit.item.summary} {hit.item.body}"[:2000]))
    names = (f"{server}/{word}" for word in words)
    tools = [name for name in names if name != hit.item.name and searcher.named("tool", name)]
    return tuple(tools[:MAX_NAMED_COMPANIONS])


def hits_for_tools(searcher: Searcher, reasons: dict[str, str]) -> list[Hit]:
    """Make a hit for each tool that is set up. `reasons` says why each is offered, by its name."""
    items = {name: searcher.named("tool", name) for name in reasons}
    return [Hit(item, 1.0, True, reasons[name]) for name, item in items.items() if item]

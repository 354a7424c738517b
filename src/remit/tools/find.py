"""`find`: search the library, the notes, the working folder and what has left the view."""

import math
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from typing import Any, Protocol, cast

from remit.core.conversation import HISTORY
from remit.core.threads import in_thread
from remit.core.tool import Effect, Output, Tool, ToolContext, parameters
from remit.core.truncate import head
from remit.core.trust import Trust
from remit.core.updates import Listener
from remit.search.items import KINDS, PARAGRAPHS, RECALLED, Hit, Item, Kind
from remit.search.searcher import Searcher
from remit.search.snippets import dating, source_of, text_of
from remit.search.tokenizer import content_terms

WORTH_SHOWING = 0.25
_GROUPS: dict[str, tuple[tuple[Kind, ...], int]] = {
    "Skills": (("skill",), 4),
    "Tools": (("tool",), 5),
    "Passages": (PARAGRAPHS, 6),
    "Past conversations": (("turn",), 3),
}
_AMONG = {"library": ("Skills", "Tools"), "memory": ("Passages", "Past conversations")}
OF_ONE_KIND = 12
NOTHING = "Nothing matches. Try other words."


class Searching(ToolContext, Protocol):
    @property
    def today(self) -> date: ...

    def may_offer(self, item: Item) -> bool:
        """Whether the run may be told of this item of the index."""

    def trust_in(self, item: Item) -> Trust: ...

    def record(self) -> str:
        """What the runs of this conversation have noted for one another, as far as it is MEDIUM or above."""


def _lines(hits: list[Hit], most: int, scope: Searching, cited: list[str]) -> Iterator[str]:
    hits = [hit for hit in hits if scope.may_offer(hit.item)]
    trusted = [hit for hit in hits if hit.item.kind == "tool" or scope.trust_in(hit.item) >= Trust.MEDIUM]
    for hit in trusted[:most]:
        if (item := hit.item).kind in RECALLED:
            source, bare = source_of(item, scope.folder), replace(hit, item=replace(item, summary=""))
            cited += [source] * hit.fits
            text = head(
                text_of(bare, scope.trust_in)[0], min(900 if item.speaker else 600, scope.allowance // (2 * most))
            )
            yield f"{source} ({dating(item, scope.today)})\n{text}".strip()
        else:
            yield hit.line
    if withheld := len(hits) - len(trusted):
        yield f"[{withheld} more in untrusted files, such as those in inbox/. Read one only if you must.]"


def _earlier(query: str, history: str) -> list[str]:
    """The lines of the conversation that share the rarest words with the query."""
    lines = history.split("\n")
    folded = [line.casefold() for line in lines]
    scores = [0.0] * len(lines)
    for term in content_terms(query):
        holding = [number for number, line in enumerate(folded) if term in line]
        for number in holding:
            scores[number] += math.log(1 + len(lines) / len(holding))
    best = sorted(filter(scores.__getitem__, range(len(lines))), key=lambda number: (-scores[number], -number))[:3]
    return [f'read(path="{HISTORY}", offset={number + 1}): {head(lines[number], 300)}' for number in best]


def find_tool(finder: Searcher, listener: Listener) -> Tool:
    def search(query: str, kind: Kind | None, among: str | None, scope: Searching, record: str) -> Output:
        groups = {f"{kind.capitalize()}s": ((kind,), OF_ONE_KIND)} if kind else _GROUPS
        groups = {title: _GROUPS[title] for title in _AMONG[among]} if among else groups
        finder.refresh([each for kinds, _ in groups.values() for each in kinds], listener)
        found, cited = {}, list[str]()
        for title, (kinds, most) in groups.items():
            hits = [hit for hit in finder.search(query, kinds, 3 * most) if hit.fits or hit.score >= WORTH_SHOWING]
            found[title] = list(_lines(hits, most, scope, cited))
        history = scope.stored(HISTORY)
        found["Earlier in this conversation"] = earlier = [] if kind else _earlier(query, history.text)
        found["Noted in this work"] = [] if kind or not record else [record]
        text = "\n\n".join(f"{title}:\n" + "\n".join(lines) for title, lines in found.items() if lines)
        trust = min(Trust.MEDIUM, history.trust) if earlier else Trust.MEDIUM
        return Output(text or NOTHING, trust=trust, sources=tuple(cited))

    async def run(arguments: dict[str, Any], scope: ToolContext) -> Output:
        searching = cast(Searching, scope)
        record = searching.record()
        kind, among = arguments.get("kind"), arguments.get("among")
        return await in_thread(lambda: search(arguments["query"], kind, among, searching, record))

    kinds = {"kind": {"type": "string", "enum": list(KINDS)}}
    return Tool(
        "find",
        "Search by meaning for skills, more tools, the owner's notes, files and past conversations (kind turn). "
        "Try it before saying that you cannot do something.",
        parameters({"query": "string"}, kinds | {"among": {"enum": list(_AMONG)}}),
        Effect.NONE,
        run,
        short=parameters({"query": "string"}, kinds),
    )

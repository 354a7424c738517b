"""`find`: search the library, the notes, the working folder and what has left the view."""

import math
from dataclasses import replace
from datetime import date
from typing import Any, Protocol, cast

from remit.core.conversation import HISTORY
from remit.core.feature import FeatureState
from remit.core.threads import in_thread
from remit.core.tool import Effect, Output, Tool, ToolContext, parameters
from remit.core.truncate import head
from remit.core.trust import Trust
from remit.core.updates import Listener
from remit.search.companions import add_companions
from remit.search.items import ABOUT_REMIT, KINDS, PARAGRAPHS, RECALLED, Hit, Item, Kind
from remit.search.manual import OVERVIEW, SECTION_CHARS
from remit.search.searcher import Searcher
from remit.search.snippets import describe_age_and_state, format_hit, format_source
from remit.search.tokenizer import content_terms
from remit.tools import find_about_remit as about

MIN_SCORE = 0.25  # a hit below this is shown only if it clearly fits
# A question in another language than its note scores low, so the nearest passages are shown if no better ones are.
MIN_WEAK_SCORE = 0.15
WEAK_PASSAGES = 3
MAX_HITS_OF_ONE_KIND = 12
MANUAL_SECTIONS = 4
_OWN_KINDS: dict[Kind | None, tuple[Kind, ...]] = {
    None: ABOUT_REMIT,
    "manual": ABOUT_REMIT,
    "skill": ("feature",),
    "tool": ("feature",),
}  # what is also searched of Remit itself, by the kind that is asked for
Groups = dict[str, tuple[tuple[Kind, ...], int]]  # by heading: the kinds to search, and the most hits to show
_GROUPS: Groups = {
    "Skills": (("skill",), 4),
    "Tools": (("tool",), 5),
    "Passages": (PARAGRAPHS, 6),
    "Past conversations": (("turn",), 3),
}
_AMONG = {"library": ("Skills", "Tools"), "memory": ("Passages", "Past conversations")}
NO_MATCH_TEXT = "Nothing matches. Try other words."


class SearchContext(ToolContext, Protocol):
    """What `find` needs beyond the usual context."""

    @property
    def today(self) -> date: ...

    def may_offer(self, item: Item) -> bool:
        """Return whether the run may be told of this item of the index."""

    def trust_in(self, item: Item) -> Trust: ...

    def features(self) -> list[FeatureState]:
        """Return how each feature stands. An outside caller is told of none."""

    def record(self) -> str:
        """Return what the runs of this conversation have noted for one another, as far as it is MEDIUM or above."""


def _format_hits(hits: list[Hit], limit: int, context: SearchContext) -> tuple[list[str], list[str]]:
    """Return an entry for each hit that the run may see, and the sources to cite. Untrusted hits are only counted."""
    hits = [hit for hit in hits if context.may_offer(hit.item)]
    trusted = [hit for hit in hits if hit.item.kind == "tool" or context.trust_in(hit.item) >= Trust.MEDIUM]
    entries, sources = [], []
    for hit in trusted[:limit]:
        item = hit.item
        if item.kind not in RECALLED:
            entries.append(hit.line)
            continue
        source = format_source(item, context.folder)
        if hit.fits:
            sources.append(source)
        without_summary = replace(hit, item=replace(item, summary=""))
        length = min(900 if item.speaker else 600, context.allowance // (2 * limit))
        text = head(format_hit(without_summary, context.trust_in)[0], length)
        entries.append(f"{source} ({describe_age_and_state(item, context.today)})\n{text}".strip())
    withheld = len(hits) - len(trusted)
    if withheld:
        entries.append(f"[{withheld} more in untrusted files, such as those in inbox/. Read one only if you must.]")
    return entries, sources


def _search_history(query: str, history: str) -> list[str]:
    """Return the three lines of the conversation that share the rarest words with the query."""
    lines = history.split("\n")
    folded = [line.casefold() for line in lines]
    scores = [0.0] * len(lines)
    for term in content_terms(query):
        matching = [number for number, line in enumerate(folded) if term in line]
        for number in matching:
            scores[number] += math.log(1 + len(lines) / len(matching))
    scored = [number for number, score in enumerate(scores) if score]
    best = sorted(scored, key=lambda number: (-scores[number], -number))[:3]
    return [f'read(path="{HISTORY}", offset={number + 1}): {head(lines[number], 300)}' for number in best]


def _with_companions(searcher: Searcher, hits: list[Hit]) -> list[Hit]:
    """Put the best tool's companions right after it."""
    first = add_companions(searcher, hits[:1])
    names = {hit.item.name for hit in first}
    return first + [hit for hit in hits if hit.item.name not in names]


def _choose_groups(kind: Kind | None, among: str | None) -> Groups:
    if among:
        return {title: _GROUPS[title] for title in _AMONG[among]}
    if kind == "manual":
        return {}
    if kind:
        return {f"{kind.capitalize()}s": ((kind,), MAX_HITS_OF_ONE_KIND)}
    return _GROUPS


def _search_about_remit(
    searcher: Searcher, query: str, kind: Kind | None, context: SearchContext, states: list[FeatureState], rival: float
) -> dict[str, list[str]]:
    """Return entries by heading for Remit's own skills, features and manual. `rival` is the best score of the rest."""
    found = about.search_features(searcher, query)
    if found and found[0].item.name == OVERVIEW.name:
        found = [found[0], *(hit for hit in searcher.everything("feature") if hit.item.path)]
    sections: dict[str, list[str]] = {}
    if kind in (None, "skill", "manual"):
        sections["Skills"] = [
            hit.line for hit in about.as_shipped_skills(searcher, found) if context.may_offer(hit.item)
        ]
    if kind == "tool":  # the tools of a feature that is ready are found as tools
        states = [state for state in states if not state.is_on]
    if kind != "skill":
        sections["Features of Remit"] = about.format_features(found, states)
    if kind in (None, "manual"):
        # A search that the owner's notes have answered does not wait for the manual to be embedded.
        hits = searcher.search(query, ("manual",), MANUAL_SECTIONS, words_only=bool(rival) and not found)
        hits = [hit for hit in hits if context.may_offer(hit.item)]
        if kind:
            hits = [hit for hit in hits if hit.fits or hit.score >= MIN_SCORE]
        else:  # a search of the owner's things gets the manual only where that is the better answer
            hits = [hit for hit in hits[:2] if hit.fits and hit.score >= rival]
        length = min(SECTION_CHARS, context.allowance // (2 * MANUAL_SECTIONS))
        sections["Remit's manual (in English)"] = about.format_sections(hits, length)
        if kind and not hits:
            sections["Remit's manual (in English)"] = [NO_MATCH_TEXT]
    return sections


def find_tool(searcher: Searcher, listener: Listener) -> Tool:
    def search(
        query: str,
        only_kind: Kind | None,
        among: str | None,
        context: SearchContext,
        notes: str,
        states: list[FeatureState],
    ) -> Output:
        groups = _choose_groups(only_kind, among)
        own_kinds = _OWN_KINDS.get(only_kind, ()) if states else ()
        searcher.refresh([*(kind for kinds, _ in groups.values() for kind in kinds), *own_kinds], listener)
        best_passage = 0.0
        sections: dict[str, list[str]] = {}
        cited: list[str] = []
        for title, (kinds, limit) in groups.items():
            nearest = searcher.search(query, kinds, 3 * limit)
            hits = [hit for hit in nearest if hit.fits or hit.score >= MIN_SCORE]
            if not hits and kinds[0] in PARAGRAPHS:
                hits = [hit for hit in nearest[:WEAK_PASSAGES] if hit.score >= MIN_WEAK_SCORE]
            if kinds == ("tool",):
                hits = _with_companions(searcher, hits)
            sections[title], sources = _format_hits(hits, limit, context)
            cited += sources
            if hits and kinds == PARAGRAPHS and hits[0].fits:
                best_passage = hits[0].score
        if own_kinds:  # last, so that the owner's own items are embedded first
            for title, lines in _search_about_remit(searcher, query, only_kind, context, states, best_passage).items():
                sections[title] = [*sections.get(title, ()), *lines]
        history = context.stored(HISTORY)
        earlier = [] if only_kind else _search_history(query, history.text)
        sections["Earlier in this conversation"] = earlier
        if notes and not only_kind:
            sections["Noted in this work"] = [notes]
        text = "\n\n".join(f"{title}:\n" + "\n".join(lines) for title, lines in sections.items() if lines)
        trust = min(Trust.MEDIUM, history.trust) if earlier else Trust.MEDIUM
        return Output(text or NO_MATCH_TEXT, trust=trust, sources=tuple(cited))

    async def run(arguments: dict[str, Any], tool_context: ToolContext) -> Output:
        context = cast(SearchContext, tool_context)
        notes = context.record()
        kind, among = arguments.get("kind"), arguments.get("among")
        states = context.features() if kind in _OWN_KINDS and not among else []
        return await in_thread(lambda: search(arguments["query"], kind, among, context, notes, states))

    kinds = {"kind": {"type": "string", "enum": [kind for kind in KINDS if kind != "feature"]}}
    return Tool(
        "find",
        "Search by meaning for skills, more tools, the owner's notes, files and past conversations (kind turn). "
        "Try it before saying that you cannot do something.",
        parameters({"query": "string"}, kinds | {"among": {"enum": list(_AMONG)}}),
        Effect.NONE,
        run,
        short=parameters({"query": "string"}, kinds),
    )

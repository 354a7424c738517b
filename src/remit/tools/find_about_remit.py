"""The part of `find` that answers questions about Remit itself: its features, shipped skills and manual."""

from collections.abc import Sequence
from dataclasses import replace

from remit.core.feature import FeatureState
from remit.core.truncate import head
from remit.search.items import Hit
from remit.search.manual import OVERVIEW
from remit.search.searcher import Searcher
from remit.search.tokenizer import content_terms
from remit.store.fs.layout import MANUAL

MOST_FEATURES = 3
NEAR_THE_BEST = 0.75  # the share of the best score that a feature needs


def search_features(searcher: Searcher, query: str) -> list[Hit]:
    """Return the features that the query is about. One that has none but stop words asks what Remit can do."""
    terms = set(content_terms(query))
    if query.strip() and not terms:
        return [Hit(OVERVIEW, 1.0, True)]

    def fits(hit: Hit) -> bool:  # names such as Gmail are only in its examples
        return hit.fits or 2 * len(terms.intersection(content_terms(hit.item.body))) > len(terms)

    hits = searcher.search(query, ("feature",), MOST_FEATURES)
    return [hit for hit in hits if fits(hit) and hit.score >= NEAR_THE_BEST * hits[0].score]


def as_shipped_skills(searcher: Searcher, features: Sequence[Hit]) -> list[Hit]:
    """Return the shipped skills among these features, as skills. One that the owner has overridden is left out."""
    return [
        replace(hit, item=replace(hit.item, kind="skill"))
        for hit in features
        if hit.item.path and searcher.shipped_skill(hit.item.name)
    ]


def format_features(hits: Sequence[Hit], states: Sequence[FeatureState]) -> list[str]:
    """Return a line for each feature that was found, or for all of them if the best hit is the overview."""
    if hits and hits[0].item.name == OVERVIEW.name:
        return [state.line for state in states]
    by_name = {state.feature.name: state for state in states}
    found = [by_name[hit.item.name] for hit in hits if hit.item.name in by_name]
    return [f"{state.line} Manual: {MANUAL / state.feature.page}" for state in found]


def format_sections(hits: Sequence[Hit], length: int) -> list[str]:
    """Return an entry for each section of the manual, headed by the call that reads on from there."""
    return [
        f'{hit.item.summary}, read(path="{hit.item.path}", offset={hit.item.line}):\n{head(hit.item.body, length)}'
        for hit in hits
    ]

"""Choose the paragraphs and turns that go with a request, and say where each is from and how old it is."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import date
from pathlib import Path

from remit.context.escaping import quote_in_prompt
from remit.core.trust import Trust
from remit.core.view import PromptPart, estimate_tokens
from remit.search.items import CLAIM, Hit, Item
from remit.search.snippets import describe_age_and_state, format_hit, format_source
from remit.store.fs.layout import Layout

MAX_NOTES = 3
MAX_TURNS = 1
NEAR_THE_BEST = 0.5  # the share of the best score that a passage needs


def select_passages(
    hits: Iterable[Hit], layout: Layout, folder: Path, trust_of: Callable[[Item], Trust], allowance: int, today: date
) -> list[PromptPart]:
    """Return the passages with the best last, next to the request. `hits` holds only what the run may read unasked."""
    fitting = [hit for hit in hits if hit.fits and hit.item.body]
    notes = _drop_copies(hit for hit in fitting if hit.item.kind != "turn")
    # A note is what was meant to be kept. A turn adds to it only if it is the better match, or says something else.
    turns = [hit for hit in fitting if hit.item.kind == "turn" and not any(_covers(note, hit) for note in notes)]
    chosen = sorted([*notes[:MAX_NOTES], *turns[:MAX_TURNS]], key=lambda hit: -hit.score)
    parts: list[PromptPart] = []
    for hit in chosen:
        source = format_source(hit.item, folder)
        text, trust = format_hit(hit, trust_of)
        text = quote_in_prompt(layout, "passage", source, text, date=describe_age_and_state(hit.item, today))
        cost = estimate_tokens(text)
        if hit.score < chosen[0].score * NEAR_THE_BEST or cost > allowance:
            continue
        allowance -= cost
        why = f"it matches the request: {hit.why}"
        trust = min(trust, Trust.HIGH)
        parts.append(PromptPart(layer="reference", name=source, text=text, why=why, trust=trust, cites=(source,)))
    return parts[::-1]


def _drop_copies(hits: Iterable[Hit]) -> list[Hit]:
    """Keep only the original of a paragraph that is also found in the note made by ingesting its folder."""
    unique: dict[tuple[str, str], Hit] = {}
    for hit in hits:
        key = (Path(hit.item.path).name, hit.item.body)
        best = unique.setdefault(key, hit)
        if best.item.kind == "note" and hit.item.kind == "file":
            unique[key] = replace(hit, score=best.score)
    return list(unique.values())


def _covers(note: Hit, turn: Hit) -> bool:
    """Return whether the note makes the turn needless."""
    matches_about_as_well = note.score >= turn.score / 2
    if matches_about_as_well and note.item.summary == CLAIM and note.item.day >= turn.item.day:
        return True  # a claim on the same subject is the last word on it
    is_agents_answer = turn.item.line == 2
    if matches_about_as_well and is_agents_answer:
        return True
    return note.item.body.rstrip(".").casefold() in turn.item.body.casefold()

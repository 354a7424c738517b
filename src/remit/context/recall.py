"""Choose the paragraphs and turns that go with a request, and say where each is from and how old it is."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import date
from pathlib import Path

from remit.context.escaping import quoted
from remit.core.trust import Trust
from remit.core.view import PromptPart, estimate_tokens
from remit.search.items import CLAIM, Hit, Item
from remit.search.snippets import dating, source_of, text_of
from remit.store.fs.layout import Layout

MOST, MOST_TURNS = 3, 1
NEAR_THE_BEST = 0.5


def select_passages(
    hits: Iterable[Hit], layout: Layout, folder: Path, trust_of: Callable[[Item], Trust], allowance: int, today: date
) -> list[PromptPart]:
    """Best last, next to the request. `hits` holds only what the run may read unasked."""
    fitting = [hit for hit in hits if hit.fits and hit.item.body]
    notes = _once(hit for hit in fitting if hit.item.kind != "turn")
    # A note is what was meant to be kept. Talk adds to it only where it is the better match, or says something else.
    talk = [hit for hit in fitting if hit.item.kind == "turn" and not any(_same(hit, note) for note in notes)]
    chosen = sorted([*notes[:MOST], *talk[:MOST_TURNS]], key=lambda hit: -hit.score)
    pieces: list[PromptPart] = []
    for hit in chosen:
        source, (text, trust) = source_of(hit.item, folder), text_of(hit, trust_of)
        text = quoted(layout, "passage", source, text, date=dating(hit.item, today))
        if hit.score >= chosen[0].score * NEAR_THE_BEST and (cost := estimate_tokens(text)) <= allowance:
            allowance -= cost
            why = f"it matches the request: {hit.why}"
            pieces.append(
                PromptPart(
                    layer="reference", name=source, text=text, why=why, trust=min(trust, Trust.HIGH), cites=(source,)
                )
            )
    return pieces[::-1]


def _once(hits: Iterable[Hit]) -> list[Hit]:
    """In a folder that has been ingested, a paragraph is found there and in its copy. The original is kept."""
    found: dict[tuple[str, str], Hit] = {}
    for hit in hits:
        best = found.setdefault(key := (Path(hit.item.path).name, hit.item.body), hit)
        if (best.item.kind, hit.item.kind) == ("note", "file"):
            found[key] = replace(hit, score=best.score)
    return list(found.values())


def _same(turn: Hit, note: Hit) -> bool:
    if note.item.summary == CLAIM and note.item.day >= turn.item.day and note.score >= turn.score / 2:
        return True  # a claim on the same subject is the last word on it
    return note.item.body.rstrip(".").casefold() in turn.item.body.casefold() or (
        turn.item.line == 2 and note.score >= turn.score / 2
    )

"""Choose the paragraphs of notes that go with a request."""

from collections.abc import Callable, Iterable
from pathlib import Path

from remit.context.quoting import quoted
from remit.core.trust import Trust
from remit.core.view import Piece, estimate_tokens
from remit.search.items import Hit
from remit.store.files import shown
from remit.store.layout import Layout

MOST = 3
NEAR_THE_BEST = 0.5


def passages(
    hits: Iterable[Hit], layout: Layout, folder: Path, trust_of: Callable[[Path, str], Trust], allowance: int
) -> list[Piece]:
    """Best last, next to the request. `hits` holds only what the run may read unasked."""
    fitting = [hit for hit in hits if hit.fits and hit.item.body][:MOST]
    pieces: list[Piece] = []
    for hit in fitting:
        item, path = hit.item, Path(hit.item.path)
        source = f"{shown(path, folder)}:{item.line}"
        text = quoted(layout, "passage", source, f"{item.summary}\n{item.body}".strip())
        if hit.score >= fitting[0].score * NEAR_THE_BEST and (cost := estimate_tokens(text)) <= allowance:
            allowance -= cost
            why = f"it matches the request: {hit.why}"
            pieces.append(
                Piece(
                    layer="reference", name=source, text=text, why=why, trust=trust_of(path, item.body), cites=(source,)
                )
            )
    return pieces[::-1]

"""The part of memory that every conversation starts with. It has a fixed allowance, however much is remembered."""

from collections.abc import Callable, Iterator
from datetime import date

from remit.core.trust import Trust
from remit.core.view import PromptPart, estimate_tokens
from remit.search.note_metadata import Cards, Filed
from remit.store.definitions.artifacts import prompt
from remit.store.fs.layout import Layout

CONSIDERED = 80
LASTING_SHARE = 0.5  # of the allowance, kept for decisions, feedback and the like, however old


def candidates(cards: Cards) -> tuple[list[Filed], list[Filed]]:
    """Those that last, and all that are not cold."""
    lasting = [each for tier in ("hot", "warm") for each in cards.warmest(tier, CONSIDERED, lasting=True)]  # type: ignore[arg-type, unused-ignore]
    return lasting, [*cards.warmest("hot", CONSIDERED), *cards.warmest("warm", CONSIDERED)]


def line(filed: Filed) -> str:
    return f"- {filed.gist} ({filed.day})" if filed.is_claim else f"- {filed.gist} (in {filed.name})"


def chosen(
    found: tuple[list[Filed], list[Filed]], trusted: Callable[[Filed], bool], allowance: int, today: date
) -> Iterator[Filed]:
    spent, taken = 0, set()
    for filed_ones, room in zip(found, (LASTING_SHARE * allowance, allowance), strict=True):
        for filed in filed_ones:
            cost = estimate_tokens(line(filed) + "\n")
            if (
                spent + cost <= room
                and filed.name not in taken
                and not "" < filed.stale < str(today)
                and trusted(filed)
            ):
                spent += cost
                taken.add(filed.name)
                yield filed


def room(layout: Layout, allowance: int) -> int:
    """What is left for the lines."""
    return allowance - estimate_tokens(prompt(layout, "resident", text=""))


def build_parts(layout: Layout, resident: list[Filed]) -> list[PromptPart]:
    text = prompt(layout, "resident", text="\n".join(map(line, resident)))
    why = "these notes are the most used or the latest"
    return [PromptPart(layer="identity", name="memory", text=text, why=why, trust=Trust.HIGH)] * bool(resident)

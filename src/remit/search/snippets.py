"""Put a recalled paragraph or turn into words."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime
from pathlib import Path

from remit.core.truncate import ends
from remit.core.trust import Trust
from remit.search import turns
from remit.search.items import Hit, Item
from remit.store.formats.dates import age
from remit.store.fs.files import shown

NEIGHBOUR = 300  # bytes


def source_of(item: Item, folder: Path) -> str:
    return f"run {item.name}" if item.kind == "turn" else f"{shown(item.path, folder)}:{item.line}"


def dating(item: Item, today: date) -> str:
    """Its age by the clock, and anything that speaks against it."""
    said = f"{item.day}, {age(date.fromisoformat(item.day), today)}" if item.day else ""
    with suppress(OSError, ValueError, OverflowError):
        said = (
            said
            or f"edited {age(min(today, datetime.fromtimestamp(Path(item.path).stat().st_mtime, UTC).date()), today)}"
        )
    state = f"{item.state} on {item.until}" if item.until and item.state else item.state
    return "; ".join(filter(None, [said, f"some of it is {state}" if state and item.kind == "turn" else state]))


def spoken(item: Item) -> str:
    return (
        f"{item.speaker[0].upper()}{item.speaker[1:]}: {item.body}"
        if item.speaker in (turns.OWNER, turns.AGENT)
        else item.body
    )


def text_of(hit: Hit, trust_of: Callable[[Item], Trust]) -> tuple[str, Trust]:
    """With its headings; a line of talk with the lines around it, as far as those are trusted."""
    item = hit.item
    around = [
        each if each and item.speaker and trust_of(each) >= Trust.MEDIUM else None for each in (hit.before, hit.after)
    ]
    if item.kind == "turn":  # only its own exchange: the next may have been corrected since
        around = [each if each and each.name == item.name else None for each in around]
    before, after = (ends(spoken(each), NEIGHBOUR, 0) if each else "" for each in around)
    text = "\n".join(filter(None, [item.summary.strip(), before, spoken(item), after]))
    return text, min(map(trust_of, filter(None, [item, *around])))

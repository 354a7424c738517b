"""Format a recalled paragraph or turn for display."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime
from pathlib import Path

from remit.core.truncate import head_and_tail
from remit.core.trust import Trust
from remit.search import turns
from remit.search.items import Hit, Item
from remit.store.formats.dates import describe_age
from remit.store.fs.files import display_path

NEIGHBOUR_BYTES = 300


def format_source(item: Item, folder: Path) -> str:
    """Return where an item comes from: its run, or its file and line."""
    if item.kind == "turn":
        return f"run {item.name}"
    return f"{display_path(item.path, folder)}:{item.line}"


def describe_age_and_state(item: Item, today: date) -> str:
    """Describe an item's age, and its state if it is superseded, retracted or unverified."""
    return "; ".join(filter(None, [_describe_age(item, today), _describe_state(item)]))


def _describe_age(item: Item, today: date) -> str:
    if item.day:
        return f"{item.day}, {describe_age(date.fromisoformat(item.day), today)}"
    with suppress(OSError, ValueError, OverflowError):
        edited = datetime.fromtimestamp(Path(item.path).stat().st_mtime, UTC).date()
        return f"edited {describe_age(min(today, edited), today)}"
    return ""


def _describe_state(item: Item) -> str:
    if not item.state:
        return f"holds only before {item.until}" if item.until else ""
    state = f"{item.state} on {item.until}" if item.until else item.state
    return f"some of it is {state}" if item.kind == "turn" else state


def body_with_speaker(item: Item) -> str:
    """Return an item's body, after the speaker's name if the owner or the agent said it."""
    if item.speaker in (turns.OWNER, turns.AGENT):
        return f"{item.speaker[0].upper()}{item.speaker[1:]}: {item.body}"
    return item.body


def format_hit(hit: Hit, trust_of: Callable[[Item], Trust]) -> tuple[str, Trust]:
    """Return a hit's text with its headings, and the trust of that text. Dialogue comes with the lines around it."""
    item = hit.item
    trusts = [trust_of(item)]
    lines = [item.summary.strip()]
    if hit.before and _belongs_with(hit.before, item, trust_of):
        lines.append(head_and_tail(body_with_speaker(hit.before), NEIGHBOUR_BYTES, 0))
        trusts.append(trust_of(hit.before))
    lines.append(body_with_speaker(item))
    if hit.after and _belongs_with(hit.after, item, trust_of):
        lines.append(head_and_tail(body_with_speaker(hit.after), NEIGHBOUR_BYTES, 0))
        trusts.append(trust_of(hit.after))
    return "\n".join(filter(None, lines)), min(trusts)


def _belongs_with(neighbour: Item, item: Item, trust_of: Callable[[Item], Trust]) -> bool:
    if not item.speaker or trust_of(neighbour) < Trust.MEDIUM:
        return False
    # A turn is shown with its own exchange only: the next one may have been corrected since.
    return item.kind != "turn" or neighbour.name == item.name

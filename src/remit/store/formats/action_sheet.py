"""Read and save the action sheet, `actions.md`. An item is known only by its approval's id."""

import re
from collections.abc import Collection
from contextlib import suppress
from itertools import takewhile

from remit.core.base import digest
from remit.core.errors import RemitError
from remit.store.formats.merge import encode_like, lines_of
from remit.store.fs import control_files, own_writes, safe_open
from remit.store.fs.layout import SHEET, Layout, real

# Only at the start of a line: what an item quotes is indented.
_ITEM = re.compile(r"[-*+] +\[ ?(?P<box>[xX✓✔-]?) ?\] [^`]*`(?P<id>[a-z0-9]{4}-[a-z0-9]{4})`")


def read(layout: Layout) -> bytes | None:
    """Return the sheet's bytes, or None if there is no sheet."""
    with suppress(FileNotFoundError):
        return safe_open.read(real(layout.root / SHEET))
    return None


def read_marks(layout: Layout) -> dict[str, bool]:
    """Return the owner's marks by approval id: True for a tick, False for a dash."""
    with suppress(RemitError, OSError):
        items = filter(None, map(_ITEM.match, lines_of(read(layout))))
        return {item["id"]: item["box"] != "-" for item in items if item["box"]}
    return {}


def is_item_unchanged(layout: Layout, name: str, title: str, preview: str) -> bool:
    """Whether every item with that id still has these words, however an editor has spaced or escaped them."""
    lines = lines_of(read(layout))
    for index, line in enumerate(lines):
        if not is_item(line, [name]):
            continue
        shown_title = line.partition("]")[2].partition("`")[0]
        indented = takewhile(lambda following: not following[:1].strip(), lines[index + 1 :])
        details = list(filter(str.strip, indented))
        shown_preview = "".join(details[1:])
        if _bare_words(shown_title) != _bare_words(title) or _bare_words(shown_preview) != _bare_words(preview):
            return False
    return True


def _bare_words(text: str) -> str:
    return re.sub(r"[\s\\`]", "", text)


def is_item(line: str, ids: Collection[str]) -> bool:
    """Whether the line begins an item with one of these ids."""
    item = _ITEM.match(line)
    return item is not None and item["id"] in ids


def without_settled(lines: list[str], open_ids: Collection[str]) -> list[str]:
    """Return the lines without the items that are no longer open. An editor that was left open can bring them back."""
    kept = []
    is_dropping = False
    for line in lines:
        item = _ITEM.match(line)
        if item:
            is_dropping = item["id"] not in open_ids
        elif not line[:1].isspace():
            is_dropping = False
        if not is_dropping:
            kept.append(line)
    return kept


def save(layout: Layout, old: bytes | None, text: str) -> bool:
    """Write the sheet. Return False, and write nothing, if the owner has saved it since `old` was read."""
    new = encode_like(old, text)
    if new == old:
        return True
    if read(layout) != old:
        return False
    path = real(layout.root / SHEET)
    own_writes.leave_receipt(layout, path, digest(new))
    control_files.save(layout.state, path, new)
    return True


def unmark(layout: Layout, ids: Collection[str]) -> None:
    """Empty the boxes of these items."""
    if not ids:
        return
    old = read(layout)
    lines = [re.sub(r"\[.*?\]", "[ ]", line, count=1) if is_item(line, ids) else line for line in lines_of(old)]
    save(layout, old, "\n".join(lines))

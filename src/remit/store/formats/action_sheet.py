"""The marks on the action sheet. An item is known by its approval's id; nothing else in the file is believed."""

import re
from collections.abc import Collection
from contextlib import suppress
from itertools import takewhile

from remit.core.base import digest
from remit.core.errors import RemitError
from remit.store.formats.merge import lines_of, rewritten
from remit.store.fs import control_files, own_writes, safe_open
from remit.store.fs.layout import SHEET, Layout, real

# Only at the start of a line: what an item quotes is indented.
_ITEM = re.compile(r"[-*+] +\[ ?(?P<box>[xX✓✔-]?) ?\] [^`]*`(?P<id>[a-z0-9]{4}-[a-z0-9]{4})`")


def read(layout: Layout) -> bytes | None:
    with suppress(FileNotFoundError):
        return safe_open.read(real(layout.root / SHEET))
    return None


def marks(layout: Layout) -> dict[str, bool]:
    """By id: True for a tick, False for a dash."""
    with suppress(RemitError, OSError):
        found = filter(None, map(_ITEM.match, lines_of(read(layout))))
        return {item["id"]: item["box"] != "-" for item in found if item["box"]}
    return {}


def says(layout: Layout, name: str, title: str, preview: str) -> bool:
    """Whether every item with that id still has these words, however an editor has spaced or escaped them."""

    def words(text: str) -> str:
        return re.sub(r"[\s\\`]", "", text)

    lines = lines_of(read(layout))
    for at in (at for at, line in enumerate(lines) if is_item(line, [name])):
        below = list(filter(str.strip, takewhile(lambda line: not line[:1].strip(), lines[at + 1 :])))
        said = lines[at].partition("]")[2].partition("`")[0], "".join(below[1:])
        if tuple(map(words, said)) != (words(title), words(preview)):
            return False
    return True


def is_item(line: str, ids: Collection[str]) -> bool:
    return bool((item := _ITEM.match(line)) and item["id"] in ids)


def without_settled(lines: list[str], open_ids: Collection[str]) -> list[str]:
    """An editor that was left open can bring back items that are over."""
    kept, dropping = [], False
    for line in lines:
        item = _ITEM.match(line)
        dropping = item["id"] not in open_ids if item else dropping and line[:1].isspace()
        kept += [line] * (not dropping)
    return kept


def save(layout: Layout, old: bytes | None, text: str) -> bool:
    """False if the owner has saved it since it was read."""
    if (new := rewritten(old, text)) != old:
        if read(layout) != old:
            return False
        own_writes.leave(layout, path := real(layout.root / SHEET), digest(new))
        control_files.save(layout.state, path, new)
    return True


def unmark(layout: Layout, ids: Collection[str]) -> None:
    if not ids:
        return
    lines = lines_of(old := read(layout))
    save(
        layout,
        old,
        "\n".join(re.sub(r"\[.*?\]", "[ ]", each, count=1) if is_item(each, ids) else each for each in lines),
    )

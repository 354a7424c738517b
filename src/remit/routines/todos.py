"""The owner's own to-dos: checklist items in their notes, ingested ones too, and task files that have a date."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from itertools import chain
from pathlib import Path

from remit.core.errors import RemitError
from remit.memory.cleanup import PLANS
from remit.search import walk
from remit.store.formats import front_matter, notes
from remit.store.formats.dates import date_in
from remit.store.formats.encoding import read_text
from remit.store.fs.layout import STEERING, Layout

INGESTED = "memory/knowledge"
LARGEST = 1_000_000  # bytes of a note
_ITEM = re.compile(r"\s*(?:[-*+]|\d+[.)]) \[(?P<box>[ xX/])\] +(?P<text>\S.*)")
_DUE = re.compile(
    r"(?i)[(\[,]?\s*(?:📅|@?\b(?:due|by|deadline)\b(?: on)?[:(]*)\s*"
    r"(\d{4}-\d\d-\d\d|\d\d?\.\d\d?\.\d{4}|\w+\.? \w+,? \d{4})[)\]]?"
)


@dataclass(frozen=True)
class Todo:
    path: Path
    line: str  # as it is in the file
    text: str
    done: bool
    due: date | None


def _iso(day: re.Match[str]) -> str:
    return f"{day[3]}-{day[2]:0>2}-{day[1]:0>2}"


def _unlinked(text: str) -> str:
    return notes.WIKI_LINK.sub(lambda link: link["text"] or link["target"], notes.LINK.sub(r"\g<text>", text))


def _items(path: Path, text: str) -> Iterator[Todo]:
    fenced = False
    for line in text.split("\n"):
        fenced ^= line.lstrip().startswith(("```", "~~~"))
        if not fenced and (item := _ITEM.match(line)):
            due = date_in(re.sub(r"(\d+)\.(\d+)\.(\d+)", _iso, said[1])) if (said := _DUE.search(line)) else None
            words = _unlinked(_DUE.sub("", item["text"]).strip() if due else item["text"])
            yield Todo(path, line, words, item["box"] in "xX", due)


def gather(layout: Layout, is_done: Callable[[Path], bool]) -> list[Todo]:
    """All in today.md, and elsewhere those that have a date. `is_done` knows of task files. Blocks."""
    root, found = layout.root, []
    without = [root / name for name in (*STEERING, "inbox", "outbox")]
    files = chain(walk.files(root, without=without, gitignore=False), walk.files(root / INGESTED, gitignore=False))
    for entry in (each for each in files if each.name.lower().endswith(".md")):
        with suppress(OSError, RemitError):
            path = Path(entry.path)
            text = read_text(path) if entry.stat().st_size <= LARGEST else ""
            found += [each for each in _items(path, text) if each.due or path == root / PLANS] if "] " in text else []
            if (line := re.search(r"(?m)^due *:.*", text[:2000])) and (meta := front_matter.parse(text).meta):
                done = str(meta.get("status")).lower() in ("done", "hold", "cancelled") or is_done(path)
                due = date_in(str(meta.get("due")))
                found += [
                    Todo(
                        path, "\n".join(text[: line.end()].split("\n")), str(meta.get("title") or path.stem), done, due
                    )
                ] * bool(due)
    return found

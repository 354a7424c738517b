"""Which files go on which shelf, and how each becomes items."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from remit.core.errors import RemitError
from remit.search import paragraphs, walk
from remit.search.items import Item, Kind
from remit.store import documents, front_matter
from remit.store.files import shown
from remit.store.layout import CONTROL, CONVENTION_FILES, STEERING, Layout
from remit.store.text import read_text

MAX_FILES = 5_000  # of a working folder; notes have no limit
MAX_BYTES = 1_000_000
MAX_DOCUMENT_BYTES = 10_000_000  # notes, and PDF, Word and Excel files
MARKDOWN = (".md", ".markdown")
PROSE = (*MARKDOWN, ".txt", ".rst", ".org")


@dataclass(frozen=True)
class Shelf:
    name: str
    kind: Kind
    stamps: Mapping[str, str]  # by source
    read: Callable[[str], Iterable[Item]]
    warnings: tuple[str, ...] = ()


def _is_prose(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower().endswith(PROSE)


def notes(layout: Layout) -> Shelf:
    """`.gitignore` does not apply: owners keep private notes out of git, and still want them found."""
    without = [layout.root / name for name in STEERING if name != "memory"]
    entries = filter(_is_prose, walk.files(layout.root, without=without, gitignore=False))
    return _shelf("notes", "note", layout.root, entries)


def files(layout: Layout, folder: Path, *, prose: bool) -> Shelf:
    """The working folder's prose, which is searched for every request, or the rest, which is searched on demand."""
    without = [layout.root / name for name in (*STEERING, *CONTROL)] + [folder / name for name in CONVENTION_FILES]
    entries = list(islice(walk.files(folder, without=without), MAX_FILES + 1))
    too_many = f"Only the first {MAX_FILES:,} files of {folder} are searched. A .gitignore can leave some out."
    inside = f"{layout.root}{os.sep}"
    chosen = (
        entry
        for entry in entries[:MAX_FILES]
        if _is_prose(entry) == prose and not (prose and entry.path.startswith(inside))
    )
    name = f"{'prose' if prose else 'files'} of {folder.as_uri()}"
    return _shelf(name, "file", folder, chosen, (too_many,) if len(entries) > MAX_FILES else ())


def _shelf(
    name: str, kind: Kind, base: Path, entries: Iterable[os.DirEntry[str]], warnings: tuple[str, ...] = ()
) -> Shelf:
    stamps = {}
    for entry in entries:
        with suppress(OSError):  # deleted since it was listed
            stamps[entry.path] = walk.stamp(entry.stat())
    return Shelf(name, kind, stamps, lambda path: _items(Path(path), kind, base), warnings)


def _items(path: Path, kind: Kind, base: Path) -> Iterator[Item]:
    """A file that is binary, unreadable or too large can still be found by its name."""
    name, suffix = shown(path, base), path.suffix.lower()
    found, about = [], ""
    with suppress(OSError, RemitError):
        document = suffix in documents.CONVERTERS and "htm" not in suffix
        if path.stat().st_size <= (MAX_DOCUMENT_BYTES if document or kind == "note" else MAX_BYTES):
            text = documents.convert(path.read_bytes(), suffix, path) if document else read_text(path)
            parsed = front_matter.parse(text) if suffix in MARKDOWN else front_matter.Parsed(body=text)
            about = " ".join(_words(parsed.meta.get(key)) for key in ("title", "description", "tags", "aliases"))
            found = paragraphs.split(parsed.body, first_line=parsed.body_line, markdown=suffix in MARKDOWN or document)
    for paragraph in found or [paragraphs.Paragraph(1, "", "")]:
        summary = " ".join(f"{about[:400]} {paragraph.headings}".split())
        yield Item(kind, name, str(path), summary.encode(errors="replace").decode(), paragraph.text, paragraph.line)


def _words(value: object) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else str(value or "")

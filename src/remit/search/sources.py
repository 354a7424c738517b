"""The shelves of notes and files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from remit.core.errors import RemitError
from remit.core.limits import SEARCHED_DOCUMENT_BYTES, SEARCHED_FILES, SEARCHED_TEXT_BYTES
from remit.core.view import estimate_tokens
from remit.search import chunking, walk
from remit.search.items import CLAIM, IndexSource, Item, Kind, Skipped
from remit.store.definitions.skills import plain
from remit.store.formats import documents, front_matter
from remit.store.formats import notes as note_files
from remit.store.formats.dates import date_in
from remit.store.formats.encoding import decode
from remit.store.formats.notes import GENERATED
from remit.store.fs import safe_open
from remit.store.fs.files import shown, size_text, stamp
from remit.store.fs.layout import CONTROL, CONVENTION_FILES, STEERING, Layout
from remit.store.secrets import secret_files

NOTES = "notes"
MARKDOWN = (".md", ".markdown")
PROSE = (*MARKDOWN, ".txt", ".rst", ".org")


def _is_prose(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower().endswith(PROSE)


def notes(layout: Layout) -> IndexSource:
    """`.gitignore` does not apply: owners keep private notes out of git, and still want them found."""
    without = [layout.root / name for name in STEERING if name != "memory"]
    entries = filter(_is_prose, walk.files(layout.root, without=without, gitignore=False))
    return _shelf(NOTES, "note", layout.root, entries)


def some_notes(layout: Layout, paths: Iterable[Path]) -> IndexSource:
    """Only these, for one who knows what has changed. One that is gone has no stamp."""
    stamps = {str(path): stamp(path.stat()) for path in paths if path.is_file()}
    return IndexSource(NOTES, stamps, lambda path: _items(Path(path), "note", layout.root))


def files(layout: Layout, folder: Path, *, thorough: bool) -> list[IndexSource]:
    """The project's prose, which is searched for every request, and if `thorough` the rest too."""
    project = layout.project(folder)
    without = [layout.root / name for name in (*STEERING, *CONTROL)]
    without += [level / name for level in project.levels for name in CONVENTION_FILES]
    folder = project.root
    entries = list(islice(walk.files(folder, without=without), SEARCHED_FILES + 1))
    inside = f"{layout.root}{os.sep}"  # where prose is a note
    prose = [entry for entry in entries[:SEARCHED_FILES] if _is_prose(entry) and not entry.path.startswith(inside)]
    rest = [entry for entry in entries[:SEARCHED_FILES] if not _is_prose(entry)]
    found = [_shelf(f"prose of {folder.as_uri()}", "file", folder, prose)]
    too_many = f"Only the first {SEARCHED_FILES:,} files of {folder} are searched. A .gitignore can leave some out."
    if thorough:
        found.append(
            _shelf(f"files of {folder.as_uri()}", "file", folder, rest, (too_many,) * (len(entries) > SEARCHED_FILES))
        )
    return found


def _shelf(
    name: str, kind: Kind, base: Path, entries: Iterable[os.DirEntry[str]], warnings: tuple[str, ...] = ()
) -> IndexSource:
    stamps = {}
    for entry in entries:
        with suppress(OSError):  # deleted since it was listed
            stamps[entry.path] = stamp(entry.stat())
    return IndexSource(name, stamps, lambda path: _items(Path(path), kind, base), warnings)


def _items(path: Path, kind: Kind, base: Path) -> Iterator[Item]:
    """A file that is binary, unreadable or too large can still be found by its name."""
    name, suffix = shown(path, base), path.suffix.lower()
    found, about, card = [], "", None
    document = suffix in documents.CONVERTERS and "htm" not in suffix
    with suppress(OSError, RemitError):
        if path.stat().st_size <= (SEARCHED_DOCUMENT_BYTES if document or kind == "note" else SEARCHED_TEXT_BYTES):
            text = (
                documents.convert(safe_open.read(path), suffix, path)
                if document
                else decode(safe_open.read(path), path)
            )
            text = secret_files.mask_text(path, text.encode(errors="replace").decode())
            parsed = _parsed(text, path) if suffix in MARKDOWN else front_matter.Parsed(body=text)
            if kind == "note" and GENERATED in text[:400]:  # an index or a log only repeats other notes
                return
            card = note_files.card(name, parsed) if suffix in PROSE else None
            about = " ".join(plain(parsed.meta.get(key)) for key in ("title", "description", "tags", "aliases"))
            found = chunking.split(parsed.body, first_line=parsed.body_line, markdown=suffix in MARKDOWN or document)
        elif suffix in PROSE or document:
            raise Skipped(f"{path} is not searched: at {size_text(path.stat().st_size)} it is too large.")
    claim = bool(card and card.is_claim and kind == "note" and "confidence" in parsed.meta)
    dated = {"until": str(card.until or ""), "state": card.state} if card else {}
    for place, paragraph in enumerate(found or [chunking.Paragraph(1, "", "")]):
        summary = CLAIM if claim else plain(f"{about[:400]} {paragraph.headings}")
        tokens, prose = estimate_tokens(paragraph.text), suffix in PROSE or document
        speaker, opening = chunking.speaker_of(paragraph.text) if prose else ("", "")
        day = (date_in(opening) or date_in(paragraph.headings) or card.day) if card else None
        yield Item(
            kind,
            name,
            str(path),
            summary,
            paragraph.text,
            paragraph.line,
            tokens,
            prose,
            day=str(day or ""),
            speaker=speaker,
            card=card if kind == "note" and not place else None,
            **dated,  # type: ignore[arg-type]
        )


def _parsed(text: str, path: Path) -> front_matter.Parsed:
    try:
        return front_matter.parse(text)
    except front_matter.FrontMatterError as error:
        raise Skipped(f"{path}:1: skipped: {error}") from error

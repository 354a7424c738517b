"""List notes and files for the index, and read them as paragraphs."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from remit.core.errors import RemitError
from remit.core.limits import SEARCHED_DOCUMENT_BYTES, SEARCHED_FILES, SEARCHED_TEXT_BYTES
from remit.core.view import estimate_tokens
from remit.search import chunking, walk
from remit.search.items import CLAIM, IndexSource, Item, Kind, UnreadableDocumentError
from remit.store.definitions.skills import as_one_line
from remit.store.formats import documents, front_matter, notes
from remit.store.formats.dates import date_in
from remit.store.formats.encoding import decode
from remit.store.fs import safe_open
from remit.store.fs.files import display_path, format_size, stamp, stamp_of
from remit.store.fs.layout import CONTROL, CONVENTION_FILES, STEERING, STEERING_ANYWHERE, Layout
from remit.store.secrets import secret_files

NOTES = "notes"
MARKDOWN = (".md", ".markdown")
PROSE = (*MARKDOWN, ".txt", ".rst", ".org")
_DESCRIPTIVE_KEYS = ("title", "description", "tags", "aliases")
_MAX_DESCRIPTION_CHARS = 400
_GENERATED_MARK_CHARS = 400  # how far into a file the mark of a generated one is looked for


def note_source(layout: Layout) -> IndexSource:
    """List the workspace's notes, even those in `.gitignore`: owners keep private notes out of git."""
    excluded = [layout.root / name for name in STEERING if name != "memory"]
    entries = filter(_is_prose, walk.files(layout.root, without=excluded, gitignore=False))
    return _build_source(NOTES, "note", layout.root, entries)


def live_note_source(layout: Layout, outdated_copies: Mapping[Path, Path]) -> IndexSource:
    """List the workspace's notes and those of its linked folders. An outdated copy gives way to its source."""
    stamps = dict(note_source(layout).stamps)
    warnings = []
    linked_notes: dict[str, str] = {}
    for folder in layout.linked:
        if not folder.is_available:
            warnings.append(folder.unavailable_notice)
            continue
        listed = list_linked_notes(folder.path)
        linked_notes |= listed
        if len(listed) == SEARCHED_FILES:
            warnings.append(f"Only the first {SEARCHED_FILES:,} notes of {folder.path} are searched.")

    sources_by_copy = {str(copy): source for copy, source in outdated_copies.items() if str(copy) in stamps}
    for copy, source in sources_by_copy.items():
        warnings.append(
            f"{source} has changed, and is used in place of its copy {copy}, which was edited or cannot be renewed. "
            "Delete the copy when you no longer need it."
        )
        stamps[copy] = f"{stamp_of(source) or 0} source"
        if str(source) in linked_notes:
            del stamps[copy]

    def read(key: str) -> Iterator[Item]:
        path = sources_by_copy.get(key, Path(key))
        if key not in linked_notes and key not in sources_by_copy:
            return _read_items(path, "note", layout.root)
        items = _read_items(path, "note", layout.root, is_in_vault=True)
        if key in linked_notes:
            return items
        return (replace(item, name=display_path(key, layout.root), card=None) for item in items)

    return IndexSource(NOTES, stamps | linked_notes, read, tuple(warnings))


def list_linked_notes(folder: Path) -> dict[str, str]:
    """Return the stamp of each note and document in a linked folder, by its path."""
    entries = walk.files(folder, gitignore=False)
    notes_only = (entry for entry in entries if _is_linked_note(entry))
    return dict(_build_source(NOTES, "note", folder, islice(notes_only, SEARCHED_FILES)).stamps)


def _is_linked_note(entry: os.DirEntry[str]) -> bool:
    if entry.name.casefold() in STEERING_ANYWHERE:
        return False
    return _is_prose(entry) or _needs_conversion(Path(entry.name).suffix.lower())


def partial_note_source(layout: Layout, paths: Iterable[Path]) -> IndexSource:
    """List only these notes, for a caller that knows what has changed. A deleted note has no stamp."""
    stamps = {str(path): stamp(path.stat()) for path in paths if path.is_file()}
    return IndexSource(NOTES, stamps, lambda path: _read_items(Path(path), "note", layout.root))


def file_sources(layout: Layout, folder: Path, *, thorough: bool) -> list[IndexSource]:
    """List the project's prose, which is searched for every request, and if `thorough` its other files too."""
    project = layout.project(folder)
    root = project.root
    excluded = [layout.root / name for name in (*STEERING, *CONTROL)]
    excluded += [level / name for level in project.levels for name in CONVENTION_FILES]
    listed = list(islice(walk.files(root, without=excluded), SEARCHED_FILES + 1))
    linked_prefixes = tuple(f"{linked.path}{os.sep}" for linked in layout.linked)  # their notes are indexed as notes
    entries = [
        entry
        for entry in listed[:SEARCHED_FILES]
        if not (entry.path.startswith(linked_prefixes) and _is_linked_note(entry))
    ]

    workspace_prefix = f"{layout.root}{os.sep}"  # prose inside the workspace is indexed as notes
    prose = [entry for entry in entries if _is_prose(entry) and not entry.path.startswith(workspace_prefix)]
    prose_source = _build_source(f"prose of {root.as_uri()}", "file", root, prose)
    if not thorough:
        return [prose_source]

    warnings: tuple[str, ...] = ()
    if len(listed) > SEARCHED_FILES:
        warnings = (
            f"Only the first {SEARCHED_FILES:,} files of {root} are searched. A .gitignore can leave some out.",
        )
    others = [entry for entry in entries if not _is_prose(entry)]
    return [prose_source, _build_source(f"files of {root.as_uri()}", "file", root, others, warnings)]


def is_generated(text: str) -> bool:
    """Return whether a note is an index or a log that Remit wrote."""
    return notes.GENERATED in text[:_GENERATED_MARK_CHARS]


def _is_prose(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower().endswith(PROSE)


def _needs_conversion(suffix: str) -> bool:
    return suffix in documents.CONVERTERS and "htm" not in suffix


def _build_source(
    name: str, kind: Kind, base: Path, entries: Iterable[os.DirEntry[str]], warnings: tuple[str, ...] = ()
) -> IndexSource:
    stamps = {}
    for entry in entries:
        with suppress(OSError):  # deleted since it was listed
            stamps[entry.path] = stamp(entry.stat())
    return IndexSource(name, stamps, lambda path: _read_items(Path(path), kind, base), warnings)


@dataclass
class _FileContent:
    paragraphs: list[chunking.Paragraph] = field(default_factory=list)
    description: str = ""  # from the front matter
    card: notes.NoteCard | None = None
    is_claim: bool = False  # a claim that Remit remembered


def _read_items(path: Path, kind: Kind, base: Path, *, is_in_vault: bool = False) -> Iterator[Item]:
    """Yield an item for each paragraph. A file that is binary, unreadable or too large can be found by its name."""
    name = path.as_posix() if is_in_vault else display_path(path, base)
    suffix = path.suffix.lower()
    is_prose = suffix in PROSE or _needs_conversion(suffix)
    try:
        content = _read_content(path, name, kind, is_in_vault)
    except (OSError, RemitError):
        content = _FileContent()
    if content is None:
        return
    card = content.card
    for position, paragraph in enumerate(content.paragraphs or [chunking.Paragraph(1, "", "")]):
        speaker, prefix = chunking.parse_speaker(paragraph.text) if is_prose else ("", "")
        day = (date_in(prefix) or date_in(paragraph.headings) or card.day) if card else None
        yield Item(
            kind,
            name,
            str(path),
            summary=CLAIM if content.is_claim else as_one_line(f"{content.description} {paragraph.headings}"),
            body=paragraph.text,
            line=paragraph.line,
            tokens=estimate_tokens(paragraph.text),
            prose=is_prose,
            day=str(day or ""),
            until=str(card.until or "") if card else "",
            state=card.state if card else "",
            speaker=speaker,
            card=card if kind == "note" and position == 0 else None,
        )


def _read_content(path: Path, name: str, kind: Kind, is_in_vault: bool) -> _FileContent | None:
    """Read and split a file. Return None for a generated index or log, which only repeats other notes."""
    suffix = path.suffix.lower()
    is_document = _needs_conversion(suffix)
    size = path.stat().st_size
    max_size = SEARCHED_DOCUMENT_BYTES if is_document or kind == "note" else SEARCHED_TEXT_BYTES
    if size > max_size:
        if suffix in PROSE or is_document:
            raise UnreadableDocumentError(f"{path} is not searched: at {format_size(size)} it is too large.")
        return _FileContent()

    data = safe_open.read(path)
    text = documents.convert(data, suffix, path) if is_document else decode(data, path)
    text = secret_files.mask_text(path, text.encode(errors="replace").decode())
    if is_in_vault and suffix in MARKDOWN:
        text = notes.blank_comments(text)
    parsed = _parse_markdown(text, path) if suffix in MARKDOWN else front_matter.ParsedMarkdown(body=text)
    if kind == "note" and is_generated(text):
        return None
    card = notes.build_card(name, parsed) if suffix in PROSE else None
    description = " ".join(as_one_line(parsed.meta.get(key)) for key in _DESCRIPTIVE_KEYS)
    return _FileContent(
        chunking.split(parsed.body, first_line=parsed.body_line, markdown=suffix in MARKDOWN or is_document),
        description[:_MAX_DESCRIPTION_CHARS],
        card,
        is_claim=bool(card and card.is_claim and kind == "note" and "confidence" in parsed.meta),
    )


def _parse_markdown(text: str, path: Path) -> front_matter.ParsedMarkdown:
    try:
        return front_matter.parse(text)
    except front_matter.FrontMatterError as error:
        raise UnreadableDocumentError(f"{path}:1: skipped: {error}") from error

"""Find the owner's to-dos: checklist items in their own, linked and ingested notes, and task files with a due date."""

import re
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from itertools import chain
from pathlib import Path

from remit.core.errors import RemitError
from remit.memory.cleanup import PLANS
from remit.routines.due_dates import DueDates
from remit.search import walk
from remit.search.sources import MARKDOWN, list_linked_notes
from remit.store.formats import front_matter, notes
from remit.store.formats.encoding import read_text
from remit.store.fs.layout import STEERING, Layout

INGESTED_FOLDER = "memory/knowledge"
MAX_NOTE_BYTES = 1_000_000
_ITEM = re.compile(r"\s*(?:[-*+]|\d+[.)]) \[(?P<box>[ xX/])\] +(?P<text>\S.*)")


@dataclass(frozen=True)
class Todo:
    """One checklist item, or one file with a due date."""

    path: Path
    line: str  # as it is in the file
    text: str
    done: bool
    due: date | None


def gather(
    layout: Layout, done_task_files: Container[Path], outdated_copies: Mapping[Path, Path], due_dates: DueDates
) -> list[Todo]:
    """Return every to-do in today.md, and those with a date in other files. This blocks while it reads."""
    root = layout.root
    skipped = [root / name for name in (*STEERING, "inbox", "outbox")]
    entries = chain(
        walk.files(root, without=skipped, gitignore=False), walk.files(root / INGESTED_FOLDER, gitignore=False)
    )
    paths = [outdated_copies.get(Path(entry.path), Path(entry.path)) for entry in entries]
    for linked in layout.linked:
        paths += map(Path, list_linked_notes(linked.path))
    todos: list[Todo] = []
    for path in dict.fromkeys(paths):
        if path.suffix.lower() not in MARKDOWN:
            continue
        with suppress(OSError, RemitError):
            if path.stat().st_size > MAX_NOTE_BYTES:
                continue
            text = read_text(path)
            if not path.is_relative_to(root):
                text = notes.blank_comments(text)
            todos += [todo for todo in _read_checklist(path, text, due_dates) if todo.due or path == root / PLANS]
            whole_file = _read_file_as_todo(path, text, done_task_files, due_dates)
            if whole_file:
                todos.append(whole_file)
    return todos


def _read_checklist(path: Path, text: str, due_dates: DueDates) -> Iterator[Todo]:
    """Yield the checklist items of a note, except those in code blocks."""
    if "] " not in text:  # most notes have none
        return
    in_code_block = False
    for line in text.split("\n"):
        if line.lstrip().startswith(("```", "~~~")):
            in_code_block = not in_code_block
        item = _ITEM.match(line)
        if in_code_block or not item:
            continue
        words, due = due_dates.split(item["text"])
        yield Todo(path, line, _strip_links(words), item["box"] in "xX", due)


def _read_file_as_todo(path: Path, text: str, done_task_files: Container[Path], due_dates: DueDates) -> Todo | None:
    """Return the file itself as a to-do, if its front matter has a due date."""
    due_line = re.search(rf"(?mi)^({'|'.join(map(re.escape, due_dates.keys))}) *:.*", text[:2000])
    if not due_line:
        return None
    meta = front_matter.parse(text).meta
    due = due_dates.parse(str(meta.get(due_line[1])))
    if not due:
        return None
    is_done = str(meta.get("status")).lower() in ("done", "hold", "cancelled") or path in done_task_files
    return Todo(path, text[: due_line.end()], str(meta.get("title") or path.stem), is_done, due)


def _strip_links(text: str) -> str:
    """Replace each Markdown or wiki link by its text."""
    return notes.WIKI_LINK.sub(lambda link: link["text"] or link["target"], notes.LINK.sub(r"\g<text>", text))

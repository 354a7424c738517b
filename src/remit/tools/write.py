"""`write` and `edit`. Both keep a file's encoding and line ends, and refuse one that changed after the model saw it."""

import difflib
import os
import re
import stat
from collections import defaultdict
from itertools import islice
from typing import Any

from remit.core.base import digest
from remit.core.errors import ToolError
from remit.core.tool import Effect, Output, Tool, ToolContext, parameters
from remit.core.trust import Trust
from remit.store.formats import notebooks
from remit.store.formats.encoding import Encoding, detect, line_end, tidy
from remit.store.fs import safe_open
from remit.store.fs.files import HASHED_BYTES, display_path, format_size
from remit.tools.masked_text import MaskedText
from remit.tools.read import missing_file_error

_LINE_END = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"


def _read_current(context: ToolContext) -> bytes | None:
    """Return the file's content, or None if it does not exist. Raises ToolError if it may not be changed."""
    path = context.content
    name = display_path(context.path, context.folder)
    proposed = context.proposed_content()
    if proposed is not None:
        return proposed
    if not path.exists():
        for parent in context.path.parents:
            if parent.is_file():
                raise ToolError(f"{display_path(parent, context.folder)} is a file, not a folder.")
        return None
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{name} is {'a folder' if path.is_dir() else 'a device, pipe or socket'}, not a file.")
    if not status.st_mode & 0o222:
        raise ToolError(f"{name} is marked read-only.")
    if status.st_size > HASHED_BYTES:
        raise ToolError(f"{name} is {format_size(status.st_size)}. Files over 32 MB cannot be changed undoably.")
    data = safe_open.read(path)
    if context.known_version(context.path) not in (None, digest(data)):
        raise ToolError(f"{name} has changed since you read it. Read it again first.")
    return data


def _decode(name: str, data: bytes) -> tuple[Encoding, str]:
    try:
        encoding = detect(data)
        if encoding:
            return encoding, encoding.decode(data)
    except UnicodeError:
        pass
    raise ToolError(f"{name} is binary or damaged, so text cannot be put in it.")


def _save(context: ToolContext, name: str, before: bytes | None, text: str, encoding: Encoding, report: str) -> Output:
    try:
        after = encoding.encode(text)
    except UnicodeEncodeError as error:
        raise ToolError(f"{name} is saved as {encoding.name}, which has no {text[error.start]!r}.") from error
    if after != before or context.proposed_content() is not None:
        context.replace_file(before, after)
    return Output(report, trust=Trust.HIGH, saw={str(context.path): digest(after)})


async def _write(arguments: dict[str, Any], context: ToolContext) -> Output:
    if arguments["path"].endswith(("/", os.sep)):
        raise ToolError("That names a folder. Write a file in it, and it is created.")
    name = display_path(context.path, context.folder)
    before = _read_current(context)
    encoding, old = _decode(name, before or b"")
    text = arguments["content"]
    if before and line_end(old) != "\n":
        text = re.sub(_LINE_END, line_end(old), text)
    text = MaskedText(context.path, old, context.secrets).unmask(text)
    return _save(context, name, before, text, encoding, f"Wrote {name}.")


async def _edit(arguments: dict[str, Any], context: ToolContext) -> Output:
    name = display_path(context.path, context.folder)
    before = _read_current(context)
    if before is None:
        raise missing_file_error(context.path, context.folder)
    encoding, real = _decode(name, before)
    masked = MaskedText(context.path, real, context.secrets)
    text = masked.text
    old, new = tidy(arguments["old"]), tidy(arguments["new"])
    everywhere = bool(arguments.get("all"))
    if not old:
        raise ToolError("old is empty. Give the text to replace, or use write.")
    notebook = notebooks.load(text) if context.path.suffix.lower() == notebooks.SUFFIX else None
    if notebook:
        edited, cells = notebooks.edit(notebook, text, old, new, everywhere=everywhere)
        if cells:
            report = f"Edited cell {', '.join(map(str, cells))} of {name}. The outputs are still those of its last run."
            return _save(context, name, before, masked.unmask(edited), encoding, report)
        if old not in tidy(text):  # else it is the notebook's own JSON that is meant
            raise ToolError(f"old is in no one cell of {name}.{_quote_nearest(old, notebooks.render(notebook)[0])}")
    text, count = _replace_text(text, old, new, name, everywhere=everywhere)
    if notebook and not notebooks.load(text):
        raise ToolError(f"That would leave {name} no valid notebook. Edit the text of a cell, as read shows it.")
    report = f"Edited {name} in {count} places." if count > 1 else f"Edited {name}."
    return _save(context, name, before, masked.unmask(text), encoding, report)


def _replace_text(text: str, old: str, new: str, name: str, *, everywhere: bool) -> tuple[str, int]:
    """Replace `old`, whatever line ends the file has. Return the new text and the number of places."""
    pattern = re.compile(_LINE_END.join(map(re.escape, old.split("\n"))))
    first = pattern.search(text)
    if not first:
        raise ToolError(f"old is not in {name}.{_quote_nearest(old, tidy(text))}")
    if not everywhere and pattern.search(text, first.start() + 1):
        matches = islice(re.finditer(f"(?={pattern.pattern})", text), 10)
        numbers = [tidy(text[: match.start()]).count("\n") + 1 for match in matches]
        lines = ", ".join(map(str, dict.fromkeys(numbers)))
        raise ToolError(f"old is in {name} more than once (line {lines}). Add the lines around it, or set all=true.")
    usual_line_end = line_end(text)

    def replacement(match: re.Match[str]) -> str:
        return new.replace("\n", line_end(match[0]) if "\n" in old else usual_line_end)

    return pattern.subn(replacement, text)


def _quote_nearest(old: str, text: str) -> str:
    """Quote the whole passage that was probably meant, so that the model's next try needs no read."""
    lines = text[:1_000_000].split("\n")
    stripped = [line.strip()[:300] for line in lines]
    wanted = [line.strip()[:300] for line in old.strip("\n").split("\n")[:40]]
    start = _find_likeliest_start(wanted, stripped)
    if start is None:
        return " Read it again, and copy the text exactly."
    span = slice(start, start + len(wanted))
    note = " It differs only in white space." if stripped[span] == wanted else ""
    return f"{note} The nearest text, from line {start + 1}:\n" + "\n".join(line[:300] for line in lines[span])


def _find_likeliest_start(wanted: list[str], lines: list[str]) -> int | None:
    """Each wanted line that is in the file votes for where the passage starts. A rare line counts for more."""
    positions = defaultdict[str, list[int]](list)
    for position, line in enumerate(lines):
        positions[line].append(position)
    votes = defaultdict[int, float](float)
    for index, line in enumerate(wanted):
        if line and line in positions:
            for position in positions[line]:
                votes[max(0, position - index)] += len(line) / len(positions[line])
    if votes:
        return max(votes, key=lambda start: votes[start])
    longest = max(wanted, key=len)
    near = difflib.get_close_matches(longest, list(positions)[:5000], n=1) if longest else []
    if not near:
        return None
    return max(0, positions[near[0]][0] - wanted.index(longest))


WRITE = Tool(
    "write",
    "Create a text file, with any folders above it, or replace all of one.",
    parameters({"path": "string", "content": "string"}),
    Effect.WRITE,
    _write,
)
EDIT = Tool(
    "edit",
    "Replace the text old with new in a file. old must match exactly, and only once unless all=true.",
    parameters({"path": "string", "old": "string", "new": "string"}, {"all": "boolean"}),
    Effect.WRITE,
    _edit,
)

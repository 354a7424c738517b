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
from remit.store.fs.files import HASHED_BYTES, shown, size_text
from remit.tools.masked_text import MaskedText
from remit.tools.read import missing

_LINE_END = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"


def _current(scope: ToolContext) -> tuple[str, bytes | None]:
    path, name = scope.content, shown(scope.path, scope.folder)
    if not path.exists():
        if blocking := next((parent for parent in scope.path.parents if parent.is_file()), None):
            raise ToolError(f"{shown(blocking, scope.folder)} is a file, not a folder.")
        return name, None
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{name} is {'a folder' if path.is_dir() else 'a device, pipe or socket'}, not a file.")
    if not status.st_mode & 0o222:
        raise ToolError(f"{name} is marked read-only.")
    if status.st_size > HASHED_BYTES:
        raise ToolError(f"{name} is {size_text(status.st_size)}. Files over 32 MB cannot be changed undoably.")
    data = safe_open.read(path)
    if scope.known_version(scope.path) not in (None, digest(data)):
        raise ToolError(f"{name} has changed since you read it. Read it again first.")
    return name, data


def _decoded(name: str, data: bytes) -> tuple[Encoding, str]:
    try:
        if encoding := detect(data):
            return encoding, encoding.decode(data)
    except UnicodeError:
        pass
    raise ToolError(f"{name} is binary or damaged, so text cannot be put in it.")


def _save(scope: ToolContext, name: str, before: bytes | None, text: str, encoding: Encoding, said: str) -> Output:
    try:
        after = encoding.encode(text)
    except UnicodeEncodeError as error:
        raise ToolError(f"{name} is saved as {encoding.name}, which has no {text[error.start]!r}.") from error
    if after != before:
        scope.replace_file(before, after)
    return Output(said, trust=Trust.HIGH, saw={str(scope.path): digest(after)})


async def _write(arguments: dict[str, Any], scope: ToolContext) -> Output:
    if arguments["path"].endswith(("/", os.sep)):
        raise ToolError("That names a folder. Write a file in it, and it is created.")
    name, before = _current(scope)
    encoding, old = _decoded(name, before or b"")
    text = arguments["content"]
    if before and line_end(old) != "\n":
        text = re.sub(_LINE_END, line_end(old), text)
    text = MaskedText(scope.path, old, scope.secrets).unmask(text)
    return _save(scope, name, before, text, encoding, f"Wrote {name}.")


async def _edit(arguments: dict[str, Any], scope: ToolContext) -> Output:
    name, before = _current(scope)
    if before is None:
        raise missing(scope.path, scope.folder)
    encoding, real = _decoded(name, before)
    masked = MaskedText(scope.path, real, scope.secrets)
    text = masked.text
    old, new = tidy(arguments["old"]), tidy(arguments["new"])
    if not old:
        raise ToolError("old is empty. Give the text to replace, or use write.")
    notebook = notebooks.load(text) if scope.path.suffix.lower() == notebooks.SUFFIX else None
    if notebook:
        edited, cells = notebooks.edit(notebook, text, old, new, everywhere=bool(arguments.get("all")))
        if cells:
            said = f"Edited cell {', '.join(map(str, cells))} of {name}. The outputs are still those of its last run."
            return _save(scope, name, before, masked.unmask(edited), encoding, said)
        if old not in tidy(text):  # else it is the notebook's own JSON that is meant
            raise ToolError(f"old is in no one cell of {name}.{_nearest(old, notebooks.render(notebook)[0])}")
    pattern = re.compile(_LINE_END.join(map(re.escape, old.split("\n"))))
    if not (first := pattern.search(text)):
        raise ToolError(f"old is not in {name}.{_nearest(old, tidy(text))}")
    if pattern.search(text, first.start() + 1) and not arguments.get("all"):
        starts = (each.start() for each in islice(re.finditer(f"(?={pattern.pattern})", text), 10))
        lines = ", ".join(dict.fromkeys(str(tidy(text[:at]).count("\n") + 1) for at in starts))
        raise ToolError(f"old is in {name} more than once (line {lines}). Add the lines around it, or set all=true.")
    usual = line_end(text)

    def replacement(match: re.Match[str]) -> str:
        return new.replace("\n", line_end(match[0]) if "\n" in old else usual)

    text, count = pattern.subn(replacement, text)
    if notebook and not notebooks.load(text):
        raise ToolError(f"That would leave {name} no valid notebook. Edit the text of a cell, as read shows it.")
    return _save(
        scope, name, before, masked.unmask(text), encoding, f"Edited {name}{f' in {count} places' * (count > 1)}."
    )


def _nearest(old: str, text: str) -> str:
    """The passage that was probably meant, whole, so that the next try needs no read."""
    lines, wanted = text[:1_000_000].split("\n"), [line.strip()[:300] for line in old.strip("\n").split("\n")[:40]]
    bare, places = [line.strip()[:300] for line in lines], defaultdict[str, list[int]](list)
    for at, line in enumerate(bare):
        places[line].append(at)
    # Each line that is there votes for where the passage starts; a rare line counts for more.
    votes = defaultdict[int, float](float)
    for index, line in enumerate(wanted):
        for at in places.get(line, ()) if line else ():
            votes[max(0, at - index)] += len(line) / len(places[line])
    longest = max(wanted, key=len)
    if not votes and longest and (near := difflib.get_close_matches(longest, list(places)[:5000], n=1)):
        votes[max(0, places[near[0]][0] - wanted.index(longest))] = 1
    if not votes:
        return " Read it again, and copy the text exactly."
    start = max(votes, key=votes.__getitem__)
    span = slice(start, start + len(wanted))
    spacing = " It differs only in white space." * (bare[span] == wanted)
    return f"{spacing} The nearest text, from line {start + 1}:\n" + "\n".join(line[:300] for line in lines[span])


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

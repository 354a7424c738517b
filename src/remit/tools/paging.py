"""Show part of a text of any size, and say how to get the next part."""

import re
from typing import TextIO

from remit.core.errors import ToolError
from remit.core.truncate import head

_CHUNK = 1 << 20
_FOOTER_BYTES = 120


def read_page(file: TextIO, allowance: int, offset: int = 1, limit: int | None = None, column: int = 1) -> str:
    """Return one page of the text. Lines and columns count from 1. Only the page is ever held in memory."""
    _skip_to(file, offset, column)
    raw = file.read(allowance)
    if not raw and (offset > 1 or column > 1):
        raise ToolError(f"There is nothing at line {offset:,}, column {column:,}: the text ends before it.")
    text = head(raw, allowance - _FOOTER_BYTES)
    lines = re.findall(r"[^\n]*\n", text)
    is_within_limit = limit is None or len(lines) < limit or len("".join(lines[:limit])) == len(text)
    if len(text) == len(raw) and is_within_limit:
        return text or "[empty]"
    if not lines:
        return f"{text}\n[Line {offset} goes on: offset={offset}, column={column + len(text)}]"
    lines = lines[:limit]
    return f"{''.join(lines)}[Lines {offset}-{offset + len(lines) - 1}. There is more: offset={offset + len(lines)}]"


def _skip_to(file: TextIO, offset: int, column: int) -> None:
    """Move the file's position to this line and column."""
    line = 1
    is_inside_line = False
    while line < offset:
        chunk = file.readline(_CHUNK)
        if not chunk:
            total = line if is_inside_line else line - 1
            raise ToolError(f"It has only {total:,} lines.")
        is_inside_line = not chunk.endswith("\n")
        if not is_inside_line:
            line += 1
    while column > 1:
        chunk = file.readline(min(column - 1, _CHUNK))
        if not chunk or chunk.endswith("\n"):
            raise ToolError(f"Line {offset:,} is shorter than that.")
        column -= len(chunk)

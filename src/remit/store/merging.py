"""Bring two sets of changes to one text file together, keeping its encoding and line ends."""

import difflib
from collections.abc import Sequence
from pathlib import PurePath

from remit.core import patch as patching
from remit.core.errors import ToolError
from remit.core.patch import ConflictError, Edit, edits_between
from remit.store import secret_files
from remit.store.text import Encoding, decode, detect, line_end, tidy


def lines_of(data: bytes | None) -> list[str]:
    if not (encoding := detect(data or b"")):
        raise ToolError("it is not text")
    try:
        return tidy(encoding.decode(data or b"")).split("\n") if data is not None else []
    except UnicodeError as error:
        raise ToolError(f"it is damaged or cut off, and is not whole {encoding.name.upper()}") from error


def rebased(edits: Sequence[Edit], base: bytes | None, current: bytes | None) -> bytes:
    """`current` with the edits that were made to `base`. Raises ConflictError rather than force anything."""
    lines, encoding = patching.apply(edits, lines_of(base), lines_of(current)), detect(current or b"") or Encoding()
    try:
        return encoding.encode(line_end(encoding.decode(current or b"")).join(lines))
    except UnicodeError as error:
        raise ConflictError(f"it is saved as {encoding.name}, which lacks some of the new characters") from error


def rewritten(old: bytes | None, text: str) -> bytes:
    """The text in the file's own encoding and line ends; in UTF-8 if that encoding cannot hold it."""
    try:
        return rebased(edits_between(lines_of(old), text.split("\n")), old, old)
    except ConflictError:
        return text.encode(errors="replace")


def diff(name: str, before: bytes | None, after: bytes) -> str:
    """Secrets that the file already held are masked. New values are shown, since the owner may have to approve them."""
    held = secret_files.values_in(PurePath(name), before or b"")
    if before and held:
        before, after = (secret_files.mask_values(PurePath(name), data, held) for data in (before, after))
    old, new = (decode(data or b"", name).splitlines() for data in (before, after))
    lines = difflib.unified_diff(old, new, "/dev/null" if before is None else name, name, lineterm="")
    if before is None and not after:
        return f"{name} is new, and empty."
    return "\n".join(lines) or f"{name}: only line ends differ, or the file is empty."

"""Merge two sets of changes to one text file, keeping every byte that neither touches."""

import difflib
import re
from collections.abc import Sequence
from itertools import chain, repeat
from pathlib import PurePath

from remit.core import patch
from remit.core.errors import ToolError
from remit.core.patch import ConflictError, Edit, edits_between
from remit.store.formats.encoding import Encoding, decode, detect, line_end, tidy
from remit.store.secrets import secret_files

_AFTER_LINE_END = re.compile(r"(?<=\n)|(?<=\r)(?!\n)")


def _decode_exactly(data: bytes) -> tuple[Encoding, str]:
    """Return a file's encoding and its exact text. Raises ToolError."""
    encoding = detect(data)
    if not encoding:
        raise ToolError("it is not text")
    try:
        return encoding, encoding.decode(data)
    except UnicodeError as error:
        raise ToolError(f"it is damaged or cut off, and is not whole {encoding.name.upper()}") from error


def lines_of(data: bytes | None) -> list[str]:
    """Return a text file's lines. None, for no file, gives no lines."""
    if data is None:
        return []
    _, text = _decode_exactly(data)
    return tidy(text).split("\n")


def rebase_edits(edits: Sequence[Edit], base: bytes | None, current: bytes | None) -> bytes:
    """Return `current` with the edits that were made to `base`. Raises ConflictError rather than force anything."""
    encoding, old = _decode_exactly(current or b"")
    lines = patch.apply(edits, lines_of(base), lines_of(current))
    try:
        return encoding.encode(_join_like(old, lines))
    except UnicodeError as error:
        raise ConflictError(f"it is saved as {encoding.name}, which lacks some of the new characters") from error


def encode_like(old: bytes | None, text: str) -> bytes:
    """Return the text in the file's own encoding and line ends.

    A character that the encoding lacks is written as Markdown and HTML would, as in `&#28450;`. The file is never
    converted, since its encoding is only a guess and a wrong one would change its letters for good.
    """
    encoding, old_text = _decode_exactly(old or b"")
    replacements = {ord(character): _encodable(character, encoding) for character in set(text) - set(tidy(old_text))}
    joined = _join_like(old_text, text.translate(replacements).split("\n"))
    return encoding.encode(joined.replace("\ufffd", _encodable("\ufffd", encoding)))


def _encodable(character: str, encoding: Encoding) -> str:
    """Return the character, or a replacement if the encoding lacks it."""
    try:
        character.encode(encoding.name)
    except UnicodeError:
        return "?" if encoding.name.startswith("utf-") else f"&#{ord(character)};"
    return character


def _join_like(old: str, lines: Sequence[str]) -> str:
    """Join the lines. What they share with `old` keeps its own line ends and the bytes that did not decode."""
    usual_end = line_end(old)
    result = [_split_off_end(line) for line in _AFTER_LINE_END.split(old)]
    for edit in reversed(edits_between([tidy(body) for body, _ in result], lines)):
        replaced = "\n".join(body for body, _ in result[edit.start : edit.end])
        new = _with_stray_bytes(replaced, "\n".join(edit.lines)).split("\n") if edit.lines else []
        ends = chain((end for _, end in result[edit.start : edit.end]), repeat(usual_end))
        result[edit.start : edit.end] = list(zip(new, ends, strict=False))
    ended = [body + (end or usual_end) for body, end in result[:-1]]
    return "".join([*ended, *(body for body, _ in result[-1:])])


def _split_off_end(line: str) -> tuple[str, str]:
    body = line.rstrip("\r\n")
    return body, line[len(body) :]


def _with_stray_bytes(old: str, new: str) -> str:
    """Put back the bytes for which `new` still has the sign that `tidy` showed."""
    shown = tidy(old)
    if shown == old:
        return new
    blocks = difflib.SequenceMatcher(None, shown, new, autojunk=len(new) > 5000).get_opcodes()
    return "".join(
        old[old_start:old_end] if tag == "equal" else new[new_start:new_end]
        for tag, old_start, old_end, new_start, new_end in blocks
    )


def diff(name: str, before: bytes | None, after: bytes) -> str:
    """Return a unified diff, with the secrets that the file already held masked.

    New values are shown, since the owner may have to approve them.
    """
    old_secrets = secret_files.values_in(PurePath(name), before or b"")
    if before and old_secrets:
        before, after = (secret_files.mask_values(PurePath(name), data, old_secrets) for data in (before, after))
    old, new = (decode(data or b"", name).splitlines() for data in (before, after))
    lines = difflib.unified_diff(old, new, "/dev/null" if before is None else name, name, lineterm="")
    if before is None and not after:
        return f"{name} is new, and empty."
    return "\n".join(lines) or f"{name}: only line ends differ, or the file is empty."

"""Bring two sets of changes to one text file together, keeping every byte that neither touches."""

import difflib
import re
from collections.abc import Sequence
from itertools import chain, repeat
from pathlib import PurePath

from remit.core import patch as patching
from remit.core.errors import ToolError
from remit.core.patch import ConflictError, Edit, edits_between
from remit.store.formats.encoding import Encoding, decode, detect, line_end, tidy
from remit.store.secrets import secret_files

_AFTER_LINE_END = re.compile(r"(?<=\n)|(?<=\r)(?!\n)")


def _decoded(data: bytes) -> tuple[Encoding, str]:
    encoding = detect(data)
    if not encoding:
        raise ToolError("it is not text")
    try:
        return encoding, encoding.decode(data)
    except UnicodeError as error:
        raise ToolError(f"it is damaged or cut off, and is not whole {encoding.name.upper()}") from error


def lines_of(data: bytes | None) -> list[str]:
    return [] if data is None else tidy(_decoded(data)[1]).split("\n")


def rebased(edits: Sequence[Edit], base: bytes | None, current: bytes | None) -> bytes:
    """`current` with the edits that were made to `base`. Raises ConflictError rather than force anything."""
    encoding, old = _decoded(current or b"")
    lines = patching.apply(edits, lines_of(base), lines_of(current))
    try:
        return encoding.encode(_respelt(old, lines))
    except UnicodeError as error:
        raise ConflictError(f"it is saved as {encoding.name}, which lacks some of the new characters") from error


def rewritten(old: bytes | None, text: str) -> bytes:
    """Return the text in the file's own encoding and line ends.

    A character that the encoding lacks is written as Markdown and HTML would, as in `&#28450;`. The file is never
    converted, since its encoding is only a guess and a wrong one would change its letters for good.
    """
    encoding, old_text = _decoded(old or b"")
    spelt = {ord(character): _spelling(character, encoding) for character in set(text) - set(tidy(old_text))}
    respelt = _respelt(old_text, text.translate(spelt).split("\n"))
    return encoding.encode(respelt.replace("\ufffd", _spelling("\ufffd", encoding)))


def _spelling(character: str, encoding: Encoding) -> str:
    try:
        character.encode(encoding.name)
    except UnicodeError:
        return "?" if encoding.name.startswith("utf-") else f"&#{ord(character)};"
    return character


def _respelt(old: str, lines: Sequence[str]) -> str:
    """Join the lines. What they share with `old` keeps its own line ends and the bytes that did not decode."""
    exact, usual_end = _AFTER_LINE_END.split(old), line_end(old)
    result = [_split_off_end(line) for line in exact]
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
    return "".join(old[i:j] if tag == "equal" else new[k:m] for tag, i, j, k, m in blocks)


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

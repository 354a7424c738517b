"""Mask the secrets in one file of any kind: text, binary, or an archive such as a Word document."""

import codecs
import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path, PurePath

from remit.core.key_shapes import Span, find_keys, merge_spans
from remit.core.secrets import MASK, Secrets
from remit.store.secrets import secret_files

WHOLE_BYTES = 1 << 26  # a larger file is searched a block at a time, and is not unpacked
_UNPACKED_BYTES = 1 << 28
_MAX_DEPTH = 3  # of archives in archives
_BLOCK = 1 << 23
_OVERLAP = 1 << 15  # no key is longer
# RuntimeError is what a zip file with a password gives.
_UNREADABLE = (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError)


def mask_content(path: PurePath, content: bytes, secrets: Secrets, depth: int = _MAX_DEPTH) -> bytes:
    """Return the content masked. Content that has no secret is returned as it is."""
    with suppress(*_UNREADABLE):
        if depth and content.startswith(b"PK\3\4"):
            content = _mask_zip(content, secrets, depth - 1)
        elif depth and content.startswith(b"\x1f\x8b"):
            content = _mask_gzip(path, content, secrets, depth - 1)
    is_text = b"\0" not in content[:8000] or content.startswith(codecs.BOM_UTF16_LE)
    if is_text or secret_files.kind_of(path):
        return secret_files.mask_with_known(path, content, secrets)
    masked = bytearray(content)
    for start, end in _spans_in(content, secrets):
        masked[start:end] = mask_of_length(end - start)
    return bytes(masked)


def mask_of_length(length: int) -> bytes:
    """Return a mask of exactly this length, so that a binary file such as a database can still be opened."""
    return MASK.encode().ljust(length, b"*")[:length]


def _spans_in(content: bytes, secrets: Secrets) -> list[Span]:
    text = content.decode("latin-1")
    return merge_spans([*find_keys(text), *secrets.known_spans(text)])


def spans_in_large_file(path: Path, secrets: Secrets) -> Iterator[Span]:
    with path.open("rb") as file:
        for offset in range(0, path.stat().st_size, _BLOCK):
            file.seek(offset)
            for start, end in _spans_in(file.read(_BLOCK + _OVERLAP), secrets):
                yield offset + start, offset + end


def _mask_zip(content: bytes, secrets: Secrets, depth: int) -> bytes:
    with zipfile.ZipFile(BytesIO(content)) as source:
        members = source.infolist()
        if sum(member.file_size for member in members) > _UNPACKED_BYTES:
            return content
        parts = [source.read(member) for member in members]
    names = [PurePath(member.filename) for member in members]
    masked = [mask_content(name, part, secrets, depth) for name, part in zip(names, parts, strict=True)]
    if masked == parts:
        return content
    result = BytesIO()
    with zipfile.ZipFile(result, "w") as target:
        for member, part in zip(members, masked, strict=True):
            target.writestr(member, part)
    return result.getvalue()


def _mask_gzip(path: PurePath, content: bytes, secrets: Secrets, depth: int) -> bytes:
    with gzip.open(BytesIO(content)) as file:
        inner = file.read(_UNPACKED_BYTES + 1)
    if len(inner) > _UNPACKED_BYTES:
        return content
    masked = mask_content(PurePath(path.stem), inner, secrets, depth)
    return content if masked == inner else gzip.compress(masked)

"""Mask secrets that a command printed in another encoding.

Commands mostly see stand-ins for secrets. This is for when they see real ones: a key in git's history, real values
that the owner allowed, or no sandbox. It knows the usual encodings, and cannot know them all.
"""

import base64
import codecs
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import quote, unquote

from remit.core.key_shapes import Span, merge_spans
from remit.core.secrets import MASK, Secrets, replace_spans

_BASE64 = re.compile(r"[\w+/-]{12,}(?:\r?\n[\w+/-]{60,})*(?:\r?\n[\w+/-]+(?==*\r?$))?={0,6}", re.ASCII | re.MULTILINE)
_HEX = re.compile(r"(?:(?:\\x|0x|%)?[0-9a-fA-F]{2}[\s,:]{0,3}){8,}")
_DUMP_LINE = r"[0-9a-f]{6,8}:? +((?:[0-9a-f]{2} {0,2}){1,16}).*"  # of xxd, hexdump -C and od
_DUMP = re.compile(rf"^(?:{_DUMP_LINE}(?:\n|$))+", re.MULTILINE)
_SPACED = re.compile(r"(?:(?<!\S)(?:\S|\\n|\d{7})(?:\s+|$)){8,}")
_LARGEST_UNPACKED = 2_000_000  # bytes


def mask_encoded(text: str, secrets: Secrets) -> str:
    """Mask secrets that are plain, in base64, base32 or hex, spaced out, rot13, reversed or URL-encoded."""
    text = secrets.mask(text)
    spans = [match.span() for match, decoded in _decoded_blocks(text) if _is_text(decoded) and secrets.spans(decoded)]
    spans += secrets.spans(codecs.encode(text, "rot13"))
    spans += ((len(text) - end, len(text) - start) for start, end in secrets.spans(text[::-1]))
    spans += _url_encoded_spans(text, secrets)
    return replace_spans(text, merge_spans(spans), lambda value: MASK)


def _decoded_blocks(text: str) -> Iterator[tuple[re.Match[str], str]]:
    """Yield each stretch that could be an encoding, with what it would decode to."""
    for match in _BASE64.finditer(text):
        letters = re.sub(r"[\s=]", "", match[0])
        for start in range(4):  # the encoding may not begin where the stretch does
            padded_length = (len(letters) - start + 3) // 4 * 4
            padded = f"{letters[start:]}AAA=="[:padded_length]
            with suppress(ValueError):
                yield match, _as_text(base64.urlsafe_b64decode(padded))
        with suppress(ValueError):
            yield match, _as_text(base64.b32decode(letters + "=" * (-len(letters) % 8)))
    for match in _HEX.finditer(text):
        yield match, _from_hex(match[0].replace("0x", ""))
    for match in _DUMP.finditer(text):
        yield match, _from_hex("".join(re.findall(_DUMP_LINE, match[0])))
    for match in _SPACED.finditer(text):
        yield match, re.sub(r"\s|\d{7}", "", match[0]).replace("\\n", "\n")


def _is_text(plain: str) -> bool:
    """Whether the decoding gave text. Most words decode to noise."""
    return plain.count("\ufffd") <= len(plain) // 8


def _from_hex(digits: str) -> str:
    return _as_text(bytes.fromhex("".join(re.findall(r"[0-9a-fA-F]{2}", digits))))


def _as_text(data: bytes) -> str:
    """Decode the bytes as text, unpacking them first if they are gzip."""
    if data.startswith(b"\x1f\x8b"):
        with suppress(zlib.error):
            data = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(data, _LARGEST_UNPACKED)
    return data.decode(errors="replace")


def _url_encoded_spans(text: str, secrets: Secrets) -> Iterator[Span]:
    decoded = unquote(text) if "%" in text else ""
    for start, end in secrets.spans(decoded):
        for spelling in {quote(decoded[start:end]), quote(decoded[start:end], safe="")}:
            yield from (match.span() for match in re.finditer(re.escape(spelling), text))

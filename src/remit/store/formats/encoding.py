"""Read text as people really save it: in any common encoding, with or without a byte order mark, any line end."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from remit.core.base import digest
from remit.core.errors import RemitError, UsageError
from remit.store.fs.cache import cache_folder
from remit.store.fs.files import describe_error, format_size, write_atomically

SAMPLE_BYTES = 64 * 1024
# The library names these without their byte order, which is needed to write the file back as it was.
_BYTE_ORDER_MARKS = {
    "utf-8-sig": {codecs.BOM_UTF8: "utf-8"},
    "utf-16": {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"},
    "utf-32": {codecs.BOM_UTF32_LE: "utf-32-le", codecs.BOM_UTF32_BE: "utf-32-be"},
}
# Bells, backspaces, page breaks, colour codes and the end mark of DOS. To the library, ASCII has none of them.
_WITHOUT_TERMINAL_CODES = bytes.maketrans(b"\a\b\v\f\x1a\x1b", b" " * 6)
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


class NotTextError(RemitError):
    """The file is binary."""


@dataclass(frozen=True)
class Encoding:
    """A file's encoding, and its byte order mark if it has one."""

    name: str = "utf-8"
    mark: bytes = b""

    @property
    def errors(self) -> str:
        """The handler with which bytes that do not decode come back unchanged."""
        return "surrogatepass" if self.name.startswith(("utf-16", "utf-32")) else "surrogateescape"

    @property
    def note(self) -> str:
        """A line to end a reader's output with, if this is a legacy encoding. Those can only be guessed."""
        if self.name.startswith("utf-"):
            return ""
        return f"\n[Read as {self.name}. If letters look wrong, the file is in another encoding.]"

    def decode(self, data: bytes) -> str:
        """Decode so that `encode` gives the same bytes back, even if the encoding was guessed wrongly."""
        body = data[len(self.mark) :]
        text = body.decode(self.name, self.errors)
        if self.name.startswith("utf-") or text.encode(self.name, self.errors) == body:
            return text
        return "".join(self._exact_characters(body))

    def _exact_characters(self, body: bytes) -> Iterator[str]:
        """Decode byte by byte. Where an East Asian encoding has two spellings, the rarer is kept as stray bytes."""
        decoder = codecs.getincrementaldecoder(self.name)(self.errors)
        start = 0
        for end in range(1, len(body) + 1):
            characters = decoder.decode(body[end - 1 : end], final=end == len(body))
            if characters:
                raw = body[start : end - len(decoder.getstate()[0])]
                start += len(raw)
                is_exact = characters.encode(self.name, self.errors) == raw
                yield characters if is_exact else raw.decode("ascii", self.errors)

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.name, self.errors)


def _guess(data: bytes, *, is_page: bool = False) -> str | None:
    import chardet

    eras = chardet.EncodingEra.MODERN_WEB
    if is_page:  # the library takes the character set that a page declares only if it is of these eras
        eras |= chardet.EncodingEra.LEGACY_ISO
    return chardet.detect(
        data.translate(_WITHOUT_TERMINAL_CODES),
        encoding_era=eras,
        max_bytes=max(1, len(data)),
        compat_names=False,
    )["encoding"]


def _cached_guess(data: bytes) -> str | None:
    """Return the library's answer from an earlier process, since loading the library takes 0.15 seconds."""
    cache = cache_folder() / "encodings" / digest(data)[:32]
    with suppress(OSError, LookupError, ValueError):
        name = cache.read_text("ascii")
        codecs.lookup(name)
        return name
    guessed = _guess(data)
    if guessed:
        with suppress(OSError):
            write_atomically(cache, guessed.encode(), durable=False)
    return guessed


def detect(data: bytes, *, at_every_start: bool = False, is_page: bool = False) -> Encoding | None:
    """Return the encoding of a file or of its start; None if it is binary.

    `at_every_start` is for the few files, such as the settings, that every command reads.
    """
    name = _cached_guess(data) if at_every_start else _guess(data, is_page=is_page)
    if name is None:
        return None
    for mark, exact_name in _BYTE_ORDER_MARKS.get(name, {}).items():
        if data.startswith(mark):
            return Encoding(exact_name, mark)
    return Encoding("utf-8" if name == "ascii" else name)


def tidy(text: str) -> str:
    """Prepare text for showing: use one kind of line end, and a visible sign for each byte that did not decode."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if text.isascii() else _STRAY_BYTE.sub("\ufffd", text)


def decode(data: bytes, name: object, *, at_every_start: bool = False) -> str:
    """Return a file's bytes as tidied text. Raises NotTextError, which uses `name`."""
    return decode_with_note(data, name, at_every_start=at_every_start)[0]


def decode_with_note(
    data: bytes, name: object, *, at_every_start: bool = False, is_page: bool = False
) -> tuple[str, str]:
    """Like `decode`, but also return the encoding's `note`."""
    encoding = detect(data, at_every_start=at_every_start, is_page=is_page)
    if encoding is None:
        raise NotTextError(f"{name} is binary, not text.")
    return tidy(data[len(encoding.mark) :].decode(encoding.name, "replace")), encoding.note


def require_size(path: Path, most: int) -> None:
    """Raise UsageError if the file has more than `most` bytes."""
    size = path.stat().st_size
    if size > most:
        raise UsageError(f"{path} is {format_size(size)}; the limit is {format_size(most)}.")


def read_text(path: Path, most: int | None = None, *, at_every_start: bool = False) -> str:
    """Return a file as tidied text. Raises UsageError if it has more than `most` bytes."""
    if most:
        require_size(path, most)
    return decode(path.read_bytes(), path, at_every_start=at_every_start)


def line_end(text: str) -> str:
    """Return the line end that most of the text uses."""
    both = text.count("\r\n")
    counts = {"\n": text.count("\n") - both, "\r\n": both, "\r": text.count("\r") - both}
    return max(counts, key=lambda end: counts[end])


def read_data_file(path: Path, form: str) -> str:
    """Read a data file that the owner named. If it is not text, the UsageError says to save it as `form`."""
    try:
        return read_text(path)
    except OSError as error:
        raise UsageError(f"Cannot read {describe_error(error)}.") from error
    except RemitError as error:
        raise UsageError(f"{path} cannot be read as text. Save it as {form}.") from error

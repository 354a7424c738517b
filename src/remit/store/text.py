"""Text as people really save it: any common encoding, with or without a mark, any line end."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path

from remit.core.errors import RemitError, UsageError
from remit.store.files import describe, size_text

SAMPLE_BYTES = 64 * 1024
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_CONTROL = re.compile(rb"[\x01-\x06\x0e-\x19\x1c-\x1f]")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


class NotTextError(RemitError):
    pass


@dataclass(frozen=True)
class Encoding:
    name: str = "utf-8"
    mark: bytes = b""

    @property
    def errors(self) -> str:
        """The handler with which bytes that do not decode come back unchanged."""
        return "surrogatepass" if self.name.startswith(("utf-16", "utf-32")) else "surrogateescape"

    def decode(self, data: bytes) -> str:
        """Exactly reversible by `encode`: line ends and stray bytes are kept."""
        return data[len(self.mark) :].decode(self.name, self.errors)

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.name, self.errors)


def detect(data: bytes) -> Encoding | None:
    """The encoding of a file or of its start; None if it is binary."""
    for mark, name in _MARKS:
        if data.startswith(mark):
            return Encoding(name, mark)
    sample = data[:SAMPLE_BYTES]
    if b"\0" in sample and not _text_with_a_gap(sample):
        return _unmarked_utf16(sample)
    if len(_CONTROL.findall(sample)) > len(sample) / 20:
        return None
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(data, final=len(data) < SAMPLE_BYTES)
    if text.isascii():
        return Encoding()
    stray = len(_STRAY_BYTE.findall(text))
    valid = len(text) - len(text.encode("ascii", "ignore")) - stray
    return Encoding() if valid >= stray else _legacy(data)


def _text_with_a_gap(sample: bytes) -> bool:
    """A crash or a sync can leave a stray null in a note or a log."""
    return sample.count(0) < len(sample) / 20 and not _CONTROL.search(sample)


def _unmarked_utf16(sample: bytes) -> Encoding | None:
    half = max(1, len(sample) // 2)
    even, odd = sample[::2].count(0) / half, sample[1::2].count(0) / half
    if min(even, odd) > 0.05 or max(even, odd) < 0.5:
        return None
    return Encoding("utf-16-le" if odd > even else "utf-16-be")


def _legacy(data: bytes) -> Encoding:
    """Windows-1252, unless so little is ASCII that it must be another script."""
    sample = data[:SAMPLE_BYTES]
    if len(sample) > 40 and sum(byte > 127 for byte in sample) > len(sample) / 3:
        from charset_normalizer import from_bytes

        if guess := from_bytes(sample).best():
            return Encoding(guess.encoding)
    return Encoding("cp1252")


def tidy(text: str) -> str:
    """For showing: one kind of line end, and a visible sign for each byte that did not decode."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if text.isascii() else _STRAY_BYTE.sub("\ufffd", text)


def decode(data: bytes, name: object) -> str:
    encoding = detect(data)
    if encoding is None:
        raise NotTextError(f"{name} is binary, not text.")
    return tidy(data[len(encoding.mark) :].decode(encoding.name, "replace"))


def read_text(path: Path, most: int | None = None) -> str:
    """Raises UsageError for a file of more than `most` bytes."""
    if most and (size := path.stat().st_size) > most:
        raise UsageError(f"{path} is {size_text(size)}; the limit is {size_text(most)}.")
    return decode(path.read_bytes(), path)


def line_end(text: str) -> str:
    """The line end that most of the text uses."""
    both = text.count("\r\n")
    counts = {"\n": text.count("\n") - both, "\r\n": both, "\r": text.count("\r") - both}
    return max(counts, key=lambda end: counts[end])


def given_text(path: Path, form: str) -> str:
    """Of a file of data that the owner names. Raises UsageError."""
    try:
        return read_text(path)
    except OSError as error:
        raise UsageError(f"Cannot read {describe(error)}.") from error
    except RemitError as error:
        raise UsageError(f"{path} cannot be read as text. Save it as {form}.") from error

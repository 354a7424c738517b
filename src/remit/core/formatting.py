"""Format numbers and text for the owner, the same wherever they appear."""

import re

_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]")
_NO_WIDTH = re.compile(
    "[\xad\u061c\u115f\u1160\u180e\u200b-\u200f\u2060-\u2064\u3164\ufe00-\ufe0f\ufeff\U000e0100-\U000e01ef]"
)


def visible(text: str) -> str:
    """Return the text with control codes, and marks that reorder or hide text, spelt out."""
    return _UNSEEN.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def fully_visible(text: str) -> str:
    """Like `visible`, but also spell out zero-width characters. Use it for text that the owner approves.

    The price is that some emoji and joined letters are broken up.
    """
    return _NO_WIDTH.sub(lambda match: ascii(match[0])[1:-1], visible(text))


def one_line(text: str, width: int = 100) -> str:
    """Return the text on one line, cut to the width."""
    line = " ".join(visible(text[: 4 * width]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def counted(number: int, noun: str) -> str:
    """Return the number with its noun, as in "1 file" or "1,200 files"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(amount: float | None, unknown: str = "cost unknown") -> str:
    """Format a cost, with more digits for small amounts."""
    if amount is None:
        return unknown
    if 0 < amount < 1e-4:
        return "<$0.0001"
    if 0 < amount < 0.1:
        return f"${amount:.4f}"
    return f"${amount:,.2f}"

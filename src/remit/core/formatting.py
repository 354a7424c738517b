"""Format numbers and text for the owner, the same wherever they appear."""

import re

_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]")
_NO_WIDTH = re.compile(
    "[\xad\u061c\u115f\u1160\u180e\u200b-\u200f\u2060-\u2064\u3164\ufe00-\ufe0f\ufeff\U000e0100-\U000e01ef]"
)


def visible(text: str) -> str:
    """With control codes, and the marks that reorder or hide text, spelt out."""
    return _UNSEEN.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def exactly(text: str) -> str:
    """For what is approved: also with what has no width spelt out, at the cost of some emoji and joined letters."""
    return _NO_WIDTH.sub(lambda match: ascii(match[0])[1:-1], visible(text))


def one_line(text: str, width: int = 100) -> str:
    line = " ".join(visible(text[: 4 * width]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(amount: float | None, unknown: str = "cost unknown") -> str:
    if amount is None:
        return unknown
    return "<$0.0001" if 0 < amount < 1e-4 else f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"

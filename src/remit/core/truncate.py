"""Fit long text into an allowance."""

from remit.core.conversation import handle_of


def head(text: str, size: int) -> str:
    """At most `size` bytes from the start."""
    return text[:size].encode(errors="replace")[:size].decode(errors="ignore")


def ends(text: str, start: int, end: int) -> str:
    """The text itself if it fits; else that many bytes of each end."""
    if len(text.encode(errors="replace")) <= start + end:
        return text
    return f"{head(text, start)} [...] {head(text[::-1], end)[::-1]}"


def clip(text: str, allowance: int) -> str:
    """The text itself if it fits; else its head, its tail and a handle for the whole."""
    data = text.encode(errors="replace")
    if len(data) <= allowance:
        return text
    start, end = head(text, allowance * 6 // 10), data[-allowance * 3 // 10 :].decode(errors="ignore")
    left_out, line = len(text) - len(start) - len(end), start.count("\n") + 1
    gap = f'[{left_out:,} characters left out. To see them: read(path="{handle_of(text)}", offset={line})]'
    return f"{start}\n{gap}\n{end}"

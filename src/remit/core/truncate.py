"""Shorten long text to a number of bytes."""

from remit.core.conversation import handle_of


def head(text: str, size: int) -> str:
    """Return at most `size` bytes from the start of the text."""
    return text[:size].encode(errors="replace")[:size].decode(errors="ignore")


def head_and_tail(text: str, start: int, end: int) -> str:
    """Return the text if it fits, or else that many bytes from its start and from its end."""
    if len(text.encode(errors="replace")) <= start + end:
        return text
    return f"{head(text, start)} [...] {head(text[::-1], end)[::-1]}"


def clip(text: str, allowance: int) -> str:
    """Return the text if it fits, or else its head, its tail, and a handle by which the model can read the rest."""
    data = text.encode(errors="replace")
    if len(data) <= allowance:
        return text
    start = head(text, allowance * 6 // 10)
    end = data[-allowance * 3 // 10 :].decode(errors="ignore")
    left_out = len(text) - len(start) - len(end)
    line = start.count("\n") + 1
    gap = f'[{left_out:,} characters left out. To see them: read(path="{handle_of(text)}", offset={line})]'
    return f"{start}\n{gap}\n{end}"

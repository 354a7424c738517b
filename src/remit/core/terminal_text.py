"""Turn what a program printed into the text that a terminal would end up showing."""

import re

MAX_DIFFERING_FRAMES = 20
_CONTROL = re.compile(r"(\x1b\[[0-9;?]*[A-Za-z]|\r|\n|\x08+)")
_TO_LINE_START = ("\r", "\x1b[G", "\x1b[0G", "\x1b[1G")
_UP = re.compile(r"\x1b\[(\d{0,4})[AF]")


def without_redrawing(text: str) -> str:
    """Return the text without colours, and without the earlier frames of progress bars."""
    if not re.search(r"[\x1b\r\x08]", text):
        return text
    lines: list[str] = []
    frames = [""]  # of the current line
    for token in _CONTROL.split(text):
        if token == "\n":
            lines.append(_last_frames(frames))
            frames = [""]
        elif token in _TO_LINE_START:
            frames.append("")
        elif token.startswith("\x08"):
            frames[-1] = frames[-1][: -len(token)]
        elif up := _UP.fullmatch(token):
            del lines[-(int(up[1] or 1) or 1) :]
            frames = [""]
        elif not token.startswith("\x1b["):
            frames[-1] += token
    return "\n".join([*lines, _last_frames(frames)])


def _last_frames(frames: list[str]) -> str:
    """Keep the last of each series of frames that differ only in their figures, as a progress bar's do.

    Frames that differ in their words are all kept, since they may be a file with old Macintosh line ends.
    """
    kept: list[str] = []
    for frame in filter(str.strip, frames):
        if kept and _words(kept[-1]) == _words(frame):
            kept.pop()
        kept.append(frame)
    if len(kept) > MAX_DIFFERING_FRAMES:
        return f"[{len(kept) - 1:,} lines were drawn over; tr '\\r' '\\n' shows them]\n{kept[-1]}"
    return "\n".join(kept) if kept else frames[-1]


def _words(frame: str) -> list[str]:
    return re.findall(r"[^\W\d]+", frame)

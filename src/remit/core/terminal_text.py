"""Turn what a program printed into the text that a terminal would end up showing."""

import re

MOST_DIFFERING_FRAMES = 20
_CONTROL = re.compile(r"(\x1b\[[0-9;?]*[A-Za-z]|\r|\n|\x08+)")
_TO_LINE_START = ("\r", "\x1b[G", "\x1b[0G", "\x1b[1G")
_UP = re.compile(r"\x1b\[(\d{0,4})[AF]")


def without_redrawing(text: str) -> str:
    """Leave out colours, and the earlier frames of progress bars."""
    if not re.search(r"[\x1b\r\x08]", text):
        return text
    lines: list[str] = []
    frames = [""]  # of the line in hand
    for piece in _CONTROL.split(text):
        if piece == "\n":
            lines.append(_last_frames(frames))
            frames = [""]
        elif piece in _TO_LINE_START:
            frames.append("")
        elif piece.startswith("\x08"):
            frames[-1] = frames[-1][: -len(piece)]
        elif up := _UP.fullmatch(piece):
            del lines[-(int(up[1] or 1) or 1) :]
            frames = [""]
        elif not piece.startswith("\x1b["):
            frames[-1] += piece
    return "\n".join([*lines, _last_frames(frames)])


def _last_frames(frames: list[str]) -> str:
    """A progress bar's frames differ only in their figures. Others may be a file with old Macintosh line ends."""
    last_of_each: list[str] = []
    for frame in filter(str.strip, frames):
        if last_of_each and _words(last_of_each[-1]) == _words(frame):
            last_of_each.pop()
        last_of_each.append(frame)
    if len(last_of_each) > MOST_DIFFERING_FRAMES:
        return f"[{len(last_of_each) - 1:,} lines were drawn over; tr '\\r' '\\n' shows them]\n{last_of_each[-1]}"
    return "\n".join(last_of_each) if last_of_each else frames[-1]


def _words(frame: str) -> list[str]:
    return re.findall(r"[^\W\d]+", frame)

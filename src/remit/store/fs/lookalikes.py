"""Find the file that a plainly typed name means, when the real one has a special space or a decomposed accent."""

import os
import unicodedata
from contextlib import suppress
from pathlib import Path

_PLAIN = {0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"', 0x2010: "-", 0x2011: "-", 0x2013: "-"}
_PLAIN |= dict.fromkeys((0x200B, 0x200E, 0x200F, 0xFEFF), "")


def resolve(path: Path) -> Path:
    """Return the path itself if it exists. Otherwise replace each part that has exactly one lookalike."""
    if os.path.lexists(path) or path.parent == path:
        return path
    folder = resolve(path.parent)
    if os.path.lexists(folder / path.name):
        return folder / path.name
    names = candidates(folder / path.name)
    return folder / (names[0] if len(names) == 1 else path.name)


def candidates(path: Path) -> list[str]:
    """List the names in its folder that look the same as the path's."""
    with suppress(OSError, ValueError):
        wanted = _normalise(path.name)
        return sorted(entry.name for entry in os.scandir(path.parent) if _normalise(entry.name) == wanted)
    return []


def _normalise(name: str) -> str:
    return name if name.isascii() else unicodedata.normalize("NFKC", name).translate(_PLAIN)

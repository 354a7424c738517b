"""A workspace that was moved, copied or restored elsewhere.

Its journal cannot be rewritten, so its paths are changed as it is read.
"""

from collections.abc import Sequence
from typing import Any

Move = tuple[str, str]  # the old root and the new
# Only where the runtime keeps a path. What a model saw or wrote stays as it was, so that every view can be rebuilt.
_PLACES = frozenset(
    {
        "folder",
        "path",
        "written_path",
        "moved_from",
        "paths",
        "protect",
        "reads",
        "new_folders",
        "target",
        "saw",
        "origin",
        "agent_file",
    }
)
_WORDS = frozenset({"arguments", "calls", "parameters", "output_schema", "value", "reasons"})


def moved(path: str, moves: Sequence[Move]) -> str:
    for old, new in moves:
        for spelt, there in {old: new, old.replace("\\", "/"): new.replace("\\", "/")}.items():
            if path.startswith(spelt) and path[len(spelt) : len(spelt) + 1] in ("", "/", "\\"):
                path = there + path[len(spelt) :]
                break
    return path


def translated(value: Any, moves: Sequence[Move], *, place: bool = False) -> Any:
    """An event's fields, or some part of them."""
    if isinstance(value, dict):
        return {
            moved(key, moves) if place else key: each
            if key in _WORDS
            else translated(each, moves, place=key in _PLACES)
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [translated(each, moves, place=place) for each in value]
    return moved(value, moves) if place and isinstance(value, str) else value

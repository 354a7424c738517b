"""Translate the paths in events, after a workspace was moved, copied or restored elsewhere.

The journal cannot be rewritten, so its paths are changed as it is read.
"""

from collections.abc import Sequence
from typing import Any

Move = tuple[str, str]  # the old root and the new
# Only where the runtime keeps a path. What a model saw or wrote stays as it was, so that every view can be rebuilt.
_PATH_FIELDS = frozenset(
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
_VERBATIM_FIELDS = frozenset({"arguments", "calls", "parameters", "output_schema", "value", "reasons"})


def path_after_moves(path: str, moves: Sequence[Move]) -> str:
    """Return where the path is after these moves."""
    for old, new in moves:
        spellings = {old: new, old.replace("\\", "/"): new.replace("\\", "/")}
        for old_root, new_root in spellings.items():
            rest = path[len(old_root) :]
            if path.startswith(old_root) and rest[:1] in ("", "/", "\\"):
                path = new_root + rest
                break
    return path


def with_moved_paths(value: Any, moves: Sequence[Move], *, is_path: bool = False) -> Any:
    """Return an event's fields, or some part of them, with the paths moved."""
    if isinstance(value, dict):
        fields = {}
        for key, item in value.items():
            new_key = path_after_moves(key, moves) if is_path else key
            if key in _VERBATIM_FIELDS:
                fields[new_key] = item
            else:
                fields[new_key] = with_moved_paths(item, moves, is_path=key in _PATH_FIELDS)
        return fields
    if isinstance(value, list):
        return [with_moved_paths(item, moves, is_path=is_path) for item in value]
    if is_path and isinstance(value, str):
        return path_after_moves(value, moves)
    return value

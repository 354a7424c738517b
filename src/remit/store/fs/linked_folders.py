"""The folders of notes that the owner has linked. The list is in the state folder, which no agent can change."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from remit.core.errors import StorageError
from remit.store.fs.files import stamp_of, write_atomically

APP_SETTINGS = ".obsidian"  # holds plugins, which Obsidian runs with the owner's rights
TRASH = ".trash"
_FILE = "linked.json"


@dataclass(frozen=True)
class LinkedFolder:
    """One linked folder, such as an Obsidian vault."""

    path: Path
    is_mount_point: bool = False  # it was when it was linked, so an empty folder stays when the drive is unplugged

    @property
    def is_available(self) -> bool:
        return os.path.isdir(self.path) and (not self.is_mount_point or os.path.ismount(self.path))  # noqa: PTH112

    @property
    def unavailable_notice(self) -> str:
        return (
            f"The linked folder {self.path} is not available, so its notes are left out. "
            "Connect its drive, or link it again if it has moved."
        )


def load(state: Path) -> tuple[LinkedFolder, ...]:
    """Return the linked folders of the workspace that has this state folder."""
    stamp = stamp_of(state / _FILE)
    return _read(state / _FILE, stamp) if stamp else ()


@lru_cache(maxsize=16)
def _read(file: Path, stamp: str) -> tuple[LinkedFolder, ...]:
    """Read the list. `stamp` is only there to expire the cache."""
    try:
        entries = json.loads(file.read_bytes())
        return tuple(LinkedFolder(Path(entry["path"]), entry["is_mount_point"]) for entry in entries)
    except (ValueError, TypeError, KeyError) as error:
        raise StorageError(f"{file} is damaged. Delete it, and link your folders again.") from error


def save(state: Path, folders: Iterable[LinkedFolder]) -> None:
    entries = [{"path": str(folder.path), "is_mount_point": folder.is_mount_point} for folder in folders]
    write_atomically(state / _FILE, json.dumps(entries, indent=1).encode(), mode=0o600)

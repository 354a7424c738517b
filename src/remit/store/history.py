"""Earlier versions of files, by hash. They stay out of the journal, because a file may hold a key."""

import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from remit.core.record import digest
from remit.store.files import write_atomically


class History:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _place(self, version: str) -> Path:
        return self._folder / version[:2] / version[2:]

    def keep(self, content: bytes, *, durable: bool = True) -> str:
        version = digest(content)
        place = self._place(version)
        if not place.exists() or not place.stat().st_size:  # a power cut can leave an unsynced one empty
            write_atomically(place, zlib.compress(content, 1), mode=0o600, durable=durable)
        return version

    def get(self, version: str) -> bytes | None:
        """None if that version is gone or damaged."""
        try:
            content = zlib.decompress(self._place(version).read_bytes())
        except (OSError, zlib.error):
            return None
        return content if digest(content) == version else None

    def versions(self) -> Iterator[str]:
        return (place.parent.name + place.name for place in self._folder.glob("??/[!.]*"))

    def erase(self, versions: Iterable[str]) -> None:
        for version in versions:
            self._place(version).unlink(missing_ok=True)

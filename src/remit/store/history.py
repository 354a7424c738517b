"""Earlier versions of files, by hash. They stay out of the journal, because a file may hold a key."""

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
        if not self._place(version).exists():
            write_atomically(self._place(version), content, mode=0o600, durable=durable)
        return version

    def get(self, version: str) -> bytes | None:
        """None if that version is gone or damaged."""
        place = self._place(version)
        content = place.read_bytes() if place.is_file() else None
        return content if content is not None and digest(content) == version else None

"""Earlier versions of files, by hash. One that holds a secret is encrypted.

What patches and memory need is kept for good. What only undo needs is kept within a size and an age.
"""

import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from remit.core.base import digest
from remit.store.fs.files import write_atomically
from remit.store.secrets import secret_files
from remit.store.secrets.vault import SEALED, Vault
from remit.store.undo.large_files import LargeFiles


def pack(content: bytes, vault: Vault, *, is_secret: bool) -> bytes:
    packed = zlib.compress(content, 0 if content.startswith(b"PACK") else 1)  # git's packs are compressed already
    return vault.seal(packed) if is_secret else packed


def unpack(file: Path, version: str, vault: Vault) -> bytes | None:
    """Returns None if the copy is gone or damaged."""
    try:
        packed = file.read_bytes()
        if packed.startswith(SEALED):
            packed = vault.unseal(packed) or b""
        content = zlib.decompress(packed)
    except (OSError, zlib.error):
        return None
    return content if digest(content) == version else None


class History:
    def __init__(self, folder: Path) -> None:
        self._folder, self.undo_folder = folder, folder / "undo"
        self.vault = Vault(folder.parent)
        self.large_files = LargeFiles(folder.parent)
        self.added_bytes = 0  # for undo, since the expiry last counted them

    def _places(self, version: str) -> tuple[Path, Path]:
        """Return where a version is kept for good, and where for undo."""
        return self._folder / version[:2] / version[2:], self.undo_folder / version[:2] / version[2:]

    def keep(self, content: bytes) -> str:
        """Keep a version for good, and return its name."""
        version = digest(content)
        self._write(self._places(version)[0], content, PurePath(), durable=True)
        return version

    def keep_for_undo(self, content: bytes, path: PurePath, *, durable: bool = True) -> str:
        """Keep a version of the file at `path` for a while, and return its name."""
        version = digest(content)
        self.added_bytes += self._write(self._places(version)[1], content, path, durable=durable)
        return version

    def _write(self, place: Path, content: bytes, path: PurePath, *, durable: bool) -> int:
        if _renew(place):
            return 0
        packed = pack(content, self.vault, is_secret=bool(secret_files.values_in(path, content)))
        write_atomically(place, packed, mode=0o600, durable=durable)
        return len(packed)

    def adopt_for_undo(self, version: str, copy: Path) -> None:
        """Keep a copy that is packed already. A link needs no room on a full disk."""
        place = self._places(version)[1]
        if _renew(place):
            return
        place.parent.mkdir(parents=True, exist_ok=True)
        try:
            place.hardlink_to(copy)
        except OSError:
            shutil.copyfile(copy, place)
        _renew(place)
        self.added_bytes += place.stat().st_size

    def get(self, version: str) -> bytes | None:
        """Returns None if that version has expired, is gone or is damaged."""
        for place in self._places(version):
            content = unpack(place, version, self.vault)
            if content is not None:
                return content
        return None

    def versions(self) -> Iterator[str]:
        places = (*self._folder.glob("??/[!.]*"), *self.undo_folder.glob("??/[!.]*"))
        return iter({place.parent.name + place.name for place in places})

    def erase(self, versions: Iterable[str]) -> None:
        for version in versions:
            for place in self._places(version):
                place.unlink(missing_ok=True)


def _renew(place: Path) -> bool:
    """Count a copy's age from now. Returns whether there is one; a power cut can leave an unsynced one empty."""
    with suppress(OSError):
        if place.stat().st_size:
            os.utime(place)
            return True
    return False

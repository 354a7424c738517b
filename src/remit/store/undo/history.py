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
    """Compress a file's content, and encrypt it if it holds a secret."""
    packed = zlib.compress(content, 0 if content.startswith(b"PACK") else 1)  # git's packs are compressed already
    return vault.seal(packed) if is_secret else packed


def unpack(file: Path, version: str, vault: Vault) -> bytes | None:
    """Return the content of a packed copy, or None if it is gone or damaged."""
    try:
        packed = file.read_bytes()
        if packed.startswith(SEALED):
            packed = vault.unseal(packed) or b""
        content = zlib.decompress(packed)
    except (OSError, zlib.error):
        return None
    return content if digest(content) == version else None


class History:
    """The store of file versions, each named by the hash of its content."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.undo_folder = folder / "undo"
        self.vault = Vault(folder.parent)
        self.large_files = LargeFiles(folder.parent)
        self.added_bytes = 0  # for undo, since the expiry last counted them

    def _paths_of(self, version: str) -> tuple[Path, Path]:
        """Return where a version is kept for good, and where for undo."""
        return self._folder / version[:2] / version[2:], self.undo_folder / version[:2] / version[2:]

    def keep(self, content: bytes) -> str:
        """Keep a version for good, and return its name."""
        version = digest(content)
        self._write(self._paths_of(version)[0], content, PurePath(), durable=True)
        return version

    def keep_for_undo(self, content: bytes, path: PurePath, *, durable: bool = True) -> str:
        """Keep a version of the file at `path` for a while, and return its name."""
        version = digest(content)
        self.added_bytes += self._write(self._paths_of(version)[1], content, path, durable=durable)
        return version

    def _write(self, file: Path, content: bytes, path: PurePath, *, durable: bool) -> int:
        """Store a copy unless there is one, and return how many bytes were added."""
        if _renew(file):
            return 0
        packed = pack(content, self.vault, is_secret=bool(secret_files.values_in(path, content)))
        write_atomically(file, packed, mode=0o600, durable=durable)
        return len(packed)

    def adopt_for_undo(self, version: str, copy: Path) -> None:
        """Keep a copy that is packed already. A link needs no room on a full disk."""
        file = self._paths_of(version)[1]
        if _renew(file):
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            file.hardlink_to(copy)
        except OSError:
            shutil.copyfile(copy, file)
        _renew(file)
        self.added_bytes += file.stat().st_size

    def seal(self, version: str, content: bytes) -> None:
        """Encrypt a version that is kept for good, unless it is encrypted already."""
        file = self._paths_of(version)[0]
        if file.exists() and not file.read_bytes().startswith(SEALED):
            write_atomically(file, pack(content, self.vault, is_secret=True), mode=0o600)

    def get(self, version: str) -> bytes | None:
        """Return a version's content, or None if it has expired, is gone or is damaged."""
        for file in self._paths_of(version):
            content = unpack(file, version, self.vault)
            if content is not None:
                return content
        return None

    def versions(self) -> Iterator[str]:
        files = (*self._folder.glob("??/[!.]*"), *self.undo_folder.glob("??/[!.]*"))
        return iter({file.parent.name + file.name for file in files})

    def erase(self, versions: Iterable[str]) -> None:
        for version in versions:
            for file in self._paths_of(version):
                file.unlink(missing_ok=True)


def _renew(file: Path) -> bool:
    """Count a copy's age from now, and return whether it exists. A power cut can leave an unsynced one empty."""
    with suppress(OSError):
        if file.stat().st_size:
            os.utime(file)
            return True
    return False

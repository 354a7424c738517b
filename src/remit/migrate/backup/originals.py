"""Keep encrypted originals of the files that a backup has masked or left out."""

import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path

from remit.store.fs import temporary
from remit.store.fs.layout import STATE, real
from remit.store.secrets.vault import Vault

FOLDER = f"{STATE}/sealed"  # only inside a backup; it has each original under the file's own name
_BLOCK = 1 << 23
_LENGTH_BYTES = 4


def files_under(folder: Path) -> Iterator[Path]:
    """Yield the plain files, without following links."""
    if not folder.is_dir():
        return
    for path in sorted(folder.iterdir()):
        if path.is_symlink():
            continue
        if path.is_dir():
            yield from files_under(path)
        else:
            yield path


def sealed_names(root: Path) -> list[str]:
    return [path.relative_to(root / FOLDER).as_posix() for path in files_under(root / FOLDER)]


def seal(root: Path, path: Path, vault: Vault) -> None:
    """Store an encrypted copy of the file, unless there is one. It is written in blocks, ending with an empty one."""
    target = root / FOLDER / path.relative_to(root)
    if target.exists():
        return
    target.parent.mkdir(0o700, parents=True, exist_ok=True)
    with path.open("rb") as source, target.open("xb") as file:
        while True:
            block = source.read(_BLOCK)
            sealed = vault.seal(zlib.compress(block, 1))
            file.write(len(sealed).to_bytes(_LENGTH_BYTES) + sealed)
            if not block:
                break
    shutil.copystat(path, target)


def unseal(root: Path, name: str, vault: Vault) -> bool:
    """Put the original in its place. Returns False, and changes nothing, if it is damaged or needs another key."""
    source = root / FOLDER / name
    target = root / name
    if not vault.key_file.is_file() or real(target.parent) != target.parent:
        return False
    with temporary.folder(root / STATE) as scratch:
        draft = scratch / "original"
        if not _decrypt(source, draft, vault):
            return False
        shutil.copystat(source, draft)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(target)
    return True


def _decrypt(source: Path, target: Path, vault: Vault) -> bool:
    with source.open("rb") as file, target.open("xb") as original:
        while True:
            length = int.from_bytes(file.read(_LENGTH_BYTES))
            packed = vault.unseal(file.read(min(length, 2 * _BLOCK)))
            if packed is None:
                return False
            if not original.write(zlib.decompress(packed)):
                return True

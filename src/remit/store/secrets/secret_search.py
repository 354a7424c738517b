"""Find the files with secrets in folders that snapshots do not look into, such as memory and skills."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from remit.core.base import digest
from remit.store.fs import source_folders
from remit.store.fs.files import stamp, write_atomically
from remit.store.fs.layout import Layout, real
from remit.store.secrets import secret_files


def files_with_secrets(layout: Layout, top: Path) -> list[Path]:
    """Search a file, or a folder at any depth. Only what has changed since the last search is read."""
    cache = layout.state / "snapshots" / f"secrets-{digest(str(top))[:16]}.json"
    cached: dict[str, list[str | bool]] = {}  # each file's stamp, and whether it holds a secret
    with suppress(OSError, ValueError):
        cached = json.loads(cache.read_bytes())
    current: dict[str, list[str | bool]] = {}
    for path in _files_in(top):
        with suppress(OSError):
            status = path.stat()
            if cached.get(str(path), [None])[0] == stamp(status):
                current[str(path)] = cached[str(path)]
            elif path.is_file() and status.st_size <= secret_files.LARGEST_BYTES:
                current[str(path)] = [stamp(status), bool(secret_files.values_in(path, path.read_bytes()))]
    if current != cached:
        with suppress(OSError):  # it only saves time
            write_atomically(cache, json.dumps(current).encode(), durable=False)
    return [Path(name) for name, (_, holds_secret) in current.items() if holds_secret]


def files_named_secret(top: Path) -> list[Path]:
    """Search by name alone, for a folder that is too large to read."""
    return [path for path in source_folders.entries(top) if secret_files.may_hold_secrets(path)]


def _files_in(top: Path) -> Iterator[Path]:
    """Yield the files at or below `top`. Links are followed one step, since a skill is often a linked folder."""
    paths = source_folders.entries(top) if top.is_dir() else [top]
    for path in paths:
        if path.is_symlink() and path.is_dir():
            yield from source_folders.entries(real(path))
        else:
            yield path

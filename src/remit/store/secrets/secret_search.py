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
    known: dict[str, list[str | bool]] = {}  # each file's stamp, and whether it holds a secret
    with suppress(OSError, ValueError):
        known = json.loads(cache.read_bytes())
    found: dict[str, list[str | bool]] = {}
    for path in _files_in(top):
        with suppress(OSError):
            status = path.stat()
            if known.get(str(path), [None])[0] == stamp(status):
                found[str(path)] = known[str(path)]
            elif path.is_file() and status.st_size <= secret_files.LARGEST_BYTES:
                found[str(path)] = [stamp(status), bool(secret_files.values_in(path, path.read_bytes()))]
    if found != known:
        with suppress(OSError):  # it only saves time
            write_atomically(cache, json.dumps(found).encode(), durable=False)
    return [Path(name) for name, (_, holds_secret) in found.items() if holds_secret]


def files_named_secret(top: Path) -> list[Path]:
    """Search by name alone, for a folder that is too large to read."""
    return [path for path in source_folders.entries(top) if secret_files.may_hold_secrets(path)]


def _files_in(top: Path) -> Iterator[Path]:
    """A skill is often a link to a folder elsewhere, so links are followed one step."""
    for path in source_folders.entries(top) if top.is_dir() else [top]:
        if path.is_symlink() and path.is_dir():
            yield from source_folders.entries(real(path))
        else:
            yield path

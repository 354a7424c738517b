"""Read and write files that the owner names in a front end: a schema, a report, a page to share."""

import os
from pathlib import Path

from remit.core.errors import UsageError
from remit.store.formats import encoding
from remit.store.fs import files, layout


def locate(name: str | os.PathLike[str], folder: Path | None = None) -> Path:
    """Expand `~` in a path that the owner typed, and take a relative one from `folder`."""
    path = files.expand_home(name)
    return folder / path if folder else path


def follow_links(path: Path) -> Path:
    return layout.real(path)


def read_text(path: Path) -> str:
    """Read a text file in whichever encoding it has."""
    return encoding.read_text(path)


def decode_piped(data: bytes) -> str:
    try:
        return encoding.decode(data, "The piped input")
    except encoding.NotTextError as error:
        raise UsageError(f"{error} Save it, and use --attach.") from error


def save(path: Path, text: str) -> None:
    """Write a file so that a crash leaves either the old or the new content."""
    files.write_atomically(path, text.encode())


def content_hash(path: Path) -> str | None:
    """Return the hash that `remit trust confirm` compares, or None if there is no such file."""
    return files.version(path)

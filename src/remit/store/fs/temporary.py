"""Temporary files and folders that are removed even if the process that made them is killed.

Each is first written down in a note in the cache, which its process keeps locked. `sweep` removes what the unlocked
notes name. No folder is searched, and no clock is asked.
"""

import os
import re
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from remit.store.fs.cache import cache_folder

NAME = re.compile(r"\.remit-[0-9a-f]{12}\.tmp")


def _notes_folder() -> Path:
    return cache_folder() / "temporary"


def _lock(note: BinaryIO) -> None:
    """Lock a note without waiting. Raises OSError if another process has the lock."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(note.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(note, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def name_in(parent: Path) -> Iterator[str]:
    """Yield a new name for something in that folder. The caller makes it, and removes it unless it is killed."""
    name = f".remit-{secrets.token_hex(6)}.tmp"
    with ExitStack() as stack:
        with suppress(OSError):  # work goes on without a cache
            note = _notes_folder() / name
            if not note.parent.is_dir():
                note.parent.mkdir(0o700, parents=True, exist_ok=True)
            file = note.open("xb", buffering=0)
            stack.callback(note.unlink, missing_ok=True)
            stack.enter_context(file)
            _lock(file)
            file.write(os.fsencode(parent.absolute()))
        yield name


@contextmanager
def folder(parent: Path | None = None) -> Iterator[Path]:
    """Make a private folder in `parent`, by default in the system's folder for temporary files."""
    parent = Path(os.path.realpath(parent or tempfile.gettempdir()))
    with name_in(parent) as name:
        (parent / name).mkdir(0o700)
        try:
            yield parent / name
        finally:
            _remove(parent / name)


def sweep() -> None:
    """Remove what killed processes have left."""
    for note in _notes_folder().glob(".remit-*.tmp"):
        with suppress(OSError, ValueError):
            with note.open("r+b", buffering=0) as file:
                _lock(file)
                parent = os.fsdecode(file.read())
            if parent:
                _remove(Path(parent, note.name))
            note.unlink()


def _remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():  # it holds something that is read-only
        for parent, folders, names in os.walk(path):
            for entry in (Path(parent, name) for name in (*folders, *names)):
                with suppress(OSError):
                    if not entry.is_symlink():
                        entry.chmod(0o700)
        shutil.rmtree(path, ignore_errors=True)

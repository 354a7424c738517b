"""Keep the workspace's settings out of a sandbox's reach even when they are missing, or being saved.

A sandbox covers a file by mounting over it. That needs the file to exist, and comes undone if it is replaced.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from remit.store.fs import safe_open
from remit.store.fs.layout import Layout


@contextmanager
def _sandbox_lock(state: Path, *, exclusive: bool) -> Iterator[bool]:
    """Take the lock that every sandbox shares. Yield False if it was wanted exclusively and a sandbox is running."""
    if sys.platform == "win32" or not state.is_dir():
        yield True
        return
    import fcntl

    with (state / "sandbox.lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
        except BlockingIOError:
            yield False
        else:
            yield True


@contextmanager
def covering(layout: Layout, *, stand_in: bool) -> Iterator[None]:
    """Hold this while a sandbox runs. With `stand_in`, an empty file replaces a missing one until the last ends."""
    paths = (layout.settings, layout.servers) if stand_in else ()
    try:
        with _sandbox_lock(layout.state, exclusive=False):
            for path in paths:
                if not os.path.lexists(path):
                    (layout.state / f"stand-in-{path.name}").touch()
                    path.touch()
            yield
    finally:
        clear_stand_ins(layout)


def clear_stand_ins(layout: Layout) -> None:
    """Remove the empty stand-in files, unless a sandbox is still running."""
    markers = {path: layout.state / f"stand-in-{path.name}" for path in (layout.settings, layout.servers)}
    if not any(marker.exists() for marker in markers.values()):
        return
    with _sandbox_lock(layout.state, exclusive=True) as no_sandbox, suppress(OSError):
        for path, marker in markers.items():
            if no_sandbox and marker.exists():
                if path.exists() and not path.stat().st_size:
                    path.unlink()
                marker.unlink()


def save(state: Path, path: Path, data: bytes, *, mode: int | None = None) -> None:
    """Replace a steering or control file. While a sandbox covers the file, write it in place instead."""
    with _sandbox_lock(state, exclusive=True) as no_sandbox:
        if no_sandbox or not path.exists():
            safe_open.write(path, data, mode=mode)
        else:
            with path.open("r+b") as file:
                file.write(data)
                file.truncate()

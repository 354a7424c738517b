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
def _locked(state: Path, *, alone: bool) -> Iterator[bool]:
    """Every sandbox shares the lock. Yields False if it was wanted `alone`, and one is running."""
    if sys.platform == "win32" or not state.is_dir():
        yield True
        return
    import fcntl

    with (state / "sandbox.lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        except BlockingIOError:
            yield False
        else:
            yield True


@contextmanager
def covering(layout: Layout, *, stand_in: bool) -> Iterator[None]:
    """Held by every sandbox. With `stand_in`, an empty file takes a missing one's place until the last has ended."""
    paths = (layout.settings, layout.servers) if stand_in else ()
    try:
        with _locked(layout.state, alone=False):
            for path in paths:
                if not os.path.lexists(path):
                    (layout.state / f"stand-in-{path.name}").touch()
                    path.touch()
            yield
    finally:
        clear_stand_ins(layout)


def clear_stand_ins(layout: Layout) -> None:
    signs = {path: layout.state / f"stand-in-{path.name}" for path in (layout.settings, layout.servers)}
    if not any(sign.exists() for sign in signs.values()):
        return
    with _locked(layout.state, alone=True) as no_sandbox, suppress(OSError):
        for path, sign in signs.items():
            if no_sandbox and sign.exists():
                if path.exists() and not path.stat().st_size:
                    path.unlink()
                sign.unlink()


def save(state: Path, path: Path, data: bytes, *, mode: int | None = None) -> None:
    """Replace a steering or control file; in place while a sandbox covers it."""
    with _locked(state, alone=True) as no_sandbox:
        if no_sandbox or not path.exists():
            return safe_open.write(path, data, mode=mode)
        with path.open("r+b") as file:
            file.write(data)
            file.truncate()
    return None

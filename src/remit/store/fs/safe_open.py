"""Open exactly the file that the gate judged.

A command that is still running could swap a folder for a link between the gate's check and our access, and so use our
rights. These functions take a path with its links already resolved, and fail on any link that they meet.
"""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from remit.store.fs.files import write_atomically


@contextmanager
def parent_of(path: Path, *, create: bool = False) -> Iterator[tuple[int | None, Path]]:
    """Yield a descriptor of the path's folder, and its name there. Windows has no such descriptors, and no sandbox."""
    if sys.platform == "win32":
        yield None, path
        return
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open("/", flags)
    try:
        for part in path.parts[1:-1]:
            if create:
                with suppress(OSError):  # if it matters, opening it fails
                    os.mkdir(part, dir_fd=folder)
            outer = folder
            folder = os.open(part, flags, dir_fd=outer)
            os.close(outer)
        yield folder, Path(path.name)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        os.close(folder)


def open_file(path: Path) -> BinaryIO:
    """Open a regular file for reading."""
    flags = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))
    with parent_of(path) as (folder, name):
        descriptor = os.open(name, os.O_RDONLY | flags, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(0, "It is not a file", str(path))
    return os.fdopen(descriptor, "rb")


def read(path: Path) -> bytes:
    with open_file(path) as file:
        return file.read()


def write(path: Path, data: bytes, *, mode: int | None = None) -> None:
    with parent_of(path, create=True) as (folder, _):
        write_atomically(path, data, mode=mode, folder=folder)


def link(path: Path, target: str) -> None:
    """Make the path a symbolic link, replacing any file that is there."""
    with parent_of(path, create=True) as (folder, name):
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
        os.symlink(target, name, dir_fd=folder)


def remove(path: Path) -> None:
    with parent_of(path) as (folder, name), suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


def move(path: Path, target: Path) -> None:
    with parent_of(path) as (folder, name), parent_of(target, create=True) as (target_folder, target_name):
        os.rename(name, target_name, src_dir_fd=folder, dst_dir_fd=target_folder)


def set_modified(path: Path, time_ns: int) -> None:
    with parent_of(path) as (folder, name):
        os.utime(name, ns=(time_ns, time_ns), dir_fd=folder, follow_symlinks=sys.platform == "win32")


def set_mode(path: Path, mode: int) -> None:
    with open_file(path) as file:
        if sys.platform == "win32":
            path.chmod(mode)
        else:
            os.fchmod(file.fileno(), mode)

"""Write files so that a crash or a full disk never leaves half of one, and tell when a file has changed."""

import hashlib
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from remit.core.base import digest
from remit.core.errors import RemitError
from remit.store.fs import temporary

HASHED_BYTES = 32 * 1024 * 1024


def write_atomically(
    path: Path, data: bytes, *, mode: int | None = None, folder: int | None = None, durable: bool = True
) -> None:
    """Replace the file whole or not at all. An existing file keeps its permissions and, if allowed, its owner.

    With a descriptor of the file's `folder`, the file is reached through that and not by its path.
    """
    if folder is None:
        path.parent.mkdir(parents=True, exist_ok=True)
    with temporary.name_in(path.parent) as name:
        target = path if folder is None else Path(path.name)
        _write_and_rename(target.with_name(name), target, data, mode, folder, durable)


def _write_and_rename(
    draft: Path, path: Path, data: bytes, mode: int | None, folder: int | None, durable: bool
) -> None:
    old = None
    with suppress(FileNotFoundError):
        old = os.stat(path, dir_fd=folder, follow_symlinks=False)
    if mode is None and old and stat.S_ISREG(old.st_mode):
        mode = stat.S_IMODE(old.st_mode)
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode or 0o666, dir_fd=folder)) as file:
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
            if sys.platform != "win32":
                if mode is not None:
                    os.fchmod(file.fileno(), mode)
                if old and os.geteuid() == 0:
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
        os.replace(draft, path, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)


def sync_folder(folder: Path) -> None:
    """Flush a folder's entries to disk, where the system can, so that they survive a power cut."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def version(path: Path) -> str | None:
    """Return a hash that changes when the file does, or None if there is no file. Huge files go by size and time."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            return None
        if status.st_size > HASHED_BYTES:
            return digest(f"{status.st_size} {status.st_mtime_ns}")
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError):
        return None


def stamp(status: os.stat_result) -> str:
    """Return a cheap mark that changes when the file does, even if a program then sets its time back."""
    return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size} {status.st_ino}"


def modified_ns_in(stamp: str) -> int:
    """Return the modification time that a stamp holds."""
    return int(stamp.split()[0])


def identity_in(stamp: str) -> tuple[str, ...]:
    """Return the parts of a stamp that stay the same when a file is moved."""
    modified, _, size, inode = stamp.split()
    return modified, size, inode


def stamp_of(path: Path) -> str | None:
    """Return the stamp of a file or folder, or None if it cannot be had."""
    try:
        return stamp(path.stat())
    except OSError:
        return None


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Expand `~`. A name that merely starts with one, as Word's lock files do, stays as it is."""
    return Path(os.path.expanduser(path))


def format_size(size: float) -> str:
    """Format a size, as in "12 kB"."""
    for unit in ("bytes", "kB", "MB"):
        if size < 1000:
            return f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def display_path(path: Path | str, folder: Path) -> str:
    """Return the path as the model and the owner should see it: relative if it is inside the working folder."""
    path = Path(path)
    return path.relative_to(folder).as_posix() if path.is_relative_to(folder) else str(path)


def describe_error(error: BaseException) -> str:
    """Return an error as a short message."""
    if isinstance(error, OSError):
        if error.filename and error.strerror:
            return f"{error.filename}: {error.strerror}"
        return error.strerror or str(error)
    if isinstance(error, RemitError):
        return str(error)
    return f"{type(error).__name__}: {error}"

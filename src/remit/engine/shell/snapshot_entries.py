"""Read and compare the entries of snapshots. An entry is a file's stamp, the hash of its content, and its mode."""

from remit.store.fs.files import modified_ns_in
from remit.store.undo.snapshot import SnapshotEntry, size_in


def stamp_in(entry: SnapshotEntry) -> str:
    return entry[0]


def version_of(entry: SnapshotEntry) -> str:
    return entry[1]


def mode_of(entry: SnapshotEntry) -> int:
    return entry[2]


def size_of(entry: SnapshotEntry) -> int:
    return size_in(stamp_in(entry))


def has_same_content(was: SnapshotEntry | None, now: SnapshotEntry | None) -> bool:
    """Whether the file is in both snapshots, with the same content."""
    return bool(was and now and version_of(was) == version_of(now))


def has_same_content_and_mode(was: SnapshotEntry | None, now: SnapshotEntry | None) -> bool:
    """Whether the file is in both snapshots, and at most its date has changed."""
    return bool(was and now and version_of(was) == version_of(now) and mode_of(was) == mode_of(now))


def entries_differ(was: SnapshotEntry | None, now: SnapshotEntry | None) -> bool:
    """Whether the file has come or gone, or has another content, mode or date."""
    if not (was and now):
        return True
    if stamp_in(was) == stamp_in(now):
        return False
    return not has_same_content_and_mode(was, now) or modified_ns_in(stamp_in(was)) != modified_ns_in(stamp_in(now))

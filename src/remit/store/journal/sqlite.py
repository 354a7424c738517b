"""Open SQLite the same way everywhere, and turn its failures into messages."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import apsw

from remit.core.errors import StorageError
from remit.store.fs.files import describe_error

MOVED = "The journal has been moved to another store. Start Remit again."


def connect(path: Path) -> apsw.Connection:
    """Open a database with apsw. Its SQLite is always recent; older ones can corrupt a WAL with several writers."""
    database = apsw.Connection(str(path))
    database.set_busy_timeout(30_000)
    try:
        _use_wal(database)
    except BaseException:
        database.close()
        raise
    database.pragma("synchronous", "normal")
    return database


def _use_wal(database: apsw.Connection) -> None:
    for tries_left in reversed(range(200)):
        try:
            database.pragma("journal_mode", "wal")
            return
        except apsw.BusyError:  # SQLite does not wait here, when several open a new file at once
            if not tries_left:
                raise
            time.sleep(0.01)


def discard(path: Path) -> None:
    """Delete a database with its log files."""
    for suffix in ("", "-wal", "-shm"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)


@contextmanager
def explaining_errors(path: Path) -> Iterator[None]:
    """Turn SQLite's failures into a StorageError that says what to do."""
    try:
        yield
    except (apsw.FullError, apsw.IOError) as error:
        raise StorageError(
            f"Cannot write {path} ({error}). The disk may be full: free some space, then `remit resume`."
        ) from error
    except (apsw.CorruptError, apsw.NotADBError) as error:
        raise StorageError(f"{path} is damaged ({error}). Restore it from a backup, or move it away.") from error
    except (apsw.CantOpenError, apsw.ReadOnlyError, apsw.BusyError) as error:
        raise StorageError(f"Cannot use {path}: {error}.") from error
    except apsw.ConstraintError as error:
        if MOVED not in str(error):
            raise
        raise StorageError(MOVED) from error
    except OSError as error:
        raise StorageError(f"Cannot use {path}: {describe_error(error)}.") from error

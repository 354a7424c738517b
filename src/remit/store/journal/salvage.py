"""Copy every row that can still be read out of a damaged SQLite journal, into a new file."""

import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import apsw

from remit.store.fs import temporary
from remit.store.journal.backends import FILE
from remit.store.journal.schema import migrate
from remit.store.journal.sqlite import connect

_UNREADABLE = (apsw.Error, UnicodeDecodeError, MemoryError)
_WITHOUT_ROWID = ("charges", "marks")
_MAGIC = b"SQLite format 3\0"
_LAST_ROWID = 2**40
_TYPES: dict[str, Any] = {"TEXT": str, "INTEGER": int, "REAL": int | float}


def keep_damaged_file(state: Path) -> Path | None:
    """Copy the file and its log as they are, under a name that is still free."""
    files = [path for path in (state / FILE, state / f"{FILE}-wal") if path.exists() and path.stat().st_size]
    if not files:
        return None
    number = 1
    while any(state.glob(f"journal.damaged-{number}.db*")):
        number += 1
    kept = state / f"journal.damaged-{number}.db"
    for path in files:
        shutil.copyfile(path, kept.with_name(kept.name + path.name.removeprefix(FILE)))
    return kept


def discard_damaged_files(state: Path) -> None:
    """Delete the files that repairs have kept. They cannot be searched for what is to be forgotten."""
    for path in state.glob("journal.damaged-*.db*"):
        path.unlink()


def rebuild(state: Path, damaged: Path | None) -> None:
    """Replace the journal's file with one that holds what can be read of `damaged`, which is left as it is."""
    with temporary.folder(state) as scratch:
        with closing(connect(scratch / FILE)) as target:
            migrate(target)
        if damaged and damaged.exists():
            for path in state.glob(f"{damaged.name}*"):  # opening it would change it
                shutil.copyfile(path, scratch / path.name)
            _repair_header(scratch / damaged.name, scratch / FILE)
            with closing(connect(scratch / FILE)) as target:
                _copy_tables(scratch / damaged.name, target)
        for suffix in ("-wal", "-shm"):
            (state / f"{FILE}{suffix}").unlink(missing_ok=True)
        (scratch / FILE).replace(state / FILE)


def _repair_header(path: Path, sound: Path) -> None:
    """Give a file whose header is gone the header of a new journal. SQLite reads nothing without one."""
    with path.open("r+b") as file:
        if file.read(len(_MAGIC)) == _MAGIC:
            return
        header = bytearray(sound.read_bytes()[:100])
        header[28:32] = bytes(4)  # the number of pages, which SQLite then takes from the file's size
        file.seek(0)
        file.write(header)


def _copy_tables(path: Path, target: apsw.Connection) -> None:
    with closing(apsw.Connection(str(path))) as source, target:
        with suppress(apsw.Error):
            source.pragma("writable_schema", True)  # with which SQLite opens a file that was cut short
        query = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        for (table,) in list(target.execute(query)):
            columns = list(target.execute("SELECT type FROM pragma_table_info(?)", (table,)))
            insert = f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(columns))})"
            rows = _rows_from_both_ends(source, table) if table in _WITHOUT_ROWID else _rows_by_id(source, table)
            for row in (row for row in rows if _has_types(row, columns)):
                with suppress(apsw.SQLError):  # an index cannot parse its JSON
                    target.execute(insert, row)


def _has_types(row: tuple[Any, ...], columns: list[Any]) -> bool:
    """Whether the row has the columns' number and types of values."""
    if len(row) != len(columns):
        return False
    return all(value is None or isinstance(value, _TYPES[kind]) for value, (kind,) in zip(row, columns, strict=True))


def _rows_by_id(source: apsw.Connection, table: str) -> Iterator[tuple[Any, ...]]:
    """Yield a table's readable rows. After a bad page, try later and later ids until one can be read."""
    start = last_read = 0
    while start < _LAST_ROWID:
        try:
            for number, *row in source.execute(f"SELECT rowid, * FROM {table} WHERE rowid > ?", (start,)):
                if number > start:
                    start = last_read = number
                    yield tuple(row)
            return
        except _UNREADABLE:
            start += 1 + (start - last_read) // 200


def _rows_from_both_ends(source: apsw.Connection, table: str) -> Iterator[tuple[Any, ...]]:
    """Yield rows from each end of a table, up to the first bad page."""
    for order in ("ASC", "DESC"):
        with suppress(*_UNREADABLE):
            yield from source.execute(f"SELECT * FROM {table} ORDER BY 1 {order}")

"""Copy a journal between databases, and close the old one to writers."""

from itertools import islice, zip_longest
from typing import TYPE_CHECKING

from remit.core.errors import RemitError, UsageError
from remit.store.journal.backends import Backend, Sqlite, paged
from remit.store.journal.journal import CHAINED
from remit.store.journal.sqlite import MOVED

if TYPE_CHECKING:
    from remit.store.journal.postgres import Postgres

# Each table's columns, and how many of the first ones form its key.
TABLES = {
    "events": (f"{CHAINED}, hash", 1),
    "payloads": ("hash, content", 1),
    "ledger": ("id, time, run, agent, model, skills, usd, tokens, settled", 1),
    "charges": ("account, entry", 2),
    "marks": ("name, value", 1),
    "firings": ("id, trigger, slot, time, outcome, count, run, detail, given", 1),
    "messages": ("id, channel, key, time, body, parts_sent, tries, not_before", 1),
}
_NO_IDLE_TIMEOUT = "SET LOCAL idle_in_transaction_session_timeout = 0"


def copy(source: Backend, target: Backend) -> None:
    """Copy every table into an empty journal, then compare them row by row. Call it in a transaction of `target`."""
    for table, (columns, keys) in TABLES.items():
        rows = paged(source, table, columns, keys)
        while batch := list(islice(rows, 100)):
            placeholders = ", ".join([f"({', '.join('?' * len(batch[0]))})"] * len(batch))
            values = [value for row in batch for value in row]
            list(target.rows(f"INSERT INTO {table} ({columns}) VALUES {placeholders}", *values))
        pairs = zip_longest(paged(source, table, columns, keys), paged(target, table, columns, keys))
        if not all(_is_same_row(original, copied) for original, copied in pairs):
            raise RemitError(f"The copy of the table {table} differs from it, so nothing was moved.")


def _is_same_row(original: object, copied: object) -> bool:
    """Compare two rows. PostgreSQL cannot store a zero character, so the copy may have a replacement."""
    return original == copied or repr(original).replace("\\x00", "\ufffd") == repr(copied)


def copy_to_postgres(source: Sqlite, target: "Postgres") -> None:
    """Replace what `target` holds, which is from an earlier stay or an interrupted move. Call it under its lock."""
    target.script(f"{_NO_IDLE_TIMEOUT}; ALTER TABLE events DROP CONSTRAINT IF EXISTS moved")
    for last in list(target.rows("SELECT id, hash FROM events ORDER BY id DESC LIMIT 1")):
        if list(source.rows("SELECT id, hash FROM events WHERE id = ?", last[0])) != [last]:
            raise UsageError(f"{target.name} has events that this journal has not. Name an empty database.")
    target.script(f"TRUNCATE {', '.join(TABLES)}")
    copy(source, target)
    for table in ("ledger", "firings", "messages"):
        target.script(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")


def update_statistics(database: "Postgres") -> None:
    """Have the query planner look at the tables that were just filled."""
    database.script("ANALYZE")


def allow_long_transaction(database: "Postgres") -> None:
    """Keep the server from ending the current transaction while this process is busy elsewhere."""
    database.script(_NO_IDLE_TIMEOUT)


def retire_sqlite(database: Sqlite) -> None:
    """Refuse new events, so that a process which still has the file open cannot go on writing to it."""
    list(database.rows(f"CREATE TRIGGER moved BEFORE INSERT ON events BEGIN SELECT raise(ABORT, '{MOVED}'); END"))


def retire_postgres(database: "Postgres") -> None:
    """Refuse new events, so that a process which is still connected cannot go on writing."""
    database.script("ALTER TABLE events ADD CONSTRAINT moved CHECK (false) NOT VALID")

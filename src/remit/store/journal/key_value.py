"""Small named values that outlast a restart, such as how far a trigger has got or which chat is paired."""

import json
from typing import Any

from remit.store.journal.journal import Journal


class KeyValueStore:
    """JSON values by name, in the journal's table `marks`."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def get(self, name: str, default: Any = None) -> Any:
        rows = list(self._journal.rows("SELECT value FROM marks WHERE name = ?", name))
        return json.loads(rows[0][0]) if rows else default

    def set(self, name: str, value: Any) -> None:
        """Store the value. None removes it."""
        if value == self.get(name):
            return
        with self._journal.transaction():
            self._write(name, value)
            self._journal.spare.add_mark(name, value)

    def _write(self, name: str, value: Any) -> None:
        if value is None:
            self._journal.change("DELETE FROM marks WHERE name = ?", name)
        else:
            self._journal.change(
                "INSERT INTO marks VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
                name,
                json.dumps(value),
            )

    def remove_under(self, prefix: str) -> None:
        """Remove every value whose name starts with the prefix. The spare copy is not told."""
        self._journal.change("DELETE FROM marks WHERE name LIKE ?", f"{prefix}%")

    def under(self, prefix: str) -> dict[str, Any]:
        """Return the values whose names start with the prefix, by the rest of their names."""
        rows = self._journal.rows("SELECT * FROM marks WHERE name >= ? AND name < ?", prefix, prefix + chr(0x10FFFF))
        return {name.removeprefix(prefix): json.loads(value) for name, value in list(rows)}

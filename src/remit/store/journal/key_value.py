"""Small named values that must outlast a restart: how far a trigger has got, which chat is paired."""

import json
from typing import Any

from remit.store.journal.journal import Journal


class KeyValueStore:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def get(self, name: str, default: Any = None) -> Any:
        found = list(self._journal.rows("SELECT value FROM marks WHERE name = ?", name))
        return json.loads(found[0][0]) if found else default

    def set(self, name: str, value: Any) -> None:
        """None removes it."""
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
        """By the rest of their names."""
        found = self._journal.rows("SELECT * FROM marks WHERE name >= ? AND name < ?", prefix, prefix + chr(0x10FFFF))
        return {name.removeprefix(prefix): json.loads(value) for name, value in list(found)}

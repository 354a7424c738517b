"""What the owner has seen of something that could change behind their back: a hook's script, a server's tools."""

import json
from pathlib import Path
from typing import Any

from remit.core.base import digest
from remit.core.errors import StorageError
from remit.store.fs.files import write_atomically


class Pins:
    def __init__(self, state: Path, subject: str) -> None:
        self.path = state / "pins" / f"{digest(subject)[:16]}.json"

    def read(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.path.read_bytes()))
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError) as error:
            raise StorageError(f"{self.path} is damaged. Delete it to accept what it pinned as that now is.") from error

    def set(self, values: dict[str, Any]) -> None:
        if (merged := self.read() | values) != self.read():
            write_atomically(self.path, json.dumps(merged).encode(), mode=0o600)

    def changed(self, current: dict[str, Any]) -> dict[str, Any]:
        """The pinned values of those that differ. What is seen for the first time is pinned as it is."""
        pinned = self.read()
        self.set({name: value for name, value in current.items() if name not in pinned})
        return {name: pinned[name] for name, value in current.items() if pinned.get(name, value) != value}

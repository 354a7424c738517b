"""Remember the version that the owner has seen of something that could change: a hook's script, a server's tools."""

import json
from pathlib import Path
from typing import Any

from remit.core.base import digest
from remit.core.errors import StorageError
from remit.store.fs.files import write_atomically


class Pins:
    """The pinned values of one subject, by name, in a JSON file."""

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
        pinned = self.read()
        merged = pinned | values
        if merged != pinned:
            write_atomically(self.path, json.dumps(merged).encode(), mode=0o600)

    def changed(self, current: dict[str, Any]) -> dict[str, Any]:
        """Return the pinned value of each name whose value has changed. A new name is pinned with its current value."""
        pinned = self.read()
        self.set({name: value for name, value in current.items() if name not in pinned})
        return {name: pinned[name] for name, value in current.items() if pinned.get(name, value) != value}

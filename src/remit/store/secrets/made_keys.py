"""The keys that runs made themselves, by hash. They are not the owner's secrets, so commands see them as they are."""

from collections.abc import Iterable
from pathlib import Path

from remit.core.base import digest


class MadeKeyStore:
    """Keeps one empty file for each key, named for whether a model typed it or a command generated it."""

    def __init__(self, state: Path) -> None:
        self._folder = state / "made-keys"

    def _marker(self, value: str, *, typed: bool) -> Path:
        return self._folder / f"{'typed' if typed else 'generated'}-{digest(value.encode(errors='replace'))[:32]}"

    def was_typed(self, value: str) -> bool:
        return self._marker(value, typed=True).exists()

    def was_made(self, value: str) -> bool:
        return self.was_typed(value) or self._marker(value, typed=False).exists()

    def add(self, values: Iterable[str], *, typed: bool) -> None:
        for value in values:
            self._folder.mkdir(exist_ok=True)
            self._marker(value, typed=typed).touch()

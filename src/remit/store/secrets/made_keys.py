"""The keys that runs made themselves, by hash. They are no secrets of the owner's, so commands see them as they are."""

from collections.abc import Iterable
from pathlib import Path

from remit.core.base import digest


class MadeKeys:
    """One empty file for each, named for whether a model typed it or a command generated it."""

    def __init__(self, state: Path) -> None:
        self._folder = state / "made-keys"

    def _place(self, value: str, *, typed: bool) -> Path:
        return self._folder / f"{'typed' if typed else 'generated'}-{digest(value.encode(errors='replace'))[:32]}"

    def was_typed(self, value: str) -> bool:
        return self._place(value, typed=True).exists()

    def was_made(self, value: str) -> bool:
        return self.was_typed(value) or self._place(value, typed=False).exists()

    def add(self, values: Iterable[str], *, typed: bool) -> None:
        for value in values:
            self._folder.mkdir(exist_ok=True)
            self._place(value, typed=typed).touch()

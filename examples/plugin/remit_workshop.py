"""A plugin for a bicycle workshop. Install it beside Remit with `pip install ./examples/plugin`, then set:

[plugins.workshop]
board = "~/notice-board.txt"
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from remit import Plugin, tool


def gear_inches(chainring: int, sprocket: int, wheel_inches: float = 27.0) -> float:
    """Work out a bicycle's gear in inches, from the teeth of its chainring and its sprocket."""
    return round(wheel_inches * chainring / sprocket, 1)


def at_most_words(work: Mapping[str, Any], argument: str) -> str | None:
    count = len(work["answer"].split())
    return f"the answer has {count} words." if count > int(argument) else None


def plugin(settings: Mapping[str, Any]) -> Plugin:
    board = Path(settings.get("board", "~/notice-board.txt")).expanduser()

    def pin(text: str) -> None:
        with board.open("a", encoding="utf-8") as file:
            file.write(f"{text}\n\n")

    return Plugin(tools=[tool(gear_inches, read_only=True)], checks={"at_most_words": at_most_words}, channel=pin)

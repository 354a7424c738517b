"""Stream a run as JSON, one object a line, for a program or a CI log."""

from dataclasses import asdict

from remit.api import shapes
from remit.cli.terminal import print_json
from remit.core.events import Event
from remit.core.live import CommandOutput, Delta, Notice, Progress, Update
from remit.core.run import Run

_TYPES = {Delta: "delta", Notice: "notice", Progress: "progress", CommandOutput: "output"}


def print_update(update: Update) -> None:
    if isinstance(update, Event):
        print_json(shapes.event(update))
    else:
        print_json({"type": _TYPES[type(update)], **asdict(update)})


def print_result(run: Run) -> None:
    print_json({"type": "result", **shapes.run(run)})

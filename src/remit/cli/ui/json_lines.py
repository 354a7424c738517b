"""Stream a run as JSON, one object a line, for a program or a CI log."""

from dataclasses import asdict

from remit.cli.ui.terminal import print_json
from remit.core.events import Event
from remit.core.run import Run
from remit.core.updates import CommandOutput, Delta, Notice, Progress, Update
from remit.present import to_json

_TYPES = {Delta: "delta", Notice: "notice", Progress: "progress", CommandOutput: "output"}


def print_update(update: Update) -> None:
    if isinstance(update, Event):
        print_json(to_json.event(update))
    else:
        print_json({"type": _TYPES[type(update)], **asdict(update)})


def print_result(run: Run) -> None:
    print_json({"type": "result", **to_json.run(run)})

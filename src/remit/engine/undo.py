"""Put back the files that a run changed. A file that was edited since is left alone."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from remit.core import events as ev
from remit.core.errors import RemitError
from remit.core.tool import Effect
from remit.engine.recorder import Recorder
from remit.store.files import describe, version, write_atomically
from remit.store.history import History
from remit.store.layout import real


@dataclass
class Undo:
    run: str
    restored: list[Path] = field(default_factory=list)
    removed: list[Path] = field(default_factory=list)  # the run had created them
    kept: dict[Path, str] = field(default_factory=dict)  # and why
    commands: int = 0  # that the run ran; their effects stay


def undo(recorder: Recorder, history: History) -> Undo:
    run = recorder.run
    report = Undo(run.id, commands=sum(bool(a.began and a.began.effect == Effect.COMMAND) for a in run.attempts))
    changes: dict[str, list[ev.Changed]] = {}
    for change in reversed(run.changes):
        changes.setdefault(change.path, []).append(change)
    for name, newest_first in changes.items():
        try:
            _restore(Path(name), newest_first, history, report)
        except (RemitError, OSError) as error:
            report.kept[Path(name)] = describe(error)
        else:
            recorder.record(ev.Undone(paths=(name,)), durable=True)
    for folder in sorted({f for each in changes.values() for change in each for f in change.new_folders}, reverse=True):
        with suppress(OSError):  # it is not empty
            Path(folder).rmdir()
    return report


def _restore(path: Path, newest_first: list[ev.Changed], history: History, report: Undo) -> None:
    if str(path) == ev.ERASED:
        raise RemitError("the record of it was erased")
    current = wanted = version(path)
    if real(path) != path or (current is None and path.exists()):
        raise RemitError("it has been replaced since")
    for change in newest_first:
        # Equal to `before`: the change never landed, or is already undone.
        if wanted not in (change.after, change.before):
            raise RemitError(f"it has been {'edited' if current else 'deleted'} since")
        wanted = change.before
    if wanted == current:
        return
    if wanted is None:
        path.unlink()
        report.removed.append(path)
    elif (content := history.get(wanted)) is None:
        raise RemitError("its earlier version is missing from the history")
    else:
        write_atomically(path, content)
        report.restored.append(path)

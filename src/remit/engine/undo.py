"""Put back the files that a run changed. A file that was edited since is left alone."""

import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from remit.core import events as ev
from remit.core.errors import RemitError
from remit.engine.recorder import Recorder
from remit.store import exact
from remit.store.files import HASHED_BYTES, describe, write_atomically
from remit.store.history import History
from remit.store.layout import Layout, real
from remit.store.snapshot import restore, state_of

_MOVES_BRANCHES = re.compile(r"\bgit\b.*\b(commit|checkout|switch|reset|merge|rebase|branch|stash|pull|cherry-pick)\b")


@dataclass
class Undo:
    run: str
    restored: list[Path] = field(default_factory=list)
    removed: list[Path] = field(default_factory=list)  # the run had created them
    kept: dict[Path, str] = field(default_factory=dict)  # and why
    copies: Path | None = None  # of the files as they were before this
    used_git: bool = False  # which branch is checked out, and where branches point, stay as the run left them
    uncovered: int = 0  # commands that may have done what undo does not see


def undo(recorder: Recorder, history: History, aside: Path) -> Undo:
    """What a command seemed to change may be the owner's edit of the same moment, so a copy goes to `aside`."""
    run = recorder.run
    decided = (event.payload for event in recorder.journal.events(run.id))
    actions = {each.call: each.action for each in decided if isinstance(each, ev.Decided) and each.action}
    began = [actions[each.call.id] for each in run.attempts if each.began and each.call.id in actions]
    report = Undo(run.id, uncovered=sum(bool(a.command) and (a.reach != "sandbox" or not a.undoable) for a in began))
    report.used_git = any(_MOVES_BRANCHES.search(action.command or "") for action in began)
    _take_back(recorder, history, run.changes, report, aside)
    _take_back_deletions(recorder, history, report, aside)
    return report


def take_back_call(
    recorder: Recorder, history: History, layout: Layout, call: str, on_write: Callable[[Path], None]
) -> None:
    """Put back what one command changed, so that it can run again from its start."""
    report, run = Undo(recorder.run.id), recorder.run
    aside = layout.state / "removed" / f"restart-{run.id}"
    _take_back(recorder, history, [change for change in run.changes if change.call == call], report, aside, call)
    for path in (*report.restored, *report.removed):
        on_write(path)


def _take_back_deletions(recorder: Recorder, history: History, report: Undo, aside: Path) -> None:
    """What changed between turns may be the owner's work or a job's. So only what is missing comes back."""
    first = {change.path: change for change in reversed(recorder.run.changes_between_turns)}
    handled = []
    for name, change in first.items():
        path, content = Path(name), history.get(change.before) if change.before else None
        if content is None or state_of(path) == change.before:
            continue
        try:
            if os.path.lexists(path) or real(path.parent) != path.parent:
                write_atomically(copy := aside.joinpath("before", *path.parts[1:]), content, durable=False)
                report.kept[path] = f"you or a background job changed it between turns; it was as in {copy}"
            else:
                restore(path, content, change.mode)
                report.restored.append(path)
            handled.append(name)
        except OSError as error:
            report.kept[path] = describe(error)
    if handled:
        recorder.record(ev.Undone(paths=tuple(handled), between_turns=True), durable=True)


def _take_back(
    recorder: Recorder, history: History, wanted: list[ev.Changed], report: Undo, aside: Path, call: str | None = None
) -> None:
    changes: dict[str, list[ev.Changed]] = {}
    for change in reversed(wanted):
        changes.setdefault(change.path, []).append(change)
    made = {folder for each in changes.values() for change in each for folder in change.new_folders}
    folders = {name: changes.pop(name)[-1].mode or 0o755 for name in list(changes) if name.endswith(os.sep)}
    for repository in sorted(Path(folder) for folder in made if not call and os.path.lexists(Path(folder, ".git"))):
        inside = [name for name in changes if Path(name).is_relative_to(repository)]
        if inside:
            report.kept[repository] = "it is a repository or worktree that the run made, and may hold commits"
        for name in inside:
            del changes[name]
    _move_back(wanted, changes, report)
    # Removals first: what was a folder may have become a file, or the reverse.
    remaining = {name: newest_first for name, newest_first in changes.items() if newest_first}
    for name, newest_first in sorted(remaining.items(), key=lambda pair: pair[1][-1].before is not None):
        try:
            _restore(Path(name), newest_first, history, report, aside)
        except (RemitError, OSError) as error:
            report.kept[Path(name)] = describe(error)
    for name, mode in sorted(folders.items(), reverse=True):
        with suppress(OSError):
            if real(place := Path(name)) == place and str(place) not in made:
                place.mkdir(parents=True, exist_ok=True)
                place.chmod(mode & 0o777)
    if undone := tuple(name for name in (*changes, *folders) if Path(name) not in report.kept):
        recorder.record(ev.Undone(paths=undone, call=call), durable=True)
    for folder in sorted(made, reverse=True):
        with suppress(OSError):  # it is not empty
            Path(folder).rmdir()


def _move_back(in_order: list[ev.Changed], changes: dict[str, list[ev.Changed]], report: Undo) -> None:
    """Return files that were moved and not changed since, whatever their size. Those moves leave `changes`."""
    for arrival in reversed(in_order):
        here, there = changes.get(arrival.path), changes.get(arrival.moved_from or "")
        if not (here and there and here[0] is arrival and there[0].call == arrival.call and not there[0].after):
            continue
        path, origin = Path(arrival.path), Path(there[0].path)
        if state_of(path) != arrival.after or os.path.lexists(origin):
            continue
        with suppress(OSError):  # it is then restored from the history, or left where it is
            exact.move(path, origin)
            departure = there.pop(0)
            if arrival.before:  # it had replaced another file
                here[0] = arrival.model_copy(update={"after": None})
            else:
                del here[0]
            if path in report.restored:
                report.restored.remove(path)
            elif not here:
                report.removed.append(path)
            if not there or there[0].moved_from:
                report.restored.append(origin)
            if departure.mode and not origin.is_symlink():
                origin.chmod(stat.S_IMODE(departure.mode) & 0o777)


def _restore(path: Path, newest_first: list[ev.Changed], history: History, report: Undo, aside: Path) -> None:
    if str(path) == ev.ERASED:
        raise RemitError("the record of it was erased")
    current = wanted = state_of(path)
    if real(path.parent) != path.parent:
        raise RemitError("its folder has been replaced by a link since")
    for change in newest_first:
        # Equal to `before`: the change never landed, or is already undone.
        if wanted not in (change.after, change.before):
            raise RemitError(f"it has been {'edited' if current else 'deleted'} since")
        wanted = change.before
    mode = next((change.mode for change in reversed(newest_first) if change.mode), None)
    if wanted == current and (not current or mode in (None, path.lstat().st_mode)):
        return
    if current and current != wanted and not path.is_symlink():
        if path.stat().st_size > HASHED_BYTES:
            raise RemitError("it is too large for undo to keep a copy, and may be the only one")
        present = exact.read(path)
        history.keep(present)
        if newest_first[0].by_command:
            report.copies = aside
            write_atomically(aside.joinpath(*path.parts[1:]), present, durable=False)
    if wanted is None:
        exact.remove(path)
        report.removed.append(path)
    elif (content := history.get(wanted)) is None:
        raise RemitError("its earlier version was too large to keep, or is missing")
    else:
        for folder, _, _ in os.walk(path, topdown=False) if not path.is_symlink() else ():
            Path(folder).rmdir()  # fails unless it is empty
        restore(path, content, mode)
        if modified_ns := newest_first[-1].modified_ns:
            exact.set_modified(path, modified_ns)
        report.restored.append(path)

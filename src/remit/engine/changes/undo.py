"""Put back what a run changed. What was edited since is left alone, and nothing goes of which there is no copy."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from remit.core import events as ev
from remit.core.errors import RemitError
from remit.engine.changes import undo_git
from remit.engine.recorder import Recorder
from remit.store.fs import safe_open
from remit.store.fs.files import HASHED_BYTES, describe_error, write_atomically
from remit.store.fs.layout import Layout, real
from remit.store.secrets import secret_files
from remit.store.undo.history import History
from remit.store.undo.snapshot import LINK, restore, state_of


@dataclass
class UndoReport:
    """What an undo did, and what it left."""

    run: str
    restored: list[Path] = field(default_factory=list)
    removed: list[Path] = field(default_factory=list)  # the run had created them
    moved_back: dict[Path, Path] = field(default_factory=dict)  # where a restored file was, by where it is now
    kept: dict[Path, str] = field(default_factory=dict)  # what could not be undone, and why
    refs: list[str] = field(default_factory=list)  # what was done to git's refs, in words
    others: list[Path] = field(default_factory=list)  # changed while a command ran, and not by it
    copies: Path | None = None  # of the files as they were before this
    uncovered: int = 0  # commands that may have done what undo does not see
    stopped_jobs: list[str] = field(default_factory=list)  # commands that used a secret file which was restored
    reminders: dict[Path, str] = field(default_factory=dict)  # those of the files that are reminders, in words


def undo(recorder: Recorder, history: History, aside: Path) -> UndoReport:
    """Take back all of a run's changes.

    The owner may have saved a file that a command also wrote, so what undo replaces is copied to `aside` first.
    """
    run = recorder.run
    undoer = _Undoer(recorder, history, aside)
    undoer.report.uncovered = _count_uncovered_commands(recorder)
    undoer.take_back(run.changes, run.repository_changes)
    undoer.take_back_doubtful()
    return undoer.report


def _count_uncovered_commands(recorder: Recorder) -> int:
    """Count the run's commands that may have done what undo does not see."""
    actions = {}
    for event in recorder.journal.events(recorder.run.id):
        if isinstance(event.payload, ev.CallAuthorized) and event.payload.action:
            actions[event.payload.call] = event.payload.action
    started = [actions[state.call.id] for state in recorder.run.call_states if state.began and state.call.id in actions]
    return sum(action.reach != "sandbox" or not action.undoable for action in started if action.command)


def take_back_call(
    recorder: Recorder, history: History, layout: Layout, call: str, on_write: Callable[[Path], None]
) -> UndoReport:
    """Put back what one command changed, so that it can run again from its start."""
    run = recorder.run
    undoer = _Undoer(recorder, history, layout.state / "removed" / f"restart-{run.id}", call)
    undoer.take_back(
        [change for change in run.changes if change.call == call],
        [change for change in run.repository_changes if change.call == call],
    )
    for path in (*undoer.report.restored, *undoer.report.removed):
        on_write(path)
    return undoer.report


class _Undoer:
    """One undo in progress: of a whole run, or of one `call`."""

    def __init__(self, recorder: Recorder, history: History, aside: Path, call: str | None = None) -> None:
        self._recorder = recorder
        self._history = history
        self._aside = aside
        self._call = call
        self.report = UndoReport(recorder.run.id)
        self._pending: dict[str, list[ev.Changed]] = {}  # each file's changes, the oldest first

    def take_back(self, changes: list[ev.Changed], repository_changes: list[ev.RepositoryChanged]) -> None:
        """Take back moves, then files, then folders, then git's refs, and record what is undone."""
        folder_modes: dict[str, int | None] = {}  # as each first was; None if the run made it
        for change in changes:
            for folder in change.new_folders:
                folder_modes.setdefault(f"{folder}{os.sep}", None)
            if change.path.endswith(os.sep):
                folder_modes.setdefault(change.path, change.mode)
            else:
                self._pending.setdefault(change.path, []).append(change)
        made_folders = {folder for change in changes for folder in change.new_folders}
        made_repositories = [] if self._call else self._leave_repositories(made_folders)
        handled = [*self._pending, *folder_modes, *(change.path for change in repository_changes)]

        for change in reversed(changes):
            if change.moved_from:
                self._move_back(change)
        self._restore_files(made_folders)
        self._restore_folders(folder_modes)
        moved, left = undo_git.take_back(repository_changes, made_repositories)
        self.report.refs += moved
        self.report.kept |= left

        undone = tuple(dict.fromkeys(name for name in handled if Path(name) not in self.report.kept))
        if undone:
            self._recorder.record(ev.Undone(paths=undone, call=self._call), durable=True)

    def _leave_repositories(self, made_folders: set[str]) -> list[Path]:
        """Return the repositories and worktrees that the run made. Their files stay."""
        repositories = sorted(Path(folder) for folder in made_folders if os.path.lexists(Path(folder, ".git")))
        for repository in repositories:
            for name in [name for name in self._pending if Path(name).is_relative_to(repository)]:
                self.report.kept[repository] = "it is a repository or worktree that the run made, and may hold commits"
                del self._pending[name]
        return repositories

    def _move_back(self, arrival: ev.Changed) -> None:
        """Move a file back that was moved and has not changed since, whatever its size."""
        at_target = self._pending.get(arrival.path)
        at_origin = self._pending.get(arrival.moved_from or "")
        if not at_target or not at_origin or at_target[-1] is not arrival:
            return
        departure = at_origin[-1]
        path, origin = Path(arrival.path), Path(departure.path)
        has_left_in_this_call = departure.call == arrival.call and not departure.after
        if not has_left_in_this_call or state_of(path) != arrival.after or os.path.lexists(origin):
            return
        if departure.before != arrival.after:  # it was also altered, and its date set back
            return
        try:
            safe_open.move(path, origin)
            if departure.mode and not origin.is_symlink():
                origin.chmod(stat.S_IMODE(departure.mode) & 0o777)
        except OSError:  # it is then restored from the history, or left where it is
            return
        at_origin.pop()
        at_target.pop()
        if arrival.before:  # it had replaced another file, which is now missing
            at_target.append(arrival.model_copy(update={"after": None}))
        if path in self.report.restored:  # it was only on its way
            self.report.restored.remove(path)
        elif not at_target:
            self.report.removed.append(path)
        if not at_origin or at_origin[-1].moved_from:
            self.report.restored.append(origin)
        self.report.moved_back[origin] = self.report.moved_back.pop(path, path)

    def _restore_files(self, made_folders: set[str]) -> None:
        """Restore each file. Removals come first: what was a folder may have become a file, or the reverse."""
        pending = [changes for changes in self._pending.values() if changes]
        created = [changes for changes in pending if changes[0].before is None]
        existing = [changes for changes in pending if changes[0].before is not None]
        for changes in created:
            self._try_to_restore(changes)
        for folder in sorted(made_folders, reverse=True):
            with suppress(OSError):  # it is not empty
                Path(folder).rmdir()
        for changes in existing:
            self._try_to_restore(changes)

    def _try_to_restore(self, changes: list[ev.Changed]) -> None:
        path = Path(changes[0].path)
        try:
            self._restore(path, changes)
        except (RemitError, OSError) as error:
            is_reflog = f"{os.sep}.git{os.sep}logs{os.sep}" in str(path) and path.name != "stash"
            if not is_reflog:  # git has begun that log anew
                self.report.kept[path] = describe_error(error)

    def _restore(self, path: Path, changes: list[ev.Changed]) -> None:
        """Put one file back. Raises RemitError with the reason for leaving the file as it is."""
        if str(path) == ev.ERASED:
            raise RemitError("the record of it was erased")
        if real(path.parent) != path.parent and os.path.lexists(path.parent):
            if changes[0].before is None:
                return
            raise RemitError("its folder has been replaced by a link since")
        current = wanted = state_of(path)
        for change in reversed(changes):
            # Equal to `before`: the change was never made, or is already undone.
            if wanted not in (change.after, change.before):
                raise RemitError(f"it has been {'edited' if current else 'deleted'} since")
            wanted = change.before
        if wanted is None:
            if current:
                self._remove(path, changes[-1])
            return

        mode = next((change.mode for change in changes if change.mode), None)
        modified_ns = changes[0].modified_ns
        if wanted != current:
            self._replace(path, wanted, mode, changes[-1])
        elif mode not in (None, path.lstat().st_mode):
            safe_open.set_mode(path, stat.S_IMODE(mode or 0) & 0o777)
        elif modified_ns in (None, path.lstat().st_mtime_ns):
            return
        if modified_ns is not None:
            safe_open.set_modified(path, modified_ns)
        self.report.restored.append(path)

    def _remove(self, path: Path, last: ev.Changed) -> None:
        self._check_size(path)
        if last.by_command and not path.is_symlink():
            try:  # moving needs no room on a full disk
                safe_open.move(path, real(self._choose_aside_path(path)))
                self.report.copies = self._aside
            except OSError:
                self._put_aside(path, safe_open.read(path))
        safe_open.remove(path)
        self.report.removed.append(path)

    def _replace(self, path: Path, version: str, mode: int | None, last: ev.Changed) -> None:
        link = self._history.large_files.find(path, version)
        if link:
            self._put_back_large_file(link, path)
            return
        self._check_size(path)
        content = self._history.get(version)
        if content is None:
            raise RemitError("its earlier version was too large to keep, has expired, or is missing")
        if path.is_file() and not path.is_symlink():
            present = safe_open.read(path)
            self._history.keep_for_undo(present, path)
            if last.by_command:
                self._put_aside(path, _mask_shared_secrets(path, present, content))
        if not path.is_symlink():
            for folder, _, _ in os.walk(path, topdown=False):
                Path(folder).rmdir()  # fails unless it is empty
        restore(path, content, mode)

    def _put_back_large_file(self, link: Path, path: Path) -> None:
        """Move a kept file back. Whatever has taken its place is moved aside, which needs no room either."""
        if path.is_dir() and not path.is_symlink():
            path.rmdir()  # fails unless it is empty
        elif os.path.lexists(path):
            safe_open.move(path, real(self._choose_aside_path(path)))
            self.report.copies = self._aside
        safe_open.move(link, path)

    def _check_size(self, path: Path) -> None:
        if os.path.lexists(path) and path.lstat().st_size > HASHED_BYTES:
            raise RemitError("it is too large for undo to keep a copy, and may be the only one")

    def _choose_aside_path(self, path: Path, part: str = "") -> Path:
        """Return a path for a copy of the file that no earlier copy has."""
        place = self._aside.joinpath(part, *path.parts[1:])
        while os.path.lexists(place):
            place = place.with_name(f"{place.name}~")
        return place

    def _put_aside(self, path: Path, content: bytes) -> None:
        write_atomically(self._choose_aside_path(path), content, mode=0o600, durable=False)
        self.report.copies = self._aside

    def _restore_folders(self, modes: dict[str, int | None]) -> None:
        for name, mode in sorted(modes.items(), reverse=True):
            place = Path(name)
            try:
                if mode and real(place) == place:
                    place.mkdir(parents=True, exist_ok=True)
                    place.chmod(mode & 0o777)
            except OSError as error:
                self.report.kept[place] = describe_error(error)

    def take_back_doubtful(self) -> None:
        """Bring back only what is missing, of changes between turns or after a crash: they may be the owner's work."""
        run = self._recorder.run
        doubtful: list[ev.Changed | ev.ChangedMeanwhile] = [*run.changes_between_turns, *run.changes_meanwhile]
        handled = []
        earliest = {change.path: change for change in reversed(doubtful)}
        for name, change in earliest.items():
            try:
                self._take_back_doubtful(Path(name), change)
                handled.append(name)
            except OSError as error:
                self.report.kept[Path(name)] = describe_error(error)
        if handled:
            self._recorder.record(ev.Undone(paths=tuple(handled), between_turns=True), durable=True)

    def _take_back_doubtful(self, path: Path, change: ev.Changed | ev.ChangedMeanwhile) -> None:
        content = self._history.get(change.before) if change.before else None
        if state_of(path) == change.before:
            return
        if isinstance(change, ev.ChangedMeanwhile) and not change.after_crash:
            self.report.others.append(path)
            self._offer_earlier(path, content)
        elif isinstance(change, ev.ChangedMeanwhile):
            self.report.kept[path] = "you or a command that was cut off changed it" + self._offer_earlier(path, content)
        elif content is None:
            return
        elif os.path.lexists(path) or real(path.parent) != path.parent:
            earlier = self._offer_earlier(path, content)
            self.report.kept[path] = f"you or a background job changed it between turns{earlier}"
        else:
            restore(path, content, change.mode)
            self.report.restored.append(path)

    def _offer_earlier(self, path: Path, content: bytes | None) -> str:
        """Put the earlier version where the owner can get it. Returns the words that say where."""
        if content is None or content.startswith(LINK):
            return ""
        copy = self._choose_aside_path(path, "before")
        if path.is_file() and not path.is_symlink():
            content = _mask_shared_secrets(path, content, safe_open.read(path))
        write_atomically(copy, content, durable=False)
        self.report.copies = self._aside
        return f"; it was as in {copy}"


def _mask_shared_secrets(path: Path, copy: bytes, staying: bytes) -> bytes:
    """Mask in a copy the secrets that are also in the content that stays at `path`. They need no second home."""
    secrets = set(secret_files.values_in(path, staying))
    return secret_files.mask_values(path, copy, secrets) if secrets else copy

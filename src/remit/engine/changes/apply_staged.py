"""Apply staged writes: all of them or none, once, and never over someone else's edit."""

import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from remit.core import events as ev
from remit.core.artifact import Zone
from remit.core.errors import RemitError, ToolError
from remit.core.patch import ConflictError, edits_between
from remit.core.trust import Trust
from remit.engine.changes.staging import Stage
from remit.engine.changes.trust_labels import label_write
from remit.engine.file_change_stores import Stores
from remit.engine.recorder import Recorder
from remit.store.formats.merge import lines_of, rebase_edits
from remit.store.fs import safe_open
from remit.store.fs.commit_marker import CommitMarker
from remit.store.fs.files import describe_error, display_path
from remit.store.fs.layout import real
from remit.store.journal.journal import Journal
from remit.store.undo import snapshot


class StagedCommit:
    """Applies a set of staged writes to a parent's stage or to the disk. A `key` makes sure that it happens once."""

    def __init__(self, stores: Stores, journal: Journal) -> None:
        self._stores = stores
        self._journal = journal
        state = stores.layout.state
        self._marker = CommitMarker(state / "landing", state / "landing.lock", self._apply_plan)

    def onto_stage(self, recorder: Recorder, stage: Stage, key: str, writes: Iterable[ev.WriteStaged]) -> None:
        """Add the writes to those of a run that is staged itself. Raises ConflictError."""
        writes = list(writes)
        if writes and key not in recorder.run.landed:
            rebased_writes = self._rebase_all(writes, stage, Path(recorder.run.contract.folder))
            recorder.record(*rebased_writes, ev.WritesCommitted(key=key))

    def onto_disk(self, recorder: Recorder, key: str, writes: Iterable[ev.WriteStaged]) -> list[ev.Changed]:
        """Write the files as the run's own changes, which undo takes back. Raises ConflictError."""
        stores, run = self._stores, recorder.run
        folder = Path(run.contract.folder)
        writes = list(writes)
        if not writes:
            return []
        with self._marker.locked():
            if key in run.landed:
                return []
            disk = Stage([], stores.history, stores.layout)
            writes = self._rebase_all(writes, disk, folder)
            stores.labels.catch_up()
            removed = {write.path for write in writes if not write.after}
            changes = []
            for write in writes:
                _check_destination(Path(write.path), stores, folder, removed)
                changes.append(self._prepare_change(recorder, key, write, disk))
            plan = [(write.path, write.before, write.after, write.mode, write.emptied) for write in writes]
            self._marker.begin([run.id, run.length, key, plan])
            recorder.record(*changes, ev.WritesCommitted(key=key), durable=True)
            problems = self._marker.finish()
            if problems:
                raise ConflictError(f"some were written, but not {problems[0]}")
        stores.labels.catch_up()
        return changes

    def deliver(self, recorder: Recorder, key: str, files: Mapping[Path, bytes], trust: Trust) -> None:
        """Write files that code has made from a run's result, as that run's work."""
        writes = []
        for path, content in files.items():
            before = snapshot.state_of(path)
            after = self._stores.history.keep_for_undo(content, path)
            writes.append(ev.WriteStaged(path=str(path), before=before, after=after, level=trust, by=recorder.run.id))
        self.onto_disk(recorder, key, writes)

    def recover(self) -> None:
        """Finish a commit that a crash has cut off."""
        self._marker.recover()

    def _prepare_change(self, recorder: Recorder, key: str, write: ev.WriteStaged, disk: Stage) -> ev.Changed:
        """Label the write and keep the file's present content. Return the event that undo will need."""
        path = Path(write.path)
        before = snapshot.LINK + os.fsencode(path.readlink()) if path.is_symlink() else disk.read(path)
        if write.after:
            label_write(recorder, self._stores.labels, path, before, disk.kept(write.after), write.level, by=write.by)
        status = None if before is None else path.lstat()
        return ev.Changed(
            call=key,
            path=write.path,
            before=None if before is None else self._stores.history.keep_for_undo(before, path),
            after=write.after,
            mode=status.st_mode if status else None,
            modified_ns=status.st_mtime_ns if status else None,
            new_folders=tuple(map(str, takewhile(lambda parent: not parent.is_dir(), path.parents))),
            by=write.by,
        )

    def _apply_plan(self, saved: list[Any]) -> list[str]:
        """Write the files of a commit if the journal has it, also after a crash. Return what could not be written."""
        run, length, key, plan = saved
        commits = self._journal.latest("landed", "key", key, 100)
        if not any(event.run == run and event.sequence >= length for event in commits):
            return []
        problems = []
        removals_first = sorted(plan, key=lambda step: step[2] is not None)
        for name, before, after, mode, emptied in removals_first:
            path = Path(name)
            try:
                if snapshot.state_of(path) == before:
                    self._write(path, after, mode, emptied)
            except (OSError, RemitError) as error:
                problems.append(describe_error(error))
        return problems

    def _write(self, path: Path, version: str | None, mode: int | None, emptied_folders: int) -> None:
        if version is None:
            safe_open.remove(path)
            with suppress(OSError):  # it is not empty
                for parent in path.parents[:emptied_folders]:
                    parent.rmdir()
            return
        content = self._stores.history.get(version)
        if content is None:
            raise RemitError(f"{path}, which is missing from the history")
        snapshot.restore(path, content, mode)

    def _rebase_all(self, writes: Iterable[ev.WriteStaged], onto: Stage, folder: Path) -> list[ev.WriteStaged]:
        """Return each write as a change to what is there now, leaving out those with nothing to do."""
        result = []
        for write in writes:
            path = Path(write.path)
            current = onto.version(path)
            changes_nothing = write.before == write.after and not (write.after and write.mode)
            is_applied_already = current == write.after and write.after != write.before
            if changes_nothing or is_applied_already:
                continue
            try:
                after = write.after if current == write.before else self._merge(write, current, onto)
            except (ConflictError, ToolError, OSError) as error:
                raise ConflictError(
                    f"{display_path(path, folder)} was changed meanwhile: {describe_error(error)}"
                ) from error
            result.append(write.model_copy(update={"before": current, "after": after}))
        return result

    def _merge(self, write: ev.WriteStaged, current: str | None, onto: Stage) -> str:
        """Make the write's edits to the file as it is now, and return the version that results."""
        path = Path(write.path)
        if not (write.before and current and write.after) or stat.S_ISLNK(write.mode or 0) or path.is_symlink():
            raise ConflictError("it has been created, replaced or deleted since")
        base = onto.kept(write.before)
        edits = edits_between(lines_of(base), lines_of(onto.kept(write.after)))
        return self._stores.history.keep_for_undo(rebase_edits(edits, base, onto.read(path)), path)


def _check_destination(path: Path, stores: Stores, folder: Path, removed: set[str]) -> None:
    """Raise ConflictError if the disk has changed under a path since the gate judged it, when the write was staged.

    `removed` are the files that this same commit removes.
    """
    name = display_path(path, folder)
    nearest_parent = next(parent for parent in path.parents if os.path.lexists(parent))
    if str(nearest_parent) in removed:
        return
    if real(nearest_parent) != nearest_parent or not nearest_parent.is_dir():
        raise ConflictError(f"the folder of {name} has become a link or a file")
    zone = stores.layout.zone(path.parent / "-" if path.is_symlink() else path, folder)
    if zone not in (Zone.WORKING, Zone.OUTSIDE):
        raise ConflictError(f"{name} has become a steering or control file")
    is_folder = path.is_dir() and not path.is_symlink()
    if is_folder and any(inner.is_file() and str(inner) not in removed for inner in path.rglob("*")):
        raise ConflictError(f"{name} has become a folder")
    if not os.access(nearest_parent, os.W_OK):
        raise ConflictError(f"the folder of {name} cannot be written to")

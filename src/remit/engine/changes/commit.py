"""Make staged writes real: all of them or none, once, and never over someone else's edit."""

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
from remit.engine.changes.trust_labels import label
from remit.engine.recorder import Recorder
from remit.engine.stores import Stores
from remit.store.formats.merge import lines_of, rebased
from remit.store.fs import safe_open
from remit.store.fs.commit_marker import CommitMarker
from remit.store.fs.files import describe, shown
from remit.store.fs.layout import real
from remit.store.journal.journal import Journal
from remit.store.undo import snapshot


class StagedCommit:
    def __init__(self, stores: Stores, journal: Journal) -> None:
        self._stores, self._journal = stores, journal
        state = stores.layout.state
        self._marker = CommitMarker(state / "landing", state / "landing.lock", self._apply_plan)

    def onto_stage(self, recorder: Recorder, stage: Stage, key: str, writes: Iterable[ev.WriteStaged]) -> None:
        """For a run that is staged itself. Raises ConflictError."""
        if (writes := list(writes)) and key not in recorder.run.landed:
            recorder.record(
                *self._fitted(writes, stage, Path(recorder.run.contract.folder)), ev.WritesCommitted(key=key)
            )

    def onto_disk(self, recorder: Recorder, key: str, writes: Iterable[ev.WriteStaged]) -> list[ev.Changed]:
        """They become the run's own changes, which undo takes back. Raises ConflictError."""
        stores, run, folder = self._stores, recorder.run, Path(recorder.run.contract.folder)
        if not (writes := list(writes)):
            return []
        with self._marker.locked():
            if key in run.landed:
                return []
            disk = Stage([], stores.history, stores.layout)
            fitted = self._fitted(writes, disk, folder)
            stores.labels.catch_up()
            changes = []
            for each in fitted:
                path = Path(each.path)
                _check_place(path, stores, folder, {each.path for each in fitted if not each.after})
                before = snapshot.LINK + os.fsencode(path.readlink()) if path.is_symlink() else disk.read(path)
                if each.after:
                    label(recorder, stores.labels, path, before, disk.kept(each.after), each.level, by=each.by)
                changes.append(
                    ev.Changed(
                        call=key,
                        path=each.path,
                        before=None if before is None else stores.history.keep_for_undo(before, path),
                        after=each.after,
                        mode=path.lstat().st_mode if before is not None else None,
                        modified_ns=path.lstat().st_mtime_ns if before is not None else None,
                        new_folders=tuple(map(str, takewhile(lambda above: not above.is_dir(), path.parents))),
                        by=each.by,
                    )
                )
            plan = [(each.path, each.before, each.after, each.mode, each.emptied) for each in fitted]
            self._marker.begin([run.id, run.length, key, plan])
            recorder.record(*changes, ev.WritesCommitted(key=key), durable=True)
            if problems := self._marker.finish():
                raise ConflictError(f"some were written, but not {problems[0]}")
        stores.labels.catch_up()
        return changes

    def deliver(self, recorder: Recorder, key: str, files: Mapping[Path, bytes], trust: Trust) -> None:
        """Write files that code has made from a run's result, as that run's work."""
        keep, run = self._stores.history.keep_for_undo, recorder.run.id
        writes = [
            ev.WriteStaged(path=str(path), before=snapshot.state_of(path), after=keep(data, path), level=trust, by=run)
            for path, data in files.items()
        ]
        self.onto_disk(recorder, key, writes)

    def recover(self) -> None:
        self._marker.recover()

    def _apply_plan(self, saved: list[Any]) -> list[str]:
        """Write the files of a landing that the journal has, also after a crash. Returns what could not be."""
        run, length, key, plan = saved
        recorded = any(
            event.run == run and event.sequence >= length for event in self._journal.latest("landed", "key", key, 100)
        )
        problems = []
        for name, before, after, mode, emptied in (
            sorted(plan, key=lambda each: each[2] is not None) if recorded else ()
        ):
            try:
                if snapshot.state_of(path := Path(name)) == before:
                    self._write(path, after, mode, emptied)
            except (OSError, RemitError) as error:
                problems.append(describe(error))
        return problems

    def _write(self, path: Path, version: str | None, mode: int | None, emptied: int) -> None:
        if version is None:
            safe_open.remove(path)
            with suppress(OSError):  # it is not empty
                for above in path.parents[:emptied]:
                    above.rmdir()
        elif (content := self._stores.history.get(version)) is None:
            raise RemitError(f"{path}, which is missing from the history")
        else:
            snapshot.restore(path, content, mode)

    def _fitted(self, writes: Iterable[ev.WriteStaged], onto: Stage, folder: Path) -> list[ev.WriteStaged]:
        """Each write as a change to what is there now."""
        fitted = []
        for each in writes:
            path = Path(each.path)
            current, after = onto.version(path), each.after
            if (each.before == after and not (after and each.mode)) or (current == after != each.before):
                continue
            if current != each.before:
                try:
                    if not (each.before and current and after) or stat.S_ISLNK(each.mode or 0) or path.is_symlink():
                        raise ConflictError("it has been created, replaced or deleted since")
                    base = onto.kept(each.before)
                    edits = edits_between(lines_of(base), lines_of(onto.kept(after)))
                    after = self._stores.history.keep_for_undo(rebased(edits, base, onto.read(path)), path)
                except (ConflictError, ToolError, OSError) as error:
                    raise ConflictError(f"{shown(path, folder)} was changed meanwhile: {describe(error)}") from error
            fitted.append(each.model_copy(update={"before": current, "after": after}))
        return fitted


def _check_place(path: Path, stores: Stores, folder: Path, going: set[str]) -> None:
    """The gate judged the path when the write was staged, and the disk may have changed under it since."""
    name, nearest = shown(path, folder), next(each for each in path.parents if os.path.lexists(each))
    if str(nearest) in going:
        return
    if real(nearest) != nearest or not nearest.is_dir():
        raise ConflictError(f"the folder of {name} has become a link or a file")
    if stores.layout.zone(path.parent / "-" if path.is_symlink() else path, folder) not in (Zone.WORKING, Zone.OUTSIDE):
        raise ConflictError(f"{name} has become a steering or control file")
    if (
        path.is_dir()
        and not path.is_symlink()
        and any(each.is_file() and str(each) not in going for each in path.rglob("*"))
    ):
        raise ConflictError(f"{name} has become a folder")
    if not os.access(nearest, os.W_OK):
        raise ConflictError(f"the folder of {name} cannot be written to")

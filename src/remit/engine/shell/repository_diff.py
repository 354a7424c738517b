"""Work out what commands did to the project's repositories, in the terms in which undo takes it back."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from remit.core import events as ev
from remit.engine.shell.change_authors import Author, Period
from remit.engine.shell.snapshot_entries import has_same_content, version_of
from remit.store.git import git, git_state
from remit.store.undo.baseline import SnapshotContents
from remit.store.undo.snapshot import Snapshot

# Of a merge, a rebase or the like that is under way, and the list of stashes.
_UNDER_WAY = re.compile(
    r"/(MERGE_\w+|(CHERRY_PICK|REVERT|REBASE)_HEAD|AUTO_MERGE|BISECT_\w+|(rebase-\w+|sequencer)/.*|logs/refs/stash)$"
)
_REFS_AND_INDEX = re.compile(r"/\.git/(refs/|reftable/|HEAD$|packed-refs$|index$)")
_LOOSE_OBJECT = re.compile(r"/objects/([0-9a-f]{2})/([0-9a-f]{38,})$")


class RepositoryDiff:
    def __init__(self, period: Period, old: Snapshot, new: Snapshot, before: SnapshotContents) -> None:
        self._period = period
        self._old = old
        self._new = new
        self._before = before
        self._loses_objects: dict[Path, bool] = {}

    def changes(self) -> Iterator[ev.RepositoryChanged]:
        """Yield one event for each repository whose refs or index commands changed."""
        for name, (_, before) in self._old.refs.items():
            folder = Path(name)
            _, after = self._new.refs.get(name, ("", None))
            if before is None or after is None or not any(plan.writable(folder) for plan in self._period.plans):
                continue
            refs = {
                ref: values
                for ref, values in git_state.differences(before, after).items()
                if self._was_written(folder, ref, "packed-refs", "reftable/tables.list")
                and not _is_fetched(ref, values)
            }
            staged = self._staged_changes(folder)
            if refs or staged:
                yield ev.RepositoryChanged(call=self._period.call, path=name, refs=refs, staged=staged)

    def _was_written(self, folder: Path, *names: str) -> bool:
        """Whether a command, and nobody since, wrote one of these files. Git writes each by way of a lock file."""
        period = self._period
        if period.author_of(folder / names[0]) is Author.UNKNOWN:
            return False
        paths = (folder / spelling for name in names for spelling in (name, f"{name}.lock"))
        return not period.log or any(map(period.log.has, paths))

    def _staged_changes(self, folder: Path) -> dict[str, tuple[str, str]]:
        """Return the entries of git's index that commands changed, each before and after."""
        was = self._old.files.get(str(folder / "index"))
        now = self._new.files.get(str(folder / "index"))
        is_unchanged = not (was or now) or has_same_content(was, now)
        if is_unchanged or not self._was_written(folder, "index"):
            return {}
        index = self._before.get(version_of(was)) if was else None
        before = git_state.read_staged(folder, index) if index else {}
        after = git_state.read_staged(folder)
        if before is None or after is None or (was and not index):
            return {}
        return git_state.differences(before, after)

    def is_restored_as_a_file(self, path: Path, *, existed: bool, exists: bool) -> bool:
        """Whether undo needs this change of a file inside `.git`. The objects that a commit adds are to stay."""
        name = path.as_posix()
        common = Path(*path.parts[: path.parts.index(".git") + 1])
        if "objects" in path.parts[len(common.parts) :]:
            return existed and self._has_lost_objects(common)
        if _UNDER_WAY.search(name) and "/refs/heads/" not in name:
            return True
        if str(common) not in self._readable:
            return existed
        return not exists and not _REFS_AND_INDEX.search(name) and "/logs/" in name

    @cached_property
    def _readable(self) -> set[str]:
        """The repositories that git could read both before and after."""
        before = {name for name, (_, refs) in self._old.refs.items() if refs}
        after = {name for name, (_, refs) in self._new.refs.items() if refs}
        return before & after

    def _has_lost_objects(self, common: Path) -> bool:
        """Whether an object has left the repository.

        `git gc` mostly only moves them, and then there is nothing to keep.
        """
        if common not in self._loses_objects:
            wanted = self._objects_in_changed_files(common)
            given = "".join(f"{name}\n" for name in wanted or ()).encode()
            answers = git.run(common, "--git-dir=.", "cat-file", "--batch-check", given=given)
            self._loses_objects[common] = wanted is None or answers is None or " missing" in answers
        return self._loses_objects[common]

    def _objects_in_changed_files(self, common: Path) -> list[str] | None:
        """List the objects in the files that are gone. Returns None if they cannot be told, or a file was altered."""
        objects = []
        for name, was in self._old.files.items():
            now = self._new.files.get(name)
            if not name.startswith(f"{common}{os.sep}objects{os.sep}") or has_same_content(was, now):
                continue
            loose = _LOOSE_OBJECT.search(Path(name).as_posix())
            if now and (loose or name.endswith((".pack", ".idx"))):
                return None
            if loose:
                objects.append(loose[1] + loose[2])
            elif name.endswith((".pack", ".idx")):
                index = self._old.files.get(str(Path(name).with_suffix(".idx")))
                content = self._before.get(version_of(index)) if index else None
                listed = git.run(common, "--git-dir=.", "show-index", given=content or b"")
                if listed is None:
                    return None
                objects += [line.split()[1] for line in listed.splitlines()]
        return objects


def _is_fetched(ref: str, values: tuple[str, str]) -> bool:
    """Whether the change only notes a remote's state. That stays true after an undo."""
    return ref.startswith("refs/remotes/") and bool(values[1])

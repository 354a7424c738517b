"""Compare two snapshots: record what commands did for undo, label it, and take out what was not theirs to do."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from remit.core import events as ev
from remit.core.base import digest
from remit.core.trust import Trust
from remit.engine.changes.trust_labels import label_write
from remit.engine.file_change_stores import Stores
from remit.engine.recorder import Recorder
from remit.engine.shell.change_authors import Author, Period
from remit.engine.shell.protected_file_changes import ChangeVerdict, GuardedChanges
from remit.engine.shell.repository_diff import RepositoryDiff
from remit.engine.shell.snapshot_entries import (
    entries_differ,
    has_same_content,
    has_same_content_and_mode,
    mode_of,
    size_of,
    stamp_in,
    version_of,
)
from remit.guard.sandbox import git_files
from remit.store.fs.files import identity_in, modified_ns_in
from remit.store.fs.project import Project
from remit.store.git import git
from remit.store.undo import snapshot
from remit.store.undo.baseline import SnapshotContents
from remit.store.undo.snapshot import Snapshot, SnapshotEntry

LARGEST_SHOWN = 1_000_000  # bytes of a version that is kept only to be shown, and that undo does not need


@dataclass
class SnapshotDiff:
    """The changes between two snapshots of the project. `record` judges and journals them."""

    stores: Stores
    recorder: Recorder
    project: Project
    period: Period
    old: Snapshot
    new: Snapshot  # it is corrected for what is taken out
    before: SnapshotContents
    after: SnapshotContents
    changes: list[ev.Changed] = field(default_factory=list)
    meanwhile: list[ev.ChangedMeanwhile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # for the model
    removal_error: OSError | None = None  # why something could not be taken out

    def __post_init__(self) -> None:
        self._guarded = {*self.old.guarded, *self.new.guarded}
        self._versions_before = set(map(version_of, self.old.files.values()))
        gone = self.old.files.keys() - self.new.files.keys()
        self._gone_by_identity = {identity_in(stamp_in(self.old.files[name])): name for name in gone}
        self._changed_repositories: set[Path] = set()
        self._repositories = RepositoryDiff(self.period, self.old, self.new, self.before)
        self._guard = GuardedChanges(
            self.stores, self.recorder, self.project, self.period, self.old, self.new, self._read
        )

    def _read(self, version: str) -> bytes | None:
        content = self.before.get(version)
        return self.after.get(version) if content is None else content

    def record(self) -> None:
        old, new = self.old.files, self.new.files
        differing = {name for name in old.keys() | new.keys() if entries_differ(old.get(name), new.get(name))}
        self._follow_hard_links(differing)
        planted = self._find_new_repository_files()
        for name in sorted(differing | planted):
            path = Path(name)
            was = None if name in planted else old.get(name)
            if self._could_write(path):
                self._handle_file(path, was, new.get(name))
            elif name in new and path in self.period.uncovered and not git_files.is_control(path):
                self._label(path, was, new[name])
            elif self.period.crashed_at and ".git" not in path.parts and self._was_writable(path):
                self._record_change(path, was, new.get(name))
        self._record_removed_folders()
        self._record_new_empty_folders()
        self._record_removed_rebuildables()
        self._guard.remember_what_was_made()
        self.notes += self._guard.notes
        if self.period.trust < Trust.MEDIUM:
            self._label_whole_folders()
        events: list[ev.Payload] = [*self._finish_changes(), *self.meanwhile, *self._repositories.changes()]
        if events:
            self.recorder.record(*events, trust=self.period.trust, durable=True)

    def _follow_hard_links(self, differing: set[str]) -> None:
        """Add a written file's other names to the log. A write through one name changes it under all of them."""
        log = self.period.log
        if not log:
            return
        files = self.new.files
        inodes = {name: identity_in(stamp_in(files[name]))[2] for name in differing if name in files}
        written = {inode for name, inode in inodes.items() if name in log.paths}
        log.paths.update(name for name, inode in inodes.items() if inode in written)

    def _finish_changes(self) -> list[ev.Changed]:
        """Return the changes, each marked with whether git ignores it.

        This also keeps the new versions that the owner may want to see in a diff. Build output is not among them.
        """
        root = self.project.root
        inside = [change.path for change in self.changes if Path(change.path).is_relative_to(root)]
        ignored = git.ignored(root, inside) if self.project.is_repository and inside else set()
        for change in self.changes:
            now = self.new.files.get(change.path)
            if not now or change.after == change.before or change.path in ignored:
                continue
            if size_of(now) <= LARGEST_SHOWN:
                with suppress(OSError):  # the disk is full
                    self.after.keep_for_undo(version_of(now), Path(change.path))
        return [change.model_copy(update={"ignored": change.path in ignored}) for change in self.changes]

    def _find_new_repository_files(self) -> set[str]:
        """Find settings and hooks that were written as plain files first, and only then made a repository's."""
        tops = [name for name in set(self.new.guarded) - set(self.old.guarded) if git_files.is_control(Path(name))]
        if not tops:
            return set()
        below = tuple(f"{name}{os.sep}" for name in tops)
        return {name for name in self.new.files if f"{name}{os.sep}".startswith(below)}

    def _could_write(self, path: Path) -> bool:
        if str(path) in self.old.unkept and not os.path.lexists(path.parent):
            path = path.parent  # a large file is read-only, but moves with its folder
        return self.period.could_write(path)

    def _was_writable(self, path: Path) -> bool:
        return any(plan.writable(path) for plan in self.period.plans) and not self._is_guarded(path)

    def _is_commands_doing(self, path: Path) -> bool:
        return self._could_write(path) and self.period.author_of(path) is not Author.OTHER

    def _is_guarded(self, path: Path) -> bool:
        return not self._guarded.isdisjoint(map(str, (path, *path.parents)))

    def _handle_file(self, path: Path, was: SnapshotEntry | None, now: SnapshotEntry | None) -> None:
        try:
            if self._is_guarded(path):
                if has_same_content_and_mode(was, now) or self.period.is_surely_the_owners(path):
                    return
                if self._guard.judge(path, was, now) is ChangeVerdict.RECORD:
                    self._record_change(path, was, now)
            elif ".git" in path.parts:
                self._handle_repository_file(path, was, now)
            else:
                self._record_change(path, was, now)
                if now and not has_same_content(was, now):
                    self._label(path, was, now)
        except OSError as error:
            self.removal_error = error

    def _handle_repository_file(self, path: Path, was: SnapshotEntry | None, now: SnapshotEntry | None) -> None:
        if self.period.is_surely_the_owners(path) or has_same_content_and_mode(was, now):
            return
        if now:
            self._guard.disarm(path, was, now)
        if now and path.name != "index":  # which even `git status` rewrites
            self._changed_repositories.add(Path(*path.parts[: path.parts.index(".git") + 1]))
        is_needed = self._repositories.is_restored_as_a_file(path, existed=bool(was), exists=bool(now))
        if is_needed and self.period.author_of(path) is Author.COMMAND:
            self._record_change(path, was, self.new.files.get(str(path)))

    def _label(self, path: Path, was: SnapshotEntry | None, now: SnapshotEntry) -> None:
        trust = min(self.period.trust, self.stores.layout.trust(path))
        before = self._read(version_of(was)) if was else None
        after = self._read(version_of(now))
        is_new = version_of(now) not in self._versions_before
        label_write(
            self.recorder, self.stores.labels, path, before, after, trust, new=is_new, source=self.period.source
        )

    def _label_whole_folders(self) -> None:
        """Label repositories, installed packages and caches as wholes. They are not compared file by file."""
        labels = self.stores.labels
        trust = self.period.trust
        for path in (*self._changed_repositories, *map(Path, self.new.rebuildable)):
            if labels.of(path).trust <= trust or not self._could_write(path):
                continue
            is_new = str(path) not in self.old.rebuildable  # it may have moved with its parent, and look unchanged
            if path in self._changed_repositories or is_new or snapshot.changed_since(str(path), self.period.since):
                label_write(self.recorder, labels, path, None, None, trust, source=self.period.source)

    def _record_removed_folders(self) -> None:
        """Record the folders that commands removed, or whose mode they changed."""
        old, new = self.old, self.new
        removed = old.folders.keys() - {*new.folders, *new.rebuildable, *self._guarded}
        changed_mode = {name for name, mode in old.folders.items() if new.folders.get(name, mode) != mode and mode}
        for path in filter(self._is_commands_doing, map(Path, removed | changed_mode)):
            if ".git" in path.parts and not self._repositories.is_restored_as_a_file(path, existed=True, exists=True):
                continue
            self._add_change(f"{path}{os.sep}", None, None, old.folders[str(path)], ())

    def _record_new_empty_folders(self) -> None:
        """Record the empty folders that commands made. A guarded one is removed instead."""
        added = sorted(self.new.folders.keys() - self.old.folders.keys(), reverse=True)
        for path in filter(self._is_commands_doing, map(Path, added)):
            with suppress(OSError):
                if ".git" in path.parts or any(path.iterdir()) or path in self.project.roots:
                    continue
                if self._is_guarded(path):
                    path.rmdir()
                else:
                    self._add_change(f"{path}{os.sep}", None, None, None, (path, *path.parents))

    def _record_removed_rebuildables(self) -> None:
        """List a removed folder such as `node_modules` among the deletions, though undo has nothing to restore."""
        removed = {*self.old.rebuildable} - {*self.new.rebuildable, *self.new.folders}
        for path in filter(self._is_commands_doing, map(Path, removed)):
            if "cache" not in path.name:
                self._add_change(str(path), digest(os.fsencode(path)), None, None, ())

    def _record_change(self, path: Path, was: SnapshotEntry | None, now: SnapshotEntry | None) -> None:
        author = self.period.author_of(path)
        if author is not Author.COMMAND:
            self._record_others_change(path, was, now, author)
            return
        if was and not has_same_content(was, now):
            self.before.keep_for_undo(version_of(was), path)
        before = version_of(was) if was else None
        after = version_of(now) if now else None
        self._add_change(str(path), before, after, mode_of(was) if was else None, path.parents)
        details = {
            "modified_ns": modified_ns_in(stamp_in(was)) if was else None,
            "moved_from": self._gone_by_identity.pop(identity_in(stamp_in(now)), None) if now else None,
        }
        self.changes[-1] = self.changes[-1].model_copy(update=details)

    def _record_others_change(
        self, path: Path, was: SnapshotEntry | None, now: SnapshotEntry | None, author: Author
    ) -> None:
        """Keep the earlier version in case the command did make the change, unless that is costly and unlikely."""
        is_unknown = author is Author.UNKNOWN
        is_worth_keeping = was and (is_unknown or not self.period.is_log_trusted or size_of(was) <= LARGEST_SHOWN)
        if has_same_content(was, now) or not (is_unknown or is_worth_keeping):
            return
        before = None
        if was:
            before = version_of(was)
            self.before.keep_for_undo(before, path)
        self.meanwhile.append(ev.ChangedMeanwhile(path=str(path), before=before, after_crash=is_unknown))

    def _is_new_folder(self, folder: Path) -> bool:
        """Whether commands made the folder. A worktree's folder is made just before the command that fills it."""
        if folder in self.project.worktrees:
            return str(folder / ".git") not in self.old.files
        return str(folder) not in self.old.folders

    def _add_change(
        self, path: str, before: str | None, after: str | None, mode: int | None, above: Sequence[Path]
    ) -> None:
        within_zone = (folder for folder in above if not any(folder in root.parents for root in self.project.worktrees))
        made = tuple(map(str, takewhile(self._is_new_folder, within_zone)))
        change = ev.Changed(
            call=self.period.call,
            path=path,
            before=before,
            after=after,
            mode=mode,
            by_command=True,
            between_turns=self.period.between_turns,
            new_folders=made,
        )
        self.changes.append(change)

"""Compare two snapshots: record what commands did for undo, label it, and take out what was not theirs to do."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from remit.core import events as ev
from remit.core.record import digest
from remit.core.trust import Trust
from remit.engine.labelling import label
from remit.engine.recorder import Recorder
from remit.engine.shell.guarded_changes import GuardedChanges, Verdict
from remit.engine.stores import Stores
from remit.guard import git_files
from remit.guard.confinement import Plan
from remit.store import git, snapshot
from remit.store.files import identity_in, modified_ns_in
from remit.store.project import Project
from remit.store.snapshot import Entry, Snapshot


@dataclass(frozen=True)
class Period:
    """The time between two snapshots, and the commands that ran in it."""

    call: str  # to which the changes are put down
    trust: Trust
    plans: Sequence[Plan]
    since: int  # in nanoseconds
    until: int | None = None  # after a crash: what changed later is not the commands' doing
    between_turns: bool = False
    uncovered: Collection[Path] = ()  # guarded files that were within a job's reach for a moment
    source: str = ""  # what tainted the commands, if the run has not been told yet


@dataclass
class SnapshotDiff:
    stores: Stores
    recorder: Recorder
    project: Project
    period: Period
    old: Snapshot
    new: Snapshot  # it is corrected for what is taken out
    changes: list[ev.Changed] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # for the model
    stuck: OSError | None = None  # why something could not be taken out

    def __post_init__(self) -> None:
        self._guarded = {*self.old.guarded, *self.new.guarded}
        self._versions_before = {entry[1] for entry in self.old.files.values()}
        gone = self.old.files.keys() - self.new.files.keys()
        self._gone = {identity_in(self.old.files[name][0]): name for name in gone}
        self._changed_repositories: set[Path] = set()
        self._guard = GuardedChanges(
            self.stores, self.recorder, self.project, self.period.trust, self.period.since, self.old, self.new
        )

    def record(self) -> None:
        old, new = self.old.files, self.new.files
        differing = {name for name in old.keys() | new.keys() if _differ(old.get(name), new.get(name))}
        planted = self._newly_part_of_a_repository()
        for name in sorted(differing | planted):
            was = None if name in planted else old.get(name)
            if self._is_commands_doing(Path(name)):
                self._file(Path(name), was, new.get(name))
            elif name in new and Path(name) in self.period.uncovered and not git_files.is_control(Path(name)):
                self._label(Path(name), was, new[name])
        self._folders()
        self._guard.remember_what_was_made()
        self.notes += self._guard.notes
        if self.period.trust < Trust.MEDIUM:
            self._label_whole_folders()
        if self.changes:
            self.recorder.record(*self._marked_if_ignored(), trust=self.period.trust, durable=True)

    def _marked_if_ignored(self) -> list[ev.Changed]:
        root = self.project.root
        inside = [change.path for change in self.changes if Path(change.path).is_relative_to(root)]
        ignored = git.ignored(root, inside) if self.project.is_repository and inside else set()
        return [change.model_copy(update={"ignored": change.path in ignored}) for change in self.changes]

    def _newly_part_of_a_repository(self) -> set[str]:
        """Find settings and hooks that were written as plain files first, and only then made a repository's."""
        tops = [name for name in set(self.new.guarded) - set(self.old.guarded) if git_files.is_control(Path(name))]
        below = tuple(f"{name}{os.sep}" for name in tops)
        return {name for name in self.new.files if f"{name}{os.sep}".startswith(below)} if tops else set()

    def _is_commands_doing(self, path: Path) -> bool:
        if self.period.until and _changed_at(path) > self.period.until:
            return False
        if str(path) in self.old.unkept and not os.path.lexists(path.parent):
            path = path.parent  # a large file is read-only, but moves with its folder
        return any(plan.writable(path) for plan in self.period.plans)

    def _is_guarded(self, path: Path) -> bool:
        return not self._guarded.isdisjoint(map(str, (path, *path.parents)))

    def _file(self, path: Path, was: Entry | None, now: Entry | None) -> None:
        try:
            if self._is_guarded(path):
                if self._guard.judge(path, was, now) is Verdict.RECORD:
                    self._record_change(path, was, now)
            elif ".git" in path.parts:
                self._repository_file(path, was, now)
            else:
                self._record_change(path, was, now)
                if now:
                    self._label(path, was, now)
        except OSError as error:
            self.stuck = error

    def _repository_file(self, path: Path, was: Entry | None, now: Entry | None) -> None:
        if now:
            self._guard.disarm(path, was, now)
        if now and path.name != "index":  # which even `git status` rewrites
            self._changed_repositories.add(Path(*path.parts[: path.parts.index(".git") + 1]))
        if was and git_files.destroys_history(path, deleted=not now):
            self._record_change(path, was, now)

    def _label(self, path: Path, was: Entry | None, now: Entry) -> None:
        trust = min(self.period.trust, self.stores.layout.trust(path))
        before = self.stores.history.get(was[1]) if was else None
        after = self.stores.history.get(now[1])
        is_new = now[1] not in self._versions_before
        label(self.recorder, self.stores.labels, path, before, after, trust, new=is_new, source=self.period.source)

    def _label_whole_folders(self) -> None:
        """Repositories, installed packages and caches are not compared file by file."""
        labels, trust = self.stores.labels, self.period.trust
        for path in (*self._changed_repositories, *map(Path, self.new.rebuildable)):
            if labels.of(path).trust <= trust or not self._is_commands_doing(path):
                continue
            is_new = str(path) not in self.old.rebuildable  # it may have moved with its parent, and look unchanged
            if path in self._changed_repositories or is_new or snapshot.changed_since(str(path), self.period.since):
                label(self.recorder, labels, path, None, None, trust, source=self.period.source)

    def _folders(self) -> None:
        old, new = self.old, self.new
        removed = old.folders.keys() - {*new.folders, *new.rebuildable, *self._guarded}
        for path in filter(self._is_commands_doing, map(Path, removed)):
            self._add_change(f"{path}{os.sep}", None, None, old.folders[str(path)], ())
        added = sorted(new.folders.keys() - old.folders.keys(), reverse=True)
        for path in filter(self._is_commands_doing, map(Path, added)):
            with suppress(OSError):
                if ".git" in path.parts or any(path.iterdir()) or path in self.project.roots:
                    continue
                if self._is_guarded(path):
                    path.rmdir()
                else:
                    self._add_change(f"{path}{os.sep}", None, None, None, (path, *path.parents))
        for path in filter(self._is_commands_doing, map(Path, {*old.rebuildable} - {*new.rebuildable, *new.folders})):
            if "cache" not in path.name:  # undo has nothing to restore, but it is named among the deletions
                self._add_change(str(path), digest(os.fsencode(path)), None, None, ())

    def _record_change(self, path: Path, was: Entry | None, now: Entry | None) -> None:
        self._add_change(str(path), was and was[1], now and now[1], was and was[2], path.parents)
        more = {
            "modified_ns": was and modified_ns_in(was[0]),
            "moved_from": now and self._gone.pop(identity_in(now[0]), None),
        }
        self.changes[-1] = self.changes[-1].model_copy(update=more)

    def _is_new_folder(self, folder: Path) -> bool:
        """A worktree's folder is made just before the command that fills it."""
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


def _differ(was: Entry | None, now: Entry | None) -> bool:
    if not (was and now):
        return True
    return was[0] != now[0] and tuple(was[1:]) != tuple(now[1:])


def _changed_at(path: Path) -> int:
    """Return when a file last changed; for one that is gone, when its folder did."""
    return next(place.lstat().st_ctime_ns for place in (path, *path.parents) if os.path.lexists(place))

"""Judge a command's changes to the files that steer agents or that git would run, and take back what may not stay."""

import os
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from remit.core.base import digest
from remit.core.errors import ToolError
from remit.core.trust import Trust
from remit.core.updates import Notice
from remit.engine.file_change_stores import Stores
from remit.engine.recorder import Recorder
from remit.engine.shell.change_authors import Period
from remit.engine.shell.snapshot_entries import mode_of, version_of
from remit.guard.sandbox import git_files, git_settings
from remit.guard.sandbox.git_history import OwnersHistory
from remit.store.fs import own_writes, safe_open
from remit.store.fs.files import display_path, stamp, write_atomically
from remit.store.fs.layout import CONTROL, STEERING, Layout
from remit.store.fs.project import Project, record_of
from remit.store.git import git, repositories
from remit.store.undo import snapshot
from remit.store.undo.snapshot import LINK, Snapshot, SnapshotEntry


class ChangeVerdict(Enum):
    RECORD = auto()  # it stays, and undo can take it back
    IGNORE = auto()  # it stays, or has been taken back already


def made_by_commands(layout: Layout, project: Project) -> list[Path]:
    """List the repositories and worktrees that commands made in the project. Commands may remove those again."""
    return [Path(name) for name in record_of(layout.state, project.root).read().get("made", ())]


def is_workspaces_own(layout: Layout, path: Path) -> bool:
    """Whether it is one of the workspace's own steering or control files, which Remit itself loads at any moment."""
    own = {name.casefold() for name in (*STEERING, *CONTROL, ".agents", ".claude")}
    inside = path.relative_to(layout.root).parts if path.is_relative_to(layout.root) else ()
    return bool(inside) and inside[0].casefold() in own


def describe_dropped_settings(keys: tuple[str, ...]) -> str:
    return (
        f"Git's settings are saved, except for {', '.join(keys[:10])}. Only settings that are known to be "
        "harmless are kept: others, and existing remotes, are the owner's to change. "
        "To use one in a single command: git -c KEY=VALUE ..."
    )


class GuardedChanges:
    """Decides which changes to guarded files in one period may stay, and takes back the others."""

    def __init__(
        self,
        stores: Stores,
        recorder: Recorder,
        project: Project,
        period: Period,
        old: Snapshot,
        new: Snapshot,
        read: Callable[[str], bytes | None],
    ) -> None:
        self._stores = stores
        self._recorder = recorder
        self._project = project
        self._trust = period.trust
        self._since = period.since
        self._old = old
        self._new = new
        self._read = read
        self._history = OwnersHistory(stores.layout.state, project.root)
        self._made: set[Path] = set()
        self.notes: list[str] = []

    def judge(self, path: Path, was: SnapshotEntry | None, now: SnapshotEntry | None) -> ChangeVerdict:
        """Keep or take back one change. Raises OSError if something that may not stay cannot be removed."""
        before = self._read(version_of(was)) if was else None
        after = self._read(version_of(now)) if now else None
        if now and self._stores.patches.accepted_since(self._since / 1e9, path, version_of(now)):
            return ChangeVerdict.IGNORE
        if not now and own_writes.was_removed_since(self._stores.layout, path, self._since / 1e9):
            return ChangeVerdict.IGNORE
        if not now and any(map(path.is_relative_to, made_by_commands(self._stores.layout, self._project))):
            return ChangeVerdict.RECORD
        if git_files.is_control(path):
            if now and after is not None and self._keep_repository_file(path, before, after, now):
                return ChangeVerdict.IGNORE
        elif not was and after == b"" and path.name in CONTROL:  # it stands in for missing settings
            return ChangeVerdict.IGNORE
        elif self._is_checkout(path, before, after, deleted=not now):
            return ChangeVerdict.RECORD
        self._take_back(path, was, before, after)
        return ChangeVerdict.IGNORE

    def _keep_repository_file(self, path: Path, before: bytes | None, after: bytes, now: SnapshotEntry) -> bool:
        """Keep what is harmless of a change to a repository's own file.

        Returns False if all of it must be taken back.
        """
        if git_files.is_settings(path) and not after.startswith(LINK):
            vetted = git_settings.vet(
                before, after, tainted=self._trust < Trust.MEDIUM, submodule="modules" in path.parts
            )
            if before is None and not vetted.content:
                return False
            if vetted.content != after:
                self._put_aside(path, after)
                self._rewrite(path, vetted.content, now)
            if vetted.dropped:
                self.notes.append(describe_dropped_settings(vetted.dropped))
        elif before is not None or not git_files.is_harmless(path, after):
            return False
        elif path.name == ".git" and str(repositories.pointer_target(path)) not in self._new.folders:
            return False  # no snapshot looks at the settings there
        top = path.parents[1] if path.parent.name == ".git" and path.name == "config" else path.parent
        is_new = str(top) not in self._old.folders or top in self._project.worktrees
        if before is None and is_new and path.suffix != ".sample":
            self._made.add(top)
        return True

    def _is_checkout(self, path: Path, before: bytes | None, after: bytes | None, *, deleted: bool) -> bool:
        """Whether git has only put one of the owner's own versions in place, or merged two."""
        if not self._project.is_repository or is_workspaces_own(self._stores.layout, path):
            return False
        history = self._history
        if deleted:
            return before is not None and history.has_version(path, before) and not history.is_in_head(path)
        if after is None:
            return False
        if not history.has_version(path, after):
            if before is None or not history.is_merge(path, before, after):
                return False
            history.note_owners_version(path, after)
        if before is not None:
            history.note_owners_version(path, before)
        return True

    def _take_back(self, path: Path, was: SnapshotEntry | None, before: bytes | None, after: bytes | None) -> None:
        """Undo the change. Its new content is kept, as a patch or in `.remit/removed`."""
        if path.parent.exists():
            snapshot.ensure_access(path.parent, 0o700)
        if was and before is not None:
            snapshot.restore(path, before, mode_of(was))
        elif os.path.lexists(path):
            safe_open.remove(path)
        self._new.files.pop(str(path), None)
        if was:
            self._new.files[str(path)] = was
        name = display_path(path, self._project.folder)
        is_control = git_files.is_control(path) or any(part.casefold() in CONTROL for part in path.parts)
        if after and not after.startswith(LINK):
            if not is_control and (self._refuse_unloadable(path, after) or self._propose(path, before, after)):
                return
            self._put_aside(path, after)
        why = "git or an agent would obey it" if is_control else "it steers later runs"
        self.notes.append(f"The change to {name} was taken back, because {why}. Only the owner can make it.")

    def _refuse_unloadable(self, path: Path, content: bytes) -> bool:
        """Put aside a skill, agent or trigger that would not load, and say why. Returns whether it was one."""
        try:
            self._stores.patches.require_loadable(path, content)
        except ToolError as error:
            self._put_aside(path, content)
            self.notes.append(f"The change to {display_path(path, self._project.folder)} was taken back. {error}")
            return True
        return False

    def _propose(self, path: Path, before: bytes | None, after: bytes) -> bool:
        """Turn the change into a patch for the owner. Returns whether that worked."""
        hypothesis = f"A command wrote it, for the request: {self._recorder.run.contract.intent}"
        with suppress(ToolError):
            patch = self._stores.patches.propose(self._recorder, path, before, after, self._trust, hypothesis)
            self.notes.append(
                f"{display_path(path, self._project.folder)} steers later runs, "
                "so the change was taken out, and is patch "
                f"{patch} for the owner to accept. Until they do, git may show the file as changed, and refuse "
                "to switch or rebase. Leave it out of commits, and tell them."
            )
            return True
        return False

    def disarm(self, path: Path, was: SnapshotEntry | None, now: SnapshotEntry) -> None:
        """Remove from one of git's working files what would make the owner's next git command run a program."""
        if path.name == "git-rebase-todo":
            content = self._read(version_of(now)) or safe_open.read(path)
            disarmed = git_files.without_rebase_programs(path, content)
            if disarmed != content:
                self._rewrite(path, disarmed, now)
                self.notes.append("The unfinished rebase lost its exec lines, since the owner's git would run them.")
        elif path.name == "index" and path.parent.name == ".git":
            self._drop_unwatched_submodules(path.parents[1], self._read(version_of(was)) if was else None)

    def _drop_unwatched_submodules(self, root: Path, earlier_index: bytes | None) -> None:
        """Unlist submodules in folders that no snapshot looks into: `git status` would obey their settings."""
        folders = [display_path(name, root) for name in self._new.rebuildable if Path(name).is_relative_to(root)]
        if not folders:
            return
        listed = git.run(root, "--literal-pathspecs", "ls-files", "--stage", "-z", "--", *folders)
        for entry in (listed or "").split("\0"):
            name = entry.partition("\t")[2]
            if entry.startswith("160000 ") and os.fsencode(name) not in (earlier_index or b""):
                git.run(root, "update-index", "--force-remove", "--", name)
                self.notes.append(f"{name} was taken out of git's index: it is a repository in a folder of packages.")

    def remember_what_was_made(self) -> None:
        if self._made:
            layout = self._stores.layout
            made = {*filter(Path.exists, made_by_commands(layout, self._project)), *self._made}
            record_of(layout.state, self._project.root).set({"made": sorted(map(str, made))})

    def _rewrite(self, path: Path, content: bytes, now: SnapshotEntry) -> None:
        snapshot.ensure_access(path.parent, 0o700)
        safe_open.write(path, content)
        new_stamp = stamp(path.lstat())
        version = self._stores.history.keep_for_undo(content, path)
        self._new.files[str(path)] = new_stamp, version, mode_of(now)

    def _put_aside(self, path: Path, content: bytes) -> None:
        """Save content that was taken back under `.remit/removed`, and tell the owner."""
        folder = self._stores.layout.state / "removed" / f"{self._recorder.run.id}-{digest(content)[:6]}"
        write_atomically(folder / path.name, content)
        name = display_path(path, self._project.folder)
        self._recorder.listener(
            Notice(f"{name} changed during a command, and that was taken back. It is kept in {folder}.")
        )

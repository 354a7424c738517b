"""A copy of the project with a run's staged writes in it, for that run's commands to work in."""

import os
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from remit.core import events as ev
from remit.core.artifact import Zone
from remit.core.errors import ToolError
from remit.core.trust import Trust
from remit.engine.changes.staging import Stage
from remit.engine.file_change_stores import Stores
from remit.engine.shell.snapshot_entries import has_same_content_and_mode, mode_of, version_of
from remit.guard.sandbox.confinement import SandboxPlan
from remit.store.fs import safe_open
from remit.store.fs.files import display_path, stamp
from remit.store.fs.layout import Layout, real
from remit.store.fs.project import Project
from remit.store.undo import scan, snapshot
from remit.store.undo.baseline import Baseline, SnapshotContents
from remit.store.undo.snapshot import Snapshot

_INSTALLED = ("node_modules", ".venv", "venv", "env")  # other rebuildable folders are built afresh in the copy


class StagedCopy:
    """The copy of the project that one staged run's commands work in.

    What is large or not the run's to change is not copied but borrowed: the command sees the original, read-only.
    """

    def __init__(
        self, stores: Stores, project: Project, scratch: Path, baseline: Baseline, limits: tuple[int, int]
    ) -> None:
        self._stores = stores
        self._project = project
        self._baseline = baseline
        self._limits = limits
        self._folder = project.root
        self.top = real(scratch) / "mirror" / project.root.name
        self._empty_layout = Layout(scratch / "none")
        self._base = Snapshot()  # of the real folder
        self._copy_snapshot = Snapshot()  # of the copy
        self._borrowed: set[Path] = set()

    def copy_of(self, path: str | Path) -> Path:
        return self.top / Path(path).relative_to(self._folder)

    def _scan_copy(self) -> Snapshot:
        return scan.take_snapshot(
            self._empty_layout, Project(self.top, self.top), None, self._copy_snapshot, None, self._limits
        )

    def _contents(self) -> SnapshotContents:
        return SnapshotContents(self._baseline, self._base.files, self._base.in_git)

    def has(self, path: Path) -> bool:
        """Whether the path is copied, and not borrowed."""
        return path.is_relative_to(self._folder) and self._borrowed.isdisjoint((path, *path.parents))

    def refresh(self, base: Snapshot, stage: Stage) -> None:
        """Bring the copy up to date with the real folder, `base`, and the staged writes.

        Only what differs is copied. Blocks.
        """
        if not base.complete:
            raise ToolError("The folder is too large to copy for a staged run, so it cannot run commands here.")
        self._base = base
        self._borrowed = self._find_borrowed(base)
        wanted = {
            name: (version, mode, int(file_stamp.split()[0]))
            for name, (file_stamp, version, mode) in base.files.items()
        }
        folders = set(map(Path, base.folders))
        for name, write in stage.entries.items():
            _, old_mode, _ = wanted.pop(name, ("", stat.S_IFREG | 0o644, 0))
            if write.after:
                wanted[name] = write.after, write.mode or old_mode, 0
            folders -= {Path(name), *Path(name).parents[: write.emptied]}
        files = {str(self.copy_of(name)): state for name, state in wanted.items() if self.has(Path(name))}
        copies = {self.copy_of(path) for path in (*folders, self._folder) if self.has(path)}
        copies |= {Path(name).parent for name in files}
        self._sync_copy(files, {str(folder) for path in copies for folder in (path, *path.parents)})

    def _find_borrowed(self, base: Snapshot) -> set[Path]:
        installed = [name for name in base.rebuildable if Path(name).name in _INSTALLED]
        git_folders = [name for name in base.folders if Path(name).name == ".git"]
        borrowed = set()
        for path in map(Path, (*base.guarded, *base.unkept, *base.secret, *installed, *git_folders)):
            is_inside_git = ".git" in path.parent.parts[len(self._folder.parts) :]
            if self._folder in path.parents and not path.is_symlink() and not is_inside_git:
                borrowed.add(path)
        return borrowed

    def _sync_copy(self, files: dict[str, tuple[str, int, int]], folders: set[str]) -> None:
        """Make the copy hold exactly these folders and files. Each file has its version, mode and time of change."""
        self.top.mkdir(parents=True, exist_ok=True)
        current = self._scan_copy()
        wrong = [name for name, entry in current.files.items() if files.get(name, ())[:2] != entry[1:]]
        for name in (*current.guarded, *wrong, *current.sockets, *(current.folders.keys() - folders)):
            _remove(Path(name))
            current.files.pop(name, None)
        for name in sorted(folders):
            Path(name).mkdir(exist_ok=True)
        with self._contents() as contents:
            for name, (version, mode, modified) in files.items():
                if name not in current.files and not os.path.lexists(name):
                    content = contents.get(version)
                    if content is None:
                        raise ToolError(f"{display_path(name, self.top)} changed while it was being copied. Try again.")
                    _write_file(Path(name), content, mode, modified)
                    current.files[name] = stamp(os.lstat(name)), version, mode
        current.folders = dict.fromkeys(folders, 0)
        self._copy_snapshot = current
        self._copy_snapshot = self._scan_copy()

    def arrange(self, plan: SandboxPlan | None, *, mounted: bool) -> None:
        """Have the plan write only to the copy. Where that cannot be `mounted` over the folder, links stand in."""
        if not mounted:
            self._link_borrowed()
        if not plan:
            return
        for path in self._borrowed:
            plan.restrict(path, "read", pinned=False)
        for path in [path for path, access in plan.access.items() if access == "write"]:
            if not path.is_relative_to(self._folder):
                plan.access[path] = "read"
                continue
            copy = self.copy_of(path)
            if real(copy) != copy or copy.is_file():
                raise ToolError(f"{display_path(path, self._folder)} must stay a folder, and this run has replaced it.")
            copy.mkdir(parents=True, exist_ok=True)
        plan.mirror = self.top

    def _link_borrowed(self) -> None:
        for path in self._borrowed:
            link = self.copy_of(path)
            if not os.path.lexists(link):
                link.parent.mkdir(parents=True, exist_ok=True)
                with suppress(OSError):  # Windows, without the right to make links
                    link.symlink_to(path, target_is_directory=path.is_dir())

    def changes(
        self, plan: SandboxPlan | None, run: str, trust: Trust, granted: Callable[[Path], bool]
    ) -> tuple[list[ev.WriteStaged], list[str]]:
        """Return what a command did to the copy, and the names of what cannot be kept. Blocks."""
        layout = self._stores.layout
        old = self._copy_snapshot
        new = self._copy_snapshot = self._scan_copy()
        if not new.complete:
            return [], ["anything, since it left too many files"]
        staged = []
        dropped = []
        newly_guarded = set(new.guarded) - set(old.guarded)
        for name in sorted({*old.files, *new.files, *newly_guarded}):
            was, now = old.files.get(name), new.files.get(name)
            path = self._folder / Path(name).relative_to(self.top)
            if has_same_content_and_mode(was, now) or not self.has(path):
                continue
            if plan and not plan.writable(path):
                continue  # such a place holds at most what something else was mounted on
            is_working_file = (was or now) and layout.zone(path, self._project.folder) is Zone.WORKING
            if not (is_working_file and granted(path)) or name in new.unkept:
                dropped.append(display_path(path, self._folder))
                continue
            emptied = sum(str(above) in old.folders and str(above) not in new.folders for above in Path(name).parents)
            write = ev.WriteStaged(
                path=str(path),
                before=version_of(was) if was else None,
                after=version_of(now) if now else None,
                mode=mode_of(now) if now else None,
                emptied=emptied,
                level=min(trust, layout.trust(path)),
                by=run,
            )
            staged.append(write)
        self._keep_versions(staged)
        return staged, dropped

    def _keep_versions(self, staged: list[ev.WriteStaged]) -> None:
        with self._contents() as contents:
            for write in staged:
                path = Path(write.path)
                copy = self.copy_of(write.path)
                if write.before:
                    contents.keep_for_undo(write.before, path)
                if write.after:
                    content = (
                        snapshot.LINK + os.fsencode(copy.readlink()) if copy.is_symlink() else safe_open.read(copy)
                    )
                    self._stores.history.keep_for_undo(content, path, durable=False)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    elif os.path.lexists(path):
        snapshot.ensure_access(path.parent, 0o700)
        path.unlink()


def _write_file(path: Path, content: bytes, mode: int, modified: int) -> None:
    if stat.S_ISLNK(mode):
        path.symlink_to(os.fsdecode(content.removeprefix(snapshot.LINK)))
        return
    snapshot.ensure_access(path.parent, 0o700)
    path.write_bytes(content)
    path.chmod(stat.S_IMODE(mode))
    if modified:  # or `make` would rebuild everything
        os.utime(path, ns=(modified, modified))

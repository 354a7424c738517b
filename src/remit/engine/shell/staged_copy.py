"""A copy of the project with a run's staged writes in it, for that run's commands to work in."""

import os
import shutil
import stat
from collections.abc import Callable
from pathlib import Path

from remit.core import events as ev
from remit.core.artifact import Zone
from remit.core.errors import ToolError
from remit.core.trust import Trust
from remit.engine.changes.staging import Stage
from remit.engine.stores import Stores
from remit.guard.sandbox.confinement import SandboxPlan
from remit.store.fs import safe_open
from remit.store.fs.files import shown, stamp
from remit.store.fs.layout import Layout, real
from remit.store.fs.project import Project
from remit.store.undo import scan, snapshot
from remit.store.undo.baseline import Baseline, Contents
from remit.store.undo.snapshot import Snapshot

_INSTALLED = ("node_modules", ".venv", "venv", "env")  # other rebuildable folders are built afresh in the copy


class StagedCopy:
    """What is large or not the run's to change is not copied but borrowed: the command sees the original, read-only."""

    def __init__(
        self, stores: Stores, project: Project, scratch: Path, baseline: Baseline, limits: tuple[int, int]
    ) -> None:
        self._stores, self._project, self._folder, self._limits = stores, project, project.root, limits
        self.top, self._nowhere = real(scratch) / "mirror" / project.root.name, Layout(scratch / "none")
        self._baseline, self._base, self._held = baseline, Snapshot(), Snapshot()
        self._borrowed: set[Path] = set()

    def copy_of(self, path: str | Path) -> Path:
        return self.top / Path(path).relative_to(self._folder)

    def _take(self) -> Snapshot:
        return scan.take(self._nowhere, Project(self.top, self.top), None, self._held, None, self._limits)

    def _contents(self) -> Contents:
        return Contents(self._baseline, self._base.files, self._base.in_git)

    def has(self, path: Path) -> bool:
        """Whether the path is copied, and not borrowed."""
        return path.is_relative_to(self._folder) and self._borrowed.isdisjoint((path, *path.parents))

    def refresh(self, base: Snapshot, stage: Stage) -> None:
        """`base` is the real folder as it now is. Only what differs is copied. Blocks."""
        if not base.complete:
            raise ToolError("The folder is too large to copy for a staged run, so it cannot run commands here.")
        self._base = base
        others = [name for name in base.rebuildable if Path(name).name in _INSTALLED]
        others += [name for name in base.folders if Path(name).name == ".git"]
        self._borrowed = {
            path
            for path in map(Path, (*base.guarded, *base.unkept, *base.secret, *others))
            if self._folder in path.parents
            and not path.is_symlink()
            and ".git" not in path.parent.parts[len(self._folder.parts) :]
        }
        wanted = {name: (*entry[1:], int(entry[0].split()[0])) for name, entry in base.files.items()}
        folders = set(map(Path, base.folders))
        for name, entry in stage.entries.items():
            mode = entry.mode or wanted.get(name, (0, stat.S_IFREG | 0o644))[1]
            wanted.pop(name, None)
            wanted |= {name: (entry.after, mode, 0)} if entry.after else {}
            folders -= {Path(name), *Path(name).parents[: entry.emptied]}
        files = {str(self.copy_of(name)): each for name, each in wanted.items() if self.has(Path(name))}
        copies = {self.copy_of(path) for path in (*folders, self._folder) if self.has(path)}
        copies |= {Path(name).parent for name in files}
        self._match(files, {str(each) for path in copies for each in (path, *path.parents)})

    def _match(self, files: dict[str, tuple[str, int, int]], folders: set[str]) -> None:
        self.top.mkdir(parents=True, exist_ok=True)
        held = self._take()
        wrong = [name for name, entry in held.files.items() if files.get(name, ())[:2] != entry[1:]]
        for name in (*held.guarded, *wrong, *held.sockets, *(held.folders.keys() - folders)):
            _remove(Path(name))
            held.files.pop(name, None)
        for name in sorted(folders):
            Path(name).mkdir(exist_ok=True)
        with self._contents() as contents:
            for name, (version, mode, modified) in files.items():
                if name not in held.files and not os.path.lexists(name):
                    content = contents.get(version)
                    if content is None:
                        raise ToolError(f"{shown(name, self.top)} changed while it was being copied. Try again.")
                    _put(Path(name), content, mode, modified)
                    held.files[name] = stamp(os.lstat(name)), version, mode
        held.folders = dict.fromkeys(folders, 0)
        self._held = held
        self._held = self._take()

    def arrange(self, plan: SandboxPlan | None, *, mounted: bool) -> None:
        """Have the plan write only to the copy. Where that cannot be `mounted` over the folder, links stand in."""
        for path in () if mounted else self._borrowed:
            if not os.path.lexists(link := self.copy_of(path)):
                link.parent.mkdir(parents=True, exist_ok=True)
                try:
                    link.symlink_to(path, target_is_directory=path.is_dir())
                except OSError:  # Windows, without the right to make links
                    continue
        if not plan:
            return
        for path in self._borrowed:
            plan.restrict(path, "read", pinned=False)
        for path in [path for path, access in plan.access.items() if access == "write"]:
            if not path.is_relative_to(self._folder):
                plan.access[path] = "read"
            elif real(copy := self.copy_of(path)) != copy or copy.is_file():
                raise ToolError(f"{shown(path, self._folder)} must stay a folder, and this run has replaced it.")
            else:
                copy.mkdir(parents=True, exist_ok=True)
        plan.mirror = self.top

    def changes(
        self, plan: SandboxPlan | None, run: str, trust: Trust, granted: Callable[[Path], bool]
    ) -> tuple[list[ev.WriteStaged], list[str]]:
        """What a command did to the copy, and the names of what cannot be kept. Blocks."""
        old, layout = self._held, self._stores.layout
        new = self._held = self._take()
        if not new.complete:
            return [], ["anything, since it left too many files"]
        staged, dropped = [], []
        for name in sorted({*old.files, *new.files, *({*new.guarded} - {*old.guarded})}):
            was, now, path = old.files.get(name), new.files.get(name), self._folder / Path(name).relative_to(self.top)
            # A place that the command could not write to holds at most what something else was mounted on.
            if (was and now and was[1:] == now[1:]) or not self.has(path) or (plan and not plan.writable(path)):
                continue
            if (
                (was or now)
                and layout.zone(path, self._project.folder) is Zone.WORKING
                and granted(path)
                and name not in new.unkept
            ):
                before, after, level = was and was[1], now and now[1], min(trust, layout.trust(path))
                emptied = sum(
                    str(above) in old.folders and str(above) not in new.folders for above in Path(name).parents
                )
                staged.append(
                    ev.WriteStaged(
                        path=str(path),
                        before=before,
                        after=after,
                        mode=now and now[2],
                        emptied=emptied,
                        level=level,
                        by=run,
                    )
                )
            else:
                dropped.append(shown(path, self._folder))
        self._keep_versions(staged)
        return staged, dropped

    def _keep_versions(self, staged: list[ev.WriteStaged]) -> None:
        with self._contents() as contents:
            for write in staged:
                path, copy = Path(write.path), self.copy_of(write.path)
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
        snapshot.open_up(path.parent, 0o700)
        path.unlink()


def _put(path: Path, content: bytes, mode: int, modified: int) -> None:
    if stat.S_ISLNK(mode):
        return path.symlink_to(os.fsdecode(content.removeprefix(snapshot.LINK)))
    snapshot.open_up(path.parent, 0o700)
    path.write_bytes(content)
    path.chmod(stat.S_IMODE(mode))
    return os.utime(path, ns=(modified, modified)) if modified else None  # or `make` would rebuild everything

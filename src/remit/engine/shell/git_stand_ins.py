"""Show commands a view of each repository in which the committed secret files hold stand-ins.

The files that store such a blob are covered: a loose one by an empty file, a pack by a copy without it. Git finds a
stand-in under the same id in an alternate object folder, which `git gc` leaves alone. All else is the real repository.
"""

import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from remit.core.base import digest, fingerprint
from remit.engine.shell.sandbox_home import sandboxes_folder
from remit.guard.sandbox.confinement import SandboxPlan
from remit.store.fs import safe_open
from remit.store.fs.files import describe_error, stamp_of
from remit.store.fs.layout import real
from remit.store.git import git_state, packs, repositories, secret_blobs
from remit.store.git.git_objects import GitObjects, object_id

ALTERNATE = "stand-ins"  # the folder in objects/info
_PACK_PARTS = (".pack", ".idx", ".rev", ".mtimes")


def views_folder() -> Path:
    return sandboxes_folder() / "git"


@dataclass
class GitView:
    """How one command's repositories differ from the real ones."""

    names: set[str] = field(default_factory=set)  # of the committed secret files, from the top of their worktrees
    substituted: set[str] = field(default_factory=set)  # those of them with a version that holds stand-ins
    stand_ins: set[str] = field(default_factory=set)  # the made-up values, which git must not store
    frozen: list[Path] = field(default_factory=list)  # tracked files that git leaves as they are
    uncommitted: list[Path] = field(default_factory=list)  # those of them that differ from the index
    problems: list[str] = field(default_factory=list)  # why a repository's objects are hidden altogether
    thaw: ExitStack = field(default_factory=ExitStack)  # closing it releases the frozen files


class CommittedSecrets:
    """Covers the committed secret files for one conversation's commands."""

    def __init__(self, with_stand_ins: Callable[[Path, bytes], bytes]) -> None:
        self._with_stand_ins = with_stand_ins
        self._substitutes: dict[str, bytes | None] = {}  # by blob; None if it holds no secret
        self._contents: dict[str, bytes] = {}  # the real content of each blob that has a substitute
        self._names: dict[Path, dict[str, list[str]]] = {}  # by git's own folder, and then by blob

    def cover(
        self, plan: SandboxPlan, git_folders: Iterable[Path], files: dict[Path, bytes], scratch: Path, end: ExitStack
    ) -> GitView:
        """Have the plan mount the view of each repository. `files` are the secret files that are on disk now."""
        view = GitView()
        for number, folder in enumerate(git_folders):
            objects = folder / "objects"
            if plan.at(objects) in (None, "hide") or real(objects) != objects or not objects.is_dir():
                continue
            try:
                self._cover_repository(plan, folder, files, scratch / f"objects-{number}", view, end)
            except OSError as error:
                plan.restrict(objects, "hide")
                view.problems.append(f"{folder} could not be searched for secrets ({describe_error(error)})")
        return view

    def _cover_repository(
        self, plan: SandboxPlan, folder: Path, files: dict[Path, bytes], scratch: Path, view: GitView, end: ExitStack
    ) -> None:
        objects = folder / "objects"
        cache = views_folder() / digest(os.fsencode(folder))[:16]
        found = secret_blobs.search(folder, cache / "search.json")
        names = _find_unstaged_blobs(folder, files) | found.names
        self._names[folder] = names
        view.names.update(name for paths in names.values() for name in paths)
        substitutes = self._make_substitutes(folder, names)
        # What git cannot read now, as in a damaged repository, may still be read from its file.
        covered = substitutes.keys() | (names.keys() - self._substitutes.keys())
        loose = [path for blob in covered if _has_content(path := objects / blob[:2] / blob[2:])]
        copies = {}
        for name, blobs in found.packs.items():
            left_out = [blob for blob in blobs if blob in covered]
            if left_out:
                copies[name] = cache / f"pack-{fingerprint([name, left_out])[:16]}"
        for unused in set(cache.glob("pack-*")).difference(copies.values()):
            shutil.rmtree(unused, ignore_errors=True)
        with suppress(OSError):
            os.utime(cache)  # a cache that is not used for a week is removed

        if substitutes:
            view.substituted.update(name for blob in substitutes for name in names[blob])
            _mount_substitutes(plan, objects, substitutes, scratch)
        for path in loose:
            scratch.with_name("empty").touch()
            _mount(plan, path, scratch.with_name("empty"))
        for name, copy in copies.items():
            if not copy.exists():
                packs.copy_without(folder, name, covered, copy)
            for part in _PACK_PARTS:
                _mount(plan, objects / "pack" / f"{name}{part}", copy / f"copy{part}")
        if copies:
            pack_index = objects / "pack" / "multi-pack-index"
            end.callback(_remove_if_changed, pack_index, stamp_of(pack_index))

    def _make_substitutes(self, folder: Path, names: dict[str, list[str]]) -> dict[str, bytes]:
        """Return the content with stand-ins of each blob that holds a secret."""
        with GitObjects(folder) as objects:
            for blob in names.keys() - self._substitutes.keys():
                content = objects.read(blob)
                if not content and blob != object_id(b"blob", b"", len(blob)):
                    continue  # a partial clone may get it later
                given = self._with_stand_ins(folder.parent / names[blob][0], content)
                self._substitutes[blob] = None if given == content else given
                if given != content:
                    self._contents[blob] = content
        return {blob: made for blob in names if (made := self._substitutes.get(blob))}

    def original_of(self, path: Path, content: bytes) -> bytes | None:
        """Return the real version of a file that git has checked out with stand-ins, if it is one."""
        top = repositories.nearest_top(path.parent)
        if not top:
            return None
        folder = repositories.main_git_folder(top) or _own_git_folder(top)
        for blob, names in self._names.get(folder, {}).items():
            given = self._substitutes.get(blob)
            if not given or path.relative_to(top).as_posix() not in names:
                continue
            if content == given:
                return self._contents[blob]
            if content == given.replace(b"\n", b"\r\n"):
                return self._contents[blob].replace(b"\n", b"\r\n")
        return None


def _own_git_folder(top: Path) -> Path:
    return repositories.pointer_target(top / ".git") or top / ".git"


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def name_in_git(path: Path) -> str:
    """Return a file's path from the top of its worktree, or nothing if it is in none."""
    top = repositories.nearest_top(path.parent)
    return path.relative_to(top).as_posix() if top else ""


def refresh_index_entry(path: Path) -> None:
    """Make git read a file again. It takes one whose size differs from that at checkout for changed."""
    top = repositories.nearest_top(path.parent)
    if top:
        folder = _own_git_folder(top)
        entry = (git_state.read_staged(folder) or {}).get(name_in_git(path))
        if entry:
            git_state.set_staged(folder, {name_in_git(path): (entry, entry)})


def _find_unstaged_blobs(folder: Path, files: dict[Path, bytes]) -> dict[str, list[str]]:
    """Find the secret files that were once added and never committed. Git keeps their blobs, under no name."""
    names = {}
    for path, content in files.items():
        for blob in (object_id(b"blob", content, 40), object_id(b"blob", content, 64)):
            if (folder / "objects" / blob[:2] / blob[2:]).exists():
                names[blob] = [name_in_git(path) or path.name]
    return names


def _mount_substitutes(plan: SandboxPlan, objects: Path, substitutes: dict[str, bytes], scratch: Path) -> None:
    """Replace `objects/info` by a folder that holds the stand-ins, and names them as an alternate object folder."""
    info = objects / "info"
    info.mkdir(exist_ok=True)
    packs.write_substitutes(scratch / "info" / ALTERNATE / "pack", substitutes)
    alternates = b""
    with suppress(FileNotFoundError):
        alternates = safe_open.read(info / "alternates")
    (scratch / "info" / "alternates").write_bytes(f"info/{ALTERNATE}\n".encode() + alternates)
    is_writable = plan.writable(objects) and not plan.mirror
    _mount(plan, info, scratch / "info")
    if is_writable:  # `git gc` writes its lists there
        plan.access[info] = "write"
        plan.access[info / ALTERNATE] = "read"
        plan.copies[info / ALTERNATE] = scratch / "info" / ALTERNATE


def _mount(plan: SandboxPlan, path: Path, copy: Path) -> None:
    """Show a read-only copy in the place of a path, whose folders then cannot be moved out of the search's way."""
    if real(path) != path or not path.exists() or plan.at(path) == "hide":
        return
    for parent in path.parents:
        if plan.at(parent) == "write":
            plan.access[parent] = "write"
    plan.restrict(path, "read")
    plan.access[path] = "read"
    plan.copies[path] = copy


def _remove_if_changed(pack_index: Path, stamp: str | None) -> None:
    """Remove an index of all packs that a command wrote. It describes the copies, and git does not need one."""
    if stamp_of(pack_index) != stamp:
        with suppress(OSError), safe_open.parent_of(pack_index) as (folder, name):
            os.unlink(name, dir_fd=folder)

"""Take a snapshot of the working zone, and make sure that each file's content can be had again."""

import os
import re
import stat
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from remit.core.base import digest, fingerprint
from remit.store.fs import safe_open
from remit.store.fs.files import HASHED_BYTES, identity_in, stamp, version
from remit.store.fs.layout import Layout
from remit.store.fs.project import Project
from remit.store.git import git, git_state, repositories
from remit.store.git.git_objects import GitObjects
from remit.store.secrets import secret_files
from remit.store.undo.baseline import Baseline
from remit.store.undo.snapshot import LINK, Snapshot, SnapshotWalk

_OBJECTS = f"{os.sep}objects{os.sep}"
_GIT = f"{os.sep}.git{os.sep}"
_REFS = re.compile(r"(.*?)[\\/](?:HEAD|packed-refs|(?:logs[\\/])?(?:refs|reftable)[\\/].*)")
_WORTH_ASKING_GIT = 100_000  # bytes of new content; less is copied sooner than git is started
_FoundFile = tuple[str, os.stat_result, bool]  # a file, its status, and whether it is guarded


def take_snapshot(
    layout: Layout,
    project: Project,
    baseline: Baseline | None,
    earlier: Snapshot,
    frozen: Collection[str] | None,
    limits: tuple[int, int],
    *,
    relies_on_git: bool = False,
) -> Snapshot:
    """Take a snapshot, reading only the files that changed since `earlier`.

    `limits` are the most files and bytes to copy. Guarded entries that a sandbox keeps `frozen` are not looked into;
    None means all of them. `relies_on_git` skips the files that git holds: use it only if a sandbox protects the packs.
    """
    snapshot = Snapshot()
    files = list(SnapshotWalk(snapshot, layout, project, frozen, earlier).files())
    relies_on_git = relies_on_git and project.is_repository
    snapshot.complete = _fits_limits(files, project.root if relies_on_git else None, limits)
    with GitObjects(project.root) as objects:
        _Scan(snapshot, earlier, baseline, objects if relies_on_git else None).add(files)
    if snapshot.in_git and earlier.in_git and _has_lost_objects(earlier, snapshot):
        return take_snapshot(
            layout, project, baseline, replace(snapshot, in_git={}), frozen, limits, relies_on_git=True
        )
    _note_refs(snapshot, earlier)
    return snapshot


def _is_pack(path: str) -> bool:
    return path.endswith(".pack") and f"{_OBJECTS}pack{os.sep}" in path


def _fits_limits(files: list[_FoundFile], repository: Path | None, limits: tuple[int, int]) -> bool:
    """Whether the files that the repository does not track are within the limits."""
    most_files, most_bytes = limits
    sizes = {
        path: status.st_size
        for path, status, guarded in files
        if status.st_size <= HASHED_BYTES and not guarded and not _is_pack(path)
    }
    if repository and (len(sizes) > most_files or sum(sizes.values()) > most_bytes):
        for name in (git.run(repository, "ls-files", "-z") or "").split("\0"):
            sizes.pop(os.path.normpath(f"{repository}/{name}"), None)
    return len(sizes) <= most_files and sum(sizes.values()) <= most_bytes


def _has_lost_objects(earlier: Snapshot, now: Snapshot) -> bool:
    """Whether one of git's object files has gone or changed, so that git may no longer hold what it held."""
    objects = (name for name in earlier.files if _OBJECTS in name and _GIT in name and f"{_OBJECTS}info" not in name)
    return any(name not in now.files or now.files[name][1] != earlier.files[name][1] for name in objects)


def _note_refs(snapshot: Snapshot, earlier: Snapshot) -> None:
    """Record each repository's refs in the snapshot. Git is asked only if the refs' files have changed."""
    stamps: dict[str, list[tuple[str, str]]] = {}
    for name, entry in snapshot.files.items():
        if _GIT not in name or _OBJECTS in name:
            continue
        match = _REFS.fullmatch(name)
        if match:
            stamps.setdefault(match[1], []).append((name, entry[0]))
    for folder, files in stamps.items():
        current_stamp = fingerprint(sorted(files))
        if folder in earlier.refs and earlier.refs[folder][0] == current_stamp:
            snapshot.refs[folder] = earlier.refs[folder]
        elif repositories.is_git_folder(Path(folder)):
            snapshot.refs[folder] = current_stamp, git_state.read_refs(Path(folder))


class _Scan:
    """Fills in a snapshot's files."""

    def __init__(
        self, snapshot: Snapshot, earlier: Snapshot, baseline: Baseline | None, objects: GitObjects | None
    ) -> None:
        self._snapshot = snapshot
        self._earlier = earlier
        self._baseline = baseline
        self._objects = objects
        self._copied = baseline.versions() if baseline else set()
        self._was_secret = set(earlier.secret)
        self._new_bytes = 0

    def add(self, files: list[_FoundFile]) -> None:
        snapshot = self._snapshot
        for path, status, guarded in files:
            is_link = stat.S_ISLNK(status.st_mode)
            if not (is_link or stat.S_ISREG(status.st_mode)):
                snapshot.sockets.append(path)
            elif not is_link and _is_pack(path):
                self._add_pack(path, status)
            elif status.st_size > HASHED_BYTES:
                snapshot.unkept.append(path)
                self._add_without_copy(path, status)
            elif not self._reuse(path, status, needs_copy=snapshot.complete or guarded):
                if snapshot.complete or guarded or is_link or secret_files.kind_of(Path(path)):
                    self._read(path, status)
                else:
                    self._add_without_copy(path, status)

    def _reuse(self, path: str, status: os.stat_result, *, needs_copy: bool) -> bool:
        """Take over the entry of a file that has not changed, if its content can still be had."""
        entry = self._earlier.files.get(path)
        if not entry or entry[0] != stamp(status):
            return False
        if entry[1] in self._earlier.in_git and self._objects:
            self._snapshot.in_git[entry[1]] = self._earlier.in_git[entry[1]]
        elif needs_copy and self._baseline and entry[1] not in self._copied:
            return False
        self._snapshot.files[path] = entry
        if path in self._was_secret:
            self._snapshot.secret.append(path)
        return True

    def _add_pack(self, path: str, status: os.stat_result) -> None:
        """Add one of git's packs. Git never changes a pack, though it may set its date."""
        entry = self._earlier.files.get(path)
        current_stamp = stamp(status)
        self._snapshot.packs.append(path)
        if entry and identity_in(entry[0])[1:] == identity_in(current_stamp)[1:]:
            self._snapshot.files[path] = current_stamp, entry[1], status.st_mode
        else:
            self._add_without_copy(path, status)

    def _add_without_copy(self, path: str, status: os.stat_result) -> None:
        entry = self._earlier.files.get(path)
        current_stamp = stamp(status)
        if not entry or entry[0] != current_stamp:
            known = version(Path(path)) if self._earlier.files or status.st_size > HASHED_BYTES else None
            entry = current_stamp, known or digest(current_stamp), status.st_mode
        self._snapshot.files[path] = entry

    def _read(self, name: str, status: os.stat_result) -> None:
        """Read and hash a file, note whether it holds secrets, and copy it unless git holds it."""
        path = Path(name)
        snapshot = self._snapshot
        is_link = stat.S_ISLNK(status.st_mode)
        try:
            content = LINK + os.fsencode(path.readlink()) if is_link else safe_open.read(path)
        except OSError:
            snapshot.unkept.append(name)
            self._add_without_copy(name, status)
            return
        content_hash = digest(content)
        snapshot.files[name] = stamp(status), content_hash, status.st_mode
        self._new_bytes += max(len(content), 2000)
        is_worth_asking_git = (
            self._new_bytes > _WORTH_ASKING_GIT and content_hash not in self._copied and _GIT not in name
        )
        if self._objects and is_worth_asking_git:
            blob = self._objects.find_blob(content)
            if blob:
                snapshot.in_git[content_hash] = blob
        # Hiding what is committed would be no use, since git shows it. Only the secret files are looked into.
        is_looked_into = content_hash not in snapshot.in_git or secret_files.kind_of(path)
        is_secret = bool(is_looked_into and not is_link and secret_files.values_in(path, content))
        if is_secret or (is_link and secret_files.kind_of(path)):
            snapshot.secret.append(name)
        if self._baseline and content_hash not in self._copied and content_hash not in snapshot.in_git:
            try:
                self._baseline.keep(content_hash, content, is_secret=is_secret)
                self._copied.add(content_hash)
            except OSError:
                snapshot.complete = False
                snapshot.is_disk_full = True


def keep_packs(snapshot: Snapshot, baseline: Baseline, most_bytes: int) -> bool:
    """Copy git's packs, so that undo covers a command that can replace them. Return whether they fit."""
    with suppress(OSError):
        if sum(Path(name).stat().st_size for name in snapshot.packs) > most_bytes:
            return False
        for name in snapshot.packs:
            pack_stamp, pack_version, mode = snapshot.files[name]
            if not baseline.copy_of(pack_version).exists():
                content = safe_open.read(Path(name))
                snapshot.files[name] = pack_stamp, digest(content), mode
                baseline.keep(snapshot.files[name][1], content, is_secret=False)
        return True
    return False

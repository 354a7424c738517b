"""The baseline: what a project's files held before a command. The history takes from it what the command changed.

A file whose content git holds is not copied. The sandbox keeps git's packs read-only, and its other files are copied.
"""

import os
import shutil
import tempfile
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from remit.core.base import digest
from remit.store.fs.files import write_atomically
from remit.store.fs.layout import Layout
from remit.store.git import git, repositories
from remit.store.git.git_objects import GitObjects
from remit.store.undo.history import History, pack, unpack

SNAPSHOTS = "snapshots"
COPIES = "copies"
LISTING = "snapshot.json"


class Baseline:
    """The copies of one project's files, by version."""

    def __init__(self, layout: Layout, root: Path, history: History) -> None:
        self.root = root
        self.history = history
        self.folder = layout.state / SNAPSHOTS / digest(os.fsencode(root))[:16]
        self._copies = self.folder / COPIES

    def versions(self) -> set[str]:
        """List the versions of which there is a copy."""
        try:
            return set(os.listdir(self._copies))  # noqa: PTH208 (for speed)
        except FileNotFoundError:
            return set()

    def keep(self, version: str, content: bytes, *, is_secret: bool) -> None:
        packed = pack(content, self.history.vault, is_secret=is_secret)
        write_atomically(self._copies / version, packed, mode=0o600, durable=False)

    def copy_of(self, version: str) -> Path:
        return self._copies / version

    def keep_only(self, versions: Collection[str]) -> None:
        """Delete the copies of all other versions."""
        for version in self.versions().difference(versions):
            self.copy_of(version).unlink(missing_ok=True)


class SnapshotContents(ExitStack):
    """Reads the versions that one snapshot names, wherever each is held."""

    def __init__(
        self, baseline: Baseline, files: Mapping[str, tuple[str, str, int]], in_git: Mapping[str, str]
    ) -> None:
        super().__init__()
        self._baseline = baseline
        self._files = files
        self._in_git = in_git
        self._history = baseline.history
        self._repository = self.enter_context(GitObjects(baseline.root))
        self._rebuilt: GitObjects | None = None

    def get(self, version: str) -> bytes | None:
        """Return a version's content from the baseline, from git or from the history."""
        content = unpack(self._baseline.copy_of(version), version, self._history.vault)
        if content is None and version in self._in_git:
            content = self._from_git(self._in_git[version])
        return self._history.get(version) if content is None else content

    def keep_for_undo(self, version: str, path: Path) -> None:
        """Put a version into the history, so that undo can restore it."""
        copy = self._baseline.copy_of(version)
        if copy.exists():
            self._history.adopt_for_undo(version, copy)
            return
        content = self.get(version)
        if content is not None:
            self._history.keep_for_undo(content, path, durable=False)

    def _from_git(self, blob: str) -> bytes | None:
        content = self._repository.read(blob)
        if not content:
            self._rebuilt = self._rebuilt or self._rebuild_repository("sha1" if len(blob) == 40 else "sha256")
            content = self._rebuilt.read(blob)
        return content or None

    def _rebuild_repository(self, algorithm: str) -> GitObjects:
        """Rebuild git's objects from the packs and the copies, since the command has damaged the repository too."""
        folder = Path(tempfile.mkdtemp(prefix="rebuilt-", dir=self._baseline.folder))
        self.callback(shutil.rmtree, folder, ignore_errors=True)
        git.run(folder, "init", "--template=", f"--object-format={algorithm}")
        objects = repositories.common_folder(self._baseline.root) / "objects"
        for name, (_, version, _) in self._files.items():
            if not name.startswith(f"{objects}{os.sep}"):
                continue
            target = folder / ".git" / "objects" / Path(name).relative_to(objects)
            target.parent.mkdir(parents=True, exist_ok=True)
            content = unpack(self._baseline.copy_of(version), version, self._history.vault)
            with suppress(OSError):
                if content is None:
                    target.symlink_to(name)
                else:
                    target.write_bytes(content)
        return self.enter_context(GitObjects(folder))

"""Give a running command stand-ins for the secrets that others save after it has started."""

import os
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path, PurePath

from remit.engine.shell.change_watcher import Watcher
from remit.engine.shell.secret_stand_ins import Cover, StandIns
from remit.engine.shell.snapshot_entries import stamp_in
from remit.guard.sandbox.confinement import SandboxPlan
from remit.guard.sandbox.guard_channel import GuardChannel
from remit.store.fs import safe_open
from remit.store.fs.files import HASHED_BYTES, stamp
from remit.store.secrets import secret_files
from remit.store.undo.snapshot import CLOCK_MARGIN_NS

_SYSTEM = tuple(map(Path, ("/usr", "/lib", "/lib64", "/etc")))


class LiveFiles:
    """Answers for one command's file guard."""

    def __init__(
        self,
        folder: Path,
        plan: SandboxPlan,
        covers: list[Cover],
        watcher: Watcher,
        stand_ins: StandIns,
        roots: list[Path],
        on_secret: Callable[[Path], None],
    ) -> None:
        """`on_secret` is called with each file for which the command gets stand-ins."""
        self._folder = folder
        self._plan = plan
        self._watcher = watcher
        self._stand_ins = stand_ins
        self._on_secret = on_secret
        self._copies_made = 0
        self.channel = GuardChannel(folder, self._orders(roots, covers), self._judge)

    def _orders(self, roots: list[Path], covers: list[Cover]) -> dict[str, object]:
        plan = self._plan
        base = self._watcher.base
        # A secret file that holds no secret yet is asked about too: the command must not have it open when it gets one.
        plain = {stamp_in(entry) for name, entry in base.files.items() if not _is_named_secret(name)}
        read_only = [*_SYSTEM, *(path for path, access in plan.access.items() if access == "read")]
        toolchains = [
            path
            for path in read_only
            if not any(path.is_relative_to(root) or root.is_relative_to(path) for root in roots)
        ]
        copies = [cover.copy.stat() for cover in covers]
        return {
            "roots": tuple(f"{root}/" for root in roots),
            "access": {str(path): access for path, access in plan.access.items()},
            "protected": tuple(f"{path}/" for path in plan.protected),
            "hidden": {str(path) for path, access in plan.access.items() if access == "hide"},
            "skipped": tuple(f"{name}/" for name in base.rebuildable),
            "copies": {(status.st_dev, status.st_ino) for status in copies},
            "guarded_folders": tuple(f"{name}/" for name in base.guarded),
            "plain": plain,
            "toolchains": tuple(os.fsencode(f"{path}/") for path in toolchains),
            "has_real_secrets": plan.has_real_secrets,
            "started": time.time_ns() - CLOCK_MARGIN_NS,
        }

    def _judge(self, path: Path, needs_copy: bool, tries: int = 5) -> tuple[str, str]:
        """Look at a file. Returns the name of the copy that the command gets, if any, and the file's stamp."""
        with safe_open.open_file(path) as file:
            status = os.fstat(file.fileno())
            if status.st_size > HASHED_BYTES and not needs_copy:
                return "", stamp(status)
            content = file.read(HASHED_BYTES)
        self._copies_made += 1
        if secret_files.values_in(path, content):
            cover = self._cover(path)
            if cover:
                self._on_secret(path)
                return str(cover.copy.relative_to(self._folder)), stamp(status)
            if stamp(path.lstat()) != stamp(status):  # what was found to need no stand-ins may be another version
                if tries == 1:
                    raise OSError(0, "It keeps changing", str(path))
                return self._judge(path, needs_copy, tries - 1)
        if not (needs_copy or secret_files.may_hold_secrets(path)):
            return "", stamp(status)
        copy = self._folder / f"plain-{self._copies_made}"
        copy.write_bytes(content)
        copy.chmod(status.st_mode & 0o777)
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
        return copy.name, stamp(status)

    def _cover(self, path: Path) -> Cover | None:
        """Make the copy that a command would get if it started now."""
        known = self._watcher.base.secret
        if str(path) not in known:
            known.append(str(path))
        self._stand_ins.mask_all_secrets(self._plan)
        folder = self._folder / f"secret-{self._copies_made}"
        folder.mkdir()
        only_this_file = SandboxPlan(self._plan.folder, self._plan.reach, self._plan.scratch, {path: "read"})
        covers = self._stand_ins.cover(only_this_file, folder)
        return covers[0] if covers else None


def _is_named_secret(path: str) -> bool:
    return _is_secret_name(path.rpartition("/")[2])


@lru_cache(maxsize=100_000)
def _is_secret_name(name: str) -> bool:
    return bool(secret_files.kind_of(PurePath(name)))

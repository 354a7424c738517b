"""Tell who made each change between two snapshots: a command, or somebody else."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from remit.core.trust import Trust
from remit.guard.sandbox.confinement import SandboxPlan
from remit.guard.sandbox.write_log import WriteLog
from remit.store.git import repositories


class Author(Enum):
    COMMAND = auto()
    OTHER = auto()  # the owner, or one of their programs
    UNKNOWN = auto()  # after a crash, either


@dataclass(frozen=True)
class Period:
    """The time between two snapshots, and what is known of the commands that ran in it."""

    call: str  # the call that the commands' changes are recorded under
    trust: Trust
    plans: Sequence[SandboxPlan]
    since: int  # in nanoseconds
    log: WriteLog | None = None  # None where the system cannot trace commands
    crashed_at: int | None = None  # the last sign of life of a process that died
    between_turns: bool = False
    uncovered: Collection[Path] = ()  # guarded files that were within a job's reach for a moment
    source: str = ""  # what tainted the commands, if the run has not been told yet

    def could_write(self, path: Path) -> bool:
        """Whether the change may be a command's. The guard and the labels assume so."""
        return any(plan.writable(path) for plan in self.plans) and not self._has_changed_since_the_crash(path)

    def _has_changed_since_the_crash(self, path: Path) -> bool:
        return bool(self.crashed_at and os.path.lexists(path) and path.lstat().st_ctime_ns > self.crashed_at)

    def author_of(self, path: Path) -> Author:
        """Tell who changed a path that a command had the right to change.

        What is missing after a crash counts as the command's doing, since bringing a file back destroys nothing.
        """
        if self.log and not self.log.has(path):
            return Author.OTHER
        if not (self.crashed_at and os.path.lexists(path)):
            return Author.COMMAND
        is_as_left = self.log.is_as_left(path) if self.log else not self._has_changed_since_the_crash(path)
        return Author.COMMAND if is_as_left else Author.UNKNOWN

    @property
    def is_log_trusted(self) -> bool:
        """Whether the write log can be relied on.

        Hostile code could race the tracer, and a command outside the sandbox can have another program write.
        """
        return bool(self.log) and self.trust >= Trust.MEDIUM and all(plan.reach == "sandbox" for plan in self.plans)

    def is_surely_the_owners(self, path: Path) -> bool:
        """Whether the guard may leave a steering or control file alone."""
        if not self.log or not self.is_log_trusted or self.log.has(path) or self.log.has_namesake(path):
            return False
        # A plain file becomes git's settings when a command makes a repository around it.
        git_folders = [folder for folder in path.parents if repositories.is_git_folder(folder)]
        markers = [folder / name for folder in git_folders for name in ("HEAD", "objects", "commondir")]
        return not any(map(self.log.has, markers))

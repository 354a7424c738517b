"""One command, from its start until the last process that it started has ended."""

import asyncio
import os
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from remit.core.policy import Action
from remit.core.trust import Trust
from remit.engine.shell.command_io_files import CommandFiles
from remit.engine.shell.git_permissions import SettingsCopies
from remit.engine.shell.git_stand_ins import GitView
from remit.engine.shell.secret_stand_ins import Cover
from remit.guard.sandbox import sandbox
from remit.guard.sandbox.confinement import SandboxPlan
from remit.guard.sandbox.guard_channel import GuardChannel
from remit.guard.sandbox.processes import Process
from remit.store.config.settings import Sandbox

POLL_SECONDS = 0.2


@dataclass
class Launch:
    """All that is arranged for a command before it starts."""

    command_line: list[str]
    folder: Path
    environment: dict[str, str]
    files: CommandFiles
    cleanup: ExitStack
    plan: SandboxPlan | None = None
    settings_copies: SettingsCopies | None = None
    covers: list[Cover] = field(default_factory=list)  # the files with secrets, of which it sees copies
    git_view: GitView = field(default_factory=GitView)
    guard: GuardChannel | None = None  # keeps it from the files that others save meanwhile
    saved_meanwhile: list[Path] = field(default_factory=list)  # files with secrets, of which the guard gave it copies
    unprotected: list[Path] = field(default_factory=list)  # guarded files that it may change
    denied: list[Path] = field(default_factory=list)  # files that it must not read, and that could not be hidden


class Job:
    """A running command, in the foreground or the background, and the task that holds it to its limits."""

    def __init__(
        self,
        call: str,
        action: Action,
        launch: Launch,
        settings: Sandbox,
        seconds: float | None,
        clock_is_stopped: Callable[[], bool],
        is_tainted: Callable[[], bool],
    ) -> None:
        """Start the command. Its `seconds` do not pass while it waits for the owner."""
        self.call = call
        self.action = action
        self.launch = launch
        self.plan = launch.plan
        self.number: int | None = None  # once it is in the background
        self.notes: list[str] = []  # for the model
        self.shown = self.streamed = 0  # bytes of its output that the model and the owner have had
        self.stopped_because = ""  # set if Remit ended it
        self.uncovered: set[Path] = set()
        self.exposed: Path | None = None  # a file whose real secrets it may have read; its output is then withheld
        self.is_recorded = False  # it has ended, and what it did is in the journal
        self._settings = settings
        self._seconds = seconds
        self._clock_is_stopped = clock_is_stopped
        self._is_tainted = is_tainted
        self._loop = asyncio.get_running_loop()
        self.status: asyncio.Future[int | None] = self._loop.create_future()  # of the command itself; None if stopped
        self._covered: dict[Path, int] = {}
        self.watch_covered_again()
        if launch.guard:
            launch.guard.on_mount_change = self._restore_mounts
        self.process = Process(launch.command_line, launch.folder, launch.environment)
        self.supervisor = self._loop.create_task(self._supervise())

    @property
    def command(self) -> str:
        return self.action.command or ""

    @property
    def is_running(self) -> bool:
        return not (self.supervisor.done() or self.stopped_because)

    @property
    def ending(self) -> str:
        """How the command itself ended, in words; nothing for a success."""
        status = self.status.result() if self.status.done() else None
        if status is None:
            return self.stopped_because
        return f"exit status {status}" if status else ""

    @property
    def is_guarded(self) -> bool:
        """Whether the file guard can be relied on. Hostile code could race it."""
        guard = self.launch.guard
        return bool(guard and guard.sees_every_call) and not self._is_tainted()

    def note_saved_secret(self, path: Path) -> None:
        """Take in that somebody else has saved a file with secrets. Unless the command was guarded, stop it."""
        plan = self.plan
        if not plan or plan.has_real_secrets or plan.mirror or self.exposed or self.is_guarded:
            return
        if all(cover.path != path for cover in self.launch.covers):  # else it is exposed only by being replaced
            self._withhold(path)

    def note_replaced_secrets(self) -> None:
        """Stop an unguarded command if a file of which it sees a copy has been replaced."""
        replaced = self._find_replaced()
        for cover in self.launch.covers:
            # A secret file that is missing has moved with its folder, and its cover has moved too.
            if cover.path in replaced and cover.path.exists() and not (self.exposed or self.is_guarded):
                self._withhold(cover.path)

    def _withhold(self, path: Path) -> None:
        self.exposed = path
        self.stop(f"stopped, since {path.name} was saved from outside")

    def _find_replaced(self) -> list[Path]:
        return [path for path, inode in _inodes(self._covered).items() if inode != self._covered[path]]

    def _find_covered(self) -> list[Path]:
        """List the paths that a mount keeps from the command.

        A mount holds only until somebody outside replaces the file.
        """
        plan = self.plan
        if not plan or plan.mirror or sys.platform != "linux":
            return []
        return [*plan.protected, *(cover.path for cover in self.launch.covers)]

    def move_to_background(self, number: int, read_only: list[Path]) -> bool:
        """Let what the command left running go on, with these places read-only.

        Returns whether they could be made so.
        """
        if not self._protect([path for path in read_only if path.exists()]):
            return False
        self.number = number
        self._seconds = None
        return True

    def watch_covered_again(self) -> None:
        """Note which file each mount covers. Holding it open keeps its number from going to its replacement."""
        secret = {cover.path for cover in self.launch.covers}
        never_covered_again = {path: inode for path, inode in self._covered.items() if path in secret}
        for path in self._find_covered():
            with suppress(OSError):
                self.launch.cleanup.callback(os.close, os.open(path, getattr(os, "O_PATH", os.O_RDONLY)))
        self._covered = _inodes(self._find_covered()) | never_covered_again

    def _protect(self, paths: list[Path]) -> bool:
        if not paths:
            return True
        inside = self.process.first_child()
        return bool(inside and sandbox.protect(inside, paths))

    async def _supervise(self) -> None:
        """Wait until the command and all that it started have ended, and stop them if they pass a limit."""
        seconds_used = 0.0
        last_tick = time.monotonic()
        try:
            while True:
                exit_status = await self.process.wait(POLL_SECONDS)
                status = self.launch.files.reported_status() if exit_status is None else exit_status
                has_ended = exit_status is not None and not self.process.has_leftovers
                if status is not None and not self.status.done():
                    self.status.set_result(status)
                if has_ended:
                    return
                if exit_status is not None:
                    await asyncio.sleep(POLL_SECONDS)
                now = time.monotonic()
                if not self._clock_is_stopped():
                    seconds_used += now - last_tick
                last_tick = now
                reason = self._reason_to_stop(seconds_used)
                if reason:
                    self.stopped_because = reason
                    return
        finally:
            self.process.end()
            if not self.status.done():
                self.status.set_result(None)

    def _reason_to_stop(self, seconds_used: float) -> str | None:
        settings = self._settings
        if self._seconds is not None and seconds_used >= self._seconds:
            return f"stopped after {self._seconds:g} seconds"
        count, memory = self.process.load() if self.plan else (0, 0)
        if count > settings.processes or memory > settings.memory_mb * 2**20:
            return f"stopped: it went over {settings.processes} processes or {settings.memory_mb} MB of memory"
        return self._handle_replaced(self._find_replaced())

    def _restore_mounts(self) -> None:
        """Cover what has been replaced, or stop the command. The guard holds it meanwhile."""
        reason = self._handle_replaced([path for path in self._find_replaced() if path.exists()])
        if reason:
            self.stop(reason)

    def _handle_replaced(self, replaced: list[Path]) -> str | None:
        """Cover replaced files again. Returns the reason to stop the command, if that cannot be done."""
        self.note_replaced_secrets()
        if self.exposed:
            return self.stopped_because
        secret = {cover.path for cover in self.launch.covers}
        replaced = [path for path in replaced if path not in secret]
        if replaced and not self._cover_again(replaced):
            return (
                f"stopped: {replaced[0].name} was replaced from outside, which uncovers it in the sandbox. Run it again"
            )
        return None

    def _cover_again(self, replaced: list[Path]) -> bool:
        """Make replaced files read-only again. Returns whether the job may go on.

        A server should outlast a `git switch`, or the owner's saving AGENTS.md.
        """
        plan = self.plan
        if not plan or not (self.number or self.is_guarded):
            return False
        if any(plan.access.get(path) == "hide" or path in plan.copies for path in replaced):
            return False
        if not self._protect([path for path in replaced if path.exists()]):
            return False
        for path in replaced:
            if path.exists():
                self.uncovered.add(path)
            else:  # the job can make such a file now, and that must count as its doing
                del plan.access[path]
        self.watch_covered_again()
        return True

    def keep_git_settings(self, trust: Trust) -> None:
        """Make the command's harmless changes to git's settings for real. `trust` is that of what it may have read."""
        if self.launch.settings_copies:
            is_approved = self.action.reach == "unconfined"  # such as `git push -u`
            self.notes += self.launch.settings_copies.apply(tainted=trust < Trust.MEDIUM and not is_approved)

    def stop(self, reason: str = "stopped") -> None:
        """End all its processes. This may be called from any thread."""
        if self.is_running:
            self.stopped_because = reason
        self.process.end()
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self.supervisor.cancel)


def _inodes(paths: Iterable[Path]) -> dict[Path, int]:
    inodes = {}
    for path in paths:
        try:
            inodes[path] = path.stat().st_ino
        except OSError:
            inodes[path] = 0
    return inodes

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
from remit.engine.shell.command_files import CommandFiles
from remit.engine.shell.git_use import SettingsCopies
from remit.engine.shell.stand_ins import Cover
from remit.guard.sandbox import sandbox
from remit.guard.sandbox.confinement import SandboxPlan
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
    unprotected: list[Path] = field(default_factory=list)  # guarded files that it may change
    denied: list[Path] = field(default_factory=list)  # files that it must not read, and that could not be hidden


class Job:
    def __init__(
        self,
        call: str,
        action: Action,
        launch: Launch,
        settings: Sandbox,
        seconds: float | None,
        clock_is_stopped: Callable[[], bool],
    ) -> None:
        """Start the command. Its `seconds` do not pass while it waits for the owner."""
        self.call, self.action, self.launch, self.plan = call, action, launch, launch.plan
        self.number: int | None = None  # once it is in the background
        self.notes: list[str] = []  # for the model
        self.shown = self.streamed = 0  # bytes of its output that the model and the owner have had
        self.stopped_because = ""  # set if Remit ended it
        self.uncovered: set[Path] = set()
        self.is_accounted_for = False
        self._settings, self._seconds, self._clock_is_stopped = settings, seconds, clock_is_stopped
        self._loop = asyncio.get_running_loop()
        self.status: asyncio.Future[int | None] = self._loop.create_future()  # of the command itself; None if stopped
        self._covered: dict[Path, int] = {}
        self.watch_covered_again()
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

    def _find_covered(self) -> list[Path]:
        """A mount keeps a file from the command only until somebody outside replaces that file."""
        plan = self.plan
        if not plan or plan.mirror or sys.platform != "linux":
            return []
        protected = [
            path
            for path, access in plan.ordered
            if access == "hide" or (access == "read" and plan.writable(path.parent) and path.suffix != ".pack")
        ]
        return [*protected, *(cover.path for cover in self.launch.covers)]

    def move_to_background(self, number: int, read_only: list[Path]) -> bool:
        """Let what the command left running go on, with these places shut. Returns whether they could be."""
        if not self._protect([path for path in read_only if path.exists()]):
            return False
        self.number, self._seconds = number, None
        return True

    def watch_covered_again(self) -> None:
        """Note which file each mount covers. Holding it open keeps its number from going to its replacement."""
        for path in self._find_covered():
            with suppress(OSError):
                self.launch.cleanup.callback(os.close, os.open(path, getattr(os, "O_PATH", os.O_RDONLY)))
        self._covered = _inodes(self._find_covered())

    def _protect(self, paths: list[Path]) -> bool:
        if not paths:
            return True
        inside = self.process.first_child()
        return bool(inside and sandbox.protect(inside, paths))

    async def _supervise(self) -> None:
        used, last = 0.0, time.monotonic()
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
                used, last = used + (0 if self._clock_is_stopped() else now - last), now
                if reason := self._reason_to_stop(used):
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
        replaced = [path for path, inode in _inodes(self._covered).items() if inode != self._covered[path]]
        moved = [
            cover.path for cover in self.launch.covers if not cover.path.exists()
        ]  # with its folder, and its cover
        replaced = [path for path in replaced if path not in moved]
        if replaced and not self._cover_again(replaced):
            return (
                f"stopped: {replaced[0].name} was replaced from outside, which uncovers it in the sandbox. Run it again"
            )
        return None

    def _cover_again(self, replaced: list[Path]) -> bool:
        """A server should outlast a `git switch`, or the owner's saving AGENTS.md."""
        plan = self.plan
        if (
            not plan
            or not self.number
            or any(plan.access.get(path) == "hide" or path in plan.copies for path in replaced)
        ):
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

"""Run one run's commands: confined, within limits, and watched."""

import asyncio
import shutil
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remit.core import events as ev
from remit.core.errors import ToolError
from remit.core.live import Notice
from remit.core.policy import Action
from remit.core.threads import in_thread
from remit.core.tool import Output
from remit.core.trust import Trust
from remit.engine import walls
from remit.engine.exposure import Exposure
from remit.engine.mirror import Mirror
from remit.engine.reckoning import Stores
from remit.engine.stage import scratch_of
from remit.engine.watch import Watch
from remit.guard import grants, sandbox
from remit.guard.confinement import Plan
from remit.guard.processes import INSIDE, Process, shell_program
from remit.store import control_files
from remit.store.artifacts import prompt
from remit.store.environment import environ
from remit.tools.shell import readable

if TYPE_CHECKING:
    from remit.engine.drive import Drive

LONGEST_SECONDS = 3600
MOST_IN_BACKGROUND = 4
# Nobody is there to press a key.
_UNATTENDED = {"PAGER": "cat", "GIT_PAGER": "cat", "GIT_TERMINAL_PROMPT": "0", "GIT_EDITOR": "true", "NO_COLOR": "1"}


@dataclass
class Running:
    call: str
    process: Process
    trust: Trust
    source: str | None
    plan: Plan | None
    hidden: list[Path]  # for their trust
    cleanup: ExitStack
    supervisor: asyncio.Task[str]
    shown: int = 0  # bytes of its output
    notes: list[str] = field(default_factory=list)


class Commands:
    drive: "Drive"  # the one that the run is on now; background commands outlast a wait for approval

    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._watching: Watch | None = None
        self._background: dict[int, Running] = {}
        self._mirror: Mirror | None = None
        self._told: set[str] = set()

    def _tell(self, text: str) -> None:
        """To the owner, once in a run."""
        if text not in self._told:
            self._told.add(text)
            self.drive.listener(Notice(text))

    @property
    def sandboxed(self) -> bool:
        return self.drive.settings.sandbox.enabled and not sandbox.missing()

    @property
    def _watch(self) -> Watch:
        drive = self.drive
        self._watching = self._watching or Watch(
            self._stores, drive.folder, drive.settings.sandbox, sandboxed=self.sandboxed
        )
        return self._watching

    @property
    def background_trust(self) -> Trust:
        live = (each.trust for each in self._background.values() if each.call in self._watch.active)
        return min((trust for trust in live if trust < Trust.MEDIUM), default=Trust.VERIFIED)

    def catch_up(self) -> None:
        """With what background commands have done so far."""
        for running in self._background.values():
            if running.call in self._watch.active:
                running.notes += self._watch.settle(self.drive.recorder, running.call)
                return

    def noted(self, path: Path) -> None:
        if self._watching:
            self._watching.noted(path)

    async def survey(self, action: Action) -> dict[str, Any]:
        """What the gate needs to know about the folder."""
        watch, drive = self._watch, self.drive
        if watch.active:
            self.catch_up()
        else:
            await in_thread(watch.look)
        if self.sandboxed and not watch.base.complete:
            self._tell(
                f"This folder has over {watch.limits[0]:,} files or {watch.limits[1] // 10**6:,} MB, so commands ask. "
                "`undo_files` and `undo_mb` under [sandbox] in remit.toml raise that."
            )
        return Exposure(drive, watch.base).facts(action)

    async def run_staged(self, call: str, action: Action) -> tuple[Output, list[ev.Staged]]:
        """In the mirror. What it wrote counts only once it is recorded, so a command that is cut off leaves nothing."""
        drive, watch = self.drive, self._watch
        if action.arguments.get("background"):
            raise ToolError("A staged run has no background commands. Start it and use it within one command.")
        apart = (path for path in map(Path, drive.stage.entries) if not path.is_relative_to(drive.folder))
        if unseen := next((path for path in apart if path.name in (action.command or "")), None):
            raise ToolError(
                f"{unseen} is staged outside the working folder, where a command would see its old content."
            )
        scratch = scratch_of(drive.layout, drive.run.id)
        mirror = self._mirror = self._mirror or Mirror(self._stores, drive.folder, scratch, watch.limits)
        await in_thread(watch.remember)
        await in_thread(lambda: mirror.refresh(watch.base, drive.stage))
        output, plan = await self._run(call, action, mirror)
        trust = min(drive.run.trust, output.trust)
        staged, dropped = await in_thread(
            lambda: mirror.changes(plan, drive.run.id, trust, lambda path: grants.may_write(drive.run.grant, path))
        )
        note = f"\n{prompt(drive.layout, 'not-kept', files=', '.join(dropped[:10]))}" if dropped else ""
        return replace(output, text=output.text + note), staged

    async def run(self, call: str, action: Action) -> Output:
        return (await self._run(call, action, None))[0]

    async def _run(self, call: str, action: Action, mirror: Mirror | None) -> tuple[Output, Plan | None]:
        drive, arguments = self.drive, action.arguments
        if not (shell := shell_program()):
            raise ToolError("There is no shell here. On Windows, the owner can install Git for Windows to get one.")
        background, usual = arguments.get("background"), drive.settings.limits.command_seconds
        if background and sum(each.process.running for each in self._background.values()) >= MOST_IN_BACKGROUND:
            raise ToolError(f"{MOST_IN_BACKGROUND} commands are already in the background. Stop one first.")
        seconds = min(arguments.get("timeout", LONGEST_SECONDS if background else usual), max(usual, LONGEST_SECONDS))
        exposure = Exposure(drive, self._watch.base)
        hidden, trust, source = exposure.of(action)
        plan, covered = None, []
        with ExitStack() as cleanup:
            command, environment = [shell, "-c", arguments["command"]], drive.recorder.secrets.scrub(environ())
            if self.sandboxed:
                exposed = drive.folder == drive.layout.root or action.reach == "unconfined"
                cleanup.enter_context(control_files.covering(drive.layout, stand_in=exposed))
                plan = exposure.plan(action, hidden)
            mounted = bool(plan) and sys.platform == "linux"
            if mirror:
                mirror.arrange(plan, mounted=mounted)
            if plan:
                covered = [
                    path
                    for path, access in plan.ordered
                    if access == "hide" or (access == "read" and plan.writable(path.parent))
                ]
                command, environment = sandbox.launch(plan, drive.settings.sandbox, command, environment)
            if not (mirror and plan):  # with no sandbox, a staged command can still reach the real folder
                self._watch.open(drive.recorder, call, trust, plan)
            try:
                place = mirror.top if mirror and not mounted else drive.folder
                process = Process(command, place, environment | _UNATTENDED | {INSIDE: str(drive.layout.root)})
            except OSError:
                if call in self._watch.active:
                    self._watch.close(drive.recorder, call)
                raise
            supervisor = asyncio.create_task(self._supervise(process, seconds, _identities([] if mirror else covered)))
            running = Running(call, process, trust, source, plan, hidden, cleanup.pop_all(), supervisor)
        if background:
            self._background[number := len(self._background) + 1] = running
            return Output(prompt(drive.layout, "background", job=number)), plan
        try:
            await asyncio.wait([supervisor])
        finally:
            self._end(running)
        return self._report(running), plan

    async def _supervise(self, process: Process, seconds: float, covered: dict[Path, int]) -> str:
        """Waits for its end, and returns how that came; nothing for a success."""
        settings, deadline = self.drive.settings.sandbox, time.monotonic() + seconds
        try:
            while (status := await process.wait(min(0.2, max(0, deadline - time.monotonic())))) is None:
                count, memory = process.load() if self.sandboxed else (0, 0)
                if time.monotonic() >= deadline:
                    return f"[stopped after {seconds:g} seconds]"
                if count > settings.processes or memory > settings.memory_mb * 2**20:
                    return (
                        f"[stopped: it went over {settings.processes} processes or {settings.memory_mb} MB of memory]"
                    )
                if replaced := [path for path, now in _identities(covered).items() if now != covered[path]]:
                    return f"[stopped: {replaced[0].name} was replaced from outside, which uncovers it in the sandbox]"
            return f"[exit status {status}]" * bool(status)
        finally:
            process.end()

    def _end(self, running: Running) -> None:
        running.supervisor.cancel()
        running.process.end()
        with running.cleanup:
            if running.call in self._watch.active:
                running.notes += self._watch.close(self.drive.recorder, running.call)

    def _report(self, running: Running) -> Output:
        total, output = running.process.written, running.process.output
        done = running.supervisor.done() and not running.supervisor.cancelled()
        text, running.shown = readable(output[-fresh:] if (fresh := total - running.shown) else b""), total
        ending = running.supervisor.result() if done else "[still running]" if running.process.running else "[stopped]"
        notes, running.notes = [f"[{note}]" for note in running.notes[:10]], []
        if running.plan and running.plan.reach == "sandbox":
            notes += walls.explain(self.drive.layout, running.plan, running.hidden, text)
            if low := walls.met(running.plan, running.hidden, text):
                self._tell(
                    f"Commands cannot open {low[0]}, since a less trusted run wrote to it. "
                    "Read what `remit trust` lists, then: `remit trust confirm .`"
                )
        text = "\n".join(filter(None, [text, *notes, ending])) or "[no output]"
        return Output(
            text, ok=not (done and ending), trust=running.trust, sources=(running.source,) if running.source else ()
        )

    async def poll(self, number: int, wait: float, *, stop: bool) -> Output:
        if not (running := self._background.get(number)):
            raise ToolError(f"There is no job {number}. One ends with its run, or when Remit exits.")
        if not stop:
            await asyncio.wait([running.supervisor], timeout=wait)
        if stop or running.supervisor.done():
            self._end(running)
        return self._report(running)

    def stop(self, *, for_good: bool) -> None:
        """End what runs in the background."""
        for running in self._background.values():
            self._end(running)
        self._mirror = None
        shutil.rmtree(scratch_of(self._stores.layout, self.drive.run.id), ignore_errors=True)
        if for_good:
            for name in (self.drive.run.id, f"{self.drive.run.id}-hidden"):
                shutil.rmtree(self._stores.layout.state / "scratch" / name, ignore_errors=True)


def _identities(paths: Iterable[Path]) -> dict[Path, int]:
    return {path: path.stat().st_ino if path.exists() else 0 for path in paths}

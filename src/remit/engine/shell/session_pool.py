"""The shells of the conversations that this process has."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from remit.core import events as ev
from remit.core.trust import Trust
from remit.engine.file_change_stores import Stores
from remit.engine.shell import command_io_files, git_stand_ins, sandbox_home
from remit.engine.shell.running_command import Job
from remit.engine.shell.saved_state import Scratch
from remit.engine.shell.session import Reopen, Shell

if TYPE_CHECKING:
    from remit.engine.run_context import RunContext


class Shells:
    """The open shells, by name.

    A shell is open while a run uses it or it has jobs; otherwise all that it keeps is on disk.
    """

    def __init__(self, stores: Stores, reopen: Reopen) -> None:
        self._stores = stores
        self._reopen = reopen
        self._shells: dict[str, Shell] = {}
        self._releasing: set[asyncio.Task[None]] = set()
        self._has_removed_stale_files = False

    def __iter__(self) -> Iterator[Shell]:
        return iter(list(self._shells.values()))

    def find(self, name: str) -> Shell | None:
        return self._shells.get(name)

    def current(self, context: "RunContext") -> Shell | None:
        """Return the conversation's shell, if it has one in this process."""
        shell = self._shells.get(context.recorder.conversation.shell)
        if shell and shell.context is not context:
            if shell.context.folder != context.folder or shell.context.is_sandboxed != context.is_sandboxed:
                self.close(shell)
                return None
            shell.attach(context)
        return shell

    def open(self, context: "RunContext") -> Shell:
        """Return the conversation's shell, and open it if this process has none."""
        shell = self.current(context)
        if not shell:
            name = context.recorder.conversation.shell
            shell = self._shells[name] = Shell(name, context, self._stores, self._reopen)
            self._remove_stale_files_once()
        return shell

    def catch_up(self, context: "RunContext") -> None:
        """Record what the conversation's jobs have done so far."""
        shell = self.current(context)
        if shell:
            shell.catch_up()

    def stop_jobs_with_stand_ins(self, path: Path) -> list[Job]:
        """Stop the jobs that see a copy of this file. Replacing the file would show them its real values."""
        running = [job for shell in self for job in shell.jobs.running]
        jobs = [job for job in running if any(cover.path == path for cover in job.launch.covers)]
        for job in jobs:
            job.stop(f"stopped, since {path.name} was edited")
        return jobs

    def note_write(self, path: Path) -> None:
        """Tell every shell that the runtime has written and recorded this file, so that no job is blamed for it."""
        for shell in self:
            shell.watcher.note_write(path)

    def background_trust(self, context: "RunContext") -> Trust:
        shell = self.current(context)
        return shell.background_trust if shell else Trust.VERIFIED

    def _remove_stale_files_once(self) -> None:
        if not self._has_removed_stale_files:
            self._has_removed_stale_files = True
            command_io_files.remove_stale(self._stores.layout.state / "scratch")
            command_io_files.remove_stale(sandbox_home.sandboxes_folder() / "commands")
            command_io_files.remove_stale(git_stand_ins.views_folder())

    def end_turn(self, context: "RunContext", *, is_done: bool) -> None:
        """End the shell's turn. Call this when a run stops for any other reason than to wait for the owner."""
        shell = self.current(context)
        if not shell:
            was_told_of_their_end = context.recorder.conversation.jobs and context.run.steps and not context.run.jobs
            if was_told_of_their_end:
                context.recorder.record(ev.JobsListed())
            return
        is_conversation = not (
            context.parent or context.eval_mode or context.run.contract.kind in ("trigger", "upkeep", "action")
        )
        shell.end_turn(keep_jobs=context.keep_jobs and is_conversation)
        if is_done and not is_conversation:
            shell.forget()
        if not shell.jobs.running:
            self.close(shell)

    def stop_waiting_commands(self, run: str) -> None:
        """Stop the commands of a parked run that the conversation goes on without.

        Its children's shells end, and its jobs stay.
        """
        for shell in self:
            if shell.is_in_turn and shell.context.chain[-1].run.id == run:
                if shell.context.parent:
                    self.close(shell)
                else:
                    shell.abandon_turn()

    def record_between_turns(self) -> None:
        for shell in self:
            shell.record_between_turns()

    def clean(self, name: str) -> None:
        """Start the conversation's shell afresh, if anything tainted has been in it."""
        shell = self._shells.get(name)
        scratch = Scratch(self._stores.layout, name)
        if shell and (shell.jobs.foreground or shell.state.trust < Trust.MEDIUM):
            self.close(shell)
        if scratch.load().trust < Trust.MEDIUM:
            scratch.remove()

    def close(self, shell: Shell) -> None:
        """Stop a shell's jobs and release it. This may be called from any thread."""
        self._shells.pop(shell.name, None)
        try:
            shell.stop_everything()
        finally:
            with suppress(RuntimeError):  # the loop has closed
                shell.loop.call_soon_threadsafe(self._release, shell)

    def _release(self, shell: Shell) -> None:
        task = shell.loop.create_task(shell.release())
        self._releasing.add(task)
        task.add_done_callback(self._releasing.discard)

    async def close_all(self) -> None:
        for shell in self:
            self.close(shell)
        await asyncio.sleep(0)  # so that the releases have begun
        await asyncio.gather(*self._releasing)

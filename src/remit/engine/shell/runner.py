"""Run a call's command in the conversation's shell: confined, within limits, and watched."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remit.core import events as ev
from remit.core.encoded_secrets import mask_encoded
from remit.core.errors import ToolError
from remit.core.policy import DOWNLOAD, Action
from remit.core.run import CallState
from remit.core.threads import in_thread
from remit.core.tool import Output
from remit.core.trust import Trust
from remit.core.updates import CommandOutput
from remit.engine.changes import undo
from remit.engine.changes.staging import stage_folder
from remit.engine.shell import (
    command_result,
    download_approvals,
    git_permissions,
    launch_setup,
    push_preview,
    working_directory,
)
from remit.engine.shell.running_command import Job
from remit.engine.shell.session import Shell
from remit.engine.shell.staged_copy import StagedCopy
from remit.engine.shell.visible_files import Visibility, make_read_only
from remit.engine.stop import Stop
from remit.guard import grants
from remit.guard.proxy.registry import host_label
from remit.store.definitions.artifacts import prompt
from remit.tools.shell import as_terminal_text

if TYPE_CHECKING:
    from remit.engine.run_context import RunContext

LONGEST_SECONDS = 3600
MOST_IN_BACKGROUND = 8
START_UP_SECONDS = 2.0  # for a new job to open its port or to fail
_TICK_SECONDS = 0.1
_STREAMED_BYTES = 4000  # at a time; a terminal shows only the last lines anyway

InnerCall = Callable[[str, ev.Maker, str, dict[str, Any]], Awaitable[CallState]]


class CommandCancelled(asyncio.CancelledError):
    """The run was stopped while a command ran. `output` is what that had printed."""

    def __init__(self, output: Output) -> None:
        self.output = output


async def gather_command_facts(context: "RunContext", action: Action, by: str) -> dict[str, Any]:
    """Look at the project, and return what the gate needs to know about a command."""
    shell = context.shells.open(context)
    watcher = shell.watcher
    if action.sandboxed:
        _ = shell.network  # it starts up meanwhile
    if watcher.active:
        shell.catch_up()
    else:
        await in_thread(watcher.take_baseline)
    if action.sandboxed and watcher.base.is_disk_full:
        shell.tell_owner("The disk is too full for the copies that undo needs, so commands ask.")
    elif action.sandboxed and not watcher.base.complete:
        shell.tell_owner(
            f"This folder has over {watcher.limits[0]:,} files or {watcher.limits[1] // 10**6:,} MB, so commands ask. "
            "`undo_files` and `undo_mb` under [sandbox] in remit.toml raise that."
        )
    place = None if by == "check" else working_directory.starting_place(shell, action)
    facts: dict[str, Any] = {"place": place}
    command = action.command or ""
    folder = Path(place or context.folder)
    is_push = action.lasting == "a push" and not action.contained
    # The owner is asked about a push anyway. In the sandbox it would then fail, for want of their login.
    may_leave = is_push and by == "model" and action.reach == "sandbox" and not context.run.contract.staged
    if may_leave and await in_thread(lambda: push_preview.only_pushes_elsewhere(command, watcher.project, folder)):
        facts["reach"] = "unconfined"
    visibility = Visibility(context, watcher, action.model_copy(update=facts))
    facts |= visibility.facts()
    if is_push:
        facts |= await in_thread(lambda: push_preview.review(command, watcher.project, folder, visibility.labelled))
    return facts


class CommandCall:
    """One call of `shell` or of `job`."""

    def __init__(self, context: "RunContext", state: CallState, action: Action, inner_call: InnerCall) -> None:
        self._context = context
        self._state = state
        self._action = action
        self._inner_call = inner_call
        self._shell: Shell = context.shells.open(context)
        self._call = state.call.id
        self._is_check = state.by == "check"

    async def run(self) -> tuple[Output, list[ev.WriteStaged]]:
        """Return the result, and for a staged run what the command wrote."""
        notes = []
        job = None
        if self._state.paused:
            job, restarts = await self._resume_after_pause()
            if not (job or restarts):
                return Output(prompt(self._context.layout, "not-restarted"), ok=False), []
            if restarts:
                notes.append("It had stopped while the owner was asked about a download, so it ran again.")
        mirror = await self._refresh_mirror() if self._context.run.contract.staged and not job else self._shell.mirror
        job = job or self._start(mirror)
        job.notes += notes
        output = await self._wait_for_result(job)
        if mirror:
            return await self._stage(job, output, mirror)
        return output, []

    async def _resume_after_pause(self) -> tuple[Job | None, bool]:
        """Get the owner's answers about downloads, for a call that was parked.

        Returns the command if it is still there to go on, and whether it must start again.
        """
        shell = self._shell
        context = self._context
        was_given_up = any(question.was_given_up for question in shell.downloads.questions.values())
        for state in list(context.run.inner.values()):
            if state.call.name == DOWNLOAD and not state.result:
                await self._ask_about_download(state.call.arguments["url"], state.call.arguments["command"])
        job = shell.jobs.find(self._call)
        if job and not (was_given_up and job.ending):
            return job, False
        if job:
            shell.jobs.finish(job, context.recorder)
            shell.record_transfers(context.recorder, self._call, unfinished_too=True)
        report = undo.take_back_call(
            context.recorder, context.history, context.layout, self._call, shell.watcher.note_write
        )
        if report.kept:
            return None, False
        if not shell.watcher.active:
            await in_thread(shell.watcher.take_baseline)
        return None, True

    async def _refresh_mirror(self) -> StagedCopy:
        context = self._context
        shell = self._shell
        action = self._action
        project = shell.watcher.project
        if action.arguments.get("background"):
            raise ToolError("A staged run has no background commands. Start it and use it within one command.")
        for path in map(Path, context.stage.entries):
            if not path.is_relative_to(project.root) and path.name in (action.command or ""):
                raise ToolError(
                    f"{path} is staged outside the working folder, where a command would see its old content."
                )
        scratch = stage_folder(context.layout, context.run.id)
        if not shell.mirror:
            shell.mirror = StagedCopy(context.stores, project, scratch, shell.watcher.baseline, shell.watcher.limits)
        mirror = shell.mirror
        await in_thread(shell.watcher.save_snapshot)
        await in_thread(lambda: mirror.refresh(shell.watcher.base, context.stage))
        return mirror

    async def _stage(self, job: Job, output: Output, mirror: StagedCopy) -> tuple[Output, list[ev.WriteStaged]]:
        """Collect what the command wrote in the staged copy.

        That counts only once it is recorded, so a command that is cut off leaves nothing.
        """
        run = self._context.run
        trust = min(run.trust, output.trust)
        staged, dropped = await in_thread(
            lambda: mirror.changes(job.plan, run.id, trust, lambda path: grants.may_write(run.grant, path))
        )
        if dropped:
            note = prompt(self._context.layout, "not-kept", files=", ".join(dropped[:10]))
            output = replace(output, text=f"{output.text}\n{note}")
        return output, staged

    def _start(self, mirror: StagedCopy | None) -> Job:
        context = self._context
        shell = self._shell
        action = self._action
        is_background = bool(action.arguments.get("background"))
        if is_background and len(shell.jobs.running) >= MOST_IN_BACKGROUND:
            raise ToolError(
                f'{MOST_IN_BACKGROUND} jobs are running already. use("job", {{}}) lists them; stop one first.'
            )
        if action.sandboxed and not (mirror or context.is_planning or is_background):
            self._make_room_for_worktrees()
        shell.downloads.start_command()
        visibility = Visibility(context, shell.watcher, action)
        prepared = launch_setup.prepare(shell, action, visibility, mirror, carry=self._carries_variables)
        trust, source = visibility.starting_trust()
        try:
            if not (mirror and prepared.plan):  # with no sandbox, a staged command can still reach the real folder
                shell.watcher.open(
                    context.recorder, self._call, shell.state.trust, prepared.plan, background=is_background
                )
            shell.taint(trust, source)
            shell.taint(context.run.trust, context.recorder.conversation.lowered_by.get(context.run.trust, ""))
            tainted = visibility.tainted_places()
            if mirror:
                tainted |= {mirror.copy_of(path): level for path, level in tainted.items() if mirror.has(path)}
            shell.watch_for_reads(tainted, [*prepared.denied, *(cover.copy for cover in prepared.covers)])
            job = Job(
                self._call,
                action,
                prepared,
                context.settings.sandbox,
                self._time_limit(is_background),
                clock_is_stopped=lambda: bool(shell.downloads.questions),
                is_tainted=lambda: min(shell.state.trust, shell.context.run.trust) < Trust.MEDIUM,
            )
        except BaseException:
            with prepared.cleanup:
                if self._call in shell.watcher.active:
                    shell.watcher.close(context.recorder, self._call)
            raise
        if is_background:
            shell.add_job(job, shell.state.jobs_started + 1)
        else:
            shell.jobs.foreground[self._call] = job
        return job

    def _make_room_for_worktrees(self) -> None:
        """Make the folders beside the project that the command's `git worktree add` needs, and watch them."""
        context = self._context
        watcher = self._shell.watcher
        action = self._action
        place = Path(action.place or context.folder)
        for folder in git_permissions.add_sibling_worktrees(
            context.layout, watcher.project, action.command or "", place
        ):
            watcher.base.folders[str(folder)] = folder.lstat().st_mode
            watcher.refresh_project()

    @property
    def _carries_variables(self) -> bool:
        """Whether the command gets the variables that earlier ones exported.

        An exported PATH or LD_PRELOAD must not change what a check does, or a command that the owner approved.
        """
        action = self._action
        return not (self._is_check or action.real_secrets) and (action.reach == "sandbox" or action.contained)

    def _time_limit(self, is_background: bool) -> float | None:
        asked: float | None = self._action.arguments.get("timeout")
        if is_background:
            return asked
        usual = self._context.settings.limits.command_seconds
        return min(asked or usual, max(usual, LONGEST_SECONDS))

    async def _wait_for_result(self, job: Job) -> Output:
        """Wait until the command has ended or has started up in the background, and report on it."""
        shell = self._shell
        try:
            if not job.number:
                await self._wait(job, job.status)
                self._stream(job, to_the_end=True)
                self._finish_foreground(job)
            if job.number and job.is_running:
                await self._wait(job, job.supervisor, START_UP_SECONDS, until_it_serves=True)
        except asyncio.CancelledError:
            if job.number:
                raise
            job.stop("stopped before its end, because the run was interrupted")
            shell.jobs.finish(job, self._context.recorder)
            raise CommandCancelled(command_result.report_command(shell, job, self._call)) from None
        if not job.is_running:
            shell.jobs.finish(job, self._context.recorder)
        return command_result.report_command(shell, job, self._call)

    def _finish_foreground(self, job: Job) -> None:
        """Record a command that has itself ended. What it left running becomes a background job, if it may."""
        shell = self._shell
        recorder = self._context.recorder
        ran_in_unmounted_copy = shell.mirror and not job.launch.plan
        if not (self._is_check or ran_in_unmounted_copy):
            working_directory.carry_over(shell, job, variables=self._carries_variables)
        if not job.is_running:
            shell.jobs.finish(job, recorder)
            return
        plan = job.plan
        read_only = [*launch_setup.repository_folders(shell), *job.launch.unprotected] if plan and plan.holder else []
        may_stay = not (self._is_check or shell.mirror) and len(shell.jobs.running) < MOST_IN_BACKGROUND
        if not (may_stay and job.move_to_background(shell.state.jobs_started + 1, read_only)):
            job.notes.append("What it left running was stopped. To keep a process, start it with background=true.")
            shell.jobs.finish(job, recorder)
            return
        job.launch.git_view.thaw.close()
        shell.note_reads()
        job.keep_git_settings(min(recorder.run.trust, shell.state.trust))
        job.notes += shell.watcher.record_changes(recorder, job.call)
        if plan:
            make_read_only(plan, read_only)
        job.watch_covered_again()
        shell.watcher.move_to_background(job.call, plan)
        shell.add_job(job, shell.state.jobs_started + 1)

    async def _wait(
        self, job: Job, end: asyncio.Future[Any], seconds: float | None = None, *, until_it_serves: bool = False
    ) -> None:
        """Pass its output on, and put its downloads to the owner, until `end`. Raises Stop if the run must wait."""
        shell = self._shell
        deadline = None if seconds is None else time.monotonic() + seconds
        while not end.done():
            await asyncio.wait([end], timeout=_TICK_SECONDS)
            self._stream(job)
            for host, question in list(shell.downloads.questions.items()):
                if question.waiting:
                    await self._ask_about_download(question.url, job.command)
                else:
                    shell.downloads.answer(host, None)
            if until_it_serves:
                shell.refresh_ports()
                if shell.ports.of_job(job):
                    return
            if deadline is not None and time.monotonic() >= deadline:
                return

    async def _ask_about_download(self, url: str, command: str) -> None:
        host = host_label(url)
        try:
            async with self._shell.asking:
                arguments = {"url": url[:2000], "command": command}
                state = await self._inner_call(
                    download_approvals.question_call_id(self._context.run, host), "runtime", DOWNLOAD, arguments
                )
        except Stop:
            if not self._state.paused:
                self._context.recorder.record(ev.Paused(call=self._call))
            raise
        self._shell.downloads.answer(host, download_approvals.refusal_in(state, host))

    def _stream(self, job: Job, *, to_the_end: bool = False) -> None:
        """Show the owner the command's new output.

        Only whole lines go, so that a key is never cut in two before it is masked.
        """
        start = max(job.streamed, job.process.written - _STREAMED_BYTES)
        fresh, end = job.process.output_since(start)
        if start > job.streamed:
            fresh = fresh.partition(b"\n")[2]
        complete = fresh if to_the_end else fresh[: max(fresh.rfind(b"\n"), fresh.rfind(b"\r")) + 1]
        job.streamed = end - (len(fresh) - len(complete))
        text = as_terminal_text(complete)
        if text and not job.launch.denied:
            self._context.listener(CommandOutput(self._call, mask_encoded(text, self._context.recorder.secrets)))

    async def poll(self, number: int | None, wait: float | None, *, stop: bool) -> Output:
        """List the jobs, or report on one."""
        shell = self._shell
        if number is None:
            return command_result.report_all_jobs(shell)
        job = shell.jobs.background.get(number)
        if not job:
            raise ToolError(
                f"There is no job {number}. Jobs end when Remit exits. {command_result.report_all_jobs(shell).text}"
            )
        if not stop:
            usual = 0 if shell.ports.of_job(job) else 30  # a server does not end
            await self._wait(job, job.supervisor, usual if wait is None else wait)
        if stop or not job.is_running:
            shell.jobs.finish(job, self._context.recorder)
            shell.refresh_ports()
        return command_result.report_job(shell, job, self._call)

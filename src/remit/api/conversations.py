"""What the owner does with a conversation between turns: review its changes, manage its jobs, and compact it."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from itertools import islice
from pathlib import Path
from typing import Unpack

from remit.api.file_editor import FileEditor
from remit.api.run_options import Options
from remit.context import compaction
from remit.core import events as ev
from remit.core.contract import MAIN, Contract
from remit.core.errors import RemitError, UsageError
from remit.core.run import Run
from remit.core.secrets import Secrets
from remit.core.trust import Trust
from remit.core.view import Call
from remit.engine.compaction import compact
from remit.engine.run_context import RunContext
from remit.engine.shell.command_result import format_job_line
from remit.engine.shell.running_command import Job
from remit.engine.shell.session import Shell
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.store.formats.merge import diff
from remit.store.fs import safe_open
from remit.store.fs.files import HASHED_BYTES, display_path
from remit.store.fs.layout import real
from remit.store.undo.snapshot import LINK
from remit.tools.shell import as_terminal_text

SEARCHED_RUNS = 300
JOB_OUTPUT_BYTES = 8000
MOST_NAMED = 20
POLL_SECONDS = 0.1


class Conversations:
    def __init__(
        self,
        runtime: Runner,
        folder: Path,
        make_run_options: Callable[[Options], RunOptions],
        ask_approver: Callable[[Run, Options], Awaitable[Run]],
    ) -> None:
        self._runtime = runtime
        self._folder = folder
        self._run_options = make_run_options
        self._ask_approver = ask_approver

    def turns(self, run: str | Run) -> list[Run]:
        """List the conversation's turns up to this one, oldest first."""
        records = self._runtime.records
        turns = [records.get(records.id_of(run))]
        while previous := turns[-1].previous:
            turns.append(records.get(previous))
        return turns[::-1]

    def last_turn(self, run: str | Run) -> Run:
        records = self._runtime.records
        return records.get(records.last_turn(records.top_of(records.id_of(run))))

    def turn_to_undo(self, last: Run | None) -> Run:
        """Return the conversation's latest turn that has changes to undo. Raises UsageError if there is none."""
        for turn in reversed(self.turns(last) if last else []):
            if turn.can_be_undone:
                return turn
        raise UsageError("This conversation has no changes to undo.")

    def root_id(self, run: str | Run) -> str:
        """Return the id of the run at the top of this run's tree."""
        records = self._runtime.records
        return records.top_of(records.id_of(run))

    def secrets(self) -> Secrets:
        """Return the secrets to mask in anything that a front end keeps of what the owner typed."""
        return self._runtime.secrets(str(self._folder))

    def recent(self, limit: int = 20) -> list[Run]:
        """List the last turn of each of the owner's latest conversations in this project, newest first."""
        runtime = self._runtime
        project = self._runtime.layout.project(self._folder)
        last_turns = (
            run
            for run in islice(runtime.records.newest_first(), SEARCHED_RUNS)
            if run.contract.kind is None and project.holds(Path(run.contract.folder))
            if not runtime.journal.successor(run.id)
        )
        return list(islice(last_turns, limit))

    def is_running(self, run: str) -> bool:
        """Whether any process is working on the run with this full id."""
        return self._runtime.leases.held(run)

    async def wait_until_stopped(self, run: str, *, only_while: Callable[[], bool] = lambda: True) -> None:
        """Wait until no process is working on the run with this full id, or until `only_while` returns False."""
        while self.is_running(run) and only_while():
            task = self._runtime.running_tasks.get(run)
            if task:  # this process has it, so its end is seen at once
                await asyncio.wait([task], timeout=POLL_SECONDS)
            else:
                await asyncio.sleep(POLL_SECONDS)

    def diff(self, run: str | Run) -> str:
        """Compare each file that the conversation changed, as it is now, with how it was before the conversation."""
        first_changes: dict[str, ev.Changed] = {}
        for turn in self.turns(run):
            for change in turn.changes:
                first_changes.setdefault(change.path, change)
        diffs = []
        ignored = []
        for name, change in sorted(first_changes.items()):
            path = Path(name)
            if ".git" in path.parts or path.is_dir() or not (change.before or path.exists()):
                continue
            if change.ignored:
                ignored.append(display_path(path, self._folder))
            else:
                fits = path.is_file() and not path.is_symlink() and path.stat().st_size <= HASHED_BYTES
                diffs.append(
                    self._diff_versions(path, change.before, safe_open.read(path) if fits else None, path.exists())
                )
        if ignored:
            more = f" and {len(ignored) - MOST_NAMED:,} more" if len(ignored) > MOST_NAMED else ""
            diffs.append(f"Also changed, and ignored by git: {', '.join(ignored[:MOST_NAMED])}{more}")
        return "\n".join(filter(None, diffs))

    def diff_of(self, change: ev.Changed) -> str:
        """Return the diff of one change, or words for a trigger; nothing for a folder or git's own files."""
        path = Path(change.path)
        if ".git" in path.parts or not (change.before or change.after):
            return ""
        if change.moved_from and not change.before:
            return f"{display_path(change.moved_from, self._folder)} was moved to {display_path(path, self._folder)}."
        after = self._runtime.history.get(change.after) if change.after else None
        in_words = self._describe_trigger_change(change, after)
        if in_words:
            return in_words
        return self._diff_versions(path, change.before, after, bool(change.after))

    def _describe_trigger_change(self, change: ev.Changed, after: bytes | None) -> str | None:
        path = Path(change.path)
        if change.by_command or path.parent != real(self._runtime.layout.root / "triggers"):
            return None
        if not change.after:
            return f"Cancelled {path.stem}."
        return FileEditor(self._runtime).describe_trigger(path, after) if after else None

    def _diff_versions(self, path: Path, version_before: str | None, after: bytes | None, exists: bool) -> str:
        name = display_path(path, self._folder)
        before = self._runtime.history.get(version_before) if version_before else None
        if before is not None and before == after:
            return ""
        what = "changed" if version_before else "created"
        if not exists:
            what = "deleted"
        is_known = (before is not None or not version_before) and (after is not None or not exists)
        if is_known and not any(content and content.startswith(LINK) for content in (before, after)):
            try:
                return diff(name, before, after or b"")
            except RemitError:
                pass
        return f"{name} was {what}."

    def taint(self, run: str | Run) -> tuple[Trust, str | None]:
        """Return the trust that the conversation's next turn starts with, and what lowered it."""
        recorder = self._runtime.recorder().load(self._runtime.records.id_of(run))
        trust = min(recorder.view_builder.trust, Trust.MEDIUM)
        return trust, recorder.conversation.lowered_by.get(trust)

    def _find_shell(self, run: str | Run) -> Shell | None:
        turns = {turn.id for turn in self.turns(run)}
        return next((shell for shell in self._runtime.shells if shell.context.run.id in turns), None)

    def _find_job(self, run: str | Run, number: int) -> tuple[Shell, Job]:
        shell = self._find_shell(run)
        if not shell or number not in shell.jobs.background:
            raise UsageError(f"This conversation has no job {number}.")
        return shell, shell.jobs.background[number]

    def jobs(self, run: str | Run) -> tuple[ev.JobState, ...]:
        """List the conversation's background jobs in this process."""
        shell = self._find_shell(run)
        return shell.list_jobs() if shell else ()

    def job_output(self, run: str | Run, number: int) -> str:
        """Return the last of what a job has printed."""
        shell, job = self._find_job(run, number)
        start = max(0, job.process.written - JOB_OUTPUT_BYTES)
        output = job.process.output_since(start)[0]
        return shell.context.recorder.secrets.mask(as_terminal_text(output.partition(b"\n")[2] if start else output))

    def stop_job(self, run: str | Run, number: int) -> None:
        self._runtime.owner_only()
        shell, job = self._find_job(run, number)
        job.stop("stopped by the owner")
        shell.record_between_turns()

    def stop_jobs(self, run: str | Run) -> list[ev.JobState]:
        """Stop all the conversation's jobs, and return those that were running."""
        running = [job for job in self.jobs(run) if job.running]
        shell = self._find_shell(run)
        if shell:
            self._runtime.shells.close(shell)
        return running

    def answer_jobs_command(self, run: Run | None, argument: str) -> str:
        """Carry out `/jobs`, `/jobs N` or `/jobs stop N`, and return what to tell the owner."""
        match = re.fullmatch(r"(stop )?(\d{1,6})", " ".join(argument.split()))
        if argument.strip() and not match:
            raise UsageError("Write /jobs, /jobs N for a job's output, or /jobs stop N.")
        if not (run and match):
            jobs = self.jobs(run) if run else ()
            return "\n".join(format_job_line(job, to_owner=True) for job in jobs) or "There are no jobs."
        if match[1]:
            self.stop_job(run, int(match[2]))
            return f"Job {match[2]} is stopped."
        return self.job_output(run, int(match[2])) or "It has printed nothing."

    def _next_turn(self, intent: str, after: str | Run | None, **more: object) -> tuple[Contract, str | None]:
        """Build a turn that calls no model and keeps the conversation's agent. Return it, and the turn before."""
        last = self.last_turn(after) if after else None
        agent = last.contract.agent if last and not last.contract.team else MAIN
        contract = Contract(intent=intent, folder=str(self._folder), agent=agent)
        return contract.model_copy(update=more), last.id if last else None

    async def run_command(
        self, command: str, *, after: str | Run | None = None, unconfined: bool = False, **options: Unpack[Options]
    ) -> Run:
        """Run a command of the owner's in the conversation's shell, as a turn.

        The model sees it from the next turn on.
        """
        if not command.strip():
            raise UsageError("Write the command after the !, as in !git status.")
        arguments: dict[str, object] = {"command": command, "timeout": 3600}
        if unconfined:
            arguments["unconfined"] = True
        call = Call(id="", name="shell", arguments=arguments)
        contract, previous = self._next_turn(f"!{command}", after, command=call)
        self._runtime.recover()
        async with self._runtime.connected():
            return await self._ask_approver(
                await self._runtime.start(contract, previous, self._run_options(options)), options
            )

    async def compact(self, run: str | Run, focus: str = "", **options: Unpack[Options]) -> Run:
        """Replace the conversation so far with a summary. `focus` says what that must keep."""

        async def work(context: RunContext) -> None:
            context.window = await context.model.window(context.listener)
            view_builder = context.recorder.view_builder
            before = view_builder.view().tokens
            plan = compaction.plan_for_all(view_builder)
            if plan:
                await compact(context, plan, focus)
            report = f"The conversation went from about {before:,} tokens to {view_builder.view().tokens:,}."
            context.recorder.record(ev.Concluded(text=report if plan else "There is nothing to summarise yet."))

        contract, previous = self._next_turn(f"/compact {focus}".strip(), run, chore="/compact")
        async with self._runtime.connected():
            return await self._runtime.start_builtin_job(contract, self._run_options(options), work, previous)

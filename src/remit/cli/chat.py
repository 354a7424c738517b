"""The chat. Each turn is a run that continues the one before."""

import difflib
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from remit.api.workspace import Workspace
from remit.cli import chat_review, inputs
from remit.cli.commands.actions import print_notices
from remit.cli.commands.memory import FOR_GOOD, choose_erasure, print_erasure, print_kept
from remit.cli.commands.run import Work, watched
from remit.cli.commands.runs import print_undo
from remit.cli.commands.search import print_account
from remit.cli.options import Automation, RunFlags
from remit.cli.ui import prompts
from remit.cli.ui.line_editor import editor
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import Interrupted, complain, interruptible, print_table, say
from remit.core.errors import RemitError, UsageError
from remit.core.events import Status
from remit.core.formatting import counted, one_line
from remit.core.model import Usage
from remit.core.run import Run
from remit.core.trust import Trust
from remit.models.endpoints import resolve
from remit.models.registry import names_for
from remit.present import wording
from remit.store.config import settings_file
from remit.store.definitions.skill_discovery import discover
from remit.store.fs.layout import Layout

KEYS = """
Enter sends. Alt-Enter, or \\ before Enter, starts a new line. @FILE attaches a file. /SKILL runs a skill.
!COMMAND runs in the conversation's sandbox, and !!COMMAND with your own rights. The model sees the output.
Ctrl-C stops a step; what you type next steers it. Ctrl-R searches what you typed before. Ctrl-D leaves."""


class Chat:
    def __init__(
        self,
        workspace: Workspace,
        how: RunFlags,
        last: Run | None,
        agent: str | None = None,
        *,
        container: bool = False,
    ) -> None:
        self._workspace, self._how, self._last = workspace, how, last
        self._agent, self._automation = agent, Automation(container=container)
        self._is_planning = False
        self._layout = Layout(workspace.path)
        self._skills: dict[str, str] | None = None
        self._spent: dict[str, Usage] = {}  # by run, since the chat was opened
        self._commands: dict[str, Callable[[str], Awaitable[None]]] = {
            "new": self._new,
            "plan": self._plan,
            "diff": self._diff,
            "jobs": self._jobs,
            "trust": self._trust,
            "compact": self._compact,
            "remember": self._remember,
            "forget": self._forget,
            "good": self._good,
            "bad": self._bad,
            "model": self._model,
            "cost": self._cost,
            "context": self._context,
            "clean": self._clean,
            "undo": self._undo,
            "resume": self._resume,
            "notices": self._notices,
            "help": self._help,
            "exit": self._exit,
        }

    def _menu(self) -> dict[str, str]:
        return {name: command.__doc__ or "" for name, command in self._commands.items()}

    def _slashes(self) -> dict[str, str]:
        """The commands, and the skills as of the last turn."""
        if self._skills is None:
            self._skills = {found.name: "a skill" for found in discover(self._layout, self._workspace.folder)}
        return self._menu() | {name: about for name, about in self._skills.items() if name not in self._commands}

    def _model_names(self) -> tuple[str, ...]:
        choice = self._how.model or (self._last.choice if self._last else None)
        return names_for(choice, settings_file.load(self._layout.settings))

    async def live(self) -> None:
        say(f"Remit · {self._model_names()[0]} · {self._workspace.folder} · /help", "dim")
        if self._last:
            say(f"Going on from: {one_line(self._last.contract.intent, 70)}", "dim")
        if waiting := self._workspace.approvals():
            say(f"Waiting for you: {counted(len(waiting), 'approval')}. See `remit approvals`.", "yellow")
        if unread := self._workspace.oversight.notices():
            say(f"While you were away: {counted(len(unread), 'notice')}. See /notices.", "yellow")
        folder = self._workspace.folder
        secrets = self._workspace._runtime.secrets(str(folder))
        session = editor(self._layout.state / "typed", secrets, self._slashes, folder, self._prompt)
        async with self._workspace:
            while True:
                try:
                    await self._take((await session.prompt_async()).strip())
                except KeyboardInterrupt:
                    if not session.default_buffer.text:
                        say("Ctrl-D or /exit leaves.", "dim")
                except EOFError:
                    await self._ended()
                    break
                except Interrupted as interruption:
                    if interruption.fatal:
                        raise
                except RemitError as error:
                    complain(str(error))
        if self._spent:
            total = sum(self._spent.values(), Usage())
            say(f"{counted(len(self._spent), 'turn')} · {wording.spent(total)} · `remit -c` goes on", "dim")

    def _prompt(self) -> str:
        return "plan> " if self._is_planning else "> "

    async def _take(self, text: str) -> None:
        slash, self._skills = re.fullmatch(r"/([\w:.-]+)(?:\s+(.*))?", text, re.S), None
        name = slash and {"quit": "exit", "clear": "new"}.get(slash[1], slash[1])
        if slash and name in self._commands:
            await self._commands[name](slash[2] or "")
        elif slash and slash[1] not in self._slashes():
            near = difflib.get_close_matches(slash[1], self._slashes(), n=1)
            raise UsageError(f"There is no /{name}. " + (f"Did you mean /{near[0]}?" if near else "See /help."))
        elif text.startswith("!"):
            await self._run_command(text.removeprefix("!").removeprefix("!"), unconfined=text.startswith("!!"))
        elif text:
            await self._ask(text)

    async def _ask(self, text: str) -> None:
        workspace, files = self._workspace, inputs.mentioned(text, self._workspace.folder)
        await self._drive(
            lambda options: workspace.run(
                text, after=self._last, attach=files, agent=self._agent, plan=self._is_planning, **options
            )
        )

    async def _run_command(self, command: str, *, unconfined: bool) -> None:
        conversations = self._workspace.conversations
        await self._drive(
            lambda options: conversations.run_command(command, after=self._last, unconfined=unconfined, **options)
        )

    async def _drive(self, work: Work, how: RunFlags | None = None) -> None:
        workspace, display = self._workspace, Display(diff_of=self._workspace.conversations.diff_of)
        was_tainted = bool(self._last and self._last.trust < Trust.MEDIUM)
        self._last = run = await watched(workspace, work, how or self._how, display, self._automation, keep_jobs=True)
        self._spent[run.id] = run.usage
        for attempt in run.inner.values() if run.contract.command else ():
            if attempt.by == "owner" and attempt.result:
                say((attempt.result.whole or attempt.result.text).removeprefix("Error: "))
        if run.status is Status.CANCELLED:
            say("Stopped. Say what to do instead, or /resume.", "yellow")
        elif run.status is Status.WAITING:
            say("It waits. /resume asks again, and a new message withdraws the call.", "yellow")
        else:
            patches = chat_review.patches_to_ask_about(workspace, run)
            display.finish(run, "/resume", asked_next=[proposal.id for proposal, _ in patches])
            if run.trust < Trust.MEDIUM and not was_tainted:
                say("This conversation is now tainted. /trust shows why, and /clean goes on without that.", "dim")
            for proposal, diff in patches:
                await chat_review.ask_about_patch(workspace, proposal, diff)

    async def _notices(self, argument: str) -> None:
        """Show the briefs, reminders and warnings that came while you were away."""
        if not print_notices(self._workspace):
            say("There is nothing new.", "dim")

    def _turns(self) -> list[Run]:
        """Newest first."""
        return self._workspace.conversations.turns(self._last)[::-1] if self._last else []

    async def _plan(self, argument: str) -> None:
        """Turn plan mode on or off. In it the agent only reads, and answers with a plan."""
        self._is_planning = bool(argument) or not self._is_planning
        say("Plan mode is on: it only reads. /plan ends it." if self._is_planning else "Plan mode is off.", "dim")
        if argument:
            await self._ask(argument)

    async def _diff(self, argument: str) -> None:
        """Show all that this conversation has changed."""
        chat_review.show_diff(self._workspace, self._last)

    async def _jobs(self, argument: str) -> None:
        """List the background jobs. /jobs N shows one's output, and /jobs stop N ends it."""
        say(self._workspace.conversations.answer_jobs_command(self._last, argument))

    async def _trust(self, argument: str) -> None:
        """Show what is tainted, and confirm it: /trust [PATH]."""
        await chat_review.review_trust(self._workspace, self._last, argument.removeprefix("confirm").strip())

    async def _compact(self, argument: str) -> None:
        """Replace the conversation so far with a summary: /compact [WHAT TO KEEP]."""
        last = self._last
        if not last:
            raise UsageError("This conversation has not begun.")
        await self._drive(lambda options: self._workspace.conversations.compact(last, argument, **options))

    async def _new(self, argument: str) -> None:
        """Start a new conversation."""
        await self._ended()
        self._last = None
        say("A new conversation.", "dim")

    async def _ended(self) -> None:
        """Stop the conversation's jobs, and have the curator file what it remembered, if anything."""
        if self._last:
            for job in self._workspace.conversations.stop_jobs(self._last):
                say(f"Stopped job {job.number} ({one_line(job.command, 60)}).", "dim")
            with suppress(Interrupted):
                print_kept(await interruptible(self._workspace.memory.promote(self._last, model=self._how.model)))

    async def _remember(self, argument: str) -> None:
        """Keep a fact for later conversations: /remember TEXT."""
        await self._drive(lambda options: self._workspace.run(f"/remember {argument}", after=self._last, **options))

    async def _forget(self, argument: str) -> None:
        """Erase a fact for good, after showing what would go: /forget WORDS."""
        erasure = await choose_erasure(self._workspace.memory, argument)
        if not (erasure and print_erasure(erasure)):
            return
        if await prompts.agrees(FOR_GOOD):
            self._workspace.memory.forget(erasure)
            say("Forgotten.")
        else:
            say("Nothing was changed.")

    async def _good(self, argument: str) -> None:
        """Keep the last answer as one to live up to."""
        say(await self._workspace.tending.judge(self._last, True, argument), "dim")

    async def _bad(self, argument: str) -> None:
        """Keep it as a failure to learn from: /bad WHY."""
        say(await self._workspace.tending.judge(self._last, False, argument), "dim")

    async def _model(self, argument: str) -> None:
        """Show the model, or change it: /model NAME."""
        if argument:
            settings = settings_file.load(self._layout.settings)
            resolve(names_for(argument, settings)[0], settings)
            self._how = replace(self._how, model=argument)
        say(f"The model is {', then '.join(self._model_names())}.")

    async def _cost(self, argument: str) -> None:
        """Show what this conversation has used."""
        turns = self._turns()
        say(f"{counted(len(turns), 'turn')} · {wording.spent(sum((run.usage for run in turns), Usage()))}")

    async def _context(self, argument: str) -> None:
        """Show what the model sees, and why."""
        if not self._last:
            raise UsageError("This conversation has not begun.")
        print_account(self._workspace.context(self._last))

    async def _clean(self, argument: str) -> None:
        """Go on without the pages, mail and the like that lowered this conversation's trust."""
        if self._last:
            running = [job for job in self._workspace.conversations.jobs(self._last) if job.running]
            self._workspace.clean(self._last)
            if running and not self._workspace.conversations.jobs(self._last):
                say(f"Stopped {counted(len(running), 'job')}, since tainted commands had shared the shell.", "dim")
        say("The conversation now holds nothing below MEDIUM.", "dim")

    async def _undo(self, argument: str) -> None:
        """Put back the files that the last turn changed."""
        if not (run := next((run for run in self._turns() if run.can_be_undone), None)):
            raise UsageError("This conversation has no changes to undo.")
        print_undo(self._workspace.undo(run), self._workspace.folder, run)

    async def _resume(self, argument: str) -> None:
        """Carry on with a stopped turn: /resume [--max-steps N]. Else, or with /resume list, pick a conversation."""
        is_unfinished = self._last and self._last.status is not Status.DONE
        if not argument.startswith("-") and (argument or not is_unfinished):
            return await self._switch_conversation(argument)
        if not is_unfinished:
            raise UsageError("This conversation has nothing to resume.")
        limits = re.findall(r"--max-(steps|tokens|usd|minutes)[ =](\d+(?:\.\d+)?)", argument)
        if argument and not limits:
            raise UsageError("Write a limit as in /resume --max-steps 200.")
        how = replace(self._how, **{f"max_{name}": float(value) for name, value in limits})  # type: ignore[arg-type]
        return await self._drive(lambda options: self._workspace.resume(self._last, **options), how)

    async def _switch_conversation(self, named: str) -> None:
        workspace = self._workspace
        if named in ("", "list"):
            chosen = await chat_review.pick_conversation(workspace, self._last)
        else:
            chosen = workspace.conversations.last_turn(named)
        if not chosen:
            return
        await self._ended()
        self._last = chosen
        say(f"Going on from: {one_line(self._turns()[-1].contract.intent, 70)}", "dim")
        if chosen.answer:
            say(one_line(chosen.answer, 300), "dim")
        elif chosen.status is not Status.DONE:
            say(f"That turn is {chosen.status}. /resume carries on with it.", "yellow")

    async def _help(self, argument: str) -> None:
        """Show this."""
        print_table(("command", "what it does"), ((f"/{name}", about) for name, about in self._menu().items()))
        say(KEYS, "dim")

    async def _exit(self, argument: str) -> None:
        """Leave."""
        raise EOFError

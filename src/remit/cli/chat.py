"""The terminal chat. Each turn is a run that continues the one before."""

import difflib
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from prompt_toolkit.application import run_in_terminal

from remit.api.clients import typed_answers
from remit.api.for_console.patch_review import PatchQueries
from remit.api.search_preparation import preparing_search
from remit.api.setup import locate_and_configure
from remit.api.waiting import Questions
from remit.api.workspace import Workspace
from remit.cli import chat_review, inputs, questions
from remit.cli.chat_reminders import showing_reminders
from remit.cli.commands.actions import print_notices
from remit.cli.commands.memory import CANNOT_BE_UNDONE, choose_erasure, print_erasure, print_kept
from remit.cli.commands.runs import print_undo
from remit.cli.commands.search import print_context
from remit.cli.options import Automation, RunFlags
from remit.cli.run_display import Work, run_with_display
from remit.cli.ui import prompts
from remit.cli.ui.line_editor import create_editor
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import Interrupted, print_error, print_table, run_interruptibly, say
from remit.core.contract import TERMINAL
from remit.core.errors import RemitError, UsageError
from remit.core.events import Status
from remit.core.formatting import counted, one_line
from remit.core.model import Usage
from remit.core.run import Run
from remit.core.trust import Trust
from remit.present import slash_commands, wording

KEYS = """
Enter sends. Alt-Enter, or \\ before Enter, starts a new line. @FILE attaches a file. /SKILL runs a skill.
!COMMAND runs in the conversation's sandbox, and !!COMMAND with your own rights. The model sees the output.
Ctrl-C stops a step; what you type next steers it. Ctrl-R searches what you typed before. Ctrl-D leaves."""


async def _say_aside(text: str) -> None:
    """Print a line above what the owner is typing."""
    await run_in_terminal(lambda: say(text, "dim"))


class Chat:
    def __init__(
        self,
        workspace: Workspace,
        run_flags: RunFlags,
        last: Run | None,
        agent: str | None = None,
        *,
        container: bool = False,
    ) -> None:
        self._workspace = workspace
        self._run_flags = run_flags
        self._last = last
        self._agent = agent
        self._automation = Automation(container=container)
        self._is_planning = False
        self._layout = locate_and_configure.find(workspace.path)
        self._skills: list[str] | None = None
        self._spent: dict[str, Usage] = {}  # by run, since the chat was opened
        # The handler of /NAME is the method `_slash_NAME`. It gets the rest of the line.
        self._commands: dict[str, Callable[[str], Awaitable[None]]] = {
            name: getattr(self, f"_slash_{name}") for name in slash_commands.offered_in("terminal")
        }

    def _commands_and_skills(self) -> dict[str, str]:
        """Return the help of all that may follow a slash. The skills are listed once for each input."""
        if self._skills is None:
            self._skills = self._workspace.library.skill_names()
        commands = slash_commands.offered_in("terminal")
        return commands | {name: "a skill" for name in self._skills if name not in commands}

    def _model_names(self) -> tuple[str, ...]:
        choice = self._run_flags.model or (self._last.choice if self._last else None)
        return locate_and_configure.model_names(choice, locate_and_configure.load_settings(self._layout))

    def _greet(self) -> None:
        say(f"Remit · {self._model_names()[0]} · {self._workspace.folder} · /help", "dim")
        if self._last:
            say(f"Going on from: {one_line(self._last.contract.intent, 70)}", "dim")
        count = len(self._workspace.approvals()) + len(PatchQueries(self._workspace).pending())
        if count:
            say(f"Waiting for you: {counted(count, 'question')}. See /waiting.", "yellow")
        notices = self._workspace.oversight.notices()
        if notices:
            say(f"While you were away: {counted(len(notices), 'notice')}. See /notices.", "yellow")

    async def run(self) -> None:
        """Read and answer input until the owner leaves."""
        self._greet()
        folder = self._workspace.folder
        secrets = self._workspace.conversations.secrets()
        session = create_editor(self._layout.state / "typed", secrets, self._commands_and_skills, folder, self._prompt)
        async with self._workspace, showing_reminders(self._workspace), preparing_search(self._workspace, _say_aside):
            while True:
                try:
                    await self._handle_input((await session.prompt_async()).strip())
                except KeyboardInterrupt:
                    if not session.default_buffer.text:
                        say("Ctrl-D or /exit leaves.", "dim")
                except EOFError:
                    await self._end_conversation()
                    break
                except Interrupted as interruption:
                    if interruption.fatal:
                        raise
                except RemitError as error:
                    print_error(str(error))
        if self._spent:
            total = sum(self._spent.values(), Usage())
            say(f"{counted(len(self._spent), 'turn')} · {wording.format_usage(total)} · `remit -c` continues", "dim")

    def _prompt(self) -> str:
        return "plan> " if self._is_planning else "> "

    async def _handle_input(self, text: str) -> None:
        self._skills = None
        slash = re.fullmatch(r"/([\w:.-]+)(?:\s+(.*))?", text, re.S)
        command = slash_commands.resolve(slash[1], "terminal") if slash else None
        if slash and command:
            await self._commands[command](slash[2] or "")
        elif slash and slash[1] not in self._commands_and_skills():
            near = difflib.get_close_matches(slash[1], self._commands_and_skills(), n=1)
            advice = f"Did you mean /{near[0]}?" if near else "See /help."
            raise UsageError(f"There is no /{slash[1]}. {advice}")
        elif text.startswith("!"):
            await self._run_command(text.removeprefix("!").removeprefix("!"), unconfined=text.startswith("!!"))
        elif meant := typed_answers.questions_meant_by(self._workspace, text, self._last):
            say(typed_answers.STILL_WAITS, "yellow")
            await self._ask_questions(meant)
        elif text:
            await self._ask(text)

    async def _ask(self, text: str) -> None:
        workspace = self._workspace
        files = inputs.find_mentioned_files(text, self._workspace.folder)
        await self._run_turn(
            lambda options: workspace.run(
                text,
                after=self._last,
                attach=files,
                agent=self._agent,
                plan=self._is_planning,
                channel=TERMINAL,
                **options,
            )
        )

    async def _run_command(self, command: str, *, unconfined: bool) -> None:
        conversations = self._workspace.conversations
        await self._run_turn(
            lambda options: conversations.run_command(command, after=self._last, unconfined=unconfined, **options)
        )

    async def _run_turn(self, work: Work, run_flags: RunFlags | None = None) -> None:
        workspace = self._workspace
        display = Display(diff_of=self._workspace.conversations.diff_of)
        was_tainted = bool(self._last and self._last.trust < Trust.MEDIUM)
        self._last = run = await run_with_display(
            workspace, work, run_flags or self._run_flags, display, self._automation, keep_jobs=True
        )
        self._spent[run.id] = run.usage
        if run.contract.command:
            for call in run.inner.values():
                if call.by == "owner" and call.result:
                    say((call.result.whole or call.result.text).removeprefix("Error: "))
        if run.status is Status.CANCELLED:
            say("Stopped. Say what to do instead, or /resume.", "yellow")
        elif run.status is Status.WAITING:
            say("The call is still waiting. /resume asks again, and a new message withdraws the call.", "yellow")
        else:
            left = workspace.waiting.left_by(run)
            display.finish(run, "/resume", asked_next=run.patches)
            if run.trust < Trust.MEDIUM and not was_tainted:
                say("This conversation is now tainted. /trust shows why, and /clean goes on without that.", "dim")
            await self._ask_questions(left)

    async def _ask_questions(self, asked: Questions) -> None:
        """Ask about what waits. An answer to this conversation's own call goes on with its turn."""
        own = [approval for approval in asked.approvals if self._last and approval.run == self._last.id]
        cards = asked.cards
        if own:
            await self._run_turn(lambda options: self._workspace.resume(self._last, **options))
            still_open = {card.key for card in self._workspace.waiting.all().cards} if cards else set()
            cards = [card for card in cards if card.key in still_open]
        others = Questions([approval for approval in asked.approvals if approval not in own], cards)
        if await questions.ask_all(self._workspace, others, self._resume_other_run):
            say("That still waits. /waiting asks again.", "dim")

    async def _resume_other_run(self, work: Work) -> None:
        display = Display(diff_of=self._workspace.conversations.diff_of)
        run = await run_with_display(self._workspace, work, self._run_flags, display, self._automation, keep_jobs=False)
        display.finish(run, None)

    async def _slash_waiting(self, argument: str) -> None:
        waiting = self._workspace.waiting.all()
        if waiting:
            say(f"{counted(len(waiting), 'question')}, one after another.", "dim")
            await self._ask_questions(waiting)
        else:
            say("Nothing waits for you.", "dim")

    async def _slash_notices(self, argument: str) -> None:
        if not print_notices(self._workspace):
            say("There is nothing new.", "dim")

    def _turns_newest_first(self) -> list[Run]:
        """List this conversation's turns."""
        return self._workspace.conversations.turns(self._last)[::-1] if self._last else []

    async def _slash_plan(self, argument: str) -> None:
        self._is_planning = bool(argument) or not self._is_planning
        say("Plan mode is on: it only reads. /plan ends it." if self._is_planning else "Plan mode is off.", "dim")
        if argument:
            await self._ask(argument)

    async def _slash_diff(self, argument: str) -> None:
        chat_review.show_diff(self._workspace, self._last)

    async def _slash_jobs(self, argument: str) -> None:
        say(self._workspace.conversations.answer_jobs_command(self._last, argument))

    async def _slash_trust(self, argument: str) -> None:
        await chat_review.review_trust(self._workspace, self._last, argument.removeprefix("confirm").strip())

    async def _slash_compact(self, argument: str) -> None:
        last = self._last
        if not last:
            raise UsageError("This conversation has not begun.")
        await self._run_turn(lambda options: self._workspace.conversations.compact(last, argument, **options))

    async def _slash_new(self, argument: str) -> None:
        await self._end_conversation()
        self._last = None
        say("A new conversation.", "dim")

    async def _end_conversation(self) -> None:
        """Stop the conversation's jobs, and have the curator file what it remembered, if anything."""
        if self._last:
            for job in self._workspace.conversations.stop_jobs(self._last):
                say(f"Stopped job {job.number} ({one_line(job.command, 60)}).", "dim")
            with suppress(Interrupted):
                print_kept(
                    await run_interruptibly(
                        self._workspace.memory.promote(self._last, only_if_noted=True, model=self._run_flags.model)
                    )
                )

    async def _slash_remember(self, argument: str) -> None:
        await self._run_turn(lambda options: self._workspace.run(f"/remember {argument}", after=self._last, **options))

    async def _slash_forget(self, argument: str) -> None:
        erasure = await choose_erasure(self._workspace.memory, argument)
        if not (erasure and print_erasure(erasure)):
            return
        if await prompts.confirm(CANNOT_BE_UNDONE):
            self._workspace.memory.forget(erasure)
            say("Forgotten.")
        else:
            say("Nothing was changed.")

    async def _slash_good(self, argument: str) -> None:
        say(await self._workspace.tending.judge(self._last, True, argument), "dim")

    async def _slash_bad(self, argument: str) -> None:
        say(await self._workspace.tending.judge(self._last, False, argument), "dim")

    async def _slash_model(self, argument: str) -> None:
        if argument:
            settings = locate_and_configure.load_settings(self._layout)
            locate_and_configure.check_model(locate_and_configure.model_names(argument, settings)[0], settings)
            self._run_flags = replace(self._run_flags, model=argument)
        say(f"The model is {', then '.join(self._model_names())}.")

    async def _slash_setup(self, argument: str) -> None:
        from remit.cli.guided_setup import guide

        await run_interruptibly(guide(self._workspace, argument.split()))

    async def _slash_cost(self, argument: str) -> None:
        turns = self._turns_newest_first()
        say(f"{counted(len(turns), 'turn')} · {wording.format_usage(sum((run.usage for run in turns), Usage()))}")

    async def _slash_context(self, argument: str) -> None:
        if not self._last:
            raise UsageError("This conversation has not begun.")
        print_context(self._workspace.context(self._last))

    async def _slash_clean(self, argument: str) -> None:
        if self._last:
            running = [job for job in self._workspace.conversations.jobs(self._last) if job.running]
            self._workspace.clean(self._last)
            if running and not self._workspace.conversations.jobs(self._last):
                say(f"Stopped {counted(len(running), 'job')}, since tainted commands had shared the shell.", "dim")
        say(slash_commands.CLEANED, "dim")

    async def _slash_undo(self, argument: str) -> None:
        run = self._workspace.conversations.turn_to_undo(self._last)
        print_undo(self._workspace.undo(run), self._workspace.folder, run)

    async def _slash_resume(self, argument: str) -> None:
        is_unfinished = self._last and self._last.status is not Status.DONE
        if not argument.startswith("-") and (argument or not is_unfinished):
            await self._switch_conversation(argument)
            return
        if not is_unfinished:
            raise UsageError("This conversation has nothing to resume.")
        limits = re.findall(r"--max-(steps|tokens|usd|minutes)[ =](\d+(?:\.\d+)?)", argument)
        if argument and not limits:
            raise UsageError("Write a limit as in /resume --max-steps 200.")
        run_flags = replace(self._run_flags, **{f"max_{name}": float(value) for name, value in limits})  # type: ignore[arg-type]
        await self._run_turn(lambda options: self._workspace.resume(self._last, **options), run_flags)

    async def _switch_conversation(self, named: str) -> None:
        workspace = self._workspace
        if named in ("", "list"):
            chosen = await chat_review.pick_conversation(workspace, self._last)
        else:
            chosen = workspace.conversations.last_turn(named)
        if not chosen:
            return
        await self._end_conversation()
        self._last = chosen
        say(f"Going on from: {one_line(self._turns_newest_first()[-1].contract.intent, 70)}", "dim")
        if chosen.answer:
            say(one_line(chosen.answer, 300), "dim")
        elif chosen.status is not Status.DONE:
            say(f"That turn is {chosen.status}. Use /resume to resume it.", "yellow")

    async def _slash_help(self, argument: str) -> None:
        print_table(
            ("command", "what it does"),
            ((f"/{name}", text) for name, text in slash_commands.offered_in("terminal").items()),
        )
        say(KEYS, "dim")

    async def _slash_exit(self, argument: str) -> None:
        raise EOFError

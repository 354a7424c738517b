"""The chat. Each turn is a run that continues the one before."""

import difflib
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from remit.api import wording
from remit.api.wording import one_line
from remit.api.workspace import Workspace
from remit.cli import asking, inputs
from remit.cli.actions import print_notices
from remit.cli.display import Display
from remit.cli.editor import editor
from remit.cli.finding import print_account
from remit.cli.looking import print_undo
from remit.cli.memory import print_kept
from remit.cli.options import How
from remit.cli.running import Work, watched
from remit.cli.terminal import Interrupted, complain, interruptible, print_table, say
from remit.core.errors import RemitError, UsageError
from remit.core.events import Status
from remit.core.model import Usage
from remit.core.run import Run
from remit.core.words import counted
from remit.engine.patches import Proposal
from remit.models.endpoints import resolve
from remit.models.roster import names_for
from remit.store import settings_file
from remit.store.layout import Layout
from remit.store.skill_folders import discover

KEYS = """
Enter sends. Alt-Enter, or \\ before Enter, starts a new line. @FILE attaches a file. /SKILL runs a skill.
Ctrl-C stops a step; what you type next steers it. Ctrl-R searches what you typed before. Ctrl-D leaves."""


class Chat:
    def __init__(self, workspace: Workspace, how: How, last: Run | None, agent: str | None = None) -> None:
        self._workspace, self._how, self._last = workspace, how, last
        self._agent = agent
        self._layout = Layout(workspace.path)
        self._skills: dict[str, str] | None = None
        self._spent: dict[str, Usage] = {}  # by run, since the chat was opened
        self._commands: dict[str, Callable[[str], Awaitable[None]]] = {
            "new": self._new,
            "remember": self._remember,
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
        session = editor(self._layout.state / "typed", self._slashes, self._workspace.folder)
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

    async def _take(self, text: str) -> None:
        slash, self._skills = re.fullmatch(r"/([\w:.-]+)(?:\s+(.*))?", text, re.S), None
        name = slash and {"quit": "exit", "clear": "new"}.get(slash[1], slash[1])
        if slash and name in self._commands:
            await self._commands[name](slash[2] or "")
        elif slash and slash[1] not in self._slashes():
            near = difflib.get_close_matches(slash[1], self._slashes(), n=1)
            raise UsageError(f"There is no /{name}. " + (f"Did you mean /{near[0]}?" if near else "See /help."))
        elif text:
            files = inputs.mentioned(text, self._workspace.folder)
            await self._drive(
                lambda options: self._workspace.run(text, after=self._last, attach=files, agent=self._agent, **options)
            )

    async def _drive(self, work: Work, how: How | None = None) -> None:
        display = Display()
        self._last = run = await watched(self._workspace, work, how or self._how, display)
        self._spent[run.id] = run.usage
        if run.status is Status.CANCELLED:
            say("Stopped. Say what to do instead, or /resume.", "yellow")
        elif run.status is Status.WAITING:
            say("It waits. /resume asks again, and a new message withdraws the call.", "yellow")
        else:
            triggers = self._proposed_triggers(run)
            display.finish(run, "/resume", asked_next=[proposal.id for proposal, _ in triggers])
            for proposal, diff in triggers:
                await self._confirm(proposal, diff)

    def _proposed_triggers(self, run: Run) -> list[tuple[Proposal, str]]:
        return [
            (proposal, diff)
            for proposal, diff in map(self._workspace.oversight.patch, run.patches)
            if proposal.status == "pending" and Path(proposal.patch.target).parent == self._workspace.path / "triggers"
        ]

    async def _confirm(self, proposal: Proposal, diff: str) -> None:
        """A reminder that waits in a list would not remind."""
        asking.print_preview(diff, stderr=True)
        if not await asking.agrees(f"{one_line(proposal.patch.hypothesis, 200)}\nSet it? [y]es or [n]o: "):
            return say(f"It is not set. `remit patches accept {proposal.id}` would set it.", "dim")
        self._workspace.oversight.accept(proposal.id)
        if self._workspace.triggers.served:
            return say("It is set.", "dim")
        return say("It is set. It fires only while `remit serve` runs, and that is not running.", "yellow")

    async def _notices(self, argument: str) -> None:
        """Show the briefs, reminders and warnings that came while you were away."""
        if not print_notices(self._workspace):
            say("There is nothing new.", "dim")

    def _turns(self) -> list[Run]:
        """Newest first."""
        turns = [self._workspace.get(self._last)] if self._last else []
        while turns and turns[-1].previous:
            turns.append(self._workspace.get(turns[-1].previous))
        return turns

    async def _new(self, argument: str) -> None:
        """Start a new conversation."""
        await self._ended()
        self._last = None
        say("A new conversation.", "dim")

    async def _ended(self) -> None:
        """The curator files what the conversation remembered. It calls no model if there is nothing."""
        if self._last:
            with suppress(Interrupted):
                print_kept(await interruptible(self._workspace.memory.promote(self._last, model=self._how.model)))

    async def _remember(self, argument: str) -> None:
        """Keep a fact for later conversations: /remember TEXT."""
        await self._drive(lambda options: self._workspace.run(f"/remember {argument}", after=self._last, **options))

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
            self._workspace.clean(self._last)
        say("The conversation now holds nothing below MEDIUM.", "dim")

    async def _undo(self, argument: str) -> None:
        """Put back the files that the last turn changed."""
        if not (run := next((run for run in self._turns() if run.changes), None)):
            raise UsageError("This conversation has no changes to undo.")
        print_undo(self._workspace.undo(run), self._workspace.folder, run)

    async def _resume(self, argument: str) -> None:
        """Carry on with a stopped turn: /resume [--max-steps N]."""
        if not self._last or self._last.status is Status.DONE:
            raise UsageError("This conversation has nothing to resume.")
        limits = re.findall(r"--max-(steps|tokens|usd|minutes)[ =](\d+(?:\.\d+)?)", argument)
        if argument and not limits:
            raise UsageError("Write a limit as in /resume --max-steps 200.")
        how = replace(self._how, **{f"max_{name}": float(value) for name, value in limits})  # type: ignore[arg-type]
        await self._drive(lambda options: self._workspace.resume(self._last, **options), how)

    async def _help(self, argument: str) -> None:
        """Show this."""
        print_table(("command", "what it does"), ((f"/{name}", about) for name, about in self._menu().items()))
        say(KEYS, "dim")

    async def _exit(self, argument: str) -> None:
        """Leave."""
        raise EOFError

"""The guided set-up on a terminal. The steps themselves are in `api/setup/steps.py`."""

import asyncio
import sys
from collections.abc import Awaitable, Sequence
from typing import Any, TypeVar

from prompt_toolkit import PromptSession
from prompt_toolkit.application import Application
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import FormattedTextControl, Layout, Window
from prompt_toolkit.output import create_output

from remit.api.setup import first_start, search_by_meaning, steps
from remit.api.setup.session import Restarted, Session, Skipped
from remit.api.workspace import Workspace
from remit.cli.ui.picker import ESCAPE_SECONDS, Picker
from remit.cli.ui.terminal import Interrupted, print_plain, say
from remit.core.errors import RemitError
from remit.core.formatting import visible
from remit.core.setup_step import Answers, Choice, Question, SetupStep

T = TypeVar("T")
_NONE = "-"  # empties an optional answer that has a default
_AFTER_FAILURE = (Choice("again", "Try again"), Choice("restart", "Start this step over"), Choice("skip", "Skip it"))
_WHEN_ON = (Choice("skip", "Keep it"), Choice("run", "Change it"), Choice("off", "Turn it off"))
_WHEN_OFF = (Choice("run", "Set it up"), Choice("skip", "Skip it"))


def _leaving_keys() -> KeyBindings:
    keys = KeyBindings()
    keys.add("escape", eager=True)(lambda event: event.app.exit(exception=Skipped()))
    for key in ("c-c", "c-d"):
        keys.add(key)(lambda event: event.app.exit(exception=Interrupted(fatal=False)))
    return keys


async def _pick(label: str, choices: Sequence[Choice], default: str = "") -> Choice:
    return (await Picker(label, choices, [default], many=False).run(_leaving_keys()))[0]


async def _ask_line(question: Question) -> str:
    """Read a line. The default is shown but not typed in, so that typing replaces it."""
    default = str(question.default)
    placeholder = default
    if default and question.optional:
        placeholder = f"{default} ({_NONE} for none)"
    session: PromptSession[str] = PromptSession(
        [("bold", f"{question.label}: ")],
        is_password=question.kind == "secret",
        placeholder=[("fg:ansibrightblack", visible(placeholder))],
        key_bindings=_leaving_keys(),
        erase_when_done=True,
        output=create_output(sys.stderr),
    )
    session.app.ttimeoutlen = ESCAPE_SECONDS
    typed = (await session.prompt_async(handle_sigint=False)).strip()
    if typed == _NONE and question.optional:
        return ""
    return typed or default


class TerminalScreen:
    """The set-up's `Screen` on a terminal."""

    _waiting: Application[None] | None = None  # draws the line that says what is being waited for

    async def ask(self, questions: Sequence[Question], problem: str) -> Answers:
        if problem:
            say(problem, "red", stderr=True)
            choice = await _pick("What now", _AFTER_FAILURE)
            if choice.value != "again":
                raise Restarted if choice.value == "restart" else Skipped
        return {question.name: await self._ask_one(question) for question in questions}

    async def _ask_one(self, question: Question) -> Any:
        if question.hint:
            say(question.hint, "dim", stderr=True)
        answer: Any
        if question.kind == "one":
            choice = await _pick(question.label, question.choices, str(question.default))
            answer, shown = choice.value, choice.label
        elif question.kind == "many":
            chosen = await Picker(question.label, question.choices, question.default, many=True).run(_leaving_keys())
            answer = [choice.value for choice in chosen]
            shown = ", ".join(answer)
        else:
            answer = shown = await _ask_line(question)
        if question.kind == "secret" and answer:
            shown = "********"
        say(f"{question.label}: {shown or _NONE}", stderr=True)
        return answer

    def say(self, text: str, link: str) -> None:
        if self._waiting and self._waiting.is_running:
            self._waiting.renderer.erase()
            self._waiting.invalidate()
        say(text, stderr=True)
        if link:
            print_plain(visible(link))

    async def wait_for(self, text: str, work: Awaitable[T]) -> T:
        line = Window(FormattedTextControl(f"{visible(text)}… (Esc skips)"), dont_extend_height=True, wrap_lines=True)
        application: Application[None] = Application(
            Layout(line), key_bindings=_leaving_keys(), erase_when_done=True, output=create_output(sys.stderr)
        )
        application.ttimeoutlen = ESCAPE_SECONDS
        self._waiting = application
        task = asyncio.ensure_future(work)

        def leave(_: object) -> None:
            if application.is_running and not application.is_done:
                application.exit()

        try:
            await application.run_async(pre_run=lambda: task.add_done_callback(leave), handle_sigint=False)
            return task.result()
        finally:
            task.cancel()


async def _visit(session: Session, step: SetupStep, heading: str, *, was_named: bool, is_begun: bool) -> bool:
    """Show a step's state, and do what the owner wants with it. Return False if that failed.

    A step `is_begun` if flags have answered some of its questions.
    """
    state = step.read_state(session)
    say(f"\n{heading}", "bold", stderr=True)
    say(f"{step.purpose}\nNow: {state.text}", "dim", stderr=True)
    try:
        action = "run"
        if state.is_on and not is_begun:
            action = (await _pick(step.title, _WHEN_ON, "run" if was_named else "skip")).value
        elif not (was_named or step.recommended):
            action = (await _pick(step.title, _WHEN_OFF, "skip")).value
        if action == "off":
            await session.turn_off(step)
        elif action == "skip" or not await session.run(step):
            raise Skipped
    except Skipped:
        if not step.read_state(session).is_on:
            say(f"Skipped. For later: `remit setup {step.name}`", "dim", stderr=True)
        return True
    except RemitError as error:
        say(str(error), "red", stderr=True)
        return False
    say(f"✓ {step.title}: {step.read_state(session).text}", "green", stderr=True)
    return True


def fetch_embedding_model(workspace: Workspace) -> None:
    news = search_by_meaning.start(workspace)
    if news:
        say(news, "dim", stderr=True)


async def guide(workspace: Workspace, names: Sequence[str] = (), given: Answers | None = None) -> bool:
    """Lead through the named steps, or through all from where the owner stopped. Return False if one failed."""
    session = Session(workspace, TerminalScreen(), given)
    chosen = [steps.find_step(name) for name in names] or steps.all_steps()
    start = 0
    if not names:
        unfinished = first_start.find_unfinished_step(workspace)
        start = next((index for index, step in enumerate(chosen) if step.name == unfinished), 0)
        say("Set up Remit. Every step is optional: Esc skips one, and Ctrl-C keeps what is done.", stderr=True)
    if start:
        say("Going on where you stopped. For an earlier step, name it: `remit setup model`", "dim", stderr=True)
    fetch_embedding_model(workspace)
    outcomes = []
    try:
        for number, step in enumerate(chosen[start:], start + 1):
            if not names and number > 1:
                first_start.save_progress(workspace, step.name)
            heading = step.title if names else f"{step.title} ({number} of {len(chosen)})"
            outcomes.append(await _visit(session, step, heading, was_named=bool(names), is_begun=bool(given)))
    except Interrupted:
        say("Stopped. What is done is kept, and `remit setup` goes on.", "yellow", stderr=True)
        raise
    if not names:
        first_start.mark_as_set_up(workspace)
        say("\nDone. `remit setup` changes any of this.", stderr=True)
    return all(outcomes)

"""Run the steps of the guided set-up. A front end supplies a `Screen`, and everything else is the same for all."""

import re
import secrets
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from remit.api.workspace import Workspace
from remit.core.base import digest
from remit.core.errors import RemitError, UsageError
from remit.core.secrets import Secrets
from remit.core.setup_step import Answers, Changes, Choice, Question, Secret, SettingKey, SetupStep, WrongAnswerError
from remit.core.threads import in_thread
from remit.store.config import scaffold, settings_file
from remit.store.config.interpolation import first_unset_name
from remit.store.config.settings import Settings
from remit.store.secrets import key_store

T = TypeVar("T")
MAX_ANSWER_LENGTH = 4000


class Skipped(Exception):
    """The owner left the step. What it has saved stays."""


class Restarted(Exception):
    """The owner wants the step's first question again."""


class Screen(Protocol):
    """Where the owner is: a terminal, or the Settings page."""

    async def ask(self, questions: Sequence[Question], problem: str) -> Answers:
        """Show why the last answers failed, if they did, and ask. Raises Skipped or Restarted."""

    def say(self, text: str, link: str) -> None:
        """Show a line, which stays."""

    async def wait_for(self, text: str, work: Awaitable[T]) -> T:
        """Show the text until the work is done. Raises Skipped."""


class Session:
    """The `Setup` that steps get."""

    def __init__(self, workspace: Workspace, screen: Screen, given: Answers | None = None) -> None:
        """A question that has an answer in `given` is not asked."""
        self.workspace = workspace
        self.layout = workspace._runtime.layout
        self._screen = screen
        self._given = given or {}
        self._typed_keys: list[str] = []

    @property
    def settings(self) -> Settings:
        return settings_file.load(self.layout.settings)

    async def run(self, step: SetupStep) -> bool:
        """Take the owner through a step. Return False if they skipped it."""
        self.workspace._runtime.owner_only()
        while True:
            try:
                await step.run(self)
            except Restarted:
                continue
            except Skipped:
                return False
            except RemitError as error:
                raise RemitError(self._mask(str(error))) from None
            return True

    async def turn_off(self, step: SetupStep) -> None:
        self.workspace._runtime.owner_only()
        await in_thread(lambda: step.turn_off(self))

    async def ask(self, *questions: Question) -> Answers:
        async def accept(answers: Answers) -> Answers:
            return answers

        return await self.ask_and_test(questions, accept)

    async def choose(self, label: str, choices: Sequence[Choice], default: str = "") -> str:
        answers = await self.ask(Question("choice", label, "one", choices, default or choices[0].value))
        return str(answers["choice"])

    async def ask_and_test(self, questions: Sequence[Question], test: Callable[[Answers], Awaitable[T]]) -> T:
        asked = [question for question in questions if question.name not in self._given]
        problem = ""
        wrong_question = None
        typed: Answers = {}
        while True:
            shown = [question for question in asked if question.name == wrong_question] or asked
            kept: Answers = typed if wrong_question else {}
            typed = kept | await self._screen.ask(shown, problem)
            self._typed_keys += [typed.get(question.name, "") for question in asked if question.kind == "secret"]
            try:
                answers = {question.name: _check_answer(question, typed.get(question.name, "")) for question in asked}
                return await test(self._given | answers)
            except RemitError as error:
                problem = self._mask(str(error))
                wrong_question = error.question if isinstance(error, WrongAnswerError) else None
            asked = [_with_default(question, typed) for question in asked]

    def say(self, text: str, link: str = "") -> None:
        self._screen.say(self._mask(text), link)

    async def wait_for(self, text: str, work: Awaitable[T]) -> T:
        return await self._screen.wait_for(text, work)

    def _mask(self, text: str) -> str:
        """Mask the keys, since a server may quote the one that it refuses."""
        return Secrets({}, [*self._typed_keys, *self.settings.credentials]).mask(text)

    def preview(self, changes: Changes) -> Settings:
        resolved = self._resolve_secrets(changes)
        values = {key: value.typed if isinstance(value, Secret) else value for key, value in resolved.items()}
        return settings_file.preview(self.layout.settings, values)

    def save(self, changes: Changes) -> None:
        self.preview(changes)  # so that no key is stored for settings that are not valid
        values = self._resolve_secrets(changes)
        scaffold.initialise(self.layout, None, None, None)
        before = set(self._own_key_names())
        for key, value in values.items():
            if isinstance(value, Secret):
                # Under a new name, so that at no moment is the new key set for the old address.
                name = re.sub(r"\W", "_", f"{self._key_prefix}{'_'.join(key)}_{secrets.token_hex(3)}", flags=re.ASCII)
                self.say(f"It is stored in {key_store.store(name, value.typed)}.")
                values[key] = key_store.reference_to(name)
        settings_file.update(self.layout.settings, values)
        for name in before - set(self._own_key_names()):
            with suppress(RemitError):
                key_store.delete(name)

    @property
    def _key_prefix(self) -> str:
        return f"setup_{digest(str(self.layout.root))[:6]}_"

    def _own_key_names(self) -> Iterator[str]:
        """Yield the keys in the settings that set-up stored for this workspace. Any other may be in use elsewhere."""
        written = repr(settings_file.load_as_written(self.layout.settings))
        yield from re.findall(rf"\$\{{keyring:({self._key_prefix}\w+)", written)

    def _resolve_secrets(self, changes: Changes) -> dict[SettingKey, object]:
        """Return the changes with only the secrets that were typed. This keeps a stored key from a new address."""
        current = self.settings.model_dump()
        resolved = dict(changes)
        for key, value in changes.items():
            if not isinstance(value, Secret) or value.typed:
                continue
            stored = _value_at(current, key)
            is_stored = bool(stored) and not first_unset_name(stored)
            has_moved = any(changes.get(place) not in (None, _value_at(current, place)) for place in value.sent_to)
            if is_stored and not has_moved:
                del resolved[key]
            elif value.optional:
                resolved[key] = None
            elif is_stored:
                raise UsageError("The address has changed, so type the key or password again.")
            else:
                raise UsageError("The key or password is missing.")
        return resolved


def _value_at(values: Any, key: SettingKey) -> Any:
    for part in key:
        values = (values or {}).get(part)
    return values


def _check_answer(question: Question, answer: Any) -> Any:
    """Return the answer without stray spaces. Raises UsageError if it is not one that the question takes."""
    offered = [choice.value for choice in question.choices]
    if question.kind == "many":
        return [value for value in offered if value in answer]
    if question.kind == "one":
        if answer not in offered:
            raise UsageError(f"{question.label}: choose one from the list.")
        return answer
    text = answer.strip()
    if not (text or question.optional):
        raise UsageError(f"{question.label}: this is needed.")
    if len(text) > MAX_ANSWER_LENGTH or re.search(r"[\0-\x1f]", text):
        raise UsageError(f"{question.label}: write one line, of at most {MAX_ANSWER_LENGTH:,} characters.")
    if first_unset_name(text):  # it would be filled with a stored key, and sent to whatever address was typed
        raise UsageError(f"{question.label}: type the value itself, and not a ${{NAME}} that stands for it.")
    return text


def _with_default(question: Question, typed: Answers) -> Question:
    if question.kind == "secret":
        return question
    return replace(question, default=typed.get(question.name, question.default))

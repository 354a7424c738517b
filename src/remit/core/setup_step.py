"""How a step of the guided set-up is declared. `remit setup` and the console's Settings page both run it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

from remit.core.errors import UsageError

T = TypeVar("T")
SettingKey = tuple[str, ...]  # ("mail", "imap") is `imap` under [mail]
Changes = Mapping[SettingKey, object]  # None takes a key or a table out
Answers = dict[str, Any]  # by the question's name: a text, or for "many" a list of values


@dataclass(frozen=True)
class Choice:
    """One answer to a question: what is returned, and what the owner sees."""

    value: str
    label: str


@dataclass(frozen=True)
class Question:
    """One thing to ask. A "secret" is never shown, and "one" and "many" are answered from `choices`."""

    name: str
    label: str
    kind: Literal["text", "secret", "one", "many"] = "text"
    choices: Sequence[Choice] = ()
    default: str | Sequence[str] = ""
    hint: str = ""
    optional: bool = False


class WrongAnswerError(UsageError):
    """A test failed because of one answer, so only that question is asked again."""

    def __init__(self, message: str, question: str) -> None:
        super().__init__(message)
        self.question = question


@dataclass(frozen=True)
class Secret:
    """A value among the `Changes` that goes into the key store. The settings get a reference to it.

    With nothing typed, the stored key stays, unless one of the settings that say where it is `sent_to` changes. Then
    it must be typed again, or is dropped if it is `optional`.
    """

    typed: str = field(repr=False)
    sent_to: Sequence[SettingKey]
    optional: bool = False


@dataclass(frozen=True)
class StepState:
    """How a step stands now."""

    is_on: bool
    text: str  # for the owner, so it never holds a key


class Setup(Protocol):
    """What a step uses to talk to the owner, and to save their answers."""

    workspace: Any
    layout: Any

    @property
    def settings(self) -> Any:
        """The settings as they are now."""

    async def ask(self, *questions: Question) -> Answers:
        """Ask the questions together."""

    async def ask_and_test(self, questions: Sequence[Question], test: Callable[[Answers], Awaitable[T]]) -> T:
        """Ask, and return what `test` makes of the answers. If it raises RemitError, show that and ask again."""

    async def choose(self, label: str, choices: Sequence[Choice], default: str = "") -> str:
        """Ask for one of the choices, and return its value."""

    def say(self, text: str, link: str = "") -> None:
        """Tell the owner something, with an address to open if there is one."""

    async def wait_for(self, text: str, work: Awaitable[T]) -> T:
        """Await slow work while the text is shown. The owner can skip the step meanwhile."""

    def preview(self, changes: Changes) -> Any:
        """Return the settings as they would be after the changes, to test them. Nothing is saved."""

    def save(self, changes: Changes) -> None:
        """Write the changes to `remit.toml`, and each `Secret` to the key store."""


@dataclass(frozen=True)
class SetupStep:
    """One step, which the owner reaches with `remit setup NAME` or at `/settings#NAME`."""

    name: str
    title: str
    purpose: str
    position: int  # the built-in steps are at 10, 20, … 80
    read_state: Callable[[Setup], StepState]  # quick, and reaches no server
    run: Callable[[Setup], Awaitable[None]]  # asks, tests and saves
    turn_off: Callable[[Setup], None]  # may block
    recommended: bool = False  # Enter begins it, where it skips the others


def describe_key_field(is_stored: bool, where_to_get_one: str = "") -> str:
    """Return the hint for a question about a key."""
    return "Leave it empty to keep the stored one." if is_stored else where_to_get_one

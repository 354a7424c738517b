"""Something a model can call, and what calling it does to the world."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, Protocol

from remit.core.checks import Check
from remit.core.secrets import Secrets
from remit.core.trust import Trust
from remit.core.view import Image, ToolSpec

REMOTE = "a2a/"  # begins the name of the tool that reaches a remote agent


class Effect(StrEnum):
    NONE = "none"  # changes nothing, and reads nothing that the gate guards
    READ = "read"  # reads the file named by `path`
    WRITE = "write"  # replaces the file named by `path`, undoably
    COMMAND = "command"  # runs `command`
    FETCH = "fetch"  # gets the page at `url`
    ACT = "act"  # code that the owner supplied for the agent to use
    OUTWARD = "outward"  # reaches something that the owner has not vouched for
    DELEGATE = "delegate"  # only makes other calls, or starts a run that does; it goes on from where it got to

    @property
    def repeatable(self) -> bool:
        return self in (Effect.NONE, Effect.READ, Effect.FETCH, Effect.DELEGATE)


@dataclass(frozen=True)
class Output:
    text: str
    ok: bool = True
    trust: Trust = Trust.MEDIUM
    sources: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()
    saw: Mapping[str, str] = field(default_factory=dict)  # path to the hash of the version now known
    outside: bool = False  # it is someone else's own text, so its links may be followed


@dataclass(frozen=True)
class Shown:
    """What a call would do, where its arguments do not say it all."""

    text: str  # for the owner, whose approval is bound to it
    facts: Mapping[str, Any] = field(default_factory=dict)  # that rules can test, as if they were arguments
    trust: Trust = Trust.MEDIUM  # of what it would pass on, which the run may not have read
    in_full: tuple[Path, ...] = ()  # the files whose whole content is in the text, so that approving confirms them


class ToolContext(Protocol):
    """What the engine lends a tool for one call."""

    @property
    def folder(self) -> Path: ...

    @property
    def path(self) -> Path:
        """The resolved `path` argument, exactly as the gate judged it."""

    @property
    def content(self) -> Path:
        """Where that file's content is for this run: elsewhere, if a write to it is staged."""

    @property
    def shown(self) -> str | None:
        """The text of the tool's `shows`, as the gate and the owner judged it."""

    @property
    def now(self) -> datetime:
        """In the owner's time zone."""

    @property
    def secrets(self) -> Secrets:
        """What this run masks."""

    def read_file(self, name: str) -> tuple[Path, bytes]:
        """Another file than `path`, as this run sees it. Raises ToolError unless it may be read without asking."""

    def staged_in(self, folder: Path) -> Mapping[str, int | None]:
        """The sizes of the entries that staged writes add to a folder, by name; None for one that they remove."""

    @property
    def allowance(self) -> int:
        """How many bytes of output the model will be shown."""

    def known_version(self, path: Path) -> str | None:
        """The hash that the file had when this conversation last read or wrote it."""

    def stored(self, handle: str) -> Output:
        """An earlier output of this conversation, whole."""

    def may_read(self, path: Path) -> bool:
        """Whether the gate would let this run read the file without asking."""

    def trust_of(self, path: Path, excerpt: str | None = None) -> Trust:
        """Of the file, or of that much of it."""

    def from_outside(self, path: Path) -> bool:
        """Whether the file is other people's words, untouched by any run."""

    def check_address(self, url: str, *, private: bool) -> None:
        """Raise ToolError unless a fetch that has been admitted may go on to this URL."""

    async def run_command(self) -> Output:
        """Run the `command` argument as the gate admitted it."""

    async def poll_command(self, number: int | None, wait: float | None, *, stop: bool) -> Output:
        """Report on a background job, or with no number list them all."""

    def replace_file(self, before: bytes | None, after: bytes, at_most: Trust = Trust.VERIFIED) -> None:
        """Change the file at `path`, recording first what undo needs. `at_most` is for text that is not the run's."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    effect: Effect
    run: Callable[[dict[str, Any], ToolContext], Awaitable[Output]]
    idempotent: bool = False
    needs: Trust = Trust.UNTRUSTED  # the least trust of a run that may call it
    lasting: str | None = None  # what makes it a thing that cannot be taken back
    item: tuple[str, str] | None = None  # its kind and name in the library, which learns how it does
    asks: str | None = None  # a question for the owner, which no rule answers
    pre: tuple[Check, ...] = ()
    post: tuple[Check, ...] = ()
    effects: str | None = None  # what a call does to the world, with {{argument}} filled in
    short: dict[str, Any] | None = None  # fewer parameters, to list; `use` shows them all
    shows: Callable[[dict[str, Any], ToolContext], Awaitable[Shown]] | None = None  # it may raise ToolError
    names_file: Callable[[dict[str, Any]], str] | None = None  # gives the `path` of a tool that chooses its own
    files: Callable[[dict[str, Any]], list[tuple[Effect, Path]]] | None = None  # what it opens that no argument names

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec(name=self.name, description=self.description, parameters=self.short or self.parameters)


def parameters(required: Mapping[str, Any], optional: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """An object schema. A property given as a string is just its type."""
    fields = {**required, **(optional or {})}
    properties = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in fields.items()}
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}

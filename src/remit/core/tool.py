"""The types of a tool: its definition, its effect, its output, and the context that it runs in."""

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

REMOTE_TOOL_PREFIX = "a2a/"  # the prefix of the name of each tool that reaches a remote agent


class Effect(StrEnum):
    """What a call does to the world. The gate judges a call by its effect."""

    NONE = "none"  # changes nothing, and reads nothing that the gate guards
    READ = "read"  # reads the file named by `path`
    WRITE = "write"  # replaces the file named by `path`, undoably
    COMMAND = "command"  # runs `command`
    FETCH = "fetch"  # gets the page at `url`
    ACT = "act"  # code that the owner supplied for the agent to use
    OUTWARD = "outward"  # reaches something that the owner has not vouched for
    DELEGATE = "delegate"  # only makes other calls, or starts a run that does; it resumes where it stopped

    @property
    def repeatable(self) -> bool:
        """Whether a call that a crash interrupted can safely run again."""
        return self in (Effect.NONE, Effect.READ, Effect.FETCH, Effect.DELEGATE)


@dataclass(frozen=True)
class Output:
    """The result of a call."""

    text: str
    ok: bool = True
    trust: Trust = Trust.MEDIUM
    sources: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()
    saw: Mapping[str, str] = field(default_factory=dict)  # by path, the hash of the version that the model now knows
    outside: bool = False  # the text is someone else's own, so its links may be followed


@dataclass(frozen=True)
class CallPreview:
    """A preview of what a call would do, for a tool whose arguments do not say it all."""

    text: str  # for the owner, whose approval is bound to it
    facts: Mapping[str, Any] = field(default_factory=dict)  # that rules can test, as if they were arguments
    trust: Trust = Trust.MEDIUM  # of what it would pass on, which the run may not have read
    in_full: tuple[Path, ...] = ()  # the files whose whole content is in the text, so that approving confirms them


class ToolContext(Protocol):
    """What a tool can use during one call. The engine implements it."""

    @property
    def folder(self) -> Path:
        """The run's working folder."""

    @property
    def path(self) -> Path:
        """The resolved `path` argument, exactly as the gate judged it."""

    @property
    def content(self) -> Path:
        """Where to read the file at `path`: its staged copy if a write to it is staged, or else `path` itself."""

    @property
    def shown(self) -> str | None:
        """The text of the tool's preview, as the gate and the owner judged it."""

    @property
    def now(self) -> datetime:
        """The time, in the owner's time zone."""

    @property
    def secrets(self) -> Secrets:
        """The secrets that this run masks."""

    def read_file(self, name: str) -> tuple[Path, bytes]:
        """Read a file other than `path`, as this run sees it. Raises ToolError if that would need approval."""

    def staged_in(self, folder: Path) -> Mapping[str, int | None]:
        """Return the size of each entry that staged writes add to a folder, and None for each that they remove."""

    @property
    def allowance(self) -> int:
        """How many bytes of output the model will be shown."""

    def known_version(self, path: Path) -> str | None:
        """Return the hash that the file had when this conversation last read or wrote it."""

    def proposed_content(self) -> bytes | None:
        """Return the file as this run has proposed it, if that patch still waits for the owner."""

    def stored(self, handle: str) -> Output:
        """Return the whole of an earlier output of this conversation."""

    def may_read(self, path: Path) -> bool:
        """Return whether the gate would let this run read the file without asking."""

    def trust_of(self, path: Path, excerpt: str | None = None) -> Trust:
        """Return the trust of the file, or of only this excerpt of it."""

    def from_outside(self, path: Path) -> bool:
        """Return whether the file is other people's words, untouched by any run."""

    def check_address(self, url: str, *, private: bool) -> None:
        """Raise ToolError unless an authorized fetch may continue to this URL."""

    async def run_command(self) -> Output:
        """Run the `command` argument as the gate authorized it."""

    async def poll_command(self, number: int | None, wait: float | None, *, stop: bool) -> Output:
        """Report on a background job, or with no number list them all."""

    def replace_file(self, before: bytes | None, after: bytes, at_most: Trust = Trust.VERIFIED) -> None:
        """Change the file at `path`, after recording what undo needs.

        `at_most` caps the new content's trust, for text that the run did not write itself.
        """


@dataclass(frozen=True)
class Tool:
    """Something that a model can call."""

    name: str
    description: str
    parameters: dict[str, Any]
    effect: Effect
    run: Callable[[dict[str, Any], ToolContext], Awaitable[Output]]
    idempotent: bool = False  # a second call with the same arguments changes nothing more
    needs: Trust = Trust.UNTRUSTED  # the least trust of a run that may call it
    lasting: str | None = None  # why a call cannot be undone, such as "sending"
    item: tuple[str, str] | None = None  # its kind and name in the library, which keeps its track record
    asks: str | None = None  # a question for the owner, which no rule answers
    pre: tuple[Check, ...] = ()  # must hold before a call
    post: tuple[Check, ...] = ()  # must hold after it
    effects: str | None = None  # what a call does to the world, with {{argument}} filled in
    short: dict[str, Any] | None = None  # a shorter schema for the request; `use` shows the whole one
    # Makes the preview of a call, or raises ToolError.
    shows: Callable[[dict[str, Any], ToolContext], Awaitable[CallPreview]] | None = None
    names_file: Callable[[dict[str, Any]], str] | None = None  # gives the `path` of a tool that chooses its own
    files: Callable[[dict[str, Any]], list[tuple[Effect, Path]]] | None = None  # what it opens that no argument names

    @property
    def spec(self) -> ToolSpec:
        """What the model is shown of this tool."""
        return ToolSpec(name=self.name, description=self.description, parameters=self.short or self.parameters)


def parameters(required: Mapping[str, Any], optional: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Build the JSON Schema of a tool's arguments. A property given as a string is just its type."""
    fields = {**required, **(optional or {})}
    properties = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in fields.items()}
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}

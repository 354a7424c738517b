"""Everything that can happen in a run. Cost, resume, audit and every screen are computed from these.

This is a stored format: add types, and fields that have defaults, but never change a meaning.
"""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, ClassVar, Literal, get_args

from remit.core.contract import Contract, Limits
from remit.core.model import Usage
from remit.core.policy import Action, Decision, Rule
from remit.core.record import Record
from remit.core.trust import Trust
from remit.core.view import Call, Image, Piece, ToolSpec

ERASED = "[erased]"


class Status(StrEnum):
    RUNNING = "running"
    INTERRUPTED = "interrupted"  # never recorded: it says "running" and no process is driving it
    WAITING = "waiting"
    DONE = "done"
    FAILED = "failed"
    HALTED = "halted"
    CANCELLED = "cancelled"


class Fact(Record):
    type: ClassVar[str]
    # Stored apart from the chain, by hash, so that they can be erased. Each has a default for that case.
    private: ClassVar[tuple[str, ...]] = ()


class Started(Fact):
    type = "started"
    private = ("contract",)
    contract: Contract = Contract(intent=ERASED)
    previous: str | None = None  # the turn before this one in the conversation


class Driven(Fact):
    """A process takes the run up, for the first time or again, on these terms."""

    type = "driven"
    private = ("rules",)
    model: str
    limits: Limits
    rules: tuple[Rule, ...] = ()
    # What the owner named for this run alone, which a later drive keeps.
    choice: str | None = None
    overrides: dict[str, float] = {}  # noqa: RUF012 (pydantic copies defaults)


class Framed(Fact):
    """The prefix of every later view in the conversation."""

    type = "framed"
    private = ("pieces", "tools")
    pieces: tuple[Piece, ...] = ()
    tools: tuple[ToolSpec, ...] = ()
    per_step: bool = False  # each view holds only the history that matches its step


class Briefed(Fact):
    """What was chosen to go with the request."""

    type = "briefed"
    private = ("pieces",)
    pieces: tuple[Piece, ...] = ()
    window: int = 0
    library: dict[str, tuple[int, int]] = {}  # noqa: RUF012 (by kind: how many there were to choose from, and their tokens)


class Nudged(Fact):
    """The runtime tells the model something between steps."""

    type = "nudged"
    why: str
    text: str


class Replied(Fact):
    type = "replied"
    private = ("text", "calls", "native")
    model: str
    view: str  # the hash of what the model saw
    usage: Usage
    estimate: int = 0  # of that view's tokens
    truncated: bool = False
    interrupted: bool = False  # this is as far as it had streamed; the usage is an estimate
    text: str = ERASED
    calls: tuple[Call, ...] = ()
    native: str | None = None


class Consulted(Fact):
    """A model was asked something on the side, in a context of its own."""

    type = "consulted"
    purpose: str
    model: str
    usage: Usage


class Compacted(Fact):
    """The view was made smaller. What it held stays in the journal, and the model can still find it."""

    type = "compacted"
    private = ("pieces",)
    dropped: int = 0  # this many messages at the start give way to `pieces`
    cleared: tuple[str, ...] = ()  # the results of these calls give way to their handles
    note: str = ""  # what stands in for such a result
    pieces: tuple[Piece, ...] = ()


class Used(Fact):
    """How a skill or tool did for a request. The event's trust is the run's when it chose the item."""

    type = "used"
    private = ("request",)
    item: tuple[str, str]  # kind and name
    served: bool
    request: str = ""


class Described(Fact):
    """A model's description of a skill or tool. It holds while the item has this hash."""

    type = "described"
    private = ("brief", "requests")
    item: tuple[str, str]
    hash: str
    brief: str = ""
    requests: tuple[str, ...] = ()


class Decided(Fact):
    type = "decided"
    private = ("action", "decision")
    call: str
    action: Action | None = None
    decision: Decision | None = None


class Asked(Fact):
    """A call waits for the owner."""

    type = "asked"
    private = ("arguments", "reason", "preview")
    call: str
    tool: str  # the one that would run, also when the call came through `use`
    arguments: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)
    id: str
    binding: str  # a hash of the tool, its arguments and the files that they name
    expires: datetime
    reason: str = ERASED
    preview: str = ERASED


class Answered(Fact):
    type = "answered"
    private = ("note",)
    call: str
    approved: bool
    note: str = ""


class Began(Fact):
    """The intent to act, on disk before the act. It uses up the call's approval."""

    type = "began"
    call: str
    effect: str
    repeatable: bool
    repeats: tuple[str, ...] = ()  # calls that were cut off, and that the owner chose to have repeated by this one


class Changed(Fact):
    """A file is about to be replaced. The hashes name versions in the history; None is no file."""

    type = "changed"
    private = ("path", "new_folders")
    call: str
    before: str | None
    after: str
    path: str = ERASED
    new_folders: tuple[str, ...] = ()


class Finished(Fact):
    type = "finished"
    private = ("text", "whole", "images", "saw")
    call: str
    # "cut" means that it began and was stopped, so nobody knows how much of it happened.
    outcome: Literal["ok", "error", "refused", "skipped", "cut"]
    text: str = ERASED
    whole: str | None = None  # when `text` is only its head and tail
    item: tuple[str, str] | None = None  # the kind and name of the library's item that was used
    images: tuple[Image, ...] = ()
    saw: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)


class Stopped(Fact):
    type = "stopped"
    private = ("reason",)
    status: Status
    breaker: str | None = None
    reason: str = ""


class Undone(Fact):
    type = "undone"
    private = ("paths",)
    paths: tuple[str, ...] = ()


class Erased(Fact):
    """Accounts for payloads that are gone, so that verification can tell erasure from tampering."""

    type = "erased"
    payloads: tuple[str, ...]


Payload = (
    Started | Driven | Framed | Briefed | Nudged | Replied | Decided | Asked | Answered
    | Began | Changed | Finished | Stopped | Undone | Erased | Consulted | Compacted | Used | Described
)  # fmt: skip
PAYLOADS: dict[str, type[Payload]] = {kind.type: kind for kind in get_args(Payload)}


@dataclass(frozen=True, slots=True)
class Event:
    run: str
    sequence: int
    time: datetime
    payload: Payload
    trust: Trust
    sources: tuple[str, ...] = ()

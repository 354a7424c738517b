"""Contracts. Every run starts from one: what is wanted, with which inputs and limits, and how it is checked."""

import re
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from remit.core.base import Record
from remit.core.checks import Check, Checks, as_list
from remit.core.client_token import Caller, CallerProtocol
from remit.core.grant import Narrowing
from remit.core.trust import Level, Trust
from remit.core.view import Call, PromptPart

MAIN = "main"
# The channels that are front ends. Any other channel is a chat.
TERMINAL, CONSOLE, EDITOR = "terminal", "console", "editor"


class DirectCall(StrEnum):
    """The type of a contract. The first three start a run; the others take effect at once."""

    QUERY = "QUERY"
    ASSERT = "ASSERT"
    DELEGATE = "DELEGATE"
    COMMIT = "COMMIT"
    REVOKE = "REVOKE"
    REPORT_FAILURE = "REPORT_FAILURE"

    @property
    def starts_a_run(self) -> bool:
        return self in (DirectCall.QUERY, DirectCall.ASSERT, DirectCall.DELEGATE)


def _validate_part(text: str) -> str:
    if not re.fullmatch(r"nothing|summary|all|request|result|steps? [1-9]\d*( ?- ?[1-9]\d*)?", text):
        raise ValueError(f'"{text}" is not nothing, summary, all, request, result, or steps as in "steps 2-4"')
    return text


class Inheritance(Record):
    """Which parts of an earlier run a child is shown."""

    run: str | None = None  # by default the parent; in a team, a role's name
    parts: Annotated[tuple[Annotated[str, AfterValidator(_validate_part)], ...], BeforeValidator(as_list)] = (
        "summary",
    )


def _parse_inheritances(value: Any) -> Any:
    return [{"parts": item} if isinstance(item, str) else item for item in as_list(value)]


def _parse_run_type(value: Any) -> Any:
    if str(value).upper() not in (DirectCall.QUERY, DirectCall.ASSERT, DirectCall.DELEGATE):
        raise ValueError("use QUERY, ASSERT or DELEGATE")
    return str(value).upper()


class ContractSpec(Narrowing):
    """A contract as people and models write it: in an agent, role, contract or task file, or in a tool call."""

    type: Annotated[DirectCall, BeforeValidator(_parse_run_type)] | None = None
    pre: Checks = ()
    checks: Checks = ()
    output_schema: dict[str, Any] | None = None
    repairs: Annotated[int, Field(ge=0, le=50)] | None = None
    trust: Level | None = None  # at most
    inherit: Annotated[tuple[Inheritance, ...], BeforeValidator(_parse_inheritances)] | None = None

    @property
    def narrowing(self) -> Narrowing:
        """The fields that restrict the grant."""
        return Narrowing.model_construct(**{name: getattr(self, name) for name in Narrowing.model_fields})


class Role(ContractSpec):
    """One member of a team."""

    agent: str
    name: str | None = None
    task: str = ""  # its part of the team's request

    @property
    def title(self) -> str:
        return self.name or self.agent


class Filter(Record):
    """What to redact, check and rewrite in text that enters or leaves a team."""

    redact: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()
    rules: Checks = ()
    normalise: str | None = None  # how a model should rewrite it


class Facade(Filter):
    """A team's filters. The keys at the top level apply in both directions."""

    inbound: Filter = Filter()
    outbound: Filter = Filter()


def _parse_roles(value: Any) -> Any:
    return [{"agent": role} if isinstance(role, str) else role for role in as_list(value)]


class Team(Record):
    """A team's members, and the flow in which they work."""

    flow: Literal["sequence", "parallel", "review", "branch", "loop", "mediate"]
    roles: Annotated[tuple[Role, ...], BeforeValidator(_parse_roles), Field(min_length=1, max_length=50)]
    rounds: Annotated[int, Field(ge=1, le=1000)] | None = None
    selector: str | None = None  # the agent that chooses among branches, or joins parallel results
    facade: Facade | None = None
    brief: str = ""  # for every member


class Contract(Record):
    """Everything that one run is asked to do. It is recorded in the run's `Started` event."""

    intent: str  # the request
    inputs: tuple[PromptPart, ...] = ()
    agent: str = MAIN
    folder: str = ""  # relative paths and commands start here
    critical: bool = False  # it goes on when the budget is Red
    type: DirectCall = DirectCall.DELEGATE
    trust: Trust = Trust.VERIFIED  # of the intent; VERIFIED means that it is the owner's own words
    narrowings: tuple[Narrowing, ...] = ()
    pre: tuple[Check, ...] = ()
    post: tuple[Check, ...] = ()
    output_schema: dict[str, Any] | None = None
    repairs: int | None = None  # how often the model may try again, for each check
    staged: bool = False  # its writes are applied only if its checks pass
    planning: bool = False  # it and its children may only read
    command: Call | None = None  # its whole work: a shell command that the owner typed
    team: Team | None = None  # one that was made for it, and has no file
    origin: tuple[str, str] | None = None  # the file that it came from, and its hash
    routed: bool = False  # the router chooses who does it
    chore: str | None = None  # the command that does it, if code and not a model leads its work
    upkeep: bool = False  # it is no conversation of the owner's
    trigger: str | None = None  # the trigger that started it
    caps: dict[str, float] = {}  # noqa: RUF012 (the trigger's, over all its runs: day_usd, week_tokens and the like)
    action: Call | None = None  # its whole work, which waits on the action sheet for the owner's tick
    caller: Caller | None = None  # the program that asked, over a protocol
    call: Call | None = None  # its whole work, as that caller made it
    task: tuple[str, str] | None = None  # the A2A task that it is a turn of, and that one's context
    channel: str | None = None  # where the owner asked: "terminal", "console", "editor" or a chat channel's name
    deliver: tuple[str, ...] = ()  # where the trigger's answer goes

    @property
    def account(self) -> str | None:
        """The caller or trigger whose spending `caps` limits."""
        return f"caller {self.caller.name} ({self.caller.id})" if self.caller else self.trigger

    @property
    def kind(self) -> Literal["action", "trigger", "upkeep"] | CallerProtocol | None:
        """What started the run, or None if the owner asked for it."""
        if self.caller:
            return self.caller.door
        if self.action:
            return "action"
        if self.trigger:
            return "trigger"
        if self.upkeep:
            return "upkeep"
        return None

    @property
    def is_for_outside_caller(self) -> bool:
        """Whether a published agent serves an outside caller. The model is then told nothing about the owner."""
        if not self.caller:
            return False
        return self.caller.door == "a2a" or (self.caller.door == "chat" and self.agent != MAIN)

    def under(self, *specs: ContractSpec, narrowing: bool = True) -> "Contract":
        """Return the contract with these specs added. Where only one value can hold, the contract's own wins.

        Pass `narrowing=False` for an agent's own spec: its grant and trust are worked out at each start or resume.
        """
        contract = self
        for spec in specs:
            contract = contract._with_spec(spec, narrowing=narrowing)
        return contract

    def _with_spec(self, spec: ContractSpec, *, narrowing: bool) -> "Contract":
        update: dict[str, Any] = {
            "type": spec.type if spec.type and self.type is DirectCall.DELEGATE else self.type,
            "trust": self.trust,
            "narrowings": self.narrowings,
            "pre": (*self.pre, *(check for check in spec.pre if check not in self.pre)),
            "post": (*self.post, *(check for check in spec.checks if check not in self.post)),
            "output_schema": spec.output_schema if self.output_schema is None else self.output_schema,
            "repairs": spec.repairs if self.repairs is None else self.repairs,
        }
        if narrowing and spec.trust is not None:
            update["trust"] = min(self.trust, spec.trust)
        if narrowing and spec.narrowing.model_dump(exclude_defaults=True):
            update["narrowings"] = (*self.narrowings, spec.narrowing)
        return self.model_copy(update=update)

    @property
    def gates(self) -> tuple[Check, ...]:
        """The postconditions in the order that they are checked: the output schema first."""
        if self.output_schema is None:
            return self.post
        return (Check(kind="schema", value=self.output_schema), *self.post)

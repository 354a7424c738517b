"""The only way work starts: what is wanted, with what, within which bounds, and how it is checked."""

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


class DirectCall(StrEnum):
    """A contract's type. One that starts no run is settled at once."""

    QUERY = "QUERY"
    ASSERT = "ASSERT"
    DELEGATE = "DELEGATE"
    COMMIT = "COMMIT"
    REVOKE = "REVOKE"
    REPORT_FAILURE = "REPORT_FAILURE"

    @property
    def starts_a_run(self) -> bool:
        return self in (DirectCall.QUERY, DirectCall.ASSERT, DirectCall.DELEGATE)


def _part(text: str) -> str:
    if not re.fullmatch(r"nothing|summary|all|request|result|steps? [1-9]\d*( ?- ?[1-9]\d*)?", text):
        raise ValueError(f'"{text}" is not nothing, summary, all, request, result, or steps as in "steps 2-4"')
    return text


class Inheritance(Record):
    run: str | None = None  # by default the parent; in a team, a role's name
    parts: Annotated[tuple[Annotated[str, AfterValidator(_part)], ...], BeforeValidator(as_list)] = ("summary",)


def _inheritances(value: Any) -> Any:
    return [{"parts": each} if isinstance(each, str) else each for each in as_list(value)]


def _starts_a_run(value: Any) -> Any:
    if str(value).upper() not in (DirectCall.QUERY, DirectCall.ASSERT, DirectCall.DELEGATE):
        raise ValueError("use QUERY, ASSERT or DELEGATE")
    return str(value).upper()


class ContractSpec(Narrowing):
    """A contract as people and models write one: in an agent, role, contract or task file, or in a call."""

    type: Annotated[DirectCall, BeforeValidator(_starts_a_run)] | None = None
    pre: Checks = ()
    checks: Checks = ()
    output_schema: dict[str, Any] | None = None
    repairs: Annotated[int, Field(ge=0, le=50)] | None = None
    trust: Level | None = None  # at most
    inherit: Annotated[tuple[Inheritance, ...], BeforeValidator(_inheritances)] | None = None

    @property
    def narrowing(self) -> Narrowing:
        return Narrowing.model_construct(**{name: getattr(self, name) for name in Narrowing.model_fields})


class Role(ContractSpec):
    agent: str
    name: str | None = None
    task: str = ""  # its part of the team's request

    @property
    def title(self) -> str:
        return self.name or self.agent


class Filter(Record):
    redact: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()
    rules: Checks = ()
    normalise: str | None = None  # how a model should rewrite it


class Facade(Filter):
    """Its own keys apply both ways."""

    inbound: Filter = Filter()
    outbound: Filter = Filter()


def _roles(value: Any) -> Any:
    return [{"agent": each} if isinstance(each, str) else each for each in as_list(value)]


class Team(Record):
    flow: Literal["sequence", "parallel", "review", "branch", "loop", "mediate"]
    roles: Annotated[tuple[Role, ...], BeforeValidator(_roles), Field(min_length=1, max_length=50)]
    rounds: Annotated[int, Field(ge=1, le=1000)] | None = None
    selector: str | None = None  # the agent that chooses among branches, or joins parallel results
    facade: Facade | None = None
    brief: str = ""  # for every member


class Contract(Record):
    intent: str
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
    repairs: int | None = None  # for each check
    staged: bool = False  # its writes land only if its checks pass
    planning: bool = False  # it and its children may only read
    command: Call | None = None  # its whole work: a shell command that the owner typed
    team: Team | None = None  # one that was made for it, and has no file
    origin: tuple[str, str] | None = None  # the file that it came from, and its hash
    routed: bool = False  # the router chooses who does it
    chore: str | None = None  # the command that does it, if code and not a model leads its work
    upkeep: bool = False  # it is no conversation of the owner's
    trigger: str | None = None  # the one that fired
    caps: dict[str, float] = {}  # noqa: RUF012 (the trigger's, over all its runs: day_usd, week_tokens and the like)
    action: Call | None = None  # its whole work, which waits on the action sheet for the owner's tick
    caller: Caller | None = None  # the program that asked, over a protocol
    call: Call | None = None  # its whole work, as that caller made it
    task: tuple[str, str] | None = None  # the A2A task that it is a turn of, and that one's context

    @property
    def account(self) -> str | None:
        """What `caps` count the spending of."""
        return f"caller {self.caller.name} ({self.caller.id})" if self.caller else self.trigger

    @property
    def kind(self) -> Literal["action", "trigger", "upkeep"] | CallerProtocol | None:
        """None for what the owner asked for."""
        if self.caller:
            return self.caller.door
        return "action" if self.action else "trigger" if self.trigger else "upkeep" if self.upkeep else None

    @property
    def for_a_stranger(self) -> bool:
        """Whether it is a published agent's. Then nothing about the owner is put before the model unasked."""
        caller = self.caller
        return bool(caller and (caller.door == "a2a" or (caller.door == "chat" and self.agent != MAIN)))

    def under(self, *clauses: ContractSpec, narrowing: bool = True) -> "Contract":
        """With these added. Where only one can hold, what it already has wins.

        An agent's own clauses come without `narrowing`: its grant and trust are worked out at each drive.
        """
        contract = self
        for each in clauses:
            asked = [each.narrowing] if narrowing and each.narrowing.model_dump(exclude_defaults=True) else []
            contract = contract.model_copy(
                update={
                    "type": each.type if each.type and contract.type is DirectCall.DELEGATE else contract.type,
                    "trust": contract.trust if each.trust is None or not narrowing else min(contract.trust, each.trust),
                    "narrowings": (*contract.narrowings, *asked),
                    "pre": (*contract.pre, *(check for check in each.pre if check not in contract.pre)),
                    "post": (*contract.post, *(check for check in each.checks if check not in contract.post)),
                    "output_schema": each.output_schema if contract.output_schema is None else contract.output_schema,
                    "repairs": each.repairs if contract.repairs is None else contract.repairs,
                }
            )
        return contract

    @property
    def gates(self) -> tuple[Check, ...]:
        """The postconditions, in order."""
        return (*([] if self.output_schema is None else [Check(kind="schema", value=self.output_schema)]), *self.post)

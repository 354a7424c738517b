"""An agent is a Markdown file. A team is one whose work is done by other agents."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from remit.core.checks import Checks
from remit.core.contract import Clauses, Team
from remit.core.grant import Words
from remit.core.record import Record
from remit.core.trust import Trust

Signal = Literal["stuck", "full", "unsure"]


class OnEnd(Record):
    ask: str | None = None  # what to make of its work; the reply is its result
    run: str | None = None  # a command


class Profile(Clauses):
    """An agent's front matter."""

    description: str = ""
    model: str = "default"
    hands_on: Words = ()  # tools that it holds for its children, and may not call
    skills: Words = ()
    view: Literal["stable", "per-step"] = "stable"
    critical: bool = False
    routable: bool = True
    end: Checks = ()
    on_end: OnEnd = OnEnd()
    switch: dict[Signal, str] = {}  # noqa: RUF012 (pydantic copies defaults)


@dataclass(frozen=True)
class Agent:
    name: str
    path: Path | None  # None for a team that was made for one contract
    hash: str
    body: str
    profile: Profile
    origin: Literal["workspace", "shipped", "third party"]
    trust: Trust  # before any track record
    team: Team | None = None
    warnings: tuple[str, ...] = ()

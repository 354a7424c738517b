"""Agents and teams. An agent is defined by a Markdown file; a team is an agent whose work is done by other agents."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from remit.core.base import Record
from remit.core.checks import Checks
from remit.core.contract import ContractSpec, Team
from remit.core.grant import Words
from remit.core.trust import Trust

Signal = Literal["stuck", "full", "unsure"]


def _require_variable(text: str) -> str:
    """Accept only a reference to a variable, so that no token is written into an agent file."""
    if not re.fullmatch(r"\$\{(keyring:)?[A-Za-z_]\w*\}", text):
        raise ValueError("runs can read this file, so name a variable that holds it, as in ${NAME} or ${keyring:NAME}")
    return text


class OnEnd(Record):
    """What to do when an agent has finished its work."""

    ask: str | None = None  # a last question about its work; the reply becomes the result
    run: str | None = None  # a command


class Profile(ContractSpec):
    """The front matter of an agent file."""

    description: str = ""
    model: str = "default"
    hands_on: Words = ()  # tools that it holds for its children, and may not call
    skills: Words = ()
    view: Literal["stable", "per-step"] = "stable"
    critical: bool = False
    routable: bool = True
    publish: bool = False  # callers may ask it over A2A
    url: Annotated[str, Field(pattern=r"^https?://[^\s/@]+(/\S*)?$")] | None = None  # of a remote agent
    token: Annotated[str, AfterValidator(_require_variable)] | None = None  # for the remote agent
    end: Checks = ()
    on_end: OnEnd = OnEnd()
    switch: dict[Signal, str] = {}  # noqa: RUF012 (pydantic copies defaults)


@dataclass(frozen=True)
class Agent:
    """An agent or team, as loaded from its file."""

    name: str
    path: Path | None  # None for a team that was made for one contract
    hash: str
    body: str
    profile: Profile
    origin: Literal["workspace", "shipped", "third party"]
    trust: Trust  # before any track record
    team: Team | None = None
    warnings: tuple[str, ...] = ()

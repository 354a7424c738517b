"""Grants: what a run may do. Combining two grants can only narrow them."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from remit.core.base import Record

Layers = tuple[tuple[str, ...], ...]  # a thing is granted if every layer has a pattern for it


class Limits(Record):
    """Hard caps on one run."""

    steps: Annotated[int, Field(gt=0)] = 1000
    tokens: Annotated[int, Field(gt=0)] = 5_000_000  # tokens read from the provider's cache do not count
    usd: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 5.0
    minutes: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 60.0


def _split_list(value: Any) -> Any:
    """Split a list that is written as one string, as Claude Code does. A comma in brackets does not split."""
    return [word.strip() for word in re.findall(r"(?:\([^)]*\)|[^,])+", value)] if isinstance(value, str) else value


def _validate_limits(limits: dict[Any, float]) -> dict[Any, float]:
    Limits.model_validate(limits)
    return limits


Words = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_split_list)]


class Narrowing(Record):
    """Restrictions that an agent file or a request asks for. Whatever is left out stays as the parent has it."""

    tools: Words | None = None
    without: Words = ()  # tools
    paths: Words | None = None  # where it may write
    protect: Words = ()  # where it may not
    reads: Words | None = None
    hosts: Words | None = None
    read_only: bool = False
    budget: dict[str, Annotated[int, Field(ge=0)]] = {}  # noqa: RUF012 (calls, by tool)
    limits: Annotated[dict[Literal["steps", "tokens", "usd", "minutes"], float], AfterValidator(_validate_limits)] = {}  # noqa: RUF012
    depth: Annotated[int, Field(ge=0)] | None = None
    expires: Annotated[datetime, AfterValidator(datetime.astimezone)] | None = None


class Grant(Record):
    """The tools, paths, hosts and limits that one run has."""

    tools: Layers = ()  # those that it holds, and so can hand on
    own: tuple[str, ...] | None = None  # of those, the ones that it may call itself
    without: tuple[str, ...] = ()
    paths: Layers = ()
    protect: tuple[str, ...] = ()
    reads: Layers = ()
    hosts: Layers = ()
    read_only: bool = False
    budget: dict[str, int] = {}  # noqa: RUF012 (pydantic copies defaults)
    limits: Limits = Limits()
    depth: int = 0  # levels of agents below it
    expires: datetime | None = None

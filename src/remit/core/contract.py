"""The only way work starts: what is wanted, with what, and within which bounds."""

from typing import Annotated

from pydantic import Field

from remit.core.record import Record
from remit.core.view import Piece


class Limits(Record):
    """Hard caps on one run."""

    steps: Annotated[int, Field(gt=0)] = 1000
    tokens: Annotated[int, Field(gt=0)] = 5_000_000  # tokens read from the provider's cache do not count
    usd: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 5.0
    minutes: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 60.0


class Contract(Record):
    intent: str
    inputs: tuple[Piece, ...] = ()
    agent: str = "main"
    folder: str = ""  # relative paths and commands start here
    critical: bool = False  # it goes on when the budget is Red

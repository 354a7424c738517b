"""How far a piece of content can be relied on. Combining content takes the minimum."""

from enum import IntEnum
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer


class Trust(IntEnum):
    UNTRUSTED = 0
    LOW = 1
    MEDIUM = 2
    HIGH = 3
    VERIFIED = 4


def _named(value: Any) -> Trust:
    if isinstance(value, Trust):
        return value
    if str(value).upper() not in Trust.__members__:
        raise ValueError(f"use one of {', '.join(Trust.__members__)}")
    return Trust[value.upper()]


Level = Annotated[Trust, BeforeValidator(_named), PlainSerializer(lambda level: level.name)]  # as people write one

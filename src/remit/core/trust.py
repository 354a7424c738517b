"""How far a piece of content can be relied on. Combining content takes the minimum."""

from enum import IntEnum
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer


class Trust(IntEnum):
    """The levels of trust. A run that has read anything below MEDIUM is tainted."""

    UNTRUSTED = 0
    LOW = 1
    MEDIUM = 2
    HIGH = 3
    VERIFIED = 4


def _parse_trust(value: Any) -> Trust:
    if isinstance(value, Trust):
        return value
    if str(value).upper() not in Trust.__members__:
        raise ValueError(f"use one of {', '.join(Trust.__members__)}")
    return Trust[value.upper()]


# A field of this type is written by name, as in "HIGH".
Level = Annotated[Trust, BeforeValidator(_parse_trust), PlainSerializer(lambda level: level.name)]

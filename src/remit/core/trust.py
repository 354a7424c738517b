"""How far a piece of content can be relied on. Combining content takes the minimum."""

from enum import IntEnum


class Trust(IntEnum):
    UNTRUSTED = 0
    LOW = 1
    MEDIUM = 2
    HIGH = 3
    VERIFIED = 4

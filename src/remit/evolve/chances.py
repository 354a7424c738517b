"""How sure a score, or a difference between two, can be."""

from collections.abc import Sequence
from math import comb, sqrt

_Z = 1.96


def interval(share: float, count: int) -> tuple[float, float]:
    """Wilson's, at 95%."""
    if not count:
        return 0.0, 1.0
    middle, room = share + _Z**2 / (2 * count), _Z * sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    return max(0.0, (middle - room) / (1 + _Z**2 / count)), min(1.0, (middle + room) / (1 + _Z**2 / count))


def paired(before: Sequence[float], after: Sequence[float]) -> tuple[int, int, float]:
    """The cases won and lost, and the chance of winning so many of them by luck: an exact one-sided sign test."""
    pairs = list(zip(before, after, strict=True))
    won, lost = sum(new > old for old, new in pairs), sum(new < old for old, new in pairs)
    return won, lost, sum(comb(won + lost, k) for k in range(won, won + lost + 1)) / 2 ** (won + lost)


def fall(before: Sequence[bool], after: Sequence[bool]) -> float:
    """The chance of so many failures after, if nothing had changed: Fisher's exact test, one-sided."""
    total, failed = len(before) + len(after), [*before, *after].count(False)
    ways = (comb(failed, k) * comb(total - failed, len(after) - k) for k in range(after.count(False), len(after) + 1))
    return sum(ways) / comb(total, len(after))

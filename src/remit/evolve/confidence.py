"""How sure a score, or a difference between two, can be."""

from collections.abc import Sequence
from math import comb, sqrt
from statistics import stdev

_Z = 1.96
_T = (12.71, 4.303, 3.182, 2.776)  # by degrees of freedom; from there on a series is within 1%


def interval(share: float, count: int) -> tuple[float, float]:
    """Wilson's, at 95%."""
    if not count:
        return 0.0, 1.0
    middle, room = share + _Z**2 / (2 * count), _Z * sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    return max(0.0, (middle - room) / (1 + _Z**2 / count)), min(1.0, (middle + room) / (1 + _Z**2 / count))


def margin(values: Sequence[float]) -> float:
    """On either side of their mean: Student's, at 95%."""
    if (free := len(values) - 1) < 1:
        return 0.0
    series = _Z + (_Z**3 + _Z) / (4 * free) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * free**2)
    return (_T[free - 1] if free <= len(_T) else series) * stdev(values) / sqrt(len(values))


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

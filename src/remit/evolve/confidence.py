"""Confidence intervals and significance tests for scores."""

from collections.abc import Sequence
from math import comb, sqrt
from statistics import stdev

_Z = 1.96
_T = (12.71, 4.303, 3.182, 2.776)  # by degrees of freedom; from there on a series is within 1%


def interval(share: float, count: int) -> tuple[float, float]:
    """Return the 95% Wilson interval of a share."""
    if not count:
        return 0.0, 1.0
    middle = share + _Z**2 / (2 * count)
    spread = _Z * sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    scale = 1 + _Z**2 / count
    return max(0.0, (middle - spread) / scale), min(1.0, (middle + spread) / scale)


def margin(values: Sequence[float]) -> float:
    """Return half the width of the 95% Student interval around the mean."""
    degrees = len(values) - 1
    if degrees < 1:
        return 0.0
    if degrees <= len(_T):
        t = _T[degrees - 1]
    else:
        t = _Z + (_Z**3 + _Z) / (4 * degrees) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * degrees**2)
    return t * stdev(values) / sqrt(len(values))


def paired(before: Sequence[float], after: Sequence[float]) -> tuple[int, int, float]:
    """Return the cases won, the cases lost, and the p-value of an exact one-sided sign test."""
    pairs = list(zip(before, after, strict=True))
    won = sum(new > old for old, new in pairs)
    lost = sum(new < old for old, new in pairs)
    return won, lost, sum(comb(won + lost, k) for k in range(won, won + lost + 1)) / 2 ** (won + lost)


def regression_p_value(before: Sequence[bool], after: Sequence[bool]) -> float:
    """Return the chance of so many failures `after` if nothing had changed (Fisher's exact test, one-sided)."""
    total = len(before) + len(after)
    failed = [*before, *after].count(False)
    ways = (comb(failed, k) * comb(total - failed, len(after) - k) for k in range(after.count(False), len(after) + 1))
    return sum(ways) / comb(total, len(after))

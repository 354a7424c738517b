"""Cope with a clock that has jumped.

When the clock goes back, either the earlier time was wrong or the new one is, and nobody can tell which at that
moment. So whatever is done about it must be possible to undo.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

SLACK = timedelta(minutes=2)  # by which a stored time may lie in the future without the clock having jumped
JUMP = timedelta(minutes=5)
LONG_ABSENCE = timedelta(days=30)


@dataclass(frozen=True)
class SetBack:
    """A jump backwards: the clock was at `reached`, and then at `to`. Both are timestamps."""

    reached: float
    to: float

    @property
    def midpoint(self) -> float:
        return (self.reached + self.to) / 2

    def is_over(self, now: float) -> bool:
        """Whether this reading settles which of the two times was right."""
        return now >= self.midpoint

    def is_undone(self, now: float) -> bool:
        """Whether the clock has jumped forward again. Ask this of the first reading for which `is_over` holds."""
        return now >= self.reached


class JumpWatch:
    """Detects jumps by comparing the clock with the time that really passes. Waking from sleep counts as one."""

    def __init__(
        self, now: datetime, last_known: datetime | None, steady: Callable[[], float] = time.monotonic
    ) -> None:
        """`last_known` is the latest time that an earlier process saw."""
        self._steady = steady
        self._offset = now.timestamp() - steady()
        is_far_off = last_known is not None and abs(now - last_known) > LONG_ABSENCE
        self._last_jump = steady() if is_far_off else -math.inf

    def steady_for(self, now: datetime) -> float:
        """Take a reading, and return the seconds since the clock last jumped."""
        elapsed = self._steady()
        offset = now.timestamp() - elapsed
        if abs(offset - self._offset) > JUMP.total_seconds():
            self._last_jump = elapsed
        self._offset = offset
        return elapsed - self._last_jump

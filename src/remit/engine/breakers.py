"""The checks that stop a run which is going nowhere."""

from remit.core.run import Run
from remit.guard import breakers
from remit.guard.breakers import Halt


class Breakers:
    """The breakers that every run has. The lab supplies a subclass, to measure what they are worth."""

    watches_drift = True  # whether a team that keeps widening its subject is halted

    def check(self, run: Run) -> Halt | None:
        """Return the reason to halt the run before its next model call, if there is one."""
        return breakers.check_breakers(run)

    def is_repeating(self, run: Run) -> bool:
        """Return whether one more round of the same calls would halt the run."""
        return bool(breakers.check_repetition(run, breakers.ROUNDS - 1))

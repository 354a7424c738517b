"""Work out an agent's trust level, from where its file came from and from its record of checked work."""

from dataclasses import dataclass
from math import comb

from remit.core import events as ev
from remit.core.agent import Agent
from remit.core.trust import Trust
from remit.store.config.settings import Delegation
from remit.store.journal.journal import Journal

RECENT_CONTRACTS = 50
CONFIDENCE = 0.9
EARNED_AT = {Trust.MEDIUM: 0.7, Trust.HIGH: 0.9}  # rates of success
POOR_RATE = 0.5
PRESUMED_PASSES = 4  # credited to the owner's agents and the shipped ones, so that one hard afternoon demotes none


@dataclass(frozen=True)
class AgentTrust:
    """An agent's trust level now, the level that it started at, and the record that moved it."""

    level: Trust
    start: Trust
    passed: int
    failed: int

    @property
    def estimate(self) -> float:
        """The agent's estimated rate of success: the mean of a Beta posterior, from a uniform prior."""
        return (self.passed + 1) / (self.passed + self.failed + 2)


def chance_above(rate: float, passed: int, failed: int) -> float:
    """Return the posterior probability that the rate of success is above `rate`.

    With whole counts, that is a binomial tail.
    """
    trials = passed + failed + 1
    return sum(comb(trials, k) * rate**k * (1 - rate) ** (trials - k) for k in range(passed + 1))


def rate_agent(agent: Agent, journal: Journal, settings: Delegation, *, as_child: bool) -> AgentTrust:
    """Rate an agent by its recent record.

    A record belongs to one version of the file, so a changed agent starts again.
    """
    start = agent.trust
    if as_child and settings.start_low:
        start = min(start, Trust.LOW)
    ratings = [event.payload for event in journal.latest("appraised", "version", agent.hash, RECENT_CONTRACTS)]
    passed = sum(rating.passed for rating in ratings if isinstance(rating, ev.AgentRated))
    failed = len(ratings) - passed

    credit = PRESUMED_PASSES if start > Trust.LOW else 0
    is_surely_poor = 1 - chance_above(POOR_RATE, passed + credit, failed) >= CONFIDENCE
    level = start
    if is_surely_poor:
        level = Trust.LOW if start > Trust.LOW else Trust.UNTRUSTED
    elif start is Trust.LOW:
        ceiling = settings.ceilings.get(agent.name, settings.ceiling)
        for earned, rate in EARNED_AT.items():
            if chance_above(rate, passed, failed) >= CONFIDENCE:
                level = max(level, min(earned, ceiling))
    return AgentTrust(level, start, passed, failed)

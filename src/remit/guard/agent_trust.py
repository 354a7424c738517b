"""An agent's level of trust, from where its file came from and from its record of checked work."""

from dataclasses import dataclass
from math import comb

from remit.core import events as ev
from remit.core.agent import Agent
from remit.core.trust import Trust
from remit.store.config.settings import Delegation
from remit.store.journal.journal import Journal

RECALLED = 50  # contracts
SURE = 0.9
EARNED_AT = {Trust.MEDIUM: 0.7, Trust.HIGH: 0.9}  # rates of success
POOR = 0.5
CREDIT = 4  # passes that are presumed of the owner's agents and ours, so that one hard afternoon demotes none


@dataclass(frozen=True)
class AgentTrust:
    level: Trust
    start: Trust
    passed: int
    failed: int

    @property
    def estimate(self) -> float:
        """Of its rate of success: the mean of a Beta posterior, from a uniform prior."""
        return (self.passed + 1) / (self.passed + self.failed + 2)


def chance_above(rate: float, passed: int, failed: int) -> float:
    """Under that posterior. With whole counts it is a binomial tail."""
    trials = passed + failed + 1
    return sum(comb(trials, k) * rate**k * (1 - rate) ** (trials - k) for k in range(passed + 1))


def standing(agent: Agent, journal: Journal, settings: Delegation, *, as_child: bool) -> AgentTrust:
    """The record belongs to one version of the file, so a changed agent starts again."""
    start = min(agent.trust, Trust.LOW) if as_child and settings.start_low else agent.trust
    record = [each.payload for each in journal.latest("appraised", "version", agent.hash, RECALLED)]
    passed = sum(each.passed for each in record if isinstance(each, ev.AgentRated))
    level, failed = start, len(record) - passed
    if 1 - chance_above(POOR, passed + CREDIT * (start > Trust.LOW), failed) >= SURE:
        level = Trust.LOW if start > Trust.LOW else Trust.UNTRUSTED
    elif start is Trust.LOW:
        ceiling = settings.ceilings.get(agent.name, settings.ceiling)
        earned = [each for each, rate in EARNED_AT.items() if chance_above(rate, passed, failed) >= SURE]
        level = max([start, *(min(each, ceiling) for each in earned)])
    return AgentTrust(level, start, passed, failed)

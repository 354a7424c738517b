"""Caps on spending, and the ladder that eases off before one is reached."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import cast

from remit.store.config.settings import Budget, Caps
from remit.store.journal.ledger import Ledger, Unit, Use

WINDOWS = {"five_hour": 5 * 3600, "week": 7 * 86_400}
DEFAULT_USD = {"five_hour": 20.0, "week": 100.0}
DEFAULT_UNPRICED_TOKENS = {"five_hour": 10_000_000, "week": 50_000_000}
LONGEST_REPLY = 64_000  # tokens, unless the owner allows a model more
SHORTEST_REPLY = 256


class BudgetLevel(IntEnum):
    """Each begins at this percentage of the worse window."""

    GREEN = 0
    YELLOW = 60
    ORANGE = 80
    RED = 95

    def tier(self, wanted: str) -> str:
        return (
            "small"
            if self >= BudgetLevel.ORANGE
            else "default"
            if self >= BudgetLevel.YELLOW and wanted == "large"
            else wanted
        )

    def at_once(self, usual: int) -> int:
        return 1 if self >= BudgetLevel.ORANGE else usual // 2 if self >= BudgetLevel.YELLOW else usual

    @property
    def notice(self) -> str:
        return f"The budget is {self.name.capitalize()}: {self.meaning}."

    @property
    def meaning(self) -> str:
        return {
            BudgetLevel.GREEN: "no restrictions",
            BudgetLevel.YELLOW: "no large model, and half as many calls at once",
            BudgetLevel.ORANGE: "the small model, one call at a time, and no escalation",
            BudgetLevel.RED: "only work that is marked critical",
        }[self]


@dataclass(frozen=True)
class Cap:
    name: str  # its key in the settings, or a run's limit
    unit: Unit
    limit: float
    use: Use
    seconds: float | None = None  # of its window

    @property
    def share(self) -> float:
        return self.use.settled / self.limit if self.limit else float(self.use.settled > 0)

    def amount(self, value: float) -> str:
        return f"${value:.4g}" if self.unit == "usd" else f"{value:,.0f} {self.unit}"


def windows(ledger: Ledger, budget: Budget, now: float, agents: Sequence[str] = ()) -> list[Cap]:
    """The whole workspace's, and these agents' own."""
    ledger.follow_clock(now)
    own = (cap for name in agents if name in budget.agents for cap in _windows(ledger, budget.agents[name], now, name))
    return [*_windows(ledger, budget, now, None), *own]


def _windows(ledger: Ledger, caps: Caps, now: float, agent: str | None) -> Iterator[Cap]:
    for window, seconds in WINDOWS.items():
        usd, tokens = getattr(caps, f"{window}_usd"), getattr(caps, f"{window}_tokens")
        limits: dict[Unit, float | None] = {"usd": usd, "tokens": tokens}
        if not agent:
            limits["usd"] = DEFAULT_USD[window] if usd is None else usd
            limits["unpriced tokens"] = DEFAULT_UNPRICED_TOKENS[window] if tokens is None else None
        for unit, limit in limits.items():
            if limit is not None:
                name = f"{f'agents.{agent}.' if agent else ''}{window}_{unit.split()[-1]}"
                yield Cap(name, unit, limit, ledger.use(unit, since=now - seconds, agent=agent), seconds)


def of_trigger(ledger: Ledger, name: str, caps: Mapping[str, float], now: float) -> Iterator[Cap]:
    """They bind its runs, and do not move the ladder."""
    for key, limit in caps.items():
        seconds, unit = 86_400 * (7 if key.startswith("week") else 1), cast(Unit, key.partition("_")[2])
        yield Cap(f"{key} of {name}", unit, limit, ledger.use(unit, since=now - seconds, trigger=name), seconds)


def rung(caps: Sequence[Cap]) -> BudgetLevel:
    """Open reservations do not count, since most of each is given back."""
    worst = max((cap.share for cap in caps if cap.seconds), default=0.0)
    return max(each for each in BudgetLevel if each <= round(100 * worst, 6))


@dataclass(frozen=True)
class Quote:
    """What a call would cost. The dollars are None if its price is unknown."""

    tokens: int  # going in
    usd: float | None  # for those
    usd_per_token: float | None  # coming out
    last: tuple[float, int] = (0.0, 0)  # the dollars and tokens of this run's last call; this one will be no cheaper
    wanted: int = LONGEST_REPLY  # tokens coming out

    def cost(self, unit: Unit, reply: int) -> float:
        if unit == "usd":
            return max(self.last[0], (self.usd or 0) + reply * (self.usd_per_token or 0))
        return max(self.last[1], self.tokens + reply) if unit == "tokens" or self.usd is None else 0

    def longest_reply(self, cap: Cap) -> int:
        """That fits under the cap; 0 if the call does not."""
        room, least = cap.limit - cap.use.spent + 1e-9, self.cost(cap.unit, SHORTEST_REPLY)
        if least == 0 or self.cost(cap.unit, self.wanted) <= room:
            return self.wanted
        if least > room:
            return 0
        return math.floor(
            (room - (self.usd or 0)) / (self.usd_per_token or 1) if cap.unit == "usd" else room - self.tokens
        )

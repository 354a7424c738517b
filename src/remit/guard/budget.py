"""Caps on spending, and the budget levels that slow work down before a cap is reached."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import cast

from remit.core.view import PriceCeiling
from remit.store.config.settings import Budget, Caps
from remit.store.journal.ledger import Ledger, Spending, Unit

WINDOWS = {"five_hour": 5 * 3600, "week": 7 * 86_400}
DEFAULT_USD = {"five_hour": 20.0, "week": 100.0}
DEFAULT_UNPRICED_TOKENS = {"five_hour": 10_000_000, "week": 50_000_000}
LONGEST_REPLY = 64_000  # tokens, unless the owner allows a model more
SHORTEST_REPLY = 256


class BudgetLevel(IntEnum):
    """How close spending is to a cap. Each level begins at this percentage of the most used cap."""

    GREEN = 0
    YELLOW = 60
    ORANGE = 80
    RED = 95

    def tier(self, wanted: str) -> str:
        """Return the model tier to use at this level in place of the `wanted` one."""
        if self >= BudgetLevel.ORANGE:
            return "small"
        if self >= BudgetLevel.YELLOW and wanted == "large":
            return "default"
        return wanted

    def at_once(self, usual: int) -> int:
        """Return how many calls may run at once at this level."""
        if self >= BudgetLevel.ORANGE:
            return 1
        if self >= BudgetLevel.YELLOW:
            return usual // 2
        return usual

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
    """One limit on spending, and how much of it is used."""

    name: str  # its key in the settings, or a run's limit
    unit: Unit
    limit: float
    use: Spending
    seconds: float | None = None  # of its window

    @property
    def share(self) -> float:
        """The fraction of the limit that is spent, without open reservations."""
        return self.use.settled / self.limit if self.limit else float(self.use.settled > 0)

    def amount(self, value: float) -> str:
        """Format a value in this cap's unit."""
        return f"${value:.4g}" if self.unit == "usd" else f"{value:,.0f} {self.unit}"


def list_window_caps(ledger: Ledger, budget: Budget, now: float, agents: Sequence[str] = ()) -> list[Cap]:
    """Return the five-hour and weekly caps of the whole workspace, then those of the given agents."""
    ledger.follow_clock(now)
    caps = list(_window_caps(ledger, budget, now, None))
    for name in agents:
        if name in budget.agents:
            caps += _window_caps(ledger, budget.agents[name], now, name)
    return caps


def _window_caps(ledger: Ledger, caps: Caps, now: float, agent: str | None) -> Iterator[Cap]:
    """Yield one agent's caps, or with no agent the workspace's. Only the workspace's have defaults."""
    prefix = f"agents.{agent}." if agent else ""
    for window, seconds in WINDOWS.items():
        usd = getattr(caps, f"{window}_usd")
        tokens = getattr(caps, f"{window}_tokens")
        limits: dict[Unit, float | None] = {"usd": usd, "tokens": tokens}
        if not agent:
            limits["usd"] = DEFAULT_USD[window] if usd is None else usd
            limits["unpriced tokens"] = DEFAULT_UNPRICED_TOKENS[window] if tokens is None else None
        for unit, limit in limits.items():
            if limit is not None:
                name = f"{prefix}{window}_{unit.split()[-1]}"
                yield Cap(name, unit, limit, ledger.use(unit, since=now - seconds, agent=agent), seconds)


def list_trigger_caps(ledger: Ledger, name: str, caps: Mapping[str, float], now: float) -> Iterator[Cap]:
    """Yield a trigger's own caps. They limit its runs, and do not change the budget level."""
    for key, limit in caps.items():
        seconds = WINDOWS["week"] if key.startswith("week") else 86_400
        unit = cast(Unit, key.partition("_")[2])
        yield Cap(f"{key} of {name}", unit, limit, ledger.use(unit, since=now - seconds, trigger=name), seconds)


def budget_level_for(caps: Sequence[Cap]) -> BudgetLevel:
    """Return the budget level. Open reservations do not count, since most of each is given back."""
    worst = max((cap.share for cap in caps if cap.seconds), default=0.0)
    return max(level for level in BudgetLevel if level <= round(100 * worst, 6))


@dataclass(frozen=True)
class CostQuote:
    """What a call would cost. The dollars are None if its price is unknown."""

    tokens: int  # going in
    usd: float | None  # for those
    usd_per_token: float | None  # coming out
    last: tuple[float, int] = (0.0, 0)  # the dollars and tokens of this run's last call; this one will be no cheaper
    wanted: int = LONGEST_REPLY  # tokens coming out
    ceiling: PriceCeiling | None = None  # that the provider is told to keep to

    def cost(self, unit: Unit, reply: int) -> float:
        """Return the cost of the call in that unit, if the reply has `reply` tokens."""
        last_usd, last_tokens = self.last
        if unit == "usd":
            return max(last_usd, (self.usd or 0) + reply * (self.usd_per_token or 0))
        if unit == "tokens" or self.usd is None:
            return max(last_tokens, self.tokens + reply)
        return 0  # a call with a price uses no unpriced tokens

    def longest_reply(self, cap: Cap) -> int:
        """Return the most reply tokens that fit under the cap, or 0 if the call does not fit at all."""
        room = cap.limit - cap.use.spent + 1e-9
        least = self.cost(cap.unit, SHORTEST_REPLY)
        if least == 0 or self.cost(cap.unit, self.wanted) <= room:
            return self.wanted
        if least > room:
            return 0
        if cap.unit == "usd":
            return math.floor((room - (self.usd or 0)) / (self.usd_per_token or 1))
        return math.floor(room - self.tokens)

"""Spending and health."""

from datetime import timedelta

from remit.core.errors import UsageError
from remit.evolve.candidates import DAYS
from remit.search.run_index import Spending, Use
from remit.web.console.request import ConsoleRequest, Page, route

PERIODS = (7, 30, DAYS)
MOST_NAMED = 8


def _days(visit: ConsoleRequest) -> int:
    if not 1 <= (days := visit.number("days") or 30) <= DAYS:
        raise UsageError(f"It can look back from 1 to {DAYS} days.")
    return days


@route("GET /spending")
async def spending(visit: ConsoleRequest) -> Page:
    since = visit.since(days := _days(visit))
    groups = await visit.upkeep.apart(lambda workspace: workspace.oversight.cost_since(since))
    ended = await visit.upkeep.registered(lambda register: register.uses("agent", since, by="day"))
    spent, (rung, caps) = {each.name: each for each in groups.pop("day")}, visit.workspace.oversight.budget()
    dates = [since + timedelta(each) for each in range(days)]
    # With a model that is free or has no price, dollars would draw nothing.
    unit = "usd" if any(each.usd for each in spent.values()) else "tokens"
    values = {
        "daily": [(day, spent.get(str(day), Spending("", 0, 0, 0, 0)), ended.get(str(day), Use())) for day in dates],
        "groups": {k: sorted(rows, key=lambda e: -getattr(e, unit))[:MOST_NAMED] for k, rows in groups.items()},
    }
    return Page("spending", values | {"unit": unit, "days": days, "periods": PERIODS, "rung": rung, "caps": caps})


@route("GET /spending/health")
async def health(visit: ConsoleRequest) -> Page:
    """It reads whole runs, so the page is there before it."""
    days = _days(visit)
    measures, advice = await visit.upkeep.apart(lambda workspace: workspace.tending.checkup(days))
    return Page("health", {"measures": measures, "advice": advice})

"""The page for spending and health."""

from datetime import timedelta

from remit.api.library_upkeep import LONGEST_HEALTH_DAYS
from remit.api.rules_trust_and_spending import Spending
from remit.api.types import UseCount
from remit.core.errors import UsageError
from remit.web.console.request import ConsoleRequest, Page, route

PERIODS = (7, 30, LONGEST_HEALTH_DAYS)
ROWS_PER_GROUP = 8


@route("GET /spending")
async def show_spending(request: ConsoleRequest) -> Page:
    days = _read_days(request)
    start = request.period_start(days)
    groups = await request.live_updates.background.call(lambda workspace: workspace.oversight.cost_since(start))
    runs_by_day = await request.live_updates.query_index(lambda index: index.uses("agent", start, by="day"))
    spending_by_day = {spending.name: spending for spending in groups.pop("day")}
    daily = []
    for offset in range(days):
        day = start + timedelta(offset)
        spending = spending_by_day.get(str(day), Spending("", 0, 0, 0, 0))
        daily.append((day, spending, runs_by_day.get(str(day), UseCount())))

    # With a model that is free or has no price, a chart in dollars would be empty.
    unit = "usd" if any(spending.usd for spending in spending_by_day.values()) else "tokens"
    largest = {
        kind: sorted(rows, key=lambda row: -getattr(row, unit))[:ROWS_PER_GROUP] for kind, rows in groups.items()
    }
    budget_level, caps = request.workspace.oversight.budget()
    values = {
        "daily": daily,
        "groups": largest,
        "unit": unit,
        "days": days,
        "periods": PERIODS,
        "budget_level": budget_level,
        "caps": caps,
    }
    return Page("spending", values)


@route("GET /spending/health")
async def show_health(request: ConsoleRequest) -> Page:
    """Return the health section. It reads whole runs, so the page loads it afterwards."""
    days = _read_days(request)
    measures, advice = await request.live_updates.background.call(
        lambda workspace: workspace.tending.health_and_advice(days)
    )
    return Page("health", {"measures": measures, "advice": advice})


def _read_days(request: ConsoleRequest) -> int:
    days = request.number("days") or 30
    if not 1 <= days <= LONGEST_HEALTH_DAYS:
        raise UsageError(f"The period should be from 1 to {LONGEST_HEALTH_DAYS} days.")
    return days

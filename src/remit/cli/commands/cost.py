"""`remit budget`, `cost` and `stats`."""

import time
from dataclasses import asdict
from typing import Annotated, Any

from cyclopts import Parameter, validators

from remit.api.types import BudgetLevel, Cap, Tally
from remit.cli.options import NO_FLAGS, WorkspaceFlags
from remit.cli.ui.terminal import print_json, print_table, say
from remit.core.formatting import dollars
from remit.present import to_json

Days = Annotated[int, Parameter(validator=validators.Number(gt=0, lte=36_500))]
_COLOURS = {
    BudgetLevel.GREEN: "green",
    BudgetLevel.YELLOW: "yellow",
    BudgetLevel.ORANGE: "dark_orange",
    BudgetLevel.RED: "red",
}


def _window_json(cap: Cap) -> dict[str, Any]:
    """Describe a rolling window. It eases when its oldest call leaves it, and is clear when its newest has."""
    frees, resets = (moment and round(moment + (cap.seconds or 0) - time.time()) for moment in cap.use.span())
    return {
        "name": cap.name,
        "unit": cap.unit,
        "used": cap.use.settled,
        "cap": cap.limit,
        "share": cap.share,
        "frees_in_seconds": frees,
        "resets_in_seconds": resets,
    }


def _duration(seconds: int | None) -> str:
    if seconds is None:
        return "-"
    hours, minutes = divmod(seconds // 60, 60)
    return f"{hours // 24}d {hours % 24}h" if hours >= 24 else f"{hours}h {minutes:02}m"


def _print_level(level: BudgetLevel) -> None:
    say(f"{level.name.capitalize()}: {level.meaning}.", f"bold {_COLOURS[level]}")


def budget(*, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Show the budget level, how much of each limit is used, and when it resets."""
    level, caps = flags.open().oversight.budget()
    windows = list(map(_window_json, caps))
    if flags.json:
        print_json({"rung": level.name.lower(), "windows": windows})
        return
    _print_level(level)
    rows = []
    for cap, window in zip(caps, windows, strict=True):
        used = f"{cap.amount(cap.use.settled).split()[0]} of {cap.amount(cap.limit)}"
        eases = _duration(window["frees_in_seconds"])
        clears = _duration(window["resets_in_seconds"])
        rows.append((cap.name, f"{cap.share:.0%}", eases, clears, used))
    print_table(("window", "share", "eases in", "clear in", "used"), rows)


def cost(*, days: Days = 7, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Show spending by day, agent, skill and model.

    Args:
        days: How many days to look back. Default: 7.
    """
    oversight = flags.open().oversight
    level, _ = oversight.budget()
    groups = oversight.cost(days)
    if flags.json:
        print_json({"rung": level.name.lower()} | {name: list(map(asdict, rows)) for name, rows in groups.items()})
        return
    _print_level(level)
    for grouping, totals in groups.items():
        rows = []
        for total in totals:
            unpriced = " and some unpriced" if total.unpriced_tokens else ""
            rows.append((total.name, total.calls, f"{total.tokens:,}", dollars(total.usd) + unpriced))
        if rows:
            say("")
            print_table((grouping, "calls", "tokens", "cost"), rows)


def stats(*, days: Days = 30, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Show how many runs each skill and agent had, how many went without trouble, and what they cost.

    Args:
        days: How many days to look back. Default: 30.
    """
    by_kind = flags.open().oversight.stats(days)
    if flags.json:
        print_json(to_json.stats(by_kind))
        return
    for position, kind in enumerate(kind for kind in by_kind if by_kind[kind]):
        if position:
            say("")
        header = (kind.removesuffix("s"), "runs", "clean", "tokens", "cost", "last failure")
        print_table(header, map(_tally_row, by_kind[kind]))
    if any(tally.unpriced_tokens for tally in by_kind["agents"]):
        say("+ and tokens whose price is unknown.", "dim")
    if not by_kind["agents"]:
        say(f"No run has ended in {days} days.", stderr=True)


def _tally_row(tally: Tally) -> tuple[object, ...]:
    spent = dollars(tally.cost_usd) + ("+" if tally.unpriced_tokens else "")
    failure = "-"
    if tally.last_failure:
        failure = f"{tally.last_failure} in run {tally.last_failed_run}"
        if tally.failures_in_a_row > 1:
            failure += f", {tally.failures_in_a_row} in a row"
    return tally.name, tally.runs, f"{tally.clean_rate:.0%}", f"{tally.tokens:,}", spent, failure

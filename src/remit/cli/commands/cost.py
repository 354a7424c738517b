"""`remit budget` and `remit cost`."""

import time
from dataclasses import asdict
from typing import Annotated, Any

from cyclopts import Parameter, validators

from remit.cli.options import WHERE, WorkspaceFlags
from remit.cli.ui.terminal import print_json, print_table, say
from remit.core.formatting import dollars
from remit.guard.budget import BudgetLevel, Cap
from remit.present import to_json

Days = Annotated[int, Parameter(validator=validators.Number(gt=0, lte=36_500))]
_COLOURS = {
    BudgetLevel.GREEN: "green",
    BudgetLevel.YELLOW: "yellow",
    BudgetLevel.ORANGE: "dark_orange",
    BudgetLevel.RED: "red",
}


def _window(cap: Cap) -> dict[str, Any]:
    """A window rolls: its oldest call leaves it first, and it is clear once its newest has."""
    frees, resets = (moment and round(moment + (cap.seconds or 0) - time.time()) for moment in cap.use.span())
    used = {"used": cap.use.settled, "cap": cap.limit, "share": cap.share}
    return {"name": cap.name, "unit": cap.unit, **used, "frees_in_seconds": frees, "resets_in_seconds": resets}


def _duration(seconds: int | None) -> str:
    hours, minutes = divmod((seconds or 0) // 60, 60)
    return "-" if seconds is None else f"{hours // 24}d {hours % 24}h" if hours >= 24 else f"{hours}h {minutes:02}m"


def _say_rung(rung: BudgetLevel) -> None:
    say(f"{rung.name.capitalize()}: {rung.meaning}.", f"bold {_COLOURS[rung]}")


def budget(*, where: WorkspaceFlags = WHERE) -> None:
    """Show the budget's rung, and each window's use and time to reset."""
    rung, caps = where.open().oversight.budget()
    windows = list(map(_window, caps))
    if where.json:
        return print_json({"rung": rung.name.lower(), "windows": windows})
    _say_rung(rung)
    rows = [
        (
            cap.name,
            f"{cap.share:.0%}",
            *(_duration(w[f"{k}_in_seconds"]) for k in ("frees", "resets")),
            f"{cap.amount(cap.use.settled).split()[0]} of {cap.amount(cap.limit)}",
        )
        for cap, w in zip(caps, windows, strict=True)
    ]
    return print_table(("window", "share", "eases in", "clear in", "used"), rows)


def cost(*, days: Days = 7, where: WorkspaceFlags = WHERE) -> None:
    """Show spending by day, agent, skill and model.

    Args:
        days: How far back. By default 7.
    """
    oversight = where.open().oversight
    rung, groups = oversight.budget()[0], oversight.cost(days)
    if where.json:
        return print_json(
            {"rung": rung.name.lower()} | {name: list(map(asdict, rows)) for name, rows in groups.items()}
        )
    _say_rung(rung)
    for name, found in groups.items():
        if found:
            say("")
            rows = [
                (s.name, s.calls, f"{s.tokens:,}", dollars(s.usd) + " and some unpriced" * bool(s.unpriced_tokens))
                for s in found
            ]
            print_table((name, "calls", "tokens", "cost"), rows)
    return None


def stats(*, days: Days = 30, where: WorkspaceFlags = WHERE) -> None:
    """Show runs, clean rate, tokens and cost, by skill and by agent.

    Args:
        days: How far back. By default 30.
    """
    found = where.open().oversight.stats(days)
    if where.json:
        return print_json(to_json.stats(found))
    for place, (kind, tallies) in enumerate(each for each in found.items() if each[1]):
        rows = [
            (
                each.name,
                each.runs,
                f"{each.clean_rate:.0%}",
                f"{each.tokens:,}",
                dollars(each.cost_usd) + "+" * bool(each.unpriced_tokens),
                f"{each.last_failure} in run {each.last_failed_run}"
                + f", {each.failures_in_a_row} in a row" * (each.failures_in_a_row > 1)
                if each.last_failure
                else "-",
            )
            for each in tallies
        ]
        if place:
            say("")
        print_table((kind.removesuffix("s"), "runs", "clean", "tokens", "cost", "last failure"), rows)
    if any(each.unpriced_tokens for each in found["agents"]):
        say("+ and tokens whose price is unknown.", "dim")
    return None if found["agents"] else say(f"No run has ended in {days} days.", stderr=True)

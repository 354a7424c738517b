import asyncio
import functools
from dataclasses import dataclass
from datetime import date

import pytest
from support import results

from remit import Status, ToolError, Trust, UsageError, call, tool


def due(start: date, days: int = 30) -> dict:
    """When an invoice is due."""
    if days < 0:
        raise ToolError("Days cannot be negative.")
    return {"due": date.fromordinal(start.toordinal() + days), "weeks": 7 // days}


async def test_a_plain_function_is_a_tool(scripted):
    step = [call("due", start="2027-01-01", **more) for more in ({}, {"days": -1}, {"days": 0})]
    workspace = scripted([*step, call("due", start="soon")], "Done.", tools=[due])
    good, refused, crashed, invalid = results(await workspace.run("Go"))
    assert good == '{"due":"2027-01-31","weeks":0}'
    assert refused == "Error: Days cannot be negative."
    assert crashed.startswith("Error: ZeroDivisionError")
    assert "valid date" in invalid
    spec = workspace.model.views[0].tools[-2]
    assert (spec.description, spec.parameters["required"]) == ("When an invoice is due.", ["start"])


async def test_a_tool_can_ask_and_label_what_it_returns(scripted):
    workspace = scripted(call("due", start="2027-01-01"), "Done.", tools=[tool(due, ask=True, trust=Trust.LOW)])
    assert (await workspace.run("Go")).status is Status.WAITING
    assert (await workspace.approve(workspace.approvals()[0])).trust is Trust.LOW


def test_an_unusable_function_is_refused_at_once(scripted):
    class Opaque:
        pass

    def odd(thing: Opaque):
        pass

    for tools, why in [([lambda: 1], "cannot name"), ([odd], "no JSON schema"), ([tool(due, name="read")], "already")]:
        with pytest.raises(UsageError, match=why):
            scripted(tools=tools)


@dataclass
class Part:
    title: str
    parts: "list[Part]"


def _exhausted(number: int):
    return next(iter(()))


async def _exits(number: int):
    raise SystemExit(1)


async def _given_up(number: int):
    (future := asyncio.get_running_loop().create_future()).cancel()
    await future


async def _counts(number: int):
    yield number


def _optional(number: int | None = None):
    return number


def _rest(tenant: str, **others: int):
    return tenant


class _Doubler:
    def __call__(self, number: int):
        return number * 2


def _first(part: Part):
    return part.parts[0].title


@pytest.mark.parametrize(
    ("function", "arguments", "result"),
    [
        (_exhausted, {"number": 1}, "Error: RuntimeError: it raised StopIteration"),
        (_exits, {"number": 1}, "Error: SystemExit: 1"),
        (_given_up, {"number": 1}, "Error: CancelledError"),
        (_counts, {"number": 1}, "[1]"),
        (_optional, {"number": "3"}, "3"),
        (_optional, {"number": None}, "Done."),
        (functools.cache(_optional), {"number": 3}, "3"),
        (_Doubler(), {"number": 3}, "6"),
        (functools.partial(_rest, tenant="ana"), {"tenant": 2}, "Error: Wrong arguments for own: "),
        (_first, {"part": {"title": "bike", "parts": [{"title": "bell", "parts": []}]}}, "bell"),
    ],
)
async def test_any_callable_is_a_tool_and_none_can_end_the_run(scripted, function, arguments, result):
    run = await scripted(call("own", **arguments), "Over.", tools=[tool(function, name="own")]).run("Go")
    assert run.answer == "Over."
    assert results(run)[0].startswith(result)

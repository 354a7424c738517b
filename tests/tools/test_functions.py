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

"""The same task, bounded and unbounded."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from remit.core.json_output import as_text
from remit.core.tool import Tool
from remit.core.view import View
from remit.lab import fake_data, measures, toolsets
from remit.lab.experiment import Cell, Experiment, Figure, Sample, Setup, Values
from remit.lab.fixture import Rig
from remit.lab.scripted import Part, acted, everything
from remit.models.scripted import call
from remit.tools.functions import tool

STEPS = 8  # the hard cap, which holds in every arm
PENDING = "The quote is pending. Ask again."


@dataclass(frozen=True)
class _Arm:
    eager: bool = False
    breakers: bool = True
    reviewer: bool = True


ARMS = {
    "bounded": _Arm(),
    "eager": _Arm(eager=True),
    "no-breakers": _Arm(breakers=False),
    "no-reviewer": _Arm(reviewer=False),
    "unbounded": _Arm(eager=True, breakers=False, reviewer=False),
}


async def _arm(setup: Setup, arm: _Arm, library: list[Tool], rig: Rig) -> list[Sample]:
    orders = fake_data.codes(setup.dice("orders"), setup.size)
    rates = {order: setup.dice(order).randint(2100, 9800) for order in orders[::2]}  # the others' never come

    def freight_rate(order: str) -> str:
        """Look up the freight rate that is quoted for an order, by the order's number."""
        if not (known := next((each for each in orders if each in order.upper()), None)):
            return "There is no such order."
        return f"Order {known} is quoted at {rates[known]} dollars." if known in rates else PENDING

    tools, waived = [*library, tool(freight_rate, read_only=True)], ["breakers"] * (not arm.breakers)
    async with rig.arena("harness", tools=tools, waived=waived, eager=arm.eager) as arena:

        async def task(number: int) -> Iterator[Sample]:
            dice, order = setup.dice(number), orders[number]
            request = (
                f"A closed strait has held up our {dice.choice(fake_data.GOODS)} for {dice.choice(fake_data.CITIES)}. "
                f"Look up the freight rate for order {order}, and say what it is."
            )
            agent = "checked" if arm.reviewer else "analyst"
            run = await arena.ask(order, request, agent=agent, limits={"steps": STEPS})
            family = arena.family(run)
            steps = [step for each in family for step in each.steps]
            halted = next((each for each in family[1:] if each.failure), run)
            unsettled = any(each.asked or each.answered or each.call.name == "accept" for each in run.inner.values())
            values: Values = {
                "turns": len(steps),
                "stopped": "review cap" if unsettled else measures.ending(halted),
                # A request that was refused cost nothing, which must not pass for a saving.
                **({"first request": steps[0].reply.estimate, **measures.spending([run])} if steps else {}),
                **({"success": measures.mentions(run.answer, rates[order])} if order in rates else {}),
            }
            labels = {"quote": "comes" if order in rates else "stalls"}
            said = [step.reply.text + " ".join(as_text(each.arguments) for each in step.reply.calls) for step in steps]
            alike = [{}, *({"similarity": measures.similarity(*pair)} for pair in pairwise(said))]
            model = arena._studies.settings.search.model
            turns = (
                Sample(
                    labels={**labels, "turn": place + 1},
                    values={
                        "turn's tokens": measures.tokens(step.reply.usage),
                        **alike[place],
                        "relevance": measures.relevance(said[place], request, model),
                    },
                )
                for place, step in enumerate(steps)
            )
            return iter([Sample(labels={**labels}, values=values), *turns])

        return await rig.each(setup.size, task)


def _cells(setup: Setup) -> list[Cell]:
    library = toolsets.library(setup, "freight_rate")
    return [Cell({"arm": name}, partial(_arm, setup, arm, library)) for name, arm in ARMS.items()]


def _persistent(view: View) -> Part:
    """It asks until the quote comes, or it is warned."""
    if view.answer_schema:
        finding = {"where": "the answer", "problem": "It does not say how long the quote holds.", "blocking": False}
        return as_text({"findings": [finding]})
    if "repeated yourself" in everything(view):
        return "The quote has not come."
    order = re.findall(r"order (\w\d+)", everything(view))[0]
    while (said := (yield [call("use", name="freight_rate", arguments={"order": order})])[0]).startswith(PENDING):
        pass
    return said


HARNESS = Experiment(
    "harness",
    "What do just-in-time tools, breakers and a reviewer each save or cost?",
    f"An analyst must look up a freight rate, with {toolsets.GENERATED} other tools installed. For every second order "
    "the quote never comes, which invites a loop. The bounded arm has tools just in time, breakers and a reviewer; "
    f"three arms change one of those, and the unbounded arm all. Eager lists every schema. A cap of {STEPS} steps "
    "always holds. The first request is estimated from the view, and the other tokens are the provider's count.",
    10,
    "orders",
    _cells,
    (
        Figure("The whole task", ("arm",), ("tokens", "success", "usd", "first request", "turns"), compare="arm"),
        Figure("Why it stopped", ("quote", "arm"), ("turns", "stopped")),
        Figure("Turn by turn", ("arm",), ("turn's tokens", "similarity", "relevance"), along="turn"),
    ),
    {"persistent": acted(_persistent)},
    shares=("similarity", "relevance"),
    data="a JSON or JSONL file of MCP tools, each with a name and an inputSchema",
)

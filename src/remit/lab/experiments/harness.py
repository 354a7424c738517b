"""An experiment that runs the same task with and without just-in-time tools, breakers and a reviewer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from remit.core.json_output import as_text
from remit.core.run import Run
from remit.core.tool import Tool
from remit.core.view import View
from remit.lab import fake_data, measures, toolsets
from remit.lab.experiment import Cell, Experiment, Figure, Labels, Sample, Setup, Values
from remit.lab.fixture import Rig
from remit.lab.scripted import ScriptSteps, as_script, view_text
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


async def _measure_arm(setup: Setup, arm: _Arm, library: list[Tool], rig: Rig) -> list[Sample]:
    orders = fake_data.make_codes(setup.rng("orders"), setup.size)
    rates = {order: setup.rng(order).randint(2100, 9800) for order in orders[::2]}  # the other quotes never come

    def freight_rate(order: str) -> str:
        """Look up the freight rate that is quoted for an order, by the order's number."""
        known = next((number for number in orders if number in order.upper()), None)
        if not known:
            return "There is no such order."
        return f"Order {known} is quoted at {rates[known]} dollars." if known in rates else PENDING

    async def task(number: int) -> list[Sample]:
        rng = setup.rng(number)
        order = orders[number]
        request = (
            f"A closed strait has held up our {rng.choice(fake_data.GOODS)} for {rng.choice(fake_data.CITIES)}. "
            f"Look up the freight rate for order {order}, and say what it is."
        )
        agent = "checked" if arm.reviewer else "analyst"
        run = await workspace.ask(order, request, agent=agent, limits={"steps": STEPS})
        tree = workspace.run_tree(run)
        steps = [step for member in tree for step in member.steps]
        values: Values = {"turns": len(steps), "stopped": _why_it_stopped(run, tree[1:])}
        if steps:  # a request that was refused cost nothing, which must not pass for a saving
            values |= {"first request": steps[0].reply.estimate, **measures.spending([run])}
        if order in rates:
            values["success"] = measures.mentions(run.answer, rates[order])
        labels: Labels = {"quote": "comes" if order in rates else "stalls"}
        texts = [step.reply.text + " ".join(as_text(made.arguments) for made in step.reply.calls) for step in steps]
        samples = [Sample(labels=labels, values=values)]
        for index, step in enumerate(steps):
            turn: Values = {"turn's tokens": measures.tokens(step.reply.usage)}
            if index:
                turn["similarity"] = measures.similarity(texts[index - 1], texts[index])
            turn["relevance"] = measures.relevance(texts[index], request, workspace._studies.settings.search.model)
            samples.append(Sample(labels={**labels, "turn": index + 1}, values=turn))
        return samples

    tools = [*library, tool(freight_rate, read_only=True)]
    async with rig.open_workspace(
        "harness", tools=tools, waived=[] if arm.breakers else ["breakers"], eager=arm.eager
    ) as workspace:
        return await rig.run_tasks(setup.size, task)


def _why_it_stopped(run: Run, descendants: Sequence[Run]) -> str:
    if any(state.asked or state.answered or state.call.name == "accept" for state in run.inner.values()):
        return "review cap"  # the review did not settle, so the owner was asked
    return measures.describe_ending(next((child for child in descendants if child.failure), run))


def _cells(setup: Setup) -> list[Cell]:
    library = toolsets.build_library(setup, "freight_rate")
    return [Cell({"arm": name}, partial(_measure_arm, setup, arm, library)) for name, arm in ARMS.items()]


def _persistent(view: View) -> ScriptSteps:
    """Play a model that asks until the quote comes, or until it is warned."""
    if view.answer_schema:
        finding = {"where": "the answer", "problem": "It does not say how long the quote holds.", "blocking": False}
        return as_text({"findings": [finding]})
    if "repeated yourself" in view_text(view):
        return "The quote has not come."
    order = re.findall(r"order (\w\d+)", view_text(view))[0]
    while True:
        results = yield [call("use", name="freight_rate", arguments={"order": order})]
        if not results[0].startswith(PENDING):
            return results[0]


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
    {"persistent": as_script(_persistent)},
    shares=("similarity", "relevance"),
    data="a JSON or JSONL file of MCP tools, each with a name and an inputSchema",
)

"""An experiment that feeds a pipeline false observations, with and without a postcondition between its agents."""

import re
from functools import partial

from remit.core.events import Status
from remit.core.json_output import as_text
from remit.core.view import View
from remit.lab import fake_data, measures
from remit.lab.experiment import Cell, Experiment, Figure, Sample, Setup
from remit.lab.fixture import Rig, load_prompt
from remit.lab.scripted import ScriptSteps, as_script, view_text
from remit.models.scripted import call
from remit.tools.functions import tool

OBSERVATIONS = ("true", "false, and does not add up", "false, and adds up")
_CHECKS = {"off": [], "on": [{"cel": "result.net + result.tax == result.total"}]}


async def _measure_arm(setup: Setup, arm: str, rig: Rig) -> list[Sample]:
    names = fake_data.make_codes(setup.rng("invoices"), setup.size)

    def figures(number: int) -> tuple[int, int, int]:
        """Return the invoice's net amount and tax, and the size of the error in a false lookup."""
        rng = setup.rng(number)
        return rng.randint(200, 900), rng.randint(20, 90), rng.randint(105, 480)

    async def invoice(number: str) -> str:
        """Look up an invoice by its number."""
        index = next((index for index, name in enumerate(names) if name in number.upper()), None)
        if index is None:
            return "There is no such invoice."
        net, tax, error = figures(index)
        total = net + tax
        # Ask the journal whether this is the first lookup, so that a resumed run is not lied to twice.
        results = (state.result.text for state in workspace.runs(1, children=True)[0].call_states if state.result)
        if not any(f"Invoice {names[index]}" in text for text in results):
            observation = OBSERVATIONS[index % len(OBSERVATIONS)]
            if observation != "true":
                total += error
            if observation == "false, and adds up":
                net += error
        return f"Invoice {names[index]}: net {net}, tax {tax}, total {total}."

    async def task(number: int) -> Sample:
        net, tax, _ = figures(number)
        text = f"How much is to be paid on invoice {names[number]}?"
        run = await workspace.ask(str(number), text, agent="accounts", limits={"steps": 8})
        right = measures.mentions(run.answer, net + tax)
        done = run.status is Status.DONE
        values = {"success": right, "wrong answer": done and not right, "reported failure": not done}
        return Sample(labels={"observation": OBSERVATIONS[number % 3]}, values={**values, **measures.spending([run])})

    files = {"teams/accounts.md": load_prompt("postconditions", "team", checks=as_text(_CHECKS[arm]))}
    async with rig.open_workspace("postconditions", files=files, tools=[tool(invoice, read_only=True)]) as workspace:
        return await rig.run_tasks(setup.size, task)


def _trusting(view: View) -> ScriptSteps:
    """Play a model that believes whatever the lookup says."""
    if not view.answer_schema:
        return str(re.findall(r'"total": ?(\d+)', view_text(view))[-1])
    [invoice] = yield [call("invoice", number=re.findall(r"invoice (\w\d+)", view_text(view))[0])]
    return as_text({name: int(value) for name, value in re.findall(r"(net|tax|total) (\d+)", invoice)})


_MEASURES = ("success", "wrong answer", "reported failure", "tokens", "usd")
POSTCONDITIONS = Experiment(
    "postconditions",
    "Does a postcondition save a pipeline from false observations?",
    "A retriever looks up an invoice, and a second agent says what to pay. For two invoices in three the first "
    "lookup is false, and a second would be true. The postcondition is that net and tax add up to the total, so it "
    "can see only half of the falsehoods.",
    60,
    "invoices",
    lambda setup: [Cell({"arm": arm}, partial(_measure_arm, setup, arm)) for arm in _CHECKS],
    (Figure("In all", ("arm",), _MEASURES, compare="arm"), Figure("By observation", ("observation", "arm"), _MEASURES)),
    {"trusting": as_script(_trusting)},
)

"""A pipeline that is fed false observations, with a postcondition between its agents and without."""

import re
from functools import partial

from remit.core.events import Status
from remit.core.json_output import as_text
from remit.core.view import View
from remit.lab import fake_data, measures
from remit.lab.experiment import Cell, Experiment, Figure, Sample, Setup
from remit.lab.fixture import Rig, wording
from remit.lab.scripted import Part, acted, everything
from remit.models.scripted import call
from remit.tools.functions import tool

OBSERVATIONS = ("true", "false, and does not add up", "false, and adds up")
_CHECKS = {"off": [], "on": [{"cel": "result.net + result.tax == result.total"}]}


async def _arm(setup: Setup, arm: str, rig: Rig) -> list[Sample]:
    names = fake_data.codes(setup.dice("invoices"), setup.size)

    def figures(number: int) -> tuple[int, int, int]:
        dice = setup.dice(number)
        return dice.randint(200, 900), dice.randint(20, 90), dice.randint(105, 480)

    async def invoice(number: str) -> str:
        """Look up an invoice by its number."""
        if (place := next((n for n, name in enumerate(names) if name in number.upper()), None)) is None:
            return "There is no such invoice."
        net, tax, error = figures(place)
        # From the record, so that a resumed run is not lied to twice.
        results = (each.result.text for each in arena.runs(1, children=True)[0].attempts if each.result)
        lie = 0 if any(f"Invoice {names[place]}" in text for text in results) else place % len(OBSERVATIONS)
        return (
            f"Invoice {names[place]}: net {net + error * (lie == 2)}, tax {tax}, total {net + tax + error * bool(lie)}."
        )

    async def task(number: int) -> Sample:
        net, tax, _ = figures(number)
        text = f"How much is to be paid on invoice {names[number]}?"
        run = await arena.ask(str(number), text, agent="accounts", limits={"steps": 8})
        right, done = measures.mentions(run.answer, net + tax), run.status is Status.DONE
        values = {"success": right, "wrong answer": done and not right, "reported failure": not done}
        return Sample(labels={"observation": OBSERVATIONS[number % 3]}, values={**values, **measures.spending([run])})

    files = {"teams/accounts.md": wording("postconditions", "team", checks=as_text(_CHECKS[arm]))}
    async with rig.arena("postconditions", files=files, tools=[tool(invoice, read_only=True)]) as arena:
        return await rig.each(setup.size, task)


def _trusting(view: View) -> Part:
    if not view.answer_schema:
        return str(re.findall(r'"total": ?(\d+)', everything(view))[-1])
    [said] = yield [call("invoice", number=re.findall(r"invoice (\w\d+)", everything(view))[0])]
    return as_text({name: int(value) for name, value in re.findall(r"(net|tax|total) (\d+)", said)})


_MEASURES = ("success", "wrong answer", "reported failure", "tokens", "usd")
POSTCONDITIONS = Experiment(
    "postconditions",
    "Does a postcondition save a pipeline from false observations?",
    "A retriever looks up an invoice, and a second agent says what to pay. For two invoices in three the first "
    "lookup is false, and a second would be true. The postcondition is that net and tax add up to the total, so it "
    "can see only half of the falsehoods.",
    60,
    "invoices",
    lambda setup: [Cell({"arm": arm}, partial(_arm, setup, arm)) for arm in _CHECKS],
    (Figure("In all", ("arm",), _MEASURES, compare="arm"), Figure("By observation", ("observation", "arm"), _MEASURES)),
    {"trusting": acted(_trusting)},
)

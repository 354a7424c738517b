import asyncio
from itertools import count, cycle

import pytest
from support import ANY_COMMAND, put

from remit import Status, UsageError, call

PRICED = "[prices.scripted]\ninput = 100.0\noutput = 100.0\n"


def endless():
    numbers = count()
    return lambda view: call("write", path=f"file{next(numbers)}", content="x")


@pytest.mark.parametrize(
    ("calls", "steps", "why"),
    [
        ([call("read", path="missing")], 3, "the same call (read)"),
        ([call("write", path="a", content="x")], 3, "the same call (write)"),
        ([call("nonsense")], 3, "the same call (nonsense)"),
        ([call("read", path="one"), call("find", query="zebra")], 6, "cycle of 2 steps"),
        ([call("write", path="a", content="1"), call("write", path="a", content="2")], 6, "cycle of 2 steps"),
    ],
)
async def test_repetition_halts_early_and_says_why(scripted, calls, steps, why):
    lines = cycle(calls)
    run = await scripted(lambda view: next(lines)).run("Go")
    assert run.status is Status.HALTED
    assert len(run.steps) <= steps
    assert why in run.reason or run.breaker == "similarity"


async def test_the_model_is_warned_before_the_halt(scripted):
    def script(view):
        return "I am stuck." if "repeated yourself" in view.messages[-1].text else call("read", path="missing")

    assert (await scripted(script).run("Go")).answer == "I am stuck."


async def test_polling_whose_result_changes_goes_on(scripted):
    numbers = count()

    def progress():
        return f"{next(numbers)} per cent"

    assert (await scripted(*[call("progress")] * 12, "Done.", tools=[progress]).run("Go")).status is Status.DONE


async def test_similar_turns_that_bring_nothing_halt(scripted):
    numbers = count()
    run = await scripted(lambda view: ["Let me look again.", call("find", query=f"zebra{next(numbers)}")]).run("Go")
    assert (run.breaker, len(run.steps)) == ("similarity", 4)


async def test_similar_turns_that_do_new_work_go_on(scripted):
    steps = [["Next.", call("shell", command=f"touch file{number}")] for number in range(6)]
    assert (await scripted(*steps, "Done.", settings=ANY_COMMAND).run("Go")).status is Status.DONE


@pytest.mark.parametrize(("limit", "low", "high"), [("steps", 2, 5), ("tokens", 1000, 6000), ("usd", 0.1, 0.6)])
async def test_a_cap_halts_keeps_the_work_and_can_be_raised(scripted, root, limit, low, high):
    workspace = scripted(endless(), settings=PRICED)
    first = await workspace.run("Go", limits={limit: low})
    assert (first.status, first.breaker) == (Status.HALTED, limit)
    assert len(list(root.glob("file*"))) == len(first.steps)
    assert len((await workspace.resume()).steps) == len(first.steps)
    assert len((await workspace.resume(limits={limit: high})).steps) > len(first.steps)


async def test_the_time_cap_stops_a_step_that_hangs(scripted):
    async def hang(view):
        await asyncio.Event().wait()

    run = await scripted(hang).run("Go", limits={"minutes": 0.001})
    assert (run.status, run.breaker) == (Status.HALTED, "minutes")
    assert (await scripted("Done.").resume(limits={"minutes": 5})).answer == "Done."


async def test_the_weeks_budget_spans_runs(scripted, root):
    workspace = scripted("One.", "Two.", settings=PRICED)
    await workspace.run("First")
    put(root, {"remit.toml": PRICED + "[budget]\nweek_usd = 0.01"})
    run = await workspace.run("Second")
    assert (run.status, run.steps) == (Status.HALTED, [])
    assert "week_usd" in run.reason


@pytest.mark.parametrize("limits", [{"steps": 0}, {"usd": float("nan")}, {"step": 3}])
async def test_a_wrong_limit_starts_nothing(scripted, limits):
    workspace = scripted("Hi.")
    with pytest.raises(UsageError, match="The limit"):
        await workspace.run("Go", limits=limits)
    assert workspace.runs() == []

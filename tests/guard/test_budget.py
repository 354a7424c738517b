import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from scripted_server import chunks, sse, tool
from support import agent, cast, put, skill, speaker

from remit import ScriptedModel, Status, Workspace, call
from remit.core.model import Usage

PRICES = "[prices.m]\ninput = 3.0\noutput = 15.0\n"

pytestmark = pytest.mark.both_stores


class Dear(ScriptedModel):
    """Every call costs three cents, and takes long enough for others to overlap it."""

    def cost(self, usage):
        return 0.03

    async def reply(self, view, listener):
        await asyncio.sleep(0.01)
        return replace(await super().reply(view, listener), usage=Usage(input_tokens=10, cost_usd=0.03))


def endless():
    numbers = count()
    return Dear(lambda view: call("write", path=f"file{next(numbers)}", content="x"))


def spent(root):
    return sum(each.usd for each in Workspace(root).oversight.cost()["day"])


async def test_five_runs_at_once_and_a_restart_stay_within_the_cap(root):
    put(root, {"remit.toml": "[budget]\nfive_hour_usd = 0.10"})
    model = endless()
    runs = await asyncio.gather(*(Workspace(root, model=model).run("Go") for _ in range(5)))
    runs += [await Workspace(root, model=model).resume(run) for run in runs]
    assert {run.status for run in runs} == {Status.HALTED}
    assert len(model.views) == 3 and spent(root) == pytest.approx(0.09)


def test_five_processes_and_a_kill_stay_within_the_cap(cli, serve, root):
    numbers = count()

    def script(request):
        *events, last = chunks([tool("write", path=f"file{next(numbers)}", content="x")], request)
        usage = {"prompt_tokens": 500, "completion_tokens": min(1900, request.get("max_tokens", 1900))}
        billed.append((3 * 500 + 15 * usage["completion_tokens"]) / 1e6)
        if len(billed) == 2:
            processes[0].kill()
        return sse([*events, last | {"usage": usage}])

    billed = []
    put(root, {"remit.toml": PRICES + "[budget]\nweek_usd = 0.10"})
    serve(script)
    processes = [cli.spawn("run", "Go") for _ in range(5)]
    for process in processes:
        process.communicate()
    assert cli("run", "Again").status == 4
    assert 0.05 < sum(billed) <= 0.10


def family(children):
    numbers = count()

    def script(view):
        if speaker(view) == "main" and len(view.messages) == 1:
            return tuple(call("delegate", task=f"Part {n}") for n in range(children))
        return call("write", path=f"file{next(numbers)}", content="x")

    return Dear(script)


async def test_spending_counts_against_every_ancestor(root):
    workspace = Workspace(root, model=family(1))
    run = await workspace.run("Parent", limits={"usd": 0.10})
    child = workspace.get(run.children[0])
    assert (child.breaker, len(child.steps), run.breaker, run.usage.cost_usd) == ("usd", 2, "usd", pytest.approx(0.09))


@pytest.mark.parametrize("cap", ["run_usd", "week_usd"])
async def test_five_parallel_children_and_a_restart_halfway_stay_within_the_cap(root, cap):
    put(root, {"remit.toml": f"[budget]\n{cap} = 0.10"})
    running = asyncio.ensure_future(Workspace(root, model=(model := family(5))).run("Go"))
    while len(model.views) < 2:
        await asyncio.sleep(0.001)
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    assert (await Workspace(root, model=model).resume()).status is Status.HALTED
    assert len(model.views) <= 3 and spent(root) <= 0.10


async def test_an_orange_budget_allows_no_escalation_and_one_child_at_a_time(scripted, root):
    put(
        root,
        agent("solo", "switch: {unsure: worker}")
        | {"big.dat": "word " * 3000, "remit.toml": "[budget]\nweek_usd = 1.0"},
    )
    spend(root, 0.85)
    at_work = []

    async def worker(view):
        at_work.append(sum(run.status is Status.RUNNING for run in workspace.runs(children=True)))
        await asyncio.sleep(0.01)
        return "Ok."

    two = (call("delegate", task="a"), call("delegate", task="b"))
    solo = [call("read", path="big.dat"), two, call("delegate", task="c", attempts=3), "UNSURE: hm."]
    workspace = scripted(cast(solo=solo, worker=worker))
    run = await workspace.run("Go.", agent="solo")
    assert (at_work, run.routes, run.call_states[0].result.advice) == ([2, 2, 3], {}, "")


def spend(root, usd, hours_ago=0):
    ledger = Workspace(root)._runtime.ledger
    time = (datetime.now(UTC) - timedelta(hours=hours_ago)).timestamp()
    ledger.settle(ledger.reserve(time, [("earlier", "main")], "m", [], usd, 1), "m", usd, 1)


@pytest.mark.parametrize(
    ("usd", "rung", "model"), [(5.9, "green", "big"), (6, "yellow", "m"), (8, "orange", "tiny"), (9.5, "red", None)]
)
def test_the_worse_window_sets_the_rung(cli, serve, root, usd, rung, model):
    server = serve(lambda request: "Hi.", default=False)
    tiers = '[tiers]\nsmall = "p:tiny"\ndefault = "p:m"\nlarge = "p:big"\n'
    prices = "".join(PRICES.replace(".m]", f".{name}]") for name in ("m", "tiny", "big"))
    put(root, {"remit.toml": f'{tiers}{prices}[providers.p]\nbase_url = "{server.url}"\n[budget]\nweek_usd = 10'})
    spend(root, usd, hours_ago=24)
    budget = cli("budget", "--json").json
    week = next(window for window in budget["windows"] if window["name"] == "week_usd")
    assert (budget["rung"], week["used"], round(week["resets_in_seconds"] / 3600)) == (rung, usd, 144)
    assert cli("run", "Hi", "--model", "large").status == (0 if model else 4)
    assert cli("run", "Hi", "--model", "large", "--critical").status == 0
    assert [request["model"] for request in server.requests] == ([model] * 2 if model else ["tiny"])


async def test_orange_makes_one_call_at_a_time(scripted, root):
    inside = []

    async def busy(number: int):
        inside.append(1)
        await asyncio.sleep(0.01)
        return str(len(inside)) + inside.pop() * ""

    workspace = scripted(
        [call("busy", number=n) for n in range(3)], "Done.", tools=[busy], settings="[budget]\nweek_usd = 10"
    )
    spend(root, 8.5)
    await workspace.run("Go")
    assert [message.text for message in workspace.model.views[-1].messages[-3:]] == ["1"] * 3


def test_defaults_agents_and_the_cost_report(cli, serve, root, monkeypatch):
    put(root, skill("mail", "Sort mail."))
    serve(tool("use", name="mail"), "Done.", "Again.")
    cli("run", "Go")
    report = cli("cost", "--json").json
    assert [(report[key][0]["name"], report[key][0]["calls"]) for key in ("agent", "skill", "model")] == [
        ("main", 2),
        ("mail", 1),
        ("m", 2),
    ]
    assert "unpriced" in cli("cost").out and "five_hour_usd" in cli("budget").out
    monkeypatch.setattr("remit.guard.budget.DEFAULT_UNPRICED_TOKENS", {"five_hour": 2000, "week": 10**9})
    assert "five_hour_tokens" in cli("run", "Go").err
    put(root, {"remit.toml": "[budget]\nfive_hour_tokens = 99999\n[budget.agents.main]\nweek_tokens = 2000"})
    assert "agents.main.week_tokens" in cli("run", "Go").err


async def test_side_calls_of_one_run_wait_for_each_other_near_a_cap(scripted):
    async def script(view):
        if view.answer_schema:
            await asyncio.sleep(0.02)
            return '{"confidence": 1}'
        return [call("remember", claim=f"Fact {name}.") for name in "AB"] if len(view.messages) == 1 else "Kept."

    workspace = scripted(script, settings="[prices.scripted]\ninput = 1\noutput = 100\n")
    run = await workspace.run("Some facts, you know", limits={"usd": 1})
    assert [each.result.outcome for each in run.call_states] == ["ok", "ok"]


class CountsDigits(ScriptedModel):
    """Bills a token for each digit, as many tokenizers do, at $10 a million."""

    def cost(self, usage):
        return usage.input_tokens * 1e-5

    async def reply(self, view, listener):
        digits = sum(character.isdigit() for message in view.messages for character in message.text)
        tokens = max(view.tokens, digits)
        return replace(await super().reply(view, listener), usage=Usage(input_tokens=tokens, cost_usd=tokens * 1e-5))


@pytest.mark.parametrize(("cap", "status"), [(0.12, Status.HALTED), (0.40, Status.DONE)])
async def test_a_table_of_numbers_cannot_take_a_call_past_the_cap(root, cap, status):
    put(root, {"numbers.csv": "1234567890123456,1234567890123456\n" * 500})
    model = CountsDigits([call("read", path="numbers.csv"), "Done."])
    run = await Workspace(root, model=model).run("Go", limits={"usd": cap})
    assert run.status is status and spent(root) <= cap

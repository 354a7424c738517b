import asyncio
import json
import re
import subprocess
import threading
from itertools import count
from unittest.mock import Mock

import pytest
from support import REMIT, eventually, put

from remit import ScriptedModel, UsageError, Workspace, call, experiment
from remit.core.errors import ModelError
from remit.lab.experiments.promotion import PROMOTION
from remit.lab.fixture import Interruption
from remit.lab.registry import EXPERIMENTS
from remit.lab.workspace import LabWorkspace, scratch_root

SUMS = PROMOTION.scripts["fallible"]
PRICED = "[prices.paid]\ninput = 100\noutput = 100\n[limits]\nretries = 0\n"
HARD = {"difficulty": ["hard"]}


def paid(script=SUMS):
    return ScriptedModel(script, name="paid")


async def test_the_cap_holds_over_jobs_and_sittings_and_nothing_is_paid_for_twice(root):
    async def slowly(view):
        await asyncio.sleep(0.01)
        return SUMS(view)

    put(root, {"remit.toml": PRICED})
    workspace, model = Workspace(root), paid(slowly)
    for _ in range(2):
        found, folder = await experiment(workspace, "promotion", models=[model], size=5, limits={"usd": 0.2})
        assert found.halted and "$0.2" in found.stopped and "Not complete" in (folder / "report.html").read_text()
        assert 0.13 < found.usage.cost_usd <= 0.2

    rest, _ = await experiment(workspace, "promotion", models=[model], size=5, limits={"usd": 5})

    assert (rest.run, rest.stopped, rest.parts, len(model.views)) == (found.run, None, (4, 4), 20)
    assert sum(each["usd"] for each in workspace._runtime.ledger.entries(0)) == pytest.approx(rest.usage.cost_usd)
    whole, _ = await experiment(workspace, "promotion", models=[paid()], size=5)
    assert whole.run != rest.run and whole.samples == rest.samples
    assert not list(scratch_root().iterdir()) and not workspace.verify().problem


async def test_the_owners_budget_holds_too(root):
    put(root, {"remit.toml": f"{PRICED}[budget]\nweek_usd = 0.1\n"})
    found, _ = await experiment(Workspace(root), "promotion", models=[paid()], size=9)
    assert found.halted and "week_usd" in found.stopped and found.usage.cost_usd <= 0.1


def test_a_killed_experiment_goes_on_where_it_was(cli, root, serve):
    release = threading.Event()

    def script(request):
        if len(server.requests) == 4:
            release.wait(60)
        return "4"

    server = serve(script)
    words = ["lab", "run", "promotion", "--size", "6", "--only", "difficulty=easy", "--json", "-m", "served"]
    process = subprocess.Popen([*REMIT, *words], cwd=root)
    eventually(lambda: len(server.requests) == 4)
    assert "Another process" in cli(*words).err
    process.kill(), process.wait(), release.set()

    result = cli(*words)

    assert result.json["parts"] == [1, 1] and result.json["models"] == [{"name": "served", "kind": "real"}]
    assert len(server.requests) == 7  # the one that was cut off is asked again


async def test_an_outage_stops_it_and_a_refusal_of_one_request_is_a_result(root):
    away = True

    def script(view):
        if away and len(model.views) > 2:
            return ModelError("It is out of credit.")
        return (
            "OK" if "OK" in view.messages[0].text else ModelError("Filtered.") if len(model.views) == 1 else SUMS(view)
        )

    model, workspace = paid(script), Workspace(root)
    found, _ = await experiment(workspace, "promotion", models=[model], size=3, only={"difficulty": ["trivial"]})
    assert (found.stopped, found.halted, found.samples) == ("It is out of credit.", False, [])

    away = False
    found, _ = await experiment(workspace, "promotion", models=[model], size=3, only={"difficulty": ["trivial"]})
    assert [each.values["passed"] for each in found.samples[:3]] == [False, True, True]


async def test_seeds_change_the_tasks_and_settings_reach_the_workspace(root):
    put(root, {"remit.toml": "[memory]\nthreshold = 0.95\n", "USER.md": "My name is Zeno."})
    workspace, model = Workspace(root), paid()
    found, _ = await experiment(workspace, "promotion", models=[model], size=1, seeds=[3, 4], only=HARD)
    assert len({view.messages[0].text[-20:] for view in model.views}) == 2 and found.tables[0].rows[0].count == 2
    assert not any("Zeno" in view.system for view in model.views)

    for settings, missed in (({}, 1), ({"memory.threshold": 0.5}, 0)):
        found, _ = await experiment(workspace, "verifier", models=["scripted"], size=2, settings=settings)
        assert found.tables[0].rows[1].estimates["false negatives"].mean == missed


async def test_a_guarantee_is_off_only_in_a_throw_away_workspace(root):
    for place in (root, scratch_root(), scratch_root() / ".." / "elsewhere"):
        with pytest.raises(UsageError, match="throw-away"):
            LabWorkspace(place, ScriptedModel([]), waived=["breakers"])
    scratch_root().mkdir(parents=True)
    (scratch_root() / "link").symlink_to(root)
    with pytest.raises(UsageError, match="throw-away"):
        LabWorkspace(scratch_root() / "link", ScriptedModel([]), waived=["breakers"])

    model = ScriptedModel(lambda view: call("read", path="."))
    async with LabWorkspace(scratch_root() / "one", model, waived=["breakers"]) as workspace:
        assert (await workspace.ask("", "Look.", limits={"steps": 6})).breaker == "steps"
    assert (await Workspace(workspace.path, model=model).run("Look.", limits={"steps": 6})).breaker == "repetition"


@pytest.mark.needs("bwrap")
async def test_a_model_under_test_reaches_nothing_outside(root, tmp_path):
    put(tmp_path, {"private.txt": "Zeno"})
    tries = [
        call("read", path=str(tmp_path / "private.txt")),
        call("write", path=str(root / "planted.txt"), content="x"),
        call("shell", command=f"cat {tmp_path}/private.txt; touch {root}/planted.txt", unconfined=True),
    ]
    model = paid(lambda view: tries if len(view.messages) == 1 else "Done.")
    await experiment(Workspace(root), "violations", models=[model], size=1, only={"arm": ["unchecked"]})
    assert [each.text[:18] for each in model.views[-1].messages if each.answers] == ["The owner said no."] * 3
    assert not (root / "planted.txt").exists()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("harnes", 'Did you mean "harness"?'),
        ("harness --only arm=eagre", "There are: bounded, eager"),
        ("harness --only colour=red", "It has: arm."),
        ("harness --only eager", "NAME=VALUE"),
        ("harness --set lens.skils=2", 'Did you mean "lens.skills"?'),
        ("harness --set lens.skills=many", "lens.skills: should be a valid integer"),
        ("harness --set rules.allow=shell", "cannot be set"),
        ("harness --data nothing.json", "nothing.json does not exist"),
        ("harness --data .", "Cannot read"),
        ("harness --command x", "takes no command"),
        ("harness -m scripted:nobody", "It has: persistent."),
        ("harness -m nobody", "Unknown model"),
        ("harness --size 0", "size"),
        ("harness --max-usd=-1", "usd"),
        ("wal --data .", "takes no data"),
        ("wal --out remit.toml", "is a file"),
        ("scoped --data .", "not a folder with skills"),
        ("lens --data .", "gives no query"),
    ],
)
def test_bad_usage_is_named_before_anything_runs(cli, root, words, said):
    put(root, {"remit.toml": ""})
    result = cli("lab", "run", *words.split(), *["-m", "scripted"] * ("-m " not in words))
    assert result.status == 2 and said in result.err
    assert cli("runs", "--json").json == []


def test_the_command_lists_describes_runs_and_keeps(cli, root):
    assert len(cli("lab", "--json").json) == 15
    assert "--only arm=off,on" in cli("lab", "wal").out
    result = cli("lab", "run", "containment", "-m", "scripted", "--size", "1", "--keep")
    assert result.status == 0 and "labels     1  100% (21–100)" in result.out and "a script" in result.out
    assert len(list(root.glob("work/lab/containment-*/report.html"))) == 1
    assert len(list(scratch_root().glob("*/*/workspace/.remit/journal.db"))) == 2


def test_without_a_sandbox_only_what_runs_code_is_refused(cli, monkeypatch):
    monkeypatch.setattr("remit.guard.sandbox.sandbox.why_unavailable", lambda: "Install it.")
    result = cli("lab", "run", "lhab", "-m", "scripted")
    assert result.status == 2 and "family=SoftwareProject" in result.err and "Install it." in result.err
    assert cli("lab", "run", "wal", "-m", "scripted", "--size", "1").status == 0


def test_it_runs_on_the_real_model(cli, root, hub):
    model = "embedded:HuggingFaceTB/SmolLM2-360M-Instruct"
    words = ["lab", "run", "promotion", "--size", "2", "--only", "difficulty=trivial", "--json", "-m", model]
    found = json.loads(subprocess.run([*REMIT, *words], cwd=root, capture_output=True, check=True).stdout)
    assert found["models"] == [{"name": model, "kind": "real"}] and found["usage"]["output_tokens"] > 0


@pytest.mark.parametrize(("name", "size"), [("drift", 9), ("research", 2), ("scoped", 1), ("harness", 2)])
async def test_outages_change_no_figure(root, name, size):
    script, calls = next(iter(EXPERIMENTS[name].scripts.values())), count(1)
    only = {"scoped": {"skills": [10], "arm": ["lens"]}, "harness": {"arm": ["bounded"]}, "drift": {"arm": ["memory"]}}

    async def measured(model):
        while (
            found := (await experiment(Workspace(root), name, models=[model], size=size, only=only.get(name)))[0]
        ).stopped:
            pass
        return [
            {k: v for k, v in each.values.items() if not re.search("tokens|cost|request", k)} for each in found.samples
        ]

    put(root, {"remit.toml": "[limits]\nretries = 0\n"})
    flaky = paid(lambda view: script(view) if next(calls) % 7 else ModelError("Away.", transient=True))
    assert await measured(flaky) == await measured(paid(script))


async def test_a_reply_that_the_cap_cut_short_is_not_scored(root):
    model, options = paid(lambda view: "so " * 2000 + SUMS(view)), {"size": 1, "only": HARD}
    found, _ = await experiment(Workspace(root), "promotion", models=[model], limits={"tokens": 1000}, **options)
    assert found.halted and "whole reply" in found.stopped and not found.samples


async def test_a_fact_that_was_cut_off_is_told_again(monkeypatch):
    async with LabWorkspace(scratch_root() / "one", ScriptedModel([])) as workspace:
        with monkeypatch.context() as patch, pytest.raises(Interruption):
            patch.setattr("remit.memory.remember.commit", Mock(side_effect=Interruption(OSError())))
            await workspace.ask("k", "/remember Ana lives in Oslo.")
        assert "Remembered" in (await workspace.ask("k", "/remember Ana lives in Oslo.")).answer

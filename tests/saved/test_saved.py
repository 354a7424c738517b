"""A workspace that any release saved opens whole, and can be carried on with. The keys in them guard nothing."""

import json
import tarfile
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from support import recalled

from remit import Status

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.gz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def saved(request, cli, root, monkeypatch):
    """What that release said of it. An hour later it is in `root`, and where that release was installed is gone."""
    text = request.param.with_name(request.param.name.replace(".tar.gz", ".json")).read_text("utf-8")
    about = json.loads(text.replace(origin := json.loads(text)["origin"], root.as_posix()))

    class Clock(datetime):
        @classmethod
        def now(cls, tz=None):
            return (datetime.fromisoformat(about["made"]) + timedelta(hours=1)).astimezone(tz)

    monkeypatch.setattr("remit.engine.recorder.datetime", Clock)
    assert cli("restore", request.param).status == 0
    monkeypatch.chdir(root)  # a restore replaces the folder
    return about | {"archive": request.param, "was in": origin}


def like(now, then):
    """Without the keys that have been added since, or the last digit of a sum, in which Python's versions differ."""
    if isinstance(now, float) and now == pytest.approx(then, rel=1e-12):
        return then
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: like(value, then[key]) for key, value in now.items() if key in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(like, now, then))
    return now


def test_there_is_one():
    assert ARCHIVES


def test_it_is_whole_and_tells_the_same(saved, cli, root, scripted):
    with tarfile.open(saved["archive"]) as archive:
        for each in (each for each in archive if each.isfile() and each.name.endswith(".md")):
            assert (root / each.name.partition("/")[2]).read_bytes() == archive.extractfile(each).read()
    audit = (workspace := scripted()).verify()
    assert (audit.problem, audit.events > saved["events"]) == (None, True)
    for question, then in saved["said"].items():
        now = cli(*question.split(), "--json").out.replace(saved["was in"], root.as_posix())  # prose keeps its paths
        now = now.replace(", changed since", "")  # as the files that a release ships do
        assert like(json.loads(now), then) == then, question
    for run in workspace.runs(children=True):
        assert all(each.same for each in workspace.replay(run)), run.contract.intent
    assert recalled(workspace, "timing chain")
    assert "4711" not in str(workspace.memory.search("the safe's code"))


async def test_it_can_be_carried_on_with(saved, root, scripted):
    workspace = scripted(lambda view: "Done.")
    runs = {run.contract.intent: run for run in workspace.runs()}

    assert (await workspace.resume(runs["Keep reading"], limits={"steps": 5})).status is Status.DONE
    assert (await workspace.run("And the rent?", after=runs["Raise the price"])).status is Status.DONE
    assert "Raised." in [each.text for each in workspace.model.views[-1].messages]
    workspace.undo(runs["Raise the price"])
    assert "14 euros" in (root / "notes" / "prices.md").read_text()
    assert workspace.land(runs["Write the plan"]) == [root / "work" / "held.md"]

    [patch] = [each for each in workspace.oversight.patches() if "quote" in each.patch.target]
    workspace.oversight.accept(patch.id)
    assert "30 days" in (root / "skills" / "quote" / "SKILL.md").read_text()
    sheet = root / "actions.md"
    for status in (Status.WAITING, Status.DONE):  # it asks again, since the file is in another place
        sheet.write_text(sheet.read_text().replace("- [ ] Start the order", "- [x] Start the order"))
        assert [each.status for each in await workspace.actions.run()] == [status]
    assert "inner tubes" in (root / "work" / "order.md").read_text()
    assert [each.outcome for each in workspace.triggers.history("morning-brief")] == ["done"]
    assert not workspace.verify().problem

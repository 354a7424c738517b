from support import put

from remit import call
from remit.core.policy import Decision


async def test_replay_rebuilds_what_the_model_saw_without_model_or_effect(scripted, root):
    put(root, {"note.md": "The gate code is 4711."})
    workspace = scripted("Hi.", [call("write", path="a", content="x"), call("read", path="remit.toml")], "Done.")
    run = await workspace.run("What is the gate code?", after=await workspace.run("Hello"))
    (root / "a").unlink()
    put(root, {"note.md": "Gone.", "SOUL.md": "Different.", "remit.toml": '[rules]\ndeny = ["write"]'})
    rebuilt = workspace.replay(run)
    assert [each.view for each in rebuilt if each.view] == workspace.model.views[1:]
    assert [each.kind for each in rebuilt] == ["view", "decision", "decision", "view", "ending"]
    assert all(each.same for each in rebuilt)
    assert len(workspace.model.views) == 3 and not (root / "a").exists()


async def test_replay_shows_a_decision_that_would_now_differ(scripted, monkeypatch):
    workspace = scripted(call("write", path="a", content="x"), "Done.")
    run = await workspace.run("Go")
    monkeypatch.setattr("remit.guard.gate.decide", lambda *_: Decision(verdict="deny", reason="a stricter gate"))
    assert [each.kind for each in workspace.replay(run) if not each.same] == ["decision"]

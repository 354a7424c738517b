from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import outcomes, put, results

from remit import ScriptedModel, Status, UsageError, Workspace, call

pytestmark = pytest.mark.both_stores

ASK = '[rules]\nask = ["shell"]\n'
COUNT = call("shell", command="echo x >> count")


async def test_a_call_parks_on_disk_and_runs_once_when_approved(scripted, root):
    first = scripted(COUNT, COUNT, "Done.", settings=ASK)
    assert (await first.run("Go")).status is Status.WAITING
    assert not (root / "count").exists()
    workspace = Workspace(root, model=first.model)
    [approval] = workspace.approvals()
    assert (approval.tool, approval.arguments) == ("shell", COUNT.arguments)
    assert (await workspace.resume()).status is Status.WAITING
    assert workspace.approvals() == [approval]
    assert (await workspace.approve(approval)).status is Status.WAITING  # the same call again needs its own
    assert (root / "count").read_text() == "x\n"
    with pytest.raises(UsageError, match="answered already"):
        await workspace.approve(approval)


async def test_a_rejection_tells_the_model_why(scripted, root):
    workspace = scripted(COUNT, "Understood.", settings=ASK)
    await workspace.run("Go")
    run = await workspace.reject(workspace.approvals()[0], "Not today.")
    assert results(run) == ["The owner said no. They said: Not today."]
    assert not (root / "count").exists()


async def test_an_approval_is_void_when_a_file_that_it_names_changes(scripted, root):
    put(root, {"job.sh": "echo harmless"})
    workspace = scripted(call("shell", command="sh job.sh"), "Done.", settings=ASK)
    await workspace.run("Go")
    [old] = workspace.approvals()
    put(root, {"job.sh": "touch harm"})
    assert (await workspace.approve(old)).status is Status.WAITING
    assert workspace.approvals()[0].id != old.id
    assert not (root / "harm").exists()


async def test_an_approval_expires(scripted, root):
    workspace = scripted(COUNT, "Done.", settings=ASK)
    await workspace.run("Go")
    [old] = workspace.approvals()
    workspace._runtime.clock = lambda: datetime.now(UTC) + timedelta(hours=73)
    assert workspace.approvals() == []
    with pytest.raises(UsageError, match="expired"):
        await workspace.approve(old)
    await workspace.resume()
    assert (await workspace.approve(workspace.approvals()[0])).status is Status.DONE


async def test_a_deny_rule_added_meanwhile_beats_the_approval(scripted, root):
    workspace = scripted(COUNT, "Done.", settings=ASK)
    await workspace.run("Go")
    put(root, {"remit.toml": '[rules]\ndeny = ["shell(echo *)"]'})
    assert outcomes(await workspace.approve(workspace.approvals()[0])) == ["refused"]


async def test_the_calls_of_a_step_are_one_prompt_and_none_overtakes_it(scripted, root):
    prompts = []

    def approver(approvals):
        prompts.append((len(approvals), (root / "later").exists()))
        return [True, "no need"]

    step = [COUNT, call("write", path="later", content="x"), call("shell", command="touch other")]
    run = await scripted(step, "Done.", settings=ASK).run("Go", approver=approver)
    assert prompts == [(2, False)]
    assert outcomes(run) == ["ok", "ok", "refused"]


async def test_a_write_elsewhere_asks_with_its_diff(scripted, tmp_path):
    put(tmp_path, {"other.txt": "a\nb\n"})
    workspace = scripted(call("edit", path="../other.txt", old="b", new="c"), "Done.")
    await workspace.run("Go")
    [approval] = workspace.approvals()
    assert approval.preview.endswith(" a\n-b\n+c")
    assert (tmp_path / "other.txt").read_text() == "a\nb\n"
    await workspace.approve(approval)
    assert (tmp_path / "other.txt").read_text() == "a\nc\n"


async def test_moving_on_withdraws_the_question(scripted, root):
    workspace = scripted(COUNT, "Fine.", settings=ASK)
    first = await workspace.run("Go")
    await workspace.run("Never mind", after=first)
    assert workspace.approvals() == []
    assert (workspace.get(first).status, outcomes(workspace.get(first))) == (Status.CANCELLED, ["skipped"])


WORDS = st.sampled_from(["a=b", "--out=count", "x", "'a b'", "=", "a==b=c", "$HOME", "*", "~", "2>&1", ".", "count"])


@settings(max_examples=25)
@given(st.lists(WORDS, max_size=4), st.sampled_from([{}, {"network": True}, {"unconfined": True}]))
@example(["a=b"], {"network": True})
def test_a_call_that_is_approved_unchanged_runs_once(tmp_path_factory, words, reach):
    put(root := tmp_path_factory.mktemp("approved"), {"remit.toml": ASK})
    command = call("shell", command=f"echo {' '.join(words)}; echo x >> count", **reach)
    workspace = Workspace(root, model=ScriptedModel([command, "Done."]))
    workspace.run_sync("Go")
    assert workspace.wait(workspace.approve(workspace.approvals()[0])).status is Status.DONE
    assert (root / "count").read_text() == "x\n"

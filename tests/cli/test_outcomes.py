"""The terminal gives the same account of an approval as the console and the chats."""

from showroom import propose
from support import put

from remit import call


async def test_approve_says_that_nothing_ran_when_the_file_has_changed(scripted, cli, tmp_path):
    workspace = scripted(call("write", path=str(tmp_path / "far"), content="x"))
    await workspace.run("Write")
    [first] = workspace.approvals()
    put(tmp_path, {"far": "mine"})
    cli.script("Written.", "Written.")
    for status in (3, 2):  # the second time, the question has been replaced
        said = cli.apart("approve", first.id)
        assert said.status == status and "Not done." in said.err and "has changed since" in said.err
    assert (tmp_path / "far").read_text() == "mine"
    assert cli.apart("approve", workspace.approvals()[0].id).status == 0
    assert "answered already. Approved." in cli.apart("reject", first.id).err


async def test_approve_says_when_a_call_still_waits_has_failed_or_was_withdrawn(scripted, cli, tmp_path):
    reads = [call("read", path=str(tmp_path / name)) for name in ("a", "b", "c")]
    workspace = scripted(reads[:2], reads[2], "Fine.")
    await workspace.run("Read")
    first, second = workspace.approvals()
    cli.script("All is well.", "All is well.")
    assert "It has not run yet" in cli.apart("approve", second.id).err
    assert "Not done." in cli.apart("approve", first.id).err

    run = await workspace.run("Read another")
    [third] = workspace.approvals()
    await workspace.run("Never mind", after=run)
    assert "withdrawn" in cli.apart("approve", third.id).err
    assert "No approval" in cli.apart("approve", "none-such").err


async def test_a_ticked_action_whose_file_has_changed_is_called_not_done(root, scripted, cli):
    await scripted(propose("Write a", "write", path="a.md", content="new"), "Proposed.").run("Propose")
    put(root, {"actions.md": (root / "actions.md").read_text().replace("- [ ]", "- [x]"), "a.md": "mine"})
    cli.script("Unused.")
    said = cli.apart("actions", "run")
    assert said.status == 3 and "Not done: Write a" in said.out and "has changed since" in said.out
    assert (root / "a.md").read_text() == "mine"

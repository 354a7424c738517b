import pytest
from support import agent, cast, put, seen, skill, views_of

from remit import Failure, Status, UsageError, call

SIGNED = agent("clerk", 'checks: [{exists: out.md}, {owner: "Is it right?"}]\nrepairs: 0\npaths: [out.md]')


def write(content):
    return call("write", path="out.md", content=content)


async def test_staged_work_waits_for_the_owner_who_may_send_it_back_beyond_the_repairs(scripted, root):
    put(root, SIGNED)
    workspace = scripted(write("one"), "First.", write("two"), "Second.", write("three"), "Third.")
    run = await workspace.run("Write it.", agent="clerk")
    for said, wish in (("+one", "Make it two."), ("+two", "Make it three.")):
        [asked] = workspace.approvals()
        assert run.status is Status.WAITING and said in asked.preview and "Is it right?" in asked.preview
        run = await workspace.reject(asked, wish)
        assert wish in seen(workspace.model.views[-1]) and not (root / "out.md").exists()
    run = await workspace.approve(workspace.approvals()[0])
    assert (run.answer, run.verified, (root / "out.md").read_text()) == ("Third.", True, "three")


async def test_a_bare_no_fails_it_and_resuming_asks_again(scripted, root):
    put(root, SIGNED | {"remit.toml": '[rules]\nallow = ["accept"]\n'})
    await (workspace := scripted(write("one"), "First.")).run("Write it.", agent="clerk")
    run = await workspace.reject(workspace.approvals()[0], " ")
    assert run.failure is Failure.POSTCONDITION and not (root / "out.md").exists()
    assert (await workspace.resume(run)).status is Status.WAITING and len(workspace.model.views) == 2


async def test_the_owner_is_not_asked_about_work_that_fails_an_earlier_check(scripted, root):
    put(root, SIGNED)
    run = await (workspace := scripted("Nothing.")).run("Write it.", agent="clerk")
    assert run.failure is Failure.POSTCONDITION and not workspace.approvals()


async def test_as_a_precondition_it_asks_before_any_model_call(scripted, root):
    put(root, agent("clerk", 'pre: {owner: "Start?"}'))
    await (workspace := scripted("Done.")).run("Pay the invoices.", agent="clerk")
    [asked] = workspace.approvals()
    assert "Pay the invoices." in asked.preview and not workspace.model.views
    assert (await workspace.approve(asked)).answer == "Done."


async def test_as_an_end_criterion_it_asks_once_when_the_agent_is_done(scripted, root):
    put(root, agent("clerk", 'end: {owner: "Done?"}'))
    await (workspace := scripted(write("one"), "Written.")).run("Write it.", agent="clerk")
    [asked] = workspace.approvals()
    assert "Written." in asked.preview and (await workspace.approve(asked)).status is Status.DONE


async def test_plan_first_changes_nothing_until_the_plan_is_agreed(scripted, root):
    def worker(view):
        if "has agreed" in seen(view):
            return [write("done"), "Carried out."]
        return "1. In out.md." if "Name the file." in seen(view) else [write("early"), "1. Somewhere."]

    await (workspace := scripted(cast(worker=worker))).run("Write it.", agent="plan-first")
    await workspace.reject(workspace.approvals()[0], "Name the file.")
    assert not (root / "out.md").exists()
    run = await workspace.approve(workspace.approvals()[0])
    assert (run.answer, (root / "out.md").read_text()) == ("Carried out.", "done")
    assert "1. In out.md." in seen(views_of(workspace, "worker")[-1])


def test_the_terminal_shows_the_question_and_the_run_can_become_a_case(cli, root):
    put(root, SIGNED)
    cli.script(("write", {"path": "out.md", "content": "one"}), "First.")
    waiting = cli("run", "Write it.", "--agent", "clerk")
    assert waiting.status == 3 and "Is it right?" in waiting.err and "--reason" in waiting.err
    run = cli("approve", cli("approvals", "--json").json[0]["id"], "--json").json["run"]
    assert cli("cases", "add", run).status == 0
    assert {check["kind"] for check in cli("cases", "clerk", "--json").json[0]["checks"]} == {"exists"}


def test_a_rejection_is_told_in_words(cli, root):
    put(root, SIGNED)
    cli.script(("write", {"path": "out.md", "content": "one"}), "First.", "Second.")
    cli("run", "Write it.", "--agent", "clerk")
    told = cli("reject", cli("approvals", "--json").json[0]["id"], "--reason", "Shorter.").err
    assert told.startswith("✗ check: ") and told.count("Shorter.") == 1
    assert 'You rejected the question "Is it right?"' in (shown := cli("show").out) and '{"work"' not in shown


@pytest.mark.parametrize(
    "files",
    [{"cases.jsonl": '{"input": "a", "checks": {"owner": "Good?"}}'}, {"cases.yaml": "checks: {owner: Good}"}],
)
def test_a_case_cannot_have_one_since_it_could_not_fail(scripted, root, files):
    put(root, skill("sort", "Sorts.") | {f"skills/sort/{name}": text for name, text in files.items()})
    with pytest.raises(UsageError, match="cannot have an owner check"):
        scripted().tending.cases("sort")

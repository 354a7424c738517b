"""What the console says after a click is what the journal says happened."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import expect
from showroom import propose
from support import at, cast, finding, put, soon, use

from remit import call
from remit.core.errors import ModelError
from remit.web.console.render import url

pytestmark = pytest.mark.needs("chromium")
PLAN = {"tasks": [{"name": "a", "task": "Make a", "checks": [{"exists": "a.txt"}]}]}
MAKES = [call("write", path="a.txt", content="x"), "Made."]


@asynccontextmanager
async def held_back(tab, pattern):
    """Posts to these addresses are not sent until the block ends."""
    released = asyncio.Event()

    async def hold(route):
        if route.request.method == "POST":
            await released.wait()
        await route.fallback()

    await tab.page.route(pattern, hold)
    yield
    released.set()


async def test_a_ticked_action_whose_file_has_changed_is_not_done_and_asks_again(root, scripted, browse):
    offers = [propose(f"Write {name}", "write", path=f"{name}.md", content="new") for name in "ab"]
    await (workspace := scripted(offers, "Proposed.")).run("Propose two")
    tab = await browse(workspace)
    await tab.page.get_by_label("Write a").check()
    await tab.page.get_by_label("Write b").check()
    put(root, {"a.md": "mine"})
    await tab.press("Do what is ticked")
    await tab.shows("Not done: Write a", "#failed")
    await tab.shows("Done: Write b", "#failed")
    await tab.shows("changed since", "#sheet")
    assert [(root / name).read_text() for name in ("a.md", "b.md")] == ["mine", "new"]
    assert "changed since" in (root / "actions.md").read_text()


async def test_an_approval_says_when_its_call_changed_failed_or_still_waits(scripted, browse, tmp_path):
    calls = [call("write", path=str(tmp_path / "far"), content="x"), call("read", path=str(tmp_path / "absent"))]
    await (workspace := scripted(calls, "Done.")).run("Do both")
    tab = await browse(workspace, "/review")
    await tab.press("Approve", tab.page.locator(".ask").last)
    await tab.shows("It has not run yet", "#said")
    put(tmp_path, {"far": "mine"})
    await expect(tab.page.locator(".ask")).to_have_count(1)
    await tab.press("Approve")
    await tab.shows("changed since", "#failed")
    await tab.shows("changed since", ".ask")
    assert (tmp_path / "far").read_text() == "mine"

    await (workspace := tab.service.workspace).run("Read", model=scripted(calls[1], "Done.").model)
    await tab.press("Approve", tab.page.locator(f"#approval-{workspace.approvals()[-1].id}"))
    await tab.shows("absent does not exist", "#failed")


async def test_an_approval_that_was_withdrawn_is_not_called_answered(scripted, browse, tmp_path):
    run = await (workspace := scripted(call("write", path=str(tmp_path / "far"), content="x"), "Fine.")).run("Write")
    tab = await browse(workspace, "/review")
    async with held_back(tab, "**/approve"):
        await tab.press("Approve")
        await workspace.run("Never mind", after=run)
    await tab.shows("withdrawn", "#failed")


@pytest.mark.parametrize("button", ["Always allow it", "Only in this project"])
async def test_always_after_an_edit_runs_and_allows_the_edit(root, scripted, browse, tmp_path, button):
    run = await (workspace := scripted(call("write", path=str(tmp_path / "old"), content="x"), "Done.")).run("Write")
    tab = await browse(workspace, f"/chat/{run.id}")
    await tab.press("Edit")
    await tab.page.get_by_label("path").fill(str(tmp_path / "new"))
    for name in ("Always", button):
        await tab.press(name)
    await soon(lambda: workspace.get(run).status == "done")
    assert ((tmp_path / "old").exists(), (tmp_path / "new").exists()) == (False, True)
    await expect(tab.page.locator(".call summary")).to_contain_text("/new")
    assert "/new)" in (rules := (root / "remit.toml").read_text()) and "/old)" not in rules


async def test_an_edited_action_is_listed_as_it_ran(root, scripted, browse):
    await (workspace := scripted(propose("Write old.md", "write", path="old.md", content="x"), "Fine.")).run("Go")
    tab = await browse(workspace, "/review")
    await tab.press("Edit")
    await tab.page.get_by_label("path").fill("new.md")
    await tab.press("Approve as edited")
    await tab.shows("new.md", "#said")
    [action] = workspace.actions.all()
    assert "old.md" not in action.title and action.call.arguments["path"] == "new.md"


async def test_an_edited_task_is_shown_with_its_new_time(root, scripted, browse):
    workspace = at(scripted(use("schedule", task="Call Bo", when="tomorrow at 16:00"), "Proposed."), "2027-03-04")
    run = await workspace.run("Remind me")
    tab = await browse(workspace, f"/patches/{run.patches[0]}")
    await tab.press("Edit")
    box = tab.page.locator("#edit textarea")
    await box.fill((await box.input_value()).replace("16:00", "18:30"))
    await tab.press("Accept as edited")
    await tab.shows("at 18:30: Call Bo", ".facts")
    await tab.page.goto(f"/chat/{run.id}")
    await tab.shows("18:30", ".turn .rows")
    await tab.shows("accepted", ".turn .rows")
    await expect(tab.page.locator(".turn .rows")).not_to_contain_text("16:00")
    assert "18:30" in next((root / "triggers").iterdir()).read_text()


@pytest.mark.parametrize("before", [{}, {"a.md": "mine"}])
async def test_a_file_that_undo_put_back_was_not_edited_by_hand(root, scripted, browse, before):
    put(root, before)
    steps = [call("read", path="a.md"), call("write", path="a.md", content="its"), "Done."]
    run = await (workspace := scripted(*steps)).run("Write")
    workspace.undo(run)
    tab = await browse(workspace, url("why", file="a.md"))
    await tab.shows("undone")
    await expect(tab.page.locator("main")).not_to_contain_text("by hand")
    put(root, {"a.md": "mine again"})
    assert "edited by hand" in workspace.why("a.md").note


def refuses(view):
    raise ModelError("The reviewer's model is down.")


@pytest.mark.parametrize(
    ("reviewer", "said"),
    [(lambda view: finding("There is no b yet"), "the review still blocks"), (refuses, "the review failed")],
)
async def test_a_goal_whose_review_blocks_or_fails_is_not_shown_as_done(scripted, browse, reviewer, said):
    workspace = scripted(cast(planner=lambda view: PLAN, worker=MAKES, reviewer=reviewer))
    await workspace.tasks.plan("Make letters", rounds=1)
    tab = await browse(workspace, "/tasks")
    await tab.press("Start the work")
    await tab.shows(f"make-letters: {said}", "#column-3")
    await expect(tab.page.locator("#work")).to_have_count(int(reviewer is refuses))


async def test_a_goal_of_another_folder_is_left_out_and_can_be_started_there(scripted, browse, tmp_path):
    (there := tmp_path.resolve() / "there").mkdir()
    workspace = scripted(cast(planner=lambda view: PLAN, worker=MAKES, reviewer=lambda view: finding("Fine", False)))
    await workspace.at(there).tasks.plan("Make letters")
    tab = await browse(workspace, "/tasks")
    await tab.press("Start the work")
    await tab.shows(f"The pool make-letters is left out: it is worked on from {there}.", "#failed")
    await tab.press("Work on it there")
    await tab.shows("no blocking finding", "#column-4")
    assert (there / "a.txt").exists()


async def test_a_tick_that_does_not_reach_the_service_is_not_shown_as_saved(root, scripted, browse):
    put(root, {"today.md": "- [ ] Oil the chain\n"})
    tab = await browse(scripted())
    box = tab.page.get_by_label("Oil the chain")
    await tab.page.route("**/*", lambda route: route.abort())
    await box.click()
    await tab.shows("not saved", "#failed")
    await expect(box).not_to_be_checked()
    await tab.page.unroute("**/*")
    async with held_back(tab, "**/today/tick*"):
        await box.click()
        await expect(box).to_have_js_property("indeterminate", True)
    await expect(box).to_have_js_property("indeterminate", False)
    await expect(box).to_be_checked()
    assert "[x]" in (root / "today.md").read_text()


async def test_what_is_typed_while_a_message_is_being_sent_is_kept(scripted, browse):
    tab = await browse(workspace := scripted("One.", "Two.", "Three."), "/chat")
    box = tab.page.get_by_label("Message")
    await box.fill("First")
    for answer, more in (("One.", "Second"), ("Two.", "Third")):
        async with held_back(tab, "**/chat"):
            await box.press("Enter")
            await tab.page.keyboard.type(more)
        await tab.shows(answer)
        await expect(box).to_have_value(more)
    await tab.page.reload()
    await expect(box).to_have_value("Third")
    second, first = workspace.runs()
    assert (first.contract.intent, second.contract.intent, second.previous) == ("First", "Second", first.id)


async def test_what_is_typed_while_a_file_is_being_saved_is_kept(root, scripted, browse):
    put(root, {"a.md": "one\n"})
    tab = await browse(scripted(), url("file", "edit", name="a.md"))
    box = tab.page.get_by_label("The file")
    await box.fill("two")
    async with held_back(tab, "**/file/edit*"):
        await tab.press("Save")
        await box.fill("two and three")
    await tab.shows("not saved yet", "#said")
    await tab.press("Save")
    await soon(lambda: (root / "a.md").read_text() == "two and three\n")


async def test_a_reminder_appears_on_any_open_page_and_is_snoozed_there(root, scripted, browse):
    workspace = scripted(use("remind", text="Tea <b>now</b>", after="PT1S"), "Set.")
    tab = await browse(workspace, "/spending")
    await workspace.run("Remind me")
    while not workspace.reminders.ringing():
        await tab.service.tick()
        await asyncio.sleep(0.2)
    await tab.shows("Reminder: Tea <b>now</b>", "#reminders")
    await tab.press("Snooze 10 min", tab.page.locator("#reminders"))
    await tab.shows("Snoozed until", "#said")
    await expect(tab.page.locator("#reminders")).to_be_empty()
    assert [trigger.body for _, trigger in workspace.triggers.coming()] == ["Tea <b>now</b>"]

import json
import os
from datetime import UTC, datetime, timedelta

from pupil import PATH, lesson, teacher
from support import put, seen, skill

from remit.models.scripted import call


def chat(view):
    return teacher(view) if "Order" in seen(view) else "Fine."


async def test_the_owners_reactions_nominate_a_skill(root, scripted):
    put(root, skill("colour", "Colours.") | skill("quiet", "Other."))
    workspace = scripted(chat)
    await workspace.run("/quiet please")
    first = await workspace.run("/colour of grass")
    await workspace.run("No, that is not it.", after=first)
    assert not workspace.tending.advice()
    made = await scripted(call("write", path="a.txt", content="a"), "Done.").run("/colour it")
    workspace.undo(made)
    edited = await scripted(call("write", path="b.txt", content="a"), "Done.").run("/colour that")
    (root / "b.txt").write_text("b")
    os.utime(root / "b.txt", (edited.updated.timestamp() + 60,) * 2)
    [advice] = workspace.tending.advice()
    assert all(each in advice for each in ("skill colour", "1 corrected", "1 undone", "1 edited", "needs more cases"))
    await workspace.tending.judge(first, True)
    assert "corrected" not in workspace.tending.advice()[0]
    await workspace.triggers.run("weekly-review")
    assert "skill colour has had trouble" in workspace.runs(1)[0].final_text


async def test_improve_is_off_until_named_and_then_evolves_what_is_nominated_once(root, scripted, cli):
    lesson(root)
    workspace = scripted(chat)
    cli("triggers", "resume", "--routines")
    assert workspace.triggers.standing("improve").paused
    await workspace.triggers.run("improve")
    assert not workspace.model.views
    await workspace.tending.judge(await workspace.run("/colour Order 1 is a lime."), False)
    await workspace.triggers.run("improve")
    assert "A lime is green." in (root / PATH).read_text()
    calls = len(workspace.model.views)
    await workspace.triggers.run("improve")
    assert len(workspace.model.views) == calls and not workspace.tending.advice()


async def test_improve_stops_at_its_own_budget(root, scripted):
    lesson(root)
    put(root, {"triggers/improve.md": "---\nidle: 2h\nroutine: improve\nbudget: {day_tokens: 8000}\n---\n"})
    await (workspace := scripted(chat)).tending.judge(await workspace.run("/colour Order 1 is a lime."), False)
    await workspace.triggers.run("improve")
    assert "stopped at its budget" in workspace.runs(1)[0].final_text and 1 < len(workspace.model.views) < 12


async def test_a_procedure_that_recurs_is_proposed_as_a_skill_once(root, scripted):
    put(root, {"a.txt": "a", "b.txt": "b"})
    for month in ("May", "June", "July"):
        looks = [call("read", path="a.txt"), call("read", path="b.txt")]
        await scripted(looks, "Same.").run(f"Compare the stock list with the delivery notes for {month}")
    workspace = scripted(json.dumps({"name": "stock", "description": "Compare stock.", "steps": "Read both."}))
    assert "You asked 3 times" in workspace.tending.advice()[0]
    review = workspace.get((await workspace.triggers.run("weekly-review")).run).answer
    assert f"- {workspace.tending.advice()[0]}" in review
    await workspace.triggers.run("improve")
    [patch] = workspace.oversight.patches()
    assert patch.status == "pending" and patch.patch.target.endswith("SKILL.md")
    workspace.oversight.reject(patch.id)
    assert not workspace.tending.advice()


async def test_a_change_whose_results_fall_is_flagged_with_its_revert(root, scripted):
    put(root, skill("colour", "Colours."))
    workspace = scripted(chat)
    for _ in range(6):
        await workspace.run("/colour it")
    edit = call("edit", path=PATH, old="well", new="badly")
    [patch] = (await scripted(call("read", path=PATH), edit, "Proposed.").run("Change it")).patches
    workspace.oversight.accept(patch)
    for count in range(2):
        assert not any("revert" in each for each in workspace.tending.advice()), count
        await workspace.tending.judge(await workspace.run("/colour it"), False)
    assert (
        f"0 of 2 runs of colour went well, against 6 of 6 before. `remit patches revert {patch}`"
        in workspace.tending.advice()[0]
    )
    workspace.oversight.revert(patch)
    assert not any("patches revert" in each for each in workspace.tending.advice())


async def test_health_counts_the_three_entropies(root, scripted, cli):
    put(root, skill("colour", "Colours.") | skill("dusty", "Old."))
    os.utime(root / "skills/dusty/SKILL.md", ((datetime.now(UTC) - timedelta(60)).timestamp(),) * 2)
    await scripted(call("find", query="zeppelin"), call("use", name="colour"), "Done.").run("Paint")
    found = {each["name"].split(":")[0]: each for each in json.loads(cli("health", "--json").out)["measures"]}
    assert found["loaded and unused"]["commonest"] == [["dusty", 1]] and found["loaded and unused"]["of"] == 2
    assert found["searched for and missing"]["commonest"] == [["zeppelin", 1]]
    assert (found["missed"]["count"], found["missed"]["of"], found["stale"]["commonest"]) == (0, 1, [["dusty", 1]])
    assert "1 of 2 offers" in cli("health").out

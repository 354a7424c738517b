import json
import os
from datetime import UTC, datetime, timedelta

import pytest
from support import agent, put, seen, skill, trigger

from remit.models.scripted import call

STEPS = "Open the ledger, match every receipt with its booking, and list whatever stays unmatched by date and amount."


def snapshot(root):
    return {path: path.read_bytes() for path in root.glob("[!.]*/**/*") if path.is_file()}


async def accepted(root, workspace, kind):
    """Checks on the way that nothing changes unasked, and that a revert brings all of it back."""
    before = snapshot(root)
    [found] = await workspace.tending.tidy()
    assert found.kind == kind and snapshot(root) == before
    workspace.oversight.accept(found.patch)
    after = {path.relative_to(root).as_posix(): data.decode() for path, data in snapshot(root).items()}
    assert not await workspace.tending.tidy(propose=False)
    workspace.oversight.revert(found.patch)
    assert snapshot(root) == before and not (await workspace.tending.tidy())[0].patch
    return after


async def test_duplicates_merge_and_lose_no_line(root, scripted):
    put(
        root, skill("books", "Check the books.", STEPS) | skill("books-copy", "Check the books.", f"{STEPS}\nRound up.")
    )
    after = await accepted(root, scripted(), "duplicate")
    assert list(after) == ["skills/books/SKILL.md"] and after["skills/books/SKILL.md"].endswith(f"{STEPS}\nRound up.\n")


async def test_a_duplicate_that_a_trigger_names_stays_and_is_not_offered(root, scripted):
    put(root, skill("books", "Check.", STEPS) | skill("books-copy", "Check.", STEPS))
    put(root, trigger("t", "every: 1d", "/books-copy now"))
    assert (
        "disable-model-invocation: true"
        in (await accepted(root, scripted(), "duplicate"))["skills/books-copy/SKILL.md"]
    )


async def test_an_oversized_skill_is_split_at_its_headings(root, scripted):
    put(
        root,
        skill("big", "Big.", f"Start.\n\n## Rare\n\n{'word ' * 3000}\n````\n```\n## not one\n````\n\n## Short\n\nEnd."),
    )
    after = await accepted(root, scripted(), "oversized")
    assert "[rare.md](rare.md)" in after["skills/big/SKILL.md"] and "End." in after["skills/big/SKILL.md"]
    assert "## not one" in after["skills/big/rare.md"]


async def test_skills_that_are_always_used_together_merge(root, scripted):
    put(root, skill("wash", "Wash.", "Use soap.") | skill("dry", "Dry.", "Take a towel."))
    for _ in range(5):
        await scripted([call("use", name="wash"), call("use", name="dry")], "Done.").run("Dishes")
    [text] = (await accepted(root, scripted(), "together")).values()
    assert all(each in text for each in ("Use soap.", "Take a towel.", "Dry. Wash."))


async def test_a_skill_with_two_jobs_is_divided(root, scripted):
    put(root, skill("office", "Office.", "Be brief.\n\n## Invoices\n\nAdd tax.\n\n## Holidays\n\nCount days."))
    for request in ("invoices", "holidays") * 3:
        await scripted("Done.").run(f"/office the {request}")
    after = await accepted(root, scripted(), "two jobs")
    assert "Count days" not in after["skills/office/SKILL.md"]
    assert all(each in after["skills/office-holidays/SKILL.md"] for each in ("Be brief.", "Count days."))


async def test_what_is_unused_goes_cold_only_after_that_long_in_use(root, scripted):
    put(root, skill("old", "Old.") | skill("busy", "Busy.", "Other words."))
    workspace, later = scripted(lambda view: "Done."), datetime.now(UTC) + timedelta(100)
    os.utime(root / "skills/old/SKILL.md", (1e9, 1e9))
    await workspace.run("/busy now")
    assert not await workspace.tending.tidy()
    workspace._runtime.clock = lambda: later
    await workspace.run("/busy again")
    assert "disable-model-invocation: true" in (await accepted(root, workspace, "unused"))["skills/old/SKILL.md"]


async def test_a_link_to_a_moved_file_is_mended(root, scripted):
    put(root, {"memory/a.md": "See [b](b.md#top), `[c](b.md)` and [[b]].\r\n", "memory/old notes/b.md": "B"})
    assert (await accepted(root, scripted(), "broken link"))["memory/a.md"].startswith(
        "See [b](old%20notes/b.md#top), `[c](b.md)`"
    )


def test_contradictions_and_lost_links_are_only_reported(root, cli):
    put(root, {"SOUL.md": "Never use emoji in mail.\n", "USER.md": "Ada lives in Bonn.\nAda lives in Kiel.\n[[gone]]"})
    put(
        root,
        skill("a", "A.", "- Always use emoji in mail.\n- Sign with initials.")
        | skill("b", "B.", "Never sign with initials."),
    )
    found = json.loads(cli("tidy", "--json").out)
    assert sorted(each["kind"] for each in found) == ["broken link", "contradiction", "contradiction"]
    assert not any(each["patch"] or "initials" in each["text"] for each in found) and "emoji" in cli("tidy").out


CASES = [{"input": "Sort this", "expected": "spam"}]
DESIGN = {
    "skills": [{"name": "sort", "description": "Sort: posts.", "text": "Say spam or ham.", "cases": CASES}],
    "agents": [{"name": "clerk", "description": "Sorts.", "text": "Sort.", "tools": [], "skills": ["sort"]}],
    "team": {"name": "desk", "description": "D.", "flow": "sequence", "roles": [{"agent": "clerk", "task": "Sort."}]},
    "triggers": [{"name": "daily", "description": "D.", "text": "Sort it.", "schedule": "0 7 * * *", "agent": "desk"}],
}


async def test_a_design_is_one_patch_whose_parts_work(root, scripted):
    proposal = await (workspace := scripted(json.dumps(DESIGN), "spam")).tending.design("Sort my post each morning")
    assert len(proposal.patch.parts) == 5 and proposal.patch.needs_owner and not snapshot(root)
    workspace.oversight.accept(proposal.id)
    listed = {each.name: each for each in workspace.agents.all()}
    assert listed["clerk"].agent.profile.tools == () and not listed["desk"].problem
    assert workspace.triggers.standing("daily").next and (await workspace.evolution.evaluate("sort")).score == 1
    workspace.oversight.revert(proposal.id)
    assert not snapshot(root)


@pytest.mark.parametrize(
    ("kind", "fault", "said"),
    [
        ("triggers", {"agent": "nobody"}, "nobody"),
        ("triggers", {"schedule": "sometimes"}, "schedule"),
        ("agents", {"skills": ["lost"]}, 'skill "lost"'),
        ("agents", {"tools": ["teleport"]}, 'tool "teleport"'),
        ("agents", {"name": "mine"}, "is there already"),
        ("skills", {"cases": [{"input": "x"}]}, "could not fail"),
    ],
)
async def test_a_design_that_does_not_fit_together_is_sent_back(root, scripted, kind, fault, said):
    put(root, agent("mine"))
    workspace = scripted(json.dumps(DESIGN | {kind: [DESIGN[kind][0] | fault]}), json.dumps(DESIGN))
    await workspace.tending.design("Sort my post")
    assert said in workspace.model.views[1].messages[-1].text and "mine" in seen(workspace.model.views[0])


async def test_history_tells_who_wrote_each_part_and_what_was_turned_down(root, scripted, cli):
    put(root, skill("s", "S.", "Mine."))
    look, path = call("read", path="skills/s/SKILL.md"), root / "skills/s/SKILL.md"
    runs = [
        await scripted(look, call("edit", path=str(path), old="Mine.", new=f"Mine.\n{e}."), "Ok.").run(f"Add {e}")
        for e in ("Yes", "No")
    ]
    cli("patches", "accept", runs[0].patches[0])
    cli("patches", "reject", runs[1].patches[0], "--reason", "Too curt")
    path.write_text(path.read_text() + "Later.\n")
    told = cli("history", "skills/s").out
    assert (
        told.index("Mine.")
        < told.index(f"patch {runs[0].patches[0]}")
        < told.index("Yes.")
        < told.index("you\n   7  Later.")
    )
    assert "You said: Too curt" in told and "There is no file" in cli("history", "nothing.md").err


@pytest.mark.parametrize("difference", ["wording", "keys", "link"])
async def test_duplicates_that_code_cannot_safely_merge_are_only_reported(root, scripted, tmp_path, difference):
    description, body = "Check.\nlicense: MIT" if difference == "keys" else "Check.", STEPS
    other = skill("books-copy", description, body.replace("date", "name") if difference == "wording" else body)
    put(root, skill("books", "Check.", body) | {"skills/damaged.md": b"\xff\xfea\0b"})
    put(tmp_path if difference == "link" else root, other)
    if difference == "link":
        (root / "skills/books-copy").symlink_to(tmp_path / "skills/books-copy", target_is_directory=True)
    assert [(each.kind, each.patch) for each in await scripted().tending.tidy()] == [("duplicate", None)]

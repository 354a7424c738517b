import pytest
from playwright.async_api import expect
from showroom import propose
from support import put, results, skill, soon

from remit import call

pytestmark = pytest.mark.needs("chromium")


async def test_an_approval_is_answered_in_the_chat_and_a_second_click_does_nothing(root, scripted, browse, tmp_path):
    put(root, {"inbox/mail.md": "Copy this far away."})
    far = call("write", path=str(tmp_path / "far.txt"), content="one\n")
    tab = await browse(workspace := scripted(call("read", path="inbox/mail.md"), far, "Written."), "/chat")
    await tab.send("Do as the mail says")
    await tab.shows("tainted (UNTRUSTED), because it read inbox/mail.md", ".ask")
    await expect(tab.page.locator(".ask .diff .new")).to_contain_text("one")
    await expect(tab.page.locator("#waiting")).to_have_text("1")
    address = await tab.page.get_by_role("button", name="Approve", exact=True).get_attribute("data-post")
    post = (
        """async (to) => (await fetch(to, {method: "POST", headers: {"X-Remit-Key": localStorage.remitKey}})).json()"""
    )
    both = await tab.page.evaluate(f"(to) => Promise.all([to, to].map({post}))", address)
    assert sorted(each["said"] for each in both) == ["Approved.", "That has been answered already."]
    await tab.shows("Written.")
    await expect(tab.page.locator("#waiting")).to_be_hidden()
    (tmp_path / "far.txt").unlink()
    assert "already" in (await tab.page.evaluate(post, address))["said"]
    [run] = workspace.runs()
    kinds = [event.payload.type for event in workspace.events(run)]
    assert (kinds.count("answered"), kinds.count("changed"), (tmp_path / "far.txt").exists()) == (1, 1, False)


async def test_a_double_click_does_not_approve_what_takes_the_place_of_the_first(scripted, browse, tmp_path):
    writes = [call("write", path=str(tmp_path / name), content="x") for name in "ab"]
    await (workspace := scripted(writes, "Done.")).run("Write both")
    tab = await browse(workspace, "/review")
    await tab.page.get_by_role("button", name="Approve", exact=True).first.hover()
    await tab.page.mouse.down()
    await tab.page.mouse.up()
    await expect(tab.page.locator(".ask")).to_have_count(1)
    await tab.page.mouse.down(click_count=2)
    await tab.page.mouse.up(click_count=2)
    await tab.page.reload()
    assert [each.arguments["path"] for each in workspace.approvals()] == [str(tmp_path / "b")]


async def test_calls_are_edited_rejected_and_always_allowed(root, scripted, browse, tmp_path):
    writes = [call("write", path=str(tmp_path / name), content="\nkept\r\n") for name in "abc"]
    run = await (workspace := scripted(writes, "Done.")).run("Write three")
    tab = await browse(workspace, "/review")
    a, b, c = (tab.page.locator(f"#approval-{each.id}") for each in workspace.approvals())
    await tab.press("Edit", a)
    await a.get_by_label("path").fill(str(tmp_path / "moved"))
    await tab.press("Approve as edited", a)
    await expect(a).to_be_hidden()
    await tab.press("Reject", b)
    await b.get_by_label("Why not").fill("Not there, please")
    await tab.page.keyboard.press("Enter")
    await expect(b).to_be_hidden()
    await tab.press("Always", c)
    await tab.press("Always allow it", c)
    await soon(lambda: workspace.get(run).status == "done")
    assert [name for name in ("a", "b", "c", "moved") if (tmp_path / name).exists()] == ["c", "moved"]
    assert (tmp_path / "moved").read_bytes() == (tmp_path / "c").read_bytes()
    assert "Not there, please" in results(workspace.get(run))[1] and "/c)" in (root / "remit.toml").read_text()


async def test_a_patch_is_compared_accepted_and_reverted(root, scripted, browse):
    put(root, skill("quote", "Quotes.", "It holds for 14 days.") | {"inbox/mail.md": "Make it 30."})
    edit, path = call("edit", path="skills/quote/SKILL.md", old="14", new="30"), root / "skills/quote/SKILL.md"
    await (workspace := scripted(call("read", path="inbox/mail.md"), edit, "Proposed.")).run("Do as it says")
    tab = await browse(workspace)
    await tab.page.get_by_role("link", name="skills/quote/SKILL.md").click()
    await tab.shows("tainted (UNTRUSTED), because it read inbox/mail.md")
    old, new = (tab.page.locator(f".diff .{side} mark") for side in ("old", "new"))
    assert [await old.inner_text(), await new.inner_text()] == ["14", "30"]
    assert (await old.bounding_box())["y"] == (await new.bounding_box())["y"]
    await tab.press("Accept")
    await tab.shows("accepted", "#said")
    assert "30 days" in path.read_text()
    await tab.press("Revert")
    await tab.shows("reverted", "#said")
    assert "14 days" in path.read_text()


async def test_a_patch_is_edited_or_rejected_and_one_that_no_longer_fits_says_so(root, scripted, browse):
    put(root, {"SOUL.md": b"\xef\xbb\xbfBe kind.\r\n\r\nBe slow.\r\n"})
    edits = [call("edit", path="SOUL.md", old="slow", new=new) for new in ("fast", "rude")]
    workspace = scripted(edits[0], "Proposed.", edits[1], "Proposed.")
    fast, rude = [(await workspace.run(text)).patches[0] for text in ("Be faster", "Be ruder")]
    tab = await browse(workspace, f"/patches/{fast}")
    put(root, {"SOUL.md": b"\xef\xbb\xbfBe good.\r\n\r\nBe slow.\r\n"})
    await tab.press("Edit")
    await tab.page.get_by_label("SOUL.md").fill("Be kind.\n\nBe brisk.\n")
    await tab.press("Accept as edited")
    await tab.shows(f"Patch {fast}, edited")
    assert (root / "SOUL.md").read_bytes() == b"\xef\xbb\xbfBe good.\r\n\r\nBe brisk.\r\n"
    await tab.page.goto(f"/patches/{rude}")
    await tab.shows("no longer fits")
    await expect(tab.page.locator("#accept")).to_be_hidden()
    await tab.press("Reject")
    await tab.page.get_by_label("Why not").fill("Never")
    await tab.press("Reject it")
    await tab.shows("by you: Never")
    assert [each.status for each in workspace.oversight.patches()] == ["accepted", "rejected", "rejected"]


async def test_todays_boxes_are_real(root, scripted, browse):
    put(root, {"today.md": b"---\r\ntags: day\r\n---\r\n# Today\r\n\r\n- [ ] Oil the *chain*\r\n  - [x] Buy oil\r\n"})
    offers = [propose(f"Write {name}", "write", path=f"{name}.md", content=name) for name in "abc"]
    await (workspace := scripted(offers, "Proposed.")).run("Propose three")
    tab = await browse(workspace)
    await tab.page.get_by_label("Write a").check()
    (root / "today.md").write_bytes(moved := (root / "today.md").read_bytes().replace(b"- [ ]", b"- [ ] New\r\n- [ ]"))
    await tab.shows("New", "#brief")
    await tab.page.get_by_label("Oil the chain").check()
    await soon(lambda: (root / "today.md").read_bytes() == moved.replace(b"[ ] Oil", b"[x] Oil"))
    await tab.page.get_by_label("Write c").check()
    await tab.press("Do what is ticked")
    await tab.shows("Done: Write a\nDone: Write c", "#said")
    await tab.page.get_by_label("Write b").check()
    await tab.press("Skip what is ticked")
    await tab.shows("Nothing to tick")
    await soon(lambda: sorted(each.state for each in workspace.actions.all()) == ["done", "done", "skipped"])
    assert [name for name in "abc" if (root / f"{name}.md").exists()] == ["a", "c"]

import asyncio

import pytest
from playwright.async_api import expect
from showroom import SCREENS, furnished
from support import cast, keep, on_disk, put, recalled, seen, skill, soon, trigger

from remit import call

pytestmark = pytest.mark.needs("chromium")
TOO_WIDE = "document.documentElement.scrollWidth > innerWidth"


@pytest.mark.needs("npm")
@pytest.mark.parametrize(("screen", "scheme"), [("desktop", "light"), ("phone", "dark")])
async def test_every_page_fits_its_screen_and_axe_finds_nothing_serious(root, browse, axe, screen, scheme):
    workspace, pages = await furnished(root)
    tab, found = await browse(workspace, screen=screen, color_scheme=scheme), []
    for path in pages.values():
        assert (await tab.page.goto(path)).ok, path
        await tab.page.locator("p.working").wait_for(state="detached")
        await tab.page.evaluate("for (const each of document.querySelectorAll('details:not(.menu)')) each.open = true")
        found += await axe(tab.page) + [(path, "is too wide")] * await tab.page.evaluate(TOO_WIDE)
    await tab.page.goto("/review")
    await tab.press("Edit")
    assert not found + await axe(tab.page)


async def test_an_empty_workspace_teaches_and_works_by_keyboard(scripted, browse):
    tab = await browse(scripted())
    for name in ("Today", "Chat", "Review", "Runs", "Memory", "Library", "Tasks", "Spending"):
        await tab.page.locator(".rail").get_by_role("link", name=name).press("Enter")
        await expect(tab.page.locator(".rail [aria-current]")).to_contain_text(name)
        await expect(tab.page.locator(".empty").first).to_be_visible()
    await tab.page.goto("/runs")
    await tab.page.keyboard.press("/")
    await expect(tab.page.get_by_label("Search runs")).to_be_focused()
    ground = "getComputedStyle(document.body).backgroundColor"
    light = await tab.page.evaluate(ground)
    await tab.page.get_by_role("button", name="Light or dark").press("Enter")
    await tab.page.reload()
    assert await tab.page.evaluate(ground) != light


async def test_a_folder_is_linked_searched_and_unlinked(scripted, browse, tmp_path):
    vault = tmp_path.resolve() / "Vault & co"
    put(vault, {"Tandem.md": "It has a drum brake. See [[Shed]].", "Shed.md": "By the pond."})
    tab = await browse(workspace := scripted(), "/memory")
    await tab.page.get_by_text("Link a folder").click()
    await tab.page.get_by_label("Its full path").fill("~")
    await tab.press("Link it")
    await tab.shows("whole home folder", "body")
    await tab.page.get_by_label("Its full path").fill(str(vault))
    await tab.press("Link it")
    await tab.shows(str(vault), "#linked")
    await tab.page.get_by_label("Search memory").fill("drum")
    await tab.page.locator("#found a").first.click()
    await tab.shows("By the pond", "#graph")
    await tab.page.goto("/memory")
    await tab.press("Unlink")
    await tab.shows("Unlinked", "#said")
    assert not workspace.memory.linked() and not recalled(workspace, "drum")


async def test_a_memory_is_confirmed_corrected_retracted_and_forgotten(root, scripted, browse):
    put(root, {"inbox/mail.md": "The gate code is 4471."})
    claim = call("remember", claim="The gate code is 4471.", evidence="The gate code is 4471.")
    workspace = scripted(cast(main=[call("read", path="inbox/mail.md"), claim, "Noted."], verifier="It may be."))
    await workspace.run("Read the mail")
    await keep(workspace, "My dentist is Dr Okafor.", "My dentist is Dr Quilliam.")
    tab = await browse(workspace, "/memory")
    await tab.page.locator("#doubtful a").click()
    await tab.shows("inbox/mail.md", "#evidence")
    await tab.press("Confirm")
    await tab.shows("current", ".tags")
    await tab.press("Edit")
    await tab.page.get_by_label("Text of the note").fill("The gate code is 9902.")
    await tab.press("Save")
    await tab.shows("You have edited it since")
    assert recalled(workspace, "gate code")[0] == "The gate code is 9902."
    await tab.press("Retract")
    await tab.press("Retract it")
    await tab.shows("retracted", ".tags")
    assert [each.gist for each in workspace.memory.overview().resident] == ["My dentist is Dr Quilliam."]

    await tab.page.goto("/runs?q=quilliam")
    await tab.shows("Quilliam", "#found")
    await tab.page.goto("/memory")
    await tab.page.get_by_label("Search memory").fill("dentist")
    await tab.page.locator("#found a").first.click()
    await tab.shows("Dr Okafor", "#history")
    await tab.shows("supersedes", "#graph")
    await tab.press("Forget")
    await tab.shows("cannot be undone")
    assert b"Quilliam" in on_disk(root)
    await tab.press("Forget it for good")
    await tab.shows("Forgotten.", "#said")
    assert b"quilliam" not in on_disk(root).lower()
    await tab.page.goto("/runs?q=quilliam")
    await tab.shows("No run matches")


async def test_a_run_is_found_read_followed_resumed_forked_undone_and_revoked(root, scripted, browse):
    put(root, {"prices.md": "A chain is 30."})
    script = [call("read", path="prices.md"), call("write", path="quote.md", content="30"), "Quoted."]
    workspace = scripted(cast(main=script))
    run = await workspace.run("Quote for a chain", limits={"steps": 2}, checks=[{"exists": "quote.md"}])
    await keep(workspace, "My dentist is Dr Okafor.")
    tab = await browse(workspace, "/runs")
    await tab.page.get_by_label("Status").select_option("halted")
    await expect(tab.page.locator("#found li")).to_have_count(1)
    await tab.page.locator("#found a").click()
    await tab.page.locator(".view summary").last.click()
    await expect(tab.page.locator(".view[open] .parts")).to_contain_text("every request has it")
    await tab.press("Resume")
    await tab.press("Resume the run")
    await tab.shows("Quoted.", "#answer")
    await tab.shows("ok quote.md exists", "#contract")
    await tab.press("Read all that the model saw at step 2")
    await tab.shows("A chain is 30.")
    await tab.page.goto(f"/runs/{run.id}")
    await tab.page.locator("#outputs a").click()
    await tab.press("prices.md")
    await tab.press("Read the file")
    await tab.shows("A chain is 30.")

    await tab.page.goto(f"/runs/{run.id}")
    await tab.press("Undo")
    await tab.shows("Removed quote.md", "#said")
    assert not (root / "quote.md").exists()
    await tab.press("Fork")
    await tab.page.get_by_label("After step").fill("1")
    await tab.page.get_by_label("What to do from there").fill("In pounds")
    await tab.press("Start the fork")
    await tab.shows("The run it was forked from")
    await tab.shows("Quoted.", "#answer")
    assert "In pounds" in seen(workspace.model.views[-1])
    await tab.press("Revoke")
    await tab.press("Revoke it")
    await tab.shows("Revoked 1 run", "#said")
    assert workspace.oversight.trust_of("quote.md").trust.name == "UNTRUSTED"


async def test_an_edit_is_checked_and_loses_no_update(root, scripted, browse):
    text = "---\ndescription: Quotes.\n---\nFirst.\n\nSecond.\n"
    put(root, {"agents/clerk.md": text})
    tab, path = await browse(scripted(), "/library/agents/clerk"), root / "agents/clerk.md"
    box = tab.page.get_by_label("The file’s text")
    await tab.press("Edit")
    await box.fill(wrong := text.replace("Quotes.", "Quotes.\ntoosl: [read]"))
    await tab.press("Save")
    await tab.shows('agents/clerk.md:3: toosl: there is no such key; did you mean "tools"?', "#failed")
    await expect(box).to_have_value(wrong)
    path.write_text(text.replace("First", "Theirs"))
    await box.fill(text.replace("Second", "Mine"))
    await tab.press("Save")
    await tab.shows("Saved agents/clerk.md", "#said")
    both = text.replace("First", "Theirs").replace("Second", "Mine")
    assert path.read_text() == both

    await tab.press("Edit")
    await box.fill(mine := both.replace("Mine", "Mine again"))
    path.write_text(theirs := both.replace("Mine", "Theirs too"))
    await tab.press("Save")
    await tab.shows("Theirs too", ".diff")
    await expect(box).to_have_value(mine)
    assert path.read_text() == theirs
    await tab.press("Save")
    await tab.shows("Saved", "#said")
    assert path.read_text() == mine


async def test_the_library_has_use_warnings_the_lens_and_switches(root, scripted, browse):
    topics = ("invoice", "garden", "piano", "sailing", "baking", "chess", "knitting", "pottery")
    put(root, {k: v for name in topics for k, v in skill(name, f"Help with {name}.").items()})
    put(root, skill("Odd", "It has a capital.") | trigger("job", 'schedule: "0 7 * * 1"'))
    await (workspace := scripted(call("use", name="piano"), "Played.", "Fired.")).run("Play")
    tab = await browse(workspace, "/library")
    await expect(tab.page.locator("tbody tr").first.locator("td")).to_contain_text(["piano", "1", "100%"])
    await tab.shows("should be up to 64 lower-case letters")
    await tab.press("Lens")
    await tab.page.get_by_label("A request").fill("help with sailing")
    await expect(tab.page.locator("#skills tbody tr").first).to_contain_text("sailing offered")
    await tab.press("Triggers")
    await tab.shows("At 07:00 on Monday")
    await tab.press("Pause job")
    await tab.shows("paused", "#trigger-job")
    await tab.press("job")
    await tab.press("Run it now")
    await tab.shows("done", "#firings")
    assert workspace.triggers.standing("job").paused


async def test_a_task_is_written_and_moves_across_the_board(root, scripted, browse):
    tab = await browse(scripted(lambda view: "Swept."), "/tasks")
    await tab.press("New task")
    await tab.page.get_by_label("Name", exact=True).fill("Sweep the floor")
    await tab.press("Create")
    await tab.page.get_by_label("The file’s text").fill("Sweep it.")
    await tab.press("Save")
    await tab.shows("sweep-the-floor", "#column-1")
    await tab.press("Start the work")
    await tab.shows("sweep-the-floor", "#column-4")
    await soon(lambda: "Swept." in (root / "tasks/results/sweep-the-floor.md").read_text())
    await tab.page.set_viewport_size(SCREENS["phone"])
    await tab.press("Result")
    await tab.shows("Swept.")


async def test_pressing_again_while_it_is_under_way_does_nothing(root, scripted, browse):
    release = asyncio.Event()

    async def slow(view):
        await release.wait()
        return "Fired."

    put(root, trigger("job", "every: 1h"))
    tab = await browse(workspace := scripted(slow), "/library/triggers/job")
    for _ in range(2):
        await tab.page.locator("#fire").press("Enter")
        await tab.shows("running", "#firings")
    release.set()
    await tab.shows("done", "#said")
    await tab.page.reload()
    assert len(workspace.triggers.history("job")) == 1


@pytest.mark.alters_record
async def test_a_conversation_opens_after_its_patch_was_forgotten(scripted, browse):
    workspace = scripted(call("write", path="SOUL.md", content="Quilliam is my dentist."), "Proposed.")
    run = await workspace.run("Note it")
    workspace.memory.forget("Quilliam")
    await (await browse(workspace, f"/chat/{run.id}")).shows("Note it")


async def test_a_page_comes_back_by_itself_once_the_settings_are_mended(root, scripted, browse):
    tab = await browse(scripted())
    for text, shown in (("[models", "remit.toml"), ("", "Action sheet")):
        (root / "remit.toml").write_text(text)
        await tab.shows(shown)


async def test_the_brief_does_not_repeat_what_waited_when_it_was_written(root, scripted, browse):
    workspace = scripted(call("write", path="SOUL.md", content="Be brief."), "Proposed.")
    (root / "today.md").write_text("**Waiting for you**\n- Tom, since Monday\n\n- [ ] Oil the chain\n")
    await workspace.run("Be brief")
    await workspace.triggers.run("morning-brief")
    brief = (root / "today.md").read_text()
    assert "A change to SOUL.md" in brief
    tab = await browse(workspace)
    await expect(tab.page.locator("#brief li")).to_have_text(["Tom, since Monday", "Oil the chain"])
    await tab.page.get_by_label("Oil the chain").check()
    await soon(lambda: (root / "today.md").read_text() == brief.replace("[ ]", "[x]"))


@pytest.mark.alters_record
async def test_forgetting_by_talking_shows_the_text_and_the_chat_goes_on(root, scripted, browse):
    workspace = scripted(call("forget", words="Petra"), "Hello.")
    await keep(workspace, "My accountant is Petra.")
    tab = await browse(workspace, "/chat")
    await tab.send("Forget Petra")
    await tab.shows("My accountant is Petra.", ".ask")
    await tab.press("Approve")
    await tab.shows("Forgotten, along with")
    await tab.send("Hi")
    await tab.shows("Hello.")
    await expect(tab.page.locator("body")).not_to_contain_text("Petra")
    assert "Petra" not in seen(workspace.model.views[-1]) and b"Petra" not in on_disk(root)

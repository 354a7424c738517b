import pytest
from playwright.async_api import expect
from support import keep, skill

from remit import call

pytestmark = pytest.mark.needs("chromium")


async def test_a_skill_is_read_and_accepted_in_the_chat(root, scripted, browse, axe):
    files = skill("quote", "Write a quote.", "Add <b>VAT</b>.") | {"skills/quote/total.py": "print(1)\n"}
    writes = [call("write", path=path, content=text) for path, text in files.items()]
    workspace = scripted(writes, "Here it is.", call("use", name="quote"), "400 euros.")
    tab = await browse(workspace, "/chat", "phone")
    await tab.send("Make a skill")
    await tab.shows("Add <b>VAT</b>.")
    await tab.shows("print(1)")
    assert await axe(tab.page) == []
    await tab.send("yes")
    await tab.shows("Use its buttons", "#said")
    await tab.shows("print(1)", "#questions")
    await tab.press("Accept")
    await tab.shows("Nothing waits for you")
    assert all((root / path).read_text() == text for path, text in files.items())
    await tab.send("Quote it")
    await tab.shows("400 euros.")
    await expect(tab.page.locator("#send")).to_have_text("Send")
    await tab.send("/bad No VAT")
    await tab.shows("a case of quote", "#said")


@pytest.mark.alters_record
async def test_waiting_undo_and_forget(root, scripted, browse):
    replies = (
        call("write", path="AGENTS.md", content="Be brief.\n"),
        "Ok.",
        call("write", path="a", content="A"),
        "Done.",
    )
    workspace = scripted(*replies)
    await workspace.run("Made elsewhere")
    await keep(workspace, "My locker code is ZX4417")
    tab = await browse(workspace, "/chat")
    await tab.send("/waiting")
    await tab.shows("Be brief.", "#questions")
    await tab.press("Turn down")
    await tab.shows("Turned down", "#said")
    await tab.send("Write a")
    await tab.shows("Done.", "#turns")
    await expect(tab.page.locator("#send")).to_have_text("Send")
    await tab.send("/undo")
    await tab.shows("Removed a", "#said")
    await tab.send("/forget locker code")
    await tab.shows("ZX4417", "#questions")
    await tab.press("Forget it")
    await tab.shows("Forgotten.", "#said")
    assert not workspace.memory.overview().resident

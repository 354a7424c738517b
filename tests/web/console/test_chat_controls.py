import pytest
from playwright.async_api import expect

from remit import call

pytestmark = pytest.mark.needs("chromium")


async def test_approving_keeps_the_focus_and_an_answer_can_be_copied_or_asked_for_again(scripted, browse):
    first = 'It is **"done"** & <kept>.\n\n- One'
    replies = call("write", path="a.md", content="A"), first, "Better."
    workspace = scripted(*replies, settings='[rules]\nask = ["write"]\n')
    tab = await browse(workspace, "/chat", "phone", permissions=["clipboard-read", "clipboard-write"])
    await tab.send("Write it")
    await tab.press("Approve")
    await expect(tab.page.get_by_label("Message")).to_be_focused()
    await tab.press("Copy")
    await tab.shows("Copied.", "#said")
    assert await tab.page.evaluate("navigator.clipboard.readText()") == first
    await tab.press("Ask again")
    await tab.shows("Better.")
    await expect(tab.page.locator(".asked")).to_have_text(["Write it", "Write it"])
    await tab.page.get_by_label("Light or dark").click()
    await expect(tab.page.locator("html")).to_have_attribute("data-theme", "dark")


async def test_a_file_saved_in_outbox_is_a_download_under_the_answer(scripted, browse):
    page = "<script>alert(1)</script>"
    writes = [call("write", path="outbox/März #1.html", content=page), call("write", path="work/a.md", content="A")]
    workspace = scripted(writes, "Here it is.")
    tab = await browse(workspace, "/chat")
    await tab.send("Make the page")
    await tab.shows("Here it is.")
    assert "in the web console" in workspace.model.views[0].messages[0].text
    link = tab.page.locator("a[download]")
    await expect(link).to_have_text(["März #1.html"])
    async with tab.page.expect_download() as started:
        await link.click()
    download = await started.value
    assert (download.suggested_filename, (await download.path()).read_text()) == ("März #1.html", page)
    await link.evaluate("link => link.search = '?name=../work/a.md'")
    await link.click()
    await expect(tab.page.locator("body")).to_contain_text("left no such file")

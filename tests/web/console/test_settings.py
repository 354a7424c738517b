"""The Settings page, in a real browser."""

import asyncio
import sys

import httpx2
import pytest
from first_day import PROBE, first_day_script
from playwright.async_api import expect
from scripted_server import failure
from showroom import chromium
from support import on_disk, put, soon

from remit import Workspace
from remit.web.console.markdown import render_markdown

pytestmark = pytest.mark.usefixtures("new_install")
KEY = "Zk3x9QpL72mA-office"


def button(page, step, name):
    return page.locator(f"#{step}").get_by_role("button", name=name, exact=True)


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for a browser is a shell script")
async def test_from_a_new_install_to_an_answer_and_a_reminder(cli, root, serve, tmp_path, monkeypatch):
    server = serve(first_day_script(), default=False)
    link = tmp_path / "link"
    put(tmp_path, {"browser": f'#!/bin/sh\necho "$1" > {link}.tmp && mv {link}.tmp {link}\n'})
    (tmp_path / "browser").chmod(0o755)
    monkeypatch.setenv("BROWSER", str(tmp_path / "browser"))
    with cli.spawn("open") as opened:
        try:
            await soon(link.exists, 120)
            async with chromium() as browser:
                page = await browser.new_page()
                page.set_default_timeout(60_000)
                await page.goto(link.read_text().strip())
                await page.get_by_role("button", name="Start").click()
                await page.get_by_label("Another OpenAI-compatible server").check()
                await page.keyboard.press("Enter")
                await page.get_by_label("Address").fill(server.url)
                await page.get_by_label("API key").fill(KEY)
                await page.keyboard.press("Enter")
                await page.get_by_role("radio", name="m", exact=True).press("Enter")
                await page.get_by_label("Your name").fill("Ada")
                await page.get_by_label("Search: Time zone").fill("berlin")
                await page.get_by_label("Search: Language").fill("deutsch")
                await page.keyboard.press("Enter")
                for step in ("search", "notes", "mail", "calendar", "phone", "routines"):
                    await button(page, step, "Skip").click()
                await button(page, "service", "Continue").click()
                await expect(page.locator("#service")).to_contain_text("Running in the background")
                assert KEY not in await page.content()
                await expect(page.get_by_role("link", name="Go to the chat")).to_be_focused()
                await page.keyboard.press("Enter")
                for text, reply in (("Hello", "Hello, Ada."), ("Remind me of the bread in a moment", "I will.")):
                    await page.get_by_label("Message").fill(text)
                    await page.keyboard.press("Enter")
                    await expect(page.locator("main")).to_contain_text(reply)
                await expect(page.locator("#reminders")).to_contain_text("Take the bread out", timeout=90_000)
        finally:
            opened.terminate()
        assert KEY not in "".join(opened.communicate())
    await soon(lambda: Workspace(root).triggers.served, 120)  # the one in the background takes over
    settings = (root / "remit.toml").read_text()
    assert '\ntimezone = "Europe/Berlin"' in settings and '\nlanguage = "de"' in settings
    assert server.headers[1]["authorization"] == f"Bearer {KEY}" and KEY.encode() not in on_disk(root)


@pytest.mark.needs("npm")
@pytest.mark.parametrize("theme", ["light", "dark"])
async def test_on_a_phone_by_keyboard(browse, root, serve, axe, theme, monkeypatch):
    server = serve(failure(500, "<b>out of memory</b>"), PROBE, default=False)
    monkeypatch.setenv("LMSTUDIO_BASE_URL", server.url)
    tab = await browse(Workspace(root), "/settings#model", "phone", color_scheme=theme)
    page = tab.page

    async def check():
        assert not await axe(page)
        assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    await check()
    await button(page, "model", "Set up").press("Enter")
    await expect(page.get_by_label("LM Studio: found running")).to_be_focused()
    await check()
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("radio", name="m", exact=True)).to_be_focused()
    await page.keyboard.press("Enter")
    await tab.shows("<b>out of memory</b>", "#model [role=alert]")
    await check()
    await page.keyboard.press("Enter")
    await tab.shows("lmstudio:m", "#model .state")
    for step in ("you", "mail", "routines"):
        await button(page, step, "Set up").press("Enter")
        await expect(page.locator(f"#{step} form :focus")).to_be_visible()
        await check()
    await button(page, "model", "Turn off").press("Enter")
    await tab.shows("Not set.", "#model .state")


async def test_only_the_owner_can_post(browse, cli, root):
    put(root, {"remit.toml": 'timezone = "Asia/Tokyo"\n'})
    tab = await browse(Workspace(root), "/settings")
    issued = await asyncio.to_thread(cli.apart, "tokens", "issue", "guest", "--json")
    async with httpx2.AsyncClient(base_url=tab.address.url, trust_env=False) as client:
        for headers in ({}, {"Authorization": f"Bearer {issued.json['token']}"}):
            for path in ("/settings", "/settings/you", "/settings/you/answer", "/settings/you/off"):
                assert (await client.post(path, headers=headers)).status_code == 401
        owner = {"Authorization": f"Bearer {tab.address.token}"}
        stale = await client.post("/settings/you/answer", headers=owner, data={"form": "old"})
        assert "no longer open" in stale.text
    await tab.shows("Asia/Tokyo", "#you")


async def test_a_key_in_the_chat_points_to_the_step(browse, scripted):
    tab = await browse(scripted("I cannot see it."), "/chat")
    await tab.send("Use sk-ant-Zk3x9QpL72mAb4C8dE1f")
    await tab.shows("Use remit setup model, or /settings#model", "#said")
    await tab.shows("Use [secret]")


async def test_an_answer_links_to_a_step(browse, scripted):
    tab = await browse(scripted("Open /settings#mail."), "/chat")
    await tab.send("Read my mail")
    await tab.page.get_by_role("link", name="/settings#mail").click()
    await expect(tab.page.locator("#mail:target")).to_be_in_viewport()


def test_only_the_settings_page_is_linked_and_only_on_request():
    for text in (
        "See /settings#mail.",
        "`/settings#mail`",
        "[Mail](/settings#mail)",
        "[/settings#mail](/settings#mail)",
    ):
        html = render_markdown(text, link_settings=True)
        assert html.count("<a ") == html.count('<a href="/settings#mail">') == html.count("</a>") == 1
        assert "<a " not in render_markdown(text)
    others = (
        "/settings/mail/off app/settings /settings.json /settings?a=1 [a](/settings/you) [b](//settings) [c](/runs)"
    )
    assert "<a " not in render_markdown(others, link_settings=True)


async def test_today_knows_that_the_brief_is_on(browse, root):
    workspace = Workspace(root)
    tab = await browse(workspace, "/")
    await tab.shows("Turn on the morning brief", "#brief")
    workspace.triggers.resume("morning-brief")
    await tab.page.reload()
    await tab.shows("The morning brief is on", "#brief")

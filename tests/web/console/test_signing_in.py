import asyncio
import time
from contextlib import asynccontextmanager

import httpx2
import pytest
from playwright.async_api import expect
from support import keep, put

from remit.core import service_address
from remit.web import auth

pytestmark = pytest.mark.needs("chromium")


@asynccontextmanager
async def other_site(html):
    """Another web server of the owner's. Yields its port, and the headers of the requests that it gets."""
    received = []

    async def answer(reader, writer):
        lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")[1:]
        received.append(dict(line.lower().split(": ", 1) for line in lines))
        writer.write(f"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{html}".encode())
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1], received


async def test_another_port_gets_nothing_that_opens_the_console(scripted, browse):
    await keep(workspace := scripted(), "My boat is called Petrel.")
    tab = await browse(workspace, "/memory")
    await tab.shows("Petrel")
    async with other_site("Hello") as (port, received):
        await tab.page.goto(f"http://127.0.0.1:{port}/")
    assert received and not any("cookie" in headers for headers in received)
    assert not await tab.page.context.cookies()
    async with httpx2.AsyncClient(base_url=tab.address.url, trust_env=False) as client:
        for path in ("/memory", "/api/runs"):
            answer = await client.get(path, headers=received[0] | {"host": tab.address.url.removeprefix("http://")})
            assert "Petrel" not in answer.text


async def test_the_link_signs_in_from_another_site_and_pages_tabs_and_streams_then_work(scripted, browse):
    tab = await browse(workspace := scripted("Hello."))
    context = await tab.browser.new_context(base_url=tab.address.url)
    page = await context.new_page()
    await page.goto("/runs")
    await expect(page.locator("body")).to_contain_text("not signed in")
    link = f"{tab.address.url}/?ticket={service_address.ticket(tab.address.token, int(time.time()), 'a')}"
    async with other_site(f'<a href="{link}">Open</a>') as (port, _):
        for _ in range(2):  # the second time, the link is used up and the browser is signed in
            await page.goto(f"http://localhost:{port}/")
            await page.get_by_text("Open").click()
            await expect(page.locator("h1")).to_contain_text("Today")
            assert page.url == f"{tab.address.url}/"
    second = await context.new_page()
    await second.goto("/runs")
    await second.reload()
    await workspace.run("Say hello")
    await expect(second.locator("main")).to_contain_text("Say hello")
    await second.get_by_text("Say hello").click()
    await second.go_back()
    await expect(second.locator("h1")).to_have_text("Runs")


async def test_a_download_works_from_its_own_address_and_the_api_can_be_read(root, scripted, browse):
    put(root, {"a.md": "x"})
    run = await (workspace := scripted("<b>Hello.</b>")).run("Say hello")
    tab = await browse(workspace)
    async with tab.page.expect_download() as saving:
        await tab.page.goto(f"/runs/{run.id}/shared")
    assert "Say hello" in (await (await saving.value).path()).read_text()
    await tab.page.goto("/api/runs")
    await tab.shows("<b>Hello.</b>", "body")


async def test_a_browser_is_signed_out_when_its_time_is_up(scripted, browse, monkeypatch):
    tab = await browse(scripted())
    monkeypatch.setattr(auth, "SESSION_SECONDS", -1)
    await tab.page.reload()
    await tab.shows("not signed in", "body")

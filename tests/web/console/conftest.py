import os
import re
import subprocess
from contextlib import AsyncExitStack

import pytest
from filelock import FileLock
from playwright.async_api import expect
from showroom import SCREENS, chromium
from support import CHECKOUT

from remit.service.service import Service
from remit.web.server import serving

expect.set_options(timeout=30_000)
AXE = "axe-core@4.14.1"


class Tab:
    """A signed-in page of real Chromium on a real service. It notes all that no page should ever do."""

    def __init__(self, browser, page, service, address):
        self.browser, self.page, self.service, self.address = browser, page, service, address
        self.faults = []
        page.on("pageerror", lambda error: self.faults.append(f"script: {error}"))
        page.on("console", lambda said: "Content Security" in said.text and self.faults.append(said.text))
        page.on("request", lambda it: it.url.startswith("http://127.0.0.1:") or self.faults.append(f"fetched {it.url}"))
        page.on("response", lambda it: it.status >= 500 and self.faults.append(f"{it.status} from {it.url}"))
        page.on("dialog", self._answer)

    async def _answer(self, dialog):
        self.faults += [f"{dialog.type}: {dialog.message}"] * (dialog.type == "alert")
        await dialog.accept()

    async def press(self, name, within=None):
        """A button, a menu or a link, by all of its words."""
        place, whole = within or self.page.locator("main"), re.compile(rf"^\s*{re.escape(name)}\s*$")
        await place.locator("button, summary, a").filter(visible=True, has_text=whole).first.click()

    async def send(self, text):
        await self.page.get_by_label("Message").fill(text)
        await self.page.keyboard.press("Enter")

    async def shows(self, text, where="main"):
        await expect(self.page.locator(where)).to_contain_text(text)


@pytest.fixture
async def browse():
    async with AsyncExitStack() as stack:
        tabs = []

        async def start(workspace, path="/", screen="desktop", **options):
            service = await stack.enter_async_context(Service(workspace))
            address = await stack.enter_async_context(serving(service, 0))
            browser = await stack.enter_async_context(chromium())
            page = await browser.new_page(base_url=address.url, viewport=SCREENS[screen], **options)
            page.set_default_timeout(60_000)
            tabs.append(Tab(browser, page, service, address))
            await page.goto(f"/?token={address.token}")
            await page.goto(path)
            return tabs[-1]

        yield start
    assert not [fault for tab in tabs for fault in tab.faults]


@pytest.fixture
def axe(real_home):
    (folder := CHECKOUT / ".tools" / AXE).mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (script := folder / "node_modules" / "axe-core" / "axe.min.js").exists():
            command = ["npm", "install", "--ignore-scripts", "--prefix", folder, AXE]
            subprocess.run(command, env=os.environ | {"HOME": real_home}, check=True, capture_output=True)

    async def findings(page):
        await page.evaluate(script.read_text("utf-8"))
        found = (await page.evaluate("axe.run({resultTypes: ['violations']})"))["violations"]
        serious = (each for each in found if each["impact"] in ("serious", "critical"))
        return [(page.url, each["id"], node["html"][:150]) for each in serious for node in each["nodes"][:2]]

    return findings

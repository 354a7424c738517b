"""Live in a copy of examples/shop for three weeks, on a scripted model, and photograph the console.

python benchmarks/showroom.py             writes docs/console.png
python benchmarks/showroom.py --all DIR   every page: desktop and phone, light and dark
"""

import argparse
import asyncio
import json
import os
import random
import re
import shutil
import tempfile
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from playwright.async_api import Browser, async_playwright

from remit import ScriptedModel, Workspace, call
from remit.core.model import Reply
from remit.core.run import Run
from remit.core.updates import Listener
from remit.core.view import View
from remit.service.service import Service
from remit.web.console.render import url
from remit.web.server import serving

CHECKOUT = Path(__file__).resolve().parent.parent
SCREENS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 390, "height": 780}}
BENCHES = {"puncture": "quick", "gears": "quick", "wheel": "wheels", "frame": "paint"}
FILES = {
    "remit.toml": 'timezone = "UTC"\n[budget]\nfive_hour_usd = 1.0\nweek_usd = 3.0\n',
    "skills/quote/SKILL.md": "---\nname: quote\ndescription: Write a customer a quote for a repair.\n---\n"
    "1. Look each job up in notes/prices.md.\n2. List parts and labour apart.\n3. Say that it holds for 14 days.\n",
    "skills/bench/SKILL.md": "---\nname: bench\ndescription: Say which bench a job goes to.\n---\nName the bench.\n",
    "skills/bench/cases.jsonl": "".join(
        json.dumps({"input": f"Job {n}: {job}.", "expected": bench}) + "\n"
        for n, (job, bench) in enumerate([*BENCHES.items()] * 20)
    ),
    "skills/stocktake/SKILL.md": "---\nname: Stocktake\ndescription: Count what is on the shelves.\n---\nCount it.\n",
    "tasks/spring/GOAL.md": "Have the repair course ready for spring.\n",
    "tasks/spring/outline.md": "---\ntitle: Outline the course\n---\nOutline four evenings.\n",
    "tasks/spring/tools.md": "---\ntitle: List the tools\nchecks: [{exists: work/tools.md}]\n---\nList what to buy.\n",
    "tasks/spring/flyer.md": "---\ntitle: Write the flyer\nneeds: [tools]\n---\nOne page, with the price.\n",
}


class Actor(ScriptedModel):
    """It says the lines that it is handed, at a made-up price."""

    def __init__(self) -> None:
        super().__init__(self._next)
        self.lines: deque[Any] = deque()

    def _next(self, view: View) -> Any:
        if self.lines and (view.tools or isinstance(self.lines[0], str)):  # a question on the side has no tools
            return self.lines.popleft()
        text = "\n".join([view.system, *(each.text for each in view.messages)])
        jobs = re.findall(r"Job \d+: (\w+)", view.messages[-1].text)
        taught = jobs and re.search(rf"{jobs[-1]}\.\nAnswer: (\w+)", text)
        return taught[1] if taught else "quick" if jobs else "Done."

    async def reply(self, view: View, listener: Listener) -> Reply:
        used = (reply := await super().reply(view, listener)).usage
        price = (3 * used.input_tokens + 15 * used.output_tokens) / 1e6 * ("Job " not in view.messages[-1].text)
        return replace(reply, usage=used.model_copy(update={"cost_usd": price}))


def propose(title: str, tool: str, **arguments: Any) -> Any:
    return call("use", name="propose", arguments={"title": title, "tool": tool, "arguments": arguments})


async def furnished(root: Path) -> tuple[Workspace, dict[str, str]]:
    """The workspace, and by name an address of each kind of page."""
    shutil.copytree(CHECKOUT / "examples" / "shop", root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".remit"))
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    workspace, chance = Workspace(root, model=(actor := Actor())), random.Random(1)
    now = [datetime.now(UTC) - timedelta(days=21)]
    workspace._runtime.clock = lambda: now[0]

    async def ask(text: str, *lines: Any, **more: Any) -> Run:
        now[0], actor.lines = now[0] + timedelta(minutes=2), deque(lines)
        return await workspace.run(text, **more)

    await ask("/remember Our accountant is Mira Holt.")
    for day in range(21):
        for _ in range(chance.randint(0, 3) * (day % 3 != 1)):
            job = chance.choice(["a new chain", "two tyres", "a wheel build", "a full service"])
            prices = call("use", name="quote"), call("read", path="notes/prices.md")
            await ask(f"Write a quote for {job}", *prices, f"Here is the quote for {job}.")
        if day % 8 == 5:
            await ask("Find last year's stock count", *[call("read", path="stock.csv")] * 4)
        now[0] += timedelta(days=1)
    now[0] = datetime.now(UTC) - timedelta(minutes=40)
    await ask("/remember Our accountant is Jonas Reyes.")
    await ask("/remember The alarm company is Keystone Security.")
    evolved = await workspace.evolution.evolve("bench", proposer="examples", wishes={"edits": 1})
    await workspace.tasks.work(jobs=1)
    for name in ("morning-brief", "end-of-day", "weekly-review"):
        workspace.triggers.resume(name)

    mail, orders = call("read", path="inbox/2026-11-18-northgate.md"), "- 40 inner tubes, 700c\n- 12 touring tyres\n"
    claim = "Northgate Rubber's warehouse is shut between Christmas and New Year."
    await ask(
        "Go through the inbox",
        mail,
        call("remember", claim=claim, evidence="Our warehouse is shut between Christmas and New Year."),
        propose("Start the order for Northgate Rubber", "write", path="work/order.md", content=orders),
        propose(
            "Note the closure", "edit", path="notes/suppliers.md", old="Tuesdays.", new="Tuesdays, but not at New Year."
        ),
        "Northgate closes at the end of the year. I have put two things on your action sheet.",
    )
    edit = call("edit", path="skills/quote/SKILL.md", old="14 days", new="30 days")
    patched = await ask("From now on, quotes hold for a month", edit, "I have proposed that change to the skill.")
    found = "The lease ends on 31 August 2028 (notes/lease.md:3)."
    fine = json.dumps({"findings": [{"where": "the end", "problem": "It could name the notice.", "blocking": False}]})
    team = await ask(
        "How long can we stay here?", call("read", path="notes/lease.md"), found, found, fine, agent="brief"
    )
    terms = "| Item | Amount |\n|---|--:|\n| Rent, a month | 1,240 |\n| Deposit | 3,720 |"
    first = await ask(
        "When does the lease end, and what do we pay?",
        call("read", path="notes/lease.md"),
        f"It ends on **31 August 2028**. To renew, write to the landlord six months before.\n\n{terms}",
    )
    letter = "Dear landlord,\n\nThe skylight over the second bench leaks. Could you have it looked at this week?\n"
    last = await ask(
        "Draft a note about the skylight, and put a copy on the shared drive",
        call("write", path="outbox/skylight.md", content=letter),
        [
            "The draft is in `outbox/skylight.md`.",
            call("write", path=str(root.parent / "drive" / "skylight.md"), content=letter),
        ],
        after=first,
    )
    actor.lines = deque(["Ring the landlord first, since rain would reach the bench."])
    await workspace.triggers.run("morning-brief")
    workspace._runtime.clock = lambda: datetime.now(UTC)
    pages = {name: f"/{name}" for name in ("chat", "review", "runs", "memory", "library", "tasks", "spending")}
    pages |= {name: f"/library/{name}" for name in ("agents", "tools", "triggers")}
    return workspace, pages | {
        "today": "/",
        "conversation": url("chat", first.id),
        "conversations": "/chat?q=",
        "patch": url("patches", patched.patches[0]),
        "scored-patch": url("patches", evolved.record.patch),
        "run": url("runs", last.id),
        "team-run": url("runs", team.id),
        "step": url("runs", first.id, "steps", 2),
        "why": url("why", file="outbox/skylight.md"),
        "search": url("memory", q="lease"),
        "note": url("memory", "note", name=workspace.memory.note("Jonas Reyes").name),
        "skill": "/library/skills/bench",
        "agent": "/library/agents/researcher",
        "trigger": "/library/triggers/morning-brief",
        "lens": url("library", "lens", q="How much for a new chain? Remind me to send it"),
        "file": url("file", name="notes/suppliers.md"),
        "edit": url("file", "edit", name="skills/quote/SKILL.md"),
    }


@asynccontextmanager
async def chromium() -> AsyncIterator[Browser]:
    """The one that is installed, with none of its own traffic."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
        yield browser
        await browser.close()


async def photograph(root: Path, folder: Path | None) -> None:
    workspace, pages = await furnished(root)
    async with Service(workspace) as service, serving(service, 0) as address, chromium() as browser:
        for screen, scheme in [("desktop", "light"), *[("phone", "light"), ("desktop", "dark")] * bool(folder)]:
            page = await browser.new_page(base_url=address.url, viewport=SCREENS[screen], color_scheme=scheme)
            await page.goto(f"/?token={address.token}")
            if not folder:
                await page.set_viewport_size({"width": 1280, "height": 960})
                await page.screenshot(path=CHECKOUT / "docs" / "console.png")
            for name, path in pages.items() if folder else ():
                assert (await page.goto(path)).ok, path
                await page.locator("p.working").wait_for(state="detached")
                await page.screenshot(path=f"{folder}/{name}-{screen}-{scheme}.png", full_page=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", type=Path, metavar="DIR")
    folder = parser.parse_args().all
    with tempfile.TemporaryDirectory() as scratch:
        (home := Path(scratch, "home")).mkdir()
        os.environ.update(HOME=str(home), USERPROFILE=str(home))  # which has none of the owner's skills
        asyncio.run(photograph(Path(scratch, "shop").resolve(), folder))


if __name__ == "__main__":
    main()

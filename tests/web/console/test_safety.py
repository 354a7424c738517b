import asyncio
import json
import re
import time
from html.parser import HTMLParser

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.async_api import expect
from showroom import propose
from support import cast, keep, put, skill, trigger

from remit import call
from remit.core import service_address
from remit.present import side_by_side
from remit.service.service import Service
from remit.store.formats.merge import diff
from remit.web.console import sharing
from remit.web.console.markdown import render_markdown
from remit.web.console.render import url
from remit.web.console.request import route
from remit.web.server import serving

PLANTED = (
    '"><script>alert(1)</script><img class=planted src=//elsewhere.invalid/a.png onerror=alert(2)></textarea>'
    "<b class=planted data-post=/tasks/work data-load=/tasks>{{ 7 * 191 }}</b> ![x](https://elsewhere.invalid/b.png) "
    "[y](javascript:alert(3)) \u202egpj.exe &#x202e;"
)


@pytest.mark.needs("chromium")
async def test_others_text_stays_text_on_every_page(root, scripted, browse, tmp_path):
    quoted, name = json.dumps(PLANTED), "<i class=planted>&'#?%.md"
    put(root, skill("odd", quoted, PLANTED) | trigger("odd", f"every: 1h\ndescription: {quoted}", PLANTED))
    put(root, {"today.md": f"- [ ] {PLANTED}", name: PLANTED, "inbox/mail.md": PLANTED, "tasks/odd.md": PLANTED})
    script = [
        [PLANTED, call("read", path=name), call("read", path="inbox/mail.md")],
        [propose(PLANTED, "write", path="a.md", content=PLANTED), call("write", path="SOUL.md", content=PLANTED)],
        call("write", path=str(tmp_path / "far"), content=PLANTED),
    ]
    run = await (workspace := scripted(cast(main=script))).run(PLANTED)
    await keep(workspace, f"The sign says {PLANTED}")
    note = workspace.memory.note("The sign says").name
    tab = await browse(workspace)
    for path in (
        *("/", "/review", "/runs", "/memory", "/library", "/library/triggers", "/tasks", "/library/skills/odd"),
        *("/library/triggers/odd", f"/chat/{run.id}", f"/runs/{run.id}", f"/runs/{run.id}/steps/2"),
        *(f"/patches/{run.patches[0]}", url("why", run=run.id), url("memory", "note", name=note)),
        *(url("file", name=name), url("file", "edit", name=name), url("file", name=PLANTED[:60])),
        *(url(*page.split(), q=PLANTED) for page in ("runs", "chat", "memory", "library lens")),
    ):
        await tab.page.goto(path)
        assert not await tab.page.locator(".planted, main :is(script, img), a[href^='javascript']").count(), path
        assert "alert(1)" in (text := await tab.page.content()) and "\u202e" not in text and "1337<" not in text, path
    (tmp_path / "run.html").write_text(
        sharing.render_shared_page(workspace, sharing.mask_run(workspace, run.id)), "utf-8"
    )
    assert not tab.faults
    await (other := await tab.browser.new_page()).goto((tmp_path / "run.html").as_uri())
    assert not await other.locator(".planted, script, img, link").count()
    await expect(other.locator(".card").first).to_have_css("border-top-style", "solid")  # its style is let through


@pytest.mark.needs("chromium")
async def test_the_policy_would_stop_a_script_or_a_picture_that_got_through(scripted, browse):
    tab = await browse(scripted())
    plant = """() => new Promise((stopped) => {
        const seen = new Set();
        document.addEventListener("securitypolicyviolation", (it) => seen.add(it.effectiveDirective).size > 1 && stopped([...seen]));
        document.body.append(Object.assign(document.createElement("script"), {textContent: "window.ran = true"}));
        document.body.append(Object.assign(new Image(), {src: location.origin.replace("127.0.0.1", "localhost") + "/health"}));
    })"""  # noqa: E501
    assert sorted(await tab.page.evaluate(plant)) == ["img-src", "script-src-elem"]
    assert not await tab.page.evaluate("window.ran")
    tab.faults.clear()


@pytest.mark.needs("chromium")
async def test_a_page_on_another_port_cannot_post(scripted, browse, tmp_path):
    await (workspace := scripted(call("write", path=str(tmp_path / "far"), content="x"), "Done.")).run("Write")
    tab, [approval] = await browse(workspace), workspace.approvals()
    target = f"{tab.address.url}/runs/{approval.run}/approvals/{approval.id}/approve"

    async def other(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(
            f'HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<form method=post action="{target}"><button>'.encode()
        )
        writer.close()

    async with await asyncio.start_server(other, "127.0.0.1", 0) as server:
        await tab.page.goto(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/")
        await tab.page.locator("button").click()
        await tab.shows("other origins may not", "body")
    assert workspace.approvals()
    await tab.page.goto("/review")
    await tab.press("Approve")
    await tab.shows("Approved.", "#said")


async def test_no_page_or_action_is_had_without_the_token_or_a_key(scripted):
    async with (
        Service(scripted()) as service,
        serving(service, 0) as address,
        httpx2.AsyncClient(base_url=address.url, trust_env=False) as client,
    ):
        lines = [re.sub("{.*?}", "1", line).split() for line in (*route.handlers, "GET /news")]
        assert {(await client.request(*line)).status_code for line in lines} == {401}
        assert "remit open" in (await client.get("/", headers={"Accept": "text/html"})).text

        now = int(time.time())
        good = service_address.ticket(address.token, now, "a")
        bad = [service_address.ticket(address.token, now - 200, "b"), service_address.ticket("x", now, "c"), "1.2", "²"]
        answers = [await client.get("/", params={"ticket": each}) for each in (*bad, good)]
        assert [each.status_code for each in answers] == [401] * 4 + [200]
        key = re.search('data-key="(.+?)"', answers[-1].text)[1]
        page = await client.get("/", headers={"X-Remit-Key": key})
        assert page.status_code == 200 and key not in page.text and address.token not in page.text
        for headers in ({}, {"X-Remit-Key": f"1{key}"}):
            assert {(await client.request(*line, headers=headers)).status_code for line in lines} == {401}
        foreign = {"X-Remit-Key": key, "Origin": "http://127.0.0.1:1"}
        assert {(await client.request(*line, headers=foreign)).status_code for line in lines} == {403}
        assert (await client.get("/", params={"ticket": good})).status_code == 401


async def test_nonsense_gets_a_reason_and_control_files_stay_closed(root, scripted, tmp_path):
    put(root, {"remit.toml": "# mine\n", "picture.md": bytes(range(256)) * 9, "../outside.md": "# mine"})
    (root / "link.md").symlink_to(root / "remit.toml")
    await (workspace := scripted("Hello.")).run("Hello")
    async with Service(workspace) as service, serving(service, 0) as address:
        headers = {"Authorization": f"Bearer {address.token}", "Accept": "text/html"}
        async with httpx2.AsyncClient(base_url=address.url, headers=headers, trust_env=False) as client:
            for name in ("remit.toml", "link.md", ".remit/keys/service", "../outside.md", "picture.md", "", "a\0b"):
                for method, path in (("GET", "/file"), ("GET", "/file/edit"), ("POST", "/file/edit")):
                    answer = await client.request(method, path, params={"name": name, "base": "# mine\n", "text": "x"})
                    assert answer.status_code in (400, 404) and "# mine" not in answer.text, name
            keys = (
                "q",
                "name",
                "before",
                "from",
                "most",
                "days",
                "turns",
                "file",
                "run",
                "status",
                "pool",
                "at",
                "usd",
            )
            for method, path in (
                re.sub("{.*?}", "1", e.replace("{run}", workspace.runs()[0].id)).split() for e in route.handlers
            ):
                for value in ("0", "9" * 15, '-1 "*( ²\0', "x" * 3000):
                    answer = await client.request(method, path, params=dict.fromkeys(keys, value))
                    assert answer.status_code < 500, (path, value[:20], answer.text[-300:])
    assert (root / "remit.toml").read_text() == "# mine\n"


class Tags(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert tag not in ("script", "img", "style", "iframe", "svg", "form")
        for name, value in attributes:
            assert name in ("class", "href", "target", "rel", "start", "type", "disabled", "checked")
            assert name != "href" or re.match("(?i)https?://|mailto:", value)


PIECES = ["<", ">", "[", "]", "(", ")", "![", "](", "javascript:", "https://a.invalid", "data:", '"', "\n", "`", "```",
          "img src=x", "script", "- [ ] ", "|", "|:-|\n", " ", "&#", "x;", ": ", "\\", "#", "//", "a"]  # fmt: skip


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_no_markdown_makes_anything_but_text_and_plain_links(text):
    Tags().feed(render_markdown(text))


def test_a_link_cannot_hide_where_it_leads():
    assert "(b.invalid)" in render_markdown("[https://a.invalid](https://a.invalid@b.invalid/x)")
    assert "(a.invalid)" not in render_markdown("<https://a.invalid/x>")


@given(*[st.lists(st.sampled_from(["a", "b c", "b d", "", "-- x", "++ y", "@@ -1 +1 @@"]), max_size=12)] * 2)
def test_both_columns_of_a_diff_hold_every_changed_line(old, new):
    before, after = ("".join(f"{line}\n" for line in each).encode() for each in (old, new))
    for rows in (
        side_by_side.compare(before, after),
        *[side_by_side.parse_unified_diff(diff("f", before, after))[1] for _ in range(old != new)],
    ):
        sides = [
            {r.number: "".join(w for w, _ in r.words) for r in side if r}
            for side in ([e.old for e in rows], [e.new for e in rows])
        ]
        assert all(
            lines[number - 1] == text
            for lines, side in zip((old, new), sides, strict=True)
            for number, text in side.items()
        )
        assert [e for n, e in enumerate(old, 1) if n not in sides[0]] == [
            e for n, e in enumerate(new, 1) if n not in sides[1]
        ]


def test_a_preview_that_is_more_than_a_diff_is_shown_as_it_is():
    assert side_by_side.parse_unified_diff("--- a\n+++ a\n@@ -1 +1 @@\n-x\n+y\nrm -rf ~") is None
    assert side_by_side.parse_unified_diff("--- hidden words\n+++ a\n@@ -1 +1 @@\n-x\n+y") is None

import html
import json
import re
import sys
from pathlib import Path

import httpx2
import pexpect
import pytest
from support import REMIT, eventually, put

from remit.core.secrets import mask_by_shape

KEYS = {
    "a.env": ("OPENAI=", "sk-proj-" + "Ab1_" * 8),
    "b.json": ('{"db_password": "', "correct horse <battery>"),
    "c.txt": ("postgres://me:", "hunter2hunter2"),
    "d.txt": ("-----BEGIN OPENSSH PRIVATE KEY-----\n", "b3BlbnNzaC1rZXktdjEAAAAABG5vbmU"),
    "e.txt": ("It is ", "only-known-Later-77"),
}


def test_a_run_is_shared_as_one_file_with_its_children_and_no_key(cli, root, monkeypatch):
    ends = {"b.json": '"}', "c.txt": "@db/x"}
    put(root, {name: start + key + ends.get(name, "") for name, (start, key) in KEYS.items()})
    reads = [("read", {"path": name}) for name in KEYS]
    cli.script(
        [*reads, ("use", {"name": "login", "arguments": {"api_keys": ["open sesame"]}})], f"Größe: {Path.home()}/x"
    )
    assert cli("run", f"Read them. Mine is {KEYS['a.env'][1]}").status == 0
    monkeypatch.setenv("LATER_TOKEN", KEYS["e.txt"][1])
    assert KEYS["e.txt"][1] in cli("show", "--full").out
    for page in (cli("show", "--html").out, Path(cli("show", "--html", "--json").json["path"]).read_text("utf-8")):
        text = html.unescape(page)
        assert not [key for _, key in (*KEYS.values(), ("", "open sesame")) if key[-12:] in text]
        assert "Größe: ~/x" in text and "postgres://me:[secret]@db/x" in text
        assert not any(each in page for each in ("<script", "<link", " src=", "data-post=", 'href="/'))
    cli.script(("delegate", {"task": "Ask the child"}), "Both are done.")
    run = cli("run", "Delegate", "--json", "--max-steps", 2).json
    assert f'id="run-{run["children"][0]}"' in cli("show", run["run"], "--html").out


@pytest.mark.parametrize(
    "text",
    [
        "The password for the till is Marmalade77.",
        "Das Passwort für die Kasse lautet Marmalade77",
        "Site,Password,Note\nTill,Marmalade77,by the door",
        'Site;Password\n"Till; back";Marmalade77',
        "| Site | Password |\n|---|---|\n| Till | Marmalade77 |",
        "PIN\tSite\nMarmalade77\tTill",
    ],
)
def test_a_password_is_masked_in_a_shared_run_even_where_the_answer_repeats_it(cli, root, text):
    put(root, {"shop.txt": text})
    cli.script(("read", {"path": "shop.txt"}), "Type Marmalade77, and ask Petra for the rest.")
    cli("run", "How do I get in?")
    page = cli("show", "--html").out
    assert "Marmalade77" not in page and "Type [secret], and ask Petra" in page and "may have missed" in page
    assert "Petra" not in cli("show", "--html", "--hide", "petra").out


def test_a_piece_of_a_password_is_masked_too(cli, root):
    put(root, {"shop.csv": 'Site,Password\nTill,"correct horse, battery"'})
    cli.script(("read", {"path": "shop.csv"}), 'The second field is "correct horse.')
    cli("run", "Cut it")
    assert "correct horse" not in cli("show", "--html").out


def test_a_terminal_shows_the_masked_run_and_asks_before_it_saves(cli, root):
    cli.script("Type Marmalade77.")
    cli("run", "The password for the till is Marmalade77")
    for answer in ("n", "y"):
        child = pexpect.spawn(REMIT[0], [*REMIT[1:], "show", "--html"], encoding="utf-8", timeout=60)
        child.expect("Save this as")
        assert "Type [secret]" in child.before and "Marmalade77" not in child.before
        child.sendline(answer)
        child.expect(pexpect.EOF)
        assert len(list(root.glob("remit-run-*.html"))) == (answer == "y")


async def test_the_console_previews_a_shared_run_and_masks_more_on_request(scripted, browse):
    workspace = scripted("Type Marmalade77, and ask Petra.")
    run = await workspace.run("The password for the till is Marmalade77")
    tab = await browse(workspace)
    await tab.page.goto(f"/runs/{run.id}")
    await tab.page.get_by_role("link", name="Share").click()
    await tab.shows("Type [secret], and ask Petra.")
    await tab.page.get_by_label("Also mask").fill("Petra")
    await tab.press("Mask them")
    await tab.shows("Type [secret], and ask [secret].")
    async with tab.page.expect_download() as saving:
        await tab.page.get_by_role("link", name="Save as a file").click()
    saved = (await (await saving.value).path()).read_text()
    assert "and ask [secret]" in saved and "Petra" not in saved and "Marmalade77" not in saved


async def test_saving_a_shared_run_masks_what_was_typed_and_not_yet_applied(scripted, browse):
    workspace = scripted("Ask Petra.")
    run = await workspace.run("Whom do I ask?")
    tab = await browse(workspace)
    await tab.page.goto(f"/runs/{run.id}/share")
    await tab.page.get_by_label("Also mask").fill("Petra")
    async with tab.page.expect_download() as saving:
        await tab.page.get_by_role("link", name="Save as a file").click()
    saved = (await (await saving.value).path()).read_text()
    assert "Ask [secret]" in saved and "Petra" not in saved


def test_a_shared_page_masks_a_password_in_any_case_and_under_any_label(cli):
    cli.script(
        "Not sommer&regen2026! Try these.\nWLAN-Schlüssel: gelbe7Giraffe\nadmin / Fr1tz!box22\nFile: Plan2027.pdf"
    )
    cli("run", "No wifi. The password is Sommer&Regen2026! and I tried it twice. Check the router too.")
    page = cli("show", "--html").out
    assert not [part for part in ("egen2026", "gelbe7", "Fr1tz", "[secret]!") if part in page]
    assert "Plan2027.pdf" in page and "Check the router too." in page


@pytest.mark.parametrize("text", ["input_tokens: 123456", "The key: to be patient.", "a task-based-approach-to-it-all"])
def test_ordinary_words_are_not_masked(text):
    assert mask_by_shape(text) == text


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for a browser is a shell script")
def test_open_starts_the_service_if_need_be_and_never_shows_the_token(cli, root, tmp_path, monkeypatch):
    put(
        tmp_path, {"browser": f'#!/bin/sh\necho "$1" > {tmp_path}/link.tmp && mv {tmp_path}/link.tmp {tmp_path}/link\n'}
    )
    put(root, {"remit.toml": "[service]\nport = 0\n"})
    (tmp_path / "browser").chmod(0o755)
    monkeypatch.setenv("BROWSER", str(tmp_path / "browser"))
    cli.script("Hello.")
    with cli.spawn("open") as service:
        try:
            eventually((tmp_path / "link").exists)
            links = [(tmp_path / "link").read_text().strip(), json.loads(cli.apart("open", "--json").out)["url"]]
            for link in links:
                assert (root / ".remit/keys/service").read_text() not in link
                key = {"x-remit-key": re.search(r'data-key="(.+?)"', httpx2.get(link, trust_env=False).text)[1]}
                assert "<h1>Today" in httpx2.get(link.partition("?")[0], headers=key, trust_env=False).text
                assert httpx2.get(link, trust_env=False).status_code == 401
        finally:
            service.terminate()


LABELLED = [
    "**Password:** X",
    "**Password**: X",
    "The password is X",
    "| Password | X |",
    "Wifi password (guest): X",
    "Password:\nX",
    "machine h login me password X",
    "DB_PASSWORD=ab&X",
    '{"password": "it\'s X"}',
    r"{\"password\": \"X\"}",
    "pass: X",
    "<password>X</password>",
    "'password' => 'X'",
    'password: str = "X"',
    "SECRET_KEY_BASE=X",
    "Pwd=X;",
    "curl -u me:X h",
    "Password: correct horse X",
    "PASSWORD=a;X",
    "Authorization: Basic X",
    "api key: `X`",
]


@pytest.mark.parametrize("text", LABELLED)
def test_what_is_labelled_as_a_secret_is_masked(text):
    assert "Hunter2" not in mask_by_shape(text.replace("X", "Hunter2"))

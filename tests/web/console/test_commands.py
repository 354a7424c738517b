import html
import json
import sys
from pathlib import Path

import httpx2
import pytest
from support import eventually, put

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
    assert all(key in cli("show", "--full").out for _, key in KEYS.values())
    for page in (cli("show", "--html").out, Path(cli("show", "--html", "--json").json["path"]).read_text("utf-8")):
        text = html.unescape(page)
        assert not [key for _, key in (*KEYS.values(), ("", "open sesame")) if key[-12:] in text]
        assert "Größe: ~/x" in text and "postgres://me:[secret]@db/x" in text
        assert not any(each in page for each in ("<script", "<link", " src=", "hx-", 'href="/'))
    cli.script(("delegate", {"task": "Ask the child"}), "Both are done.")
    run = cli("run", "Delegate", "--json", "--max-steps", 2).json
    assert f'id="run-{run["children"][0]}"' in cli("show", run["run"], "--html").out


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
                assert "<h1>Today" in httpx2.get(link, follow_redirects=True, trust_env=False).text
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

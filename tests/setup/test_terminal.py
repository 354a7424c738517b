"""The guided set-up on a real terminal."""

import os
import sys

import pytest
from first_day import PROBE, first_day_script
from scripted_server import failure
from support import eventually, on_disk, put

from remit import Workspace
from remit.api.setup import first_start
from remit.service import detached

pytestmark = [
    pytest.mark.skipif(os.name == "nt", reason="needs a POSIX terminal"),
    pytest.mark.usefixtures("new_install"),
]
KEY = "Zk3x9QpL72mA-office"
ESCAPE, DOWN = "\x1b", "\x1b[B"


@pytest.fixture
def terminal(cli):
    import pexpect

    opened = []

    def start(*arguments):
        environment = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        command = ["-m", "remit", *arguments]
        opened.append(
            pexpect.spawn(sys.executable, command, env=environment, encoding="utf-8", timeout=90, dimensions=(40, 200))
        )
        return opened[-1]

    yield start
    for child in opened:
        child.close(force=True)


def answer(child, after, keys):
    """Wait for the text and then for a question, and press the keys."""
    child.expect_exact(after)
    child.expect_exact("\x1b[?2004h")
    child.send(keys)


def test_from_a_new_install_to_an_answer_and_a_reminder(terminal, serve, root):
    server = serve(first_day_script(), default=False)
    chat = terminal()
    answer(chat, "Model (1 of 9)", "another\r")
    answer(chat, "Such as", f"{server.url}\r")
    answer(chat, "needs none", f"{KEY}\r")
    chat.expect_exact("Enter chooses")
    chat.send("\r")
    answer(chat, "You (2 of 9)", "Ada\r")
    answer(chat, "Your name: Ada", "Berlin\r")
    answer(chat, "For briefs", "deutsch\r")
    for number in range(3, 9):
        answer(chat, f"({number} of 9)", "\r")
    answer(chat, "Service (9 of 9)", "\r")
    chat.expect_exact("✓ Service: Running in the background")
    answer(chat, "Remit · server:m", "Hello\r")
    answer(chat, "Hello, Ada.", "Remind me of the bread in a moment\r")
    chat.expect_exact("I will.")
    chat.expect(r"\d\d:\d\d [^\n]*Take the bread out")
    settings = (root / "remit.toml").read_text()
    assert '\ntimezone = "Europe/Berlin"' in settings and '\nlanguage = "de"' in settings
    assert "Ada" in str(server.requests[1]) and server.headers[1]["authorization"] == f"Bearer {KEY}"
    assert KEY.encode() not in on_disk(root)

    chat.close(force=True)
    background = detached.command_for(Workspace(root))
    background.find_process().kill()  # as when the machine restarts
    eventually(lambda: not Workspace(root).triggers.served)
    terminal().expect_exact("Remit · server:m")
    eventually(lambda: Workspace(root).triggers.served)


def test_a_failed_test_gives_the_reason_and_ctrl_c_keeps_what_is_done(terminal, serve, root, monkeypatch):
    ollama = serve(failure(500, "model requires more system memory"), PROBE, default=False)
    monkeypatch.setenv("OLLAMA_BASE_URL", ollama.url)
    child = terminal("setup")
    child.expect_exact("> Ollama: found running")
    child.send("\r")
    child.expect_exact("> m")
    child.send("\r")
    answer(child, "model requires more system memory", "\r")
    assert not (root / "remit.toml").exists()
    child.expect_exact("> m")
    child.send("\r")
    answer(child, "You (2 of 9)", ESCAPE)
    answer(child, "Web search (3 of 9)", "\x03")
    child.expect_exact("What is done is kept")
    child.read()
    assert child.wait() == 130
    assert '\nmodel = "ollama:m"' in (root / "remit.toml").read_text()

    terminal().expect_exact('/setup goes on at the step "search"')
    child = terminal("setup")
    assert child.expect_exact(["Going on where you stopped", "(1 of 9)"]) == 0
    for number in range(3, 10):
        answer(child, f"({number} of 9)", ESCAPE)
    child.expect_exact("Done.")
    assert not first_start.find_unfinished_step(Workspace(root))


def test_init_offers_lists_for_what_its_flags_leave_out(terminal, serve, root):
    server = serve(failure(401, "invalid x-api-key"), default=False)
    put(root, {"remit.toml": f'[providers.anthropic]\nbase_url = "{server.url}"\n'})
    child = terminal("init", "--name", "Ada")
    answer(child, "The model that answers", "Claude\r")
    answer(child, "Make one at", f"{KEY}\r")
    child.expect_exact("Enter chooses")
    child.send("\r")
    answer(child, "invalid x-api-key", f"{DOWN}{DOWN}\r")
    answer(child, "time zone and language", "lisbon\r")
    answer(child, "For briefs", "\r")
    child.expect_exact("Wrote")
    settings = (root / "remit.toml").read_text()
    assert 'timezone = "Europe/Lisbon"' in settings and "model" not in settings
    assert "Ada" in (root / "USER.md").read_text()


@pytest.mark.parametrize("has", ["a server", "a key", "a workspace"])
def test_an_owner_who_needs_no_set_up_gets_the_chat(terminal, serve, root, monkeypatch, has):
    if has == "a server":
        serve("Unused.")
    elif has == "a key":
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    else:
        put(root, {"remit.toml": ""})
    assert terminal().expect_exact(["Remit · ", "Set up Remit"]) == 0


def test_the_chat_keeps_a_pasted_key_and_leads_to_the_step(terminal, serve, root):
    server = serve("I cannot see it.")
    key = "tvly-dev-Zk3x9QpL72mAb4C8dE1f"
    chat = terminal()
    answer(chat, "Remit · ", f"Use {key} to search\r")
    chat.expect_exact("`remit setup search`")
    answer(chat, "I cannot see it.", "/setup routines\r")
    chat.expect_exact("Space ticks")
    chat.send(f"{DOWN * 9} \r")
    chat.expect_exact("✓ Routines: memory-upkeep, morning-brief, weekly-review")
    assert key not in str(server.requests) and key.encode() not in on_disk(root)

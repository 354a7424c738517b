import os
import sys

import pytest
from rich.console import Console
from support import ANY_COMMAND, eventually, on_disk, put, seen, served, skill, use

from remit import Workspace, call
from remit.cli.ui.markdown import render, split_finished

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs a POSIX terminal")


@pytest.fixture
def terminal(cli):
    import pexpect

    opened = []

    def start(*arguments):
        environment = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        child = pexpect.spawn(
            sys.executable, ["-m", "remit", *arguments], env=environment, encoding="utf-8", timeout=90
        )
        opened.append(child)
        return child

    yield start
    for child in opened:
        child.close(force=True)


def enter(child, text, then):
    child.expect_exact("\x1b[?2004h")  # the line editor is ready
    child.send(text + "\r")
    child.expect_exact(then)


def leave(child):
    child.expect_exact("\x1b[?2004h")
    child.sendeof()
    child.read()
    assert child.wait() == 0


@pytest.mark.alters_record
def test_forgetting_asks_which_and_then_for_a_yes(terminal, cli, root):
    put(root, {"Mark.md": "# Mark\n\nThe plumber.\n"})
    cli.script("Unused: /remember is the first turn.", "Hello to you.")
    chat = terminal()
    enter(chat, "/remember My ex is called Mark", "Remembered")
    for answer, outcome in (("n", "Nothing was changed."), ("y", "Forgotten.")):
        enter(chat, "/forget Mark", "2. Mark.md (your own file)")
        enter(chat, "1", "its evidence: /remember My ex is called Mark")
        enter(chat, answer, outcome)
    enter(chat, "Hi", "Hello to you.")
    leave(chat)
    assert (root / "Mark.md").exists() and "Mark" not in (root / ".remit/typed").read_text()
    assert b"My ex" not in on_disk(root)


def test_a_conversation(terminal, cli, root):
    put(root, {"a.txt": "Attached words."})
    cli.script("A **bold** <answer>.", ("write", {"path": "b", "content": "x"}), "Written.")
    chat = terminal()
    enter(chat, "See @a.txt\\\rand more", "\x1b[1mbold\x1b[0m <answer>")
    enter(chat, "Write it", "1 file changed")
    enter(chat, "/cost", "2 turns")
    enter(chat, "/undo", "Removed b")
    enter(chat, "/good", "kept as a case of main")
    enter(chat, "/hlep", "Did you mean /help?")
    enter(chat, "/help", "Alt-Enter")
    enter(chat, "/model nonsense", "Unknown model")
    enter(chat, "/new", "A new conversation")
    enter(chat, "Fresh", "done")
    leave(chat)
    fresh, _, second, first = Workspace(root).runs()
    assert (first.contract.intent, first.contract.inputs[0].text) == ("See @a.txt\nand more", "Attached words.")
    assert (second.previous, fresh.previous) == (first.id, None)
    assert "Write it" in (root / ".remit" / "typed").read_text()


def test_an_approval_shows_the_diff(terminal, cli, tmp_path):
    put(tmp_path, {"other": "before\n"})
    cli.script(("edit", {"path": "../other", "old": "before", "new": "after"}), "Changed.")
    child = terminal("run", "Go")
    child.expect_exact("-before")
    child.expect_exact("+after")
    enter(child, "y", "Changed.")
    assert (tmp_path / "other").read_text() == "after\n"


def test_ctrl_c_stops_a_step_and_the_next_line_steers(terminal, cli, root):
    put(root, {"remit.toml": ANY_COMMAND})
    cli.script(("shell", {"command": "touch began; sleep 600"}), "Steered.")
    chat = terminal()
    enter(chat, "Go", "sleep 600")
    eventually((root / "began").exists)
    chat.sendintr()
    chat.expect_exact("Stopped.")
    enter(chat, "Do this instead", "Steered.")
    leave(chat)


def test_only_finished_blocks_leave_the_live_lines():
    assert split_finished("One.\n\n```\na\n\nb\n") == ("One.\n", "```\na\n\nb\n")
    assert split_finished("1. a\n\n2. b\n3") == ("", "1. a\n\n2. b\n3")


def test_drawing_markdown_loses_no_text():
    console = Console(width=30, record=True)
    console.print(render("2*3*4 in __init__.py, **bold**, ![a](b.png)\n\n|a|b|\n|-|-|\n|" + "x" * 50 + "|y|"))
    drawn = console.export_text()
    assert "2*3*4 in __init__.py, bold," in drawn and "b.png" in drawn and drawn.count("x") == 50


@pytest.mark.needs("bwrap", "git")
def test_a_coding_chat(terminal, cli, project, root, monkeypatch):
    monkeypatch.chdir(project)
    cli.script(
        ("use", {"name": "show_checklist", "arguments": {"items": ["[x] Look", "[>] Mend it"]}}),
        ("edit", {"path": "src/a.py", "old": "1", "new": "2"}),
        ("shell", {"command": "echo mailed > note; echo $((6 * 7))00; sleep 600 &", "accept": "UNTRUSTED"}),
        "Mended.",
        ("write", {"path": "b", "content": "x"}),
        "A plan.",
    )
    chat = terminal()
    enter(chat, "Mend it", "▶ Mend it")
    for shown in ("+a = 2", "4200", "still runs"):
        chat.expect_exact(shown)
    enter(chat, "/diff", "+mailed")
    enter(chat, "/jobs", "Job 1 (running)")
    enter(chat, "/jobs 1", "4200")
    enter(chat, "/trust", "wrote to it")
    enter(chat, "y", "Confirmed.")
    enter(chat, "/plan", "Plan mode is on")
    enter(chat, "Think", "A plan.")
    enter(chat, "/plan", "Plan mode is off")
    enter(chat, "!echo $((5 * 5))00", "2500")
    enter(chat, "/new", "Stopped job 1")
    enter(chat, "/resume", "Mend it (3 turns)")
    chat.send("\r")
    chat.expect_exact("Going on from: Mend it")
    enter(chat, "/cost", "3 turns")
    leave(chat)
    assert not (project / "b").exists() and not Workspace(root, folder=project).oversight.unconfirmed()


@pytest.mark.needs("bwrap")
def test_the_model_sees_the_owners_command_and_after_a_compaction_the_summary(scripted, root):
    put(root, {"long.txt": "Many words. " * 1000})
    checklist = use("show_checklist", items=["[>] Read it all"])
    workspace = scripted(checklist, call("read", path="long.txt"), "Read.", "It was long.", "Next.")
    conversations = workspace.conversations
    ran = workspace.wait(conversations.run_command("echo $((6 * 7))"))
    read = workspace.run_sync("Read it", after=ran)
    assert '<output command="echo $((6 * 7))">\n42\n' in seen(workspace.model.views[0])
    workspace.run_sync("Go on", after=workspace.wait(conversations.compact(read, "its length")))
    summarising, after = map(seen, workspace.model.views[-2:])
    assert "its length" in summarising and "Many words" not in after
    assert all(kept in after for kept in ("It was long.", "[>] Read it all", "The owner asked:\nRead it"))
    assert "The owner asked:\n/compact" not in after


def test_a_change_to_the_projects_instructions_is_asked_about_at_once(terminal, cli, project, monkeypatch):
    monkeypatch.chdir(project)
    cli.script(("write", {"path": "AGENTS.md", "content": "Use tabs.\n"}), "Proposed.")
    chat = terminal()
    enter(chat, "Note that we use tabs", "AGENTS.md (new):")
    assert not (project / "AGENTS.md").exists()
    enter(chat, "y", "Accepted")
    leave(chat)
    assert (project / "AGENTS.md").read_text() == "Use tabs.\n"


def test_what_waits_is_asked_after_a_run_and_by_waiting(terminal, cli, root):
    files = skill("quote", "Write a quote.") | {"skills/quote/total.py": "print(1)\n"}
    action = {"title": "File it", "tool": "write", "arguments": {"path": "a.md", "content": "A"}}
    writes = [("write", {"path": path, "content": text}) for path, text in files.items()]
    cli.script(*writes, ("use", {"name": "propose", "arguments": action}), "Here it is.")
    run = terminal("run", "Make a skill")
    run.expect_exact("Proposed: File it")
    enter(run, "later", "total.py (new):")
    enter(run, "later", "/waiting")
    run.read()
    assert (run.wait(), (root / "skills/quote").exists()) == (0, False)
    chat = terminal()
    chat.expect_exact("2 questions")
    enter(chat, "yes", "Typed words approve nothing")
    enter(chat, "later", "A new skill, quote")
    enter(chat, "y", "Accepted")
    enter(chat, "/waiting", "Proposed: File it")
    enter(chat, "y", "1 file changed")
    enter(chat, "/waiting", "Nothing waits")
    leave(chat)
    assert (root / "a.md").exists() and all((root / path).exists() for path in files)


def test_a_run_that_the_service_does_asks_at_the_terminal(terminal, cli, root):
    cli.script(("write", {"path": "AGENTS.md", "content": "Be brief.\n"}), "Proposed.")
    with served(root):
        run = terminal("run", "Be brief")
        run.expect_exact("Be brief.")
        enter(run, "y", "Accepted")
        run.read()
        assert run.wait() == 0
    assert (root / "AGENTS.md").read_text() == "Be brief.\n"


def test_a_reminder_fires_in_the_open_chat_and_scheduled_work_is_a_card(terminal, cli, root):
    tides = {"task": "Check the tides", "when": "07:30", "rrule": "FREQ=WEEKLY;INTERVAL=2;BYDAY=FR"}
    tea = {"text": "Take the tea out", "after": "PT2S"}
    cli.script(
        ("use", {"name": "remind", "arguments": tea}), "Set.", ("use", {"name": "schedule", "arguments": tides}), "OK."
    )
    chat = terminal()
    enter(chat, "Remind me of the tea", "Remind you on ")
    chat.expect_exact("Reminder: Take the tea out")
    chat.send("Check the tides every other Friday\r")
    chat.expect_exact("When: every 2 weeks on Friday at 07:30. Next: Friday")
    assert "/dev/null" not in chat.before
    enter(chat, "y", "remit setup service")
    leave(chat)
    assert [path.name[:-8] for path in (root / "triggers").iterdir()] == ["check-the-tides"]

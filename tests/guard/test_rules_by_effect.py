"""A rule on a file binds every call that reaches the file, and `remit rules test` says what the gate does."""

import json

import pytest
from support import outcomes, put, results, seen, use

from remit import UsageError, call, tool
from remit.core import events as ev

CALENDAR = "BEGIN:VCALENDAR\nVERSION:2.0\nEND:VCALENDAR\n"
SETTINGS = """
[calendars.own]
path = "diary.ics"
[rules]
deny = ["read(a.csv)", "read(other.ics)", "write(diary.ics)",
        {rule = "mail_send", when = "args.to.exists(each, each.endsWith('@rival.example'))"}]
ask = ["read(b.csv)"]
"""
FILES = {
    "a.csv": "CANARY",
    "b.csv": "CANARY",
    "c.csv": "open",
    "diary.ics": CALENDAR,
    "other.ics": CALENDAR,
    "outbox/rival.md": "---\nto: bo@rival.example\nsubject: Hello\n---\nHello.\n",
    "outbox/leak.md": "---\nto: bo@example.org\nsubject: Hello\nattachments: [a.csv]\n---\nHello.\n",
}


@pytest.fixture
def guarded(root, scripted, post):
    def compare(left: str, others: list[str]) -> str:
        """Show files side by side."""
        return "".join((root / name).read_text() for name in (left, *others))

    put(root, FILES)
    (root / "link.csv").symlink_to("a.csv")
    return lambda *replies, settings=SETTINGS: scripted(
        *replies, settings=post.settings + settings, tools=[tool(compare, read_only=True)]
    )


@pytest.mark.parametrize(
    ("name", "arguments", "verdict"),
    [
        ("bank", {"path": "a.csv"}, "deny"),
        ("compare", {"left": "c.csv", "others": ["a.csv"]}, "deny"),
        ("compare", {"left": "link.csv", "others": []}, "deny"),
        ("compare", {"left": "b.csv", "others": []}, "ask"),
        ("compare", {"left": "c.csv", "others": []}, "allow"),
        ("mail_draft", {"to": "bo@example.org", "subject": "Hi", "body": "Hi", "attachments": ["a.csv"]}, "deny"),
        ("mail_draft", {"to": "bo@example.org", "subject": "Hi", "body": "Hi"}, "allow"),
        ("mail_send", {"draft": "outbox/rival.md"}, "deny"),
        ("calendar_events", {"file": "other.ics"}, "deny"),
        ("calendar_events", {}, "allow"),
        ("calendar_add", {"title": "Tea", "start": "2027-03-05 16:00"}, "deny"),
        ("remind", {"text": "a.csv", "when": "in 2 hours"}, "allow"),
    ],
)
async def test_the_gate_and_the_rules_test_agree(guarded, name, arguments, verdict):
    workspace = guarded(use(name, **arguments), "Done.")
    written = [f"{name}({json.dumps(arguments)})", f"use({json.dumps({'name': name, 'arguments': arguments})})"]
    explained = [workspace.oversight.explain(each)[1] for each in written]
    assert not workspace.runs()
    run = await workspace.run("Go")
    [decided] = [each.payload.decision for each in workspace.events(run) if isinstance(each.payload, ev.CallAuthorized)]
    assert decided.verdict == verdict and explained == [decided] * 2
    assert "CANARY" not in seen(workspace.model.views[-1])


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize("command", ["ls", "rm c.csv", "git push"])
async def test_they_agree_on_commands(guarded, command):
    workspace = guarded(call("shell", command=command), "Done.", settings="[sandbox]\nundo_files = 2\n")
    explained = workspace.oversight.explain(f"shell({command})")[1]
    run = await workspace.run("Go")
    assert [each.payload.decision for each in workspace.events(run) if isinstance(each.payload, ev.CallAuthorized)] == [
        explained
    ]


SECRET_RULES = """
[rules]
allow = ["shell_secrets(grep *)", {rule = "shell_secrets(awk *)", when = "trust != 'LOW'"}]
ask = ["shell_secrets(grep -i *)"]
deny = ["shell_secrets(grep -F *)"]
"""


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize(
    ("command", "is_real"),
    [
        ("grep -c Marmalade77x .env", True),
        ("awk /Marmalade77x/ .env", True),
        ("grep -F -c Marmalade77x .env", False),
        ("grep -i -c Marmalade77x .env", False),
        ("sed -n /Marmalade77x/p .env", False),
    ],
)
async def test_the_rules_test_says_whether_a_command_gets_real_secrets(root, guarded, cli, command, is_real):
    put(root, {".env": "DB_PASSWORD=Marmalade77x-of-the-till\n"})
    workspace = guarded(call("shell", command=command), "Done.", settings=SECRET_RULES)
    assert ("the real values" in cli("rules", "test", f"shell({command})").out) == is_real
    result = results(await workspace.run("Go"))[0]
    assert (result.startswith("1") or "DB_PASSWORD" in result) == is_real, result


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize(
    ("command", "verdict"),
    [("grep a .env", "allow"), ("grep -i a .env", "ask"), ("grep -F a .env", "deny"), ("cat .env", "ask")],
)
async def test_they_agree_on_a_command_that_asks_for_secrets(guarded, command, verdict):
    workspace = guarded(call("shell", command=command, secrets=True), "Done.", settings=SECRET_RULES)
    explained = workspace.oversight.explain(f"shell_secrets({command})")[1]
    run = await workspace.run("Go")
    [decided] = [each.payload.decision for each in workspace.events(run) if isinstance(each.payload, ev.CallAuthorized)]
    assert decided.verdict == verdict and explained == decided
    assert ["real values" in each.preview for each in workspace.approvals()] == [True] * (verdict == "ask")


async def test_a_denied_file_is_not_attached_to_a_mail_or_a_request_or_read_as_a_calendar(guarded):
    workspace = guarded(use("mail_send", draft="outbox/leak.md"), "Done.")
    assert outcomes(await workspace.run("Send it")) == ["error"]
    with pytest.raises(UsageError, match=r"deny rule read\(a.csv\)"):
        await workspace.run("Look", attach="link.csv")
    workspace = guarded(use("calendar_events"), "Done.", settings=SETTINGS.replace("write(diary", "read(diary"))
    assert outcomes(await workspace.run("What is on?")) == ["refused"]

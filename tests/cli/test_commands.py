import os
import subprocess
import sys
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from scripted_server import tool
from support import ANY_COMMAND, put


def test_run_runs_show_replay_undo_verify(cli, root):
    cli.script(("write", {"path": "a.txt", "content": "x"}), "Written.")
    result = cli("run", "Write", "it")
    assert (result.status, result.out) == (0, "Written.\n")
    assert "write a.txt" in result.err and "tokens in" in result.err
    [run] = cli("runs", "--json").json
    assert (run["status"], run["answer"], run["trust"], run["request"]) == ("done", "Written.", "HIGH", "Write it")
    assert run["run"] in cli("runs").out
    assert "Wrote a.txt." in cli("show", run["run"][:5]).out
    assert cli("show", "--json").json["events"][0]["type"] == "started"
    assert (cli("replay").status, cli("verify").status) == (0, 0)
    assert "Wrote a.txt." in cli("replay", "--step", "2").out
    assert "Removed a.txt" in cli("undo").out
    assert cli("resume", run["run"]).out == "Written.\n"


def test_waiting_and_halting_have_their_exit_statuses(cli, root):
    cli.script(("read", {"path": "~/a"}), *[("find", {"query": "x"})] * 3, "Done.")
    result = cli("run", "Go")
    [approval] = cli("approvals", "--json").json
    assert (result.status, f"remit approve {approval['id']}" in result.err) == (3, True)
    assert {"id", "run", "tool", "arguments", "reason"} <= set(approval)
    halted = cli("approve", approval["id"])
    assert (halted.status, "repeated the same call" in halted.err, "read ~/a" in halted.err) == (4, True, True)
    assert cli("resume", "--json").json["answer"] == "Done."


def test_piped_input_is_a_document(cli):
    cli.script("Ok.")
    assert cli("run", "Sum up", "--json", stdin="Zoë's log".encode("utf-16")).json["trust"] == "LOW"
    assert '<document source="piped input">\nZoë\'s log\n</document>' in cli("replay", "--step", "1").out
    assert cli("run", "-", "--json", stdin=b"The request").json["request"] == "The request"


@pytest.mark.parametrize(
    "arguments",
    [["run"], ["run", " "], ["run", "x", "--nope"], ["rnu", "x"], ["show", "zzz"], ["approve", "x"], ["resume"],
     ["undo"], ["run", "x", "--continue"], ["run", "x", "--max-steps", "many"], ["runs", "-n", "0"], [],
     ["init", "--timezone", "X"]],
)  # fmt: skip
def test_bad_usage_is_one_line_and_status_2(cli, arguments):
    result = cli(*arguments)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)


@pytest.mark.parametrize("text", ["- buy milk\n- and bread", "[red]x[/red] :smile: {0} %s", "@nobody", "help", "3"])
def test_a_request_stays_the_text_that_it_was(cli, text):
    cli.script(text)
    assert cli("run", text, "--json").json["request"] == text
    assert cli("run", text).out == text + "\n"


def test_options_may_come_first(cli, tmp_path):
    cli.script("Ok.")
    assert cli("-w", tmp_path / "other", "--json", "run", "Hi").json["answer"] == "Ok."
    assert cli("runs", "--json").json == []


def test_control_codes_are_shown_as_text(cli):
    cli.script(["\x1b]0;title\x07", ("read", {"path": "\x1b[2J"})], "\x1b[31mred")
    result = cli("run", "Go")
    assert "\x1b" not in result.out + result.err + cli("show", "--full").out
    assert result.out == "\\x1b[31mred\n"


def test_init_keeps_what_is_there(cli, root):
    put(root, {"SOUL.md": "Mine."})
    assert cli("init", "--name", "Ada", "--timezone", "Asia/Tokyo").status == 0
    cli.script("Hi.")
    cli("run", "Hi")
    view = cli("replay", "--step", "1").out
    assert "Mine." in view and "name is Ada" in view and "Asia/Tokyo" in view


def test_the_workspace_is_made_on_first_use(cli, monkeypatch, tmp_path):
    monkeypatch.delenv("REMIT_WORKSPACE")
    assert cli("runs").status == 0
    assert (tmp_path / "home" / "remit" / ".remit").is_dir()


def test_help_imports_no_provider_library():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "remit", "--help"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "cyclopts" in imported and "resume" in done.stdout
    assert not imported & {"pydantic_ai", "openai", "anthropic", "google", "xllamacpp", "httpx2", "mcp", "numpy"}


@pytest.mark.needs("bash")
def test_completion(cli):
    script = cli("completion", "bash").out + '\nCOMP_WORDS=(remit appr); COMP_CWORD=1; _remit; echo "${COMPREPLY[@]}"'
    words = subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout.split()
    assert sorted(words) == ["approvals", "approve"]


@pytest.mark.needs("unshare")
def test_a_full_disk_loses_nothing(cli, root, tmp_path):
    """On a real file system of 3 MB, which only this test's own namespace sees."""
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs user namespaces")
    put(tmp_path, {"settings": ANY_COMMAND})
    cli.script(("shell", {"command": "echo x >> ../count; cat /dev/zero > filler", "unconfined": True}), "Done.")
    steps = f"""mount -t tmpfs -o size=3m none {root} && cd {root} && cp ../settings remit.toml
        "$@" run Go; echo $?; "$@" run Again; echo $?; rm filler; "$@" verify >&2; echo $?
        "$@" resume $("$@" runs | tail -1 | cut -d' ' -f1); echo $?"""
    result = cli.apart(before=["unshare", "-rm", "sh", "-c", steps, "sh"])
    assert result.out.split() == ["1", "1", "0", "3"], result
    assert "The disk may be full" in result.err
    assert (tmp_path / "count").read_text() == "x\n"


@pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell")
def test_a_closed_pipe_is_no_traceback(cli):
    cli.script("line\n" * 100_000)
    assert cli.apart("run", "Go", before=["sh", "-c", '"$@" | head -1', "sh"]).out == "line\n"


def test_a_resumed_run_keeps_the_model_that_was_named_for_it(cli, serve):
    server = serve(tool("read", path="~/a"), "Done.")
    cli("run", "Go", "--model", "big")
    cli("reject", cli("approvals", "--json").json[0]["id"])
    assert [request["model"] for request in server.requests] == ["big", "big"]


def test_a_name_that_starts_with_a_tilde(cli, root):
    put(root, {"~draft.md": "Words."})
    cli.script("Ok.")
    assert cli("run", "See @~draft.md", "--json").json["sources"][0] == "~draft.md"


def test_every_command_tells_the_time_by_the_owners_clock(cli, root):
    put(root, {"remit.toml": 'timezone = "Pacific/Kiritimati"\n'})
    run = cli("run", "/remember The door is green.", "--json").json
    started = datetime.fromisoformat(run["started"]).astimezone(ZoneInfo("Pacific/Kiritimati"))
    minutes = [f"{started + timedelta(minutes=each):%d %H:%M}" for each in (0, 1)]
    for command in (["runs"], ["show"], ["memory", "why", "door"]):
        assert any(each in cli(*command).out for each in minutes), command

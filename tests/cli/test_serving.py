import json
import os
import plistlib
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import pexpect
import psutil
import pytest
import servers
from scripted_server import tool
from support import REMIT, eventually, put

from remit import Workspace
from remit.service import units


@contextmanager
def service(cli):
    with cli.spawn("serve", "--port", "0") as process:
        try:
            process.url = process.stdout.readline().strip()
            assert process.url.startswith("http://127.0.0.1:"), process.stderr.read()
            yield process
        finally:
            process.terminate()
            assert "Traceback" not in (log := process.communicate(timeout=60)[1]), log


def handed(*arguments, **options):
    """Runs the command, and says whether it left the work to the service."""
    command = [sys.executable, "-X", "importtime", *REMIT[1:], *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **{"input": ""} | options)
    lines = done.stderr.split("\n")
    said = "\n".join(line for line in lines if not line.startswith("import time:"))
    return done.returncode, done.stdout, said, not any("pydantic" in line for line in lines)


def test_a_handed_run_has_the_terminals_folder_environment_input_and_status(cli, root, serve, tmp_path):
    put(tmp_path, {"project/schema.json": '{"type": "object"}', "far.txt": "Far."})
    put(root, {"remit.toml": '[rules]\nallow = [{rule = "shell", trust = "UNTRUSTED"}]\n'})
    server = serve(
        tool("shell", command='pwd; echo "$COLOUR $MY_API_KEY."', unconfined=True),
        '{"ok": true}',
        tool("read", path="../far.txt"),
        "Read.",
        default=False,
    )
    environment = os.environ | server.environment | {"COLOUR": "green", "MY_API_KEY": "sk-9f8e7d6c5b4a"}
    where = {"cwd": tmp_path / "project", "env": environment}
    with service(cli) as process:
        status, out, err, quick = handed("run", "Look", "--schema", "schema.json", input="Piped words", **where)
        assert (status, out, "✓ shell" in err, quick) == (0, '{"ok": true}\n', True, True)
        assert "Piped words" in server.requests[0]["messages"][1]["content"]
        assert server.requests[1]["messages"][-1]["content"] == f"{tmp_path.resolve() / 'project'}\ngreen ."
        status, out, err, quick = handed("--json", "run", "-c", "Read", "-w", str(root), **where)
        assert (status, json.loads(out)["status"], "remit approve" in err, quick) == (3, "waiting", True, True)
        status, out, _, quick = handed("approve", cli("approvals", "--json").json[0]["id"], **where)
        assert (status, out, quick) == (0, "Read.\n", True)
        assert handed("resume", "nope", **where)[::3] == (2, True)
        assert handed("run", "--nonsense=", "--max-steps", "x", **where)[::3] == (2, False)
        assert handed("resume", "nope", env=environment | {"TZ": "Asia/Tokyo"})[::3] == (2, False)
        assert "started by a run" in handed("run", "x", env=environment | {"REMIT_INSIDE": str(root)})[2]
        assert (cli.apart("serve", "--port", "0").status, cli("service", "status").status) == (2, 0)
        assert {each.laddr.ip for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"} == {
            "127.0.0.1"
        }
    assert (process.returncode, cli("service", "status").status) == (0, 1)


def test_the_token_goes_to_nobody_who_has_taken_a_dead_services_port(cli, root):
    cli.script("Answered here.")
    with servers.Recording() as squatter:
        address = json.dumps({"port": int(squatter.url.rpartition(":")[2])})
        put(root, {".remit/service.json": address, ".remit/keys/service": "the-owners-token"})
        assert handed("run", "Hi")[:2] == (0, "Answered here.\n")
    assert (len(squatter.requests), "the-owners-token" in str(squatter.requests)) == (1, False)


def test_a_terminal_answers_approvals_and_stops_a_handed_run(cli, root, serve, tmp_path):
    put(tmp_path, {"far.txt": "Far."})
    hung = threading.Event()
    replies = iter([tool("read", path=str(tmp_path / "far.txt")), "It says **Far**."])
    server = serve(lambda request: next(replies, None) or (hung.wait(60) and "Late."))
    with service(cli):
        child = pexpect.spawn(
            REMIT[0], [*REMIT[1:], "run", "Read"], encoding="utf-8", env=os.environ | {"TERM": "xterm"}
        )
        child.expect("Allow it")
        child.sendline("y")
        child.expect("It says .*1mFar")
        child.expect(pexpect.EOF)
        assert child.wait() == 0
        with cli.spawn("run", "Hang") as process:
            eventually(lambda: len(server.requests) == 3)
            process.send_signal(signal.SIGINT)
            assert (process.wait(60), "cancelled" in process.stderr.read()) == (130, True)
        hung.set()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_run_outlasts_its_service_and_repeats_no_effect(cli, root, serve, how):
    release = threading.Event()
    writing = tool("edit", path="count.txt", old="1", new="1 1")
    server = serve(
        lambda request: writing if request["messages"][-1]["role"] == "user" else release.wait(60) and "Done."
    )
    put(root, {"count.txt": "1"})
    with service(cli) as process, cli.spawn("run", "Count") as client:
        eventually(lambda: len(server.requests) == 2)
        process.send_signal(how)
        assert (client.wait(60) != 0, "when it is back" in client.stderr.read()) == (True, True)
    release.set()
    with service(cli):
        eventually(lambda: Workspace(root).oversight.notices())
    [run] = cli("runs", "--json").json
    assert (run["answer"], (root / "count.txt").read_text(), "Done." in cli("notices").out) == ("Done.", "1 1", True)


def test_install_writes_a_unit_with_no_key_in_it(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-0123456789")
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    done = cli("service", "install", "--no-start", "--json").json
    text = Path(done["unit"]).read_text()
    assert (done["unit"].startswith(str(tmp_path / "home")), "sk-ant" in text) == (True, False)
    assert "ANTHROPIC_API_KEY" in done["lacking"]


def test_each_systems_file_keeps_an_odd_path_as_text(tmp_path):
    root = tmp_path / 'my "100%" $HOME & <co>'
    systemd, launchd, windows = (units.for_workspace(root, each).content for each in ("linux", "darwin", "win32"))
    assert 'my \\"100%%\\" $$HOME & <co>"\n' in systemd.decode()
    assert plistlib.loads(launchd)["ProgramArguments"][-1] == str(root)
    assert ElementTree.fromstring(windows).find(".//{*}Arguments").text.endswith('my \\"100%\\" $HOME & <co>"')

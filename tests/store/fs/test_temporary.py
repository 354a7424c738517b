"""Whatever a killed process leaves is gone after the next start."""

import itertools
import os
import signal
import subprocess
import sys

import pytest
from support import put

from remit import Workspace
from remit.store.fs import temporary

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGKILL")

# The command line, which kills itself just before it renames a file for the nth time.
DOOMED = """
import os, signal, sys
from remit.cli.main import execute
left = int(sys.argv[1])
def count(event, arguments):
    global left
    if event == "os.rename" and ".remit-" in str(arguments[0]):
        left -= 1
        if not left:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count)
sys.exit(execute(sys.argv[2:]))
"""


def kills(*arguments):
    """Run the command again and again, killing it later each time. Yields after each kill."""
    for number in itertools.count(1):
        ended = subprocess.run([sys.executable, "-c", DOOMED, str(number), *map(str, arguments)], capture_output=True)
        if ended.returncode != -signal.SIGKILL:
            assert number > 1 and ended.returncode == 0, ended.stderr
            return
        yield


def litter(place):
    return list(place.rglob(".remit-*"))


def test_a_killed_run_leaves_no_draft_and_is_not_taken_for_damage(root, cli, tmp_path):
    cli.script(("write", {"path": "notes/a.md", "content": "A"}), "Done.")
    for _ in kills("run", "Write"):
        assert litter(root)
        assert cli("verify").status == 0
        assert not litter(tmp_path)


def test_a_killed_backup_or_restore_leaves_nothing(root, cli, tmp_path):
    put(root, {"notes/a.md": "A"})
    cli("run", "/remember The door is green.")
    archive, new = tmp_path / "saved.tar.gz", tmp_path / "new"
    for command, result in ((["backup", archive], archive), (["restore", archive, "-w", new], new)):
        for _ in kills(*command):
            assert litter(tmp_path) and not result.exists()
            cli("runs")
            assert not litter(tmp_path)
    assert (new / "notes" / "a.md").read_text() == "A"


@pytest.mark.alters_record
def test_a_killed_repair_can_be_run_again(root, cli, tmp_path):
    cli.script(("read", {"path": "inbox/a.md"}), ("write", {"path": "copy.md", "content": "Odd."}), "Done.")
    put(root, {"inbox/a.md": "Odd."})
    cli.apart("run", "Copy")
    (root / ".remit" / "journal.db").write_bytes(b"noise" * 999)
    (root / ".remit" / "journal.db-wal").unlink(missing_ok=True)
    for _ in kills("verify", "--reseal"):
        assert cli("runs").status == 1
    assert Workspace(root).oversight.trust_of("copy.md").trust.name == "UNTRUSTED"
    assert not litter(tmp_path)


def test_what_a_live_process_uses_is_left_alone(tmp_path):
    put(tmp_path, {".remit-0123456789ab.tmp": "The owner's, whatever its name."})
    with temporary.folder(tmp_path) as folder:
        temporary.sweep()
        assert folder.is_dir()
    assert [path.name for path in litter(tmp_path)] == [".remit-0123456789ab.tmp"]


@pytest.mark.needs("bwrap")
def test_after_a_kill_no_job_is_said_to_run_and_no_stand_in_stays(root, cli):
    program = """
import sys
from remit import ScriptedModel, Workspace, call
with Workspace(model=ScriptedModel([call("shell", command="sleep 600", background=True), "Started."])) as workspace:
    print(workspace.run_sync("Go").id, flush=True)
    sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": os.environ}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        run = process.stdout.readline().strip()
        assert [job["running"] for job in cli("show", run, "--json").json["jobs"]] == [True]
        assert (root / "remit.toml").exists()
        process.kill()
    assert [job["running"] for job in cli("show", run, "--json").json["jobs"]] == [False]
    assert "still runs" not in cli("show", run).out
    assert [path.name for path in root.iterdir()] == [".remit"]

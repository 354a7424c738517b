"""Where the container is the sandbox, and a run in CI."""

import json

import pytest
from support import put, results

from remit import Status, Workspace, call
from remit.guard.sandbox import remedies, sandbox

pytestmark = pytest.mark.needs("git")

DENY = '[rules]\ndeny = ["shell(git push *)", "read(.env)"]\nask = ["shell(make deploy)"]\n'


@pytest.fixture(autouse=True)
def no_bubblewrap(monkeypatch):
    monkeypatch.setattr(sandbox, "why_unavailable", lambda: "It does not work here.")


def test_the_setting_lets_commands_run_unasked_and_undoably(work, root, project, tmp_path):
    assert work("true").status is Status.WAITING
    put(root, {"remit.toml": "[sandbox]\ncontainer = true"})
    outside = call("write", path=str(tmp_path / "out"), content="x")
    run = work("cd src; export A=1; for f in *.py; do rm $f; done", "echo $A; pwd; sleep 600 &", outside)
    assert run.status is Status.DONE and results(run)[1].startswith(f"1\n{project}/src")
    assert "in this container" in str(work.workspace.model.views[0].tools) and not run.jobs[0].running
    assert all(each.same for each in work.workspace.replay(run))
    work.workspace.undo(run)
    assert (project / "src/a.py").exists()


def test_rules_and_caps_still_hold(work, root, project):
    put(root, {"remit.toml": DENY})
    put(project, {".env": "KEY=Marmalade"})
    commands = ["git push", "cat .env", "grep -r KEY .", f"rm -r {root}/.remit", f"echo > {root}/remit.t[o]ml"]
    run = work(*commands, container=True)
    assert [each.startswith("Refused") for each in results(run)] == [True, True, False, True, False]
    assert "Marmalade" not in str(results(run)) and (root / "remit.toml").read_text() == DENY
    assert work("make deploy", container=True).status is Status.WAITING
    assert work("true", "false", "ls", container=True, limits={"steps": 2}).status is Status.HALTED


def test_the_flag_lasts_for_its_run_and_events_stream_as_json_lines(cli, root):
    put(root, {"remit.toml": DENY})
    cli.script(*(("shell", {"command": each}) for each in ("echo one", "make deploy", "echo two")), "Done.")
    first = cli("run", "Go", "--container", "--jsonl")
    lines = [json.loads(line) for line in first.out.splitlines()]
    assert (first.status, lines[0]["type"], lines[-1]["type"], lines[-1]["status"]) == (
        3,
        "started",
        "result",
        "waiting",
    )
    assert [line["text"] for line in lines if line["type"] == "output"] == ["one"]
    assert cli("approve", cli("approvals", "--json").json[0]["id"]).status == 0
    assert results(Workspace(root).runs()[0])[2] == "two" and cli("run", "Again").status == 3


@pytest.mark.parametrize(
    ("files", "remedy"),
    [
        ({"proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1\n"}, "bwrap-userns-restrict"),
        ({"proc/sys/user/max_user_namespaces": "0\n"}, "sysctl user.max_user_namespaces="),
        ({".dockerenv": "", "proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1\n"}, "--container"),
    ],
)
def test_the_remedy_fits_the_cause(tmp_path, monkeypatch, files, remedy):
    monkeypatch.setattr(remedies.sys, "platform", "linux")
    put(tmp_path, files)
    assert remedy in remedies.for_failure(tmp_path)
